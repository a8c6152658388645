"""``wbcatt``: white blood cells with 11 attributes (Tsutsui, Pang and Wen, 2023; images: Acevedo et al., 2020)."""

from pathlib import Path

import numpy as np
import pandas as pd

from recem.concept.data.checks import SKIP_MISSING
from recem.concept.data.concepts import SEPARATOR, Concepts
from recem.concept.data.dataset import Dataset, Split
from recem.concept.data.images.survey import survey
from recem.concept.data.published.layout import Layout
from recem.concept.data.subsets import is_partial
from recem.concept.data.table.columns import categories, one_hot
from recem.concept.settings import Data
from recem.errors import InputError
from recem.files.tables import read_table

LAYOUT = Layout(
    "a folder with pbc_attr_v1_train.csv, pbc_attr_v1_val.csv, pbc_attr_v1_test.csv and the images in "
    "PBC_dataset_normal_DIB/",
    "https://github.com/apple2373/wbcatt",
)
CELL_RADIUS = 0.3
"""A disc of this share of an image's side holds nearly every cell whole."""
_ATTRIBUTES = (
    "cell_size",
    "cell_shape",
    "nucleus_shape",
    "nuclear_cytoplasmic_ratio",
    "chromatin_density",
    "cytoplasm_vacuole",
    "cytoplasm_texture",
    "cytoplasm_colour",
    "granule_type",
    "granule_colour",
    "granularity",
)


def load(root: Path, options: Data) -> Dataset:
    rows = pd.concat([_read(root, split) for split in ("train", "val", "test")], ignore_index=True)
    LAYOUT.find(root, "PBC_dataset_normal_DIB")
    warnings: list[str] = []
    names = []
    blocks = []
    for attribute in _ATTRIBUTES:
        values, codes = categories(rows[attribute], warnings)
        names += [f"{attribute}{SEPARATOR}{value}" for value in values]
        blocks.append(one_hot(codes, len(values)))
    classes, labels = categories(rows["label"], warnings)
    files = [root / path.replace("\\", "/") for path in rows["path"]]
    places = (rows["place"] + " (" + rows["path"] + ")").tolist()
    digests = [] if is_partial(options) else survey(files, places, SKIP_MISSING)[0]  # a part is checked once chosen
    whole = Split(files, np.hstack(blocks), labels, digests)
    splits = {name: whole.take(np.flatnonzero(rows["split"] == name)) for name in rows["split"].unique()}
    return Dataset(Concepts(names, _ATTRIBUTES), classes, splits, warnings=warnings)


def _read(root: Path, split: str) -> pd.DataFrame:
    file = LAYOUT.find(root, f"pbc_attr_v1_{split}.csv")
    wanted = ["path", "label", *_ATTRIBUTES]
    try:
        table = read_table(file, wanted)
        rows = pd.DataFrame({name: table.cells[table.require(name)] for name in wanted})
    except InputError as error:
        raise InputError(f"{error} {LAYOUT}") from None
    return rows.assign(split=split, place=[f"{file.name}, row {number}" for number in rows.index])
