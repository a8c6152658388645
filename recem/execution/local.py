"""``--address none``: trials run one by one in this process, where prints and breakpoints work."""

from functools import partial
from typing import Any

from recem.cache import DiskCache, cache_root
from recem.config.options import RunOptions
from recem.data.features import extract
from recem.devices import CPU, checked_gpu, unseen_gpu_warning
from recem.errors import InputError, Notify
from recem.execution.placement import Placement, this_machine
from recem.search.coordinator import Coordinator
from recem.search.protocols import Machines, Needs, TrialContext, Watcher, Workload
from recem.search.pruning import MedianPruner
from recem.search.trials import TrialResult, TrialSpec
from recem.throttle import occasionally
from recem.training.distributed import DistContext
from recem.training.hardware import fast_precision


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
        if self.options.gpus is None and (warning := unseen_gpu_warning()):
            self.watcher.notify(f"Warning: {warning}")
        self.dist = DistContext(checked_gpu() if placement.gpus else CPU, placement.cpus)
        self.watcher.notify(f"Trials run one at a time in this process, on {self.dist.device}.")
        return Machines(fast_precision(gpu=bool(placement.gpus)), partial(extract, device=self.dist.device))

    def run(self, coordinator: Coordinator, workload: Workload) -> None:
        runner = workload.runner(coordinator.store.study)
        cache = _OptionalCache(self.watcher.notify)
        pruner = MedianPruner()
        inputs: dict[str, Any] = {}
        self.watcher.progress(coordinator.progress())
        while spec := coordinator.ask():
            key = workload.inputs_key(spec)
            if key not in inputs:
                inputs[key] = workload.inputs(spec)
            context = TrialContext(self.dist, cache, pruner.should_stop, self._epoch_printer(spec))
            outcome = runner.run(spec, inputs[key], context)
            if outcome.status == "failed" and not outcome.misused:
                self.watcher.notify(f"Trial {spec.trial_id} failed: {outcome.error}")
            coordinator.tell(TrialResult(spec, outcome))

    def _epoch_printer(self, spec: TrialSpec) -> Notify:
        return occasionally(lambda line: self.watcher.notify(f"{spec.trial_id}: {line}"))


class _OptionalCache(DiskCache):
    """The stage cache. When it is full, that costs time and no results."""

    def __init__(self, notify: Notify) -> None:
        super().__init__(cache_root() / "stages")
        self._notify = notify
        self._warned = False

    def put(self, key: str, content: bytes) -> None:
        try:
            super().put(key, content)
        except OSError as error:
            if not self._warned:
                self._notify(f"{self.folder}: {error.strerror}. Stages and checkpoints are not being kept.")
            self._warned = True
