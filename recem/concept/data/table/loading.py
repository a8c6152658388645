"""``table``: a user's own images or features, described by one row each."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from recem.cache.hashing import digest
from recem.concept.data.checks import check_sizes, hash_images
from recem.concept.data.concepts import Concepts
from recem.concept.data.dataset import Dataset, Split
from recem.concept.data.patterns import items, named_column, plain, select
from recem.concept.data.subsets import chosen_rows, is_partial
from recem.concept.data.table import edits
from recem.concept.data.table import labels as table_labels
from recem.concept.data.table import splits as table_splits
from recem.concept.data.table.columns import categories, read_concepts
from recem.concept.settings import Data
from recem.errors import InputError, some
from recem.files.tables import Table, fold, read_table

LAYOUT = "Expected a CSV, TSV, xlsx, JSON or Parquet file with the columns path (or feature_*), label and concepts."


@dataclass(frozen=True)
class _Roles:
    """The columns that are no concepts."""

    labels: list[str]
    split: str | None
    subject: str | None
    path: str | None
    ignored: list[str]
    features: list[str]

    @staticmethod
    def of(table: Table, options: Data) -> "_Roles":
        labels = table_labels.label_columns(table, options)
        ignored = select(table, options.ignore, "data.ignore")
        is_named = options.split != Data().split
        split = named_column(table, options.split, "data.split") if is_named else table.find(options.split)
        subject = table_splits.subject_column(table, options.subject)
        path = table.find(options.path)
        roles = _Roles(labels, None if split in ignored and not is_named else split, subject, path, ignored, [])
        matched = select(table, options.features, "data.features", strict=options.features != Data().features)
        taken = roles.taken
        features = sorted((column for column in matched if column not in taken), key=_natural_order)
        if not features:
            named_column(table, options.path, "data.path, unless data.features names columns of numbers")
        return replace(roles, features=features)

    @property
    def taken(self) -> set[str | None]:
        return {*self.labels, self.split, self.subject, self.path, *self.ignored, *self.features}


def _natural_order(name: str) -> list[int | str]:
    return [int(part) if part.isdigit() else part for part in re.split(r"([0-9]+)", fold(name))]


def load(path: Path, options: Data) -> Dataset:
    if path.is_dir() and not any(path.glob("*.parquet")):
        raise InputError(f"{path} is a folder. {LAYOUT}")
    expected = [options.label, *items(options.label), options.path, options.split]
    table = read_table(path, expected, options.sheet, typed=True)
    _refuse_duplicates(table, list(table.cells), [fold(column) for column in table.cells], "columns")
    roles = _Roles.of(table, options)
    folder = _image_folder(table, path, roles.path, options.images)
    warnings: list[str] = []
    notes: list[str] = []
    table, cells = _used_rows(table.as_text(but=roles.features), roles, folder, options, notes, warnings)
    as_they_are = len(roles.labels) > 1 or roles.labels[0] in _categorical(table, options)
    classes, labels = table_labels.read_classes(table, cells, as_they_are, warnings)
    concepts, values = _concepts(table, path, options, roles, classes, labels, warnings)
    check_sizes(len(labels), len(concepts), len(classes))

    inputs: list[Path] | np.ndarray
    if roles.features:
        inputs = read_features(table, roles.features)
        digests = [digest(row) for row in inputs]
    else:
        advice = "data.images names another folder, and data.missing_images=skip leaves their rows out."
        inputs, digests = read_images(table, options.path, folder, advice)
    units = table_splits.units(table, options.subject, digests)
    whole = Split(inputs, values, labels, digests, units if options.subject else ())
    names = table_splits.assign(table, roles.split, units, labels, options, warnings)
    if not options.subject:
        used = {*roles.labels, roles.split, roles.path, *roles.features, *concepts.names, *_categorical(table, options)}
        warnings += table_splits.repeated_ids(table, [c for c in table.cells if c not in used], names, len(classes))
    # Sorted by content, so that nothing later depends on the order of the rows.
    order = np.lexsort((*np.nan_to_num(values, nan=-1).T, labels, np.array(digests)))
    kinds = sorted(set(names), key=lambda name: (name != "train", not name.startswith("val"), name))
    splits = {name: whole.take(order[names[order] == name]) for name in kinds}
    return Dataset(concepts, classes, splits, features=roles.features, warnings=warnings, notes=notes)


def _used_rows(
    table: Table, roles: _Roles, folder: Path, options: Data, notes: list[str], warnings: list[str]
) -> tuple[Table, pd.Series]:
    """Return the rows that the settings keep, and the name of each one's class."""
    table = edits.renamed(table, options.rename, roles.features, warnings)
    table = edits.without_flagged(table, options.drop, notes, warnings)
    cells = table_labels.label_cells(table, roles.labels, options, warnings)
    table_labels.refuse_unlabelled(table, roles.labels, cells, options)
    table = edits.without_rows(table, cells == "", "without a label", notes)
    if is_partial(options):
        classes, labels = categories(cells[table.cells.index], [])
        files = None if roles.features else _files(table, options.path, folder)
        table = replace(table, cells=table.cells[chosen_rows(labels, classes, files, options, notes)])
    return table, cells[table.cells.index]


