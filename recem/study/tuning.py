"""Runs a plan on Ray Tune, and puts each trial in the store the moment it ends."""

import logging
import math
import os
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import ray
from ray import tune
from ray.tune.schedulers import ASHAScheduler, FIFOScheduler
from ray.tune.search import Searcher
from ray.util.metrics import Gauge

from recem.errors import StudyFailed, UnusableGpu
from recem.records import Outcome
from recem.store.claim import Heartbeat
from recem.store.progress import Tally
from recem.store.store import Store
from recem.study import nodes
from recem.study.placement import Placement
from recem.study.plan import Job, Plan
from recem.study.suggestions import Suggestions
from recem.study.supplies import Supplies
from recem.study.trainable import RecemTrial, reservation
from recem.study.watcher import Watcher
from recem.study.worker import RUNGS

RETRIES = 3
_HOPELESS_AFTER = 4
_INDEX_EVERY = 500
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


@dataclass
class Session:
    """The driver's side of a running study."""

    store: Store
    plan: Plan
    tally: Tally
    suggestions: Suggestions
    supplies: Supplies
    placement: Placement
    heartbeat: Heartbeat
    watcher: Watcher
    jobs: dict[str, Job] = field(default_factory=dict)
    """Running trials, by Tune's id."""
    outcomes: Counter[str] = field(default_factory=Counter)
    """Of this run alone."""

    def __post_init__(self) -> None:
        self._looked = 0.0
        self.overdue = time.monotonic() + nodes.START_SECONDS
        """When to say that no trial has started; never, once one has."""
        self._said: set[str] = set()
        self._released: Any = None
        tags = {"study": self.store.study.name}
        self._trials = Gauge("recem_trials", "Finished trials", ("study", "status")).set_default_tags(tags)
        self._best = Gauge("recem_best_score", "Best validation objective", ("study",)).set_default_tags(tags)

    def run(self) -> None:
        os.environ.update(_TUNE)
        logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
        self.look()
        scheduler = _Pruner() if self.store.study.prune else _Queue()
        # Tune's cost per trial grows with the trials it has seen, so a long study runs in waves.
        while not self.plan.exhausted:
            os.environ["TUNE_MAX_PENDING_TRIALS_PG"] = str(self.heartbeat.slots)
            with tempfile.TemporaryDirectory(prefix="recem-") as scratch:
                tune.run(
                    RecemTrial,
                    name="recem",
                    search_alg=_Searcher(self, max(500, 50 * self.heartbeat.slots)),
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
        if (job := self.plan.next(self.suggestions.ask, self.store.save_study, self.heartbeat.slots)) is None:
            return None
        self.jobs[tune_id], final = job, job.phase == "confirm"
        return {
            "name": job.trial_id,
            "settings": job.settings.model_dump_json(),
            "seed": job.seed,
            "final": final,
            "prune": job.phase == "optimize" and self.store.study.prune,
            "inputs": self.supplies.inputs(job.settings, final),
            "keeper": self.supplies.name,
        } | vars(self.placement)

    def finish(self, tune_id: str, outcome: Outcome, attempts: int) -> None:
        if self.heartbeat.usurped:
            raise StudyFailed(f"Another driver has taken over {self.store.folder.location}.")
        job = self.jobs.pop(tune_id)
        row = job.row() | {"seconds": 0.0, "world_size": self.placement.workers} | outcome.facts | outcome.metrics
        row |= {"status": outcome.status, "error": outcome.error, "attempts": attempts, "finished": time.time()}
        self.store.add(row, outcome)
        self.release(job)
        self.plan.record(row)
        self.tally.add(row)
        self.suggestions.tell(row)
        self.outcomes[outcome.status] += 1
        if self.outcomes.total() % _INDEX_EVERY == 0:
            self.store.index()
        self.show()
        if self.tally.statuses["failed"] == self.tally.statuses.total() and self.outcomes.total() >= _HOPELESS_AFTER:
            raise self.all_failed()

    def all_failed(self) -> StudyFailed:
        ((error, _),) = self.tally.failures.most_common(1)
        count = self.tally.statuses["failed"]
        return StudyFailed(f"The first {count} trials all failed: {error}\nOnce that is mended, add --retry-failed.")

    def release(self, job: Job) -> None:
        self._released = self.supplies.keeper.release.remote(job.trial_id)

    def look(self) -> None:
        """Every few seconds: has the cluster changed size, has a trial started, and can the cache still be written?"""
        if time.monotonic() - self._looked < _LOOK_SECONDS:
            return
        self._looked, present = time.monotonic(), nodes.resources()
        self.heartbeat.slots = max(self.placement.slots(present), 1)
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
        self.show()

    def show(self) -> None:
        summary = self.tally.summary(self.heartbeat.slots)
        for status, count in summary["statuses"].items():
            self._trials.set(count, {"status": status})
        if summary["best"] and math.isfinite(summary["best"]["value"]):
            self._best.set(summary["best"]["value"])
        self.watcher.progress(summary)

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
        return config or (Searcher.FINISHED if self.session.plan.exhausted or not self.left else None)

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
