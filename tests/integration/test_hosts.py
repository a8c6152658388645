"""Studies across hosts with no shared disk and a head without CPUs, through the faults of a real cluster."""

import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import hosts
import numpy as np
import pandas as pd
import pytest
from functions import run_here
from helpers import BRIEF, ROOT, scalars, sets, status_of, table, train, zero_half
from PIL import Image

from recem.concept.training.inputs import read_data
from recem.user_code.scripts import load_study

pytestmark = pytest.mark.ray
ONE_CONFIGURATION = "import recem\nstudy = recem.Study('one', seeds=1, compare={'only': {}})\n"


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    if reason := hosts.why_impossible():
        pytest.skip(reason)
    network = hosts.Network(tmp_path_factory.mktemp("hosts"))
    try:
        head = network.add("head")
        write_data(head.home)
        # With --temp-dir, Ray leaves no marker where `--address auto` would look first.
        head.start_ray("--head", "--num-cpus", 0, "--include-dashboard=false", "--temp-dir", "/tmp/elsewhere")
        yield network
    finally:
        network.close()


def write_data(home):
    """Images whose colours are the concepts, and a file that the function reads."""
    (home / "data").mkdir()
    (home / "data/best").write_text("0.7")
    rng = np.random.default_rng(0)
    concepts = rng.integers(2, size=(120, 2))
    for number, (red, green) in enumerate(concepts):
        pixels = rng.integers(100, size=(16, 16, 3)) + 150 * np.array([red, green, 0])
        Image.fromarray(pixels.astype(np.uint8)).save(home / f"data/{number}.png")
    paths = [f"{number}.png" for number in range(len(concepts))]
    labels = np.array(["dark", "one", "both"])[concepts.sum(1)]
    frame = pd.DataFrame({"path": paths, "label": labels, "red": concepts[:, 0], "green": concepts[:, 1]})
    frame.to_csv(home / "data/table.csv", index=False)


def workers(network, **kinds):
    """Those that are not up yet join side by side. Each is `sound`, `without data`, or has `other code`."""

    def join(host, kind):
        if kind != "without data":
            write_data(host.home)
        if kind != "other code":
            return host.join()
        shutil.copytree(ROOT / "recem", host.disk / "other/recem")
        with (host.disk / "other/recem/concept/metrics/accuracy.py").open("a") as file:
            file.write("# another release\n")
        return host.join(PYTHONPATH=f"/tmp/other:{hosts.ENVIRONMENT['PYTHONPATH']}")

    new = {network.add(name): kind for name, kind in kinds.items() if name not in network.hosts}
    with ThreadPoolExecutor() as pool:
        list(pool.map(join, new, new.values()))
    return [network.hosts[name] for name in kinds]


def rows(out):
    return pd.read_parquet(out / "trials").set_index("trial_id").sort_index()