def read_features(table: Table, columns: list[str]) -> np.ndarray:
    features = np.empty((len(table.cells), len(columns)), np.float32)
    for index, column in enumerate(columns):
        values = table.numbers(column, "In training, data.drop leaves out such rows, and data.ignore the column")
        if not (usable := values.abs() <= np.finfo(np.float32).max).all():
            row = usable.idxmin()
            advice = f"In training, --set 'data.drop={column}={table.text(column)[row]}' leaves such rows out"
            raise table.error(column, row, f"is not a finite number, which a feature must be. {advice}")
        features[:, index] = values + 0.0  # -0 and 0 are the same feature
    return features


def read_images(table: Table, column: str, folder: Path, advice: str = "") -> tuple[list[Path], list[str]]:
    """Return the files that a column names, relative to ``folder``, and their hashes. Missing ones get ``advice``."""
    files = _files(table, column, folder)
    places = [f"row {row} ({cell})" for row, cell in table.cells[table.require(column)].items()]
    return files, hash_images(files, places, f"They were looked for in {folder.absolute()}. {advice}".strip())


def _files(table: Table, column: str, folder: Path) -> list[Path]:
    return [folder / cell.replace("\\", "/") for cell in table.text(table.require(column))]


def _image_folder(table: Table, path: Path, column: str | None, setting: str) -> Path:
    """Return the folder in which the image paths begin.

    A relative ``data.images`` begins at the table's folder, unless the images are found only from the working folder.
    """
    if not setting or column is None:
        return path.parent
    given = Path(setting).expanduser()
    from_table, from_cwd = (path.parent / given).resolve(), given.resolve()
    for folder in (from_table, from_cwd):
        if any(file.is_file() for file in _files(table, column, folder)):
            return folder
    return from_cwd if from_cwd.is_dir() and not from_table.is_dir() else from_table


def _refuse_duplicates(table: Table, names: list[str], keys: list[str], what: str) -> None:
    if twice := pd.Index(names)[pd.Index(keys).duplicated()].tolist():
        raise InputError(f"{table.name} has two {what} named {some(twice)}.")


def _categorical(table: Table, options: Data) -> list[str]:
    return select(table, options.categorical, "data.categorical", strict=not options.class_concepts)


def _concepts(
    table: Table, path: Path, options: Data, roles: _Roles, classes: list[str], labels: np.ndarray, warnings: list[str]
) -> tuple[Concepts, np.ndarray]:
    soft = select(table, options.soft, "data.soft", strict=not options.class_concepts)
    # A flag says nothing more once its rows are gone.
    flags = {column for column, _ in edits.conditions(table, options.drop) if table.cells[column].nunique() < 2}
    named = select(table, options.concepts, "data.concepts") or [c for c in table.cells if c not in flags]
    taken = roles.taken
    columns = [column for column in dict.fromkeys([*named, *soft]) if column not in taken]
    table = edits.with_gaps_read(table, columns, options, soft)
    concepts, values = read_concepts(table, columns, _categorical(table, options), soft, warnings)
    if options.class_concepts:
        file = Path(options.class_concepts)
        more, by_class = _class_concepts(file if file.exists() else path.parent / file, options, classes, warnings)
        concepts = Concepts([*concepts.names, *more.names], [*concepts.exclusive, *more.exclusive])
        values = np.hstack([values, by_class[labels]])
    if not len(concepts):
        raise InputError(
            f"{table.name} has no column that is read as a concept. data.soft names columns of scores, and "
            "data.class_concepts a second table with the concepts of each class."
        )
    _refuse_duplicates(table, list(concepts.names), list(concepts.names), "concepts")
    return concepts, values


def _class_concepts(file: Path, options: Data, classes: list[str], warnings: list[str]) -> tuple[Concepts, np.ndarray]:
    table = read_table(file, [options.label, Data().label])
    label = table.find(options.label) or table.find(Data().label) or table.require(options.label)
    names = [plain(name) for name in table.cells[label]]
    rows = []
    for name in classes:
        exact = [row for row, other in enumerate(names) if other == name]
        matched = exact or [row for row, other in enumerate(names) if other.casefold() == name.casefold()]
        if len(matched) != 1:
            raise InputError(f"{table.name} has {len(matched)} rows for the class {name!r}; it needs one.")
        rows += matched
    columns = [column for column in table.cells if column != label]
    soft = select(table, options.soft, "data.soft", strict=False)
    table = edits.with_gaps_read(table, columns, options, soft)
    concepts, values = read_concepts(table, columns, _categorical(table, options), soft, warnings, per_class=True)
    return concepts, values[rows]
