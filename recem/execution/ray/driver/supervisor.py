"""The driver's side of a study on Ray: it hands out attempts, follows them, and runs again those that go wrong."""

import math
import re
import time
import uuid
from collections import deque
from contextlib import ExitStack
from functools import cache
from typing import Any

import ray

from recem.config.options import RunOptions
from recem.execution.gpu_shares import GpuShares, lacked_its_share
from recem.execution.holds import User
from recem.execution.monitoring.activity import Activity
from recem.execution.monitoring.curves import CurveListener, Listeners, TensorBoardFiles
from recem.execution.ray.cluster import nodes
from recem.execution.ray.cluster.causes import is_node_death, summary_of
from recem.execution.ray.cluster.roster import Roster
from recem.execution.ray.cluster.services import Service
from recem.execution.ray.driver.attempts import Attempt, FailureDiagnosis
from recem.execution.ray.driver.capacity import Capacity
from recem.execution.ray.driver.loggers import RayMetrics, TuneLogger
from recem.execution.ray.driver.monitor import MonitorActor
from recem.execution.ray.driver.shared_inputs import SharedInputs
from recem.execution.ray.messages import Assignment, Ending, Finished, Interrupted, Lost, TurnedAway
from recem.execution.ray.worker.leftovers import clear_nodes
from recem.execution.ray.worker.shipping import Shipment
from recem.execution.retries import AttemptFailure, Retries, timeout_error
from recem.records import Outcome
from recem.search.coordinator import Coordinator
from recem.search.protocols import Watcher, Workload
from recem.search.trials import TrialResult, TrialSpec
from recem.store.scratch import Scratch

_POLL_SECONDS = 1
_STUCK_SECONDS = 300


