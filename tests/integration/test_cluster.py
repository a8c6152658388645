"""Studies on a real head and two worker nodes, each with one CPU."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
from pathlib import Path

import boto3
import optuna
import pandas as pd
import psutil
import pytest
from functions import FEW, run_here
from helpers import ROOT, TINY, finish, sets, start, start_python, table, train, wait_for
from moto.server import ThreadedMotoServer
from optuna_dashboard._storage_url import get_storage

from recem.concept.data.registry import load_dataset
from recem.concept.settings import Data
from recem.user_code.scripts import load_study

pytestmark = pytest.mark.ray
ONE_TRIAL = ["--explore", 1, "--seeds", 1, "--optimize", 0, "--confirm", 0]
S3_KEYS = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test", "AWS_DEFAULT_REGION": "us-east-1"}
FINETUNE = {"backbone.finetune": True, "backbone.augment": True, "train.optimizer": "sgd", "train.lr": 0.01}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@pytest.fixture(scope="module")
def cluster():
    from ray.cluster_utils import Cluster

    nodes = Cluster()
    nodes.metrics_port = free_port()
    patch = pytest.MonkeyPatch()
    for name, value in S3_KEYS.items():  # for the workers, which write checkpoints themselves
        patch.setenv(name, value)
    try:
        nodes.add_node(
            num_cpus=0, include_dashboard=True, dashboard_port=free_port(), metrics_export_port=nodes.metrics_port
        )
        for _ in range(2):
            nodes.add_node(num_cpus=1)
        yield nodes
    finally:
        nodes.shutdown()
        patch.undo()


def study(cluster, out, *flags, name="sensitivity", **options):
    return start("run", name, "--address", cluster.address, "--out", out, *TINY, *flags, **options)


def rows(out):
    return pd.read_parquet(out / "trials") if list(out.glob("trials/*.parquet")) else pd.DataFrame()


def fetch(url, token=True):
    headers = {"Authorization": f"Bearer {Path('~/.ray/auth_token').expanduser().read_text().strip()}"} if token else {}
    with urllib.request.urlopen(urllib.request.Request(url, headers=headers)) as reply:
        return reply.read().decode()


def api(cluster, path, token=True):
    return json.loads(fetch(f"http://{cluster.webui_url}{path}", token))


def living(cluster, kind):
    found = api(cluster, f"/api/v0/{kind}?detail=true&limit=1000")["data"]["result"]["result"]
    return [item for item in found if item["state"] not in ("DEAD", "REMOVED")]


def nothing_is_left(cluster):
    return wait_for(lambda: not living(cluster, "actors") and not living(cluster, "placement_groups"), timeout=30)


def test_a_killed_driver_resumes_and_the_study_extends(cluster, tmp_path, cli, monkeypatch):
    flags = ["--explore", 8, "--seeds", 2, "--optimize", 2, "--confirm", 1, "--confirm-seeds", 2]
    driver = study(cluster, tmp_path, *flags)
    wait_for(lambda: len(rows(tmp_path)) >= 3, driver)
    driver.send_signal(signal.SIGSTOP)  # holds the study still while it is looked at
    jobs = api(cluster, "/api/jobs/")
    assert [job["metadata"]["job_name"] for job in jobs if job["status"] == "RUNNING"] == ["recem sensitivity"]
    actors = {actor["class_name"]: actor["name"] or actor["repr_name"] for actor in living(cluster, "actors")}
    assert actors["CacheActor"].startswith("recem-sensitivity-")
    assert actors["RecemTrial"].startswith("recem")
    with pytest.raises(urllib.error.HTTPError, match="401"):
        api(cluster, "/api/jobs/", token=False)
    assert json.loads(cli("status", tmp_path, "--json")[1])["phase"] == "explore"
    assert "Another driver" in finish(study(cluster, tmp_path, *flags), 2)
    driver.kill(), driver.communicate()
    before = rows(tmp_path)
    assert 3 <= len(before) < 22

    finish(study(cluster, tmp_path, *flags))
    after = rows(tmp_path).set_index("trial_id")
    # pandas reads a column of integers as floats once a later trial has left it empty.
    kept = after.loc[before["trial_id"]].reset_index()
    pd.testing.assert_frame_equal(kept, before, check_exact=True, check_dtype=False)
    assert after["phase"].value_counts().to_dict() == {"explore": 16, "confirm": 4, "optimize": 2}
    assert (after["status"] == "complete").all()
    assert after["node"].nunique() == 2
    assert (after["test.task_accuracy"].notna() == (after["phase"] == "confirm")).all()
    assert not set(after.query("phase == 'confirm'")["seed"]) & set(after.query("phase != 'confirm'")["seed"])
    assert nothing_is_left(cluster)

    finish(study(cluster, tmp_path, "--explore", 9))
    extended = rows(tmp_path).set_index("trial_id")
    assert extended.loc[after.index].equals(after)
    assert extended.drop(after.index).groupby("phase").size().to_dict() == {"explore": 2, "confirm": 4}
    assert extended["round"].max() == 2

    # One process, with an empty cache, gives the same rows.
    with monkeypatch.context() as patched:
        patched.setenv("RECEM_CACHE", str(tmp_path / "unused"))
        here = run_here(load_study("sensitivity")[0], tmp_path / "here", set=TINY[1::2], **FEW | {"seeds": 2})
    alike = here.set_index("trial_id").drop(columns=["node", "seconds", "finished", "code", "cached_stages"])
    pd.testing.assert_frame_equal(alike, extended.loc[alike.index, alike.columns], check_exact=True, check_dtype=False)

    code, _, error = cli("run", "sensitivity", "--out", tmp_path, *TINY, "--set", "train.lr=0.5")
    assert (code, "train.lr was 0.004, and is now 0.5" in error) == (2, True)
    assert "fingerprint" in cli("run", "sensitivity", "--out", tmp_path, *TINY, "--set", "data.seed=1")[2]

    # The report's command, with an empty cache, gives the stored metrics again.
    recommendation = json.loads((tmp_path / "report/summary.json").read_text())["recommendation"]
    monkeypatch.setenv("RECEM_CACHE", str(tmp_path / "empty"))
    again = json.loads(cli(*recommendation["command"].split()[1:], "--json")[1])
    stored = extended[(extended["label"] == recommendation["label"]) & (extended["seed"] == 2000)].iloc[0]
    stored = stored.filter(regex=r"^(val|test)").dropna().to_dict()
    assert stored == {name: again[name] for name in stored}


def test_two_ranks_on_two_nodes_train_as_one_worker_does(cluster, tmp_path):
    values = FINETUNE | {"train.epochs": 3, "train.batch_size": 33, "train.accumulation": 2}
    values |= {"loss.mixup": 0.5, "loss.disentangle": 0.5, "beta.max": 1, "train.checkpoint_seconds": 0}
    (tmp_path / "zero.py").write_text(
        "import recem\nstudy = recem.Study('zero', compare={str(z): {'train.zero': z} for z in range(4)}, seeds=1)"
    )
    finish(study(cluster, tmp_path, "--workers-per-trial", 2, *sets(values), name=tmp_path / "zero.py"))
    trials, epochs = rows(tmp_path), pd.read_parquet(tmp_path / "epochs").query("stage == 'joint'")
    assert trials[["status", "engine", "world_size"]].to_numpy().tolist() == [["complete", "deepspeed", 2]] * 4
    assert trials["node"].str.count(",").tolist() == [1] * 4
    dataset = load_dataset("digits", None, Data(samples=96))
    alone = table(train(values | {"train.engine": "torch"}, dataset, seed=1000), "epochs").query("stage == 'joint'")
    for _, curve in epochs.groupby("trial_id"):
        for column in ("monitor", "loss_task", "loss_concept", "loss_mixup", "loss_disentangle", "loss_reconstruct"):
            assert curve[column].tolist() == pytest.approx(alone[column].tolist(), rel=1e-3)
    assert nothing_is_left(cluster)


ONE_FAILS_AND_ONE_STAYS = """
import time
from pathlib import Path
import ray
import recem

