"""Studies under Ray's real autoscaler, on the shape of `raycluster.yaml`: a head without CPUs, and no worker yet.

The workers' GPUs are only declared, and the trials compute on the CPU.
"""

import json

import pandas as pd
import pytest
from autoscaled import AutoscaledCluster
from functions import run_here
from helpers import BRIEF, finish, sets, start, wait_for

from recem.user_code.scripts import load_study

pytestmark = pytest.mark.ray
WORKER = {"CPU": 2, "GPU": 1}
IDLE_SECONDS = 3
ONE_CONFIGURATION = "import recem\nstudy = recem.Study('one', seeds=1, compare={'only': {}})\n"
OF_THE_RUN = ["node", "seconds", "finished"]

HELD = """
import os, random, time
from pathlib import Path
import ray
import recem

def train(config, trial):
    granted = ray.get_runtime_context().get_assigned_resources()
    Path(f"{'confirm' if trial.final else 'search'}-{ray.get_runtime_context().get_node_id()}").touch()
    is_first_to_confirm = trial.final and trial.seed == 1000 and config["x"] == 0.2
    while not Path("search").exists() or (is_first_to_confirm and not Path("confirm").exists()):
        time.sleep(0.1)
    accuracy = 0.9 - (config["x"] - 0.7) ** 2 + random.gauss(0, 0.001)
    return {"val.accuracy": accuracy, "val.cpus": granted["CPU"], "val.gpus": len(ray.get_gpu_ids())}

space = {"x": recem.Uniform(0, 1)}
study = recem.Study("held", train=train, space=space, defaults={"x": 0.2}, objective="val.accuracy")
"""
COUNTS = ["--explore", 8, "--seeds", 1, "--optimize", 5, "--confirm", 1, "--confirm-seeds", 2]


@pytest.fixture(scope="module")
def running_cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("autoscaled")
    variables = {"TEST_GPUS_ARE_CPUS": "1", "RAY_health_check_period_ms": "500"}  # a killed node is soon given up
    with AutoscaledCluster(folder, WORKER, 1, IDLE_SECONDS, **variables) as cluster:
        yield cluster


@pytest.fixture
def cluster(running_cluster):
    wait_for(lambda: not running_cluster.workers())
    running_cluster.configure(WORKER, 1, IDLE_SECONDS)
    return running_cluster


def study(cluster, folder, text, *flags):
    folder.mkdir(exist_ok=True)
    (folder / "study.py").write_text(text)
    return start("run", "study.py", "--address", cluster.address, "--out", "out", *flags, cwd=folder)


def rows(folder):
    assert json.loads((folder / "out/report/summary.json").read_text())["state"] == "finished"
    return pd.read_parquet(folder / "out/trials").set_index("trial_id").sort_index()


def nodes_in(folder, phase):
    return sorted(file.name.partition("-")[2] for file in folder.glob(f"{phase}-*"))


def preempt(cluster, node):
    assert cluster.drain(node, seconds=0)
    cluster.kill(node)


def test_a_study_grows_shrinks_and_has_the_same_table_however_its_nodes_come_and_go(cluster, tmp_path):
    cluster.configure(WORKER, 3, IDLE_SECONDS)
    driver = study(cluster, disturbed := tmp_path / "disturbed", HELD, *COUNTS)
    wait_for(lambda: len(nodes_in(disturbed, "search")) == 3, driver)
    preempted, drained, _ = nodes_in(disturbed, "search")
    preempt(cluster, preempted)
    assert cluster.drain(drained, seconds=3600)
    wait_for(lambda: len(nodes_in(disturbed, "search")) >= 4, driver)
    (disturbed / "search").touch()
    wait_for(lambda: drained not in cluster.workers(), driver)
    wait_for(lambda: nodes_in(disturbed, "confirm") and len(cluster.workers()) <= 2, driver)
    (disturbed / "confirm").touch()
    assert finish(driver).count("was drained") == 1
    trials = rows(disturbed)
    assert trials[["status", "val.cpus", "val.gpus"]].drop_duplicates().to_numpy().tolist() == [["complete", 2, 1]]
    assert drained not in nodes_in(disturbed, "confirm")

    cluster.configure(WORKER, 1, IDLE_SECONDS)
    (calm := tmp_path / "calm").mkdir()
    for phase in ("search", "confirm"):
        (calm / phase).touch()
    finish(study(cluster, calm, HELD, *COUNTS))
    pd.testing.assert_frame_equal(
        trials.drop(columns=OF_THE_RUN), rows(calm).drop(columns=OF_THE_RUN), check_exact=True
    )


# The head's own precision is not the worker's, and the first worker has gone when the trials' shared work is sent out.
SLOW_HEAD = """
import operator, time
from recem.execution.ray import executor
from recem.runtime import machine

def prepare_slowly(self, needs, prepare=executor.RayExecutor.prepare):
    machines = prepare(self, needs)
    while len(executor.nodes.resources()) > 1:
        time.sleep(0.2)
    print("shared work:", *machines.pool.map(operator.add, 10, [1, 2], on_gpu=False))
    return machines

machine.cpu_precision = lambda: "fp32"
executor.RayExecutor.prepare = prepare_slowly
"""


def test_a_frozen_study_starts_its_own_nodes_and_takes_the_precision_from_them(cluster, tmp_path):
    values = BRIEF | {"data.samples": 96}
    del values["train.precision"]
    output = finish(study(cluster, tmp_path, SLOW_HEAD + ONE_CONFIGURATION, *sets(values)))
    assert "shared work: 11 12" in output
    assert "each on 1 worker with 1 CPU and 0.25 GPU" in output
    assert rows(tmp_path)[["status", "train.precision"]].to_numpy().tolist() == [["complete", "bf16"]]


def test_a_preempted_fine_tuning_goes_on_from_its_checkpoint(cluster, tmp_path, monkeypatch):
    monkeypatch.setenv("RECEM_CACHE", str(tmp_path / "cache"))
    values = BRIEF | {"backbone.name": "cnn", "backbone.finetune": True, "data.samples": 96, "realigner.kind": "none"}
    values |= {"train.epochs": 12, "train.patience": 12, "train.checkpoint_seconds": 0}
    driver = study(cluster, tmp_path, ONE_CONFIGURATION, *sets(values), "--cpus-per-worker", 1)
    wait_for(lambda: list(tmp_path.glob("cache/stages/checkpoint-*")), driver)
    preempt(cluster, *cluster.workers())
    assert "each on 1 worker with 1 CPU and 1 GPU" in finish(driver)
    trials = rows(tmp_path)
    assert (trials["attempts"].item(), 0 < trials["resumed_epochs"].item() < 12) == (1, True)

    monkeypatch.setenv("RECEM_CACHE", str(tmp_path / "unused"))
    calm = run_here(load_study(str(tmp_path / "study.py"))[0], tmp_path / "calm", set=sets(values)[1::2])
    metrics = [frame.filter(regex=r"^(val|test)\.") for frame in (trials, calm.set_index("trial_id"))]
    pd.testing.assert_frame_equal(*metrics, check_exact=True)


def test_neither_an_impossible_request_nor_a_dry_run_starts_a_node(cluster, tmp_path):
    output = finish(study(cluster, tmp_path, HELD, "--gpus-per-worker", 1, "--cpus-per-worker", 3), 2)
    assert output.index("The autoscaler starts no such node") < output.index("A trial needs 3 CPUs and 1 GPUs")
    assert "a dry run starts no node" in finish(study(cluster, tmp_path, HELD, "--dry-run"))
    assert not cluster.workers()
