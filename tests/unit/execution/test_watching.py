"""Running trials: what is shown of them, and what happens to one that falls silent."""

import json
import time
from contextlib import closing
from datetime import timedelta
from functools import partial
from types import SimpleNamespace

import pytest
from functions import FEW, bowl, function_study, row_of, run_here
from helpers import finish, make_trial, scalars, start, wait_for

from recem import InputError
from recem.api.progress import progress_line, trial_lines
from recem.cli.process import Screen
from recem.config.budget import parse_timeout
from recem.execution.monitoring.activity import Activity
from recem.records import Report
from recem.store.progress import Tally
from recem.store.store import Store


@pytest.fixture
def watched():
    """One trial has ended that was never silent for more than 5 s."""
    found = SimpleNamespace(now=0.0, said=[])
    found.activity = Activity(None, found.said.append, lambda: found.now)
    found.activity.start("peer")
    found.now = 5
    found.activity.end("peer", is_complete=True)
    found.activity.start("slow").node = "w1"
    return found


def test_a_trial_that_is_silent_far_beyond_its_peers_is_named_once(watched, tmp_path):
    watched.now += 45
    assert (watched.activity.check(), watched.said) == ([], [])
    watched.now += 10
    assert watched.activity.check() == watched.activity.check() == []
    (warning,) = watched.said
    assert "trial slow on w1 has been silent for 55 s, where 5 s is usual" in warning
    assert trial_lines(watched.activity.snapshot()) == ["  slow on w1: starting; silent for 55 s, and may hang"]

    run_here(function_study(), tmp_path, **FEW)
    tally = Tally(Store.open(tmp_path).manifest, [])
    tally.add(row_of(status="pruned", seconds=9.5))
    assert "19 s left" in progress_line(tally.summary(1))
    assert "left" not in progress_line(tally.summary(1, watched.activity.snapshot()))


def test_the_time_left_is_not_judged_by_trials_that_came_from_the_cache(tmp_path):
    run_here(function_study(), tmp_path, **FEW)
    manifest = Store.open(tmp_path).manifest
    manifest.record_counts(manifest.counts.replace(explore=23))
    tally = Tally(manifest, [])
    left = sum(manifest.planned().values()) - 10
    for _ in range(10):
        tally.add(row_of(seconds=1.0, cached_stages=1))
    assert f"at least {left} s left" in progress_line(tally.summary(1))

    tally.add(row_of(seconds=30.0, cached_stages=0))
    assert tally.summary(1)["seconds_left"] == (left - 1) * 30
    assert "about" in progress_line(tally.summary(1))

    # Trials that share a stage with an earlier one are part of the study's usual mix.
    tally.add(row_of(seconds=2.0, cached_stages=1))
    assert tally.summary(1)["seconds_left"] == (left - 2) * 16


def test_the_timeout_counts_from_the_last_progress(watched):
    watched.activity.timeout = 20
    for epoch in range(10):
        watched.now += 19
        assert watched.activity.check() == []
        watched.activity.advance("slow", Report("joint", epoch, {"lr": 0.1, "loss": 2.0}))
    watched.now += 21
    assert watched.activity.check() == ["slow"]
    assert trial_lines(watched.activity.snapshot()) == ["  slow on w1: joint, epoch 9, loss 2, lr 0.1; silent for 21 s"]


def test_in_this_process_a_hung_trial_is_ended_retried_and_stored(tmp_path, monkeypatch):
    calls, hangs = tmp_path / "calls", tmp_path / "hangs"
    calls.mkdir()
    hangs.mkdir()
    # Only a trial that hangs moves the clock, so a slow machine times nothing out.
    monkeypatch.setattr("recem.execution.local.Activity", partial(Activity, clock=lambda: 2 * len([*hangs.iterdir()])))

    def train(config, trial):
        call = len([*calls.iterdir()]) + 1  # a variable would be put back after each trial
        (calls / str(call)).touch()
        if call in (1, 3, 4):
            try:
                (hangs / str(call)).touch()
                time.sleep(600)
            except Exception:
                time.sleep(600)
        return bowl(config, trial)

    trials = run_here(function_study(train=train), tmp_path / "study", timeout="1s", **FEW)
    assert trials[["status", "attempts"]].to_numpy().tolist() == [["complete", 2], ["failed", 2], ["complete", 1]]
    assert "no progress for 1 s (--timeout). That ended 2 attempts." in trials["error"][1]


def test_a_terminal_shows_the_running_trials_under_its_bar(watched, tmp_path, capsys, monkeypatch):
    run_here(function_study(), tmp_path, **FEW)
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    watched.activity.advance("slow", Report("joint", 3, {"[bold]loss": 2.0}))
    with closing(Screen()) as screen:
        assert screen.with_bar
        screen.progress(Tally(Store.open(tmp_path).manifest, []).summary(1, watched.activity.snapshot()))
    assert "slow on w1: joint, epoch 3, [bold]loss 2" in capsys.readouterr().out


def test_a_timeout_needs_its_unit():
    assert parse_timeout("1h 30m") == parse_timeout(timedelta(minutes=90)) == 5400
    for wrong in (30, "0s", "-5m", "10trials", "soon"):
        with pytest.raises(InputError, match="--timeout takes a time"):
            parse_timeout(wrong)


def test_status_and_tensorboard_follow_a_trial_in_this_process(tmp_path):
    def running():
        status = json.loads(finish(start("status", tmp_path, "--json")))
        return [trial for trial in status["running_trials"] if trial["epoch"]]

    def train(config, trial):
        trial.report(6, loss=0.5)
        trial.report(7, loss=0.25, **{"test.accuracy": 1})
        assert wait_for(running, timeout=60)[0]["values"] == {"loss": 0.25}
        assert "training, epoch 7, loss 0.25" in finish(start("status", tmp_path))
        assert scalars(tmp_path / "tensorboard/explore-00000-s0") == {"loss": {6: 0.5, 7: 0.25}}
        return {"val.accuracy": 1}

    assert run_here(function_study(train=train), tmp_path, **FEW | {"explore": 1})["error"].isna().all()
    assert running() == []


def test_every_stage_of_a_concept_model_reports_its_epochs_and_steps():
    trial = make_trial()
    reports = []
    steps = []
    trial.context.on_report = reports.append
    trial.context.on_step = lambda: steps.append(None)
    trial.run()
    epochs = [("joint", None), ("joint", 1), ("joint", 2), ("realigner", None), ("realigner", 1), ("evaluation", None)]
    assert [(report.stage, report.epoch) for report in reports] == epochs
    assert reports[1].values["val_loss"] == trial.context.history[0]["monitor"]
    assert len(steps) > 2 * 4


def test_a_report_of_many_values_fits_on_one_line():
    report = Report("joint", 3, dict.fromkeys([*"abcdefgh", "val_loss"], 0.5))
    assert str(report) == "joint, epoch 3, val_loss 0.5, a 0.5, b 0.5"
