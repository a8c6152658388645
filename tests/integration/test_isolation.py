"""On real Ray workers too, a stored result belongs to its configuration, seed, code and data alone."""

import math
import os
import random
import signal
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
from functions import FEW, function_study, run_here
from torch.utils.data import DataLoader

import recem

pytestmark = [pytest.mark.ray, pytest.mark.usefixtures("session")]

SCRIPT = """
import functools, os
import numpy as np, torch

model = torch.nn.Linear(1, 1)
torch.nn.init.zeros_(model.weight)
scores = []

def carries(config, trial):
    model.weight.data += 1
    scores.append(model.weight.item())
    return {"val.accuracy": sum(scores), "process": os.getpid()}

@functools.cache
def load():
    with open("loads.log", "a") as log:
        log.write("once ")
    return np.loadtxt("data.txt")

class Data:
    @functools.cached_property
    def rows(self):
        return load()

def caches(config, trial):
    return {"val.accuracy": Data().rows.sum()}
"""


@pytest.fixture
def script(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    exec(SCRIPT, namespace)
    return namespace


def on_ray(train, out, **keywords):
    return run_here(function_study(train=train), out, **FEW | {"address": None} | keywords)


def test_a_reused_worker_starts_each_trial_from_the_first_state(script):
    trials = on_ray(script["carries"], "run", explore=8)
    assert trials["val.accuracy"].tolist() == [1] * 8
    assert trials["process"].nunique() <= 2


def test_a_workers_cache_stays_and_what_it_read_is_checked_on_resuming(script):
    Path("data.txt").write_text("1 2")
    assert on_ray(script["caches"], "run", explore=8)["val.accuracy"].tolist() == [3] * 8
    assert Path("loads.log").read_text().count("once") <= 2
    Path("data.txt").write_text("1 3")
    with pytest.raises(recem.InputError, match=r"ran: data\.txt\."):
        on_ray(script["caches"], "run", explore=9)


def test_a_terminated_worker_and_a_killed_loader_cost_only_an_attempt(tmp_path):
    def is_first(event):
        with suppress(FileExistsError):
            (tmp_path / event).touch(exist_ok=False)
            return True
        return False

    def collate(rows):
        if is_first("killed"):
            os.kill(os.getpid(), signal.SIGKILL)
        return sum(rows)

    def train(config, trial):
        try:
            if is_first("terminated"):
                os.kill(os.getpid(), signal.SIGTERM)
                time.sleep(5)
        except BaseException:
            return {"val.accuracy": 0}
        return {"val.accuracy": sum(DataLoader(range(4), batch_size=2, num_workers=1, collate_fn=collate))}

    trials = on_ray(train, tmp_path / "run")
    assert (trials["val.accuracy"].tolist(), trials["attempts"].sum()) == ([6] * 3, 5)


def test_a_worker_that_keeps_growing_is_replaced(tmp_path):
    def train(config, trial):
        vars(np).setdefault("leaked", []).append(np.ones(150_000_000, np.uint8))
        return {"val.accuracy": 1, "process": os.getpid(), "megabytes": psutil.Process().memory_info().rss / 1e6}

    trials = on_ray(train, tmp_path, explore=10)
    assert (trials["attempts"].max(), trials.groupby("process").size().max()) == (1, 4)
    assert np.ptp(trials["megabytes"]) < 500


def test_two_runs_on_two_workers_give_the_same_trials_and_answer(tmp_path):
    def train(config, trial):
        time.sleep(random.SystemRandom().uniform(0, 0.3))
        return {"val.accuracy": 0.9 - 0.02 * math.log10(config["lr"] / 0.01) ** 2 + random.gauss(0, 0.002)}

    counts = {"explore": 10, "optimize": 6, "confirm": 1, "confirm_seeds": 2}
    first, second = (on_ray(train, tmp_path / out, **counts) for out in ("first", "second"))
    columns = ["trial_id", "lr", "width", "seed", "val.accuracy"]
    assert first[columns].equals(second[columns])
    assert first["node"].nunique() == 2
    assert recem.open_study(tmp_path / "first").recommendation == recem.open_study(tmp_path / "second").recommendation
