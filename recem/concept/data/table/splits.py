"""Which split each row of a user's table is in, and which rows must stay together."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from recem.concept.data.patterns import matches, named_column, plain
from recem.concept.data.splitting import stratified
from recem.concept.data.table.columns import categories, looks_like_id
from recem.concept.settings import Data
from recem.errors import InputError, some
from recem.files.tables import Table, fold

_SPLITS = {"training": "train", "valid": "val", "validation": "val", "dev": "val", "testing": "test"}
_CODES = {"0": "train", "1": "val", "2": "test"}


def subject_column(table: Table, setting: str) -> str | None:
    if not setting:
        return None
    name = setting if table.find(setting) or ":" not in setting else setting.rpartition(":")[0]
    return named_column(table, name, "data.subject")


def units(table: Table, setting: str, digests: list[str]) -> list[str]:
    """Return a name for each row, which is shared by rows with the same subject or the same input."""
    if not setting:
        return digests
    from scipy.sparse import coo_array, csgraph  # every worker loads this file, and none needs them

    _, subjects = categories(_subjects(table, setting), [])
    contents = pd.factorize(np.array(digests))[0] + subjects.max() + 1
    links = coo_array((np.ones(len(digests)), (subjects, contents)), shape=(contents.max() + 1,) * 2)
    component = csgraph.connected_components(links, directed=False)[1][subjects]
    return pd.Series(digests).groupby(component).transform("min").tolist()


def _subjects(table: Table, setting: str) -> pd.Series:
    """Return each row's subject. ``COLUMN:PATTERN`` takes the first part of a path that matches."""
    column = str(subject_column(table, setting))
    _require_filled(table, column)
    if table.find(setting):
        return table.cells[column]
    pattern = setting.rpartition(":")[2]
    paths = table.cells[column]
    parts = paths.map(lambda path: next((part for part in re.split(r"[/\\]", path) if matches(part, pattern)), ""))
    if (parts == "").any():
        raise table.error(column, (parts == "").idxmax(), f"has no part like {pattern!r}, which data.subject asks for")
    return parts


def assign(
    table: Table, column: str | None, units: list[str], labels: np.ndarray, options: Data, warnings: list[str]
) -> np.ndarray:
    """Return each row's split. A validation or test split that the table lacks is taken from training."""
    names = np.full(len(labels), "train", dtype=object)
    if column is not None:
        names = _given_splits(table, column, warnings)
        if options.subject and (pd.Series(names).groupby(units).nunique() > 1).any():
            warnings.append(f"Column {column!r} puts rows of one {options.subject!r} in different splits.")
    shares = {"val": options.val_share, "test": options.test_share}
    if lacking := {name: share for name, share in shares.items() if name not in names}:
        rows = np.flatnonzero(names == "train")
        names[rows] = stratified(labels[rows], [units[row] for row in rows], lacking, options.seed)
        if column is not None:
            warnings.append(f"The table has no {' or '.join(lacking)} rows; they are taken from training.")
    return names


def _given_splits(table: Table, column: str, warnings: list[str]) -> np.ndarray:
    _require_filled(table, column)
    cells = table.cells[column]
    texts = sorted(cells.unique())
    codes = {text: _CODES.get(fold(plain(text))) for text in texts}
    if set(codes.values()) == set(_CODES.values()):
        warnings.append(f"In column {column!r}, 0 is read as train, 1 as val and 2 as test (see data.rename).")
        return cells.map(codes).to_numpy(object, copy=True)
    names = {text: _split_name(text) for text in texts}
    if "train" not in names.values():
        raise InputError(
            f"{table.name}: column {column!r} has no 'train' rows, only {some(texts)}. Say what each is, as in "
            f"--set 'data.rename={column}:{texts[0]}=train', or have recem split the rows with 'data.ignore={column}'."
        )
    if guessed := [text for text in texts if _words(text)[0] not in ("val", "test") and names[text] != "train"]:
        warnings.append(
            f"In column {column!r}, {some([f'{text!r} becomes the test set {names[text]}' for text in guessed])}. To "
            f"train on such rows, set 'data.rename={column}:{guessed[0]}=train'; data.drop leaves them out."
        )
    return cells.map(names).to_numpy(object, copy=True)


def _words(text: str) -> list[str]:
    first, *rest = re.findall(r"[^\W_]+", text.casefold()) or ["other"]
    return [_SPLITS.get(first, first), *rest]


def _split_name(text: str) -> str:
    words = _words(text)
    is_known = words[0] in ("val", "test") or words == ["train"]
    return "_".join(words if is_known else ["test", *words])


def _require_filled(table: Table, column: str) -> None:
    if empty := table.cells.index[table.cells[column] == ""].tolist():
        raise InputError(
            f"{table.name}: column {column!r} is empty in row {some(empty)}. "
            f"--set 'data.drop={column}=' leaves such rows out."
        )


def repeated_ids(table: Table, columns: Iterable[str], splits: np.ndarray, classes: int) -> list[str]:
    """Return a warning for each column of ids that held-out rows share with training rows."""
    warnings = []
    trains = splits == "train"
    for column in columns:
        cells = table.cells[column]
        names_a_subject = re.fullmatch(r"(patient|subject|participant|lesion)(id)?", fold(column))
        if not (names_a_subject or looks_like_id(table, column)) or cells.nunique() <= classes:  # as a class's id
            continue
        held_out = cells[~trains]
        if seen := int((held_out.isin(cells[trains]) & (held_out != "")).sum()):
            warnings.append(
                f"Column {column!r} repeats across splits: {seen:,} of the {len(held_out):,} held-out rows share its "
                f"value with a training row, which can flatter the scores. --set 'data.subject={column}' keeps such "
                "rows together, in the splits that recem makes."
            )
    return warnings
