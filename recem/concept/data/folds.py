"""Validation folds: the training and validation samples are pooled and split again. No test split is touched."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from recem.cache.hashing import digest
from recem.concept.data.backbones.loading import Backbone
from recem.concept.data.class_balance import ClassBalance
from recem.concept.data.dataset import Dataset, Split
from recem.concept.data.images.features import Extractor, cached_features
from recem.concept.data.images.preprocessing import Pictures
from recem.concept.settings import Data
from recem.errors import InputError, counted, some

_POOLED = ("train", "val")
_LEAST_TO_TRAIN_ON = 4


class Folds:
    """A data set's K validation folds. A trial validates on fold ``seed % K``, and trains on the others.

    With one fold, every trial gets the data set as it was loaded.

    Attributes:
        dataset: The data set with its loaded splits, less any that folds would leak into, and with notes on the folds.
        fold_of_row: The fold of each training sample, and then of each validation sample. Empty with one fold.
    """

    def __init__(self, dataset: Dataset, options: Data) -> None:
        self.count = options.folds
        self.dataset = dataset
        self.fold_of_row = np.empty(0, int)
        if self.count == 1:
            return
        self._pooled = [dataset.splits[name] for name in _POOLED]
        self.by_subject = any(len(split.subjects) for split in self._pooled)
        if self.by_subject:  # where a split names none, each sample is its own
            self._pooled = [
                split if len(split.subjects) else replace(split, subjects=split.digests) for split in self._pooled
            ]
        self._labels = np.concatenate([split.labels for split in self._pooled])
        self._units = _units(self._pooled, self.by_subject)
        places = _dealing_order(self._units, self._labels, options.seed)
        self._refuse_too_many(places)
        self.fold_of_row = places % self.count
        self.dataset = self._described(dataset)

    def of_seed(self, seed: int) -> Dataset:
        """Return the data set of a trial with this seed."""
        if self.count == 1:
            return self.dataset
        held_out = self.fold_of_row == seed % self.count
        return replace(
            self.dataset, splits=self.dataset.splits | {"train": self._take(~held_out), "val": self._take(held_out)}
        )

    @property
    def sizes(self) -> list[int]:
        return np.bincount(self.fold_of_row).tolist()

    @property
    def split_sizes(self) -> dict[str, int]:
        """The samples of each split, in the trials that have the fewest to train on."""
        sizes = {name: len(split) for name, split in self.dataset.splits.items()}
        if self.count == 1:
            return sizes
        return sizes | {"train": sum(self.sizes) - max(self.sizes), "val": max(self.sizes)}

    @property
    def balance(self) -> ClassBalance:
        """The classes' balance. Over all folds, every pooled sample is both trained and validated on."""
        if self.count == 1:
            return self.dataset.balance
        labels = {name: split.labels for name, split in self.dataset.splits.items()}
        return ClassBalance.of(self.dataset.classes, labels | dict.fromkeys(_POOLED, self._labels))

    @property
    def subjects(self) -> list[np.ndarray]:
        """For each fold, a number for each sample's subject. Empty without folds or without subjects."""
        if self.count == 1 or not self.by_subject:
            return []
        return [self._units[self.fold_of_row == fold] for fold in range(self.count)]

    def extractor(self, extract: Extractor) -> Extractor:
        """Return an extractor that takes a fold's features from those of the loaded splits, which are cached."""
        if self.count == 1:
            return extract

        def from_loaded_splits(backbone: Backbone, pictures: Pictures) -> Iterator[np.ndarray]:
            pooled = chain.from_iterable(split.inputs for split in self._pooled)
            row_of = {_picture_key(picture): row for row, picture in enumerate(pooled)}
            rows = [row_of.get(_picture_key(picture), -1) for picture in pictures]
            if -1 in rows:  # a test split, or the occluded images of a heat map
                return extract(backbone, pictures)
            features = [cached_features(backbone, self.dataset.splits[name], name, extract) for name in _POOLED]
            return iter([np.concatenate(features)[rows]])

        return from_loaded_splits

    def _take(self, chosen: np.ndarray) -> Split:
        """Return the pooled samples that a mask chooses."""
        masks = np.split(chosen, [len(self._pooled[0])])
        first, second = (split.take(np.flatnonzero(mask)) for split, mask in zip(self._pooled, masks, strict=True))
        return Split(
            inputs=_joined(first.inputs, second.inputs),
            concepts=np.concatenate([first.concepts, second.concepts]),
            labels=np.concatenate([first.labels, second.labels]),
            digests=[*first.digests, *second.digests],
            subjects=[*first.subjects, *second.subjects],
        )

    def _refuse_too_many(self, places: np.ndarray) -> None:
        is_labelled = np.concatenate([~np.isnan(split.concepts).all(1) for split in self._pooled])
        if not (problem := self._problem(places % self.count, self.count, is_labelled)):
            return
        fewer = (
            count for count in range(self.count - 1, 1, -1) if not self._problem(places % count, count, is_labelled)
        )
        most = next(fewer, 1)
        advice = f"The most that works is data.folds={most}." if most > 1 else "Leave data.folds out."
        raise InputError(
            f"data.folds={self.count} is too many for the {self._units_in_words} outside the test split: {problem}. "
            f"{advice}"
        )

    def _problem(self, fold_of_row: np.ndarray, count: int, is_labelled: np.ndarray) -> str:
        """Return why these folds cannot be trained and validated on, or nothing."""
        sizes = np.bincount(fold_of_row, minlength=count)
        if not sizes.all():
            return "a fold would be empty"
        if len(fold_of_row) - sizes.max() < _LEAST_TO_TRAIN_ON:
            return f"a fold would leave fewer than {_LEAST_TO_TRAIN_ON} samples to train on"
        if pd.Series(self._labels).groupby(fold_of_row).nunique().min() < 2:
            return "a fold would hold only one class"
        if not np.bincount(fold_of_row, is_labelled).all():
            return "a fold would have no concept labels"
        return ""

    @property
    def _units_in_words(self) -> str:
        return counted(int(self._units.max()) + 1, "subject" if self.by_subject else "distinct sample")

    def _described(self, dataset: Dataset) -> Dataset:
        fewest, most = min(self.sizes), max(self.sizes)
        size = f"{most:,}" if fewest == most else f"{fewest:,} to {most:,}"
        notes = [
            f"The {self._units_in_words} of train and val are dealt into {self.count} validation folds of {size} "
            "samples. A trial validates on the fold of its seed, and trains on the others."
        ]
        if leaking := [name for name in dataset.splits if _shows_validation_samples(dataset, name)]:
            notes.append(f"Left out {some(leaking)}, since the folds train on the samples or subjects shown there.")
        warnings = [warning for warning in dataset.warnings if warning not in dataset.balance.scarcity]
        warnings += self.balance.scarcity
        folds_of_class = pd.Series(self.fold_of_row).groupby(self._labels).nunique()
        if rare := [str(dataset.classes[label]) for label in folds_of_class.index[folds_of_class < self.count]]:
            warnings.append(f"Classes too rare to be in every fold, whose scores then leave them out: {some(rare)}.")
        splits = {name: split for name, split in dataset.splits.items() if name not in leaking}
        return replace(dataset, splits=splits, notes=dataset.notes + notes, warnings=warnings)


