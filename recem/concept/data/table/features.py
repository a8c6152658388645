"""The feature columns of a user's table: numbers with gaps, categories, and lists of numbers such as embeddings."""

import json
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recem.concept.data.patterns import plain
from recem.concept.data.table.columns import LIKE_A_GAP, MOST_CATEGORIES, MOST_GRADES, UNLABELLED, categories, identity
from recem.errors import InputError
from recem.files.cells import Table, holds_lists

_NUMBER = r"[-+−]?([\d.,' \u00a0\u202f]*\d[.,]?(e[-+]?\d+)? ?%?|inf|infinity)"
_ROWS_FOR_KIND = 100
_FEW_VALUES = 24


def is_embedding(table: Table, column: str) -> bool:
    """Return whether a column holds lists of numbers, as Parquet types them or as JSON writes them."""
    cells = table.cells[column]
    if holds_lists(cells) or pd.api.types.is_numeric_dtype(cells):
        return holds_lists(cells)
    first = next((cell for cell in cells if cell), "")
    return re.fullmatch(r"\[[-+.\de]+(, ?([-+.\de]+|nan|null|none))+\]", first, re.IGNORECASE) is not None


def feature_names(table: Table, columns: Sequence[str]) -> list[str]:
    """Return the features in the columns. A column of lists gives ``COLUMN[0]``, ``COLUMN[1]`` and so on."""
    names = []
    for column in columns:
        if is_embedding(table, column):
            width = pc.list_value_length(_lists(table, column)).drop_null()[:1].to_pylist()
            names += [f"{column}[{index}]" for index in range(sum(width))]
        else:
            names.append(column)
    return names


def source_columns(table: Table, names: Sequence[str]) -> Counter[str]:
    """Return the columns that hold the features, in order, each with the number of features in it."""
    return Counter(table.find(name) or table.require(column_of_feature(name)) for name in names)


def column_of_feature(name: str) -> str:
    return re.sub(r"\[\d+\]$", "", name)


def find_categories(
    table: Table, names: Sequence[str], declared: Collection[str], warnings: list[str]
) -> dict[str, list[str]]:
    """Return the values of each feature that is ``declared`` categorical, or holds no number. A gap is the value ""."""
    found = {}
    for column in names:
        if column not in table.cells or not (column in declared or _holds_words(table.cells[column])):
            continue
        cells = table.text(column)
        cells = cells.mask(cells.str.casefold().isin(UNLABELLED), "")
        count = cells.nunique()
        is_sparse = count > MOST_GRADES and (count > len(cells) / 2 or cells.str.match(r"[<>~$€£]?\d|$").all())
        if count > MOST_CATEGORIES or (is_sparse and column not in declared):
            advice = "" if count > MOST_CATEGORIES else " If they are categories, name it in data.categorical."
            raise InputError(
                f"{table.name}: the feature {column!r} has {count:,} different values that are no numbers, such as "
                f"{cells.max()!r}. Write them as plain numbers, or name the column in data.ignore.{advice}"
            )
        values, codes = categories(cells, warnings)
        found[column] = [""] * bool((codes < 0).any()) + values
    return found


def _holds_words(cells: pd.Series) -> bool:
    def has_number(part: pd.Series) -> bool:
        return bool(part.str.fullmatch(_NUMBER, case=False).any())

    if pd.api.types.is_numeric_dtype(cells) or has_number(cells.head(_ROWS_FOR_KIND)) or has_number(cells):
        return False
    return not cells.str.casefold().isin({"", *LIKE_A_GAP}).all()


def read_features(table: Table, names: Sequence[str], values: Mapping[str, Sequence[str]]) -> np.ndarray:
    """Return the (N, F) features, with NaN for a gap. A category is its position in ``values``, or -1 if it is new."""
    features = np.empty((len(table.cells), len(names)), np.float32)
    start = 0
    for column, width in source_columns(table, names).items():
        name = names[start]
        if name in values:
            block = _positions(table.text(column), values[name])[:, None]
        else:
            block = _numbers(table, column)[:, None] if table.find(name) else _vectors(table, column, width)
        if (too_large := (np.abs(block) > np.finfo(np.float32).max).any(1)).any():
            row = table.cells.index[too_large][0]
            raise table.error(column, row, "is not a finite number. Leave the cell empty if its value is unknown")
        features[:, start : start + width] = np.where(np.isnan(block), np.nan, block + 0.0)  # one zero, and one NaN
        start += width
    return features


def coincide_by_chance(features: np.ndarray) -> bool:
    """Return whether (N, F) features take so few values that equal rows are no copies of one another."""
    combinations = 1
    for column in features.T:
        values = len(np.unique(column))
        combinations *= values
        if values > _FEW_VALUES or combinations > len(features):
            return False
    return True


def _positions(cells: pd.Series, values: Sequence[str]) -> np.ndarray:
    position = {identity(value): index for index, value in enumerate(values)}
    keys = {cell: "" if cell.casefold() in UNLABELLED else identity(plain(cell)) for cell in cells.unique()}
    return cells.map({cell: position.get(key, -1) for cell, key in keys.items()}).to_numpy(float)


def _numbers(table: Table, column: str) -> np.ndarray:
    with suppress(InputError):
        return table.numbers(column).to_numpy()
    cells = table.text(column)
    words = cells.str.casefold()
    without_words = cells.mask(words.isin(LIKE_A_GAP), "").mask(words == "true", "1").mask(words == "false", "0")
    advice = "Mend the cell or leave it empty. In training, data.categorical reads the column as categories"
    return replace(table, cells=without_words.to_frame(), head=table).numbers(column, advice).to_numpy()


def _lists(table: Table, column: str) -> pa.Array:
    """Return the column's lists. An empty one is null, as a missing one is."""
    cells = table.cells[column]
    if holds_lists(cells):
        lists = pa.array(cells)
    else:
        rows = [_parsed_list(table, column, row, cell) for row, cell in table.text(column).items()]
        lists = pa.array(rows, pa.large_list(pa.float64()))
    return pc.if_else(pc.equal(pc.list_value_length(lists), 0), pa.scalar(None, lists.type), lists)


def _parsed_list(table: Table, column: str, row: int, cell: str) -> np.ndarray:
    with suppress(ValueError, TypeError, RecursionError):
        values = np.array(json.loads(re.sub("(?i)nan|none", "null", cell or "[]")), float)
        if values.ndim == 1:
            return values
    raise InputError(f"{table.name}, row {row}, column {column!r}: the cell is no list of numbers, such as [0.5, 2].")


def _vectors(table: Table, column: str, width: int) -> np.ndarray:
    lists = _lists(table, column)
    lengths = np.asarray(pc.list_value_length(lists).fill_null(0))
    if (uneven := ~np.isin(lengths, (0, width))).any():
        raise InputError(
            f"{table.name}, row {table.cells.index[uneven][0]}, column {column!r}: the list has "
            f"{lengths[uneven][0]} numbers, and each must have {width}."
        )
    entries = np.asarray(pc.list_flatten(lists))
    vectors = np.full((len(lengths), width), np.nan, np.promote_types(entries.dtype, np.float32))
    vectors[lengths > 0] = entries.reshape(-1, width)
    return vectors
