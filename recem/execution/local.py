"""``--address none``: trials run one by one in this process, where prints and breakpoints work."""

import socket
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any

from recem.cache.disk import OptionalCache
from recem.concept.data.images.features import extract
from recem.concept.training.distributed import DistContext
from recem.concept.training.hardware import fast_precision
from recem.config.options import RunOptions
from recem.errors import InputError, Notify
from recem.execution.holds import HeldCache, Holds, User
from recem.execution.monitoring.activity import Activity
from recem.execution.monitoring.curves import Listeners, TensorBoardFiles
from recem.execution.monitoring.interrupts import noting_interrupts
from recem.execution.monitoring.watchdog import TimedOut, Watchdog, check_can_interrupt
from recem.execution.placement import Placement, this_machine
from recem.execution.retries import Retries, Setback, timeout_error
from recem.records import Outcome, Report
from recem.runtime.devices import CPU, checked_gpu, unseen_gpu_warning
from recem.runtime.throttle import occasionally
from recem.search.coordinator import Coordinator
from recem.search.protocols import Machines, Needs, TrialContext, Watcher, Workload
from recem.search.trials import TrialResult, TrialSpec


def local_placement(options: RunOptions, needs: Needs) -> Placement:
    """What Ray would give a trial on this machine, so that both compute the same numbers."""
    if options.workers > 1:
        raise InputError("--address none runs one process. Leave out either it or --workers-per-trial.")
    return Placement.that_fits(options, this_machine(), needs.whole_gpu)


class LocalExecutor:
    def __init__(self, options: RunOptions, watcher: Watcher) -> None:
        self.options = options
        self.watcher = watcher
        self.dist = DistContext(CPU)

    def prepare(self, needs: Needs) -> Machines:
        placement = local_placement(self.options, needs)
        if self.options.timeout is not None:
            check_can_interrupt()
        if self.options.gpus is None and (warning := unseen_gpu_warning()):
            self.watcher.notify(f"Warning: {warning}")
        self.dist = DistContext(checked_gpu() if placement.gpus else CPU, placement.cpus)
        self.watcher.notify(f"Trials run one at a time in this process, on {self.dist.device}.")
        return Machines(fast_precision(gpu=bool(placement.gpus)), partial(extract, device=self.dist.device))

    def run(self, coordinator: Coordinator, workload: Workload) -> None:
        trials = _LocalTrials(coordinator, workload, self.dist, self.options.timeout, self.watcher.notify)
        self.watcher.progress(coordinator.progress())
        with closing(trials.listeners), trials.watchdog.watching():
            while spec := coordinator.ask():
                coordinator.tell(trials.run(spec))
                trials.holds.end(spec.trial_id, coordinator.plan.seeds_in_use())


class _LocalTrials:
    def __init__(
        self, coordinator: Coordinator, workload: Workload, dist: DistContext, timeout: float | None, notify: Notify
    ) -> None:
        self._workload = workload
        self._runner = workload.runner(coordinator.store.study)
        self._dist = dist
        self._notify = notify
        self._inputs: dict[str, Any] = {}
        self._retries = Retries()
        self._activity = Activity(timeout, notify)
        self.watchdog = Watchdog(self._activity, coordinator.publish)
        self.holds = Holds(OptionalCache.of("stages", notify))
        self.listeners = Listeners({"TensorBoard files": TensorBoardFiles(coordinator.store.folder)}, notify)

    def run(self, spec: TrialSpec) -> TrialResult:
        outcome = None
        attempts = 0
        while outcome is None:
            attempts += 1
            outcome = self._attempt(spec)
        if outcome.status == "failed" and not (outcome.misused or outcome.refusal):
            self._notify(f"Trial {spec.trial_id} failed: {outcome.error}")
        self.listeners.end(spec, outcome)
        return TrialResult(spec, outcome, attempts)

    def _attempt(self, spec: TrialSpec) -> Outcome | None:
        """None if the trial is to run again."""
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
            return self._after(spec, Setback("timeout", outcome))
        self._activity.end(spec.trial_id, outcome.status == "complete")
        return self._after(spec, Setback(outcome.fault, outcome)) if outcome.fault else outcome

    def _after(self, spec: TrialSpec, setback: Setback) -> Outcome | None:
        final = self._retries.failed(spec.trial_id, setback)
        if final is None:
            self._notify(f"Trial {spec.trial_id} runs again. {setback.outcome.error}")
        return final

    def _context(self, spec: TrialSpec, was_interrupted: Callable[[], bool]) -> TrialContext:
        tell = occasionally(self._notify)

        def on_report(report: Report) -> None:
            if was_interrupted():
                raise KeyboardInterrupt
            self._activity.advance(spec.trial_id, report)
            self.listeners.report(spec, [report])
            tell(f"{spec.trial_id}: {report}")

        cache = HeldCache(self.holds, User(spec.trial_id, spec.seed))
        on_step = partial(self._activity.advance, spec.trial_id)
        return TrialContext(self._dist, cache, on_report, on_step)
