"""Renders a document to its files."""

import base64
import json
import re
import warnings
from contextlib import suppress
from io import BytesIO

import jinja2
from markupsafe import Markup
from matplotlib.text import Text

from recem.files.folder import Folder
from recem.report.document import Document, Figure, Table
from recem.report.figures.drawing import draw
from recem.report.figures.style import COLUMN_WIDTH, PAGE_WIDTH, styled
from recem.report.render import escaping, latex

_UNDATED = {"svg": {"Date": None, "Creator": None}, "pdf": {"CreationDate": None}}
_MEDIA = {"svg": "image/svg+xml", "pdf": "application/pdf", "csv": "text/csv", "tex": "application/x-tex"}


def write(document: Document, folder: Folder, prefix: str = "") -> None:
    """Write a report's files, ``summary.json`` last. Remove an earlier report's figures and tables that it lacks."""
    files: dict[str, bytes] = {}
    for block in document.blocks():
        if isinstance(block, Figure):
            files |= drawn(block) | drawn(block, COLUMN_WIDTH)
        if isinstance(block, Figure | Table):
            files[block.files()["CSV"]] = escaping.csv(block.data).encode()
        if isinstance(block, Table):
            files[block.files()["LaTeX"]] = latex.tabular(block).encode()
    stale = _earlier_files(folder, prefix) - files.keys()
    pages = {page: render(page, document, files).encode() for page in ("index.html", "report.md")}
    pages["summary.json"] = json.dumps(document.summary, indent=1).encode()
    for name, content in (files | pages).items():
        folder.write(prefix + name, content)
    for name in stale:
        folder.delete(prefix + name)


def render(template: str, document: Document, files: dict[str, bytes], **values: object) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("recem.report.render"),
        autoescape=jinja2.select_autoescape(["html"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    environment.globals |= {"document": document, "anchors": document.anchors()}
    environment.filters |= {
        "md": escaping.markdown,
        "fence": escaping.fence,
        "inlined": lambda name: f"data:{_MEDIA[name[-3:]]};base64,{base64.b64encode(files[name]).decode()}",
        "with_code": lambda text: _with_code(str(text), document.codes),
    }
    return environment.get_template(template).render(**values)


def _with_code(text: str, codes: set[str]) -> Markup:
    """Return the text as HTML, with each code name that stands in brackets set as code."""
    parts = re.split(r"(?<=\()([^()]+)(?=\))", text)
    parts[1::2] = [Markup("<code>%s</code>") % part if part in codes else part for part in parts[1::2]]
    return Markup("").join(parts)  # this escapes the parts that are still plain


def drawn(figure: Figure, width: float = PAGE_WIDTH, kinds: tuple[str, ...] = ("svg", "pdf")) -> dict[str, bytes]:
    """Return a figure's files at one width, by their names in a report."""
    files = {}
    with styled(width), warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # a glyph that the font lacks
        drawing = draw(figure, width)
        if hasattr(Text, "set_fontfeatures"):  # from matplotlib 3.11, a ligature makes a PDF embed its font twice
            for text in drawing.findobj(Text):
                text.set_fontfeatures(["-liga"])
        # A figure that still has its layout engine is drawn twice for each file.
        drawing.get_layout_engine().execute(drawing)  # type: ignore[union-attr]
        drawing.set_layout_engine(None)
        for kind in kinds:
            content = BytesIO()
            drawing.savefig(content, format=kind, metadata=_UNDATED[kind])
            files[f"figures/{figure.name}{'' if width == PAGE_WIDTH else '_column'}.{kind}"] = content.getvalue()
    return files


def _earlier_files(folder: Folder, prefix: str) -> set[str]:
    with suppress(ValueError, KeyError, TypeError):
        names = json.loads(folder.read(f"{prefix}summary.json") or b"")["files"]
        return {name for name in names if re.fullmatch(r"(figures|tables)/\w+\.(svg|pdf|csv|tex)", name)}
    return set()