def train(config, trial):
    first_try = Path(f"seed {trial.seed}")
    if not first_try.exists():
        first_try.write_text(ray.get_runtime_context().get_node_id())
        while trial.seed == 1001 or not Path("seed 1001").exists():
            time.sleep(0.1)
        raise OSError("a passing trouble")
    return {"accuracy": 1}

study = recem.Study("two", train=train, objective="accuracy", seeds=2, compare={"only": {}})
"""


def test_a_retry_that_waits_for_a_node_that_dies_takes_the_one_that_is_left(cluster, tmp_path):
    (tmp_path / "two.py").write_text(ONE_FAILS_AND_ONE_STAYS)
    driver = start("run", "two.py", "--address", cluster.address, "--out", "out", cwd=tmp_path)
    assert next(line for line in driver.stdout if "runs again. It failed on" in line)
    (victim,) = (node for node in cluster.worker_nodes if node.node_id == (tmp_path / "seed 1001").read_text())
    raylet = psutil.Process(victim.all_processes["raylet"][0].process.pid)
    for process in [raylet, *raylet.children(recursive=True)]:
        process.kill()
    cluster.remove_node(victim, allow_graceful=False)
    try:
        assert "runs again. Node " in finish(driver)
    finally:
        cluster.add_node(num_cpus=1)
    assert rows(tmp_path / "out")[["status", "attempts"]].to_numpy().tolist() == [["complete", 2]] * 2


# For a result that does not arrive, as for a worker that it has ended for want of memory, Ray raises an error that
# Tune does not expect.
A_RESULT_IS_LOST = """
import sys
from pathlib import Path
import ray
import recem
from recem.execution.ray.driver import tuning

