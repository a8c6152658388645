"""The executor that runs trials on Ray Tune."""

from contextlib import closing

from recem.config.options import RunOptions
from recem.errors import some
from recem.execution.placement import Placement
from recem.execution.ray.cluster import nodes
from recem.execution.ray.cluster.roster import Roster
from recem.execution.ray.cluster.survey import survey
from recem.execution.ray.driver.loggers import check_callbacks
from recem.execution.ray.driver.pool import RayPool
from recem.execution.ray.driver.supervisor import Supervisor
from recem.execution.ray.driver.tuning import run_on_tune
from recem.search.coordinator import Coordinator
from recem.search.protocols import Machines, Needs, Watcher, Workload


class RayExecutor:
    """Runs trials on a Ray cluster, which must stay connected for as long as this is used."""

    def __init__(self, options: RunOptions, watcher: Watcher) -> None:
        self.options = options
        self.watcher = watcher

    def prepare(self, needs: Needs) -> Machines:
        check_callbacks(self.options.callbacks)
        placement = Placement.that_fits(self.options, nodes.potential(), needs.whole_gpu)
        self.roster = Roster(placement, needs, self.watcher.notify)
        precision = survey(self.roster, self.watcher.notify)
        self.watcher.notify(f"Trials run {self.roster.slots()} at a time, each on {placement}.")
        return Machines(precision, bool(placement.gpus), RayPool(self.roster) if len(nodes.resources()) > 1 else None)

    def run(self, coordinator: Coordinator, workload: Workload) -> None:
        with closing(Supervisor(coordinator, workload, self.roster, self.options, self.watcher)) as supervisor:
            run_on_tune(supervisor)
        if unused := [self.roster.name(node) for node in self.roster.excluded]:
            self.watcher.notify(f"Warning: the study ran without {some(unused)}, for the reasons given above.")
