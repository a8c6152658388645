"""Reads a table as people save it: CSV, TSV, xlsx, JSON or Parquet, with titles, gaps and decimal commas."""

import csv
import json
import re
import unicodedata
import zipfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from recem.errors import InputError, some, unknown

MOST_BYTES = 4 * 2**30
MOST_CELLS = 300_000_000
_HEADER_WITHIN = 50
_ROWS_FOR_MARKS = 100
_WITH_POINT = r"(?i)[+-]?\d*\.\d+(e[+-]?\d+)?%?"  # 1.5
_WITH_COMMA = r"(?i)[+-]?[\d.]+,\d+(e[+-]?\d+)?%?"  # 1,5 or 1.234,5
_BELOW_ONE_WITH_COMMA = r"[+-]?0,\d+%?"  # 0,5, whose comma can be no thousands mark
_GROUPED = r"[+-]?[1-9]\d{0,2}(\%s\d{3})+"  # 1,234,567, with the thousands mark in place of %s
_BLOCK_CELLS = 500_000
_TEXT = pd.StringDtype("pyarrow")
_SUMMARIES = ("total", "totals", "grand_total", "sum", "mean", "average")
_MISSING = ["", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "-"]


class AmbiguousCell(InputError):
    """The error for a cell that could be a number, or another number, or a list."""


def fold(name: str) -> str:
    """Return a name without the differences that people don't mean: case, and spaces against underscores."""
    words = unicodedata.normalize("NFKC", name).replace("_", " ").split()
    return re.sub(r" ?:: ?", "::", " ".join(words)).casefold().replace(" ", "_")


@dataclass(frozen=True)
class Table:
    """Trimmed text cells, indexed by the row's number in the file. An empty cell is ``""``.

    If it was read as ``typed``, a Parquet file's numeric columns hold numbers instead.
    """

    name: str
    cells: pd.DataFrame
    separator: str = ""
    numeric: frozenset[str] = frozenset()
    """The columns that the file itself types as numbers. Nothing is guessed about their decimal marks."""

    def find(self, name: str) -> str | None:
        alike = [name] if name in self.cells else [column for column in self.cells if fold(column) == fold(name)]
        if len(alike) > 1:
            raise InputError(f"{self.name} has two columns named like {name!r}: {some(alike)}.")
        return alike[0] if alike else None

    def require(self, name: str) -> str:
        if (column := self.find(name)) is None:
            raise InputError(f"{self.name}: {unknown('column', name, self.cells.columns)}")
        return column

    def text(self, column: str) -> pd.Series:
        cells = self.cells[column]
        if not pd.api.types.is_numeric_dtype(cells):
            return cells
        return _series(_text(pa.chunked_array([pa.array(cells)]))).set_axis(cells.index).rename(column)

    def as_text(self, but: Collection[str]) -> "Table":
        """Return the table with the cells of all other columns as text."""
        kept = self.numeric.intersection(but)
        columns = {column: cells if column in kept else self.text(column) for column, cells in self.cells.items()}
        return replace(self, cells=pd.DataFrame(columns, copy=False)) if self.numeric else self

    def missing(self, columns: list[str]) -> pd.DataFrame:
        """Return a mask of the columns' cells that are empty, or say so."""
        return self.cells[columns].apply(lambda cells: cells.str.lower().isin(_MISSING))

    def numbers(self, column: str, advice: str = "") -> pd.Series:
        """Return the column as floats, NaN where it is empty. ``85%`` is 0.85. A cell of other text gets ``advice``."""
        cells = self.cells[column]
        if pd.api.types.is_numeric_dtype(cells):
            return pd.Series(cells.to_numpy(float, na_value=np.nan), cells.index)
        if column in self.numeric or self._file_decimal_mark == ".":
            with suppress(pa.ArrowInvalid):  # most columns need no mending
                return _floats(cells)
        text = cells.str.replace("−", "-").str.replace("[ \u00a0\u202f']", "", regex=True)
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

    @cached_property
    def _file_decimal_mark(self) -> str:
        """The decimal mark that the file's first rows show.

        If they show both marks or neither, it is the point, or empty (undecided) in a file with semicolons.
        """
        cells = self.cells.head(_ROWS_FOR_MARKS).drop(columns=list(self.numeric)).stack().astype(_TEXT).str
        has_points = (cells.fullmatch(_WITH_POINT) & ~cells.fullmatch(_GROUPED % ".")).any()
        # Without semicolons, "64,32" may be a list, so only a cell such as "0,5" shows a decimal comma.
        has_commas = cells.fullmatch(_WITH_COMMA if self.separator == ";" else _BELOW_ONE_WITH_COMMA).any()
        if has_points != has_commas:
            return "." if has_points else ","
        return "" if self.separator == ";" else "."

    def _column_decimal_mark(self, column: str, text: pd.Series) -> str:
        """Return the file's decimal mark. If that is undecided, a cell such as "0,5" decides it for its column."""
        if self._file_decimal_mark:
            return self._file_decimal_mark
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


