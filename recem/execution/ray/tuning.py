"""The driver's side of a study that is running on Tune."""

import math
import signal
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import ray
from ray import tune
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher
from ray.util.metrics import Gauge

from recem.errors import InputError, StudyFailed
from recem.execution.placement import Placement
from recem.execution.ray import nodes
from recem.execution.ray.connection import environment, silenced
from recem.execution.ray.shared_inputs import SharedInputs
from recem.execution.ray.trainable import RecemTrial, reservation
from recem.execution.ray.worker import Assignment
from recem.records import Outcome
from recem.search.coordinator import Coordinator
from recem.search.protocols import Watcher
from recem.search.trials import TrialResult, TrialSpec

RETRIES = 3
_LOOK_SECONDS = 5
_LEAST_WAVE = 500
_WAVE_PER_SLOT = 50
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
class TuneSession:
    coordinator: Coordinator
    shared: SharedInputs
    placement: Placement
    watcher: Watcher
    running: dict[str, TrialSpec] = field(default_factory=dict)
    """By Tune's id."""

    def __post_init__(self) -> None:
        self.interrupted = False
        self._looked = 0.0
        self.overdue = time.monotonic() + nodes.START_SECONDS
        """When to say that no trial has started; never, once one has."""
        self._said: set[str] = set()
        self._released: Any = None
        tags = {"study": self.coordinator.store.study.name}
        self._trials = Gauge("recem_trials", "Finished trials", ("study", "status")).set_default_tags(tags)
        self._best = Gauge("recem_best_score", "Best validation objective", ("study",)).set_default_tags(tags)

    def run(self) -> None:
        self.look()
        # Tune's cost per trial grows with the trials it has seen, so a long study runs in waves.
        while not self.coordinator.exhausted:
            pending = {"TUNE_MAX_PENDING_TRIALS_PG": str(self.coordinator.slots)}
            with environment(_TUNE | pending), silenced("ray.tune"), self._orderly_interrupt():
                self._run_wave(max(_LEAST_WAVE, _WAVE_PER_SLOT * self.coordinator.slots))

    @contextmanager
    def _orderly_interrupt(self) -> Iterator[None]:
        """Tune frees its workers after an Exception, but not after Ctrl-C. In a user's own session they would stay."""
        is_main = threading.current_thread() is threading.main_thread()
        if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
            yield
            return

        def note(number: int, frame: object) -> None:
            self.interrupted = True
            signal.signal(signal.SIGINT, signal.default_int_handler)  # a second Ctrl-C does not wait

        signal.signal(signal.SIGINT, note)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, signal.default_int_handler)
            if self.interrupted:
                raise KeyboardInterrupt from None

    def _run_wave(self, most: int) -> None:
        with tempfile.TemporaryDirectory(prefix="recem-") as scratch:
            tune.run(
                RecemTrial,
                name="recem",
                search_alg=_Searcher(self, most),
                scheduler=_Queue(),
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
        spec = self.coordinator.ask()
        if spec is None:
            return None
        self.running[tune_id] = spec
        return {"assignment": Assignment(spec, self.placement, self.shared.name, self.shared.key_of(spec))}

    def finish(self, tune_id: str, outcome: Outcome, attempts: int) -> None:
        spec = self.running.pop(tune_id)
        self.release(spec)
        outcome.facts.setdefault("world_size", self.placement.workers)
        self.coordinator.tell(TrialResult(spec, outcome, attempts))
        self._export(self.coordinator.progress())

    def release(self, spec: TrialSpec) -> None:
        self._released = self.shared.cache.release.remote(spec.trial_id)

    def look(self) -> None:
        """Every few seconds: has the cluster changed size, has a trial started, and can the cache still be written?"""
        if time.monotonic() - self._looked < _LOOK_SECONDS:
            return
        self._looked = time.monotonic()
        present = nodes.resources()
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
    def __init__(self, session: TuneSession, most: int) -> None:
        super().__init__()
        self.session = session
        self.left = most

    def suggest(self, trial_id: str) -> dict[str, Any] | str | None:
        if not self.left or self.session.coordinator.exhausted:
            return Searcher.FINISHED
        config = self.session.start(trial_id)
        if config is not None:
            self.left -= 1
        return config

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        pass

    def get_state(self) -> dict[str, Any]:
        return {}


class _Recorder(tune.Callback):
    """Ended trials are stored at the end of Tune's step, where it lets an error through as it is."""

    def __init__(self, session: TuneSession) -> None:
        self.session = session
        self.ended: list[tuple[str, Outcome, int]] = []
        self.refusal: str | None = None

    def __reduce__(self) -> tuple[Callable[[], Any], tuple[()]]:
        return tune.Callback, ()  # Tune pickles its callbacks, and never needs this one back

    def on_trial_start(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self.session.overdue = math.inf

    def on_trial_result(self, iteration: int, trials: Any, trial: Any, result: dict[str, Any], **info: Any) -> None:
        if "refusal" in result:
            self.refusal = result["refusal"]
        else:
            outcome = result.pop("outcome")  # or Tune would hold every trial's tables in memory
            self.ended.append((trial.trial_id, outcome, trial.num_failures + 1))

    def on_trial_recover(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        spec = self.session.running[trial.trial_id]
        self.session.release(spec)
        self.session.watcher.notify(f"Trial {spec.trial_id} lost a worker. Retry {trial.num_failures} of {RETRIES}.")

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        lines = str(trial.get_error() or "no message").strip().splitlines()
        outcome = Outcome("failed", f"Its worker was lost {trial.num_failures} times: {lines[-1][:500]}")
        self.ended.append((trial.trial_id, outcome, trial.num_failures))

    def on_step_end(self, iteration: int, trials: Any, **info: Any) -> None:
        while self.ended:
            self.session.finish(*self.ended.pop(0))
        if self.refusal:
            raise InputError(f"{self.refusal}\nFinished trials are stored, and the same command resumes.")
        if self.session.interrupted:
            raise InterruptedError
        self.session.look()


class _Queue(FIFOScheduler):
    def choose_trial_to_run(self, tune_controller: Any) -> Any:
        """A free worker goes to the newest trial, which is the least likely to have one of its own starting.

        Tune would kill that one, and with trials shorter than a worker's start, some would never get to work.
        """
        newest = tune_controller.get_trials()[-1:]
        return next((trial for trial in newest if trial.status == trial.PENDING), None)
