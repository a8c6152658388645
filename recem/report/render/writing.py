"""Renders a document to its files."""

import base64
import json
import re
from contextlib import suppress

import jinja2
from markupsafe import Markup

from recem.files.folder import Folder
from recem.report.document import Document, Figure, Table
from recem.report.render import escaping, latex, pictures

_MEDIA = {"svg": "image/svg+xml", "pdf": "application/pdf", "csv": "text/csv", "tex": "application/x-tex"}


def write(document: Document, folder: Folder, prefix: str = "") -> None:
    """Write a report's files, ``summary.json`` last. Remove an earlier report's figures and tables that it lacks."""
    files: dict[str, bytes] = {}
    for block in document.blocks():
        if isinstance(block, Figure):
            files |= pictures.files_of(block)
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


def _earlier_files(folder: Folder, prefix: str) -> set[str]:
    with suppress(ValueError, KeyError, TypeError):
        names = json.loads(folder.read(f"{prefix}summary.json") or b"")["files"]
        return {name for name in names if re.fullmatch(r"(figures|tables)/\w+\.(svg|pdf|csv|tex)", name)}
    return set()
