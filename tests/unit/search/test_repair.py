"""Resuming a study whose files are damaged, or whose trials have failed."""

import pandas as pd
import pytest
from functions import FEW, bowl, function_study, run_here
from helpers import BRIEF, status_of, zero_half

from recem import InputError, Study, StudyFailed
from recem.store.store import Store

SEARCH = {"explore": 8, "seeds": 1, "optimize": 0, "confirm": 1, "confirm_seeds": 2}
RESULTS = ["trial_id", "config_id", "seed", "status", "val.accuracy"]


def damaged(cli, out):
    return [file.removeprefix(f"{out}/") for file in status_of(cli, out)["damaged"]]


def needs_a_file(file):
    def train(config, trial):
        if 1e-3 < config["lr"] < 0.1:
            file.read_text()
        return bowl(config, trial)

    return function_study(train=train)


@pytest.mark.parametrize("history", ["", "of an earlier release", "cut short"])
def test_finalists_are_chosen_again_after_failed_trials_have_run(tmp_path, history, monkeypatch):
    study = needs_a_file(tmp_path / "file")
    out = tmp_path / "out"
    first = run_here(study, out, **SEARCH)
    assert first.query("phase == 'explore'")["status"].eq("failed").sum() == 4
    (tmp_path / "file").touch()
    if history:
        with monkeypatch.context() as patched:
            patched.setattr("recem.search.planning.choices.Choices.choose_again", lambda self: False)
            run_here(study, out, retry_failed=True)
    if history == "of an earlier release":
        store = Store.open(out)
        store.manifest.record_round(store.history.rounds[0].replace(basis=None))
        store.save_study()
    trials = run_here(study, out, retry_failed=not history)

    run_here(study, tmp_path / "undisturbed", **SEARCH)
    before, after = Store.open(out).history.rounds
    assert before.configurations != after.configurations
    assert after.configurations == Store.open(tmp_path / "undisturbed").history.rounds[0].configurations
    assert trials.query("round == 2")["seed"].tolist() == [2000, 2001] * 2
    assert run_here(study, out, retry_failed=True).equals(trials)


def test_a_retry_that_fails_again_opens_no_round(tmp_path):
    study = needs_a_file(tmp_path / "file")
    first = run_here(study, tmp_path / "out", **SEARCH)
    assert run_here(study, tmp_path / "out", retry_failed=True)[RESULTS].equals(first[RESULTS])


def test_damage_in_any_phase_and_round_is_named_and_mended(tmp_path, cli):
    study = function_study()
    run_here(study, tmp_path, **SEARCH | {"optimize": 1})
    before = run_here(study, tmp_path, explore=9)
    files = [
        "epochs/confirm1-000-s1.parquet",
        "epochs/explore-00002-s0.parquet",
        "epochs/optimize-00000.parquet",
        "study.json",
        "trials/confirm1-001-s0.parquet",
        "trials/confirm2-001-s0.parquet",
        "trials/explore-00003-s0.parquet",
    ]
    epochs = pd.read_parquet(tmp_path / "epochs")
    for file in files:
        zero_half(tmp_path / file)
    assert damaged(cli, tmp_path) == files
    after = run_here(study, tmp_path)
    assert after[RESULTS].equals(before[RESULTS])
    assert (after["finished"] != before["finished"]).sum() == 6
    assert pd.read_parquet(tmp_path / "epochs").equals(epochs)
    assert damaged(cli, tmp_path) == []


def test_mending_under_a_spent_time_budget_keeps_the_rounds_seeds(tmp_path):
    before = run_here(function_study(), tmp_path, explore=4, seeds=1, optimize=0, confirm=1, budget="1h")
    seeds = Store.open(tmp_path).history.rounds[0].seeds
    assert seeds > 3
    (tmp_path / "clock.json").write_text('{"seconds": 7200}')
    zero_half(tmp_path / "epochs/explore-00001-s0.parquet")
    assert run_here(function_study(), tmp_path)[RESULTS].equals(before[RESULTS])
    assert Store.open(tmp_path).history.rounds[0].seeds == seeds


def test_status_reads_only_the_changed_files_of_a_large_store(tmp_path, cli, monkeypatch):
    monkeypatch.setattr("recem.store.store._QUICK_TO_READ", 2)
    run_here(function_study(), tmp_path, **FEW)
    zero_half(tmp_path / "epochs/explore-00001-s0.parquet")
    read = []
    is_whole = Store._is_whole
    monkeypatch.setattr(Store, "_is_whole", lambda store, file: read.append(file) or is_whole(store, file))
    assert damaged(cli, tmp_path) == read == ["epochs/explore-00001-s0.parquet"]