def _units(splits: Sequence[Split], by_subject: bool) -> np.ndarray:
    """Return a number for each sample, which samples share if they are linked by a subject or by the same input.

    The numbers follow from the inputs' hashes, so neither the order of the rows nor the subjects' names changes them.
    """
    contents = pd.factorize(pd.Series([content for split in splits for content in split.digests]), sort=True)[0]
    if not by_subject:
        return contents
    from scipy.sparse import coo_array, csgraph  # every worker loads this file, and none needs them

    subjects = pd.factorize(pd.Series([str(name) for split in splits for name in split.subjects]))[0]
    subjects += contents.max() + 1
    links = coo_array((np.ones(len(contents)), (contents, subjects)), shape=(subjects.max() + 1,) * 2)
    component = csgraph.connected_components(links, directed=False)[1][contents]
    return pd.factorize(pd.Series(contents).groupby(component).transform("min"), sort=True)[0]


def _dealing_order(units: np.ndarray, labels: np.ndarray, seed: int) -> np.ndarray:
    """Return the place of each sample's unit in the order in which the units are dealt round the folds.

    They go by their rarest class, and within it from the largest on, so each fold gets its share of every class.
    scikit-learn's stratified group folds may leave a fold without a class that has enough subjects, and a stored
    study needs the same folds from every version of a library.
    """
    rarity = np.argsort(np.argsort(np.bincount(labels), kind="stable"))
    rarest = pd.Series(rarity[labels]).groupby(units).min().to_numpy()
    sizes = np.bincount(units)
    shuffled = np.array([int(digest(seed, unit)[:15], 16) for unit in range(len(sizes))])
    return np.argsort(np.lexsort((shuffled, -sizes, rarest)))[units]


def _shows_validation_samples(dataset: Dataset, name: str) -> bool:
    if not name.startswith("val_"):
        return False
    shifted, plain = dataset.splits[name], dataset.splits["val"]
    return dataset.paired or not {*plain.subjects, *plain.digests}.isdisjoint([*shifted.subjects, *shifted.digests])


def _joined(first: Sequence[Any] | np.ndarray, second: Sequence[Any] | np.ndarray) -> Sequence[Any] | np.ndarray:
    return np.concatenate([first, second]) if isinstance(first, np.ndarray) else [*first, *second]


def _picture_key(picture: Any) -> Any:
    return digest(picture) if isinstance(picture, np.ndarray) else picture
