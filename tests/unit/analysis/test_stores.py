"""`recem analyze` on the stores that Optuna and MLflow leave on disk."""

import hashlib
import json
import sqlite3
import sys
from contextlib import closing

import numpy as np
import optuna
import pytest
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend

import recem
from recem import Choice, InputError, Log, Uniform
from recem.analysis.external.table import Flags, read_trials


def state_of(folder):
    return {path: path.is_file() and hashlib.sha256(path.read_bytes()).digest() for path in folder.rglob("*")}


def reward(trial):
    """It is to be maximized, although its name is a loss's."""
    lr = trial.suggest_float("lr", 1e-5, 1e-1, log=True)
    trial.suggest_int("width", 16, 1024, step=16)
    is_normed = trial.suggest_categorical("norm", [None, True])
    score = 5 - (np.log10(lr) + 3) ** 2 + (is_normed is None)
    for step in range(3):
        trial.report(score - 2 + step, step)
        if trial.number == 3:
            raise optuna.TrialPruned
    return np.nan if trial.number == 4 else score


def searched(storage=None, name="first", trials=32):
    sampler = optuna.samplers.RandomSampler(seed=0)
    study = optuna.create_study(storage=storage, study_name=name, direction="maximize", sampler=sampler)
    study.optimize(reward, trials)
    return study


def test_a_database_needs_no_flag_and_is_not_changed(cli, tmp_path, monkeypatch):
    store = tmp_path / "a store?"
    store.mkdir()
    searched(f"sqlite:///{tmp_path}/optuna.db").ask()
    (tmp_path / "optuna.db").rename(store / "optuna.db")
    before = state_of(store)
    monkeypatch.chdir(tmp_path)
    code, output, _ = cli("analyze", store / "optuna.db", "--json")
    summary = json.loads(output)
    assert (code, state_of(store)) == (0, before)
    counts = {"rows": 33, "trials": 33, "scored": 30, "failed": 1, "unfinished": 2}
    assert summary["source"] == {"kind": "Optuna database", **counts, "compared_at": None}
    assert summary["metrics"]["value"]["direction"] == "maximize"
    assert summary["metrics"]["value"]["effects"]["lr"]["best"] == pytest.approx(1e-3, rel=0.3)
    assert all(point["width"] % 16 == 0 and point["norm"] is None for point in summary["next_trials"])
    page = (tmp_path / "runs/analysis-optuna/report.md").read_text()
    assert "The Optuna database has 33 trials: 30 with a score, 1 failed and 2 stopped" in page[:500]


def test_a_journal_a_database_and_a_study_in_python_are_read_alike(tmp_path):
    study = searched()
    searched(JournalStorage(JournalFileBackend(str(tmp_path / "journal"))))
    searched(f"sqlite:///{tmp_path}/db")
    read = [read_trials(source, [], [], []) for source in (study, tmp_path / "journal", f"sqlite:///{tmp_path}/db")]
    assert len({trials.fingerprint for trials in read}) == 1
    assert read[0].space == {"lr": Log(1e-5, 0.1), "width": Uniform(16, 1024), "norm": Choice("None", "True")}
    results = recem.analyze(study)
    assert results.recommendation["norm"] is None
    assert results.epochs.query("row == 1")["value"].tolist() == list(study.trials[0].intermediate_values.values())


def test_a_declared_range_is_not_taken_where_no_trial_finished():
    def objective(trial):
        if (x := trial.suggest_float("x", 0, 1)) > 0.5:
            raise optuna.TrialPruned
        return x

    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed=0))
    study.optimize(objective, 80)
    span = read_trials(study, [], [], []).space["x"]
    assert (span.low, span.high) == (0, pytest.approx(max(trial.value or 0 for trial in study.trials)))


def test_one_of_several_studies_is_chosen_by_name(tmp_path):
    for name, trials in (("first", 3), ("second", 7)):
        searched(f"sqlite:///{tmp_path}/db", name, trials)
    with pytest.raises(InputError, match=r"holds 2 studies\. Choose one with --study: first, second"):
        read_trials(tmp_path / "db", [], [], [])
    with pytest.raises(InputError, match="Did you mean 'second'"):
        read_trials(tmp_path / "db", [], [], [], flags=Flags(study="secnod"))
    assert read_trials(tmp_path / "db", [], [], [], flags=Flags(study="second")).counts["trials"] == 7


@pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")
def test_each_objective_has_its_own_direction_and_a_flag_against_it_is_doubted():
    study = optuna.create_study(directions=["minimize", "maximize"])
    study.set_metric_names(["height", "error"])
    study.optimize(lambda trial: [trial.suggest_float("x", 1, 2)] * 2, 5)
    read = read_trials(study, [], [], [])
    assert ({name: metric.minimize for name, metric in read.declared.items()}, read.doubts) == (
        {"height": True, "error": False},
        [],
    )
    assert "The search minimized height" in read_trials(study, ["height"], [], [], flags=Flags(maximize=True)).doubts[0]


def test_what_is_no_store_is_refused_by_name(tmp_path):
    with closing(sqlite3.connect(tmp_path / "other.db")) as database:
        database.execute("create table notes (text)")
    (tmp_path / "cut.db").write_bytes((tmp_path / "other.db").read_bytes()[:200])
    (tmp_path / "journal.log").write_text('{"op_code":0,\n{"op_code":1}\n')
    (tmp_path / "folder").mkdir()
    for source, message in {
        tmp_path / "other.db": "neither Optuna's nor MLflow's",
        tmp_path / "cut.db": "cannot be read as a database",
        tmp_path / "journal.log": "damaged Optuna journal",
        tmp_path / "folder": "no folder of Ray Tune's or MLflow's",
        "postgresql://host/db": "Only local files",
    }.items():
        with pytest.raises(InputError, match=message):
            recem.analyze(source)


def log_to_mlflow(uri):
    from mlflow import MlflowClient

    client = MlflowClient(uri)
    experiment = client.create_experiment("sweep")
    parent = client.create_run(experiment).info.run_id
    client.log_metric(parent, "accuracy", 0.99)
    client.set_terminated(parent)
    for number, lr in enumerate(np.geomspace(1e-5, 0.1, 16)):
        run = client.create_run(experiment, tags={"mlflow.parentRunId": parent}).info.run_id
        client.log_param(run, "lr", lr)
        for step in (2, 0, 1):
            client.log_metric(run, "accuracy", 0.7 + 0.1 * step - 0.02 * (np.log10(lr) + 3) ** 2, step=step)
        client.set_terminated(run, {1: "FAILED", 2: "KILLED"}.get(number, "FINISHED"))
    client.delete_run(run)


@pytest.mark.parametrize("kind", ["folder", "database"])
def test_mlflows_stores_are_read_and_not_changed(tmp_path, monkeypatch, kind):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    with monkeypatch.context() as writing:
        writing.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
        log_to_mlflow((tmp_path / "store").as_uri() if kind == "folder" else f"sqlite:///{tmp_path}/store")
    for trash in tmp_path.glob("store/.trash"):
        trash.rmdir()
    before = state_of(tmp_path)
    results = recem.analyze("store")
    assert state_of(tmp_path) == before
    counts = {"rows": 16, "trials": 15, "scored": 13, "failed": 1, "unfinished": 1}
    assert results.summary["source"] == {"kind": f"MLflow {kind}", **counts, "compared_at": None}
    assert results.recommendation["lr"] == pytest.approx(1e-3, rel=0.4)
    assert results.trials["accuracy"].max() == pytest.approx(0.9, abs=0.002)
    assert set(results.epochs["epoch"]) == {0, 1, 2}
    for experiment in tmp_path.glob("store/[1-9]*"):
        assert read_trials(experiment, ["accuracy"], [], []).counts == counts


def test_without_mlflow_its_store_says_what_to_install(tmp_path, monkeypatch):
    (tmp_path / "0").mkdir()
    (tmp_path / "0/meta.yaml").touch()
    monkeypatch.setitem(sys.modules, "mlflow", None)
    with pytest.raises(InputError, match="pip install mlflow-skinny"):
        recem.analyze(tmp_path)
