"""A table in memory: its cells, and the numbers that they spell with either decimal mark."""

import re
import unicodedata
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa

from recem.errors import InputError, some, unknown

_ROWS_FOR_MARKS = 100
_WITH_POINT = r"(?i)[+-]?\d*\.\d+(e[+-]?\d+)?%?"  # 1.5
_WITH_COMMA = r"(?i)[+-]?[\d.]+,\d+(e[+-]?\d+)?%?"  # 1,5 or 1.234,5
_BELOW_ONE_WITH_COMMA = r"[+-]?0,\d+%?"  # 0,5, whose comma can be no thousands mark
_GROUPED = r"[+-]?[1-9]\d{0,2}(\%s\d{3})+"  # 1,234,567, with the thousands mark in place of %s
TEXT = pd.StringDtype("pyarrow")
_MISSING = ["", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "-"]
_INVISIBLE = dict.fromkeys([0xAD, 0xFEFF, *range(0x200B, 0x2010), *range(0x202A, 0x202F), *range(0x2060, 0x206A)])
"""Zero-width characters and marks of direction, which come along when text is pasted."""
_FULL_WIDTH = {0xFEE0 + code: code for code in range(ord("!"), ord("~") + 1)}
# Not Unicode's own normal form, which would make 102 of 10².
_AS_ASCII = _INVISIBLE | _FULL_WIDTH | str.maketrans("−\u00a0\u2009\u202f", "-   ")


class AmbiguousCell(InputError):
    """The error for a cell that could be a number, or another number, or a list."""


def fold(name: str) -> str:
    """Return a name without the differences that people don't mean: case, and spaces against underscores."""
    words = unicodedata.normalize("NFKC", name).translate(_INVISIBLE).replace("_", " ").split()
    return re.sub(r" ?:: ?", "::", " ".join(words)).casefold().replace(" ", "_")


