"""Removes from packed studies' reports the files that `recem report` can build again and that the text does not need.

python reports/trim.py reports/NAME...
"""

import re
import sys
from pathlib import Path

LINK = re.compile(r"(?:, )?\[[^\]]+\]\(((?:figures|tables)/[^)]+)\)")


def needed_files(text):
    """The pictures that are shown, every table's CSV file, and a figure's if its caption sends the reader there."""
    needed = set(re.findall(r"^!\[.*\]\((figures/[^)]+)\)$", text, re.MULTILINE))
    for line in text.splitlines():
        data = [file for file in LINK.findall(line) if file.endswith(".csv")]
        needed.update(file for file in data if file.startswith("tables/") or "CSV file" in line)
    return needed


def trim(report):
    page = report / "report.md"
    text = page.read_text()
    needed = needed_files(text)
    for file in report.glob("*/*"):
        if file.relative_to(report).as_posix() not in needed:
            file.unlink()
    (report / "index.html").unlink(missing_ok=True)
    page.write_text(LINK.sub(lambda link: link[0] if link[1] in needed else "", text))


if __name__ == "__main__":
    for study in sys.argv[1:]:
        trim(Path(study, "report"))
