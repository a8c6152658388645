"""``cub``: CUB-200-2011 (Wah et al., 2011) with the 112 concepts of Koh et al. (2020), and TravelingBirds."""

from pathlib import Path

import numpy as np
import pandas as pd

from recem.concept.data.concepts import Concepts
from recem.concept.data.dataset import Dataset, Split
from recem.concept.data.published.layout import Layout
from recem.concept.data.published.pickles import load_plain
from recem.concept.data.splitting import stratified
from recem.concept.settings import Data

LAYOUT = Layout(
    "a folder with attributes.txt and CUB_200_2011/ (images/, classes.txt), and either Koh et al.'s "
    "class_attr_data_10/{train,val,test}.pkl or CUB_200_2011/attributes/image_attribute_labels.txt",
    "https://www.vision.caltech.edu/datasets/cub_200_2011 (the pickles: https://github.com/yewsiang/ConceptBottleneck)",
)
BACKGROUNDS = Layout(
    "TravelingBirds: a folder with CUB_fixed/test/, CUB_random/ or CUB_black/, each with CUB's class folders",
    "https://github.com/yewsiang/ConceptBottleneck",
)
_SHIFTS = {"test_random": "CUB_random", "test_reassigned": "CUB_fixed/test", "test_black": "CUB_black"}
# Zero-based. The list is fixed, because the vote that chose it gives other attributes on another split.
ATTRIBUTES = (
    1, 4, 6, 7, 10, 14, 15, 20, 21, 23, 25, 29, 30, 35, 36, 38, 40, 44, 45, 50, 51, 53, 54, 56, 57, 59, 63,
    64, 69, 70, 72, 75, 80, 84, 90, 91, 93, 99, 101, 106, 110, 111, 116, 117, 119, 125, 126, 131, 132, 134,
    145, 149, 151, 152, 153, 157, 158, 163, 164, 168, 172, 178, 179, 181, 183, 187, 188, 193, 194, 196, 198,
    202, 203, 208, 209, 211, 212, 213, 218, 220, 221, 225, 235, 236, 238, 239, 240, 242, 243, 244, 249, 253,
    254, 259, 260, 262, 268, 274, 277, 283, 289, 292, 293, 294, 298, 299, 304, 305, 308, 309, 310, 311,
)  # fmt: skip
_NOT_VISIBLE = 1


def load(root: Path, options: Data) -> Dataset:
    home = root if (root / "images").is_dir() else LAYOUT.find(root, "CUB_200_2011")
    images = LAYOUT.find(home, "images")
    names_file = LAYOUT.find(home, "../attributes.txt", "attributes.txt", "attributes/attributes.txt")
    attributes = LAYOUT.numbered(names_file)
    classes_file = LAYOUT.find(home, "classes.txt")
    with LAYOUT.reading(names_file):
        concepts = Concepts([attributes[index + 1] for index in ATTRIBUTES])
    pickles = LAYOUT.look(home, "../class_attr_data_10", "class_attr_data_10", "../CUB_processed/class_attr_data_10")
    if pickles:
        splits = {name: _pickled(LAYOUT.find(pickles, f"{name}.pkl"), images) for name in ("train", "val", "test")}
    else:
        splits = _voted(home, images, options.seed)
    present = np.unique(np.concatenate([split.labels for split in splits.values()]))
    all_classes = LAYOUT.numbered(classes_file)
    with LAYOUT.reading(classes_file):
        classes = [all_classes[index + 1] for index in present]
    for split in splits.values():
        split.labels = np.searchsorted(present, split.labels)
    if options.backgrounds:
        splits |= _shifted(Path(options.backgrounds), splits["test"])
    warnings = [] if pickles else ["No pickles found: the split and class-level votes differ from Koh et al.'s."]
    note = (
        f"Of CUB's 312 attributes, these are the {len(ATTRIBUTES)} that Koh et al. (2020) kept: each class takes the "
        "majority vote of its training images, and an attribute stays if at least 10 of the 200 classes then have it. "
        "Every image has its class's concepts."
    )
    return Dataset(concepts, classes, splits, paired=True, warnings=warnings, notes=[note])


def _pickled(file: Path, images: Path) -> Split:
    with LAYOUT.reading(file), file.open("rb") as stream:
        records = load_plain(stream)
        # The stored paths are those of the authors' machine; class folder and file name are what holds.
        files = [images.joinpath(*str(record["img_path"]).replace("\\", "/").split("/")[-2:]) for record in records]
        concepts = np.array([record["attribute_label"] for record in records], np.float32)
        if concepts.shape[1:] != (len(ATTRIBUTES),):
            raise ValueError(f"its records do not have {len(ATTRIBUTES)} attributes")
        return Split(files, concepts, np.array([record["class_label"] for record in records]))


def _voted(home: Path, images: Path, seed: int) -> dict[str, Split]:
    """Hold out a fifth of the official training images, and give each class its training images' vote."""
    votes_file = LAYOUT.find(home, "attributes/image_attribute_labels.txt")
    files = LAYOUT.numbered(LAYOUT.find(home, "images.txt"))
    labels = _column(home, "image_class_labels.txt", files) - 1
    training = _column(home, "train_test_split.txt", files)
    names = np.full(len(files), "test", dtype=object)
    rows = np.flatnonzero(training)
    names[rows] = stratified(labels[rows], np.array(list(files.values()))[rows].tolist(), {"val": 0.2}, seed)
    with LAYOUT.reading(votes_file):
        # Some published rows have six fields, so only the first four are read.
        votes = pd.read_csv(votes_file, sep=r"\s+", header=None, usecols=range(4), dtype=np.int64)
        votes.columns = ["image", "attribute", "value", "certainty"]
        votes["label"] = votes["image"].map(pd.Series(labels, index=list(files))[names == "train"])
        votes = votes[votes["label"].notna() & ((votes["value"] == 1) | (votes["certainty"] != _NOT_VISIBLE))]
        lead = np.zeros((labels.max() + 1, max(ATTRIBUTES) + 1))
        np.add.at(lead, (votes["label"].astype(int), votes["attribute"] - 1), 2 * votes["value"] - 1)
    whole = Split([images / file for file in files.values()], (lead >= 0)[labels][:, ATTRIBUTES], labels)
    return {name: whole.take(np.flatnonzero(names == name)) for name in ("train", "val", "test")}


def _column(home: Path, name: str, files: dict[int, str]) -> np.ndarray:
    values = LAYOUT.numbered(LAYOUT.find(home, name))
    with LAYOUT.reading(home / name):
        return np.array([int(values[image]) for image in files])


def _shifted(root: Path, test: Split) -> dict[str, Split]:
    """Return the shifted test splits. Each tree holds the training birds too, so only the test list is looked up."""
    BACKGROUNDS.find(root, *_SHIFTS.values())
    trees = {name: BACKGROUNDS.look(root, folder) for name, folder in _SHIFTS.items()}
    return {
        name: Split([tree.joinpath(*Path(file).parts[-2:]) for file in test.inputs], test.concepts, test.labels)
        for name, tree in trees.items()
        if tree
    }
