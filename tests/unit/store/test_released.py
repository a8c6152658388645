"""What earlier releases stored still opens.

`released/version1.zip` was written by commit 0fcbc2c, from `helpers.feature_table(60)`: a study, its export, that
model's predictions, and a checkpoint after two of four epochs. `test_editions.py` covers the next release.

`released/version3.zip` was written by commit 22d3d8b on Python 3.11, from the two scripts that it holds: a study of
a function, the same under a time budget, and a study of patients with its export.
"""

import json
import shutil
import sys

import pandas as pd
import pytest
from functions import run_here
from helpers import ROOT, train
from stores import fill, scored

import recem
from recem.cache.disk import DiskCache
from recem.concept.training.inputs import read_data
from recem.user_code.scripts import load_study


@pytest.fixture
def released(tmp_path, monkeypatch):
    shutil.unpack_archive(ROOT / "tests/released/version1.zip", tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_a_study_reports_exports_and_extends(released, cli):
    before = json.loads((released / "study/report/summary.json").read_text())
    after = json.loads(cli("report", "study", "--json")[1])
    old_command, command = (summary["recommendation"].pop("command") for summary in (before, after))
    assert set(old_command.split()) < set(command.split())  # it now spells out the defaults that have changed
    assert all(after[key] == before[key] for key in ("state", "trials", "recommendation", "damaged", "provenance"))
    assert after["confirmation"]["scores"] == before["confirmation"]["scores"]
    assert cli("export", "study", "--to", "again")[0] == 0
    assert recem.load("again").scores == recem.load("model").scores

    stored = pd.read_parquet("study/trials").set_index("trial_id")
    fixed = {"train.epochs": 4, "realigner.epochs": 2, "model.embedding": 2, "train.lr": 0.05}
    request = {"dataset": "table", "data": "insects.csv", "fixed": fixed, "counts": {"explore": 3}}
    fill("study", scored(lambda settings, split: 0), load_study("sensitivity")[0], **request)
    extended = pd.read_parquet("study/trials").set_index("trial_id")
    assert len(extended) == len(stored) + 1 + 4  # one more point, and a second round of two configurations
    pd.testing.assert_frame_equal(extended.loc[stored.index], stored, check_dtype=False)


def test_an_exported_model_predicts_as_it_did(released):
    found = recem.load("model").predict("insects.csv", {"colour": "red"})
    stored = json.loads((released / "predictions.json").read_text())  # those of the table's first rows
    assert len(found) == 60
    for now, then in zip(found[: len(stored)], stored, strict=True):
        assert (now.label, now.ask_next) == (then["label"], then["ask_next"])
        assert now.concepts == pytest.approx(then["concepts"], abs=1e-5)
        assert now.classes == pytest.approx(then["classes"], abs=1e-5)


def test_training_resumes_from_a_checkpoint(released, monkeypatch):
    checkpoint = [(released / "checkpoint.safetensors").read_bytes()]
    monkeypatch.setattr(DiskCache, "get", lambda _, key: checkpoint.pop() if "-joint" in key else None)
    outcome = train({"model.embedding": 2, "train.epochs": 4}, read_data("table", "insects.csv", {}))
    assert (outcome.facts["resumed_epochs"], outcome.facts["epochs_run"]) == (2, 4)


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