def test_two_ranks_outlive_the_cache_actor_a_cut_link_and_bad_late_nodes(network):
    head = network.hosts["head"]
    _, doomed = workers(network, w1="sound", doomed="sound")
    values = BRIEF | {"backbone.name": "cnn", "backbone.finetune": True, "backbone.image_size": 64}
    values |= {"train.optimizer": "sgd", "train.lr": 0.001}
    values |= {"train.epochs": 12, "train.patience": 12, "train.zero": 2, "train.checkpoint_seconds": 0}
    (head.home / "one.py").write_text(ONE_CONFIGURATION)
    flags = ["--dataset", "table", "--data", "data/table.csv", "--workers-per-trial", 2, *sets(values)]
    driver = head.recem("run", "one.py", "--address", "auto", "--out", "ranks", *flags)

    stages = head.home / ".cache/recem/stages"
    file = driver.wait_for(lambda: next(stages.glob("checkpoint-*"), None))
    head.process("ray::CacheActor").kill()
    driver.wait_for("-cache was lost, and is started again")
    before = file.read_bytes()
    driver.wait_for(lambda: file.read_bytes() != before)
    doomed.cut_link()
    bare, stale = workers(network, bare="without data", stale="other code")
    driver.wait_for(f"runs again. Node {doomed} was lost")
    driver.wait_for(f"node {stale} is not used. It has recem")
    doomed.power_off()
    driver.finish()

    (trial,) = rows(head.home / "ranks").to_dict("records")
    assert (trial["status"], trial["attempts"], 1 < trial["resumed_epochs"] < 12) == ("complete", 2, True)
    assert {node.partition("/")[0] for node in trial["node"].split(",")} == {"w1", "bare"}
    assert list(bare.home.glob(".cache/recem/images/[!.]*"))
    dataset = read_data("table", head.home / "data/table.csv", {})
    alone = train(values | {"train.engine": "torch"}, dataset, seed=1000, final=True)
    expected = table(alone, "epochs").query("stage == 'joint'")
    epochs = pd.read_parquet(head.home / "ranks/epochs").query("stage == 'joint'")
    assert epochs["epoch"].tolist() == list(range(1, 13))
    assert epochs["monitor"].tolist() == pytest.approx(expected["monitor"].tolist(), rel=1e-3)
    assert trial["test.intervention_loss"] == pytest.approx(alone.metrics["test.intervention_loss"], rel=1e-2)
    streamed = scalars(head.home / "ranks/tensorboard/confirm1-000-s0")["joint/val_loss"]
    assert streamed == pytest.approx(dict(zip(epochs["epoch"], epochs["monitor"], strict=True)))
    assert not list(stages.glob("checkpoint-*"))

    uncached = head.recem("run", "one.py", "--address", "auto", "--out", "uncached", *flags, RECEM_IMAGES_GB="0")
    assert "every node needs them at the same path" in uncached.finish(2)

    (head.home / "checkpoint").write_bytes(before)
    program = "import sys, safetensors.numpy as s; sys.modules['deepspeed'] = None; print(*s.load_file('checkpoint'))"
    names = subprocess.check_output([sys.executable, "-c", program], cwd=head.home, text=True).split()
    assert {"weights/model.head.weight", "weights/backbone.0.weight"} <= set(names)
    assert {name.partition("/")[0] for name in names} >= {"optimizer0", "optimizer1"}


def test_a_damaged_and_full_cache_changes_no_result(network):
    head = network.hosts["head"]
    workers(network, w1="sound", w2="sound")
    values = BRIEF | {"backbone.name": "cnn", "data.samples": 96}
    (head.home / "one.py").write_text(ONE_CONFIGURATION)
    command = ["run", "one.py", "--seeds", 2, *sets(values)]
    head.recem(*command, "--address", "none", "--out", "undisturbed", RECEM_CACHE="filled").finish()
    of_the_first_seed = sorted(head.home.glob("filled/stages/*"), key=lambda file: file.stat().st_mtime)[:2]
    for file in (*of_the_first_seed, next(head.home.glob("filled/features/*"))):
        zero_half(file)
    fill = "mkdir full; mount -t tmpfs -o size=32m none full; cp -r filled/* full; ! cat /dev/zero > full/rest"
    head.run("sh", "-ec", fill)

    output = head.recem(*command, "--address", "auto", "--out", "cached", RECEM_CACHE="full").finish()
    for part in ("stages", "features"):
        assert output.count(f"full/{part} cannot be written: No space left on device") == 1
    trials = rows(head.home / "cached")
    assert trials["cached_stages"].tolist() == [0, 2]
    metrics = [frame.filter(regex=r"^(val|test)\.") for frame in (trials, rows(head.home / "undisturbed"))]
    pd.testing.assert_frame_equal(*metrics, check_exact=True)


FATEFUL = """
import ctypes, itertools, random, time
from pathlib import Path
import recem

def train(config, trial):
    best = float((Path.home() / "data/best").read_text())
    print("training on seed", trial.seed)
    for epoch in itertools.count():
        trial.report(epoch, loss=1 / (epoch + 1))
        if not (Path.home() / "keep training").exists():
            break
        time.sleep(0.2)
    if (Path.home() / "cursed").exists():
        if 0.625 <= config["x"] < 0.75:
            ctypes.PyDLL(None).sleep(3600)  # it keeps the interpreter's lock, as a hung driver call would
        if config["x"] < 0.125:
            ctypes.string_at(0)
    return {"val.accuracy": 0.9 - (config["x"] - best) ** 2 + random.gauss(0, 0.001)}

study = recem.Study(
    "fates", train=train, space={"x": recem.Uniform(0.0, 1.0)}, defaults={"x": 0.3}, objective="val.accuracy"
)
"""
IMPATIENT = """
from recem.execution.monitoring import activity
activity.LEAST_SILENCE = 3
activity.TIMES_THE_USUAL = activity.TIMES_THE_LONGEST = 1
"""
COUNTS = {"explore": 8, "seeds": 1, "optimize": 0, "confirm": 1, "confirm_seeds": 2}
"""Eight Sobol points put one in each eighth of the range, so one trial hangs and one crashes."""


