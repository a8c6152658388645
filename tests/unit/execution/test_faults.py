"""An interrupt, or a fault of the machine, is never stored as a trial's result."""

import errno
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import pytest
from functions import FEW, function_study, run_here
from torch.utils.data import DataLoader

from recem import StudyFailed
from recem.execution.ray.worker.memory import MemoryGrowth
from recem.store.store import Store

SWALLOWS = """
import os, signal, time
import recem

def train(config, trial):
    try:
        if os.listdir("run/trials"):
            os.kill(os.getpid(), signal.SIGTERM)
            time.sleep(5)
    except KeyboardInterrupt:
        pass
    return {"val.loss": 1}

recem.run(recem.Study("cut", train=train, space={"x": recem.Log(1, 2)}, defaults={"x": 1.5}, objective="val.loss"))
"""


def test_sigterm_ends_the_command_although_the_function_swallows_it(tmp_path):
    (tmp_path / "cut.py").write_text(SWALLOWS)
    command = [sys.executable, "cut.py", "--address", "none", "--out", "run"]
    ended = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (ended.returncode, len(Store.open(tmp_path / "run").trials())) == (128 + signal.SIGTERM, 1)
    assert "To resume" in ended.stderr


@pytest.mark.parametrize("way", ["returns", "raises another error", "has its own handler", "reports on"])
def test_ctrl_c_stores_no_row_whatever_the_function_does(tmp_path, way):
    def train(config, trial):
        if any((tmp_path / "trials").iterdir()):
            if way == "has its own handler":
                signal.signal(signal.SIGINT, lambda number, frame: None)
            with suppress(KeyboardInterrupt):
                signal.raise_signal(signal.SIGINT)
            if way == "raises another error":
                raise RuntimeError("cut short")
            while way == "reports on":
                trial.report(0, loss=1)
        return {"val.accuracy": 1}

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            run_here(function_study(train=train), tmp_path, **FEW)
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, handler)
    assert Store.open(tmp_path).trials()["status"].tolist() == ["complete"]


def test_a_pool_that_ends_its_own_workers_is_no_interrupt(tmp_path):
    def train(config, trial):
        signal.signal(signal.SIGTERM, lambda number, frame: os._exit(0))
        with multiprocessing.get_context("fork").Pool(1) as pool:
            pool.apply(time.sleep, [0])
            pool.apply_async(time.sleep, [9])
        return {"val.accuracy": 1}

    assert len(run_here(function_study(train=train), tmp_path, **FEW)) == 3


def kill_loader():
    list(DataLoader(range(2), num_workers=1, collate_fn=lambda rows: os.kill(os.getpid(), signal.SIGKILL)))


def kill_program():
    try:
        subprocess.run("kill -9 $$", shell=True, check=True)
    except subprocess.CalledProcessError as error:
        raise RuntimeError("training failed") from error


def fill_disk():
    raise OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.parametrize("fault", [kill_loader, kill_program, fill_disk])
def test_a_machines_fault_is_retried(tmp_path, fault):
    def train(config, trial):
        if not (tmp_path / "once").exists():
            (tmp_path / "once").touch()
            fault()
        return {"val.accuracy": 1}

    trials = run_here(function_study(train=train), tmp_path / "out", **FEW)
    assert (set(trials["status"]), trials["attempts"].tolist()) == ({"complete"}, [2, 1, 1])


def test_a_disk_that_stays_full_stops_the_study_without_a_row(tmp_path):
    with pytest.raises(StudyFailed, match=r"The disk has failed trial .* No space left"):
        run_here(function_study(train=lambda config, trial: fill_disk()), tmp_path, **FEW)
    assert Store.open(tmp_path).trials().empty


@pytest.mark.parametrize(
    ("megabytes", "replaced_after"),
    [
        ([700, 750, 800, 850, 900, 950, 1000, 1050], 8),
        ([700, 3000, 3000, 3100, 3050], None),  # data that is loaded once
        ([8000, 8300, 8600, 8900], None),
    ],
)
def test_only_steady_growth_is_a_leak(megabytes, replaced_after):
    growth = MemoryGrowth()
    leaks = [trial for trial, size in enumerate(megabytes, start=1) if growth.is_leaking(size * 1e6)]
    assert next(iter(leaks), None) == replaced_after
