"""What earlier releases stored still opens.

`released/version1.zip` was written by commit 0fcbc2c, from `helpers.feature_table(60)`: a study, its export, that
model's predictions, and a checkpoint after two of four epochs. `test_editions.py` covers the next release.
"""

import json
import shutil

import pandas as pd
import pytest
from helpers import ROOT, train
from stores import fill, scored

import recem
from recem.cache import DiskCache
from recem.training.inputs import read_data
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