def _floats(text: pd.Series) -> pd.Series:
    return pd.Series(pa.array(text).cast(pa.float64()).to_numpy(zero_copy_only=False), index=text.index)


def read_table(path: Path, expect: Sequence[str], sheet: str = "", typed: bool = False) -> Table:
    """Read the table in ``path``. Its header is the row that names the most columns in ``expect``."""
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if sum(file.stat().st_size for file in _files(path)) > MOST_BYTES:
        raise InputError(f"{path} is larger than the limit of {MOST_BYTES // 2**30} GB.")
    suffix = path.suffix.lower()
    try:
        if suffix in (".parquet", ".pq") or path.is_dir():
            return _parquet(path, typed)
        if suffix in (".json", ".jsonl", ".ndjson"):
            return _records(path)
        if suffix in (".xls", ".ods", ".numbers"):
            raise InputError(f"{path}: {suffix} files are not read. Save it as xlsx or CSV.")
        if suffix in (".xlsx", ".xlsm"):
            return _workbook(path, expect, sheet)
        return _delimited(path, expect)
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from None
    except (pa.ArrowException, csv.Error, zipfile.BadZipFile, KeyError, OSError) as error:
        raise InputError(f"{path} cannot be read as a table: {error}") from None


def _records(path: Path) -> Table:
    """Read JSON: a list of objects, or an object on each line."""
    text = path.read_text("utf-8-sig")
    is_list = text.lstrip().startswith("[")
    try:
        records = json.loads(text) if is_list else [json.loads(line) for line in text.split("\n") if line.strip()]
    except (json.JSONDecodeError, RecursionError):
        records = []
    if len(records) < (1 if is_list else 2) or not all(isinstance(record, dict) for record in records):
        raise InputError(f"{path} is read as JSON, and must be a list of objects or have an object on each line.")
    _check_size(path.name, len(records) * len({key for record in records for key in record}))
    return from_frame(pd.DataFrame(records, dtype=object), path.name)


def from_frame(frame: pd.DataFrame, name: str = "the DataFrame") -> Table:
    """Read a frame as text, like every other table, so that it and its saved file give the same results."""
    _check_size(name, frame.size)
    texts = [column.astype(object).map(str).mask(column.isna(), "") for _, column in frame.items()]
    columns = [pa.chunked_array([pa.array(text, pa.string())]) for text in texts]
    return _assemble(name, [_title(title) for title in frame.columns], columns, range(1, len(frame) + 1))


def _title(title: object) -> str:
    """Return a column's name with its levels joined, as Optuna does itself."""
    return "_".join(str(part) for part in title if part != "") if isinstance(title, tuple) else str(title)


def _files(path: Path) -> list[Path]:
    """Return the file, or those of a folder that pyarrow reads: it skips names that begin with ``.`` or ``_``."""
    if not path.is_dir():
        return [path]
    inside = [entry for entry in path.iterdir() if not entry.name.startswith((".", "_")) and entry.exists()]
    return [file for entry in inside for file in _files(entry)]


def _parquet(path: Path, typed: bool) -> Table:
    shapes = map(pq.read_metadata, _files(path))
    _check_size(path.name, sum(shape.num_rows * shape.num_columns for shape in shapes))
    stored = pq.read_table(path)
    kept = [name for name in stored.column_names if not name.startswith("__index_level_")]
    numeric = {name for name in kept if _is_numeric(stored[name])}
    columns = [stored[name] if typed and name in numeric else _text(stored[name]) for name in kept]
    table = _assemble(path.name, kept, columns, range(1, len(stored) + 1))
    return replace(table, numeric=frozenset(map(_trimmed, numeric)).intersection(table.cells))


def _is_numeric(column: pa.ChunkedArray) -> bool:
    return pa.types.is_floating(column.type) or pa.types.is_integer(column.type)


def _series(column: pa.ChunkedArray) -> pd.Series:
    if pa.types.is_floating(column.type):
        return pd.Series(column.to_numpy())
    if pa.types.is_integer(column.type):
        return pd.Series(pd.arrays.ArrowExtensionArray(column))
    return pd.Series(column.to_pandas(types_mapper=lambda _: _TEXT)).str.strip()


def _is_filled(cells: pd.Series) -> pd.Series:
    return cells.notna() if pd.api.types.is_numeric_dtype(cells) else cells != ""


def _trimmed(title: str) -> str:
    return " ".join(title.split())


def _text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_nested(column.type):
        return pa.chunked_array([["" if v is None else str(v) for v in column.to_pylist()]], pa.string())
    if pa.types.is_floating(column.type):
        column = pa.chunked_array([pa.array(column.to_numpy(), from_pandas=True)])  # NaN is an empty cell
    return column.cast(pa.string()).fill_null("")


