"""``digits``: four handwritten digits on a crop of a photograph. Needs no download.

The digits are the UCI optical recognition set (Alpaydin and Kaynak, 1998) and the photographs are
scikit-learn's two samples. As in CUB, concepts belong to the class, classes come in look-alike families,
an image does not show every attribute, and the background gives the class away in training.
"""

import numpy as np

from recem.concept.data.concepts import Concepts
from recem.concept.data.dataset import Dataset, Split, realigner_defaults
from recem.concept.settings import Data
from recem.config.space import Value

SIDE = 16
_CORNERS = ("top_left", "top_right", "bottom_left", "bottom_right")
_VALUES = np.array([[0, 1, 2, 3, 4], [5, 6, 7, 8, 9], [0, 2, 4, 6, 8], [1, 3, 5, 7, 9]])
_INKS = {"red": (255, 70, 60), "green": (70, 255, 90), "blue": (90, 130, 255)}
_FAMILIES = 6
_SIBLINGS = 4
_CLASSES = _FAMILIES * _SIBLINGS
_HIDDEN = 0.1
_AT_HOME = 0.6
_SIZES = {"val": 600, "test": 1000}
_DEFAULTS: dict[str, Value] = {
    "backbone.name": "pixels",
    "backbone.image_size": SIDE,
    "backbone.augment": False,
    "model.embedding": 4,
    "train.epochs": 8,
    "train.lr": 0.004,
    "realigner.batch_size": 32,
    "realigner.dropout": 0.0,
}


def load(options: Data) -> Dataset:
    from sklearn.datasets import load_digits, load_sample_images

    rng = np.random.default_rng(options.seed)
    glyphs, values = load_digits(return_X_y=True)
    photos = np.stack(load_sample_images().images)[:, ::3, ::3]
    traits = _class_traits(np.random.default_rng(0))
    homes = _places(photos, _CLASSES, np.random.default_rng(0))
    concepts = np.hstack([np.eye(len(_INKS) if g % 2 else 5)[traits[:, g]] for g in range(traits.shape[1])])
    splits = {}
    for name, pool in glyph_pools(len(glyphs), options.seed).items():
        labels = rng.permutation(np.arange(min(_SIZES.get(name, options.samples), 2 * options.samples)) % _CLASSES)
        cover, ink = _foregrounds(traits[labels], glyphs[pool], values[pool], rng)
        at_home = (rng.random(len(labels)) < _AT_HOME)[:, None]
        anywhere = _places(photos, len(labels), rng)
        scenes = {name: _crops(photos, np.where(at_home, homes[labels], anywhere), rng)}
        if name != "train":
            scenes[f"{name}_random"] = _crops(photos, _places(photos, len(labels), rng), rng)
            scenes[f"{name}_reassigned"] = _crops(photos, homes[(labels + 1) % _CLASSES], rng)
            scenes[f"{name}_black"] = np.zeros_like(scenes[name])
        for split, scene in scenes.items():
            images = (cover * ink + (1 - cover) * 0.6 * scene).round().astype(np.uint8)
            splits[split] = Split(images, concepts[labels], labels)
    classes = [f"{'abcdef'[index // _SIBLINGS]}{index % _SIBLINGS + 1}" for index in range(_CLASSES)]
    dataset = Dataset(_concepts(), classes, splits, dict(_DEFAULTS), paired=True)
    # At the default rate its realigner has converged by then, and more steps would only slow the default study.
    dataset.defaults |= realigner_defaults(dataset, least_steps=280, least_epochs=7)
    return dataset


def glyph_pools(count: int, seed: int) -> dict[str, np.ndarray]:
    """Return the handwritten digits that each split may draw on. No digit is in two."""
    order = np.random.default_rng([seed, 1]).permutation(count)
    return dict(zip(("train", "val", "test"), np.split(order, [count // 2, count * 7 // 10]), strict=True))


def _concepts() -> Concepts:
    names = []
    for corner, values in zip(_CORNERS, _VALUES, strict=True):
        names += [f"{corner}_digit::{value}" for value in values] + [f"{corner}_ink::{ink}" for ink in _INKS]
    return Concepts(names, Concepts(names).groups)


def _class_traits(rng: np.random.Generator) -> np.ndarray:
    """Return the (classes, 8) digit and ink of each corner. Siblings differ from the family's first in one corner."""
    options = np.tile([_VALUES.shape[1], len(_INKS)], len(_CORNERS))
    firsts = np.stack([rng.permutation(_FAMILIES) % count for count in options], axis=1)  # uses every value
    traits = np.repeat(firsts, _SIBLINGS, axis=0)
    for family in range(_FAMILIES):
        for sibling, corner in enumerate(rng.permutation(len(_CORNERS))[: _SIBLINGS - 1], start=1):
            changed = [2 * corner, 2 * corner + 1] if sibling == 1 else [2 * corner]
            row = traits[family * _SIBLINGS + sibling]
            row[changed] = (row[changed] + rng.integers(1, options[changed])) % options[changed]
    return traits


def _foregrounds(
    traits: np.ndarray, glyphs: np.ndarray, values: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return how much ink covers each pixel, (N, 16, 16, 1), and its colour, (N, 16, 16, 3)."""
    count = len(traits)
    cover = np.zeros((count, SIDE, SIDE, 1))
    ink = np.zeros((count, SIDE, SIDE, 3))
    order = np.argsort(values, kind="stable")
    starts = np.searchsorted(np.sort(values), np.arange(11))
    for corner in range(len(_CORNERS)):
        digit = _VALUES[corner, traits[:, 2 * corner]]
        drawn = glyphs[order[rng.integers(starts[digit], starts[digit + 1])]].reshape(count, 8, 8, 1) / 16
        strength = rng.uniform(0.6, 1, count) * (rng.random(count) > _HIDDEN)
        colour = np.array(list(_INKS.values()))[traits[:, 2 * corner + 1]] + rng.normal(0, 40, (count, 3))
        top = 8 * (corner // 2)
        left = 8 * (corner % 2)
        cover[:, top : top + 8, left : left + 8] = drawn * strength[:, None, None, None]
        ink[:, top : top + 8, left : left + 8] = colour.clip(0, 255)[:, None, None]
    return cover, ink


def _places(photos: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Draw (count, 3) places, each as photograph, top and left."""
    return rng.integers([len(photos), photos.shape[1] - 2 * SIDE, photos.shape[2] - 2 * SIDE], size=(count, 3))


def _crops(photos: np.ndarray, places: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    moved = places + rng.integers([1, SIDE // 2, SIDE // 2], size=places.shape)
    return np.stack([photos[photo, top : top + SIDE, left : left + SIDE] for photo, top, left in moved])
