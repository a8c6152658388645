"""For a dry run: how many stages a study of concept models trains, and about how long they take."""

import math
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from recem.cache.disk import DiskCache
from recem.cache.hashing import digest
from recem.concept.data.backbones.loading import load_backbone
from recem.concept.data.dataset import Dataset, Split
from recem.concept.data.images.features import extract
from recem.concept.evaluation.floor import fit_floor
from recem.concept.settings import Settings, parse_complete
from recem.concept.training.configuration import base_values, realigner_values, resolve
from recem.concept.training.distributed import DistContext
from recem.concept.training.inputs import Inputs, pixels_needed, prepare
from recem.concept.workload.trial import ConceptTrial, with_precision_for
from recem.config.space import Point
from recem.runtime.devices import CPU, local_device
from recem.runtime.machine import usable_cpus
from recem.search.planning.plan import Plan
from recem.search.protocols import Slot

_ANALYSES = 6
"""The surrogates that a search fits, for its finalists and its report."""
_TIMED_CONFIGURATIONS = 6
_DISTINCT_IMAGES = 16
_MOST_FEATURE_ROWS = 4096
_MOST_SMALL_IMAGES = 512
_MOST_LARGE_IMAGES = 8
_MOST_SECONDS_TO_RUN_WHOLE = 4.0


class _Costs(NamedTuple):
    """The seconds that the parts of a trial take."""

    base: float
    realigner: float
    rest: float
    """The time to set up, and to score the validation split."""


def estimate(plan: Plan, dataset: Dataset, known: list[Settings], slot: Slot, trials: int) -> dict[str, Any]:
    planned = plan.manifest.planned()
    share = trials / max(sum(planned.values()), 1)
    bases, realigners = (math.ceil(share * count) for count in _stage_counts(plan))
    timed = known[:1] if _is_heavy(known[0]) else known[:: math.ceil(len(known) / _TIMED_CONFIGURATIONS)]
    with tempfile.TemporaryDirectory() as scratch:
        timers = [_Timer(settings, dataset, slot, Path(scratch)) for settings in timed]
        warm_up = timers[0].warm_up()
        base, realigner, rest = np.mean([timer.costs(may_train=len(known) > 1) for timer in timers], axis=0)
        finals = min(trials, planned["confirm"])
        floors = plan.folds * timers[0].floor_seconds() if finals else 0.0
        final = _final_seconds(timers) if finals else 0.0
    return {
        "stages": {"base_models": bases, "realigners": realigners},
        "feature_seconds": _feature_seconds(known[0], dataset, slot),
        "analyses": _ANALYSES,
        "warm_up_seconds": warm_up,
        "seconds": float(bases * base + realigners * realigner + (trials - finals) * rest + finals * final + floors),
    }


def _final_seconds(timers: list["_Timer"]) -> float:
    """Time a confirm trial's scoring for one model of each kind, since CAS takes several times as long for some."""
    kinds = {timer.settings.model.kind: timer for timer in reversed(timers)}
    return float(np.mean([timer.final_seconds() for timer in kinds.values()]))


def _stage_counts(plan: Plan) -> tuple[int, int]:
    """Count the distinct base models and realigners. A trial that the search has yet to choose is new in both."""
    study, counts = plan.study, plan.manifest.counts
    trials = [(spec.configuration, spec.seed) for spec in plan.explore]
    if counts.confirm:
        points = list(study.compare.values()) if study.tune_each else [{}, *study.compare.values()]
        fresh_seeds = range(-counts.confirm_seeds, 0)
        trials += [(plan.configure(point), seed) for point in points for seed in fresh_seeds]
    bases = set()
    realigners = set()
    for configuration, seed in trials:
        settings = parse_complete(configuration.values)
        base = digest(base_values(settings), seed)
        bases.add(base)
        if settings.realigner.kind != "none":
            realigners.add(digest(base, realigner_values(settings)))
    unchosen = max(sum(plan.manifest.planned().values()) - len(trials), 0)
    new_bases = 0 if study.shares_base else unchosen
    new_realigners = unchosen if realigners else 0
    return len(bases) + new_bases, len(realigners) + new_realigners


def _is_heavy(settings: Settings) -> bool:
    return settings.backbone.finetune and settings.backbone.name not in ("pixels", "cnn")


