"""The class of each row of a user's table, from one column or from a column for each class."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from recem.concept.data.patterns import items, matching, named_column, select
from recem.concept.data.table.columns import (
    MOST_GRADES,
    categories,
    has_fractions,
    is_numeric,
    read_binary,
    warn_of_gaps,
)
from recem.concept.data.table.edits import NO_LABEL, with_gaps_read
from recem.concept.settings import Data
from recem.errors import InputError, some
from recem.files.cells import Table

_WHERE_LABELS_ARE = (
    "data.label, which may also list a column for each class. If the labels are in a second table, "
    "give --set data.labels=FILE"
)
_MOST_COUNTS = 20
_SHARE_OF_SINGLES = 0.1


def label_columns(table: Table, options: Data) -> list[str]:
    if table.find(options.label) or not re.search("[,*]", options.label):
        return [named_column(table, options.label, _WHERE_LABELS_ARE)]
    return select(table, options.label, "data.label")


def label_cells(table: Table, columns: Sequence[str], options: Data, warnings: list[str]) -> pd.Series:
    """Return the name of each row's class, which is empty where it is unlabelled."""
    if len(columns) == 1:
        return with_gaps_read(table, columns, options).cells[columns[0]]
    table = with_gaps_read(table, columns, options.model_copy(update={"blank": "no"}))
    marks = []
    for column in columns:
        if (values := read_binary(table, column, warnings)) is None:
            raise InputError(
                f"{table.name}: data.label names a column for each class, but {column!r} is not yes or no."
            )
        marks.append(values == 1)
    counts = np.sum(marks, axis=0)
    if several := table.cells.index[counts > 1].tolist():
        raise InputError(
            f"{table.name}: row {some(several)} has several labels among {some(columns)}, and recem predicts one class "
            "for each row. Name one column in data.label, or leave such rows out with data.drop."
        )
    names = np.where(counts == 1, np.array(columns, object)[np.argmax(marks, axis=0)], "")
    return pd.Series(names, table.cells.index, name=options.label)


def refuse_unlabelled(table: Table, columns: Sequence[str], cells: pd.Series, options: Data) -> None:
    """Refuse rows without a class, unless ``data.drop`` or a value in ``data.missing`` has said what they are."""
    if NO_LABEL in items(options.drop):
        return
    declared = np.any([matching(table.cells[column], *items(options.missing)) for column in columns], axis=0)
    if empty := cells.index[(cells == "") & ~declared].tolist():
        is_yes_or_no = (label_cells(table, columns, options.model_copy(update={"blank": "no"}), [])[empty] != "").all()
        raise InputError(
            f"{table.name}: column {cells.name!r} is empty in row {some(empty)}. "
            f"--set data.drop={NO_LABEL} leaves such rows out."
            + (" If an empty cell means no, set data.blank=no." if is_yes_or_no else "")
        )


def read_classes(
    table: Table, cells: pd.Series, as_they_are: bool, warnings: list[str]
) -> tuple[list[str], np.ndarray]:
    """Return the classes, and each row's position among them. Unless ``as_they_are``, they must look like classes."""
    classes, labels = categories(cells, warnings)
    warn_of_gaps(cells.name, classes, "a class", warnings)
    if as_they_are:
        return classes, labels
    override_advice = f"If each value is a class of its own, set 'data.categorical={cells.name}'."
    if set(classes) == {"-1", "0", "1"}:
        warnings.append(f"In column {cells.name!r}, -1 is read as a class. If it means unsure, set data.missing=-1.")
    if is_numeric(classes) and not _are_codes(classes):
        if _are_measurements(classes, np.bincount(labels)):
            raise InputError(
                f"{table.name}: column {cells.name!r} looks like a measurement, with {len(classes):,} different "
                f"numbers ({some(classes, 3)}). recem predicts classes, and does no regression: cut it into classes, "
                f"or name another column in data.label. {override_advice}"
            )
        if len(classes) > _MOST_COUNTS:
            warnings.append(
                f"Column {cells.name!r} is read as {len(classes):,} classes without an order, although it may be a "
                "measurement. recem does no regression."
            )
    if (several := _with_several_labels(classes)) is not None:
        raise InputError(
            f"{table.name}, row {cells.index[labels == several][0]}, column {cells.name!r}: {classes[several]!r} looks "
            f"like several labels, and recem predicts one class for each row. data.drop can leave such rows out. "
            f"{override_advice}"
        )
    return classes, labels


def _are_codes(classes: list[str]) -> bool:
    """Return whether the classes count from 0 or from 1."""
    return any(set(classes) == set(map(str, range(first, first + len(classes)))) for first in (0, 1))


def _are_measurements(classes: list[str], sizes: np.ndarray) -> bool:
    """Return whether numeric labels look measured. Whole numbers may be class ids, but then each has several rows."""
    if has_fractions(classes):
        return len(classes) > MOST_GRADES
    singles = (sizes == 1).mean()
    return len(classes) > MOST_GRADES and singles >= (_SHARE_OF_SINGLES if len(classes) > _MOST_COUNTS else 0.5)


def _with_several_labels(classes: list[str]) -> int | None:
    """Return the position of a class whose name is a list of labels, if any. "carcinoma, basal cell" is no list."""
    parts = [[part.strip(" '\"") for part in re.split("[|;,]", name.casefold().strip("[]{}"))] for name in classes]
    leading = {labels[0] for labels in parts}
    for position, (name, labels) in enumerate(zip(classes, parts, strict=True)):
        is_list = name.startswith(("[", "{")) and re.search(r"""['"], ?['"]""", name)
        if is_list or (not is_numeric([name]) and leading.intersection(labels[1:])):
            return position
    return None
