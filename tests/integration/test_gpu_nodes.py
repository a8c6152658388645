"""Studies on real Ray nodes that declare GPUs which do not exist."""

import pandas as pd
import pytest
import torch
from helpers import TINY, finish, start

pytestmark = [pytest.mark.ray, pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")]
ONE_TRIAL = "import recem\nstudy = recem.Study('one', seeds=1, compare={'only': {}})\n"
# A node that joins after the checks meets only its workers' own.
UNCHECKED = "import recem.execution.ray.executor\nrecem.execution.ray.executor.survey = lambda *_: 'fp32'\n"
GPUS_ARE_BUSY = """
import threading
import ray
from recem.execution.ray import executor
from recem.execution.ray.cluster import survey

check, survey.BUSY_SECONDS = survey.survey, 2

def while_busy(*arguments):
    held = ray.util.placement_group([{"GPU": 2}])
    ray.get(held.ready())
    threading.Timer(20, ray.util.remove_placement_group, [held]).start()
    return check(*arguments)

executor.survey = while_busy
"""
# On the first node the workers leave their GPU alone, and so pass for having one that works.
ONE_GPU_SEEMS_TO_WORK = """
import sys, time
from pathlib import Path
import ray
import recem
from recem.execution.ray import executor
from recem.execution.ray.driver import tuning
from recem.execution.ray.worker import trainable

class Trial(trainable.RecemTrial):
    def setup(self, config):
        super().setup(config)
        self.worker._checks_gpu = self.worker.grant().node != "{node}"

def train(config, trial):
    while not Path("go on").exists():
        time.sleep(0.1)
    if trial.seed == 1000 or hasattr(sys, "is_poisoned"):  # as after a device-side assertion
        sys.is_poisoned = True
        raise RuntimeError("CUDA error")
    time.sleep(1)
    return dict(accuracy=1)

executor.survey = lambda roster, notify: roster.refresh()
tuning.RecemTrial = Trial
ray.cloudpickle.register_pickle_by_value(sys.modules[__name__])
study = recem.Study("late", train=train, objective="accuracy", seeds=4, compare=dict(only=dict()))
"""
HUNGRY = """
import os
import ray
import recem

def train(config, trial):
    share = ray.util.get_current_placement_group().bundle_specs[0].get("GPU", 0)
    if share and share < {1000: 0.5, 1001: 2}.get(trial.seed, 0):
        raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB")
    return {"accuracy": 1, "val.share": share, "val.sees_gpus": float(os.environ.get("CUDA_VISIBLE_DEVICES") != "")}

study = recem.Study("hungry", train=train, objective="accuracy", seeds=3, compare={"only": {}})
"""


@pytest.fixture(scope="module")
def cluster():
    from ray.cluster_utils import Cluster

    nodes = Cluster()
    try:
        nodes.add_node(num_cpus=0)
        nodes.add_node(num_cpus=2, num_gpus=2)
        yield nodes
    finally:
        nodes.shutdown()


def study(cluster, folder, *flags, preamble="", fixed=TINY):
    (folder / "one.py").write_text(preamble + ONE_TRIAL)
    return start("run", folder / "one.py", "--address", cluster.address, "--out", folder / "out", *fixed, *flags)


def stored_trials(folder):
    return list(folder.glob("out/trials/*.parquet"))


def test_an_unusable_gpu_is_refused_before_any_trial(cluster, tmp_path):
    output = finish(study(cluster, tmp_path), 2)
    assert all(words in output for words in ("on node", "(127.0.0.1)", "Driver:", f"torch {torch.__version__}"))
    assert not (tmp_path / "out/study.json").exists()

    finish(study(cluster, tmp_path, "--gpus-per-worker", 0))
    assert pd.read_parquet(tmp_path / "out/trials")["hardware"].str.contains("CPU").tolist() == [True]


def test_a_worker_never_falls_back_to_its_cpu(cluster, tmp_path):
    output = finish(study(cluster, tmp_path, preamble=UNCHECKED), 2)
    assert "torch cannot use cuda:0" in output
    assert not stored_trials(tmp_path)


def test_a_late_node_whose_gpu_is_unusable_is_named_and_a_poisoned_worker_is_replaced(cluster, tmp_path):
    (tmp_path / "late.py").write_text(ONE_GPU_SEEMS_TO_WORK.format(node=next(iter(cluster.worker_nodes)).node_id))
    flags = ["--address", cluster.address, "--out", tmp_path / "out"]
    driver = start("run", tmp_path / "late.py", *flags, cwd=tmp_path)
    assert next(line for line in driver.stdout if "Trials run 2 at a time" in line)
    node = cluster.add_node(num_cpus=1, num_gpus=1, wait=False)
    try:
        warning = next(line for line in driver.stdout if "is not used" in line)
        (tmp_path / "go on").touch()
        finish(driver)
    finally:
        cluster.remove_node(node)
    assert "Ray grants a GPU there, but torch cannot use cuda:0" in warning
    trials = pd.read_parquet(tmp_path / "out/trials")
    assert trials[["status", "attempts"]].to_numpy().tolist() == [["failed", 1]] + [["complete", 1]] * 3
    assert not trials["node"].str.endswith(node.node_id[:6]).any()


def test_the_ranks_on_a_node_see_each_others_gpus(cluster, tmp_path):
    output = finish(study(cluster, tmp_path, "--workers-per-trial", 2, preamble=UNCHECKED), 2)
    assert "CUDA_VISIBLE_DEVICES: 0,1\n" in output
    assert not stored_trials(tmp_path)


def test_the_check_of_a_busy_node_says_why_it_waits(cluster, tmp_path):
    output = finish(study(cluster, tmp_path, preamble=GPUS_ARE_BUSY), 2)
    assert output.index("probably all busy. Waiting for a free one.") < output.index("torch cannot use")


def hungry_trials(cluster, folder, gpus):
    (folder / "hungry.py").write_text(HUNGRY)
    flags = ["--address", cluster.address, "--out", folder / "out", "--gpus-per-worker", gpus]
    finish(start("run", folder / "hungry.py", *flags))
    return pd.read_parquet(folder / "out/trials").sort_values("seed")


def test_a_trial_that_runs_out_of_memory_gets_more_of_its_gpu_until_it_has_all(cluster, tmp_path):
    trials = hungry_trials(cluster, tmp_path, gpus=0.25)
    assert trials[["status", "attempts"]].to_numpy().tolist() == [["complete", 2], ["failed", 3], ["complete", 1]]
    assert trials["val.share"].dropna().tolist() == [0.5, 0.25]
    assert "out of memory" in trials["error"].iloc[1]


def test_a_trial_without_a_gpu_sees_none(cluster, tmp_path):
    assert hungry_trials(cluster, tmp_path, gpus=0)["val.sees_gpus"].tolist() == [0] * 3
