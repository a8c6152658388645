"""What it costs to keep a function's trials apart, to note what they read, and to make suggestions repeatable.

python benchmarks/isolation.py [per_trial] [many_files] [busy] [--files 1000000] [--seconds 2]
"""

import argparse
import math
import os
import random
import tempfile
import time
from contextlib import chdir
from pathlib import Path

import numpy as np
import torch
from whole_studies import Silent

import recem
from recem.api.workloads import resolve_study
from recem.config.options import RunOptions
from recem.execution.choice import open_executor
from recem.search.driver import run_study

SPACE = {"lr": recem.Log(1e-4, 1), "dropout": recem.Uniform(0.0, 0.9)}


def trials_of(train, **keywords):
    study = recem.Study("cost", train=train, space=SPACE, defaults={"lr": 0.1, "dropout": 0.0}, objective="val.loss")
    options = RunOptions.from_keywords({"seeds": 1, "optimize": 0, "confirm": 0} | keywords, [])
    watcher = Silent()
    store = run_study(resolve_study(study, options, print), watcher, lambda: open_executor(options, "cost", watcher))
    return store.trials().sort_values("finished", ignore_index=True)


def per_trial(options):
    """Milliseconds from one instant trial's end to the next's, which is all of recem's work for a trial."""
    data = np.ones(100_000_000, np.uint8)
    model = torch.nn.Sequential(*(torch.nn.Linear(128, 128) for _ in range(10)))
    for number in range(20):
        Path(f"{number}.txt").write_text("1")

    def trains_a_global(config, trial):
        model[0].weight.data += 1
        return {"val.loss": 1}

    functions = {
        "plain": lambda config, trial: {"val.loss": 1},
        "100 MB in a global": lambda config, trial: {"val.loss": data[0]},
        "a global model": trains_a_global,
        "20 files": lambda config, trial: {"val.loss": sum(int(Path(f"{n}.txt").read_text()) for n in range(20))},
    }
    ends = {name: trials_of(own, address="none", out=name, explore=200)["finished"] for name, own in functions.items()}
    return {name: 1000 * own[2:].diff().mean() for name, own in ends.items()}


def many_files(options):
    """Each trial opens every file, in folders of a thousand. The figures are seconds."""
    paths = [f"images/{number // 1000}/{number}.png" for number in range(options.files)]
    for path in paths:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).touch()

    def train(config, trial):
        for number in range(options.files):
            with open(f"images/{number // 1000}/{number}.png", "rb"):  # noqa: PTH123
                pass
        return {"val.loss": 1}

    started = time.perf_counter()
    train(None, None)
    found = {"the function alone": time.perf_counter() - started}
    started = time.time()
    trials = trials_of(train, address="none", out="many", explore=3)
    found |= {"first trial": trials["finished"][0] - started, "later trial": trials["finished"].diff().iloc[-1]}
    started = time.perf_counter()
    trials_of(train, address="none", out="many")
    return found | {"check on resuming": time.perf_counter() - started}


def busy(options):
    """The share of the workers' time in trials during the optimize phase, on a local Ray. Lengths vary twofold."""
    least = options.seconds

    def train(config, trial):
        time.sleep(random.uniform(least, 2 * least))
        return {"val.loss": 1 + math.log10(config["lr"] / 0.01) ** 2 + config["dropout"] + random.gauss(0, 0.05)}

    trials = trials_of(train, out="busy", explore=16, optimize=48)
    ends, starts = trials["finished"], trials["finished"] - trials["seconds"]
    optimized = starts[trials["phase"] == "optimize"]
    first, last = optimized.min(), optimized.max()
    working = (ends.clip(first, last) - starts.clip(first, last)).sum()
    return {"share": working / (last - first) / len(os.sched_getaffinity(0))}


if __name__ == "__main__":
    benchmarks = {benchmark.__name__: benchmark for benchmark in (per_trial, many_files, busy)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--files", type=int, default=1_000_000)
    parser.add_argument("--seconds", type=float, default=2, help="of the shortest trial in busy")
    arguments = parser.parse_args()
    for name in arguments.names or benchmarks:
        with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
            figures = benchmarks[name](arguments)
        print(name, {key: round(float(value), 3) for key, value in figures.items()}, flush=True)
