"""Reads a table as people save it: CSV, TSV, xlsx, JSON or Parquet, with titles, gaps and decimal commas."""

import csv
import json
import math
import re
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from recem.errors import InputError, some, unknown
from recem.files.cells import TEXT, Table, as_series, as_strings, fold, holds_lists, is_numeric, is_numeric_list

MOST_BYTES = 4 * 2**30
MOST_CELLS = 300_000_000
_ENDINGS = {b"PK\x03\x04": (".xlsx", ".xlsm"), b"PAR1": (".parquet", ".pq")}
"""The endings that a file may have, by its first bytes. Text has none of these."""
_HEADER_WITHIN = 50
_BLOCK_CELLS = 500_000
_FEWEST_BLOCK_ROWS = 512
_MOST_BLOCK_ROWS = 8192
_UNNAMED = r"|Unnamed: \d+"
_SUMMARIES = ("total", "totals", "grand_total", "sum", "mean", "average")


def read_table(
    path: Path, expect: Sequence[str], sheet: str = "", typed: bool = False, most_rows: float = math.inf
) -> Table:
    """Read the table in ``path``. Its header is the row that names the most columns in ``expect``."""
    (table,) = read_blocks(path, expect, sheet, typed, most_rows, whole=True)
    return table


def read_blocks(
    path: Path,
    expect: Sequence[str],
    sheet: str = "",
    typed: bool = False,
    most_rows: float = math.inf,
    whole: bool = False,
) -> Iterator[Table]:
    """Yield a table of any length, some rows at a time. If it is read ``whole``, it must be within the limits."""
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if whole and sum(file.stat().st_size for file in _files(path)) > MOST_BYTES:
        raise InputError(f"{path} is larger than the limit of {MOST_BYTES // 2**30} GB.")
    suffix = path.suffix.lower()
    reader = _Reader(path, expect, sheet, typed, most_rows, whole)
    if suffix in (".parquet", ".pq") or path.is_dir():
        blocks = reader.parquet()
    elif suffix in (".json", ".jsonl", ".ndjson"):
        blocks = reader.records()
    elif suffix in (".xls", ".ods", ".numbers"):
        raise InputError(f"{path}: {suffix} files are not read. Save it as xlsx or CSV.")
    else:
        blocks = reader.workbook() if suffix in (".xlsx", ".xlsm") else reader.delimited()
    _check_ending(path)
    try:
        yield from _checked(path.name, blocks)
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from None
    except (pa.ArrowException, csv.Error, zipfile.BadZipFile, KeyError, OSError) as error:
        raise InputError(f"{path} cannot be read as a table: {error}") from None


def _check_ending(path: Path) -> None:
    """Refuse a file that begins as another format does than its name says."""
    if not path.is_file():
        return
    with path.open("rb") as file:
        beginning = file.read(4)
    endings = _ENDINGS.get(beginning, ())
    suffix = path.suffix.lower()
    if beginning and suffix not in endings and (endings or suffix in chain(*_ENDINGS.values())):
        advice = f"Rename it to end in {endings[0]}" if endings else "If it is text, rename it to end in .csv"
        raise InputError(f"{path}: its content does not fit its ending. {advice}.")


def _checked(name: str, blocks: Iterable[Table]) -> Iterator[Table]:
    """Yield the blocks that have rows. Refuse a table without any, and one that ends in a summary."""
    filled = (block for block in blocks if len(block.cells))
    if (head := next(filled, None)) is None:
        raise InputError(f"{name} has no rows under its header.")
    last = head
    for block in filled:
        yield last
        last = replace(block, head=head)
    frame = last.cells
    first = next(cells for _, cells in frame.items() if _is_filled(cells.tail(1)).all())
    if fold(str(first.iloc[-1])).rstrip(":") in _SUMMARIES and (first == first.iloc[-1]).sum() == 1:
        raise InputError(f"{name}, row {frame.index[-1]}: {first.iloc[-1]!r} looks like a summary row. Remove it.")
    yield last


