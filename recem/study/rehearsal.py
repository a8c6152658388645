"""``--dry-run``: what a study would do, and about how long it would take. Nothing is stored."""

import math
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from recem.cache import Shelf
from recem.data.backbones import load_backbone
from recem.data.dataset import Dataset
from recem.data.features import extract, usable_cpus
from recem.devices import CPU, local_device
from recem.errors import InputError
from recem.hashing import digest
from recem.settings import Settings
from recem.store.description import Description
from recem.store.store import Store
from recem.study.connection import connected, find_cluster
from recem.study.local import local_placement, this_machine
from recem.study.placement import Placement, Resources
from recem.study.plan import Plan
from recem.study.preparation import Prepared
from recem.study.watcher import Watcher
from recem.training.configuration import base_values, realigner_values, resolve
from recem.training.hardware import fast_precision
from recem.training.inputs import prepare
from recem.training.team import Team
from recem.training.trial import Trial

_TIMED_CONFIGURATIONS = 6
_DISTINCT_IMAGES = 16


def rehearse(prepared: Prepared, watcher: Watcher) -> dict[str, Any]:
    study, resumed = prepared.study()
    known = prepared.known_settings(study)
    placement, at_once, nodes = _placement(prepared, known, watcher)
    planned = study.planned()
    left = max(sum(planned.values()) - (len(Store(prepared.folder, study).trials(["phase"])) if resumed else 0), 0)
    share = left / max(sum(planned.values()), 1)
    bases, realigners = (math.ceil(share * count) for count in _stage_counts(study, prepared.dataset))
    timed = known[:1] if _heavy(known[0]) else known[:: math.ceil(len(known) / _TIMED_CONFIGURATIONS)]
    base, realigner = np.mean([_seconds(settings, prepared.dataset, placement) for settings in timed], axis=0)
    return {
        "study": study.name,
        "out": prepared.folder.location,
        "trials": planned,
        "trials_left": left,
        "stages": {"base_models": bases, "realigners": realigners},
        "placement": vars(placement) | {"trials_at_once": at_once, "nodes": nodes},
        "feature_seconds": _feature_seconds(known[0], prepared.dataset, placement),
        "seconds": (bases * base + realigners * realigner) / max(min(at_once, left), 1),
    }


def _stage_counts(study: Description, dataset: Dataset) -> tuple[int, int]:
    """Distinct base models and realigners. A trial that the search has yet to choose counts as new in both."""
    plan = Plan(study, dataset.defaults, [])
    trials = [(job.settings, job.seed) for job in plan.explore]
    if study.counts.confirm:
        points = [*study.compare.values(), *([] if study.tune_each else [{}])]
        trials += [(plan.settings(point), -1 - seed) for point in points for seed in range(study.counts.confirm_seeds)]
    unchosen = max(sum(study.planned().values()) - len(trials), 0)
    bases = {digest(base_values(s), seed) for s, seed in trials}
    realigners = {digest(base_values(s), realigner_values(s), seed) for s, seed in trials if s.realigner.kind != "none"}
    return len(bases) + unchosen * (not study.shares_base), len(realigners) + unchosen * bool(realigners)


def _placement(prepared: Prepared, known: list[Settings], watcher: Watcher) -> tuple[Placement, int, int]:
    """What a trial gets, how many run at once, and on how many nodes."""
    if prepared.request.in_process:
        return local_placement(prepared.request, known), 1, 1
    nodes = _nodes(prepared, watcher)
    placement = Placement.choose(prepared.request, nodes, any(settings.backbone.finetune for settings in known))
    if not placement.slots(nodes):
        raise InputError(placement.shortfall(nodes))
    return placement, placement.slots(nodes), len(nodes)


def _nodes(prepared: Prepared, watcher: Watcher) -> list[Resources]:
    if (address := find_cluster(prepared.request.address, watcher.notify)) is None:
        return this_machine()
    with connected(address, "dry run", prepared.request.dashboard_host):
        from recem.study import nodes

        return nodes.potential()


def _heavy(settings: Settings) -> bool:
    return settings.backbone.finetune and settings.backbone.name not in ("pixels", "cnn")


def _seconds(settings: Settings, dataset: Dataset, placement: Placement) -> tuple[float, float]:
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
        trial = Trial(brief, 0, inputs, Team(device, placement.cpus), Shelf(Path(scratch)))
        trial.run()
    epoch = {record["stage"]: record["seconds"] * samples / count for record in trial.context.history}
    realigner = epoch.pop("realigner", 0) * settings.realigner.epochs
    base = epoch.pop("labels", 0) * settings.train.head_epochs + sum(epoch.values()) * settings.train.epochs
    return base * (1 + folds) / (placement.workers if settings.backbone.finetune else 1), realigner


def _feature_seconds(settings: Settings, dataset: Dataset, placement: Placement) -> float:
    train = dataset.splits["train"]
    if settings.backbone.finetune or not train.has_images or settings.backbone.name == "pixels":
        return 0.0
    backbone, pictures = load_backbone(settings.backbone, download=False), train.inputs[: 16 * usable_cpus()]
    device = local_device() if placement.gpus else CPU
    started = time.monotonic()
    list(extract(backbone, pictures, device=device))
    return (time.monotonic() - started) / len(pictures) * sum(map(len, dataset.splits.values()))
