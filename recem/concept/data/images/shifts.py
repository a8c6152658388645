"""Shifted copies of a split whose objects are centred: all outside a central disc is replaced."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from recem.cache.hashing import digest
from recem.concept.data.dataset import Dataset, Split
from recem.concept.data.images.preprocessing import Composite, Pictures

_PHOTO_SIDE = 192
_PHOTO_STRIDE = 64
_BLACK = np.zeros((1, 1, 3), np.uint8)


def with_shifts(dataset: Dataset, radius: float, seed: int) -> Dataset:
    """Add ``_random``, ``_reassigned`` and ``_black`` for ``val`` and ``test``. ``radius`` is a share of the side."""
    splits = dict(dataset.splits)
    photos = _photo_crops()
    photo_hashes = [digest(photo) for photo in photos]
    for number, name in enumerate(("val", "test")):
        rng = np.random.default_rng([seed, number])
        plain = dataset.splits[name]
        donors = plain.take(_of_another_class(plain.labels, rng))
        drawn = rng.integers(len(photos), size=len(plain))
        backgrounds: dict[str, tuple[Pictures, Sequence[str]]] = {
            "random": ([photos[i] for i in drawn], [photo_hashes[i] for i in drawn]),
            "reassigned": (donors.inputs, donors.digests),
            "black": ([_BLACK] * len(plain), ["black"] * len(plain)),
        }
        for shift, (pictures, hashes) in backgrounds.items():
            composites = [
                Composite(centre, behind, radius) for centre, behind in zip(plain.inputs, pictures, strict=True)
            ]
            digests = [digest(centre, behind, radius) for centre, behind in zip(plain.digests, hashes, strict=True)]
            splits[f"{name}_{shift}"] = Split(composites, plain.concepts, plain.labels, digests)
    return replace(dataset, splits=splits, paired=True)


def _of_another_class(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw a sample of the next class for each sample, so that each class takes over another's surroundings."""
    classes = np.unique(labels)
    donors = np.empty(len(labels), np.int64)
    for label, following in zip(classes, np.roll(classes, -1), strict=True):
        rows = labels == label
        donors[rows] = rng.choice(np.flatnonzero(labels == following), rows.sum())
    return donors


def _photo_crops() -> list[np.ndarray]:
    """Return overlapping squares of scikit-learn's two photographs. They are few, since they travel to the workers."""
    from sklearn.datasets import load_sample_images

    return [
        photo[top : top + _PHOTO_SIDE, left : left + _PHOTO_SIDE].copy()
        for photo in load_sample_images().images
        for top in range(0, photo.shape[0] - _PHOTO_SIDE + 1, _PHOTO_STRIDE)
        for left in range(0, photo.shape[1] - _PHOTO_SIDE + 1, _PHOTO_STRIDE)
    ]
