import json
import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import BRIEF, feature_table, sets, train

import recem
from recem.concept.data.registry import load_dataset
from recem.concept.inference.export import write_model
from recem.concept.settings import Data


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    feature_table().to_csv(folder / "data.csv", index=False)
    values = {"model.kind": "cbm_fuzzy", "train.epochs": 30, "realigner.epochs": 10}
    write_model(
        train(values, load_dataset("table", folder / "data.csv", Data()), final=True).model, {"trial": {}}, folder
    )
    return folder


def test_a_table_a_frame_and_an_array_predict_alike(folder):
    model, frame = recem.load(folder), feature_table()
    found = [
        [p.classes for p in model.predict(given)]
        for given in (folder / "data.csv", frame, frame.iloc[:, 4:].to_numpy())
    ]
    assert found[0] == found[1] == found[2]


@pytest.mark.parametrize("suffix", ["jsonl", "ndjson"])
def test_json_lines_are_a_table_under_either_suffix(folder, tmp_path, suffix):
    model, frame = recem.load(folder), feature_table()
    frame.to_json(file := tmp_path / f"data.{suffix}", orient="records", lines=True)
    assert [p.label for p in model.predict(file)] == [p.label for p in model.predict(frame)]


def test_corrections_are_kept_and_the_rest_realigned(folder):
    model, sample = recem.load(folder), [0, 0, 0, 0, 1]
    (before,), (after,) = model.predict(sample), model.predict(sample, {"Striped": "yes", "colour": "None"})
    assert (before.corrected, before.changed, before.label) == ([], {}, after.label_before)
    assert [after.concepts[name] for name in ("striped", "colour::NA", "colour::None", "colour::red")] == [1, 0, 1, 0]
    assert after.changed["big"] == before.concepts["big"] != after.concepts["big"]
    assert after.ask_next == "big"
    assert model.predict(sample, {"striped": True, "big": 0, "colour::red": 1})[0].ask_next is None


def test_contributions_are_the_heads_weights_times_the_evidence(folder):
    model = recem.load(folder)
    (found,) = model.predict([1, 0, 0, 1, 0])
    weights = model._model.head.weight.detach().numpy()
    expected = (weights[model.classes.index(found.label)] - weights.mean(0)) * (
        np.array([*found.concepts.values()]) - 0.5
    )
    assert [*found.contributions.values()] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("correction", "message"),
    [("stripped=1", "Did you mean 'striped'"), ("big=huge", "takes yes or no"), ("colour=rde", "Did you mean 'red'")],
)
def test_a_wrong_correction_is_named(folder, cli, correction, message):
    code, _, error = cli("predict", folder, folder / "data.csv", "--correct", correction)
    assert (code, message in error) == (2, True)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"format_version": 99}, "newer recem"), ({"weights_digest": ""}, "damaged"), ({"features": 9}, "does not fit")],
)
def test_a_spoilt_export_is_refused(folder, tmp_path, change, message):
    shutil.copy(folder / "model.safetensors", tmp_path)
    (tmp_path / "model.json").write_text(json.dumps(json.loads((folder / "model.json").read_text()) | change))
    with pytest.raises(recem.InputError, match=message):
        recem.load(tmp_path)


@pytest.mark.parametrize(("backbone", "size"), [("hf-hub:timm/resnet18.a1_in1k", 96), ("facebook/dinov2-small", 42)])
def test_an_export_reproduces_its_test_accuracy_from_real_images(real_data, tmp_path, cli, backbone, size):
    parts = {
        split: pd.read_csv(real_data / f"wbcatt/pbc_attr_v1_{split}.csv").sample(200, random_state=0)
        for split in ("train", "val", "test")
    }
    (tmp_path / "PBC_dataset_normal_DIB").symlink_to(real_data / "wbcatt/PBC_dataset_normal_DIB")
    pd.concat(part.assign(split=split) for split, part in parts.items()).to_csv(tmp_path / "all.csv", index=False)
    parts["test"].to_csv(tmp_path / "test.csv", index=False)
    flags = sets(BRIEF | {"backbone.name": backbone, "backbone.image_size": size, "train.epochs": 10})
    code, output, error = cli(
        "train", "--dataset", "table", "--data", tmp_path / "all.csv", *flags, "--out", tmp_path / "model", "--json"
    )
    assert code == 0, error
    predicted = json.loads(cli("predict", tmp_path / "model", tmp_path / "test.csv", "--json")[1])["predictions"]
    right = np.mean([found["label"] for found in predicted] == parts["test"]["label"])
    assert right == json.loads(output)["test.task_accuracy"] > 0.5