@dataclass(frozen=True)
class _Reader:
    """The blocks of a file, with a method for each format. Each counts the rows before it spends time on them."""

    path: Path
    expect: Sequence[str]
    sheet: str
    typed: bool
    most_rows: float
    whole: bool

    def parquet(self) -> Iterator[Table]:
        if self.whole:
            shapes = list(map(pq.read_metadata, _files(self.path)))
            self._check_size(sum(shape.num_rows for shape in shapes), sum(map(_parquet_cells, shapes)))
        done = 0
        for stored in [pq.read_table(self.path)] if self.whole else _parquet_batches(self.path):
            yield from_arrow(self.path.name, stored, range(done + 1, done + len(stored) + 1), self.typed)
            done += len(stored)

    def records(self) -> Iterator[Table]:
        """Read JSON: a list of objects, or an object on each line."""
        problem = f"{self.path} is read as JSON, and must be a list of objects or have an object on each line."
        keys: dict[str, None] = {}
        done = 0
        with self.path.open(encoding="utf-8-sig") as file:
            is_list = file.read(4096).lstrip().startswith("[")
            file.seek(0)
            if self.whole and not is_list:
                self._check_size(sum(1 for line in file if line.strip()), 0)
                file.seek(0)
            try:
                records = iter(json.load(file)) if is_list else (json.loads(line) for line in file if line.strip())
                while block := list(islice(records, None if self.whole else _FEWEST_BLOCK_ROWS)):
                    is_one_object = not is_list and done + len(block) < 2
                    if is_one_object or not all(isinstance(record, dict) for record in block):
                        raise InputError(problem)
                    self._check_size(len(block), 0)
                    keys |= dict.fromkeys(chain.from_iterable(block))
                    self._check_size(len(block), len(block) * len(keys))
                    yield _from_frame(pd.DataFrame(block, columns=list(keys), dtype=object), self.path.name, done)
                    done += len(block)
            except (json.JSONDecodeError, RecursionError):
                raise InputError(problem) from None
        if not done:
            raise InputError(problem)

    def workbook(self) -> Iterator[Table]:
        import openpyxl

        def rows(name: str) -> Iterator[list[str]]:
            book[name].reset_dimensions()  # some writers record a wrong size
            for row in book[name].iter_rows(values_only=True):
                yield ["" if cell is None else str(cell) for cell in row]

        with self.path.open("rb") as file:
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            names = [page.title for page in book.worksheets]
            if self.sheet and self.sheet not in names:
                raise unknown("worksheet", self.sheet, names)
            # A sheet fits if its header has any of the expected names.
            fitting = [self.sheet] if self.sheet else [name for name in names if _header(rows(name), self.expect)[0][0]]
            if len(fitting) > 1:
                advice = "data.sheet" if self.whole else "--sheet"
                raise InputError(f"{self.path.name}: the sheets {some(fitting)} all fit. Choose one ({advice}).")
            yield from self._from_rows(rows((fitting or names)[0]))

    def delimited(self) -> Iterator[Table]:
        with self.path.open(encoding="utf-8-sig", newline="") as file:
            top = list(islice(file, _HEADER_WITHIN))
            separator = max(",;\t|", key=lambda mark: _header(csv.reader(top, delimiter=mark), self.expect)[0])
            if self.whole and top:
                (_, width), position = _header(csv.reader(top, delimiter=separator), self.expect)
                most = min(self.most_rows, MOST_CELLS / max(width, 1))
                count = _count_rows(chain(top[position + 1 :], file), top[position], most)
                self._check_size(count, count * width)
            file.seek(0)
            for block in self._from_rows(csv.reader(file, delimiter=separator, skipinitialspace=True)):
                yield replace(block, separator=separator)

    def _from_rows(self, rows: Iterator[list[str]]) -> Iterator[Table]:
        name = self.path.name
        top = list(islice(rows, _HEADER_WITHIN))
        (_, filled), position = _header(top, self.expect)
        if not filled:
            raise InputError(f"{name} is empty.")
        header = top[position]
        width = len(header)
        titles = header
        if not self.whole and re.fullmatch(_UNNAMED, header[0].strip()) and "index" not in map(fold, header):
            titles = ["index", *header[1:]]  # whoever reads in blocks answers row by row, and may need it as the id
        body = enumerate(chain(top[position + 1 :], rows), start=position + 2)
        chunks: list[list[pa.Array]] = [[] for _ in header]
        numbers: list[int] = []
        while block := list(islice(body, _block_rows(width))):
            block = [(number, row) for number, row in block if row != header]
            for number, row in block:
                if "".join(row[width:]).strip():
                    raise InputError(f"{name}, row {number}: {len(row)} cells under a header of {width}.")
            numbers += [number for number, _ in block]
            _check_cells(name, len(numbers) * width)
            padded = [row + [""] * (width - len(row)) for _, row in block]
            for chunk, cells in zip(chunks, zip(*padded, strict=False), strict=False):
                chunk.append(pa.array(cells, pa.string()))
            if not self.whole:
                yield _assemble(name, titles, [pa.chunked_array(chunk, pa.string()) for chunk in chunks], numbers)
                chunks, numbers = [[] for _ in header], []
        if self.whole:
            yield _assemble(name, header, [pa.chunked_array(chunk, pa.string()) for chunk in chunks], numbers)

    def _check_size(self, rows: int, cells: int) -> None:
        if rows > self.most_rows:
            raise InputError(f"{self.path.name} has more than the limit of {self.most_rows:,} rows.")
        _check_cells(self.path.name, cells)


