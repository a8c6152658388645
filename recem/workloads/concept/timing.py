"""For a dry run: how many stages a study of concept models trains, and about how long they take."""

import math
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from recem.cache import DiskCache
from recem.config.settings import Settings, parse_complete
from recem.data.backbones import load_backbone
from recem.data.dataset import Dataset
from recem.data.features import extract, usable_cpus
from recem.devices import CPU, local_device
from recem.hashing import digest
from recem.search.plan import Plan
from recem.search.protocols import Workload
from recem.store.manifest import StudyManifest
from recem.training.configuration import base_values, realigner_values, resolve
from recem.training.distributed import DistContext
from recem.training.hardware import fast_precision
from recem.training.inputs import prepare
from recem.workloads.concept.trial import ConceptTrial

if TYPE_CHECKING:
    from recem.execution.placement import Placement

_TIMED_CONFIGURATIONS = 6
_DISTINCT_IMAGES = 16


def estimate(
    study: StudyManifest,
    workload: Workload,
    dataset: Dataset,
    known: list[Settings],
    placement: "Placement",
    trials: int,
) -> dict[str, Any]:
    share = trials / max(sum(study.planned().values()), 1)
    bases, realigners = (math.ceil(share * count) for count in _stage_counts(study, workload))
    timed = known[:1] if _heavy(known[0]) else known[:: math.ceil(len(known) / _TIMED_CONFIGURATIONS)]
    base, realigner = np.mean([_seconds(settings, dataset, placement) for settings in timed], axis=0)
    return {
        "stages": {"base_models": bases, "realigners": realigners},
        "feature_seconds": _feature_seconds(known[0], dataset, placement),
        "seconds": float(bases * base + realigners * realigner),
    }


def _stage_counts(study: StudyManifest, workload: Workload) -> tuple[int, int]:
    """Distinct base models and realigners. A trial that the search has yet to choose counts as new in both."""
    plan = Plan(study, workload, [])
    trials = [(spec.configuration, spec.seed) for spec in plan.explore]
    if study.counts.confirm:
        points = list(study.compare.values()) if study.tune_each else [{}, *study.compare.values()]
        fresh_seeds = range(-study.counts.confirm_seeds, 0)
        trials += [(plan.configure(point), seed) for point in points for seed in fresh_seeds]
    bases = set()
    realigners = set()
    for configuration, seed in trials:
        settings = parse_complete(configuration.values)
        base = digest(base_values(settings), seed)
        bases.add(base)
        if settings.realigner.kind != "none":
            realigners.add(digest(base, realigner_values(settings)))
    unchosen = max(sum(study.planned().values()) - len(trials), 0)
    new_bases = 0 if study.shares_base else unchosen
    new_realigners = unchosen if realigners else 0
    return len(bases) + new_bases, len(realigners) + new_realigners


def _heavy(settings: Settings) -> bool:
    return settings.backbone.finetune and settings.backbone.name not in ("pixels", "cnn")


def _seconds(settings: Settings, dataset: Dataset, placement: "Placement") -> tuple[float, float]:
    """The base model's and the realigner's time, from an epoch on a few batches here, with no early stop."""
    samples = len(dataset.splits["train"])
    count = min(samples, 8 if _heavy(settings) else 512)
    sizes = {"train": count, "val": max(count * len(dataset.splits["val"]) // samples, 1)}
    rows = {name: np.arange(size) % min(_DISTINCT_IMAGES, len(dataset.splits[name])) for name, size in sizes.items()}
    small = replace(dataset, splits={name: dataset.splits[name].take(taken) for name, taken in rows.items()})
    device = local_device() if placement.gpus else CPU
    short = dict.fromkeys(("train.epochs", "train.head_epochs", "realigner.epochs"), 2) | {"train.accumulation": 1}
    precision: str = settings.train.precision
    if precision == "auto":
        precision = fast_precision(device.type == "cuda")
    folds = settings.realigner.folds - 1 if settings.realigner.fit_on == "folds" else 0
    changes = {"train.precision": precision, "train.engine": "torch", "metrics.representation": "never"}
    brief = resolve(settings.flat() | short | changes | ({"realigner.fit_on": "train"} if folds else {}))
    with tempfile.TemporaryDirectory() as scratch:
        inputs = prepare(small, brief, partial(extract, device=device), download=False)
        trial = ConceptTrial(brief, 0, inputs, DistContext(device, placement.cpus), DiskCache(Path(scratch)))
        trial.run()
    epoch = {record["stage"]: record["seconds"] * samples / count for record in trial.context.history}
    realigner = epoch.pop("realigner", 0) * settings.realigner.epochs
    base = epoch.pop("labels", 0) * settings.train.head_epochs + sum(epoch.values()) * settings.train.epochs
    return base * (1 + folds) / (placement.workers if settings.backbone.finetune else 1), realigner


def _feature_seconds(settings: Settings, dataset: Dataset, placement: "Placement") -> float:
    train = dataset.splits["train"]
    if settings.backbone.finetune or not train.has_images or settings.backbone.name == "pixels":
        return 0.0
    backbone = load_backbone(settings.backbone, download=False)
    pictures = train.inputs[: _DISTINCT_IMAGES * usable_cpus()]
    device = local_device() if placement.gpus else CPU
    started = time.monotonic()
    list(extract(backbone, pictures, device=device))
    return (time.monotonic() - started) / len(pictures) * sum(map(len, dataset.splits.values()))
