"""Keeps a user's text as text in Markdown and CSV. HTML is escaped by the template engine."""

import re
from typing import Any

import pandas as pd


def markdown(value: object) -> str:
    text = " ".join(str(value).split()).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    # An underscore inside a word is no emphasis, and leaving it keeps the source readable.
    text = re.sub(r"[\\`*\[\]|~$#@]|(?<![^\W_])_|_(?![^\W_])|(?<=:)/(?=/)|(?<=www)\.", r"\\\g<0>", text)
    text = re.sub(r"^[-+=](?![\d.])", r"\\\g<0>", text)  # it would start a list, or underline a heading
    return re.sub(r"^(\d+)([.)])(?= |$)", r"\1\\\2", text)  # it would start a numbered list


def fence(text: str) -> str:
    """A code fence longer than any run of backticks inside it."""
    return "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))


def csv(table: pd.DataFrame) -> str:
    """A spreadsheet runs a cell that starts like a formula, so such text gets an apostrophe in front."""

    def inert(value: Any) -> Any:
        is_formula = isinstance(value, str) and value.lstrip(" ").startswith(tuple("=+-@\t\r"))
        return f"'{value}" if is_formula else value

    columns = [c if pd.api.types.is_numeric_dtype(c) else c.map(inert) for _, c in table.items()]
    return pd.concat(columns, axis=1).to_csv(index=False, header=[inert(name) for name in table], lineterminator="\n")
