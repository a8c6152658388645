"""``table``: a user's own images or features, described by one row each."""

import re
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np
import pandas as pd

from recem.concepts import Concepts
from recem.config.settings import Data
from recem.data.checks import check_sizes, hash_images
from recem.data.dataset import Dataset, Split, small_data_defaults
from recem.data.splitting import stratified
from recem.data.table_columns import categories, plain, read_concepts
from recem.errors import InputError, some
from recem.hashing import digest
from recem.tables import Table, fold, read_table

LAYOUT = "Expected a CSV, TSV, xlsx or Parquet file with the columns path (or feature_*), label and concepts."
_SPLITS = {"training": "train", "valid": "val", "validation": "val", "dev": "val", "testing": "test"}


def load(path: Path, options: Data) -> Dataset:
    if path.is_dir() and not any(path.glob("*.parquet")):
        raise InputError(f"{path} is a folder. {LAYOUT}")
    table = read_table(path, [options.label, options.path, options.split], options.sheet)
    _refuse_twins(table, list(table.cells), [fold(column) for column in table.cells], "columns")
    warnings: list[str] = []
    label = table.require(options.label)
    _require_filled(table, label)
    classes, labels = categories(table.cells[label], warnings)
    split = table.find(options.split) if options.split == Data().split else table.require(options.split)
    subject = table.require(options.subject) if options.subject else None
    taken = {label, split, subject, table.find(options.path), *_select(table, options.ignore)}
    features = [c for c in _select(table, options.features, options.features != Data().features) if c not in taken]
    features.sort(key=lambda name: [int(p) if p.isdigit() else p for p in re.split(r"([0-9]+)", fold(name))])
    concepts, values = _concepts(table, path, options, taken | set(features), classes, labels, warnings)
    check_sizes(len(labels), len(concepts), len(classes))

    inputs: list[Path] | np.ndarray
    if features:
        inputs = read_features(table, features)
        digests = [digest(row) for row in inputs]
    else:
        inputs, digests = read_images(table, options.path, path.parent)
    whole = Split(inputs, values, labels, digests)
    names = _assign(table, split, _units(table, subject, digests), labels, options, warnings)
    # Sorted by content, so that nothing later depends on the order of the rows.
    order = np.lexsort((*np.nan_to_num(values, nan=-1).T, labels, np.array(digests)))
    kinds = sorted(set(names), key=lambda name: (name != "train", not name.startswith("val"), name))
    splits = {name: whole.take(order[names[order] == name]) for name in kinds}
    defaults = small_data_defaults(int((names == "train").sum()))
    return Dataset(concepts, classes, splits, defaults, features=features, warnings=warnings)


def read_features(table: Table, columns: list[str]) -> np.ndarray:
    features = np.empty((len(table.cells), len(columns)), np.float32)
    for index, column in enumerate(columns):
        values = table.numbers(column)
        if not (usable := values.abs() <= np.finfo(np.float32).max).all():
            raise table.error(column, usable.idxmin(), "is not a finite number, which a feature must be")
        features[:, index] = values + 0.0  # -0 and 0 are the same feature
    return features


def read_images(table: Table, column: str, folder: Path) -> tuple[list[Path], list[str]]:
    """The files that a column names, relative to ``folder``, and their hashes."""
    cells = table.cells[table.require(column)]
    files = [folder / cell.replace("\\", "/") for cell in cells]
    return files, hash_images(files, [f"row {row} ({cell})" for row, cell in cells.items()])


def _refuse_twins(table: Table, names: list[str], keys: list[str], what: str) -> None:
    if twice := pd.Index(names)[pd.Index(keys).duplicated()].tolist():
        raise InputError(f"{table.name} has two {what} named {some(twice)}.")


def _require_filled(table: Table, column: str) -> None:
    if empty := table.cells.index[table.cells[column] == ""].tolist():
        raise InputError(f"{table.name}: column {column!r} is empty in row {some(empty)}.")


