"""``table``: a user's own images or features, described by one row each."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from recem.cache.hashing import digest
from recem.concept.data.checks import MOST_SAMPLES, check_sizes
from recem.concept.data.concepts import Concepts
from recem.concept.data.dataset import Dataset, Split
from recem.concept.data.images.intensity import Levels, chosen_range
from recem.concept.data.images.survey import survey
from recem.concept.data.patterns import items, plain, select
from recem.concept.data.subsets import chosen_rows, is_partial
from recem.concept.data.table import edits, subjects
from recem.concept.data.table import labels as table_labels
from recem.concept.data.table.columns import categories, read_concepts
from recem.concept.data.table.features import coincide_by_chance, feature_names, find_categories, read_features
from recem.concept.data.table.groups import GroupSearch, path_patterns
from recem.concept.data.table.joining import joined
from recem.concept.data.table.paths import ImageFolder
from recem.concept.data.table.roles import Roles
from recem.concept.data.table.splits import Splitter
from recem.concept.settings import Data
from recem.errors import InputError, counted, some
from recem.files.cells import Table, fold
from recem.files.tables import read_table

LAYOUT = "Expected a CSV, TSV, xlsx, JSON or Parquet file with the columns path (or feature_*), label and concepts."


def load(path: Path, options: Data) -> Dataset:
    warnings: list[str] = []
    notes: list[str] = []
    table, key = _read(path, options, notes)
    roles = Roles.of(table, options, key, warnings)
    folder = None if roles.features else ImageFolder(table, options.path, path.parent, options.images)
    table, cells = _used_rows(table.as_text(but=roles.features), roles, folder, options, notes, warnings)
    as_they_are = len(roles.labels) > 1 or roles.labels[0] in _categorical(table, options)
    classes, labels = table_labels.read_classes(table, cells, as_they_are, warnings)
    check_sizes(len(labels), 1, len(classes))
    subjects.check(table, roles.subjects, warnings)

    features = feature_names(table, roles.features)
    feature_values = find_categories(table, features, _categorical(table, options), warnings)
    inputs: list[Path] | np.ndarray
    levels: list[Levels] = []
    if folder is None:
        inputs = read_features(table, features, feature_values)
        digests = [digest(row) for row in inputs]
        notes += _feature_notes(inputs, features, feature_values)
    else:
        advice = "data.images names another folder, and data.missing_images=skip leaves their rows out."
        inputs, digests, levels = read_images(table, options.path, folder, advice)

    search = GroupSearch(table, labels, inputs, digests, features, chosen_range(levels, options.intensity))
    found = search.find(_possible_subjects(table, roles, feature_values, options), roles.subjects)
    concept_roles = replace(roles, subjects=[*roles.subjects, *found])
    concepts, values = _concepts(table, path, options, concept_roles, classes, labels, warnings)
    check_sizes(len(labels), len(concepts), len(classes))

    # Sorted by content, so that nothing later depends on the order of the rows.
    subject_names = [categories(subjects.names_of(table, subject), [])[1] for subject in concept_roles.subjects]
    order = np.lexsort((*subject_names, *np.nan_to_num(values, nan=-1).T, labels, np.array(digests)))
    if feature_values and coincide_by_chance(np.asarray(inputs)):  # so equal rows need not stay together
        digests = [digest(content, int(place)) for content, place in zip(digests, order.argsort(), strict=True)]
    splitter = Splitter(table, roles.split, labels, digests, options)
    names, units = splitter.assign(roles.subjects, found, warnings)
    if not options.subject and not found:
        used = {*roles.labels, roles.split, roles.path, *roles.features, *concepts.names, *_categorical(table, options)}
        warnings += splitter.repeated_ids([column for column in table.cells if column not in used], names)
    whole = Split(inputs, values, labels, digests, units if concept_roles.subjects else ())
    kinds = sorted(set(names), key=lambda name: (name != "train", not name.startswith("val"), name))
    splits = {name: whole.take(order[names[order] == name]) for name in kinds}
    dataset = Dataset(concepts, classes, splits, features=features, warnings=warnings, notes=notes)
    return replace(dataset, categories=feature_values, levels=levels)


def _read(path: Path, options: Data, notes: list[str]) -> tuple[Table, str | None]:
    """Return the table, with the columns of ``data.labels`` and the one that they were matched by."""
    if path.is_dir() and not any(path.glob("*.parquet")):
        raise InputError(f"{path} is a folder. {LAYOUT}")
    expected = [options.label, *items(options.label), options.path, options.split, *options.join.split("=")[:1]]
    may_shrink = options.drop or options.missing or is_partial(options)
    most_rows = math.inf if may_shrink else MOST_SAMPLES
    table = read_table(path, list(filter(None, expected)), options.sheet, typed=True, most_rows=most_rows)
    _refuse_duplicates(table, list(table.cells), [fold(column) for column in table.cells], "columns")
    if options.labels:
        return joined(table, _beside(path, options.labels), options, notes)
    if options.join:
        raise InputError("data.join matches the rows of a second table. Name that in data.labels.")
    return table, None


def _beside(table: Path, setting: str) -> Path:
    """Return a file that a setting names, from the working folder or else from the table's."""
    file = Path(setting).expanduser()
    return file if file.exists() else table.parent / file