@dataclass(frozen=True)
class Table:
    """Trimmed text cells, indexed by the row's number in the file. An empty cell is ``""``.

    If it was read as ``typed``, a Parquet file's columns of numbers, and of lists of them, keep their types.
    """

    name: str
    cells: pd.DataFrame
    separator: str = ""
    numeric: frozenset[str] = frozenset()
    """The columns that the file itself types as numbers. Nothing is guessed about their decimal marks."""
    head: "Table | None" = None
    """The table whose first rows show the decimal mark, if this is a part of it or a later block of its file."""

    def find(self, name: str) -> str | None:
        alike = [name] if name in self.cells else self._by_folded_name.get(fold(name), [])
        if len(alike) > 1:
            raise InputError(f"{self.name} has two columns named like {name!r}: {some(alike)}.")
        return alike[0] if alike else None

    @cached_property
    def _by_folded_name(self) -> dict[str, list[str]]:
        columns: dict[str, list[str]] = {}
        for column in self.cells:
            columns.setdefault(fold(column), []).append(column)
        return columns

    def require(self, name: str) -> str:
        if (column := self.find(name)) is None:
            raise InputError(f"{self.name}: {unknown('column', name, self.cells.columns)}")
        return column

    def text(self, column: str) -> pd.Series:
        cells = self.cells[column]
        if not (pd.api.types.is_numeric_dtype(cells) or holds_lists(cells)):
            return cells
        return as_series(as_strings(pa.chunked_array([pa.array(cells)]))).set_axis(cells.index).rename(column)

    def as_text(self, but: Collection[str]) -> "Table":
        """Return the table with the cells of all other columns as text."""
        kept = set(but)
        columns = {column: cells if column in kept else self.text(column) for column, cells in self.cells.items()}
        return replace(self, cells=pd.DataFrame(columns, copy=False))

    def missing(self, columns: list[str]) -> pd.DataFrame:
        """Return a mask of the columns' cells that are empty, or say so."""
        return self.cells[columns].apply(lambda cells: cells.str.lower().isin(_MISSING))

    def numbers(self, column: str, advice: str = "") -> pd.Series:
        """Return the column as floats, NaN where it is empty. ``85%`` is 0.85. A cell of other text gets ``advice``."""
        cells = self.cells[column]
        if pd.api.types.is_numeric_dtype(cells):
            return pd.Series(cells.to_numpy(float, na_value=np.nan), cells.index)
        if column in self.numeric or self.decimal_mark == ".":
            with suppress(pa.ArrowInvalid):  # most columns need no mending
                return _floats(cells)
        text = _without_separators(cells)
        text = text.mask(text.str.lower().isin(_MISSING), "nan")
        percent = text.str.endswith("%").to_numpy(bool)
        text = text.str.removesuffix("%")
        text = self._with_decimal_points(column, text)
        is_number = text.str.fullmatch(r"(?i)[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|nan|inf|infinity)")
        if not is_number.all():
            row = is_number.index[~is_number][0]
            if re.fullmatch(_WITH_COMMA, cells[row]):
                advice = "A decimal comma needs semicolons between the columns. Or write a decimal point"
            raise self.error(column, row, f"is not a number. {advice}".strip(". "))
        return _floats(text.str.removeprefix("+")) / np.where(percent, 100, 1)

    def words(self, column: str) -> pd.Series:
        """Return the cells that are not empty, and are no number with either decimal mark."""
        text = _without_separators(self.cells[column])
        is_number = text.str.fullmatch(r"(?i)[+-]?([\d.,]+(e[+-]?\d+)?%?|inf|infinity)")
        return text[~is_number & ~text.str.lower().isin(_MISSING)]

    @cached_property
    def decimal_mark(self) -> str:
        """The decimal mark that the file's first rows show.

        If they show both marks or neither, it is the point, or empty (undecided) in a file with semicolons.
        """
        if self.head is not None:
            return self.head.decimal_mark
        texts = [
            column for column, cells in self.cells.items() if column not in self.numeric and not holds_lists(cells)
        ]
        cells = self.cells.head(_ROWS_FOR_MARKS)[texts].stack().astype(TEXT).str
        has_points = (cells.fullmatch(_WITH_POINT) & ~cells.fullmatch(_GROUPED % ".")).any()
        # Without semicolons, "64,32" may be a list, so only a cell such as "0,5" shows a decimal comma.
        has_commas = cells.fullmatch(_WITH_COMMA if self.separator == ";" else _BELOW_ONE_WITH_COMMA).any()
        if has_points != has_commas:
            return "." if has_points else ","
        return "" if self.separator == ";" else "."

    def _column_decimal_mark(self, column: str, text: pd.Series) -> str:
        """Return the file's decimal mark. If that is undecided, a cell such as "0,5" decides it for its column."""
        if self.decimal_mark:
            return self.decimal_mark
        if text.str.fullmatch(_BELOW_ONE_WITH_COMMA).any():
            return ","
        if (has_comma := text.str.fullmatch(_WITH_COMMA)).any():
            raise self._ambiguous(column, has_comma, "has a decimal comma in a file that also writes decimal points")
        return ""

    def _with_decimal_points(self, column: str, text: pd.Series) -> pd.Series:
        """Return the cells with decimal points and without thousands marks, or refuse one that leaves a doubt."""
        mark = self._column_decimal_mark(column, text)
        thousands, decimal = (",", ".") if mark == "." else (".", ",")
        is_whole = text.str.fullmatch(_GROUPED % thousands)  # "1,234", which could be a fraction too
        has_both_marks = text.str.fullmatch(_GROUPED % thousands + re.escape(decimal) + r"\d*")  # "1,234.5"
        is_grouped = is_whole | has_both_marks
        has_stray_mark = (text.str.contains(thousands, regex=False) & ~is_grouped).any()  # "64,32" or "1.5"
        if has_stray_mark and mark != ",":
            return text  # the mark groups no thousands here: a point is a decimal point, and a comma makes no number
        is_settled = has_both_marks.any() or (mark == "," and self.separator == ";")
        if is_whole.any() and (has_stray_mark or not is_settled):
            raise self._ambiguous(column, is_whole, "may hold a decimal or a thousands mark")
        return text.mask(is_grouped, text.str.replace(thousands, "")).str.replace(",", ".")

    def _ambiguous(self, column: str, rows: pd.Series, problem: str) -> AmbiguousCell:
        advice = "Write numbers with one decimal mark and no thousands marks, and a list as [64,32]"
        return AmbiguousCell(*self.error(column, rows.idxmax(), f"{problem}. {advice}").args)

    def error(self, column: str, row: int, problem: str) -> InputError:
        return InputError(f"{self.name}, row {row}, column {column!r}: {self.text(column)[row]!r} {problem}.")


def _without_separators(cells: pd.Series) -> pd.Series:
    """Return numbers in ASCII, without the spaces and apostrophes that group their digits."""
    if (is_unusual := cells.str.contains(r"[^ -~]")).any():
        cells = cells.mask(is_unusual, cells[is_unusual].str.translate(_AS_ASCII))
    return cells.str.replace("[ ']", "", regex=True)


def _floats(text: pd.Series) -> pd.Series:
    return pd.Series(pa.array(text).cast(pa.float64()).to_numpy(zero_copy_only=False), index=text.index)


def holds_lists(cells: pd.Series) -> bool:
    return isinstance(cells.dtype, pd.ArrowDtype) and pa.types.is_nested(cells.dtype.pyarrow_dtype)


def is_numeric(kind: pa.DataType) -> bool:
    return pa.types.is_floating(kind) or pa.types.is_integer(kind)


def is_numeric_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType) and is_numeric(kind.value_type)


def as_series(column: pa.ChunkedArray) -> pd.Series:
    if pa.types.is_floating(column.type):
        return pd.Series(column.to_numpy())
    if pa.types.is_integer(column.type) or is_numeric_list(column.type):
        return pd.Series(pd.arrays.ArrowExtensionArray(column))
    return pd.Series(column.to_pandas(types_mapper=lambda _: TEXT)).str.strip()


def as_strings(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_nested(column.type):
        return pa.chunked_array([["" if v is None else str(v) for v in column.to_pylist()]], pa.string())
    if pa.types.is_floating(column.type):
        column = pa.chunked_array([pa.array(column.to_numpy(), from_pandas=True)])  # NaN is an empty cell
    return column.cast(pa.string()).fill_null("")