def _select(table: Table, patterns: str, strict: bool = True) -> list[str]:
    """The columns that a comma-separated list names; ``*`` stands for any text."""
    chosen: list[str] = []
    for pattern in filter(None, map(str.strip, patterns.split(","))):
        found = [c for c in table.cells if fnmatchcase(fold(c), fold(pattern).replace("[", "[[]"))]
        chosen += found or ([table.require(pattern)] if strict else [])
    return list(dict.fromkeys(chosen))


def _concepts(
    table: Table,
    path: Path,
    options: Data,
    taken: set[str | None],
    classes: list[str],
    labels: np.ndarray,
    warnings: list[str],
) -> tuple[Concepts, np.ndarray]:
    columns = _select(table, options.concepts) or list(table.cells)
    categorical = _select(table, options.categorical, strict=not options.class_concepts)
    concepts, values = read_concepts(table, [c for c in columns if c not in taken], categorical, warnings)
    if options.class_concepts:
        file = Path(options.class_concepts)
        more, by_class = _class_concepts(file if file.exists() else path.parent / file, options, classes, warnings)
        concepts = Concepts([*concepts.names, *more.names], [*concepts.exclusive, *more.exclusive])
        values = np.hstack([values, by_class[labels]])
    _refuse_twins(table, list(concepts.names), list(concepts.names), "concepts")
    return concepts, values


def _class_concepts(file: Path, options: Data, classes: list[str], warnings: list[str]) -> tuple[Concepts, np.ndarray]:
    table = read_table(file, [options.label])
    label = table.require(options.label)
    names = [plain(name) for name in table.cells[label]]
    rows = []
    for name in classes:
        found = [i for i, other in enumerate(names) if other == name]
        found = found or [i for i, other in enumerate(names) if other.casefold() == name.casefold()]
        if len(found) != 1:
            raise InputError(f"{table.name} has {len(found)} rows for the class {name!r}; it needs one.")
        rows += found
    columns = [column for column in table.cells if column != label]
    categorical = _select(table, options.categorical, strict=False)
    concepts, values = read_concepts(table, columns, categorical, warnings, per_class=True)
    return concepts, values[rows]


def _units(table: Table, subject: str | None, digests: list[str]) -> list[str]:
    """A name for each row that is shared by rows with the same subject or the same input."""
    if subject is None:
        return digests
    from scipy.sparse import coo_array, csgraph  # every worker loads this file, and none needs them

    _require_filled(table, subject)
    _, subjects = categories(table.cells[subject], [])
    contents = pd.factorize(np.array(digests))[0] + subjects.max() + 1
    links = coo_array((np.ones(len(digests)), (subjects, contents)), shape=(contents.max() + 1,) * 2)
    component = csgraph.connected_components(links, directed=False)[1][subjects]
    return pd.Series(digests).groupby(component).transform("min").tolist()


def _assign(
    table: Table, column: str | None, units: list[str], labels: np.ndarray, options: Data, warnings: list[str]
) -> np.ndarray:
    """Each row's split. A validation or test split that the table lacks is taken from training."""
    names = np.full(len(labels), "train", dtype=object)
    if column is not None:
        _require_filled(table, column)
        cells = table.cells[column]
        names = cells.map({text: _split_name(text) for text in cells.unique()}).to_numpy(object, copy=True)
        if "train" not in names:
            raise InputError(f"{table.name}: column {column!r} has no 'train' rows, only {some(cells.unique())}.")
        if options.subject and (pd.Series(names).groupby(units).nunique() > 1).any():
            warnings.append(f"Column {column!r} puts rows of one {options.subject!r} in different splits.")
    shares = {"val": options.val_share, "test": options.test_share}
    if lacking := {name: share for name, share in shares.items() if name not in names}:
        rows = np.flatnonzero(names == "train")
        names[rows] = stratified(labels[rows], [units[row] for row in rows], lacking, options.seed)
        if column is not None:
            warnings.append(f"The table has no {' or '.join(lacking)} rows; they are taken from training.")
    return names


def _split_name(text: str) -> str:
    first, *rest = re.findall(r"[^\W_]+", text.casefold()) or ["other"]
    first = _SPLITS.get(first, first)
    if first in ("val", "test") or (first == "train" and not rest):
        return "_".join([first, *rest])
    return "_".join(["test", first, *rest])