class Unreadable:
    def __reduce__(self):
        return int, ("lost",)

class Trial(tuning.RecemTrial):
    def step(self):
        result = super().step()
        if Path("lost once").exists():
            return result
        Path("lost once").touch()
        return result | {"more": Unreadable()}

tuning.RecemTrial = Trial
ray.cloudpickle.register_pickle_by_value(sys.modules[__name__])
study = recem.Study("one", train=lambda *_: {"accuracy": 1}, objective="accuracy", seeds=1, compare={"only": {}})
"""


def test_a_result_that_is_lost_costs_one_attempt_and_not_the_study(cluster, tmp_path):
    (tmp_path / "one.py").write_text(A_RESULT_IS_LOST)
    driver = start("run", "one.py", "--address", cluster.address, "--out", "out", cwd=tmp_path)
    output = driver.communicate(timeout=400)[0]
    assert driver.returncode == 0, output
    assert rows(tmp_path / "out")[["status", "attempts"]].to_numpy().tolist() == [["complete", 2]]


def test_features_are_extracted_across_the_nodes(cluster, tmp_path):
    values = {"backbone.name": "cnn", "data.samples": 2100, "train.epochs": 1, "realigner.kind": "none"}
    finish(study(cluster, tmp_path, *ONE_TRIAL, *sets(values), env=os.environ | {"RECEM_CACHE": str(tmp_path / "c")}))
    tasks = api(cluster, "/api/v0/tasks?filter_keys=name&filter_predicates=%3D&filter_values=shared_work")
    assert len({task["node_id"] for task in tasks["data"]["result"]["result"]}) == 2
    (trial,) = rows(tmp_path).to_dict("records")
    searched = {name: value for name, value in trial.items() if name.startswith(("loss.", "beta.")) and value == value}
    alone = train(values | searched, load_dataset("digits", None, Data(samples=2100)), seed=trial["seed"])
    assert trial["val.concept_auc"] == pytest.approx(alone.metrics["val.concept_auc"], abs=1e-4)


def test_a_study_lives_on_s3(cluster, tmp_path, tmp_path_factory):
    server = ThreadedMotoServer("127.0.0.1", port := free_port(), verbose=False)
    server.start()
    environment = os.environ | {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "RECEM_CACHE": str(tmp_path_factory.mktemp("c")),
    }
    try:
        client = boto3.client(
            "s3",
            "us-east-1",
            endpoint_url=environment["AWS_ENDPOINT_URL"],
            aws_access_key_id="test",
            aws_secret_access_key="test",
        )
        client.create_bucket(Bucket="lab")
        client.put_object(Bucket="lab", Key="run/driver.json", Body=json.dumps({"owner": "dead", "time": time.time()}))
        client.put_bucket_versioning(Bucket="lab", VersioningConfiguration={"Status": "Enabled"})
        flags = [*ONE_TRIAL, "--explore", 2, "--set", "train.checkpoint_seconds=0"]
        output = finish(study(cluster, "s3://lab/run", *flags, env=environment, cwd=tmp_path))
        ever = client.list_object_versions(Bucket="lab", Prefix="run/checkpoints/checkpoint-")["Versions"]
        assert len(ever) == 2 * 3  # the workers wrote one after each epoch
        now = [file["Key"] for file in client.list_objects(Bucket="lab")["Contents"] if file["Size"]]
        assert not any("/checkpoints/" in key for key in now)
        assert sum("/tensorboard/" in key for key in now) == 2
        assert "s3://lab/run/report/index.html" in output
        assert json.loads(finish(start("status", "s3://lab/run", "--json", env=environment)))["done"] == 2
        client.delete_object(Bucket="lab", Key="run/report/summary.json")
        finish(start("report", "s3://lab/run", env=environment))
        assert json.load(client.get_object(Bucket="lab", Key="run/report/summary.json")["Body"])["state"] == "finished"
    finally:
        server.stop()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("flags", "numbers"),
    [(["--gpus-per-worker", 1], ["1 GPUs", "0 GPUs"]), (["--workers-per-trial", 64], ["64 CPUs", "2 CPUs"])],
)
def test_an_impossible_request_is_refused_at_once(cluster, tmp_path, flags, numbers):
    output = finish(study(cluster, tmp_path, *flags), 2, timeout=60)
    assert all(number in output for number in numbers)
    assert not (tmp_path / "study.json").exists()


OWN_STUDY = """
import torch
import recem
from scaled import Scaled

