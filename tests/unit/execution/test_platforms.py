"""Studies on file systems without locks or links, on Windows, and without the machine's GPUs."""

import errno
import fcntl
import json
import os
import socket
import tomllib

import pytest
from functions import FEW, function_study, run_here
from helpers import ROOT
from packaging.requirements import Requirement

from recem import InputError
from recem.files.folder import Folder
from recem.store import lock


def refusing(number):
    def refuse(*arguments, **options):
        raise OSError(number, os.strerror(number))

    return refuse


@pytest.fixture
def quick_beats(monkeypatch):
    monkeypatch.setattr(lock, "_BEAT_SECONDS", 0.1)
    monkeypatch.setattr(lock, "_DEAD_SECONDS", 2)


def assert_one_driver_at_a_time(folder, meanwhile=lambda: None):
    with lock.locked(folder):
        meanwhile()
        with pytest.raises(InputError, match="Another driver"), lock.locked(folder):
            pass


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_study_resumes_a_killed_one_in_a_folder_without_locks_or_links(tmp_path, monkeypatch, quick_beats, number):
    monkeypatch.setattr(fcntl, "flock", refusing(number))
    for call in ("symlink", "link"):
        monkeypatch.setattr(os, call, refusing(errno.EPERM))
    (tmp_path / ".lock").touch()
    (tmp_path / "driver.json").write_text(json.dumps({"owner": "killed", "time": 0}))
    assert len(run_here(function_study(), tmp_path, **FEW)) == 3
    assert (tmp_path / "optuna.log").read_text().count("explore-") == 3
    assert_one_driver_at_a_time(Folder(tmp_path))


def test_a_lock_that_holds_on_one_host_alone_is_not_trusted(tmp_path, monkeypatch, quick_beats):
    monkeypatch.setattr(fcntl, "flock", lambda *arguments: None)
    assert_one_driver_at_a_time(Folder(tmp_path), lambda: monkeypatch.setattr(socket, "gethostname", lambda: "other"))


def test_in_this_process_too_a_trial_without_a_gpu_sees_none(tmp_path, monkeypatch):
    def train(config, trial):
        return {"val.accuracy": len(os.environ["CUDA_VISIBLE_DEVICES"])}

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    trials = run_here(function_study(train=train), tmp_path, gpus_per_worker=0, **FEW)
    assert (trials["val.accuracy"].tolist(), os.environ["CUDA_VISIBLE_DEVICES"]) == ([0] * 3, "0,1")


def test_windows_installs_all_but_deepspeed_and_nothing_installs_an_untested_ray():
    lines = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    needs = {need.name: need for need in map(Requirement, lines)}
    for platform, left_out in {"win32": ["deepspeed"], "linux": [], "darwin": []}.items():
        system = {"sys_platform": platform}
        assert [name for name, need in needs.items() if need.marker and not need.marker.evaluate(system)] == left_out
    assert any(bound.operator == "<" for bound in needs["ray"].specifier)
