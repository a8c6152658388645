"""One configuration and one seed, from features to metrics."""

import math
import socket
import time
import traceback
from bdb import BdbQuit
from collections.abc import Callable, Generator
from dataclasses import dataclass, replace

import torch

from recem.cache import Shelf, cache_root
from recem.data.dataset import Dataset
from recem.data.features import usable_cpus
from recem.devices import local_device, unseen_gpu_warning
from recem.errors import InputError, some
from recem.interventions.realigners import Realigner
from recem.records import Outcome
from recem.settings import Settings, Values
from recem.training import hardware
from recem.training.base_stage import Base, train_base
from recem.training.checkpoints import Bundle
from recem.training.configuration import active, engine_name, resolve, trains_jointly
from recem.training.evaluation import evaluate
from recem.training.inputs import Inputs, prepare
from recem.training.loop import Context, Diverged, Epoch, to_end
from recem.training.realigner_stage import train_realigner
from recem.training.team import Team

Steps = Generator[Epoch, None, None]


@dataclass
class Trial:
    """``settings.train.precision`` must be resolved. A ``final`` trial keeps its model and per-sample outcomes."""

    settings: Settings
    seed: int
    inputs: Inputs
    team: Team
    shelf: Shelf
    final: bool = False

    def __post_init__(self) -> None:
        self.context = Context(self.seed, self.team, self.shelf, self.settings.train.checkpoint_seconds)
        self._outcome, self._started = Outcome(), time.monotonic()

    def run(self) -> Outcome:
        to_end(self.steps())
        return self.outcome()

    def steps(self) -> Steps:
        """Yields after each epoch of the base model, where a search may prune it.

        Divergence and errors end up in the outcome; they are not raised.
        """
        try:
            with hardware.tuned(self.team.threads):
                yield from self._stages()
        except Diverged as error:
            self._outcome = Outcome("diverged", str(error))
        except BdbQuit:  # leaving a debugger is no result of the trial
            raise
        except Exception as error:
            self._outcome = Outcome("failed", _describe(error))

    def _stages(self) -> Steps:
        base = yield from train_base(self.settings, self.inputs, self.context)
        realigner = train_realigner(base)
        evaluate(base, realigner, self.final, self._outcome)
        if math.isnan(self._outcome.metrics["val.intervention_loss"]):
            raise Diverged("the predictions are not finite")
        if self.final:
            self._outcome.model = _stored_model(base, realigner).pack()

    def outcome(self) -> Outcome:
        """The outcome so far."""
        outcome, history = replace(self._outcome, tables=dict(self._outcome.tables)), self.context.history
        for record in history:
            outcome.add("epochs", 1, **record)
        outcome.facts = outcome.facts | {
            "seconds": time.monotonic() - self._started,
            "node": socket.gethostname(),
            "hardware": hardware.describe(self.team.device),
            "engine": engine_name(self.settings, self.team.size),
            "world_size": self.team.size,
            "threads": self.team.threads,
            "epochs_run": sum(record["stage"] != "realigner" for record in history),
            "resumed_epochs": self.context.resumed,
        }
        return outcome


def local_trial(
    dataset: Dataset, chosen: Values, seed: int, threads: int | None, notify: Callable[[str], None]
) -> Trial:
    """A final trial on this machine, on its GPU if it has one."""
    device = local_device()
    if warning := unseen_gpu_warning():
        notify(f"Warning: {warning}")
    settings = resolve(chosen, dataset.defaults)
    if settings.train.precision == "auto":
        precision = hardware.fast_precision(device.type == "cuda")
        settings = resolve({**chosen, "train.precision": precision}, dataset.defaults)
    check_fits(settings, len(dataset.splits["train"]), 1)
    if idle := [name for name in chosen if name not in active(settings) and not name.startswith("data.")]:
        notify(f"These settings have no effect here: {some(idle)}.")
    # The thread count changes the last bits of sums, so the default is a study's wherever that costs little.
    team = Team(device, threads or (usable_cpus() if settings.backbone.finetune else 1))
    return Trial(settings, seed, prepare(dataset, settings), team, Shelf(cache_root() / "stages"), final=True)


def check_fits(settings: Settings, samples: int, workers: int) -> None:
    """Refuse what would fail only once training is under way."""
    engine_name(settings, workers)
    if settings.realigner.fit_on == "folds":
        samples -= math.ceil(samples / settings.realigner.folds)
    smallest = samples // math.ceil(samples / settings.train.batch_size)
    parts = workers * settings.train.accumulation if settings.backbone.finetune else 1
    if smallest < 2 * parts:
        raise InputError(
            f"A batch of {smallest} samples is too small for {workers} workers and train.accumulation="
            f"{settings.train.accumulation}: each part needs 2. Raise train.batch_size."
        )


def _describe(error: Exception) -> str:
    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__}: {str(error)[:2000]} (in {place.name}, line {place.lineno})"


def _stored_model(base: Base, realigner: Realigner | None) -> Bundle:
    settings = base.model.settings
    parts = base.weights() | {"scaling": {k: torch.tensor(v) for k, v in base.inputs.scaling.items()}}
    if realigner is not None and not trains_jointly(settings):
        parts["realigner"] = realigner.state_dict()
    notes = {**base.inputs.description, "features": base.model.shape.features, "settings": settings.flat()}
    return Bundle(parts, notes)
