"""Which split each row of a user's table is in, and what to say of subjects that are in several."""

import re
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from recem.concept.data.patterns import items, plain
from recem.concept.data.splitting import stratified
from recem.concept.data.table import subjects
from recem.concept.data.table.columns import looks_like_id, require_filled
from recem.concept.settings import Data
from recem.errors import InputError, some
from recem.files.cells import Table, fold

_SPLITS = {"training": "train", "valid": "val", "validation": "val", "dev": "val", "testing": "test"}
_CODES = {"0": "train", "1": "val", "2": "test"}
_MOST_SPELLINGS = 12
_LEAST_TRAINING_ROWS = 4


def holds_splits(cells: pd.Series) -> bool:
    """Return whether a column's values are train, and val or test."""
    if not pd.api.types.is_string_dtype(cells) or cells.head(1000).nunique() > _MOST_SPELLINGS:
        return False
    kinds = {_words(text)[0] for text in cells.unique() if text}
    return {"train"} < kinds <= {"train", "val", "test"}


@dataclass(frozen=True)
class Splitter:
    table: Table
    column: str | None
    """The column that gives the splits, if there is one."""
    labels: np.ndarray
    digests: list[str]
    options: Data

    def assign(self, named: list[str], found: list[str], warnings: list[str]) -> tuple[np.ndarray, list[str]]:
        """Return each row's split and unit. A validation or test split that the table lacks is taken from training."""
        units = subjects.units(self.table, [*named, *found], self.digests)
        given = _given_splits(self.table, self.column, warnings) if self.column else self._all_training()
        if self.column and (lacking := [name for name in ("val", "test") if name not in given]):
            warnings.append(f"The table has no {' or '.join(lacking)} rows; they are taken from training.")
        names = self._completed(given, units)
        if found and not _are_enough(names):
            raise InputError(
                f"{self.table.name}: {_groups(found)}, and the groups are too few to give each split its own. If the "
                f"rows are independent, give {_flag('subject', *named, subjects.NO_OTHERS)}."
            )
        if self.column and (named or found) and (pd.Series(given).groupby(units).nunique() > 1).any():
            warnings.append(
                f"Column {self.column!r} puts rows of one {some(list(map(repr, [*named, *found])))} in different "
                f"splits, which flatters the scores. {self._advice([*named, *found])}"
            )
        elif found:
            warnings.append(
                f"{_groups(found)}. So it is no concept, and each group stays in one split. To confirm that, give "
                f"{' '.join(self._subject_flags([*named, *found]))}. If it is an ordinary category, set "
                f"data.subject to {','.join([*named, subjects.NO_OTHERS])} instead."
            )
        return names, units

    def repeated_ids(self, columns: Iterable[str], splits: np.ndarray) -> list[str]:
        """Return a warning for each column of ids that held-out rows share with training rows."""
        warnings = []
        trains = splits == "train"
        for column in columns:
            cells = self.table.cells[column]
            names_a_subject = re.fullmatch(r"(patient|subject|participant|lesion)(id)?", fold(column))
            is_id = names_a_subject or looks_like_id(self.table, column)
            if not is_id or cells.nunique() <= self.labels.max() + 1:  # as a class's id
                continue
            held_out = cells[~trains]
            if seen := int((held_out.isin(cells[trains]) & (held_out != "")).sum()):
                warnings.append(
                    f"Column {column!r} repeats across splits: {seen:,} of the {len(held_out):,} held-out rows share "
                    f"its value with a training row, which can flatter the scores. {self._advice([column])}"
                )
        return warnings

    def _all_training(self) -> np.ndarray:
        return np.full(len(self.labels), "train", dtype=object)

    def _completed(self, given: np.ndarray, units: list[str]) -> np.ndarray:
        names = given.copy()
        shares = {"val": self.options.val_share, "test": self.options.test_share}
        if lacking := {name: share for name, share in shares.items() if name not in names}:
            rows = np.flatnonzero(names == "train")
            names[rows] = stratified(self.labels[rows], [units[row] for row in rows], lacking, self.options.seed)
        return names

    def _advice(self, together: list[str]) -> str:
        """Return the settings that keep these subjects together. They are tried first, so that they will work."""
        units = subjects.units(self.table, together, self.digests)
        if not _are_enough(self._completed(self._all_training(), units)):
            return "There are too few of them to give each split its own."
        flags = self._subject_flags(together)
        if self.column:
            flags.append(_flag("ignore", *items(self.options.ignore), self.column))
        instead = ", in place of data.split" if self.options.split != Data().split else ""
        return f"To keep such rows together, give {' '.join(flags)}{instead}."

    def _subject_flags(self, together: list[str]) -> list[str]:
        """Return the flags that name these subjects. Rows that lack one must then be left out."""
        gaps = [f"{name}=" for name in together if (subjects.names_of(self.table, name) == "").any()]
        return [_flag("subject", *together)] + [_flag("drop", *items(self.options.drop), *gaps)] * bool(gaps)


def _flag(setting: str, *values: str) -> str:
    assignment = f"data.{setting}={','.join(values)}"
    return f"--set {shlex.quote(assignment)}" if "'" in assignment else f"--set '{assignment}'"


def _groups(found: Sequence[str]) -> str:
    return f"Column {some(list(map(repr, found)))} groups rows that belong together, as a patient's do"


def _are_enough(names: np.ndarray) -> bool:
    return (names == "train").sum() >= _LEAST_TRAINING_ROWS and "val" in names and "test" in names


def _given_splits(table: Table, column: str, warnings: list[str]) -> np.ndarray:
    require_filled(table, column)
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