def _workbook(path: Path, expect: Sequence[str], sheet: str) -> Table:
    import openpyxl

    def rows(name: str) -> Iterator[list[str]]:
        book[name].reset_dimensions()  # some writers record a wrong size
        for row in book[name].iter_rows(values_only=True):
            yield ["" if cell is None else str(cell) for cell in row]

    with path.open("rb") as file:
        book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        names = [page.title for page in book.worksheets]
        if sheet and sheet not in names:
            raise unknown("worksheet", sheet, names)
        # A sheet fits if its header has any of the expected names.
        fitting = [sheet] if sheet else [name for name in names if _header(rows(name), expect)[0][0]]
        if len(fitting) > 1:
            raise InputError(f"{path.name}: the sheets {some(fitting)} all fit. Choose one (data.sheet).")
        return _from_rows(path.name, rows((fitting or names)[0]), expect)


def _delimited(path: Path, expect: Sequence[str]) -> Table:
    with path.open(encoding="utf-8-sig", newline="") as file:
        top = list(islice(file, _HEADER_WITHIN))
        separator = max(",;\t|", key=lambda mark: _header(csv.reader(top, delimiter=mark), expect)[0])
        rows = csv.reader(chain(top, file), delimiter=separator, skipinitialspace=True)
        return replace(_from_rows(path.name, rows, expect), separator=separator)


def _header(rows: Iterable[list[str]], expect: Sequence[str]) -> tuple[tuple[int, int], int]:
    """Return the likeliest header's score, which is (expected names in it, filled cells), and its position."""
    wanted = {fold(name) for name in expect}
    scores = [
        (len(wanted & {fold(cell) for cell in row}), sum(bool(cell.strip()) for cell in row))
        for row in islice(rows, _HEADER_WITHIN)
    ]
    best = max(scores, default=(0, 0))
    if not best[0]:  # a data row may be wider than a header with an unnamed index column
        best = next((score for score in scores if score[1] >= max(2, best[1] - 1)), best)
    return best, scores.index(best) if scores else 0


def _from_rows(name: str, rows: Iterator[list[str]], expect: Sequence[str]) -> Table:
    top = list(islice(rows, _HEADER_WITHIN))
    (_, filled), position = _header(top, expect)
    if not filled:
        raise InputError(f"{name} is empty.")
    header = top[position]
    width = len(header)
    body = enumerate(chain(top[position + 1 :], rows), start=position + 2)
    chunks: list[list[pa.Array]] = [[] for _ in header]
    numbers: list[int] = []
    while block := list(islice(body, _BLOCK_CELLS // width + 1)):
        block = [(number, row) for number, row in block if row != header]
        for number, row in block:
            if "".join(row[width:]).strip():
                raise InputError(f"{name}, row {number}: {len(row)} cells under a header of {width}.")
        numbers += [number for number, _ in block]
        _check_size(name, len(numbers) * width)
        padded = [row + [""] * (width - len(row)) for _, row in block]
        for chunk, cells in zip(chunks, zip(*padded, strict=False), strict=False):
            chunk.append(pa.array(cells, pa.string()))
    columns = [pa.chunked_array(chunk, pa.string()) for chunk in chunks]
    return _assemble(name, header, columns, numbers)


def _check_size(name: str, cells: int) -> None:
    if cells > MOST_CELLS:
        raise InputError(f"{name} has more than the limit of {MOST_CELLS:,} cells.")


def _assemble(name: str, header: Sequence[str], columns: Sequence[pa.ChunkedArray], rows: Sequence[int]) -> Table:
    named: dict[str, pd.Series] = {}
    for position, (title, column) in enumerate(zip(header, columns, strict=True), start=1):
        cells = _series(column)
        title = _trimmed(title)
        if not title or re.fullmatch(r"Unnamed: \d+", title):
            filled = cells[_is_filled(cells)].astype(_TEXT)
            if filled.is_unique or (position == 1 and filled.str.isdigit().all()):  # empty, or a saved row index
                continue
            raise InputError(f"{name}: column {position} has values but no name.")
        if title in named:
            raise InputError(f"{name} has two columns named {title!r}.")
        named[title] = cells
    frame = pd.DataFrame(named, copy=False).set_axis(list(rows) if named else [])
    is_used = np.zeros(len(frame), bool)
    for cells in named.values():
        is_used |= _is_filled(cells).to_numpy(bool)
    if not is_used.any():
        raise InputError(f"{name} has no rows under its header.")
    frame = frame if is_used.all() else frame[is_used]
    first = next(cells for _, cells in frame.items() if _is_filled(cells.tail(1)).all())
    if fold(str(first.iloc[-1])).rstrip(":") in _SUMMARIES and (first == first.iloc[-1]).sum() == 1:
        raise InputError(f"{name}, row {frame.index[-1]}: {first.iloc[-1]!r} looks like a summary row. Remove it.")
    return Table(name, frame)
