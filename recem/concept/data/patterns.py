"""The lists that ``data.*`` settings hold: comma-separated, with ``*`` for any text."""

import re
import unicodedata
from fnmatch import fnmatchcase

import pandas as pd

from recem.errors import InputError
from recem.files.cells import Table, fold


def plain(text: str) -> str:
    """Return a cell with single spaces, and a whole number in one spelling: ``1.0`` and ``1,00`` become ``1``."""
    text = " ".join(unicodedata.normalize("NFC", text).split())
    whole = re.fullmatch(r"\+?([-−]?\d+)([.,]0{1,2}|\.0{4,})?", text)
    return whole[1].replace("−", "-") if whole else text


def items(setting: str) -> list[str]:
    return [item for item in map(str.strip, setting.split(",")) if item]


def matches(value: str, pattern: str) -> bool:
    """Return whether the value fits the pattern. Only an empty pattern matches an empty value."""
    if not value or not pattern:
        return value == pattern
    return fnmatchcase(fold(plain(value)), re.sub(r"([\[?])", r"[\1]", fold(plain(pattern))))


def matching(cells: pd.Series, *patterns: str) -> pd.Series:
    return cells.isin([value for value in cells.unique() if any(matches(value, pattern) for pattern in patterns)])


def select(table: Table, patterns: str, setting: str, strict: bool = True) -> list[str]:
    """Return the columns that a setting names. Unless ``strict``, a name need not match any."""
    chosen: list[str] = []
    for pattern in items(patterns):
        columns = [column for column in table.cells if fnmatchcase(fold(column), fold(pattern).replace("[", "[[]"))]
        chosen += [named_column(table, pattern, setting)] if strict and not columns else columns
    return list(dict.fromkeys(chosen))


def named_column(table: Table, name: str, setting: str) -> str:
    try:
        return table.require(name)
    except InputError as error:
        raise InputError(f"{error} The name is set by {setting}.") from None