class _Timer:
    """Times one configuration here: two epochs on part of the data, scaled up as if nothing stopped early."""

    def __init__(self, settings: Settings, dataset: Dataset, slot: Slot, scratch: Path) -> None:
        self.dataset = dataset
        self.dist = DistContext(local_device() if slot.device != "cpu" else CPU, slot.threads)
        self.scratch = scratch
        self.workers = slot.size if settings.backbone.finetune else 1
        self.settings = with_precision_for(self.dist.device, resolve(settings.flat() | {"train.engine": "torch"}))
        self.folds = settings.realigner.folds - 1 if settings.realigner.fit_on == "folds" else 0
        short: Point = dict.fromkeys(("train.epochs", "train.head_epochs", "realigner.epochs"), 2)
        short["train.accumulation"] = 1
        if self.folds:
            short["realigner.fit_on"] = "train"
        if _is_heavy(settings):
            short["metrics.representation"] = "never"
        self.brief = resolve(self.settings.flat() | short)
        self.inputs = self._stand_in()

    def warm_up(self) -> float:
        """Return the seconds that a process's first trial takes beyond the others."""
        few = {name: split.take(np.arange(min(len(split), 8))) for name, split in self.inputs.splits.items()}
        return self._run(self.brief, replace(self.inputs, splits=few).for_search(), cache="warm-up")[0]

    def costs(self, may_train: bool) -> _Costs:
        """Estimate a search trial's costs.

        A short trial on features that cost nothing is run whole, which also shows where it stops early.
        """
        settings = self.settings
        seconds, history = self._run(self.brief, self.inputs.for_search())
        epoch = {record["stage"]: record["seconds"] * self._scale("train") for record in history}
        realigner = epoch.pop("realigner", 0) * settings.realigner.epochs
        base = epoch.pop("labels", 0) * settings.train.head_epochs + sum(epoch.values()) * settings.train.epochs
        rest = (seconds - sum(record["seconds"] for record in history)) * self._scale("val")
        scaled_up = _Costs(base * (1 + self.folds) / self.workers, realigner, rest)
        is_free = not self.dataset.splits["train"].has_images or settings.backbone.name == "pixels"
        if not (may_train and is_free and sum(scaled_up) < _MOST_SECONDS_TO_RUN_WHOLE):
            return scaled_up
        seconds, history = self._run(settings, prepare(self.dataset, settings).for_search(), cache="whole")
        realigner = sum(record["seconds"] for record in history if record["stage"] == "realigner")
        return _Costs(max(seconds - realigner - rest, 0), realigner, rest) if history else scaled_up

    def final_seconds(self) -> float:
        """Time the scoring of every split as in a confirm trial, with CAS and OIS. The stages come from the cache."""
        self.floor_seconds()
        return self._run(self.brief, self.inputs, final=True)[0] * self._scale("test")

    def floor_seconds(self) -> float:
        """Time the logistic regression, which is fitted once for all confirm trials, and leave it in the cache."""
        started = time.monotonic()
        fit_floor(self.inputs, self.brief, self._trial(self.brief, self.inputs).context)
        return time.monotonic() - started

    def _scale(self, split: str) -> float:
        return len(self.dataset.splits[split]) / len(self.inputs.splits[split])

    def _trial(self, settings: Settings, inputs: Inputs, final: bool = False, cache: str = "") -> ConceptTrial:
        folder = self.scratch / (cache or digest(settings.flat()))
        return ConceptTrial(settings, 0, inputs, self.dist, DiskCache(folder), final)

    def _run(self, settings: Settings, inputs: Inputs, final: bool = False, cache: str = "") -> tuple[float, list]:
        trial = self._trial(settings, inputs, final, cache)
        return trial.run().facts["seconds"], trial.context.history

    def _stand_in(self) -> Inputs:
        """Return inputs of a few images, repeated. Frozen features are random instead: copies would make CAS easy."""
        most = _MOST_FEATURE_ROWS
        if self.settings.backbone.finetune:
            most = _MOST_LARGE_IMAGES if _is_heavy(self.settings) else _MOST_SMALL_IMAGES
        share = min(most / len(self.dataset.splits["train"]), 1)
        sizes = {name: max(round(share * len(split)), 2) for name, split in self.dataset.splits.items()}
        few = {
            name: split.take(np.arange(sizes[name]) % min(_DISTINCT_IMAGES, len(split)))
            for name, split in self.dataset.splits.items()
        }
        extractor = partial(extract, device=self.dist.device)
        brief = resolve(self.brief.flat() | {"metrics.heatmaps": 0})
        inputs = prepare(replace(self.dataset, splits=few), brief, extractor, download=False)
        if self.settings.backbone.finetune:
            return inputs
        rng = np.random.default_rng(0)
        splits = {}
        for name, split in self.dataset.splits.items():
            rows = rng.integers(len(split), size=sizes[name])
            features = rng.standard_normal(np.asarray(inputs.splits[name].inputs).shape, np.float32)
            splits[name] = Split(features, split.concepts[rows], split.labels[rows])
        return replace(inputs, splits=splits)


def _feature_seconds(settings: Settings, dataset: Dataset, slot: Slot) -> float:
    train = dataset.splits["train"]
    if train.has_images and settings.backbone.finetune:
        return _decoding_seconds(settings, dataset)
    if not train.has_images or settings.backbone.name == "pixels":
        return 0.0
    backbone = load_backbone(settings.backbone, download=False)
    pictures = train.inputs[: _DISTINCT_IMAGES * usable_cpus()]
    device = local_device() if slot.device != "cpu" else CPU
    started = time.monotonic()
    list(extract(backbone, pictures, device=device))
    return (time.monotonic() - started) / len(pictures) * sum(map(len, dataset.splits.values()))


def _decoding_seconds(settings: Settings, dataset: Dataset) -> float:
    """Estimate the seconds to fill the image cache for fine-tuning, on all of this machine's cores."""
    seconds = 0.0
    for pixels in pixels_needed(dataset.splits, settings.backbone).values():
        rows = range(min(len(pixels.pictures), _DISTINCT_IMAGES))
        started = time.monotonic()
        pixels.decode(rows)
        seconds += (time.monotonic() - started) / len(rows) * len(pixels.pictures)
    return seconds / usable_cpus()
