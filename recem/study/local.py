"""``--address none``: trials run one by one in this process, where prints and breakpoints work."""

from contextlib import closing
from functools import partial

import torch

from recem.cache import Shelf, cache_root
from recem.data.features import extract, usable_cpus
from recem.devices import CPU, checked_gpu, unseen_gpu_warning
from recem.errors import InputError
from recem.records import Outcome
from recem.settings import Settings
from recem.study.coordinator import Coordinator, TrialResult
from recem.study.placement import Placement, Resources
from recem.study.plan import Job
from recem.study.preparation import Prepared
from recem.study.pruning import MedianPruner, rungs_reached
from recem.study.request import Request
from recem.study.watcher import Watcher
from recem.training.hardware import fast_precision
from recem.training.inputs import Inputs, inputs_key, prepare
from recem.training.team import Team
from recem.training.trial import Trial


def this_machine() -> list[Resources]:
    return [{"CPU": usable_cpus(), "GPU": torch.cuda.device_count()}]


def local_placement(request: Request, known: list[Settings]) -> Placement:
    """What Ray would give a trial on this machine, so that both compute the same numbers."""
    if request.workers > 1:
        raise InputError("--address none runs one process. Leave out either it or --workers-per-trial.")
    machine = this_machine()
    placement = Placement.choose(request, machine, any(settings.backbone.finetune for settings in known))
    if not placement.slots(machine):
        raise InputError(placement.shortfall(machine))
    return placement


class LocalExecutor:
    def __init__(self, prepared: Prepared, watcher: Watcher) -> None:
        self.prepared = prepared
        self.watcher = watcher
        self.team = Team(CPU)
        self.shelf = _OptionalShelf(watcher)
        self.pruner = MedianPruner()
        self._inputs: dict[str, Inputs] = {}

    def check(self, known: list[Settings]) -> str:
        placement = local_placement(self.prepared.request, known)
        if self.prepared.request.gpus is None and (warning := unseen_gpu_warning()):
            self.watcher.notify(f"Warning: {warning}")
        self.team = Team(checked_gpu() if placement.gpus else CPU, placement.cpus)
        self.watcher.notify(f"Trials run one at a time in this process, on {self.team.device}.")
        return fast_precision(gpu=bool(placement.gpus))

    def load(self, known: list[Settings]) -> dict[str, str] | None:
        loaded = [self.inputs(settings) for settings in known]
        return loaded[0].description["backbone"]

    def run(self, coordinator: Coordinator) -> None:
        self.watcher.progress(coordinator.progress())
        while job := coordinator.ask():
            outcome = self.train(job, coordinator.may_prune(job))
            if outcome.status == "failed":
                self.watcher.notify(f"Trial {job.trial_id} failed: {outcome.error}")
            coordinator.tell(TrialResult(job, outcome))

    def inputs(self, settings: Settings) -> Inputs:
        key = inputs_key(settings)
        if key not in self._inputs:
            self._inputs[key] = prepare(self.prepared.dataset, settings, partial(extract, device=self.team.device))
        return self._inputs[key]

    def train(self, job: Job, may_prune: bool) -> Outcome:
        inputs = self.inputs(job.settings)
        if not job.final:
            inputs = inputs.for_search()
        trial = Trial(job.settings, job.seed, inputs, self.team, self.shelf, job.final)
        with closing(trial.steps()) as epochs:
            pruned = any(self.pruner.stops(rung) for rung in rungs_reached(epochs, may_prune))
        outcome = trial.outcome()
        if pruned:
            outcome.status = "pruned"
        return outcome


class _OptionalShelf(Shelf):
    """The stage cache. When it is full, that costs time and no results."""

    def __init__(self, watcher: Watcher) -> None:
        super().__init__(cache_root() / "stages")
        self.watcher = watcher
        self._warned = False

    def put(self, key: str, content: bytes) -> None:
        try:
            super().put(key, content)
        except OSError as error:
            if not self._warned:
                self.watcher.notify(f"{self.folder}: {error.strerror}. Stages and checkpoints are not being kept.")
            self._warned = True
