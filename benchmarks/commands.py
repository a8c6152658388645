"""What recem adds to each trial of a command.

python benchmarks/commands.py [--trials 200]
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

from whole_studies import Silent

import recem
from recem.api.workloads import resolve_study
from recem.config.options import RunOptions
from recem.execution.choice import open_executor
from recem.search.driver import run_study

SCRIPT = """
import argparse
parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float)
parser.add_argument("--seed", type=int)
args = parser.parse_args()
for epoch in range(10):
    print(f"epoch {epoch} val_loss={args.lr + 1 / (epoch + 1)}")
"""


def alone(trials):
    """The median seconds of the script, started by a plain loop."""
    seconds = []
    for seed in range(trials):
        started = time.perf_counter()
        subprocess.run(
            [sys.executable, "train.py", "--lr", "0.1", "--seed", str(seed)], capture_output=True, check=True
        )
        seconds.append(time.perf_counter() - started)
    return statistics.median(seconds)


def in_a_study(trials):
    """The median seconds from one trial's end to the next's, which holds all of recem's work for a trial."""
    command = recem.Command([sys.executable, "train.py", "--lr", "{lr}", "--seed", "{seed}"])
    study = recem.Study(
        "cost", train=command, space={"lr": recem.Log(1e-4, 1)}, defaults={"lr": 0.1}, objective="val_loss"
    )
    keywords = {"explore": trials, "seeds": 1, "optimize": 0, "confirm": 0, "address": "none"}
    options = RunOptions.from_keywords(keywords, [])
    watcher = Silent()
    store = run_study(resolve_study(study, options, print), watcher, lambda: open_executor(options, "cost", watcher))
    return store.trials()["finished"].sort_values().diff().median()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=200)
    trials = parser.parse_args().trials
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        Path("train.py").write_text(SCRIPT)
        plain, studied = 1000 * alone(trials), 1000 * in_a_study(trials)
    print(f"The script alone: {plain:.0f} ms. As a trial: {studied:.0f} ms. recem adds {studied - plain:.0f} ms.")


if __name__ == "__main__":
    main()
