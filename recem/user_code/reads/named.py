"""Finds the paths that a function names, since compiled readers and other programs open files unseen."""

import ast
import glob
import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from recem.user_code.files import SourceFile
from recem.user_code.reads.hooks import parts_of_command
from recem.user_code.reads.places import absolute

SCRIPTS = (".py", ".sh", ".R", ".r", ".jl")
_LONGEST_PATH = 1000
_MOST_FOLDERS = 20
_MOST_JOINED = 1000
_MOST_MATCHES = 50

# Path's own methods raise if a name is too long, or lies in a folder that is closed to us.
is_file = os.path.isfile
is_folder = os.path.isdir


def paths_among(values: Collection[str], literals: Collection[str] = ()) -> set[Path]:
    """Return the files and folders that some texts name, alone or joined to a folder among them.

    A bare word among the code's ``literals``, such as "test", is too often a key to be taken for a folder by itself.
    """
    texts = [text for text in (*values, *literals) if 0 < len(text) < _LONGEST_PATH and text.isprintable()]
    paths = {text: Path.home() / text[2:] if text.startswith("~/") else Path(text) for text in texts}
    files = list(filter(is_file, paths.values()))
    folders = {text: path for text, path in paths.items() if is_folder(path) and path != Path("/")}
    named = files + [path for text, path in folders.items() if text in values or "/" in text]
    # A script's own path is there for its folder, as in Path(__file__).parent / "data.csv".
    bases = [*(file.parent for file in files if file.suffix == ".py"), *folders.values()]
    for base in bases[:_MOST_FOLDERS]:
        named += filter(is_file, (base / text.lstrip("/") for text in texts[:_MOST_JOINED]))
    for text, path in paths.items():
        if text in literals and "/" in text.strip("/") and not (is_file(path) or is_folder(path)):
            with suppress(OSError, ValueError):  # the start of a name, as in f"data/fold{number}.parquet"
                named += islice(path.parent.glob(f"{glob.escape(path.name)}*"), _MOST_MATCHES)
    return set(map(absolute, named))


def named_by_script(script: Path) -> tuple[set[Path], set[str]]:
    """Return the paths and the environment variables that a script names.

    The modules beside it that it imports count as paths.
    """
    with suppress(OSError, SyntaxError, ValueError):
        text = script.read_text(encoding="utf-8")
        if script.suffix != ".py":
            words = {part for line in text.splitlines() for part in parts_of_command(line)}
            return paths_among([], words), set(re.findall(r"\$\{?([A-Z][A-Z0-9_]+)", text))
        tree = ast.parse(text)
        constants = [node.value for node in ast.walk(tree) if isinstance(node, ast.Constant)]
        literals = dict.fromkeys(constant for constant in constants if isinstance(constant, str))
        paths = paths_among([str(script)], literals)
        variables = re.findall(r"""(?:environ\[|environ\.get\(|getenv\()\s*['"](\w+)""", text)
        return paths | set(_imported_files(SourceFile("beside.script", script, text, tree))), set(variables)
    return set(), set()


def _imported_files(script: SourceFile) -> Iterator[Path]:
    for module in script.imports:
        parts = module.removeprefix("beside.").split(".")
        for folder in (script.path.parent, Path.cwd()):
            for depth in range(1, len(parts) + 1):
                stem = folder.joinpath(*parts[:depth])
                yield from filter(is_file, (Path(f"{stem}.py"), stem / "__init__.py"))
