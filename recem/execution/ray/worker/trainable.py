"""The Tune trainable. It trains in its own process, or starts one rank on each bundle of its placement group."""

from typing import Any

from ray import tune

from recem.errors import ClusterFault
from recem.execution.monitoring.interrupts import noting_interrupts
from recem.execution.ray.cluster import nodes
from recem.execution.ray.cluster.services import ServiceClient
from recem.execution.ray.driver.monitor import is_admitted
from recem.execution.ray.messages import Assignment, Ending, Finished, Interrupted, TurnedAway
from recem.execution.ray.worker.memory import MemoryGrowth, private_bytes
from recem.execution.ray.worker.process import TrialWorker
from recem.execution.ray.worker.ranks import Ranks


class RecemTrial(tune.Trainable):
    """A trainable whose step is a whole attempt at a trial. Tune reuses it for the next that reserves the same."""

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory | None:
        """Ask for one placement group, which is granted whole or not at all, so that trials cannot deadlock."""
        if "assignment" not in config:  # Tune also asks before there is any trial
            return None
        assignment: Assignment = config["assignment"]
        workers = assignment.placement.workers
        bundles = [assignment.placement.bundle] * workers
        if workers > 1:  # the actor that coordinates the ranks reserves no CPU or GPU
            bundles.insert(0, {})
        if not assignment.avoid:
            return tune.PlacementGroupFactory(bundles)
        return tune.PlacementGroupFactory(bundles, bundle_label_selector=[nodes.none_of(assignment.avoid)] * workers)

    def setup(self, config: dict[str, Any]) -> None:
        first: Assignment = config["assignment"]
        self.worker = Ranks(first) if first.placement.workers > 1 else TrialWorker(first)
        self.monitor = ServiceClient(f"{first.study}-monitor")
        self.memory = MemoryGrowth()
        self.needs_replacing = False

    def __repr__(self) -> str:
        return "recem trials"

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return True

    def step(self) -> dict[str, Any]:
        """Run one attempt, and decide whether this worker needs replacing.

        It does after an attempt without an outcome, so that its nodes may leave. It also does once its memory keeps
        growing, or it had an error on a GPU, which can leave CUDA unusable for good. Tune is then made to ask for
        another step, which raises: only then does it replace the worker.
        """
        if self.needs_replacing:
            raise RuntimeError("This worker asks to be replaced.")
        assignment: Assignment = self.config["assignment"]
        with noting_interrupts() as was_interrupted:
            try:
                ending = self._attempt(assignment)
            except (KeyboardInterrupt, SystemExit):
                if not was_interrupted():
                    raise
            if was_interrupted():
                ending = Interrupted("Its worker was terminated")
        has_failed = isinstance(ending, Finished) and ending.outcome.status == "failed"
        self.needs_replacing = not isinstance(ending, Finished)
        self.needs_replacing |= has_failed and bool(assignment.placement.gpus)
        self.needs_replacing |= self.memory.is_leaking(private_bytes())
        return {"done": not self.needs_replacing, "ending": ending}

    def _attempt(self, assignment: Assignment) -> Ending:
        processes = self.worker.processes()
        try:
            if not is_admitted(self.monitor, assignment.attempt, processes):
                return TurnedAway()
        except ClusterFault as fault:
            return Interrupted(str(fault))
        return self.worker.run(assignment, processes)

    def cleanup(self) -> None:
        if isinstance(self.worker, Ranks):
            self.worker.stop()
