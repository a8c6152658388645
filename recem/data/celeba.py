"""``celeba``: CelebA (Liu et al., 2015) in the three settings of the CEM, RECEM and realignment papers."""

from pathlib import Path

import numpy as np
import pandas as pd

from recem.concepts import Concepts
from recem.config.settings import Data
from recem.data.dataset import Dataset, Split
from recem.data.layout import Layout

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
_KEPT = 12


def load(root: Path, options: Data) -> Dataset:
    home = LAYOUT.look(root, "celeba") or root
    file = LAYOUT.find(home, "list_attr_celeba.txt", "list_attr_celeba.csv", "Anno/list_attr_celeba.txt")
    attributes = _attributes(file)
    images = LAYOUT.find(home, "img_align_celeba", "Img/img_align_celeba")
    images = LAYOUT.look(images, "img_align_celeba") or images
    visible, hidden = _VARIANTS[options.variant]
    bits = attributes.to_numpy()[:, visible + hidden]
    codes, labels = np.unique(bits @ (1 << np.arange(bits.shape[1])[::-1]), return_inverse=True)
    kept = np.random.default_rng(options.seed).permutation(len(bits))[: len(bits) // _KEPT]
    whole = Split([images / name for name in attributes.index[kept]], bits[kept, : len(visible)], labels[kept])
    rows = np.split(np.arange(len(kept)), [int(0.7 * len(kept)), len(kept) - int(0.2 * len(kept))])
    return Dataset(
        Concepts(attributes.columns[visible].tolist()),
        [format(code, f"0{bits.shape[1]}b") for code in codes],
        {name: whole.take(part) for name, part in zip(("train", "val", "test"), rows, strict=True)},
        {"loss.concept": 1.0, "model.imbalance": False, "backbone.image_size": 64},
    )


def _attributes(file: Path) -> pd.DataFrame:
    """One row per image and 40 columns of 0 and 1."""
    with LAYOUT.reading(file):
        # The text file has a count line, then a header with no name for the file column.
        table = pd.read_csv(file, index_col=0) if file.suffix == ".csv" else pd.read_csv(file, sep=r"\s+", skiprows=1)
        if table.shape[1] != 40 or not table.isin([-1, 1]).all(axis=None):
            raise ValueError("it does not hold 40 attributes of -1 and 1; a failed download leaves a web page")
        return (table.sort_index() == 1).astype(np.int64)
