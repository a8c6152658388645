"""One configuration and one seed, from features to metrics."""

import math
import time
from bdb import BdbQuit
from collections.abc import Generator
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from recem.cache.disk import Cache, OptionalCache
from recem.concept.data.backbones.loading import check_blocks
from recem.concept.data.dataset import Dataset
from recem.concept.data.folds import Folds
from recem.concept.data.images.features import extract
from recem.concept.evaluation.scoring import evaluate
from recem.concept.interventions.realigners import Realigner
from recem.concept.settings import Settings, parse
from recem.concept.training import hardware
from recem.concept.training.base_stage import Base, train_base
from recem.concept.training.checkpoints import TensorFile
from recem.concept.training.configuration import (
    active,
    check_combination,
    custom_defaults,
    engine_name,
    resolve,
    trains_jointly,
)
from recem.concept.training.distributed import DistContext
from recem.concept.training.inputs import Inputs, prepare, read_data
from recem.concept.training.loop import Context, Diverged, Epoch, to_end
from recem.concept.training.realigner_stage import realigner_epochs
from recem.config.space import Values
from recem.errors import InputError, Notify, some
from recem.records import Outcome, Report
from recem.runtime.devices import fast_precision, local_device, unseen_gpu_warning
from recem.runtime.machine import usable_cpus
from recem.search.protocols import Slot
from recem.workloads.facts import machine_facts
from recem.workloads.failures import failure

Steps = Generator[Epoch, None, None]


@dataclass
class ConceptTrial:
    """The training and scoring of one configuration with one seed.

    ``settings.train.precision`` must be resolved. A ``final`` trial keeps its model and per-sample outcomes.
    """

    settings: Settings
    seed: int
    inputs: Inputs
    dist: DistContext
    cache: Cache
    final: bool = False
    user_code: str = ""
    """A hash of the user's code, which keys the cached stages."""

    def __post_init__(self) -> None:
        self.context = Context(self.seed, self.dist, self.cache, self.settings.train.checkpoint_seconds, self.user_code)
        self._outcome = Outcome()
        self._started = time.monotonic()

    def run(self) -> Outcome:
        to_end(self.steps())
        return self.outcome()

    def steps(self) -> Steps:
        """Run the trial, yielding after each epoch, where a search may prune it.

        Divergence and errors end up in the outcome; they are not raised.
        """
        try:
            with hardware.tuned(self.dist.threads):
                yield from self._stages()
        except Diverged as error:
            self._outcome = Outcome("diverged", str(error))
        except BdbQuit:  # leaving a debugger is no result of the trial
            raise
        except Exception as error:
            self._outcome = failure(error)

    def _stages(self) -> Steps:
        base = yield from train_base(self.settings, self.inputs, self.context)
        realigner = yield from realigner_epochs(base)
        self.context.on_report(Report("evaluation"))
        evaluate(base, realigner, self.final, self._outcome)
        if math.isnan(self._outcome.metrics["val.intervention_loss"]):
            raise Diverged("the predictions are not finite")
        if self.final:
            self._outcome.model = _stored_model(base, realigner).pack()

    def outcome(self) -> Outcome:
        """Return the outcome so far."""
        outcome = replace(self._outcome, tables=dict(self._outcome.tables))
        history = self.context.history
        for record in history:
            outcome.add("epochs", 1, **record)
        outcome.facts = outcome.facts | machine_facts(
            Slot(str(self.dist.device), self.dist.threads, size=self.dist.size), self._started
        )
        outcome.facts |= {
            "engine": engine_name(self.settings, self.dist.size),
            "epochs_run": sum(record["stage"] != "realigner" for record in history),
            "resumed_epochs": self.context.resumed,
            "cached_stages": len(self.context.cached),
        }
        return outcome


def read_folds(name: str, path: str | Path | None, chosen: Values) -> Folds:
    """Load a data set under the settings that were chosen, and deal it into its validation folds."""
    options = parse(chosen, custom_defaults()).data
    return Folds(read_data(name, path, chosen), options)


def local_trial(
    dataset: Dataset, chosen: Values, seed: int, threads: int | None, notify: Notify, user_code: str = ""
) -> ConceptTrial:
    """Set up a final trial on this machine, on its GPU if it has one. With folds, it validates on its seed's."""
    device = local_device()
    if warning := unseen_gpu_warning():
        notify(f"Warning: {warning}")
    settings = with_precision_for(device, resolve(chosen, dataset.defaults))
    folds = Folds(dataset, settings.data)
    check_fits(settings, folds.split_sizes["train"], 1)
    if folds.count > 1:
        notify(f"Seed {seed} validates on fold {seed % folds.count} of the folds 0 to {folds.count - 1}.")
    read = active(settings).keys() - ({"train.zero"} if engine_name(settings, 1) == "torch" else set())
    if idle := [name for name in chosen if name not in read and not name.startswith("data.")]:
        notify(f"These settings have no effect here: {some(idle)}.")
    # The thread count changes the last bits of sums, so the default is a study's wherever that costs little.
    dist = DistContext(device, threads or (usable_cpus() if settings.backbone.finetune else 1))
    cache = OptionalCache.of("stages", notify)
    inputs = prepare(folds.of_seed(seed), settings, folds.extractor(extract))
    return ConceptTrial(settings, seed, inputs, dist, cache, final=True, user_code=user_code)


def with_precision_for(device: torch.device, settings: Settings) -> Settings:
    """Return the settings with ``train.precision=auto`` decided for a device of this machine."""
    if settings.train.precision != "auto":
        return settings
    return resolve(settings.flat() | {"train.precision": fast_precision(device.type == "cuda")})


def check_fits(settings: Settings, samples: int, workers: int) -> None:
    """Refuse what would fail only once training is under way."""
    check_combination(settings)
    engine_name(settings, workers)
    if settings.backbone.finetune and settings.backbone.blocks:
        check_blocks(settings.backbone)
    if settings.realigner.fit_on == "folds":
        samples -= math.ceil(samples / settings.realigner.folds)
    smallest = samples // math.ceil(samples / settings.train.batch_size)
    parts = workers * settings.train.accumulation if settings.backbone.finetune else 1
    if smallest < 2 * parts:
        raise InputError(
            f"A batch of {smallest} samples is too small for {workers} workers and train.accumulation="
            f"{settings.train.accumulation}: each part needs 2. Raise train.batch_size."
        )


def _stored_model(base: Base, realigner: Realigner | None) -> TensorFile:
    settings = base.model.settings
    parts = base.weights() | {"scaling": {name: torch.tensor(array) for name, array in base.inputs.scaling.items()}}
    if realigner is not None and not trains_jointly(settings):
        parts["realigner"] = realigner.state_dict()
    notes = {**base.inputs.description, "features": base.model.shape.features, "settings": settings.flat()}
    return TensorFile(parts, notes)
