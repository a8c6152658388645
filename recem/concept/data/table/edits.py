"""What ``data.rename``, ``data.drop``, ``data.missing`` and ``data.blank`` do to a table before it is read."""

from collections.abc import Collection, Iterable
from dataclasses import replace

import pandas as pd

from recem.concept.data.patterns import items, matching, named_column, select
from recem.concept.data.table.columns import FALSE, TRUE, UNLABELLED, word_of
from recem.concept.settings import Data
from recem.errors import InputError, counted
from recem.files.cells import Table

NO_LABEL = "unlabelled"
"""The word in ``data.drop`` for the rows without a class."""
_ALSO_NO = frozenset({"absent", "negative"})


def renamed(table: Table, rules: str, untouched: Collection[str], warnings: list[str], strict: bool = True) -> Table:
    """Apply the rules of ``data.rename``. Of those that match a cell, the first holds."""
    changed: dict[str, pd.Series] = {}
    steps = []
    for rule in items(rules):
        target, equals, new = rule.rpartition("=")
        columns, colon, old = target.rpartition(":")
        if not (equals and colon and columns):
            raise InputError(f"data.rename takes COLUMN:OLD=NEW, with commas between several; got {rule!r}.")
        named = [column for column in select(table, columns, "data.rename", strict) if column not in untouched]
        matched = {column: matching(table.cells[column], old.strip()) for column in named}
        if not any(rows.any() for rows in matched.values()):
            warnings.append(f"No cell matches {rule!r} of data.rename.")
        steps += [(column, rows, new.strip()) for column, rows in matched.items()]
    for column, rows, new in reversed(steps):
        changed[column] = changed.get(column, table.cells[column]).mask(rows, new)
    return _with_cells(table, changed)


def conditions(table: Table, drop: str) -> list[tuple[str, str]]:
    """Return each column and value in ``data.drop``."""
    pairs = []
    for condition in items(drop):
        name, equals, value = condition.partition("=")
        if equals:
            pairs.append((named_column(table, name.strip(), "data.drop"), value.strip()))
        elif condition != NO_LABEL:
            raise InputError(
                f"data.drop takes COLUMN=VALUE or {NO_LABEL}, with commas between several; got {condition!r}."
            )
    return pairs


def without_flagged(table: Table, drop: str, notes: list[str], warnings: list[str]) -> Table:
    for column, value in conditions(table, drop):
        cells = table.text(column)
        flagged = matching(cells, value)
        if not flagged.any():
            warnings.append(f"No row has {column}={value}, which data.drop leaves out.")
        table = without_rows(table, flagged, f"whose {column!r} is {repr(value) if value else 'empty'}", notes)
    return table


def without_rows(table: Table, rows: pd.Series, which: str, notes: list[str]) -> Table:
    if rows.all():
        raise InputError(f"{table.name}: data.drop leaves out every row, as it takes those {which}.")
    if not rows.any():
        return table
    notes.append(f"Left out {counted(int(rows.sum()), 'row')} {which}.")
    return replace(table, cells=table.cells[~rows])


def with_gaps_read(table: Table, columns: Iterable[str], options: Data, soft: Collection[str] = ()) -> Table:
    """Apply ``data.missing`` and ``data.blank``. Afterwards an unlabelled cell is an empty one, and no other is."""
    if not options.missing and options.blank != "no":
        return table
    changed = {}
    for column in columns:
        cells = table.cells[column]
        missing = matching(cells, *items(options.missing))
        if options.blank == "no":
            cells = cells.mask(cells == "", "0") if column in soft else _blank_as_no(cells, missing)
        changed[column] = cells.mask(missing, "")
    return _with_cells(table, changed)


def _blank_as_no(cells: pd.Series, missing: pd.Series) -> pd.Series:
    """Fill empty cells with no. A column with a single value, such as X, holds ticks; categories stay as they are."""
    filled = cells[~missing & (cells != "")]
    words = {text: word_of(text) for text in filled.unique()}
    values = set(words.values()) - UNLABELLED
    no_spellings = [text for text, word in words.items() if word in FALSE | _ALSO_NO]
    is_yes_or_no = values <= TRUE | FALSE or (no_spellings and len(values) <= 2)
    if not is_yes_or_no:
        if len(values) > 1:
            return cells
        cells = cells.mask(cells.isin([text for text, word in words.items() if word in values]), "1")
    return cells.mask(cells == "", max(no_spellings, default="0"))


def _with_cells(table: Table, changed: dict[str, pd.Series]) -> Table:
    if not changed:
        return table
    columns = {column: changed.get(column, cells) for column, cells in table.cells.items()}
    return replace(table, cells=pd.DataFrame(columns))
