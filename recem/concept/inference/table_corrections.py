"""Each row's own corrections, from the concept columns of the table that is predicted."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from recem.concept.data.concepts import SEPARATOR, Concepts
from recem.concept.data.patterns import plain
from recem.concept.data.table import edits
from recem.concept.data.table.columns import FALSE, TRUE, UNLABELLED, identity, one_hot, word_of
from recem.concept.settings import Data
from recem.errors import InputError, some
from recem.files.cells import Table, fold

READING = ("rename", "missing", "blank")
"""The ``data.*`` settings that say how the cells of a concept are read. An export keeps them."""


def read_table_corrections(table: Table, concepts: Concepts, reading: Mapping[str, str]) -> dict[int, np.ndarray]:
    """Return the rows' (N,) values by concept position, in the model's order. NaN is no correction."""
    singles = {fold(name): index for index, name in enumerate(concepts.names)}
    members: dict[str, dict[int, str]] = {}
    for index, name in enumerate(concepts.names):
        group, _, member = name.rpartition(SEPARATOR)
        members.setdefault(fold(group), {})[index] = member
    columns = [column for column in table.cells if fold(column) in singles or fold(column) in members]
    if not columns:
        raise InputError(f"{table.name} has no column of this model's concepts, which are {some(concepts.groups)}.")
    options = Data(**reading)  # type: ignore[arg-type]
    table = replace(table, cells=table.cells[columns], head=table).as_text(but=())
    table = edits.renamed(table, options.rename, (), [], strict=False)
    values: dict[int, np.ndarray] = {}
    for column in columns:
        index = singles.get(fold(column), -1)
        if index < 0:
            read = edits.with_gaps_read(table, [column], Data(missing=options.missing))
            values |= _categories(read, column, members[fold(column)])
        elif concepts.names[index] in concepts.soft:
            values[index] = _scores(edits.with_gaps_read(table, [column], options, soft=[column]), column)
        else:
            values[index] = _yes_or_no(edits.with_gaps_read(table, [column], options), column)
    return dict(sorted(values.items()))


def _categories(table: Table, column: str, members: dict[int, str]) -> dict[int, np.ndarray]:
    positions = {identity(member): position for position, member in enumerate(members.values())}
    cells = table.cells[column]
    codes = cells.map({cell: positions.get(identity(plain(cell)), -1) for cell in cells.unique()})
    if (unknown := (codes < 0) & ~_is_gap(cells)).any():
        raise table.error(column, unknown.idxmax(), f"is none of the model's values, {some(list(members.values()))}")
    return dict(zip(members, one_hot(codes.to_numpy(np.int64), len(members)).T, strict=True))


def _scores(table: Table, column: str) -> np.ndarray:
    scores = table.numbers(column)
    if (outside := (scores < 0) | (scores > 1)).any():
        raise table.error(column, outside.idxmax(), "is not a score from 0 to 1")
    return scores.to_numpy(np.float32)


def _yes_or_no(table: Table, column: str) -> np.ndarray:
    cells = table.cells[column]
    words = cells.map({cell: word_of(cell) for cell in cells.unique()})
    if (unknown := ~(words.isin(TRUE | FALSE) | _is_gap(cells))).any():
        raise table.error(column, unknown.idxmax(), "is neither yes nor no. Leave the cell empty for no correction")
    if (words == "-1").any() and (words == "0").any():
        problem = "may mean no or unknown, since 0 occurs too. Leave the cell empty for no correction"
        raise table.error(column, (words == "-1").idxmax(), problem)
    return np.select([words.isin(TRUE), words.isin(FALSE)], [1.0, 0.0], np.nan).astype(np.float32)


def _is_gap(cells: pd.Series) -> pd.Series:
    return cells.str.casefold().isin({"", *UNLABELLED})