def test_a_damaged_model_is_not_exported_but_trained_again(tmp_path, cli, monkeypatch):
    monkeypatch.setenv("RECEM_CACHE", str(tmp_path / "cache"))
    study = Study("one", compare={"only": {}}, seeds=1, fixed=BRIEF | {"data.samples": 96})
    out = tmp_path / "out"
    before = run_here(study, out)
    files = [f"{name}/confirm1-000-s0.parquet" for name in ("concepts", "curves", "samples")]
    files.insert(2, "models/confirm1-000-s0.safetensors")
    for file in files:
        zero_half(out / file)
    code, _, error = cli("export", out, "--to", tmp_path / "model")
    assert (code, f"{files[2]} is damaged" in error, (tmp_path / "model").exists()) == (2, True, False)
    assert damaged(cli, out) == files
    assert run_here(study, out)["test.intervention_loss"].equals(before["test.intervention_loss"])
    assert (damaged(cli, out), cli("export", out, "--to", tmp_path / "model")[0]) == ([], 0)


@pytest.mark.parametrize("harm", ["one digit", "emptied", "deleted"])
def test_the_manifest_is_recovered_from_its_copy(tmp_path, cli, harm):
    before = run_here(function_study(), tmp_path, **FEW)
    manifest = tmp_path / "study.json"
    whole = manifest.read_text()
    manifest.write_text(whole.replace('"explore": 3', '"explore": 7') if harm == "one digit" else "")
    if harm == "deleted":
        manifest.unlink()
    assert damaged(cli, tmp_path) == ["study.json"]
    assert run_here(function_study(), tmp_path, **FEW).equals(before)
    assert manifest.read_text() == whole


def test_without_an_intact_manifest_the_message_says_what_is_left(tmp_path):
    run_here(function_study(), tmp_path, **FEW)
    for name in ("study.json", "study-copy.json"):
        zero_half(tmp_path / name)
    with pytest.raises(InputError, match=r"study\.json is damaged.*recem analyze"):
        Store.open(tmp_path)


FAILING = """
import recem

def train(config, trial):
    if config["x"] < config["share"]:
        raise ValueError("too low")
    return {"val.accuracy": config["x"]}

space = {"x": recem.Uniform(0.0, 1.0)}
study = recem.Study("low", train=train, space=space, defaults={"x": 1.0, "share": 0.0}, objective="val.accuracy")
"""


@pytest.mark.parametrize(("share", "code", "words"), [(0.25, 0, "Warning: 2 of 8"), (0.5, 3, "Error: 4 of 8")])
def test_the_exit_status_says_when_many_trials_failed(tmp_path, cli, share, code, words):
    (tmp_path / "low.py").write_text(FAILING)
    counts = ["--explore", 8, "--seeds", 1, "--optimize", 0, "--confirm", 0, "--set", f"share={share}"]
    found, output, error = cli("run", tmp_path / "low.py", "--address", "none", "--out", tmp_path / "out", *counts)
    assert (found, f"{words} trials failed" in error, "ValueError: too low" in error) == (code, True, True)
    assert "Report:" in output


def test_a_requirement_does_not_block_the_retry_of_a_study_without_results(tmp_path):
    file = tmp_path / "file"

    def train(config, trial):
        file.read_text()
        return bowl(config, trial) | {"val.recall": 0.5}

    study, out = function_study(train=train), tmp_path / "out"
    with pytest.raises(StudyFailed, match="add --retry-failed"):
        run_here(study, out, require="val.recall >= 0.4", **FEW)
    file.touch()
    trials = run_here(study, out, require="val.recall >= 0.4", retry_failed=True, **FEW)
    assert trials["status"].tolist() == ["complete"] * 3
    with pytest.raises(InputError, match="Unknown metric in a requirement"):
        run_here(study, out, require="val.recal >= 0.4")


def test_the_report_of_a_mended_study_names_no_damage(tmp_path):
    run_here(function_study(), tmp_path, **SEARCH, budget="1h")
    zero_half(tmp_path / "trials/confirm1-000-s0.parquet")
    assert function_study().run(out=tmp_path, address="none").summary["damaged"] == []