@recem.register_dataset("corners")
def corners(path, options):
    bits = torch.randint(2, (300, 2), generator=torch.Generator().manual_seed(0)).numpy()
    whole = bits + 0.3 * torch.randn(300, 2, generator=torch.Generator().manual_seed(1)).numpy(), bits, bits.sum(1)
    splits = {name: recem.Split(*(part[i::3] for part in whole)) for i, name in enumerate(["train", "val", "test"])}
    return recem.Dataset(recem.Concepts(["left", "top"]), ["none", "one", "both"], splits)

study = recem.Study(
    "own",
    dataset="corners",
    fixed={"model.kind": "scaled"},
    space={"custom.gain": recem.Log(0.01, 3), "custom.fate": recem.Choice(*"abcdef", "nan", "raise")},
    objective="val.task_accuracy",
)
"""
OWN_MODEL = """
import recem

@recem.register_model("scaled")
class Scaled(recem.CEM):
    defaults = {"custom.gain": 1.0, "custom.fate": "a"}

    def encode(self, features):
        own = self.settings.custom
        if own["fate"] == "raise":
            raise RuntimeError("told to fail")
        return super().encode(features * (float("nan") if own["fate"] == "nan" else own["gain"]))
"""


@pytest.fixture
def own(tmp_path):
    (tmp_path / "own.py").write_text(OWN_STUDY)
    (tmp_path / "scaled.py").write_text(OWN_MODEL)
    return tmp_path / "own.py"


def test_a_users_model_runs_on_the_cluster_and_every_fate_is_a_row(cluster, own, tmp_path, cli):
    out, flags = tmp_path / "out", ["--explore", 8, "--seeds", 1, "--optimize", 14, "--confirm", 1, "--prune"]
    finish(study(cluster, out, *flags, "--set", "train.epochs=8", name=own))
    trials = rows(out).set_index("trial_id")
    assert set(trials["status"]) == {"complete", "pruned", "diverged", "failed"}
    assert set(trials.query("status == 'pruned'")["phase"]) == {"optimize"}
    assert trials.query("status == 'pruned'")["epochs_run"].isin([2, 4]).all()
    assert trials.query("status == 'failed'")["error"].str.contains("told to fail").all()
    assert trials.query("status != 'complete'")["val.task_accuracy"].isna().all()
    told = optuna.load_study(study_name="own", storage=get_storage(str(out / "optuna.log"))).trials
    searched = trials.query("phase != 'confirm'")["status"]
    states = {"complete": "COMPLETE", "pruned": "PRUNED", "diverged": "FAIL", "failed": "FAIL"}
    assert {trial.user_attrs["trial_id"]: trial.state.name for trial in told} == searched.map(states).to_dict()

    assert cli("export", out, "--to", tmp_path / "model")[0] == 0
    code, _, error = cli("predict", tmp_path / "model", "x.csv")
    assert (code, "--import" in error) == (2, True)
    program = "import scaled, recem; print(recem.load('model').predict([[1, 1]], {'top': 1})[0].concepts['top'])"
    assert (
        subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True).stdout == "1.0\n"
    )


SLOPE = """
import random
import recem

def train(config, trial):
    for epoch in range(2):
        trial.report(epoch, loss=config["x"] - epoch)
    return {"val.accuracy": 0.8 + 0.1 * config["x"] + random.Random(trial.seed).gauss(0, 0.002)}

