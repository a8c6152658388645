"""``data.labels``: a second table, whose columns are added to the rows that they match."""

import re
from dataclasses import replace
from pathlib import Path

import pandas as pd

from recem.concept.data.patterns import items, named_column, plain, select
from recem.concept.data.table.edits import NO_LABEL
from recem.concept.settings import Data
from recem.errors import InputError, counted, some
from recem.files.cells import Table, fold
from recem.files.tables import read_table


def joined(table: Table, file: Path, options: Data, notes: list[str]) -> tuple[Table, str]:
    """Return the table with the other's columns, and the column by which their rows were matched."""
    other = read_table(file, [options.label, *items(options.label), options.path, *options.join.split("=")], typed=True)
    ours, theirs = _key_columns(table, other, options)
    keys, other_keys = _keys(table.text(ours), other.text(theirs))
    rows = _matching_rows(keys, other_keys, other, theirs)
    lacking = table.cells.index[rows.isna()].tolist()
    if len(lacking) == len(rows):
        raise InputError(
            f"No {ours!r} of {table.name}, such as {keys.iloc[0]!r}, is among the {theirs!r} of {other.name}, such as "
            f"{other_keys.iloc[0]!r}. data.join names the column that matches their rows."
        )
    if lacking and NO_LABEL not in items(options.drop):
        raise InputError(
            f"{table.name}: the {ours!r} of row {some(lacking)} is not in {other.name}. "
            f"--set 'data.drop={','.join([*items(options.drop), NO_LABEL])}' leaves such rows out."
        )
    if lacking:
        notes.append(f"Left out {counted(len(lacking), 'row')} that {other.name} does not have.")
    table = replace(table, cells=table.cells[rows.notna()])
    other = replace(other, cells=other.cells.loc[rows.dropna().astype(int)].set_axis(table.cells.index))
    _refuse_disagreement(table, other, {theirs, *select(other, options.ignore, "data.ignore", strict=False)})
    added = [column for column in other.cells if column != theirs and not table.find(column)]
    notes.append(f"Matched the rows of {other.name} by {ours!r}.")
    # Each file has its own decimal mark.
    columns = {column: _with_own_marks(other, column, table) for column in added}
    numeric = {column for column, cells in columns.items() if pd.api.types.is_numeric_dtype(cells)}
    cells = pd.concat([table.cells, pd.DataFrame(columns, table.cells.index)], axis=1)
    return replace(table, cells=cells, numeric=table.numeric | numeric, head=table), ours


def _key_columns(table: Table, other: Table, options: Data) -> tuple[str, str]:
    if options.join:
        ours, _, theirs = map(str.strip, options.join.partition("="))
        return named_column(table, ours, "data.join"), named_column(other, theirs or ours, "data.join")
    shared = [column for column in other.cells if table.find(column)]
    if len(shared) > 1:
        unique = [column for column in shared if other.text(column).is_unique]
        shared = [column for column in shared if fold(column) == fold(options.path)] or unique or shared
    if len(shared) != 1:
        what = f"share the columns {some(shared)}" if shared else "share no column"
        raise InputError(
            f"{table.name} and {other.name} {what}. Name the one that matches their rows in data.join, as COLUMN, or "
            "as COLUMN=OTHER if the second table has another name for it."
        )
    return table.require(shared[0]), shared[0]


def _keys(ours: pd.Series, theirs: pd.Series) -> tuple[pd.Series, pd.Series]:
    """Return both columns as they are written or, if nothing matches then, as bare file names."""

    def written(cell: str) -> str:
        return plain(cell).replace("\\", "/")

    def bare(cell: str) -> str:
        return re.sub(r"\.[a-z][a-z\d]{1,3}$", "", written(cell).rpartition("/")[2].casefold())

    keys, other_keys = ours.map(written), theirs.map(written)
    if (keys.isin(other_keys) & (keys != "")).any() or ours.map(bare).nunique() < keys.nunique():
        return keys, other_keys
    return ours.map(bare), theirs.map(bare)


def _matching_rows(keys: pd.Series, other_keys: pd.Series, other: Table, column: str) -> pd.Series:
    """Return the number of the other table's row for each key, or NaN. A row may be repeated, if it is the same."""
    used = other_keys[other_keys.isin(keys) & (other_keys != "")]
    repeated = used[used.duplicated(keep=False)]
    contents = replace(other, cells=other.cells.loc[repeated.index]).as_text(but=()).cells
    distinct = contents.assign(**{column: repeated}).drop_duplicates()[column]
    if (twice := distinct.duplicated()).any():
        problem = "is in several rows that differ, so they cannot be matched. Name another column in data.join"
        raise other.error(column, twice.idxmax(), problem)
    first = used.drop_duplicates()
    return keys.map(pd.Series(first.index, first.to_numpy()))


def _refuse_disagreement(table: Table, other: Table, exempt: set[str]) -> None:
    for column in other.cells:
        if column in exempt or (ours := table.find(column)) is None:
            continue
        first, second = (cells.map(plain).str.casefold() for cells in (table.text(ours), other.text(column)))
        if (differs := first != second).any():
            row = differs.idxmax()
            problem = f"is {other.text(column)[row]!r} in {other.name}. Rename the column in one of the two files"
            raise table.error(ours, row, problem)


def _with_own_marks(other: Table, column: str, table: Table) -> pd.Series:
    """Return a column of the other table, as numbers if the first table's decimal mark would misread its cells."""
    cells = other.cells[column]
    if other.decimal_mark == table.decimal_mark or not pd.api.types.is_string_dtype(cells):
        return cells
    has_marks = cells.str.contains(r"\d[.,]\d").any()
    return other.numbers(column) if has_marks and cells.str.fullmatch(r"[-+.,\deE]*%?|(?i:na|nan)").all() else cells
