"""Renders a document to its files."""

import base64
import json
import re
import warnings
from contextlib import suppress
from io import BytesIO

import jinja2

from recem.report import escaping
from recem.report.document import Document, Figure, Table
from recem.report.drawing import draw
from recem.report.style import styled
from recem.store.files import Folder

_UNDATED = {"svg": {"Date": None, "Creator": None}, "pdf": {"CreationDate": None}}


def write(document: Document, folder: Folder, prefix: str = "") -> None:
    """``summary.json`` goes last. Figures and tables of an earlier report that this one lacks are removed."""
    files: dict[str, bytes] = {}
    for block in document.blocks():
        if isinstance(block, Figure):
            files |= drawn(block)
            files[f"figures/{block.name}.csv"] = escaping.csv(block.data).encode()
        elif isinstance(block, Table):
            files[f"tables/{block.name}.csv"] = escaping.csv(block.data).encode()
            files[f"tables/{block.name}.tex"] = escaping.latex(block.shown).encode()
    stale = _earlier_files(folder, prefix) - files.keys()
    pages = {page: render(page, document=document, files=files).encode() for page in ("index.html", "report.md")}
    pages["summary.json"] = json.dumps(document.summary, indent=1).encode()
    for name, content in (files | pages).items():
        folder.write(prefix + name, content)
    for name in stale:
        folder.delete(prefix + name)


def render(template: str, **values: object) -> str:
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("recem.report"),
        autoescape=jinja2.select_autoescape(["html"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {
        "md": escaping.markdown,
        "fence": escaping.fence,
        "base64": lambda raw: base64.b64encode(raw).decode(),
    }
    return pages.get_template(template).render(**values)


def drawn(figure: Figure) -> dict[str, bytes]:
    """Its SVG and its PDF, by their names in a report."""
    files = {}
    with styled(), warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # a glyph that the font lacks
        drawing = draw(figure)
        for kind, metadata in _UNDATED.items():
            content = BytesIO()
            drawing.savefig(content, format=kind, metadata=metadata)
            files[f"figures/{figure.name}.{kind}"] = content.getvalue()
            drawing.set_layout_engine("none")  # laid out once, for both
    return files


def _earlier_files(folder: Folder, prefix: str) -> set[str]:
    with suppress(ValueError, KeyError, TypeError):
        names = json.loads(folder.read(f"{prefix}summary.json") or b"")["files"]
        return {name for name in names if re.fullmatch(r"(figures|tables)/\w+\.(svg|pdf|csv|tex)", name)}
    return set()
