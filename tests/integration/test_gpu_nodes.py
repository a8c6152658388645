"""Studies on real Ray nodes that declare GPUs which do not exist."""

import pandas as pd
import pytest
import torch
from helpers import TINY, finish, start

from recem.runtime.devices import fast_precision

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
MAY_GROW = (
    "import recem.execution.ray.cluster.nodes\nrecem.execution.ray.cluster.nodes.potential = lambda: [{'CPU': 3}]\n"
)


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


def test_with_no_worker_up_the_first_one_decides_the_precision(cluster, tmp_path):
    fast = fast_precision(gpu=False) == "bf16"
    # In the driver alone.
    other = "fp32" if fast else "bf16"
    another_cpu = f"from recem.runtime import machine\nmachine.cpu_precision = lambda: '{other}'\n"
    flags = ["--cpus-per-worker", 3, "--set", "data.samples=96", "--set", "metrics.representation=never"]
    driver = study(cluster, tmp_path, *flags, preamble=MAY_GROW + another_cpu, fixed=[])
    assert next(line for line in driver.stdout if "is up yet. Waiting for one" in line)
    node = cluster.add_node(num_cpus=3, wait=False)
    try:
        finish(driver)
    finally:
        cluster.remove_node(node)
    assert pd.read_parquet(tmp_path / "out/trials")["train.precision"].tolist() == ["bf16" if fast else "fp32"]
