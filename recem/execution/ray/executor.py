"""The executor that runs trials on Ray Tune."""

from contextlib import closing
from functools import partial

from recem.config.options import RunOptions
from recem.execution.placement import Placement
from recem.execution.ray import nodes
from recem.execution.ray.extraction import spread_extract
from recem.execution.ray.shared_inputs import SharedInputs
from recem.execution.ray.survey import survey
from recem.execution.ray.tuning import TuneSession
from recem.search.coordinator import Coordinator
from recem.search.protocols import Machines, Needs, Watcher, Workload


class RayExecutor:
    """Ray must be connected for as long as it is used."""

    def __init__(self, options: RunOptions, watcher: Watcher) -> None:
        self.options = options
        self.watcher = watcher

    def prepare(self, needs: Needs) -> Machines:
        self.placement = Placement.that_fits(self.options, nodes.potential(), needs.whole_gpu)
        precision = survey(self.placement, needs.files, self.watcher.notify)
        slots = self.placement.slots(nodes.resources())
        self.watcher.notify(f"Trials run {slots} at a time, each on {self.placement}.")
        return Machines(precision, partial(spread_extract, on_gpu=bool(self.placement.gpus)))

    def run(self, coordinator: Coordinator, workload: Workload) -> None:
        with closing(SharedInputs(coordinator.store.study, workload, self.watcher.notify)) as shared:
            TuneSession(coordinator, shared, self.placement, self.watcher).run()
