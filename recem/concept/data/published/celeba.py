"""``celeba``: CelebA (Liu et al., 2015) in the three settings of the CEM, RECEM and realignment papers."""

from pathlib import Path

import numpy as np
import pandas as pd

from recem.concept.data.concepts import Concepts
from recem.concept.data.dataset import Dataset, Split
from recem.concept.data.published.layout import Layout
from recem.concept.data.subsets import chosen_rows
from recem.concept.settings import Data
from recem.errors import InputError

LAYOUT = Layout(
    "a folder with list_attr_celeba.txt (or Kaggle's list_attr_celeba.csv) and the images in img_align_celeba/",
    "https://mmlab.ie.cuhk.edu.hk/projects/CelebA.html",
)
# The eight most balanced attributes of the full set, by zero-based position: (visible, hidden).
_VARIANTS = {
    "incomplete": ([2, 19, 20, 21, 31, 36], [18, 33]),
    "six": ([2, 19, 20, 21, 31, 36], []),
    "eight": ([2, 18, 19, 20, 21, 31, 33, 36], []),
}
_PARTITION = ("list_eval_partition.txt", "list_eval_partition.csv", "Eval/list_eval_partition.txt")
_SPLITS = ("train", "val", "test")


def load(root: Path, options: Data) -> Dataset:
    home = LAYOUT.look(root, "celeba") or root
    file = LAYOUT.find(home, "list_attr_celeba.txt", "list_attr_celeba.csv", "Anno/list_attr_celeba.txt")
    attributes = _attributes(file)
    images = LAYOUT.find(home, "img_align_celeba", "Img/img_align_celeba")
    images = LAYOUT.look(images, "img_align_celeba") or images
    visible, hidden = _VARIANTS[options.variant]
    bits = attributes.to_numpy()[:, visible + hidden]
    codes, labels = np.unique(bits @ (1 << np.arange(bits.shape[1])[::-1]), return_inverse=True)
    classes = [format(code, f"0{bits.shape[1]}b") for code in codes]
    notes: list[str] = []
    usable = np.flatnonzero(chosen_rows(labels, classes, [images / name for name in attributes.index], options, notes))
    count = int(round(len(usable) * options.share, 6))
    kept = usable[np.random.default_rng(options.seed).permutation(len(usable))[:count]]
    if count < len(usable):
        notes.append(f"Kept a random {count:,} of {len(usable):,} images. --set data.share=1 keeps them all.")
    whole = Split([images / name for name in attributes.index[kept]], bits[kept, : len(visible)], labels[kept])
    if options.partition == "official":
        parts = _partition(LAYOUT.find(home, *_PARTITION), attributes.index[kept])
        rows = [np.flatnonzero(parts == part) for part in range(len(_SPLITS))]
        notes.append("The splits are those of the official partition.")
    else:
        rows = np.split(np.arange(count), [int(0.7 * count), count - int(0.2 * count)])
        notes.append(
            "The images are split 70/10/20 at random, so one person can be in two splits. "
            "--set data.partition=official keeps them apart."
        )
    if min(map(len, rows)) < 1 or len(rows[0]) < 4:
        sizes = ", ".join(f"{name} {len(part)}" for name, part in zip(_SPLITS, rows, strict=True))
        raise InputError(f"Too few of CelebA's images are left ({sizes}). {' '.join(notes)}")
    return Dataset(
        Concepts(attributes.columns[visible].tolist()),
        classes,
        {name: whole.take(part) for name, part in zip(_SPLITS, rows, strict=True)},
        {"loss.concept": 1.0, "model.imbalance": False, "backbone.image_size": 64},
        notes=notes,
    )


def _partition(file: Path, images: pd.Index) -> np.ndarray:
    """Return each image's position in ``_SPLITS``."""
    with LAYOUT.reading(file):
        if file.suffix == ".csv":
            table = pd.read_csv(file, index_col=0)
        else:
            table = pd.read_csv(file, sep=r"\s+", header=None, index_col=0)
        parts = table.iloc[:, 0].reindex(images)
        if not parts.isin(range(len(_SPLITS))).all():
            raise ValueError(f"it gives {parts.isin(range(len(_SPLITS))).idxmin()} no split of 0, 1 or 2")
        return parts.to_numpy()


def _attributes(file: Path) -> pd.DataFrame:
    """Return a table with one row per image and 40 columns of 0 and 1."""
    with LAYOUT.reading(file):
        # The text file has a count line, then a header with no name for the file column.
        table = pd.read_csv(file, index_col=0) if file.suffix == ".csv" else pd.read_csv(file, sep=r"\s+", skiprows=1)
        if table.shape[1] != 40 or not table.isin([-1, 1]).all(axis=None):
            raise ValueError("it does not hold 40 attributes of -1 and 1; a failed download leaves a web page")
        return (table.sort_index() == 1).astype(np.int64)
