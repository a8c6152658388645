"""Runs a coordinator's trials on Ray Tune."""

import logging
import math
import os
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.tune.schedulers import ASHAScheduler, FIFOScheduler
from ray.tune.search import Searcher
from ray.util.metrics import Gauge

from recem.errors import InputError, StudyFailed, UnusableGpu
from recem.records import Outcome
from recem.settings import Settings
from recem.study import nodes
from recem.study.coordinator import Coordinator, TrialResult
from recem.study.placement import Placement
from recem.study.plan import Job
from recem.study.preparation import Prepared
from recem.study.pruning import RUNGS
from recem.study.supplies import Supplies
from recem.study.survey import survey
from recem.study.trainable import RecemTrial, reservation
from recem.study.watcher import Watcher

RETRIES = 3
_LOOK_SECONDS = 5
_TUNE = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1e9",  # the store is what a study resumes from
    "TUNE_FORCE_TRIAL_CLEANUP_S": "1",
    "TUNE_WARN_INSUFFICENT_RESOURCE_THRESHOLD_S": "1e9",
    "RAY_AIR_NEW_OUTPUT": "0",
}


class RayExecutor:
    """Ray must be connected for as long as it is used."""

    def __init__(self, prepared: Prepared, watcher: Watcher) -> None:
        self.prepared = prepared
        self.watcher = watcher

    def check(self, known: list[Settings]) -> str:
        finetunes = any(settings.backbone.finetune for settings in known)
        reachable = nodes.potential()
        self.placement = placement = Placement.choose(self.prepared.request, reachable, finetunes)
        if not placement.slots(reachable):
            raise InputError(placement.shortfall(reachable))
        if placement.workers > 1 and not finetunes:
            self.watcher.notify(
                "Workers divide the backbone's work. With frozen features, more than one brings no speed."
            )
        precision = survey(placement, self._image_files() if finetunes else [], self.watcher.notify)
        self.watcher.notify(f"Trials run {placement.slots(nodes.resources())} at a time, each on {placement}.")
        return precision

    def load(self, known: list[Settings]) -> dict[str, str] | None:
        prepared = self.prepared
        self.supplies = Supplies(prepared.asked.name, prepared.dataset, self.watcher, on_gpu=bool(self.placement.gpus))
        for settings in known:
            self.supplies.inputs(settings, final=False)
        return self.supplies.backbone

    def run(self, coordinator: Coordinator) -> None:
        Session(coordinator, self.supplies, self.placement, self.watcher).run()

    def _image_files(self) -> list[Path]:
        listed = [split.inputs for split in self.prepared.dataset.splits.values() if isinstance(split.inputs, list)]
        return [file for inputs in listed for file in inputs if isinstance(file, Path)]


