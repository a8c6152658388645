"""``awa2``: Animals with Attributes 2 (Xian et al., 2018), split by image."""

from pathlib import Path

import numpy as np

from recem.concept.data.checks import SKIP_MISSING
from recem.concept.data.concepts import Concepts
from recem.concept.data.dataset import Dataset, Split
from recem.concept.data.published.layout import Layout
from recem.concept.data.splitting import stratified
from recem.concept.data.subsets import chosen_classes
from recem.concept.settings import Data
from recem.errors import InputError

LAYOUT = Layout(
    "a folder with classes.txt, predicates.txt, predicate-matrix-binary.txt and JPEGImages/<class>/",
    "https://cvml.ista.ac.at/AwA2",
)


def load(root: Path, options: Data) -> Dataset:
    home = LAYOUT.look(root, "Animals_with_Attributes2") or root
    classes = list(LAYOUT.numbered(LAYOUT.find(home, "classes.txt")).values())
    predicates = list(LAYOUT.numbered(LAYOUT.find(home, "predicates.txt")).values())
    file = LAYOUT.find(home, "predicate-matrix-binary.txt")
    with LAYOUT.reading(file):
        matrix = np.loadtxt(file, ndmin=2, encoding="utf-8-sig")
        if matrix.shape != (len(classes), len(predicates)) or not np.isin(matrix, (0, 1)).all():
            raise ValueError(f"it is not {len(classes)} rows of {len(predicates)} zeros and ones")
    images = LAYOUT.find(home, "JPEGImages")
    needed = chosen_classes(classes, options) & (options.missing_images == "refuse")
    if absent := [name for name in np.array(classes)[needed] if not (images / name).is_dir()]:
        raise InputError(f"{images / absent[0]} is missing. {SKIP_MISSING} {LAYOUT}")
    by_class = [sorted((images / name).glob("[!.]*.jpg")) for name in classes]
    files = [file for class_files in by_class for file in class_files]
    if not files:
        raise InputError(f"{images} holds no .jpg files. {LAYOUT}")
    labels = np.repeat(np.arange(len(classes)), [len(class_files) for class_files in by_class])
    shares = {"val": options.val_share, "test": options.test_share}
    names = stratified(labels, [f"{file.parent.name}/{file.name}" for file in files], shares, options.seed)
    whole = Split(files, matrix[labels], labels)
    splits = {name: whole.take(np.flatnonzero(names == name)) for name in ("train", "val", "test")}
    notes = []
    if (present := sum(map(bool, by_class))) < len(classes):
        notes.append(f"{present} of the {len(classes)} classes have images.")
    return Dataset(Concepts(predicates), classes, splits, notes=notes)
