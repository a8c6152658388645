"""How recem's costs grow with trials and samples.

python benchmarks/scale.py [orchestration] [big_store] [wide_study] [analyze] [samples] [representation] [help] [--json]
"""

import argparse
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import optuna
import psutil
import torch
from steps import CONCEPTS, seconds
from whole_studies import Silent, ours

import recem
from recem.api.workloads import resolve_study
from recem.cache.disk import DiskCache
from recem.concept.metrics.representation import cas, ois
from recem.concept.settings import Metrics
from recem.concept.training import hardware
from recem.concept.training.configuration import resolve
from recem.concept.training.distributed import DistContext
from recem.concept.training.inputs import prepare, read_data
from recem.concept.workload.trial import ConceptTrial
from recem.config.options import RunOptions
from recem.runtime.devices import fast_precision
from recem.search.planning.plan import Plan
from recem.store.store import Store
from recem.user_code.scripts import load_study


@recem.register_dataset("random")
def random_features(path, options):
    rng = np.random.default_rng(0)
    sizes = {"train": options.samples, "val": options.samples // 4, "test": 8}
    splits = {
        n: recem.Split(rng.normal(size=(s, 64)), rng.random((s, 12)) < 0.3, np.arange(s) % 4) for n, s in sizes.items()
    }
    return recem.Dataset(recem.Concepts([f"g{k // 3}::{k}" for k in range(12)]), list("abcd"), splits)


class Meter(Silent):
    """Samples the driver's processor time, and the largest worker's memory, as trials finish."""

    def __init__(self):
        self.cpu, self.memory = {}, {}

    def progress(self, summary):
        done = summary["done"]
        self.cpu.setdefault(done, time.process_time())
        if done in (20, 220, 480):
            workers = [p for p in psutil.Process().children(recursive=True) if "RecemTrial" in p.name()]
            self.memory[done] = max(p.memory_info().rss for p in workers) / 2**20


def orchestration(count=2000):
    """Tiny real trials. What a worker's time holds besides its trials is orchestration."""
    meter, fixed = Meter(), {"data.samples": 96, "train.epochs": 1, "realigner.kind": "none", "model.kind": "cem"}
    study = recem.Study("tiny", space={"train.lr": recem.Log(1e-4, 1e-2), "loss.concept": recem.Log(0.1, 10)})
    _, trials, taken = ours(study, count, fixed, meter, dataset="random", gpus=0.0)
    trials, workers = trials.sort_values("finished", ignore_index=True), len(os.sched_getaffinity(0))

    def overhead(first, last):
        elapsed = trials["finished"][last] - trials["finished"][first]
        return (elapsed * workers - trials["seconds"][first + 1 : last + 1].sum()) / (last - first)

    return {
        "seconds_per_trial": (taken * workers - trials["seconds"].sum()) / count,
        "around_200th": overhead(100, 300),
        "around_2000th": overhead(count - 201, count - 1),
        "driver_cpu_per_trial": (meter.cpu[count] - meter.cpu[20]) / (count - 20),
        **{f"worker_mb_after_{done}": megabytes for done, megabytes in meter.memory.items()},
    }


def command(*arguments):
    """Seconds and peak megabytes of a `recem` command."""
    started = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "recem", *map(str, arguments)], stdout=subprocess.DEVNULL)
    peak = 0
    while process.poll() is None:
        peak = max(peak, psutil.Process(process.pid).memory_info().rss)
        time.sleep(0.01)
    assert process.returncode == 0
    return time.perf_counter() - started, peak / 2**20


def trial(dataset, values, folder):
    settings = resolve({"train.precision": fast_precision(False), **values}, dataset.defaults)
    return ConceptTrial(
        settings, 0, prepare(dataset, settings).for_search(), DistContext(torch.device("cpu")), DiskCache(Path(folder))
    ).run()


