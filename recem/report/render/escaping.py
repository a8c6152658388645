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
    """Return a code fence longer than any run of backticks in the text."""
    return "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))


def csv(table: pd.DataFrame) -> str:
    """Return the table as CSV. Text that starts like a formula gets an apostrophe, or a spreadsheet would run it."""

    def inert(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        text = re.sub(r"\r\n?", "\n", value)  # a lone carriage return would not be quoted, and would begin a row
        return f"'{text}" if value.lstrip(" ").startswith(tuple("=+-@\t\r")) else text

    columns = [column if pd.api.types.is_numeric_dtype(column) else column.map(inert) for _, column in table.items()]
    return pd.concat(columns, axis=1).to_csv(index=False, header=[inert(name) for name in table], lineterminator="\n")