class Supervisor:
    def __init__(
        self, coordinator: Coordinator, workload: Workload, roster: Roster, options: RunOptions, watcher: Watcher
    ) -> None:
        store = coordinator.store
        self.coordinator = coordinator
        self.attempts: dict[str, Attempt] = {}
        """The attempts that have been handed out and have not ended, by id."""
        self.capacity = Capacity(roster, coordinator)
        self._workload = workload
        self._roster = roster
        self._watcher = watcher
        self._name = f"recem-{re.sub(r'[^A-Za-z0-9_]+', '-', store.study.name)}-{uuid.uuid4().hex[:6]}"
        self._retry_queue: deque[TrialSpec] = deque()
        self._diagnoses: list[FailureDiagnosis] = []
        self._retries = Retries(lambda avoided: roster.slots(without=avoided) > 0)
        self._shares = GpuShares(roster.placement)
        self._activity = Activity(options.timeout, watcher.notify)
        self._metrics = RayMetrics(store.study.name)
        self._last_poll = -math.inf
        self._idle_since = time.monotonic()
        self._idle_warning_due = time.monotonic() + nodes.START_SECONDS
        """When to say that no trial has started; never, once one has."""
        self._notify_once = cache(watcher.notify)
        shipment = Shipment.pack(workload.runner(store.manifest), workload.code)
        self._scratch = Scratch.open(store)
        self._nodes_with_scratch = set(roster.alive) if self._scratch.is_resumed else set()
        """The nodes on which trials may have left files."""
        with ExitStack() as stack:
            self._listeners = self._open_listeners(options)
            stack.callback(self._listeners.close)
            self._shared = SharedInputs(self._name, store.folder, watcher.notify, self._activity.reset_silence)
            stack.callback(self._shared.close)
            self._monitor = Service(
                f"{self._name}-monitor", MonitorActor, (), watcher.notify, self._activity.reset_silence
            )
            stack.callback(self._monitor.close)
            self._shared.share("shipment", shipment)
            self._shared.share("routes", self._shared.routes)
            self._shared.share("scratch", self._scratch.places)
            self.close = stack.pop_all().close

    def _open_listeners(self, options: RunOptions) -> Listeners:
        store = self.coordinator.store
        listeners: dict[str, CurveListener] = {
            "TensorBoard files": TensorBoardFiles(store.folder),
            "Ray's metrics": self._metrics,
        }
        for number, callback in enumerate(options.callbacks, start=1):
            listeners[f"callback {number}, {type(callback).__name__}"] = TuneLogger(callback, store, self._workload)
        return Listeners(listeners, self._watcher.notify)

    @property
    def is_done(self) -> bool:
        return self.coordinator.exhausted and not (self.attempts or self._retry_queue or self._diagnoses)

    def assign(self) -> Assignment | None:
        """Return the next attempt, or None if there is none for now."""
        spec = self._retry_queue.popleft() if self._retry_queue else self.coordinator.ask()
        if spec is None:
            return None
        key = self._workload.inputs_key(spec)
        if key not in self._shared:
            self._shared.share(key, self._workload.inputs(spec))
        avoid = self._retries.nodes_to_avoid(spec.trial_id, self._roster.alive) | self._roster.excluded.keys()
        placement = self._shares.of(spec.trial_id)
        assignment = Assignment(
            uuid.uuid4().hex, spec, placement, self._name, key, frozenset(avoid), self._roster.checks_gpus
        )
        self.attempts[assignment.attempt] = Attempt(assignment)
        return assignment

    def started(self, attempt_id: str, actor: Any) -> None:
        attempt = self.attempts[attempt_id]
        attempt.actor = actor
        self._idle_warning_due = math.inf
        self._activity.start(attempt.trial_id)
        self._listeners.start(attempt.assignment.spec)

    def ended(self, attempt_id: str, ending: Ending | None) -> None:
        """Store an ended attempt's result, or have its trial run again.

        ``ending`` is None if the answer is unknown, since a node with other code may answer with anything.
        """
        self._receive_updates()
        attempt = self.attempts.pop(attempt_id)
        is_complete = isinstance(ending, Finished) and ending.outcome.status == "complete"
        attempt.seconds = self._activity.end(attempt.trial_id, is_complete)
        if isinstance(ending, Finished) and ending.outcome.status != "failed":
            self._on_success(attempt, ending)
            return
        self._shared.abandon(self._user(attempt.assignment.spec))
        self._nodes_with_scratch.update(attempt.nodes)
        if isinstance(ending, Finished) and (ending.outcome.misused or ending.outcome.refusal):
            self._store(attempt.assignment.spec, ending.outcome, attempts=1)
        elif isinstance(ending, Finished) and lacked_its_share(attempt.assignment.placement, ending.outcome.error):
            self._give_more_gpu(attempt, ending.outcome)
        elif isinstance(ending, Finished):
            self._on_failure(attempt, AttemptFailure(ending.outcome.fault or "error", ending.outcome, ending.nodes))
        elif isinstance(ending, TurnedAway):
            if ending.unfit_node:
                self._roster.exclude(ending.unfit_node, ending.reason)
            self._retry_queue.append(attempt.assignment.spec)
        elif isinstance(ending, Interrupted):
            self._on_failure(attempt, attempt.failure("cluster", ending.error, self._roster))
        else:
            self._on_loss(attempt, ending or Lost("its answer could not be understood"))

    def is_stuck(self) -> bool:
        """Return whether nothing runs, and an attempt that has been handed out waits for what it may never get.

        It may avoid every node that is left. Tune may keep an idle worker on the only node that it could use. Or it was
        placed on a node that was drained before its worker could start.
        """
        if self._activity.running or not self._roster.slots():
            self._idle_since = time.monotonic()
            return False
        avoided = [attempt.assignment.avoid for attempt in self.attempts.values()]
        if time.monotonic() - self._idle_since > _STUCK_SECONDS and (any(avoided) or self._roster.drained):
            return True
        return any(not self._roster.slots(without=avoid) for avoid in avoided)

    def requeue_waiting(self) -> None:
        """Take back the attempts that have not started, to hand them out anew."""
        self._retry_queue.extend(attempt.assignment.spec for attempt in self.attempts.values())
        self.attempts.clear()
        self._idle_since = time.monotonic()

    def poll(self) -> None:
        """Check on the nodes, the actors and the running trials. Call it often: it acts only once a second."""
        if time.monotonic() - self._last_poll < _POLL_SECONDS:
            return
        self._last_poll = time.monotonic()
        self._check_nodes()
        self._pass_on_cache_warnings()
        self._receive_updates()
        self._end_silent_attempts()
        for diagnosis in list(self._diagnoses):
            if failure := diagnosis.result():
                self._diagnoses.remove(diagnosis)
                self._on_failure(diagnosis.attempt, failure)
        self.coordinator.publish(self._activity.snapshot())
        progress = self.coordinator.progress()
        self._metrics.progress(progress)
        self._watcher.progress(progress)

    def remove_scratch(self) -> None:
        """Remove the trials' scratch folders from every node, once the study has ended."""
        self._roster.refresh()
        nodes_used = self._nodes_with_scratch & self._roster.alive.keys() - {ray.get_runtime_context().get_node_id()}
        for trial_id, output in clear_nodes(nodes_used, self._scratch.places).items():
            self._scratch.add_output(trial_id, output)
        self._scratch.remove()

    def _check_nodes(self) -> None:
        roster = self._roster
        roster.refresh()
        roster.refuse_if_hopeless("\nFinished trials are stored, and the same command resumes.")
        self.capacity.update(len(self.attempts))
        if not self.capacity.slots:
            usable = [roster.alive[node] for node in roster.usable]
            self._notify_once(f"Waiting for nodes. {roster.placement.shortfall(usable)}")
        elif self._last_poll > self._idle_warning_due:
            self._idle_warning_due = math.inf
            self._watcher.notify(nodes.why_idle())

    def _receive_updates(self) -> None:
        for update in self._monitor.call("exchange", self._roster.approvals):
            attempt = self.attempts.get(update.attempt)
            if attempt is None or attempt.actor is None:
                continue
            attempt.processes = update.processes
            running = self._activity.running[attempt.trial_id]
            running.node = attempt.where(self._roster)
            running.log = next((report.log for report in update.reports if report.log), running.log)
            running.log = running.log or update.processes[0].log
            self._activity.advance(attempt.trial_id, update.reports[-1] if update.reports else None)
            self._listeners.report(attempt.assignment.spec, update.reports)

    def _end_silent_attempts(self) -> None:
        """Kill the actor of each attempt that is past the timeout. Its ranks end with it."""
        silent = self._activity.check()
        for attempt in self.attempts.values():
            if attempt.trial_id in silent and not attempt.has_timed_out:
                attempt.has_timed_out = True
                ray.kill(attempt.actor)

    def _on_success(self, attempt: Attempt, ending: Finished) -> None:
        if self._scratch.places.of_trial(attempt.assignment.spec.attempts_key, on_driver=True).path.exists():
            self._nodes_with_scratch.update(ending.nodes)
        attempts = self._retries.attempts(attempt.trial_id) + 1
        self._shares.succeeded(attempt.assignment.placement)
        for node, reason in self._retries.succeeded(attempt.trial_id, ending.nodes).items():
            self._roster.exclude(node, reason)
        self._store(attempt.assignment.spec, ending.outcome, attempts)

    def _give_more_gpu(self, attempt: Attempt, outcome: Outcome) -> None:
        had = attempt.assignment.placement
        self._shares.ran_out(attempt.trial_id, had)
        self._retries.failed(attempt.trial_id, AttemptFailure("shared GPU", outcome))
        self._retry_queue.append(attempt.assignment.spec)
        now = self._shares.of(attempt.trial_id).gpus
        self._watcher.notify(
            f"Trial {attempt.trial_id} ran out of memory on {had.gpus:g} GPU, and runs again on {now:g}."
        )
        if self._shares.usual != self._roster.placement:
            self._roster.placement = self._shares.usual
            self._watcher.notify(f"Since that keeps happening, each trial now runs on {self._shares.usual}.")

    def _on_loss(self, attempt: Attempt, lost: Lost) -> None:
        roster = self._roster
        if attempt.has_timed_out:
            error = timeout_error(self._activity.timeout or 0, attempt.where(roster))
            self._on_failure(attempt, attempt.failure("timeout", error, roster, attempt.nodes))
        elif attempt.processes:
            self._diagnoses.append(FailureDiagnosis(attempt, lost, roster))
        else:  # the trial has not begun, so it is not to blame
            roster.refresh()
            may_be_unfit = roster.is_checking or not roster.excluded.keys() <= attempt.assignment.avoid
            if may_be_unfit or is_node_death(lost.error):
                self._retry_queue.append(attempt.assignment.spec)
            else:
                error = f"Its worker could not start: {summary_of(lost.error)}"
                self._on_failure(attempt, attempt.failure("cluster", error, roster, roster.named_in(lost.error)))

    def _on_failure(self, attempt: Attempt, failure: AttemptFailure) -> None:
        spec = attempt.assignment.spec
        self._roster.refresh()
        if drained := self._roster.drained.intersection(attempt.nodes):  # whatever went wrong, it is not counted
            self._watcher.notify(
                f"Trial {spec.trial_id} runs again. Node {self._roster.name(min(drained))} was drained"
            )
            self._retry_queue.append(spec)
            return
        if failure.nodes & self._roster.excluded.keys():
            failure = AttemptFailure("cluster", failure.outcome)
        attempts = self._retries.attempts(spec.trial_id) + 1
        if outcome := self._retries.failed(spec.trial_id, failure):
            self._watcher.notify(f"Trial {spec.trial_id} failed: {outcome.error}")
            self._store(spec, outcome, attempts)
            return
        where = f"It failed on {', '.join(map(self._roster.name, failure.nodes))}: " if failure.kind == "error" else ""
        self._watcher.notify(f"Trial {spec.trial_id} runs again. {where}{failure.outcome.error}")
        self._retry_queue.append(spec)

    def _store(self, spec: TrialSpec, outcome: Outcome, attempts: int) -> None:
        outcome.facts.setdefault("world_size", self._roster.placement.workers)
        self.coordinator.publish(self._activity.snapshot())
        self._listeners.end(spec, outcome)
        self._scratch.collect(spec.trial_id, spec.attempts_key, keeps_folder=spec.keeps_folder(outcome))
        self.coordinator.tell(TrialResult(spec, outcome, attempts))
        self._shared.end(self._user(spec), self.coordinator.plan.seeds_in_use())
        self._pass_on_cache_warnings()  # after the last trial there is no further poll

    def _pass_on_cache_warnings(self) -> None:
        for warning in self._shared.warnings():
            self._notify_once(warning)

    def _user(self, spec: TrialSpec) -> User:
        return User(spec.trial_id, spec.seed, self._name)
