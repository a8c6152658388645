"""WBCAtt's shifted sets keep the cell, and replace all around it."""

import json
import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import BRIEF, sets
from PIL import Image
from stores import fill, scored

from recem.api.workloads import open_store
from recem.concept.data.images.preprocessing import open_image, self_contained
from recem.concept.data.published import wbcatt
from recem.concept.data.registry import load_dataset
from recem.concept.settings import Data
from recem.user_code.scripts import load_study

SHIFTED = [f"{split}_{shift}" for split in ("val", "test") for shift in ("random", "reassigned", "black")]
SMALL = BRIEF | {"backbone.name": "cnn", "backbone.image_size": 16, "realigner.kind": "none"}


@pytest.fixture
def cells(tmp_path):
    """Plain images whose red gives the class, and whose green the sample."""
    (tmp_path / "PBC_dataset_normal_DIB").mkdir()
    for number, split in enumerate(("train", "val", "test")):
        rows = []
        for row in range(12):
            path = f"PBC_dataset_normal_DIB/{split}{row}.png"
            Image.new("RGB", (40, 42), (50 + 100 * (row % 3), 10 + 12 * number + row, 7)).save(tmp_path / path)
            rows.append({"path": path, "label": "abc"[row % 3]} | dict.fromkeys(wbcatt._ATTRIBUTES, "xy"[row % 2]))
        pd.DataFrame(rows).to_csv(tmp_path / f"pbc_attr_v1_{split}.csv", index=False)
    return tmp_path


def pixels(split):
    return np.stack([np.asarray(open_image(picture)) for picture in split.inputs])


def test_only_what_lies_outside_the_disc_is_replaced(cells):
    dataset = load_dataset("wbcatt", cells, Data(shifted=True))
    assert list(dataset.splits) == ["train", "val", "test", *SHIFTED]
    assert dataset.paired
    distance = np.hypot(*np.meshgrid(np.arange(40) - 19.5, np.arange(42) - 20.5))
    inside = distance < 11  # the radius is 0.3 of 40
    outside = distance > 13
    for name in SHIFTED:
        plain = dataset.splits[name.partition("_")[0]]
        assert (pixels(dataset.splits[name])[:, inside] == pixels(plain)[:, inside]).all()
        assert (dataset.splits[name].labels == plain.labels).all()
    assert not pixels(dataset.splits["test_black"])[:, outside].any()
    assert len(np.unique(pixels(dataset.splits["test_random"])[:, 0, 0], axis=0)) > 6
    red, green, _ = pixels(dataset.splits["val_reassigned"])[:, 0, 0].T
    assert red.tolist() == [150, 250, 50] * 4
    assert set(green) <= set(range(22, 34))  # no surroundings come from another split


def test_the_shifted_sets_repeat_and_differ_from_each_other(cells):
    first, again = (load_dataset("wbcatt", cells, Data(shifted=True)) for _ in range(2))
    assert (
        first.fingerprint == again.fingerprint != load_dataset("wbcatt", cells, Data(shifted=True, seed=1)).fingerprint
    )
    assert len({digest for split in first.splits.values() for digest in split.digests}) == 9 * 12


def test_some_classes_get_surroundings_from_those_classes_alone(cells):
    dataset = load_dataset("wbcatt", cells, Data(shifted=True, classes="a,c"))
    assert pixels(dataset.splits["test_reassigned"])[:, 0, 0, 0].tolist() == [250, 50] * 4


def test_a_shifted_picture_opens_on_a_machine_without_the_files(cells):
    picture = load_dataset("wbcatt", cells, Data(shifted=True)).splits["val_reassigned"].inputs[0]
    expected = np.asarray(open_image(picture))
    sent = pickle.dumps(self_contained(picture))
    (cells / "PBC_dataset_normal_DIB").rename(cells / "gone")
    assert (np.asarray(open_image(pickle.loads(sent))) == expected).all()


@pytest.mark.parametrize("finetune", [False, True])
def test_a_trial_scores_the_shifted_sets(cells, finetune, cli):
    values = SMALL | {"data.shifted": True, "backbone.finetune": finetune}
    code, output, error = cli("train", "--dataset", "wbcatt", "--data", cells, *sets(values), "--json")
    assert code == 0, error
    metrics = json.loads(output)
    assert {f"{name}.task_accuracy" for name in SHIFTED} <= set(metrics)
    assert metrics["test_black.background_similarity"] < 0.9999


def test_a_shift_study_from_before_those_sets_goes_on_without_them(cells, tmp_path, capsys):
    study = load_study("background_shift")[0]
    options = {"dataset": "wbcatt", "data": str(cells), "most": 1}
    level = scored(lambda settings, split: 0)
    assert set(SHIFTED) < set(fill(tmp_path / "new", level, study, **options).study.data.splits)
    assert "cannot be judged" not in capsys.readouterr().out

    earlier = replace(study, fixed={name: value for name, value in study.fixed.items() if name != "data.shifted"})
    fill(tmp_path / "old", level, earlier, **options)
    assert "no split that gives test_black.task_accuracy" in capsys.readouterr().out
    store = open_store(tmp_path / "old")
    store.manifest.study = store.study.replace(keeps_space=True)  # as the migration marks it
    store.save_study()
    resumed = fill(tmp_path / "old", level, study, **options)
    assert list(resumed.study.data.splits) == ["train", "val", "test"]
    assert len(resumed.trials()) == 2


def test_long_metric_names_stay_apart_from_their_values(cells, cli):
    _, output, _ = cli("train", "--all", "--dataset", "wbcatt", "--data", cells, *sets(SMALL | {"data.shifted": True}))
    assert {len(line.split()) for line in output.splitlines()} == {2}