space = {"x": recem.Uniform(0.0, 1.0), "y": recem.Uniform(0.0, 1.0)}
study = recem.Study("slope", train=train, space=space, defaults={"x": 0.2, "y": 0.5}, objective="val.accuracy")
"""
WITH_LOGGERS = """
import sys
from ray.tune.logger import JsonLoggerCallback, LoggerCallback, TBXLoggerCallback
from slope import study

class Offline(LoggerCallback):
    def log_trial_result(self, iteration, trial, result):
        raise ConnectionError("no server")

callbacks = [JsonLoggerCallback(), Offline(), TBXLoggerCallback()]
study.run(address=sys.argv[1], out="out", budget="1h", optimize=2, until_settled=True, callbacks=callbacks)
"""


def test_a_budget_is_resized_and_loggers_are_told_while_trials_run_side_by_side(cluster, tmp_path):
    (tmp_path / "slope.py").write_text(SLOPE)
    (tmp_path / "logged.py").write_text(WITH_LOGGERS)
    output = finish(start_python("logged.py", cluster.address, cwd=tmp_path))
    assert "After 24 configurations, the verdict on val.accuracy is settled" in output
    trials = rows(tmp_path / "out")
    assert trials["phase"].value_counts()[["explore", "optimize"]].tolist() == [48, 2]
    assert trials.groupby("label").size().nunique() == 1
    assert json.loads((tmp_path / "out/report/summary.json").read_text())["gain"]["shown"]

    assert output.count("Warning: the study goes on without") == 1
    assert "without callback 2, Offline: ConnectionError: no server" in output
    for trial in trials.to_dict("records"):
        logged = pd.read_json(tmp_path / "out/callbacks" / trial["trial_id"] / "result.json", lines=True)
        assert logged["loss"][:2].tolist() == pytest.approx([trial["x"], trial["x"] - 1])
        assert (logged["val.accuracy"][2], logged["config"][2]["x"]) == pytest.approx(
            (trial["val.accuracy"], trial["x"])
        )


def test_large_checkpoints_pass_through_an_actor_whose_memory_is_bounded(cluster):
    flags = ["--address", cluster.address, "--workers", 3, "--megabytes", 200]
    output = finish(start_python(ROOT / "benchmarks/checkpoints.py", *flags))
    measured = json.loads(output[output.index("{") :])
    assert measured["checkpoints_lost"] == 0
    assert measured["actor_peak_megabytes"] - measured["actor_idle_megabytes"] < 100


def test_a_study_whose_first_trials_fail_stops_early(own, tmp_path, cli):
    flags = ["--address", "none", "--out", tmp_path / "out", *TINY, "--set", "custom.fate=raise"]
    code, _, error = cli("run", own, *flags)
    assert (code, "all failed: RuntimeError: told to fail" in error) == (1, True)
    assert len(rows(tmp_path / "out")) == 4
    assert json.loads((tmp_path / "out/report/summary.json").read_text())["state"] == "failed"


IMPATIENT = """
import recem.execution.ray.cluster.nodes

recem.execution.ray.cluster.nodes.START_SECONDS = 3
study = recem.Study("next")
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_the_study_cleanly(cluster, tmp_path, number):
    def exported():
        return fetch(f"http://127.0.0.1:{cluster.metrics_port}/metrics")

    driver = study(cluster, tmp_path, "--explore", 2000)
    wait_for(lambda: len(rows(tmp_path)), driver)
    if number == signal.SIGINT:
        names = ("trials", "best_score", "trial_epoch", "trial_value")
        wait_for(lambda: all(f"ray_recem_{name}{{" in exported() for name in names), driver, 60)
    else:
        # Both nodes get to work, though trials end faster than a worker starts. Then a second study says why it waits.
        wait_for(lambda: time.sleep(1) or rows(tmp_path)["node"].nunique() == 2, driver)
        (tmp_path / "next.py").write_text(IMPATIENT)
        waiting = study(cluster, tmp_path / "next", name=tmp_path / "next.py")
        assert "0 CPUs and 0 GPUs free" in next(line for line in waiting.stdout if "No trial has started" in line)
        waiting.terminate()
        finish(waiting, 128 + signal.SIGTERM, timeout=60)
    driver.send_signal(number)
    assert "To resume, run:\n  recem run sensitivity" in finish(driver, 128 + number, timeout=60)
    assert nothing_is_left(cluster)