def _block_rows(width: int) -> int:
    return min(max(_BLOCK_CELLS // width, _FEWEST_BLOCK_ROWS), _MOST_BLOCK_ROWS)


def _count_rows(lines: Iterable[str], header: str, most: float) -> int:
    """Count the filled rows of a delimited file, until they are over ``most``. It is far faster than parsing them."""
    count = 0
    in_quotes = False
    for line in lines:
        if not in_quotes and line != header and line.strip(' ,;|"\t\r\n'):
            count += 1
            if count > most:
                break
        in_quotes ^= line.count('"') % 2 == 1
    return count


def _parquet_cells(shape: pq.FileMetaData) -> int:
    """Count a file's cells. Each entry of a list is one."""
    groups = map(shape.row_group, range(shape.num_row_groups))
    return sum(group.column(index).num_values for group in groups for index in range(group.num_columns))


def _parquet_batches(path: Path) -> Iterator[pa.Table]:
    for file in sorted(_files(path)):
        with pq.ParquetFile(file, buffer_size=2**16, pre_buffer=False) as stored:
            width = _parquet_cells(stored.metadata) // max(stored.metadata.num_rows, 1)
            for batch in stored.iter_batches(_block_rows(max(width, 1)), use_threads=False):
                yield pa.Table.from_batches([batch])


def from_frame(frame: pd.DataFrame, name: str = "the DataFrame") -> Table:
    """Read a frame as text, like every other table, so that it and its saved file give the same results."""
    _check_cells(name, frame.size)
    (table,) = _checked(name, [_from_frame(frame, name)])
    return table


def _from_frame(frame: pd.DataFrame, name: str, above: int = 0) -> Table:
    texts = [column.astype(object).map(str).mask(column.isna(), "") for _, column in frame.items()]
    columns = [pa.chunked_array([pa.array(text, pa.string())]) for text in texts]
    return _assemble(name, list(map(_title, frame.columns)), columns, range(above + 1, above + len(frame) + 1))


def _title(title: object) -> str:
    """Return a column's name with its levels joined, as Optuna does itself."""
    return "_".join(str(part) for part in title if part != "") if isinstance(title, tuple) else str(title)


def _files(path: Path) -> list[Path]:
    """Return the file, or those of a folder that pyarrow reads: it skips names that begin with ``.`` or ``_``."""
    if not path.is_dir():
        return [path]
    inside = [entry for entry in path.iterdir() if not entry.name.startswith((".", "_")) and entry.exists()]
    return [file for entry in inside for file in _files(entry)]


def from_arrow(name: str, stored: pa.Table, rows: Sequence[int], typed: bool = True, keep_empty: bool = False) -> Table:
    kept = [column for column in stored.column_names if not column.startswith("__index_level_")]
    numeric = {column for column in kept if is_numeric(stored[column].type)}
    unchanged = numeric | {column for column in kept if is_numeric_list(stored[column].type)} if typed else set()
    columns = [stored[column] if column in unchanged else as_strings(stored[column]) for column in kept]
    table = _assemble(name, kept, columns, rows, keep_empty)
    return replace(table, numeric=frozenset(map(_trimmed, numeric)).intersection(table.cells))


def _is_filled(cells: pd.Series) -> pd.Series:
    return cells.notna() if pd.api.types.is_numeric_dtype(cells) or holds_lists(cells) else cells != ""


def _trimmed(title: str) -> str:
    return " ".join(title.split())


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


def _check_cells(name: str, cells: int) -> None:
    if cells > MOST_CELLS:
        raise InputError(f"{name} has more than the limit of {MOST_CELLS:,} cells.")


def _assemble(
    name: str, header: Sequence[str], columns: Sequence[pa.ChunkedArray], rows: Sequence[int], keep_empty: bool = False
) -> Table:
    named: dict[str, pd.Series] = {}
    for position, (title, column) in enumerate(zip(header, columns, strict=True), start=1):
        cells = as_series(column)
        title = _trimmed(title)
        if re.fullmatch(_UNNAMED, title):
            filled = cells[_is_filled(cells)].astype(TEXT)
            if filled.is_unique or (position == 1 and filled.str.isdigit().all()):  # empty, or a saved row index
                continue
            raise InputError(f"{name}: column {position} has values but no name.")
        if title in named:
            raise InputError(f"{name} has two columns named {title!r}.")
        named[title] = cells
    frame = pd.DataFrame(named, copy=False).set_axis(list(rows) if named else [])
    is_used = np.full(len(frame), keep_empty)
    for cells in named.values():
        is_used |= _is_filled(cells).to_numpy(bool)
    return Table(name, frame if is_used.all() else frame[is_used])
