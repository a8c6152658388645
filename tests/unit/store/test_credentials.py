import json

import pytest
from functions import FEW, function_study, run_here

from recem.credentials import without_credentials
from recem.store.files import Folder


@pytest.mark.parametrize(
    ("uri", "public"),
    [
        ("s3://id:se/cr%2Fet@lab/run?region=eu", "s3://lab/run?region=eu"),
        ("abfs://box@account.example/run?sv=1&sig=abc", "abfs://box@account.example/run?sv=1"),
        ("gs://lab/run?access_token=abc", "gs://lab/run"),
        ("https://token@host.example/data", "https://host.example/data"),
        ("hdfs://host:8020/runs/a@b", "hdfs://host:8020/runs/a@b"),
        ("runs/a:b@c?key=1", "runs/a:b@c?key=1"),
    ],
)
def test_only_the_secrets_of_a_uri_are_dropped(uri, public):
    assert without_credentials(uri) == public


def test_credentials_reach_the_function_but_not_the_store(tmp_path):
    uri = "db://me:hunter2@lab.example/data"
    study = function_study(train=lambda config, trial: {"val.accuracy": config["source"] == uri}, fixed={"source": ""})
    assert run_here(study, tmp_path, set={"source": uri}, **FEW)["val.accuracy"].tolist() == [1] * 3
    assert not [file for file in tmp_path.rglob("*.*") if b"hunter2" in file.read_bytes()]


def test_credentials_that_an_earlier_release_stored_are_not_packed(tmp_path, cli):
    run_here(function_study(), tmp_path / "old", **FEW)
    stored = json.loads((tmp_path / "old/study.json").read_text())
    stored["command"] = ["recem", "run", "x", "--out", "s3://id:hunter2@lab/run"]
    Folder(tmp_path).write("old/study.json", json.dumps(stored).encode())
    assert cli("pack", tmp_path / "old", "--to", tmp_path / "copy")[0] == 0
    assert "s3://lab/run" in (tmp_path / "copy/report/report.md").read_text()
    assert not [file for file in (tmp_path / "copy").rglob("*.*") if b"hunter2" in file.read_bytes()]
