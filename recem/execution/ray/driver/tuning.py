"""Runs a supervisor's attempts as Tune's trials. Tune retries none: the supervisor decides whether, and where."""

import signal
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ray import tune
from ray.exceptions import RayActorError, RayTaskError
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from recem.execution.ray.cluster.connection import environment, silenced
from recem.execution.ray.driver.supervisor import Supervisor
from recem.execution.ray.messages import Assignment, Ending, Lost
from recem.execution.ray.worker.trainable import RecemTrial

_LEAST_WAVE = 500
_WAVE_PER_SLOT = 50
_PAUSE_SECONDS = 0.1
_TUNE_ENVIRONMENT = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1e9",  # the store is what a study resumes from
    "TUNE_FORCE_TRIAL_CLEANUP_S": "10",  # with less, Tune starts no trial while it waits for a worker to stop
    "TUNE_WARN_INSUFFICENT_RESOURCE_THRESHOLD_S": "1e9",
    "RAY_AIR_NEW_OUTPUT": "0",
    "RAY_TRAIN_COUNT_PREEMPTION_AS_FAILURE": "1",  # or Tune restarts a preempted trial itself, and tells nobody
}


class _Stuck(Exception):
    """Ends a wave whose attempts wait for nodes that have gone. Tune cannot change what a trial has asked for."""


def run_on_tune(supervisor: Supervisor) -> None:
    """Run a study in waves of ``tune.run``, since Tune's cost per trial grows with the trials it has seen."""
    supervisor.poll()
    while not supervisor.is_done:
        if first := supervisor.assign():
            with environment(_TUNE_ENVIRONMENT), silenced("ray.tune"), _orderly_interrupt() as interrupted:
                _run_wave(supervisor, first, interrupted)
            supervisor.requeue_waiting()
        else:
            time.sleep(_PAUSE_SECONDS)
        supervisor.poll()


@contextmanager
def _orderly_interrupt() -> Iterator[threading.Event]:
    """Turn Ctrl-C into an event, and raise ``KeyboardInterrupt`` only at the end of the block.

    Tune frees its workers after an Exception, but not after Ctrl-C. In a user's own session they would stay.
    """
    interrupted = threading.Event()
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield interrupted
        return

    def note(number: int, frame: object) -> None:
        interrupted.set()
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a second Ctrl-C does not wait

    signal.signal(signal.SIGINT, note)
    try:
        yield interrupted
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        if interrupted.is_set():
            raise KeyboardInterrupt from None


def _run_wave(supervisor: Supervisor, first: Assignment, interrupted: threading.Event) -> None:
    with tempfile.TemporaryDirectory(prefix="recem-") as scratch, suppress(_Stuck):
        tune.run(
            RecemTrial,
            name="recem",
            search_alg=_Searcher(supervisor, first),
            scheduler=_Scheduler(supervisor),
            callbacks=[_SupervisorCallback(supervisor, interrupted)],
            num_samples=-1,
            reuse_actors=True,
            max_failures=0,
            raise_on_failed_trial=False,
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            storage_path=scratch,
            verbose=0,
        )


class _Searcher(Searcher):
    def __init__(self, supervisor: Supervisor, first: Assignment) -> None:
        super().__init__()
        self.supervisor = supervisor
        self.first: Assignment | None = first
        self.attempts_given = 0

    def suggest(self, trial_id: str) -> dict[str, Any] | str | None:
        """Give Tune the next attempt. The wave stays open while any attempt runs, since that may have to run again."""
        if self.attempts_given >= max(_LEAST_WAVE, _WAVE_PER_SLOT * self.supervisor.capacity.slots):
            return Searcher.FINISHED
        assignment = self.first or self.supervisor.assign()
        self.first = None
        if assignment is None:
            return None if self.supervisor.attempts else Searcher.FINISHED
        self.attempts_given += 1
        return {"assignment": assignment}

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        pass

    def get_state(self) -> dict[str, Any]:
        return {}


class _SupervisorCallback(tune.Callback):
    """Passes Tune's events on to the supervisor.

    Ended attempts are passed on at the end of Tune's step, where it lets an error through as it is.
    """

    def __init__(self, supervisor: Supervisor, interrupted: threading.Event) -> None:
        self.supervisor = supervisor
        self.interrupted = interrupted
        self.ended: dict[str, Ending | None] = {}

    def __reduce__(self) -> tuple[Callable[[], Any], tuple[()]]:
        return tune.Callback, ()  # Tune pickles its callbacks, and never needs this one back

    def on_trial_start(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self.supervisor.started(_attempt_id(trial), trial.temporary_state.ray_actor)

    def on_trial_result(self, iteration: int, trials: Any, trial: Any, result: dict[str, Any], **info: Any) -> None:
        self.ended[_attempt_id(trial)] = result.pop("ending", None)  # or Tune would hold every trial's tables in memory

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        # `trial.get_error()` looks in Tune's storage, which has the file only once Tune has synced it.
        error = Path(trial.error_file).read_text(errors="replace") if trial.error_file else ""
        if _attempt_id(trial) in self.supervisor.attempts:
            self.ended.setdefault(_attempt_id(trial), Lost(error))

    def on_step_end(self, iteration: int, trials: Any, **info: Any) -> None:
        while self.ended:
            self.supervisor.ended(*self.ended.popitem())
        if self.interrupted.is_set():
            raise InterruptedError
        self.supervisor.poll()
        if self.supervisor.is_stuck():
            raise _Stuck


def _attempt_id(trial: Any) -> str:
    return trial.config["assignment"].attempt


class _Scheduler(FIFOScheduler):
    def __init__(self, supervisor: Supervisor) -> None:
        super().__init__()
        self.supervisor = supervisor

    def on_trial_add(self, tune_controller: Any, trial: Any) -> None:
        _take_other_errors_for_deaths(tune_controller._actor_manager)

    def choose_trial_to_run(self, tune_controller: Any) -> Any:
        """Give a free worker to the oldest waiting trial, since later suggestions depend on its result.

        A trial whose own worker is starting comes last, and is not counted as waiting. Tune would kill that worker, and
        with trials shorter than a worker's start, new nodes would never get to work.
        """
        live = tune_controller.get_live_trials()
        pending = {_attempt_id(trial): trial for trial in live if trial.status == trial.PENDING}
        by_age = [pending[attempt] for attempt in self.supervisor.attempts if attempt in pending]
        starting = {trial for trial in by_age if _has_a_worker(tune_controller, trial)}
        # Only a scheduler is handed the controller.
        tune_controller.update_max_pending_trials(self.supervisor.capacity.most_waiting + len(starting))
        has_free_worker = tune_controller._actor_cache.has_cached_object
        served = [trial for trial in by_age if has_free_worker(trial.placement_group_factory)]
        return min(served or by_age, key=starting.__contains__, default=None)


def _has_a_worker(tune_controller: Any, trial: Any) -> bool:
    actor = tune_controller._trial_to_actor.get(trial)
    return actor is not None and tune_controller._actor_manager.is_actor_started(actor)


def _take_other_errors_for_deaths(actor_manager: Any) -> None:
    """Have Tune fail one trial, and not stop altogether, at an error that is neither an actor's nor a task's.

    Ray raises such errors for a worker that it has ended for want of memory, and for a result lost with its node.
    """

    def on_failure(tracked_actor_task: Any, exception: Exception) -> None:
        if not isinstance(exception, RayActorError | RayTaskError):
            exception = RayActorError(error_msg=str(exception))
        type(actor_manager)._actor_task_failed(actor_manager, tracked_actor_task, exception)

    actor_manager._actor_task_failed = on_failure
