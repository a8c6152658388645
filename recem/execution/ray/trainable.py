"""The Tune trainable. It trains in its own process, or starts one rank on each bundle of its placement group."""

from typing import Any

import ray
from ray import tune
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from recem.errors import InputError
from recem.execution.placement import Placement
from recem.execution.ray import nodes
from recem.execution.ray.worker import Assignment, TrialWorker
from recem.records import Outcome

_GRACE_SECONDS = 5
_LOST_TOUCH = ("gloo", "NCCL", "Dist")
"""Words in the error of a rank that has only noticed another's failure."""


def reservation(placement: Placement) -> tune.PlacementGroupFactory:
    """One group, granted whole or not at all, so that trials cannot deadlock."""
    bundles = [placement.bundle] * placement.workers
    if placement.workers > 1:  # the actor that coordinates the ranks reserves no CPU or GPU
        bundles.insert(0, {})
    return tune.PlacementGroupFactory(bundles)


class Ranks:
    """Several workers, behind the interface of one."""

    def __init__(self) -> None:
        self.actors: list[Any] = []

    def run(self, assignment: Assignment) -> Outcome:
        """A lost rank raises here, and Tune runs the trial again from its checkpoint."""
        if not self.actors:
            self._start(assignment)
        pending = [actor.run.remote(assignment) for actor in self.actors]
        waiting = pending
        while waiting:
            (ready,), waiting = ray.wait(waiting)
            outcome = ray.get(ready)
            if outcome.status == "failed":
                outcome.error = self._cause_of_failure(pending, outcome)
                return outcome
        outcomes = ray.get(pending)
        outcomes[0].facts["node"] = ",".join(dict.fromkeys(outcome.facts["node"] for outcome in outcomes))
        return outcomes[0]

    def _start(self, assignment: Assignment) -> None:
        placement = assignment.placement
        group = ray.util.get_current_placement_group()
        name = f"{assignment.study}-{ray.get_runtime_context().get_task_id()[:6]}"
        for rank in range(placement.workers):
            worker = ray.remote(TrialWorker).options(
                name=f"{name}-rank-{rank}",
                num_cpus=placement.cpus,
                num_gpus=placement.gpus,
                scheduling_strategy=PlacementGroupSchedulingStrategy(group, rank),
            )
            self.actors.append(worker.remote(assignment, rank))
        grants = ray.get([actor.grant.remote() for actor in self.actors])
        nodes.result([actor.attach.remote(grants) for actor in self.actors])
        address = ray.get(self.actors[0].host.remote())
        ray.get([actor.join.remote(*address) for actor in self.actors])

    def _cause_of_failure(self, pending: list[Any], first: Outcome) -> str:
        """The other ranks may hang in a collective, so all are ended. If one has died, that is the cause."""
        ended, _ = ray.wait(pending, num_returns=len(pending), timeout=_GRACE_SECONDS)
        errors = [outcome.error for outcome in ray.get(ended)]
        self.stop()
        causes = [error for error in errors if error and not any(word in error for word in _LOST_TOUCH)]
        if not causes:
            raise ConnectionError(f"the workers lost touch: {first.error}")
        return causes[0]

    def stop(self) -> None:
        for actor in self.actors:
            ray.kill(actor)
        self.actors = []


class RecemTrial(tune.Trainable):
    """One step is a whole trial. Tune reuses the actor for the next."""

    def setup(self, config: dict[str, Any]) -> None:
        first: Assignment = config["assignment"]
        self.worker = Ranks() if first.placement.workers > 1 else TrialWorker(first)

    def __repr__(self) -> str:
        return "recem trials"

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return True

    def step(self) -> dict[str, Any]:
        try:
            return {"done": True, "outcome": self.worker.run(self.config["assignment"])}
        except InputError as error:  # the node's fault and no result of this trial, so the driver is told
            self.cleanup()
            return {"done": True, "refusal": str(error)}

    def cleanup(self) -> None:
        if isinstance(self.worker, Ranks):
            self.worker.stop()
