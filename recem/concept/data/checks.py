"""Refuses data that cannot be trained on, and warns of data that would mislead."""

import re
from collections import defaultdict
from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np

from recem.cache.hashing import digest
from recem.concept.data.dataset import Dataset, Split
from recem.concept.data.images.intensity import Levels, chosen_range
from recem.concept.data.images.survey import survey
from recem.errors import InputError, some

MOST_SAMPLES = 2_000_000
MOST_CONCEPTS = 2_000
MOST_CLASSES = 10_000
MOST_SPLITS = 40
SKIP_MISSING = "--set data.missing_images=skip uses only the images that are there."


def check(dataset: Dataset, intensity: str = "") -> Dataset:
    """Check the data set and return it, with every input hashed and its warnings added."""
    check_sizes(sum(map(len, dataset.splits.values())), len(dataset.concepts), len(dataset.classes))
    if len(dataset.splits) > MOST_SPLITS:
        raise InputError(f"The data has {len(dataset.splits)} splits; the limit is {MOST_SPLITS}.")
    for name in ("train", "val", "test"):
        if len(dataset.splits.get(name, ())) < (4 if name == "train" else 1):
            raise InputError(f"The {name} split is missing or too small.")
    for name, split in dataset.splits.items():
        _check_split(name, split, dataset)
    dataset.levels = dataset.levels + _hash_inputs([split for split in dataset.splits.values() if not split.digests])
    _set_intensity(dataset, intensity)
    is_soft = np.any([((split.concepts > 0) & (split.concepts < 1)).any(0) for split in dataset.splits.values()], 0)
    soft = compress(dataset.concepts.names, is_soft)
    dataset.concepts = replace(dataset.concepts, soft=tuple(dict.fromkeys([*dataset.concepts.soft, *soft])))
    dataset.warnings += _warnings(dataset)
    return dataset


def check_sizes(samples: int, concepts: int, classes: int) -> None:
    for what, count, least, most in (
        ("samples", samples, 6, MOST_SAMPLES),
        ("concepts", concepts, 1, MOST_CONCEPTS),
        ("classes", classes, 2, MOST_CLASSES),
    ):
        if not least <= count <= most:
            raise InputError(f"The data has {count:,} {what}; recem takes {least} to {most:,}.")


def _check_split(name: str, split: Split, dataset: Dataset) -> None:
    if not re.fullmatch(r"train|(val|test)(_\w+)?", name):
        raise InputError(f"A split is named train, val, test, val_* or test_*; got {name!r}.")
    if len(split.inputs) != len(split) or split.concepts.shape != (len(split), len(dataset.concepts)):
        raise InputError(f"In split {name!r}, inputs, concepts and labels differ in size.")
    if ((split.concepts < 0) | (split.concepts > 1)).any():
        raise InputError(f"In split {name!r}, a concept is not 0, 1, a score between them, or NaN.")
    if not np.isin(split.labels, np.arange(len(dataset.classes))).all():
        raise InputError(f"In split {name!r}, a label is not a position in the list of classes.")
    if not split.has_images and np.isinf(np.asarray(split.inputs)).any():
        raise InputError(f"In split {name!r}, a feature is not a finite number, or NaN for a gap.")
    if name in ("train", "val") and np.isnan(split.concepts).all():
        raise InputError(f"The {name} split has no concept labels.")


def _hash_inputs(splits: list[Split]) -> list[Levels]:
    """Fill in the splits' hashes, and return the levels of their image files."""
    files = [Path(file) for split in splits if not isinstance(split.inputs, np.ndarray) for file in split.inputs]
    digests, levels = survey(files, [str(file) for file in files], SKIP_MISSING)
    hashes = iter(digests)
    for split in splits:
        if isinstance(split.inputs, np.ndarray):
            split.digests = [digest(sample) for sample in split.inputs]
        else:
            split.inputs = [Path(file).resolve() for file in split.inputs]
            split.digests = [next(hashes) for _ in split.inputs]
    return levels


def _set_intensity(dataset: Dataset, setting: str) -> None:
    dataset.intensity = chosen_range(dataset.levels, setting)
    if dataset.intensity:
        black, white = dataset.intensity
        dataset.notes.append(f"In images of more than 8 bits, {black:g} is black and {white:g} white (data.intensity).")
    elif setting:
        dataset.warnings.append("No image has more than 8 bits, so data.intensity changes nothing.")


def _warnings(dataset: Dataset) -> list[str]:
    train = dataset.splits["train"]
    warnings = []
    least = np.fmin.reduce(train.concepts)
    most = np.fmax.reduce(train.concepts)
    varies = least < most
    if constant := list(compress(dataset.concepts.names, ~varies)):
        warnings.append(f"Concepts that are constant or unlabelled in training: {some(constant)}.")
    one_sided = varies & ((most <= 0.5) | (least >= 0.5))
    if names := list(compress(dataset.concepts.names, one_sided)):
        warnings.append(
            f"Concepts whose scores never cross 0.5 in training, so that their accuracy says nothing: {some(names)}. "
            "Scale each so that 0.5 divides no from yes."
        )
    trained = set(train.labels.tolist())
    if absent := [name for index, name in enumerate(dataset.classes) if index not in trained]:
        warnings.append(f"Classes missing from training: {some(absent)}.")
    warnings += dataset.balance.scarcity
    splits_by_input = defaultdict(set)
    for name, split in dataset.splits.items():
        for content in split.digests:
            splits_by_input[content].add(name.partition("_")[0])
    if shared := sum(len(splits) > 1 for splits in splits_by_input.values()):
        what = "images" if train.has_images else "feature rows"
        warnings.append(f"Identical {what} in more than one split, which flatters the scores: {shared}.")
    return warnings
