"""``--address none``: trials run one by one in this process, where prints and breakpoints work."""

import socket
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any

from recem.cache.disk import OptionalCache
from recem.config.options import RunOptions
from recem.errors import InputError, Notify
from recem.execution.holds import HeldCache, Holds, User
from recem.execution.monitoring.activity import Activity
from recem.execution.monitoring.curves import Listeners, TensorBoardFiles
from recem.execution.monitoring.interrupts import noting_interrupts
from recem.execution.monitoring.watchdog import TimedOut, Watchdog, check_can_interrupt
from recem.execution.placement import Placement, this_machine
from recem.execution.retries import AttemptFailure, Retries, timeout_error
from recem.records import Outcome, Report
from recem.runtime.machine import cpu_precision
from recem.runtime.throttle import occasionally
from recem.search.coordinator import Coordinator
from recem.search.protocols import Machines, Needs, Slot, TrialContext, Watcher, Workload
from recem.search.trials import TrialResult, TrialSpec
from recem.store.scratch import Scratch


def local_placement(options: RunOptions, needs: Needs) -> Placement:
    """Return what Ray would give a trial on this machine, so that both executors compute the same numbers."""
    if options.workers > 1:
        raise InputError("--address none runs one process. Leave out either it or --workers-per-trial.")
    return Placement.that_fits(options, this_machine(needs.uses_torch), needs.whole_gpu)


class LocalExecutor:
    def __init__(self, options: RunOptions, watcher: Watcher) -> None:
        self.options = options
        self.watcher = watcher

    def prepare(self, needs: Needs) -> Machines:
        placement = local_placement(self.options, needs)
        if self.options.timeout is not None:
            check_can_interrupt()
        precision = self._check_torch(placement) if needs.uses_torch else cpu_precision()
        self.slot = placement.slot
        self.watcher.notify(f"Trials run one at a time in this process, on {self.slot.device}.")
        return Machines(precision, on_gpu=bool(placement.gpus))

    def _check_torch(self, placement: Placement) -> str:
        """Refuse a GPU that torch cannot use, and return the precision that is fast."""
        from recem.runtime import devices

        if self.options.gpus is None and (warning := devices.unseen_gpu_warning()):
            self.watcher.notify(f"Warning: {warning}")
        if placement.gpus:
            devices.checked_gpu()
        return devices.fast_precision(gpu=bool(placement.gpus))

    def run(self, coordinator: Coordinator, workload: Workload) -> None:
        trials = _LocalTrials(coordinator, workload, self.slot, self.options.timeout, self.watcher.notify)
        self.watcher.progress(coordinator.progress())
        with closing(trials.listeners), trials.watchdog.watching():
            while spec := coordinator.ask():
                coordinator.tell(trials.run(spec))
                trials.holds.end(spec.trial_id, coordinator.plan.seeds_in_use())
        trials.scratch.remove()


class _LocalTrials:
    def __init__(
        self, coordinator: Coordinator, workload: Workload, slot: Slot, timeout: float | None, notify: Notify
    ) -> None:
        self._workload = workload
        self._runner = workload.runner(coordinator.store.manifest)
        self._slot = slot
        self._notify = notify
        self._inputs: dict[str, Any] = {}
        self._retries = Retries()
        self.scratch = Scratch.open(coordinator.store)
        self._activity = Activity(timeout, notify)
        self.watchdog = Watchdog(self._activity, coordinator.publish)
        self.holds = Holds(OptionalCache.of("stages", notify))
        self.listeners = Listeners({"TensorBoard files": TensorBoardFiles(coordinator.store.folder)}, notify)

    def run(self, spec: TrialSpec) -> TrialResult:
        attempts = 1
        while (outcome := self._attempt(spec)) is None:
            attempts += 1
        if outcome.status == "failed" and not (outcome.misused or outcome.refusal):
            self._notify(f"Trial {spec.trial_id} failed: {outcome.error}")
        self.listeners.end(spec, outcome)
        self.scratch.collect(spec.trial_id, spec.attempts_key, keeps_folder=spec.keeps_folder(outcome))
        return TrialResult(spec, outcome, attempts)

    def _attempt(self, spec: TrialSpec) -> Outcome | None:
        """Run a trial once. Return its outcome, or None if it is to run again."""
        key = self._workload.inputs_key(spec)
        if key not in self._inputs:
            self._inputs[key] = self._workload.inputs(spec)
        node = socket.gethostname()
        self._activity.start(spec.trial_id).node = node
        self.listeners.start(spec)
        try:
            with self.watchdog.armed(), noting_interrupts() as was_interrupted:
                outcome = self._runner.run(spec, self._inputs[key], self._context(spec, was_interrupted))
                if was_interrupted():
                    raise KeyboardInterrupt
        except TimedOut:
            facts = {"node": node, "seconds": self._activity.end(spec.trial_id, is_complete=False)}
            outcome = Outcome("failed", timeout_error(self._activity.timeout or 0, node), facts=facts)
            return self._retry_or_give_up(spec, AttemptFailure("timeout", outcome))
        self._activity.end(spec.trial_id, outcome.status == "complete")
        return self._retry_or_give_up(spec, AttemptFailure(outcome.fault, outcome)) if outcome.fault else outcome

    def _retry_or_give_up(self, spec: TrialSpec, failure: AttemptFailure) -> Outcome | None:
        final = self._retries.failed(spec.trial_id, failure)
        if final is None:
            self._notify(f"Trial {spec.trial_id} runs again. {failure.outcome.error}")
        return final

    def _context(self, spec: TrialSpec, was_interrupted: Callable[[], bool]) -> TrialContext:
        notify_occasionally = occasionally(self._notify)

        def on_report(report: Report) -> None:
            if was_interrupted():
                raise KeyboardInterrupt
            self._activity.advance(spec.trial_id, report)
            self.listeners.report(spec, [report])
            notify_occasionally(f"{spec.trial_id}: {report}")

        cache = HeldCache(self.holds, User(spec.trial_id, spec.seed))
        on_step = partial(self._activity.advance, spec.trial_id)
        scratch = self.scratch.places.of_trial(spec.attempts_key)
        return TrialContext(self._slot, cache, on_report, on_step, scratch=scratch)
