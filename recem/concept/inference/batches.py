"""``recem predict --out``: a CSV row for each sample, written a block at a time."""

import uuid
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from recem.concept.data.concepts import group_of
from recem.concept.data.patterns import items
from recem.concept.data.table.columns import has_fractions, is_named_as_id
from recem.concept.data.table.features import column_of_feature
from recem.errors import InputError
from recem.files.cells import Table, fold, holds_lists
from recem.report.render import escaping

Description = dict[str, Any]
"""The content of a model's ``model.json``."""

_DECIMALS = 6


class Scored(NamedTuple):
    """What a model says about a block of N samples, as arrays."""

    names: list[str]
    table: Table | None
    takes_corrections: bool
    outside: list[list[str] | None]
    classes: np.ndarray
    concepts: np.ndarray
    concepts_before: np.ndarray
    label_before: np.ndarray
    corrected: list[list[str]]
    ask_next: list[str | None]
    contributions: np.ndarray
    """(N, K), or empty unless they were asked for."""


class Written(NamedTuple):
    rows: int
    outside: int
    """The rows that lie far outside the training data."""


def check_target(file: Path, inputs: Sequence[Any]) -> None:
    if file.suffix.lower() != ".csv" or file.is_dir():
        raise InputError(f"--out takes the name of a .csv file; got {file}.")
    sources = [Path(source) for source in inputs if isinstance(source, str | Path)]
    if file.exists() and any(source.exists() and file.samefile(source) for source in sources):
        raise InputError(f"{file} is an input, and --out would replace it. Choose another name.")


def write_predictions(model: Description, blocks: Iterable[Scored], file: Path, ids: Sequence[str] = ()) -> Written:
    """Write the file whole or not at all. ``ids`` are the columns to copy; by default those that look like ids."""
    partial = file.with_name(f".{uuid.uuid4().hex}")
    rows = outside = 0
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        stream = partial.open("w", encoding="utf-8", newline="")
    except OSError as error:
        raise InputError(f"{file} cannot be written: {error.strerror}.") from None
    try:
        with stream:
            for frame in _frames(model, blocks, ids):
                text = escaping.csv(frame)
                stream.write(text.removeprefix(escaping.csv(frame.head(0))) if rows else text)
                rows += len(frame)
                outside += int(frame["outside_training"].eq(True).sum())
        partial.replace(file)
    finally:
        partial.unlink(missing_ok=True)
    return Written(rows, outside)


def _frames(model: Description, blocks: Iterable[Scored], named_ids: Sequence[str]) -> Iterator[pd.DataFrame]:
    ids = None
    for block in blocks:
        table = block.table
        if named_ids and table is None:
            raise InputError("--id names a column, so each input must be a table.")
        if ids is None:
            ids = list(named_ids) or (_id_columns(model, table) if table else [])
        columns = _results(model, block)
        copied = {}
        for name in ids:
            column = table and (table.require(name) if named_ids else table.find(name))
            cells = table.text(column).tolist() if table and column else [""] * len(block.names)
            copied[f"input:{name}" if name in columns else name] = list(cells)
        yield pd.DataFrame(copied | columns)


def _results(model: Description, block: Scored) -> dict[str, object]:
    classes = np.array(model["classes"], object)
    columns: dict[str, object] = {"input": block.names, "class": classes[block.classes.argmax(1)]}
    for prefix, names, values in (
        ("probability", model["classes"], block.classes),
        ("concept", model["concepts"], block.concepts),
    ):
        rounded = values.astype(float).round(_DECIMALS)
        columns |= {f"{prefix}:{name}": column for name, column in zip(names, rounded.T, strict=True)}
    if block.takes_corrections:
        columns["corrected"] = ["; ".join(names) for names in block.corrected]
        columns["class_before"] = classes[block.label_before]
    columns["ask_next"] = block.ask_next
    columns["outside_training"] = [None if names is None else bool(names) for names in block.outside]
    columns["outside_in"] = ["; ".join(names or ()) for names in block.outside]
    return columns


def _id_columns(model: Description, table: Table) -> list[str]:
    """Return the columns that are named as ids or hold paths or subjects, and the first other that may be one."""
    features, concepts = model["feature_names"], model["concepts"]
    read = set(map(fold, [*features, *map(column_of_feature, features), *concepts, *map(group_of, concepts)]))
    known = set(map(fold, [model["path_column"], *items(model.get("subject", ""))]))
    unread = [column for column, cells in table.cells.items() if fold(column) not in read and not holds_lists(cells)]
    ids = [column for column in unread if is_named_as_id(column) or fold(column) in known]
    for column in unread:
        cells = table.text(column)
        is_data = cells.isin(model["classes"]).all() or has_fractions(cells.head(100))
        if column not in ids and not is_data and (cells.is_unique or column == table.cells.columns[0]):
            return [other for other in unread if other == column or other in ids]
    return ids