def _used_rows(
    table: Table, roles: Roles, folder: ImageFolder | None, options: Data, notes: list[str], warnings: list[str]
) -> tuple[Table, pd.Series]:
    """Return the rows that the settings keep, and the name of each one's class."""
    table = edits.renamed(table, options.rename, roles.features, warnings)
    table = edits.without_flagged(table, options.drop, notes, warnings)
    cells = table_labels.label_cells(table, roles.labels, options, warnings)
    table_labels.refuse_unlabelled(table, roles.labels, cells, options)
    table = edits.without_rows(table, cells == "", "without a label", notes)
    if is_partial(options):
        classes, labels = categories(cells[table.cells.index], [])
        files = folder.files(table, options.path) if folder else None
        table = replace(table, cells=table.cells[chosen_rows(labels, classes, files, options, notes)])
    return table, cells[table.cells.index]


def _feature_notes(rows: np.ndarray, names: list[str], values: dict[str, list[str]]) -> list[str]:
    notes = [f"Categorical features: {some(list(values))}."] if values else []
    gaps = np.isnan(rows).sum(0)
    if gaps.any():
        where = some([name for name, count in zip(names, gaps, strict=True) if count])
        notes.append(f"Each gap gets its feature's mean in training: {counted(int(gaps.sum()), 'gap')} in {where}.")
    return notes


def read_images(
    table: Table, column: str, folder: ImageFolder, advice: str
) -> tuple[list[Path], list[str], list[Levels]]:
    """Return the files that a column names, with their hashes and levels. Missing ones get ``advice``."""
    files = folder.files(table, column)
    places = [f"row {row} ({cell})" for row, cell in table.text(table.require(column)).items()]
    return files, *survey(files, places, f"They were looked for in {folder.path.absolute()}. {advice}")


def _possible_subjects(table: Table, roles: Roles, feature_values: dict[str, list[str]], options: Data) -> list[str]:
    """Return every column and part of a path that could group the rows. An ignored column leaks like any other."""
    if subjects.NO_OTHERS in items(options.subject):
        return []
    scores = select(table, options.soft, "data.soft", strict=False)
    others = {*roles.labels, roles.split, roles.path, *scores, *roles.features} - feature_values.keys()
    patterns = path_patterns(table, roles.path) if roles.path else ()
    return [*(column for column in table.cells if column not in others), *patterns]


def _refuse_duplicates(table: Table, names: list[str], keys: list[str], what: str) -> None:
    if twice := pd.Index(names)[pd.Index(keys).duplicated()].tolist():
        raise InputError(f"{table.name} has two {what} named {some(twice)}.")


def _categorical(table: Table, options: Data) -> list[str]:
    return select(table, options.categorical, "data.categorical", strict=not options.class_concepts)


def _concepts(
    table: Table, path: Path, options: Data, roles: Roles, classes: list[str], labels: np.ndarray, warnings: list[str]
) -> tuple[Concepts, np.ndarray]:
    soft = select(table, options.soft, "data.soft", strict=not options.class_concepts)
    # A flag says nothing more once its rows are gone.
    flags = {column for column, _ in edits.conditions(table, options.drop) if table.cells[column].nunique() < 2}
    named = select(table, options.concepts, "data.concepts") or [c for c in table.cells if c not in flags]
    taken = roles.taken(table)
    columns = [column for column in dict.fromkeys([*named, *soft]) if column not in taken]
    table = edits.with_gaps_read(table, columns, options, soft)
    concepts, values = read_concepts(table, columns, _categorical(table, options), soft, warnings)
    if options.class_concepts:
        more, by_class = _class_concepts(_beside(path, options.class_concepts), options, classes, warnings)
        concepts = Concepts([*concepts.names, *more.names], [*concepts.exclusive, *more.exclusive])
        values = np.hstack([values, by_class[labels]])
    if not len(concepts):
        raise InputError(
            f"{table.name} has no column that is read as a concept. data.soft names columns of scores, and "
            "data.class_concepts a second table with the concepts of each class."
            + (f" {some(roles.subjects)} is read as the subject (see data.subject)." if roles.subjects else "")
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