def test_a_function_is_watched_and_outlives_a_failing_node_a_hang_a_crash_and_damage(
    network, tmp_path, cli, monkeypatch
):
    head = network.hosts["head"]
    w1, w2, bare, stale = workers(network, w1="sound", w2="sound", bare="without data", stale="other code")
    out = head.home / "fates"
    (head.home / "fates.py").write_text(FATEFUL + IMPATIENT)
    for host in (w1, w2):
        (host.home / "keep training").touch()
    counts = [word for name, count in COUNTS.items() for word in (f"--{name.replace('_', '-')}", count)]
    command = ["run", "fates.py", "--address", "auto", "--out", "fates", *counts, "--timeout", "15s"]
    driver = head.recem(*command, "--confirm", 0)

    def in_mid_training():
        listed = status_of(cli, out)["running_trials"] if (out / "study.json").exists() else []
        found = {trial["node"]: trial for trial in listed if (trial["epoch"] or 0) > 2}
        return found if len(found) == 2 else None

    running = driver.wait_for(in_mid_training)
    for host in (w1, w2):
        trial = running[str(host)]
        assert (trial["stage"], trial["values"]) == ("training", {"loss": 1 / (trial["epoch"] + 1)})
        prints = (host.disk / Path(trial["log"]).relative_to("/tmp")).read_text()
        assert f"--- recem trial {trial['trial_id']} ---\ntraining on seed" in prints
        assert scalars(out / "tensorboard" / trial["trial_id"])["loss"][1] == 0.5
        assert f"{trial['trial_id']} on {host}: training, epoch " in cli("status", out)[1]
        driver.wait_for(f"{trial['trial_id']} on {host}: training, epoch ")
        driver.wait_for(f"prints: {trial['log']}")
    driver.wait_for(f"node {stale} is not used. It has recem")
    for actor in ("CacheActor", "MonitorActor"):
        head.process(f"ray::{actor}").kill()
    driver.wait_for(lambda: driver.output.count("was lost, and is started again") == 2)
    driver.wait_for(lambda: driver.output.count(f"runs again. It failed on {bare}: FileNotFoundError") >= 3)
    for host in (w1, w2):
        (host.home / "cursed").touch()
        (host.home / "keep training").unlink()
    output = driver.finish()

    assert f"node {bare} is not used. 3 trials failed there and then ran elsewhere" in output
    assert "has been silent for" in output
    assert "Warning: 2 of 8 trials failed" in output
    first = rows(out)
    crashed, hung = first.query("status == 'failed'").sort_values("x").to_dict("records")
    assert crashed["error"].startswith(f"Its worker was lost on {crashed['node'].partition('/')[0]} (10.77.0.")
    assert "it crashed (Fatal Python error: Segmentation fault). That ended 4 attempts." in crashed["error"]
    assert "it showed no progress for 15 s (--timeout). That ended 2 attempts." in hung["error"]
    assert hung["seconds"] > 15

    # The causes are mended, files are damaged, and a node dies just before the study resumes.
    for host in (w1, w2):
        (host.home / "cursed").unlink()
    complete = first.index[first["status"] == "complete"]
    damaged = [out / "study.json", out / f"epochs/{complete[0]}.parquet"]
    for file in damaged:
        zero_half(file)
    assert set(status_of(cli, out)["damaged"]) == set(map(str, damaged))
    bare.power_off()
    driver = head.recem(*command, "--retry-failed")
    driver.wait_for("goes on from its copy")
    w2.power_off()
    driver.finish()
    assert status_of(cli, out)["damaged"] == []

    monkeypatch.setenv("HOME", str(head.home))
    (tmp_path / "fates.py").write_text(FATEFUL)
    undisturbed = run_here(load_study(str(tmp_path / "fates.py"))[0], tmp_path / "out", **COUNTS).set_index("trial_id")
    columns = ["config_id", "seed", "status", "x", "val.accuracy"]
    pd.testing.assert_frame_equal(rows(out)[columns], undisturbed[columns], check_dtype=False)


