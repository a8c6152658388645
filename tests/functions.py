"""A small study of a function, and a quick way to run any study in this process."""

import numpy as np

from recem import Choice, Log, Study
from recem.api.progress import LineWatcher
from recem.api.workloads import resolve_study
from recem.config.options import RunOptions
from recem.execution.choice import open_executor
from recem.search.driver import run_study
from recem.store.rows import TrialRow

FEW = {"explore": 3, "seeds": 1, "optimize": 0, "confirm": 0}


def bowl(config, trial):
    """Best at a rate of 0.01. The width does nothing."""
    accuracy = 0.9 - 0.05 * (np.log10(config["lr"]) + 2) ** 2 + np.random.default_rng(trial.seed).normal(0, 0.002)
    for epoch in range(4):
        trial.report(epoch, loss=(1 - accuracy) / (epoch + 1))
    return {"val.accuracy": accuracy, "test.accuracy": accuracy - 0.01}


def function_study(**changes):
    fields = {
        "train": bowl,
        "space": {"lr": Log(1e-4, 1), "width": Choice(4, 8)},
        "defaults": {"lr": 0.5, "width": 4},
        "objective": "val.accuracy",
    }
    return Study("bowl", **fields | changes)


def run_here(study, out, **keywords):
    """A study's trials, without the seconds that its report would take."""
    options = RunOptions.from_keywords({"out": out, "address": "none", **keywords}, command=[])
    watcher = LineWatcher(print)
    return run_study(
        resolve_study(study, options, print), watcher, lambda: open_executor(options, "", watcher)
    ).trials()


def row_of(**columns):
    """A row of the trials table, with something in each column that every trial has."""
    usual = {"trial_id": "explore-00000-s0", "config_id": "a", "seed": 0, "phase": "explore", "status": "complete"}
    return TrialRow.of(usual | columns)
