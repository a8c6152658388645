"""Many short trials on a cluster whose nodes keep joining, being drained and being killed.

python benchmarks/churn.py [--nodes 16] [--trials 2000] [--seconds 4] [--fault-every 30]

The nodes run on this machine under Ray's autoscaler, which replaces those that go. Each declares one GPU that does not
exist, and a trial sleeps. It exits with 1 if a trial is lost, doubled, failed or has another's result.
"""

import argparse
import itertools
import json
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from autoscaled import AutoscaledCluster

STUDY = """
import time
import recem

def train(config, trial):
    for epoch in range(4):
        time.sleep({seconds} / 4)
        trial.report(epoch, loss=1 / (epoch + 1))
    return {{"val.accuracy": config["x"], "val.seed_seen": trial.seed}}

space = dict(x=recem.Uniform(0, 1))
study = recem.Study("churn", train=train, space=space, defaults=dict(x=0.5), objective="val.accuracy")
"""
NOTICE_SECONDS = {"drained with notice": 10, "preempted at once": 0, "killed": None}
WORKER = {"CPU": 1, "GPU": 1}
IDLE_SECONDS = 300
VARIABLES = {
    "RAY_worker_niceness": "0",  # Ray lowers its workers' priority, and the nodes' agents would starve them
    "RAY_AUTOSCALER_RECONCILE_REQUEST_STATUS_TIMEOUT_S": "45",  # on a busy machine a node may fail to start
}


def disturb(cluster, driver, out, arguments):
    """Once all nodes are up, take one away now and then. Return the faults, and a sample of each second."""
    faults = Counter()
    kinds = itertools.cycle(NOTICE_SECONDS)
    choose = random.Random(0).choice
    doomed = {}
    next_fault = np.inf
    samples = []
    while driver.poll() is None and len(list(out.glob("trials/*.parquet"))) < arguments.trials:
        workers = cluster.workers()
        cluster.end_log_monitors()
        if arguments.fault_every and len(workers) == arguments.nodes:
            next_fault = min(next_fault, time.time() + arguments.fault_every)
        if time.time() > next_fault and (left := workers.keys() - doomed.keys()):
            node, kind = choose(sorted(left)), next(kinds)
            notice = NOTICE_SECONDS[kind]
            if notice is None or cluster.drain(node, notice):
                doomed[node] = time.time() + (notice or 0)
                faults[kind] += 1
            next_fault = time.time() + arguments.fault_every
        for node in workers:
            if doomed.get(node, np.inf) <= time.time():
                cluster.kill(node)
        sample = {"time": time.time(), "nodes": len(workers), "machine": psutil.cpu_percent() / 100}
        samples.append(sample | {"driver": sum(psutil.Process(driver.pid).cpu_times()[:2])})
        time.sleep(1)
    return faults, pd.DataFrame(samples)


def figures(trials, samples, arguments):
    """The rates are those from when the cluster first had all of its nodes, to the last trial."""
    full = samples[samples["nodes"].cummax() == samples["nodes"].max()]
    began, ended = full["time"].iloc[[0, -1]]
    finished = int(trials["finished"].between(began, ended).sum())
    driver_seconds = full["driver"].iloc[-1] - full["driver"].iloc[0]
    is_right = (trials["val.accuracy"] == trials["x"]) & (trials["val.seed_seen"] == trials["seed"])
    return {
        "lost": arguments.trials - trials["trial_id"].nunique(),
        "doubled": int(trials.duplicated("seed").sum()),
        "failed": int((trials["status"] != "complete").sum()),
        "wrong": int((~is_right).sum()),
        "attempts": {int(count): int(rows) for count, rows in trials["attempts"].value_counts().items()},
        "most_nodes": int(samples["nodes"].max()),
        "seconds_to_grow": round(began - samples["time"].iloc[0]),
        "seconds_after": round(ended - began),
        "workers_busy": round(finished * arguments.seconds / np.trapezoid(full["nodes"], full["time"]), 3),
        "driver_ms_per_trial": round(1000 * driver_seconds / finished, 1),
        "machine_busy": round(full["machine"].mean(), 2),
    }


def main(arguments):
    with tempfile.TemporaryDirectory(prefix="churn-") as scratch:
        folder = Path(scratch)
        (folder / "study.py").write_text(STUDY.format(seconds=arguments.seconds))
        with AutoscaledCluster(folder, WORKER, arguments.nodes, IDLE_SECONDS, **VARIABLES) as cluster:
            command = [sys.executable, "-m", "recem", "run", "study.py", "--address", cluster.address, "--out", "out"]
            command += [f"--explore={arguments.trials}", "--seeds=1", "--optimize=0", "--confirm=0"]
            with subprocess.Popen(command, cwd=folder, stdout=sys.stderr) as driver:
                try:
                    faults, samples = disturb(cluster, driver, folder / "out", arguments)
                    driver.wait()
                finally:
                    driver.terminate()
        if driver.returncode:
            sys.exit(f"The study exited with {driver.returncode}.")
        result = figures(pd.read_parquet(folder / "out/trials"), samples, arguments) | {"faults": faults}
    print(json.dumps(result, indent=2))
    sys.exit(any(result[name] for name in ("lost", "doubled", "failed", "wrong")))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--nodes", type=int, default=16)
    parser.add_argument("--trials", type=int, default=2000)
    parser.add_argument("--seconds", type=float, default=4, help="the length of a trial")
    parser.add_argument("--fault-every", type=float, default=30, help="seconds between faults; 0 for none")
    main(parser.parse_args())
