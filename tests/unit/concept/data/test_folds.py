"""Dealing a data set into validation folds."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import BRIEF, digits

from recem import InputError
from recem.concept.data.checks import check
from recem.concept.data.concepts import Concepts
from recem.concept.data.dataset import Dataset, Split
from recem.concept.data.folds import Folds
from recem.concept.data.images.features import extract
from recem.concept.data.registry import load_dataset
from recem.concept.settings import Data
from recem.concept.training.configuration import resolve
from recem.concept.training.inputs import prepare


def patients(count=40, ill_every=4, named=True):
    """Each patient has one to four rows. The first feature is the patient's number, and the second the row's."""
    patient = np.repeat(np.arange(count), 1 + np.arange(count) * 7 // 3 % 4)
    features = np.c_[patient, np.arange(len(patient))].astype(np.float32)
    names = [f"p{number}" for number in patient] if named else ()
    whole = Split(features, patient[:, None] % 2, patient % ill_every == 0, subjects=names)
    split_of_row = np.array(["train", "train", "train", "val", "test"])[patient % 5]
    splits = {name: whole.take(np.flatnonzero(split_of_row == name)) for name in ("train", "val", "test")}
    return check(Dataset(Concepts(["sign"]), ["well", "ill"], splits))


def column(split, index):
    return split.inputs[:, index].astype(int).tolist()


def test_each_sample_is_validated_once_no_subject_crosses_and_the_test_split_stays():
    data = patients()
    folds = Folds(data, Data(folds=4))
    pooled = sorted(column(data.splits["train"], 1) + column(data.splits["val"], 1))
    validated = []
    for seed in range(1000, 1004):
        train, val, test = map(folds.of_seed(seed).splits.get, ("train", "val", "test"))
        assert test is data.splits["test"]
        assert set(column(train, 0)).isdisjoint(column(val, 0))
        assert sorted(column(train, 1) + column(val, 1)) == pooled
        assert list(val.subjects) == [f"p{number}" for number in column(val, 0)]
        assert val.labels.tolist() == [number % 4 == 0 for number in column(val, 0)]
        assert len({number for number in column(val, 0) if number % 4 == 0}) == 2  # of the eight who are ill
        assert len(folds.subjects[seed % 4]) == len(val)
        validated += column(val, 1)
    assert sorted(validated) == pooled
    assert folds.of_seed(1).fingerprint == folds.of_seed(5).fingerprint != folds.of_seed(2).fingerprint


def test_the_folds_follow_the_data_seed_and_not_the_order_of_the_rows():
    def first_fold(data, seed=0):
        return set(column(Folds(data, Data(folds=4, seed=seed)).of_seed(0).splits["val"], 1))

    data = patients()
    backwards = {name: split.take(np.arange(len(split))[::-1]) for name, split in data.splits.items()}
    assert first_fold(replace(data, splits=backwards)) == first_fold(data) != first_fold(data, seed=1)


@pytest.mark.parametrize("named", [True, False])
def test_copies_of_an_input_stay_in_one_fold(named):
    data = patients(named=named)
    train = data.splits["train"]
    copies = replace(train, subjects=[f"other {name}" for name in train.subjects])
    folds = Folds(replace(data, splits=data.splits | {"val": copies}), Data(folds=3))
    assert folds.fold_of_row[: len(train)].tolist() == folds.fold_of_row[len(train) :].tolist()


def test_one_fold_is_the_data_as_loaded():
    data = patients()
    assert Folds(data, Data()).of_seed(3) is data


def test_too_few_subjects_are_refused_with_a_number_that_works():
    with pytest.raises(InputError, match=r"data.folds=20 is too many for the 16 subjects .* empty.*data.folds=4\."):
        Folds(patients(20), Data(folds=20))
    with pytest.raises(InputError, match=r"only one class. The most that works is data.folds=4\."):
        Folds(patients(20), Data(folds=5))
    assert len(Folds(patients(20), Data(folds=4)).sizes) == 4
    with pytest.raises(InputError, match=r"Leave data\.folds out"):
        Folds(patients(20, ill_every=100), Data(folds=2))


def test_a_further_validation_set_is_left_out_only_if_the_folds_would_train_on_it():
    shifted = Folds(load_dataset("digits", None, Data(samples=96)), Data(folds=2)).of_seed(0)
    assert not [name for name in shifted.splits if name.startswith("val_")]
    assert "test_black" in shifted.splits
    data = patients()
    val, test = data.splits["val"], data.splits["test"]
    further = {"val_later": replace(val, digests=[f"new {name}" for name in val.digests]), "val_elsewhere": test}
    kept = Folds(replace(data, splits=data.splits | further), Data(folds=2)).dataset
    assert list(kept.splits) == ["train", "val", "test", "val_elsewhere"]
    assert "val_later" in kept.notes[-1]


def test_each_image_goes_through_the_backbone_once_and_scaling_is_fitted_on_each_folds_training(tmp_path, monkeypatch):
    monkeypatch.setenv("RECEM_CACHE", str(tmp_path))
    data = digits()
    settings = resolve(BRIEF | {"backbone.name": "cnn"}, data.defaults)
    extracted = []

    def counting(backbone, pictures):
        extracted.append(len(pictures))
        return extract(backbone, pictures)

    folds = Folds(data, Data(folds=3))
    prepared = [prepare(folds.of_seed(seed), settings, folds.extractor(counting)) for seed in range(3)]
    assert sum(extracted) == sum(map(len, data.splits.values()))
    assert len({inputs.key for inputs in prepared}) == 3
    monkeypatch.setenv("RECEM_CACHE", str(tmp_path / "empty"))
    direct = prepare(folds.of_seed(2), settings)
    assert prepared[2].splits["val"].inputs == pytest.approx(direct.splits["val"].inputs, abs=1e-2)
    assert prepared[2].splits["train"].inputs.mean(0) == pytest.approx(0, abs=1e-2)
