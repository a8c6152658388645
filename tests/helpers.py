"""Small data and short trials, through the real code."""

import json
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image
from tensorboard.compat.proto.event_pb2 import Event

from recem.cache.disk import DiskCache
from recem.concept.data.registry import load_dataset
from recem.concept.models.registry import MODELS
from recem.concept.settings import Data
from recem.concept.training.configuration import resolve
from recem.concept.training.distributed import DistContext
from recem.concept.training.inputs import prepare
from recem.concept.workload.trial import ConceptTrial

ROOT = Path(__file__).parents[1]
STARTED = []
VARIANTS = {kind: {"model.kind": kind} for kind in MODELS.built_in} | {
    "fuzzy+losses": {"model.kind": "cbm_fuzzy", "model.mechanisms": True},
    "bool+losses": {"model.kind": "cbm_bool", "model.mechanisms": True},
    "intcem+all": {"model.kind": "intcem", "model.mechanisms": True, "realigner.fit_on": "joint"},
}
BRIEF = {
    "train.precision": "fp32",
    "train.epochs": 2,
    "train.head_epochs": 2,
    "train.batch_size": 48,
    "realigner.epochs": 1,
    "metrics.representation": "never",
}


def sets(values):
    return [word for name, value in values.items() for word in ("--set", f"{name}={value}")]


TINY = sets(BRIEF | {"data.samples": 96})


@cache
def digits(samples=192):
    whole = load_dataset("digits", None, Data(samples=samples))
    held = {name: whole.splits[name].take(np.arange(120)) for name in ("val", "test")}
    return replace(whole, splits={"train": whole.splits["train"], **held})


def make_trial(values=None, dataset=None, seed=0, folder=None, final=False, device="cpu"):
    dataset = dataset or digits()
    settings = resolve(BRIEF | (values or {}), dataset.defaults)
    inputs = prepare(dataset, settings)
    cache = DiskCache(folder or Path(tempfile.mkdtemp(dir=Path.home())))
    return ConceptTrial(
        settings, seed, inputs if final else inputs.for_search(), DistContext(torch.device(device)), cache, final
    )


def train(*arguments, **options):
    outcome = make_trial(*arguments, **options).run()
    assert outcome.status == "complete", outcome.error
    return outcome


def table(outcome, name):
    return pd.concat(map(pd.DataFrame, outcome.tables[name]), ignore_index=True)


def feature_table(rows=200, seed=0):
    """Three concepts that decide the class, and features that hint at them."""
    rng = np.random.default_rng(seed)
    striped, big, colour = rng.integers(2, size=rows), rng.integers(2, size=rows), rng.integers(3, size=rows)
    features = np.c_[striped, big, np.eye(3)[colour]] + rng.normal(0, 0.3, (rows, 5))
    return pd.DataFrame(
        {
            "label": np.array(["ant", "bee", "moth"])[(striped + big * (colour == 0))],
            "striped": striped,
            "big": np.array(["no", "yes"])[big],
            "colour": np.array(["None", "NA", "red"])[colour],
            **{f"feature_{i}": features[:, i].round(4) for i in range(5)},
        }
    )


def lesions(rows=3000, seed=0):
    """4% are melanomas. Eight concepts each hint at that, as scores from 0 to 1, and the features show them."""
    rng = np.random.default_rng(seed)
    rare = rng.permutation(rows) < 0.04 * rows
    signs = rng.normal(size=(rows, 8)) + 0.75 * rare[:, None]
    features = signs @ rng.normal(size=(8, 16)) + rng.normal(0, 0.5, (rows, 16))
    scores = pd.DataFrame(1 / (1 + np.exp(1 - 2 * signs))).add_prefix("sign_")
    table = pd.DataFrame(features).add_prefix("feature_").join(scores).round(4)
    return table.assign(label=np.where(rare, "melanoma", "nevus"))


def read_own_table(content, suffix="csv", **options):
    """From a DataFrame, or from a file's text or bytes."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / f"data.{suffix}"
        if isinstance(content, pd.DataFrame):
            getattr(content, {"xlsx": "to_excel"}.get(suffix, f"to_{suffix}"))(file, index=False)
        else:
            file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_dataset("table", file, Data(**options))


def picture(file, shade):
    file.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (8, 8), (shade * 7 % 256, shade // 36 * 7 % 256, 0)).save(file, "PNG")


def start(*arguments, **options):
    return start_python("-m", "recem", *arguments, **options)


def start_python(*arguments, **options):
    command = [sys.executable, *map(str, arguments)]
    STARTED.append(subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options))
    return STARTED[-1]


def finish(process, code=0, timeout=400):
    try:
        output = process.communicate(timeout=timeout)[0]
    finally:
        process.kill()
    assert process.returncode == code, output
    assert "Traceback" not in output, output
    return output


def wait_for(condition, process=None, timeout=180):
    until = time.monotonic() + timeout
    while not (result := condition()):
        assert process is None or process.poll() is None, process.communicate()[0]
        assert time.monotonic() < until, "timed out"
        time.sleep(0.05)
    return result


def status_of(cli, out):
    """The captured output may begin with what the test has printed."""
    return json.loads(cli("status", out, "--json")[1].splitlines()[-1])


def zero_half(file):
    """Its size stays, as after a crash that lost some of its blocks."""
    content = file.read_bytes()
    start, length = len(content) // 3, len(content) // 2
    file.write_bytes(content[:start] + bytes(length) + content[start + length :])


def scalars(folder):
    """The curves in a folder's TensorBoard file, as {name: {step: value}}."""
    (file,) = folder.glob("events.out.tfevents.*")
    content = file.read_bytes()
    curves = defaultdict(dict)
    while len(content) >= 16 + (length := int.from_bytes(content[:8], "little")):  # the last may be half written
        event = Event.FromString(content[12 : 12 + length])
        content = content[16 + length :]
        for value in event.summary.value:
            assert event.step not in curves[value.tag]
            curves[value.tag][event.step] = value.simple_value
    return curves


def random_search(rows):
    """A table of trials whose accuracy is best at a rate of 0.001, and 8 points lower at either end."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"lr": 10 ** rng.uniform(-5, -1, rows), "dropout": rng.uniform(0, 0.5, rows)})
    return table.assign(acc=0.9 - 0.02 * (np.log10(table["lr"]) + 3) ** 2 + rng.normal(0, 0.001, rows))