def test_a_driver_that_is_on_no_node_is_told_so(network):
    laptop = network.add("laptop")
    (laptop.home / "fates.py").write_text(FATEFUL)
    output = laptop.recem("run", "fates.py", "--address", hosts.HEAD).finish(2)
    assert f"This machine is not a node of the Ray cluster at {hosts.HEAD}" in output


HYDRA_PROJECT = {
    "train.py": """
import logging, os, random, time
import hydra

@hydra.main(version_base=None, config_path="conf", config_name="config")
def main(cfg):
    random.seed(cfg.seed)
    if os.path.exists("/tmp/home/slow") and cfg.optimizer.lr > 0.13:
        print("about to hang")
        os.system("setsid sleep 3600")
    model = hydra.utils.instantiate(cfg.model)
    for epoch in range(5):
        logging.info("epoch %d val_loss=%f", epoch, model.step(cfg.optimizer.lr, cfg.optimizer.wd))
    open(f"{cfg.out}/weights", "wb").write(bytes(9_000_000))

main()
""",
    "models/line.py": """
import random
class Line:
    def __init__(self, target):
        self.weight, self.target = random.gauss(0, 0.01), target
    def step(self, lr, wd):
        self.weight -= lr * 2 * (self.weight - self.target + wd * self.weight)
        return 1 + (self.weight - self.target) ** 2
""",
    "conf/config.yaml": "defaults: [model: line, _self_]\nseed: 0\nout: .\noptimizer: {lr: 0.1, wd: 0}\n",
    "conf/model/line.yaml": "_target_: models.line.Line\ntarget: 1\n",
}


def test_a_hydra_program_reaches_two_nodes_and_its_files_come_back(network):
    head = network.hosts["head"]
    w1, w3 = workers(network, w1="sound", w3="sound")
    for name, text in HYDRA_PROJECT.items():
        (head.home / name).parent.mkdir(parents=True, exist_ok=True)
        (head.home / name).write_text(text)
    (w3.home / "train.py").write_text("print('val_loss=0')  # an old copy")
    for host in network.hosts.values():
        (host.home / "slow").touch()
    flags = "--vary lr=log:1e-3..0.2 --vary wd=log:1e-6..1e-4 --default lr=0.001 --default wd=1e-5 --objective val_loss"
    flags += " --address auto --explore 16 --seeds 1 --optimize 0 --out hydra --timeout 12s"
    words = ["--", "python", "train.py", "optimizer.lr={lr}", "optimizer.wd={wd}", "seed={seed}", "out={folder}"]
    head.recem("sweep", *flags.split(), "--confirm", 0, *words).finish()
    out = head.home / "hydra"
    timed_out = rows(out).query("status == 'failed'").index
    assert len(timed_out) and all("about to hang" in (out / f"logs/{trial}.log").read_text() for trial in timed_out)
    assert not any(host.process("sleep 3600") for host in (w1, w3))

    for host in network.hosts.values():
        (host.home / "slow").unlink()
    again = ["sweep", *flags.split(), "--confirm", 1, "--confirm-seeds", 2, "--retry-failed", *words]
    head.recem(*again).finish()
    trials = rows(out)
    assert {"w1", "w3"} <= {node.partition("/")[0] for node in trials["node"]}
    assert set(trials["status"]) == {"complete"} and trials["val_loss"].min() > 1
    summary = json.loads((out / "report/summary.json").read_text())
    totals = {name: index["total"] for name, index in summary["metrics"]["val_loss"]["parameters"].items()}
    assert totals["lr"] > 0.9 > 0.1 > totals["wd"]
    assert (head.home / summary["recommendation"]["folders"][0] / "weights").stat().st_size == 9_000_000
    assert all("epoch 4 val_loss" in (out / f"logs/{trial}.log").read_text() for trial in trials.index)
    assert not [path for host in (w1, w3) for path in host.home.glob(".cache/recem/scratch/*")]

    (head.home / "conf/model/line.yaml").write_text("_target_: models.line.Line\ntarget: 2\n")
    assert "conf/model/line.yaml" in head.recem(*again).finish(2)