def big_store(count=10_000):
    """The default study's store, with one real trial's tables in every row and a formula for the metrics."""
    with tempfile.TemporaryDirectory() as scratch:
        request = RunOptions([], out=f"{scratch}/out", counts={"explore": count // 2, "optimize": 0, "confirm": 0})
        resolved = resolve_study(load_study("sensitivity")[0], request, print)
        store, rng = Store(resolved.folder, resolved.start().manifest), np.random.default_rng(0)
        store.save_study()
        outcome = trial(resolved.workload.dataset, {}, scratch)
        for spec in Plan(store.manifest, resolved.workload).explore:
            gain = 0.01 * np.log(spec.configuration.values["loss.concept"]) + rng.normal(0, 0.005)
            store.add(
                spec.row() | outcome.facts | {"status": "complete"} | {k: v + gain for k, v in outcome.metrics.items()},
                outcome,
            )
        store.index()  # as the driver does every 500 trials
        report = command("report", store.folder.location)
        status = command("status", store.folder.location)[0]
        copy = shutil.copytree(store.folder.location, f"{scratch}/copy", copy_function=shutil.copy)
        status_of_copy = command("status", copy)[0]
    return {
        "status_seconds": status,
        "status_of_a_copy": status_of_copy,
        "report_seconds": report[0],
        "report_mb": report[1],
    }


WIDE = {f"x{index}": recem.Uniform(0, 1) for index in range(40)}


def wide_metrics(config, trial=None):
    return {f"val.loss_{index}": 1 + (config[f"x{index}"] - 0.3) ** 2 + random.gauss(0, 0.01) for index in range(30)}


def wide_objective(trial):
    metrics = wide_metrics({name: trial.suggest_float(name, 0, 1) for name in WIDE})
    trial.set_user_attr("metrics", metrics)
    return metrics["val.loss_0"]


def wide_study(count=2000):
    """Processor seconds for instant trials of 40 settings and 30 metrics. Optuna keeps its trials in a journal file."""
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = recem.Study(
        "wide", train=wide_metrics, space=WIDE, defaults=dict.fromkeys(WIDE, 0.8), objective="val.loss_0"
    )
    taken = {}
    with tempfile.TemporaryDirectory() as scratch:
        for trials in (count // 10, count):
            started = time.process_time()
            study.run(out=f"{scratch}/{trials}", address="none", explore=trials, optimize=0, seeds=1, confirm_seeds=2)
            taken[f"recem_{trials}"] = time.process_time() - started
        started = time.process_time()
        storage = optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend(f"{scratch}/journal"))
        theirs = optuna.create_study(storage=storage, sampler=optuna.samplers.RandomSampler(0))
        theirs.optimize(wide_objective, count)
        optuna.importance.get_param_importances(theirs, evaluator=optuna.importance.FanovaImportanceEvaluator(seed=0))
    return taken | {f"optuna_{count}": time.process_time() - started}


def analyze(count=10_000):
    """`recem analyze` on Optuna's database of trials with 8 settings."""
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    rng = np.random.default_rng(0)
    spans = {f"x{index}": optuna.distributions.FloatDistribution(0, 1) for index in range(8)}
    with tempfile.TemporaryDirectory() as scratch:
        study = optuna.create_study(storage=f"sqlite:///{scratch}/optuna.db")
        for point in rng.random((count, len(spans))):
            value = 1 + (point - 0.3) ** 2 @ 0.5 ** np.arange(len(spans)) + rng.normal(0, 0.01)
            params = dict(zip(spans, point, strict=True))
            study.add_trial(optuna.trial.create_trial(params=params, distributions=spans, value=value))
        taken, megabytes = command("analyze", f"{scratch}/optuna.db", "--out", f"{scratch}/report")
    return {"seconds": taken, "mb": megabytes}


def samples():
    times = []
    for count in (4000, 4000, 40_000):  # the first warms up
        with tempfile.TemporaryDirectory() as scratch:
            values = {"data.samples": count, "train.epochs": 4, "realigner.epochs": 4}
            times.append(seconds(lambda v=values, s=scratch: trial(read_data("random", None, v), v, s)))
    return {"ten_times_the_samples": times[2] / times[1]}


def representation():
    """CAS and OIS at CUB's size with the default subsample, on validation and test."""
    rng, count = np.random.default_rng(0), Metrics().samples
    truth = (rng.random((4 * count, len(CONCEPTS))) < 0.2).astype(np.float32)
    embeddings = (truth[:, :, None] + rng.normal(size=(*truth.shape, 16))).astype(np.float32)
    with hardware.tuned(1):
        return {"seconds": 2 * seconds(lambda: (cas(embeddings[:count], truth[:count]), ois(embeddings, truth)))}


def help():
    return {"seconds": float(np.median([command("--help")[0] for _ in range(5)]))}


if __name__ == "__main__":
    benchmarks = {f.__name__: f for f in (orchestration, big_store, wide_study, analyze, samples, representation, help)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    results = {}
    for name in options.names or benchmarks:
        results[name] = benchmarks[name]()
        print(
            name,
            {k: round(float(v), 3) for k, v in results[name].items()},
            file=sys.stderr if options.json else sys.stdout,
            flush=True,
        )
    if options.json:
        print(json.dumps(results))
