"""How a trial grows with its data: evaluation with the test samples, and the realigner with ungrouped concepts.

    python benchmarks/growth.py memory [--samples 5794] [--concepts 112] [--groups 28] [--classes 200]
    python benchmarks/growth.py epoch
    python benchmarks/growth.py learning

It runs on one core, and `memory` only on Linux.
"""

import argparse
import ctypes
import json
import re
import tempfile
import time
from pathlib import Path

import numpy as np

from recem import Concepts, Dataset, Split
from recem.cache.disk import DiskCache
from recem.concept.evaluation.scoring import evaluate
from recem.concept.training import hardware
from recem.concept.training.base_stage import train_base
from recem.concept.training.configuration import resolve
from recem.concept.training.distributed import DistContext
from recem.concept.training.inputs import prepare
from recem.concept.training.loop import Context, to_end
from recem.concept.training.realigner_stage import realigner_epochs
from recem.records import Outcome
from recem.runtime.devices import CPU

M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3
FEATURES = 16
PLAIN = {"model.kind": "cem", "train.precision": "fp32", "metrics.representation": "never"}
BRIEF = {"train.epochs": 1, "realigner.epochs": 1}


def made_up(concepts, groups, classes, **sizes):
    """Each class has its own concepts, as in CUB and AwA2, and noisy features that often suggest another class."""
    rng = np.random.default_rng(0)
    present = rng.random((classes, concepts)) < 0.3
    centres = rng.normal(size=(classes, FEATURES))
    splits = {}
    for name, size in sizes.items():
        labels = rng.integers(classes, size=size)
        features = centres[labels] + rng.normal(size=(size, FEATURES))
        splits[name] = Split(features, present[labels], labels, [f"{name}{row}" for row in range(size)])
    names = [f"group{k * groups // concepts}::{k}" for k in range(concepts)]
    return Dataset(Concepts(names), [f"class{label}" for label in range(classes)], splits)


def trained(dataset, values):
    """The base model, its realigner, and the processor time that the realigner took."""
    settings = resolve(PLAIN | values)
    with tempfile.TemporaryDirectory() as cache:
        context = Context(0, DistContext(CPU), DiskCache(Path(cache)), settings.train.checkpoint_seconds)
        base = to_end(train_base(settings, prepare(dataset, settings), context))
        started = time.process_time()
        realigner = to_end(realigner_epochs(base))
    return base, realigner, time.process_time() - started


def resident_megabytes(field):
    return int(re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())[1]) / 1024


def evaluation_megabytes(samples, concepts, groups, classes):
    """The process's peak while it scores a final trial, and what the scoring adds to it. Both without test features."""
    base, realigner, _ = trained(made_up(concepts, groups, classes, train=256, val=64, test=samples), BRIEF)
    ctypes.CDLL(None).malloc_trim(0)  # or memory that was freed earlier would be used again, unseen
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = resident_megabytes("VmRSS")
    evaluate(base, realigner, True, Outcome())
    features = base.inputs.splits["test"].inputs.nbytes / 2**20
    peak = resident_megabytes("VmHWM") - features
    return round(peak), round(peak - before)


def memory(options):
    shape = (options.concepts, options.groups, options.classes)
    evaluation_megabytes(64, *shape)  # loads the libraries' code, which would count towards the first figure
    sizes = (options.samples, 10 * options.samples)
    peak, added = zip(*(evaluation_megabytes(size, *shape) for size in sizes), strict=True)
    # A trial keeps freed blocks for reuse, so those figures vary by a few blocks. From here on they are given back.
    ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, 2**17)
    ctypes.CDLL(None).mallopt(M_TRIM_THRESHOLD, 2**17)
    in_use = [evaluation_megabytes(size, *shape)[1] for size in sizes]
    print(json.dumps({"samples": sizes, "peak": peak, "added": added, "in_use": in_use}))


def epoch(options):
    trained(made_up(8, 8, 50, train=64, val=64), BRIEF)  # a first step imports much of torch
    for concepts in (32, 64, 128, 256):
        seconds = [trained(made_up(concepts, groups, 50, train=1024, val=256), BRIEF)[2] for groups in (concepts, 32)]
        print(f"{concepts} concepts: {seconds[0]:.2f} s ungrouped, {seconds[1]:.2f} s in 32 groups", flush=True)


def learning(options):
    """At AwA2's numbers of concepts and classes. The scores are along the curve of single corrections."""
    dataset = made_up(85, 85, 50, train=1024, val=128, test=256)
    gru = {"realigner.kind": "gru", "realigner.window": 0}
    for values in ({"realigner.kind": "mlp"}, {"realigner.input": "previous"}, gru):
        base, realigner, seconds = trained(dataset, values | {"realigner.layers": 1, "realigner.batch_size": 32})
        outcome = Outcome()
        evaluate(base, realigner, False, outcome)
        names = ("plain_intervention_loss", "intervention_loss", "plain_intervention_accuracy", "intervention_accuracy")
        scores = {name: round(outcome.metrics[f"test.{name}"], 4) for name in names}
        print(json.dumps(values | scores | {"seconds": round(seconds)}), flush=True)


if __name__ == "__main__":
    measures = {"memory": memory, "epoch": epoch, "learning": learning}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=measures)
    for flag, default in {"--samples": 5794, "--concepts": 112, "--groups": 28, "--classes": 200}.items():
        parser.add_argument(flag, type=int, default=default)
    arguments = parser.parse_args()
    with hardware.tuned(1):
        measures[arguments.measure](arguments)
