"""Part of a data set: only some of its classes, or only the samples whose images are there."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from recem.concept.data.dataset import Dataset
from recem.concept.data.patterns import items, matches
from recem.concept.settings import Data
from recem.errors import InputError, unknown


def is_partial(options: Data) -> bool:
    return bool(options.classes) or options.missing_images == "skip"


def chosen_classes(classes: Sequence[str], options: Data) -> np.ndarray:
    """Return an (M,) mask of the classes that ``data.classes`` names."""
    chosen = np.full(len(classes), not options.classes)
    for pattern in items(options.classes):
        is_match = [matches(str(name), pattern) for name in classes]
        if not any(is_match):
            raise InputError(f"data.classes: {unknown('class', pattern, map(str, classes))}")
        chosen |= is_match
    return chosen


def are_present(files: Sequence[Path], options: Data) -> np.ndarray:
    """Return a mask of the files that exist. It is all true unless missing images are skipped."""
    if options.missing_images != "skip":
        return np.ones(len(files), bool)
    present = np.array([Path(file).is_file() for file in files], bool)
    if len(files) and not present.any():
        raise InputError(f"None of the {len(files):,} images is there. The first should be {files[0]}.")
    return present


def chosen_rows(
    labels: np.ndarray, classes: Sequence[str], files: Sequence[Path] | None, options: Data, notes: list[str]
) -> np.ndarray:
    """Return an (N,) mask of the samples to keep, for a loader that chooses them before it splits or reads them."""
    in_class = chosen_classes(classes, options)[labels]
    present = np.ones(len(labels), bool) if files is None else are_present(files, options)
    notes += _selection_notes(in_class, present)
    return in_class & present


def subset(dataset: Dataset, options: Data) -> Dataset:
    """Return the chosen samples, less the classes that are then empty. Shifted splits stay paired with plain ones."""
    if not is_partial(options):
        return dataset
    wanted = np.flatnonzero(chosen_classes(dataset.classes, options))
    in_class = {name: np.isin(split.labels, wanted) for name, split in dataset.splits.items()}
    on_disk = {name: split for name, split in dataset.splits.items() if not isinstance(split.inputs, np.ndarray)}
    file_exists = iter(are_present([file for split in on_disk.values() for file in split.inputs], options))
    present = {name: np.ones(len(split), bool) for name, split in dataset.splits.items()}
    for name, split in on_disk.items():
        present[name] = np.fromiter(file_exists, bool, len(split))
    if dataset.paired:  # a sample stays only if its image is there on every background
        for name in present:
            paired = [other for other in present if other.partition("_")[0] == name.partition("_")[0]]
            present[name] = np.all([present[other] for other in paired], axis=0)
    splits = {
        name: split.take(np.flatnonzero(in_class[name] & present[name])) for name, split in dataset.splits.items()
    }
    kept = np.unique(np.concatenate([split.labels for split in splits.values()]))
    for split in splits.values():
        split.labels = np.searchsorted(kept, split.labels)
    notes = dataset.notes + _selection_notes(np.hstack(list(in_class.values())), np.hstack(list(present.values())))
    return replace(dataset, classes=[dataset.classes[label] for label in kept], splits=splits, notes=notes)


def _selection_notes(in_class: np.ndarray, present: np.ndarray) -> list[str]:
    notes = []
    if not in_class.all():
        notes.append(f"Kept the {in_class.sum():,} of {len(in_class):,} samples that are in data.classes.")
    if not present[in_class].all():
        notes.append(f"Kept the {present[in_class].sum():,} of {in_class.sum():,} samples whose image is there.")
    return notes
