"""Refuses data that cannot be trained on, and warns of data that would mislead."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np

from recem.cache.disk import OptionalCache, cache_root
from recem.cache.hashing import digest
from recem.concept.data.dataset import Dataset, Split
from recem.concept.data.images.preprocessing import UNREADABLE, open_image
from recem.errors import InputError, some

MOST_SAMPLES = 2_000_000
MOST_CONCEPTS = 2_000
MOST_CLASSES = 10_000
MOST_SPLITS = 40
SKIP_MISSING = "--set data.missing_images=skip uses only the images that are there."


def check(dataset: Dataset) -> Dataset:
    """Check the data set and return it, with every input hashed and its warnings added."""
    check_sizes(sum(map(len, dataset.splits.values())), len(dataset.concepts), len(dataset.classes))
    if len(dataset.splits) > MOST_SPLITS:
        raise InputError(f"The data has {len(dataset.splits)} splits; the limit is {MOST_SPLITS}.")
    for name in ("train", "val", "test"):
        if len(dataset.splits.get(name, ())) < (4 if name == "train" else 1):
            raise InputError(f"The {name} split is missing or too small.")
    for name, split in dataset.splits.items():
        _check_split(name, split, dataset)
    _hash_inputs([split for split in dataset.splits.values() if not split.digests])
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
    if not split.has_images and not np.isfinite(np.asarray(split.inputs)).all():
        raise InputError(f"In split {name!r}, a feature is not a finite number.")
    if name in ("train", "val") and np.isnan(split.concepts).all():
        raise InputError(f"The {name} split has no concept labels.")


def _hash_inputs(splits: list[Split]) -> None:
    files = [Path(file) for split in splits if not isinstance(split.inputs, np.ndarray) for file in split.inputs]
    hashes = iter(hash_images(files, [str(file) for file in files], SKIP_MISSING))
    for split in splits:
        if isinstance(split.inputs, np.ndarray):
            split.digests = [digest(sample) for sample in split.inputs]
        else:
            split.inputs = [Path(file).resolve() for file in split.inputs]
            split.digests = [next(hashes) for _ in split.inputs]


def hash_images(files: Sequence[Path], places: Sequence[str], if_missing: str = "") -> list[str]:
    """Return a hash of each file. All that are missing or broken are listed in one error, by their ``places``."""
    if not files:
        return []
    hashes = [_hash_file(file) for file in files]
    cache = OptionalCache(cache_root() / "checked")
    key = digest(sorted(hashes))
    if cache.get(key) is not None:  # these very images have been opened before
        return hashes
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        by_place = zip(places, pool.map(_problem, files), strict=True)
        problems = [f"{place}: {problem}" for place, problem in by_place if problem]
    if problems:
        advice = f"\n{if_missing}" if if_missing and "" in hashes else ""
        raise InputError(f"{len(problems)} of the images cannot be used:\n  " + some(problems, 50, "\n  ") + advice)
    cache.put(key, b"")
    return hashes


def _hash_file(file: Path) -> str:
    try:
        return digest(file.read_bytes()) if file.is_file() else ""
    except (OSError, ValueError):
        return ""


def _problem(file: Path) -> str:
    try:
        if not file.is_file():
            return "missing"
        open_image(file)
    except UNREADABLE as error:
        return f"broken ({type(error).__name__})"
    return ""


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
