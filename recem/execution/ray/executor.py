"""The executor that runs trials on Ray Tune."""

from contextlib import closing

from recem.config.options import RunOptions
from recem.errors import some
from recem.execution.placement import Placement
from recem.execution.ray.cluster import autoscaler, nodes
from recem.execution.ray.cluster.roster import Roster
from recem.execution.ray.cluster.survey import survey
from recem.execution.ray.driver.loggers import check_callbacks
from recem.execution.ray.driver.pool import RayPool
from recem.execution.ray.driver.supervisor import Supervisor
from recem.execution.ray.driver.tuning import run_on_tune
from recem.search.coordinator import Coordinator
from recem.search.protocols import Machines, Needs, Watcher, Workload


class RayExecutor:
    """Runs trials on a Ray cluster, which must stay connected for as long as this is used.

    ``is_own_cluster`` says that the study has started it, on this machine.
    """

    def __init__(self, options: RunOptions, watcher: Watcher, is_own_cluster: bool) -> None:
        self.options = options
        self.watcher = watcher
        self.autoscales = not is_own_cluster and autoscaler.is_present()

    def prepare(self, needs: Needs) -> Machines:
        check_callbacks(self.options.callbacks)
        if self.autoscales:
            self._grow_for_one_trial(needs)
        placement = Placement.that_fits(self.options, nodes.resources(), needs.whole_gpu)
        self.roster = Roster(placement, needs, self.watcher.notify, self.autoscales)
        precision = survey(self.roster, self.watcher.notify)
        growth = " More run as the autoscaler adds nodes." if self.autoscales else ""
        self.watcher.notify(f"Trials run {self.roster.slots()} at a time, each on {placement}.{growth}")
        has_other_nodes = self.autoscales or len(nodes.resources()) > 1
        return Machines(precision, bool(placement.gpus), RayPool(self.roster) if has_other_nodes else None)

    def _grow_for_one_trial(self, needs: Needs) -> None:
        """Have the nodes for one trial started. By default it gets a GPU, also one that is not up yet."""
        placement = Placement.choose(self.options, nodes.resources(), needs.whole_gpu)
        if self.options.gpus is None and not placement.gpus:
            autoscaler.grow_to_fit(Placement(workers=1, cpus=1, gpus=1), self.watcher.notify)
            placement = Placement.choose(self.options, nodes.resources(), needs.whole_gpu)
        if not placement.slots(nodes.resources()):
            autoscaler.grow_to_fit(placement, self.watcher.notify)

    def run(self, coordinator: Coordinator, workload: Workload) -> None:
        with closing(Supervisor(coordinator, workload, self.roster, self.options, self.watcher)) as supervisor:
            run_on_tune(supervisor)
            supervisor.remove_scratch()
        if unused := [self.roster.name(node) for node in self.roster.excluded]:
            self.watcher.notify(f"Warning: the study ran without {some(unused)}, for the reasons given above.")
