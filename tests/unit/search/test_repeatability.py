"""A study and its seed decide its trials and its answer, whichever trial finishes first."""

import random
from contextlib import nullcontext, suppress
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from functions import function_study

import recem
from recem.api.progress import LineWatcher
from recem.api.workloads import resolve_study
from recem.config.options import RunOptions
from recem.search.driver import run_study
from recem.search.protocols import Slot, TrialContext
from recem.search.trials import TrialResult
from recem.store.store import Store


class Stopped(Exception):
    pass


def run_in_any_order(study, out, luck, slots=3, most=None, **keywords):
    """The trials under way end in a random order. After ``most`` of them the study is stopped."""

    def run(coordinator, workload):
        rng = random.Random(luck)
        runner = workload.runner(coordinator.store.manifest)
        context = TrialContext(Slot("cpu"), None, lambda report: None)
        coordinator.slots = slots
        running = []
        while running or not coordinator.exhausted:
            while len(running) < 2 * slots and (spec := coordinator.ask()):
                running.append(spec)
            if len(coordinator.plan.finished) == most:
                raise Stopped
            spec = running.pop(rng.randrange(len(running)))
            coordinator.tell(TrialResult(spec, runner.run(spec, None, context)))

    executor = SimpleNamespace(prepare=lambda needs: None, run=run)
    resolved = resolve_study(study, RunOptions.from_keywords({"out": out, **keywords}, []), print)
    with suppress(Stopped):
        run_study(resolved, LineWatcher(print), lambda: nullcontext(executor))
    return Store.open(out).trials().drop(columns=["seconds", "finished"])


def noisy(config, trial):
    noise = np.random.default_rng(trial.seed).normal(0, 0.03)
    accuracy = 0.8 - 0.02 * (np.log10(config["lr"]) + 2) ** 2 + noise
    for epoch in range(8):
        trial.report(epoch, val_accuracy=accuracy)
    return {"val.accuracy": accuracy, "val.recall": 0.9 - 0.01 * np.log10(config["lr"]) + noise / 10}


@pytest.mark.parametrize(
    "keywords",
    [
        {"explore": 8, "seeds": 1, "optimize": 12, "prune": True},
        {"goal": "tune", "budget": "240steps"},
        {"explore": 16, "budget": "56trials", "require": "val.recall >= defaults - 0.01"},
    ],
)
def test_neither_the_order_of_finishing_nor_a_stop_changes_a_study(tmp_path, keywords):
    study = function_study(train=noisy, confirm=1, steps=8)
    first = run_in_any_order(study, tmp_path / "first", luck=1, **keywords)
    searched = (first["phase"] != "confirm").sum()
    run_in_any_order(study, tmp_path / "second", luck=2, most=searched - 4, **keywords)
    second = run_in_any_order(study, tmp_path / "second", luck=3, **keywords)
    pd.testing.assert_frame_equal(first, second)
    assert (first["phase"] == "optimize").sum() >= 3
    assert (first["status"] == "pruned").any() == ("prune" in keywords or "goal" in keywords)
    assert recem.open_study(tmp_path / "first").recommendation == recem.open_study(tmp_path / "second").recommendation
