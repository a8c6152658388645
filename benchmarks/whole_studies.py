"""The benchmarks of whole studies, on one local Ray. They time the trials, not Ray's start or the report."""

import logging
import os
import tempfile
import time
from contextlib import contextmanager
from dataclasses import replace

import plain
import torch
from steps import seconds

from recem.api.workloads import resolve_study
from recem.cache.disk import cache_root
from recem.concept.models.base import imbalance_weights
from recem.concept.training.configuration import resolve
from recem.concept.training.inputs import prepare, targets
from recem.config.options import RunOptions
from recem.config.space import Choice, Log
from recem.execution.choice import open_executor
from recem.execution.ray.cluster.connection import connected, environment
from recem.search.driver import run_study
from recem.search.planning.design import sobol_points
from recem.user_code.scripts import load_study


class Silent:
    def notify(self, text):
        pass

    def progress(self, summary):
        pass


@contextmanager
def empty_stage_cache():
    """Features stay cached, as they are for the baseline."""
    with tempfile.TemporaryDirectory() as scratch:
        (cache_root() / "features").mkdir(parents=True, exist_ok=True)
        os.symlink(cache_root() / "features", f"{scratch}/features")  # noqa: PTH211
        with environment({"RECEM_CACHE": scratch}):
            yield scratch


def ours(study, count, fixed, watcher=None, **request):
    """The workload, its trials, and the seconds from the first trial's launch to the end of the last."""
    watcher = watcher or Silent()
    launched, progress = [], watcher.progress
    watcher.progress = lambda summary: (launched.append(time.time()), progress(summary))
    with empty_stage_cache() as scratch:
        counts = {"explore": count, "optimize": 0, "confirm": 0, "seeds": 1}
        fixed = {name: str(value) for name, value in fixed.items()}
        options = RunOptions([], out=f"{scratch}/out", counts=counts, fixed=fixed, **request)
        resolved = resolve_study(study, options, print)
        trials = run_study(resolved, watcher, lambda: open_executor(options, study.name, watcher)).trials()
    assert set(trials["status"]) <= {"complete", "diverged"}, trials["error"].dropna().iloc[0]
    return resolved.workload, trials, trials["finished"].max() - launched[0]


def stock_tune(workload, count, shared_base):
    settings = resolve(workload.asked.fixed, workload.dataset.defaults)
    inputs, cpu = prepare(workload.dataset, settings), torch.device("cpu")
    truths = {name: targets(inputs.splits[name], cpu) for name in ("train", "val")}
    data = {name: (torch.tensor(inputs.splits[name].inputs), t.concepts, t.labels) for name, t in truths.items()}
    data |= {
        "weights": imbalance_weights(truths["train"]),
        "membership": torch.tensor(inputs.concepts.membership("group")),
    }
    base = plain.train_base(settings.flat(), data) if shared_base else None
    ranges = workload.asked.ranges
    with connected(None, "baseline", "127.0.0.1"), tempfile.TemporaryDirectory() as scratch:
        import ray
        from ray import tune
        from ray.tune.search.optuna import OptunaSearch

        logging.getLogger("optuna").setLevel(logging.ERROR)
        ray.cloudpickle.register_pickle_by_value(plain)
        space = {
            name: tune.choice(s.values)
            if isinstance(s, Choice)
            else (tune.loguniform if isinstance(s, Log) else tune.uniform)(s.low, s.high)
            for name, s in ranges.items()
        }
        search = OptunaSearch(points_to_evaluate=sobol_points(ranges, count))
        tuner = tune.Tuner(
            tune.with_parameters(plain.trainable, data=data, base=base),
            param_space=settings.flat() | space,
            tune_config=tune.TuneConfig(
                metric="score", mode="max", search_alg=search, num_samples=count, reuse_actors=True
            ),
            run_config=tune.RunConfig(storage_path=scratch, verbose=0),
        )
        results = []
        taken = seconds(lambda: results.append(tuner.fit()))
    assert not results[0].errors, results[0].errors
    return taken


def against_stock(declared, count, options, shared_base):
    """Both do the same work in the same precision, with gradients from every state, on workers that are used again."""
    fixed = {"realigner.states": 0, "realigner.window": 0, "realigner.steps": 0}
    fixed |= {"train.epochs": options.epochs, "realigner.epochs": options.epochs}
    fixed |= {"train.patience": options.epochs, "realigner.patience": options.epochs}
    workload, trials, taken = ours(declared, count, fixed, dataset="cub", data=options.cub, gpus=0.0)
    baseline = stock_tune(workload, count, shared_base)
    figures = {"ratio": baseline / taken, "seconds": taken, "baseline_seconds": baseline, "epochs": options.epochs}
    return figures | {"trial_seconds": float(trials["seconds"].sum())}


def study(options):
    return against_stock(load_study("sensitivity")[0], 16, options, shared_base=False)


def realigner_study(options):
    """recem also trains the base model within the timing; the baseline is given it."""
    declared = load_study("realigner")[0]
    declared = replace(declared, fixed={"metrics.representation": "never"}, compare={}, claims=())
    return against_stock(declared, 32, options, shared_base=True)


def scaling(options):
    """32 trials of the default study. Their own seconds, in sum, tell slower trials from idle workers."""
    declared, times, in_trials = load_study("sensitivity")[0], {}, {}
    for workers in (2, 1):
        with environment({"RAY_OVERRIDE_RESOURCES": f'{{"CPU": {workers}}}'}):
            _, trials, times[workers] = ours(declared, 32, {}, gpus=0.0)
        in_trials[workers] = float(trials["seconds"].sum())
    figures = {"ratio": times[1] / times[2], "seconds": times[2], "baseline_seconds": times[1]}
    return figures | {"trial_seconds": in_trials[2], "baseline_trial_seconds": in_trials[1]}
