"""What earlier releases stored still opens.

`released/version1.zip` was written by commit 0fcbc2c, from `helpers.feature_table(60)`: a study, its export, that
model's predictions, and a checkpoint after two of four epochs.

`released/version2-export.zip` has a model that commit 3f0e39c trained on the digits, with its predictions for one
image. `search/test_old_studies.py` covers that release's studies.

`released/version3.zip` was written by commit 22d3d8b on Python 3.11, from the two scripts that it holds: a study of
a function, the same under a time budget, and a study of patients with its export. Its
`released/version3-finetuned.zip` has a study that fine-tunes with augmentation, and such a model with its predictions.
"""

import json
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest
from functions import run_here
from helpers import ROOT, table, train

import recem
from recem.api.workloads import open_store
from recem.cache.disk import DiskCache
from recem.concept.training.checkpoints import TensorFile
from recem.concept.training.inputs import read_data
from recem.user_code.scripts import load_study


@pytest.fixture
def released(tmp_path, monkeypatch):
    shutil.unpack_archive(ROOT / "tests/released/version1.zip", tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def assert_same_predictions(found, file):
    stored = json.loads(Path(file).read_text())
    for now, then in zip(found[: len(stored)], stored, strict=True):
        assert (now.label, now.ask_next) == (then["label"], then["ask_next"])
        assert now.concepts == pytest.approx(then["concepts"], abs=1e-5)
        assert now.classes == pytest.approx(then["classes"], abs=1e-5)


@pytest.mark.parametrize("archive", sorted(file.name for file in (ROOT / "tests/released").glob("*.zip")))
def test_opening_changes_no_file_and_loses_no_row_or_column(tmp_path, archive, cli):
    shutil.unpack_archive(ROOT / "tests/released" / archive, tmp_path)
    before = {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()}
    for folder in (file.parent for file in tmp_path.rglob("study.json")):
        store = open_store(folder)
        ids = store.trials()["trial_id"]
        for name in {file.parent.name for file in folder.glob("*/*.parquet")}:
            stored = pd.read_parquet(folder / name).sort_values("trial_id", kind="stable", ignore_index=True)
            pd.testing.assert_frame_equal(store.details(name, ids), stored)
        assert json.loads(cli("status", folder, "--json")[1])["damaged"] == []
    for file in tmp_path.rglob("model.json"):
        assert recem.load(file.parent).classes
    assert {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()} == before


def test_a_study_reports_what_it_did(released, cli):
    before = json.loads((released / "study/report/summary.json").read_text())
    after = json.loads(cli("report", "study", "--json")[1])
    old_command, command = (summary["recommendation"].pop("command") for summary in (before, after))
    assert set(old_command.split()) < set(command.split())  # it now spells out the defaults that have changed
    assert all(after[key] == before[key] for key in ("state", "trials", "recommendation", "damaged", "provenance"))
    assert after["confirmation"]["scores"] == before["confirmation"]["scores"]


def test_a_study_exports_the_model_that_it_did(released, cli):
    assert cli("export", "study", "--to", "again")[0] == 0
    assert recem.load("again").scores == recem.load("model").scores
    assert_same_predictions(recem.load("again").predict("insects.csv", {"colour": "red"}), "predictions.json")


def test_a_study_trains_more_trials_under_its_own_command(released, cli):
    stored = pd.read_parquet("study/trials").set_index("trial_id")
    command = open_store("study").study.command[1:]
    code, _, error = cli(*command, "--explore", 3, "--address", "none")
    assert code == 0, error
    extended = pd.read_parquet("study/trials").set_index("trial_id")
    assert {"explore-00002-s0", "confirm2-000-s0", "confirm2-001-s1"} < set(extended.index)
    assert extended["status"].eq("complete").all()
    pd.testing.assert_frame_equal(extended.loc[stored.index], stored, check_dtype=False)


def test_an_exported_model_predicts_as_it_did(released):
    found = recem.load("model").predict("insects.csv", {"colour": "red"})
    assert len(found) == 60
    assert_same_predictions(found, "predictions.json")  # those of the table's first rows


@pytest.mark.parametrize("archive", ["version2-export.zip", "version3-finetuned.zip"])
def test_a_later_export_predicts_as_it_did(tmp_path, archive):
    shutil.unpack_archive(ROOT / "tests/released" / archive, tmp_path)
    assert_same_predictions(
        recem.load(tmp_path / "model").predict([tmp_path / "noise.png"]), tmp_path / "predictions.json"
    )


def test_a_study_with_a_retired_setting_keeps_its_configurations_as_it_grows(tmp_path, monkeypatch, cli):
    shutil.unpack_archive(ROOT / "tests/released/version3-finetuned.zip", tmp_path)
    monkeypatch.chdir(tmp_path)
    old_command = json.loads(Path("tuned/study.json").read_text())["command"][1:]
    assert "backbone.augment_from" in cli(*old_command, "--address", "none")[2]
    code, _, error = cli(*open_store("tuned").study.command[1:], "--seeds", 2, "--address", "none")
    assert code == 0, error
    trials = pd.read_parquet("tuned/trials")
    assert trials["status"].eq("complete").all()
    assert trials.groupby("config_id").size().tolist() == [2, 2]


def test_training_resumes_from_a_checkpoint(released, monkeypatch):
    def losses(checkpoints):
        monkeypatch.setattr(DiskCache, "get", lambda _, key: checkpoints.pop() if "-joint" in key else None)
        outcome = train({"model.embedding": 2, "train.epochs": 4}, read_data("table", "insects.csv", {}))
        assert (outcome.facts["resumed_epochs"], outcome.facts["epochs_run"]) == (2, 4)
        return table(outcome, "epochs").query("stage == 'joint'")["monitor"].tolist()

    content = (released / "checkpoint.safetensors").read_bytes()
    stored = TensorFile.unpack(content, "checkpoint")
    resumed = losses([content])
    assert resumed[:2] == [record["monitor"] for record in stored.notes["records"]]
    assert resumed[2] == pytest.approx(resumed[1], abs=0.01)
    stored.parts["weights"] = {name: 3 * weight for name, weight in stored.parts["weights"].items()}
    assert losses([stored.pack()])[2] != pytest.approx(resumed[2], abs=0.01)  # so its weights are what goes on


@pytest.fixture
def version3(tmp_path, monkeypatch):
    shutil.unpack_archive(ROOT / "tests/released/version3.zip", tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("out", ["tagger", "timed", "patients"])
def test_a_version_3_study_keeps_its_trials_scores_and_direction(version3, out):
    before = json.loads((version3 / out / "report/summary.json").read_text())
    after = recem.open_study(out).summary
    assert (after["state"], after["trials"]["done"]) == (before["state"], before["trials"]["done"])
    assert after["confirmation"]["scores"] == before["confirmation"]["scores"]
    assert all(after["metrics"][name]["direction"] == own["direction"] for name, own in before["metrics"].items())


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="another version of Python counts as changed code")
def test_a_version_3_study_of_a_function_extends(version3, cli):
    assert "Is a lower or a higher" in cli("run", "tagger.py", "--address", "none", "--out", "tagger")[2]
    script = version3 / "tagger.py"
    declared = 'objective=recem.Metric("val.negative_reward", minimize=True)'
    script.write_text(script.read_text().replace('objective="val.negative_reward"', declared))
    stored = pd.read_parquet("tagger/trials").set_index("trial_id")
    extended = run_here(load_study("tagger.py")[0], "tagger", optimize=3).set_index("trial_id")
    assert (extended["phase"] == "optimize").sum() == 3
    assert extended["code"].nunique() == 1
    pd.testing.assert_frame_equal(extended.loc[stored.index], stored, check_dtype=False)


def test_a_version_3_study_of_patients_has_intervals_once_its_command_has_added_the_subjects(version3, cli):
    assert recem.open_study("patients").summary["claims"][0]["difference"]["low"] is None
    trials = run_here(load_study("patients.py")[0], "patients")
    assert len(trials) == 4
    assert recem.open_study("patients").summary["claims"][0]["difference"]["low"] is not None
    assert cli("export", "patients", "--to", "again")[0] == 0
    assert recem.load("again").scores == recem.load("model").scores