@dataclass
class Session:
    """The driver's side of a study that is running on Tune."""

    coordinator: Coordinator
    supplies: Supplies
    placement: Placement
    watcher: Watcher
    jobs: dict[str, Job] = field(default_factory=dict)
    """Running trials, by Tune's id."""

    def __post_init__(self) -> None:
        self._looked = 0.0
        self.overdue = time.monotonic() + nodes.START_SECONDS
        """When to say that no trial has started; never, once one has."""
        self._said: set[str] = set()
        self._released: Any = None
        tags = {"study": self.coordinator.store.study.name}
        self._trials = Gauge("recem_trials", "Finished trials", ("study", "status")).set_default_tags(tags)
        self._best = Gauge("recem_best_score", "Best validation objective", ("study",)).set_default_tags(tags)

    def run(self) -> None:
        os.environ.update(_TUNE)
        logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
        self.look()
        scheduler = _Pruner() if self.coordinator.store.study.prune else _Queue()
        # Tune's cost per trial grows with the trials it has seen, so a long study runs in waves.
        while not self.coordinator.exhausted:
            os.environ["TUNE_MAX_PENDING_TRIALS_PG"] = str(self.coordinator.slots)
            with tempfile.TemporaryDirectory(prefix="recem-") as scratch:
                tune.run(
                    RecemTrial,
                    name="recem",
                    search_alg=_Searcher(self, max(500, 50 * self.coordinator.slots)),
                    scheduler=scheduler,
                    callbacks=[_Recorder(self)],
                    resources_per_trial=reservation(self.placement),
                    num_samples=-1,
                    reuse_actors=True,
                    max_failures=RETRIES,
                    raise_on_failed_trial=False,
                    checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                    storage_path=scratch,
                    verbose=0,
                )

    def start(self, tune_id: str) -> dict[str, Any] | None:
        """The next trial's configuration for Tune."""
        if (job := self.coordinator.ask()) is None:
            return None
        self.jobs[tune_id] = job
        return {
            "name": job.trial_id,
            "settings": job.settings.model_dump_json(),
            "seed": job.seed,
            "final": job.final,
            "prune": self.coordinator.may_prune(job),
            "inputs": self.supplies.inputs(job.settings, job.final),
            "keeper": self.supplies.name,
        } | vars(self.placement)

    def finish(self, tune_id: str, outcome: Outcome, attempts: int) -> None:
        job = self.jobs.pop(tune_id)
        self.release(job)
        outcome.facts.setdefault("world_size", self.placement.workers)
        self.coordinator.tell(TrialResult(job, outcome, attempts))
        self._export(self.coordinator.progress())

    def release(self, job: Job) -> None:
        self._released = self.supplies.keeper.release.remote(job.trial_id)

    def look(self) -> None:
        """Every few seconds: has the cluster changed size, has a trial started, and can the cache still be written?"""
        if time.monotonic() - self._looked < _LOOK_SECONDS:
            return
        self._looked, present = time.monotonic(), nodes.resources()
        self.coordinator.slots = max(self.placement.slots(present), 1)
        if not self.placement.slots(present):
            self._say_once(f"Waiting for nodes. {self.placement.shortfall(present)}")
        elif self._looked > self.overdue:
            self.overdue = math.inf
            self.watcher.notify(nodes.why_idle())
        try:
            if self._released is not None and (problem := ray.get(self._released)):
                self._say_once(problem)
        except ray.exceptions.RayActorError:
            raise StudyFailed("The actor that serves the data and the stage cache has died.") from None
        progress = self.coordinator.progress()
        self._export(progress)
        self.watcher.progress(progress)

    def _export(self, summary: dict[str, Any]) -> None:
        """To Ray's metrics."""
        for status, count in summary["statuses"].items():
            self._trials.set(count, {"status": status})
        if summary["best"] and math.isfinite(summary["best"]["value"]):
            self._best.set(summary["best"]["value"])

    def _say_once(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self.watcher.notify(text)


class _Searcher(Searcher):
    def __init__(self, session: Session, most: int) -> None:
        super().__init__()
        self.session, self.left = session, most

    def suggest(self, trial_id: str) -> dict[str, Any] | str | None:
        config = self.session.start(trial_id) if self.left else None
        self.left -= config is not None
        return config or (Searcher.FINISHED if self.session.coordinator.exhausted or not self.left else None)

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        pass

    def get_state(self) -> dict[str, Any]:
        return {}


class _Recorder(tune.Callback):
    """Ended trials are stored at the end of Tune's step, where it lets an error through as it is."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.ended: list[tuple[str, Outcome, int]] = []
        self.unusable_gpu: str | None = None

    def __reduce__(self) -> tuple[Callable[[], Any], tuple[()]]:
        return tune.Callback, ()  # Tune pickles its callbacks, and never needs this one back

    def on_trial_start(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self.session.overdue = math.inf

    def on_trial_result(self, iteration: int, trials: Any, trial: Any, result: dict[str, Any], **info: Any) -> None:
        if "unusable_gpu" in result:
            self.unusable_gpu = result["unusable_gpu"]
            return
        outcome = result.pop("outcome")  # or Tune would hold every trial's tables in memory
        if result["done"]:
            outcome.status = "pruned" if "rung" in result else outcome.status
            self.ended.append((trial.trial_id, outcome, trial.num_failures + 1))

    def on_trial_recover(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        job = self.session.jobs[trial.trial_id]
        self.session.release(job)
        self.session.watcher.notify(f"Trial {job.trial_id} lost a worker. Retry {trial.num_failures} of {RETRIES}.")

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        lines = str(trial.get_error() or "no message").strip().splitlines()
        outcome = Outcome("failed", f"Its worker was lost {trial.num_failures} times: {lines[-1][:500]}")
        self.ended.append((trial.trial_id, outcome, trial.num_failures))

    def on_step_end(self, iteration: int, trials: Any, **info: Any) -> None:
        while self.ended:
            self.session.finish(*self.ended.pop(0))
        if self.unusable_gpu:
            raise UnusableGpu(f"{self.unusable_gpu}\nFinished trials are stored, and the same command resumes.")
        self.session.look()


class _Queue(FIFOScheduler):
    def choose_trial_to_run(self, tune_controller: Any) -> Any:
        """A free worker goes to the newest trial, which is the least likely to have one of its own starting.

        Tune would kill that one, and with trials shorter than a worker's start, some would never get to work.
        """
        newest = tune_controller.get_trials()[-1:]
        return next((trial for trial in newest if trial.status == trial.PENDING), None)


class _Pruner(ASHAScheduler, _Queue):
    """Only optimize trials report at rungs, so no other is ever pruned."""

    def __init__(self) -> None:
        super().__init__("rung", "monitor", "min", max_t=99, grace_period=RUNGS[0], reduction_factor=2)
