import json
import os
import shutil

import pandas as pd
import pytest
from functions import FEW, function_study, run_here
from helpers import ROOT

from recem import InputError, open_study
from recem.files.credentials import command_without_secrets, without_credentials, without_secrets
from recem.files.folder import Folder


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


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("headers: {'Authorization': 'Bearer abc.def'}", "headers: {'Authorization': 'Bearer <hidden>'}"),
        ("Authorization: Basic dXNlcjpwYXNz", "Authorization: Basic <hidden>"),
        ("RuntimeError: login(user=me, password=swordfish)", "RuntimeError: login(user=me, password=<hidden>)"),
        ("['train', '--hf-token', 'abcdef', '--lr']", "['train', '--hf-token', '<hidden>', '--lr']"),
        ("Invalid API key: k3y-0123456789, sorry", "Invalid API key: <hidden>, sorry"),
        (f"who is hf_{'a' * 30}?", "who is <hidden>?"),
        ("KeyError: 'weight'; missing key: bias", None),
        ("{'max_tokens': 512, 'pad_token': '[PAD]', 'tokenizer': 'bert', 'use_auth_token': True}", None),
    ],
)
def test_only_the_secrets_in_a_text_are_hidden(text, shown):
    assert without_secrets(text) == (shown or text)


def test_a_printed_command_has_no_secret_wherever_it_recurs():
    words = ["--set", "api_key=ab cd-ef", "--set", "note=with ab cd-ef", "--set", "sort_key=loss"]
    shown = ["--set", "api_key=<hidden>", "--set", "note=with <hidden>", "--set", "sort_key=loss"]
    assert command_without_secrets(words) == shown


def leaks(folder):
    files = [file for file in folder.rglob("*") if file.is_file()]
    contents = {f: pd.read_parquet(f).to_csv().encode() if f.suffix == ".parquet" else f.read_bytes() for f in files}
    return [file.name for file, content in contents.items() if b"FAKE" in content]


def test_secrets_reach_the_function_but_no_report_copy_or_message(tmp_path, cli, capsys, monkeypatch):
    def train(config, trial):
        assert (config["api_key"], config["client"]["password"]) == ("FAKE-KEY-1111", "FAKE-2222")
        if config["lr"] > 0.1:
            raise RuntimeError(f"401 for {config['api_key']} and {os.environ['HUB_TOKEN']}: Bearer FAKE-TOKEN-0000")
        return {"val.accuracy": config["lr"]}

    monkeypatch.setenv("HUB_TOKEN", "FAKE-3333")
    fixed = {"api_key": "", "client": {"password": "FAKE-2222"}, "url": "host/FAKE-KEY-1111/v1", "pad_token": "[PAD]"}
    study = function_study(train=train, fixed=fixed, explore=6, optimize=0, confirm=1, seeds=1)
    results = study.run(out=tmp_path / "run", address="none", set=["api_key=FAKE-KEY-1111"])
    assert set(results.trials["status"]) == {"complete", "failed"}
    printed = [str(results), *capsys.readouterr(), *cli("status", tmp_path / "run")[1:]]
    printed += cli("pack", tmp_path / "run", "--to", tmp_path / "copy")[1:]
    with pytest.raises(InputError, match="api_key was <hidden>") as refusal:
        run_here(study, tmp_path / "run", set=["api_key=FAKE-KEY-4444"])
    assert not [text for text in (*printed, str(refusal.value)) if "FAKE" in text]
    assert not leaks(tmp_path / "copy") + leaks(tmp_path / "run/report")
    assert "[PAD]" in str(results)
    carried = run_here(study, tmp_path / "next", from_=tmp_path / "copy", set=["api_key=FAKE-KEY-1111"], confirm=0)
    assert carried.query("status == 'complete'")["finished"].isin(results.trials["finished"]).all()


def test_the_secrets_that_the_last_release_stored_are_not_packed(tmp_path, cli):
    shutil.unpack_archive(ROOT / "tests/released/version3.zip", tmp_path)
    assert leaks(tmp_path / "tagger")
    assert cli("pack", tmp_path / "tagger", "--to", tmp_path / "copy")[0] == 0
    assert not leaks(tmp_path / "copy")


def test_searched_secrets_are_told_apart_and_the_recommendation_has_the_true_one(tmp_path):
    def train(config, trial):
        return {"val.accuracy": 0.5 + 0.4 * config["header"].endswith("2") + trial.seed % 7 / 1000}

    compare = {"first": {"header": "token=FAKE-0001"}, "second": {"header": "token=FAKE-0002"}}
    run_here(function_study(train=train, compare=compare), tmp_path)
    results = open_study(tmp_path)
    assert set(results.trials["header"]) == {"token=<hidden 1>", "token=<hidden 2>"}
    assert results.recommendation["header"] == "token=FAKE-0002"
    assert "FAKE" not in str(results)
