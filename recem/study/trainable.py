"""The Tune trainable. It trains in its own process, or leads one rank on each bundle of its placement group."""

from typing import Any

import ray
from ray import tune
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from recem.errors import UnusableGpu
from recem.study import nodes
from recem.study.placement import Placement
from recem.study.worker import Report, TrialWorker

_GRACE_SECONDS = 5


def reservation(placement: Placement) -> tune.PlacementGroupFactory:
    """One group, granted whole or not at all, so that trials cannot deadlock. A leader of ranks takes nothing."""
    return tune.PlacementGroupFactory([{}] * (placement.workers > 1) + [placement.bundle] * placement.workers)


class Ranks:
    """Several workers, behind the interface of one."""

    def __init__(self, config: dict[str, Any]) -> None:
        self.actors: list[Any] = []

    def begin(self, config: dict[str, Any]) -> None:
        if not self.actors:
            self._start(config)
        ray.get([actor.begin.remote(config) for actor in self.actors])

    def _start(self, config: dict[str, Any]) -> None:
        group = ray.util.get_current_placement_group()
        team = f"{config['keeper'].removesuffix('-keeper')}-team-{ray.get_runtime_context().get_task_id()[:6]}"
        worker = ray.remote(TrialWorker).options
        self.actors = [
            worker(
                name=f"{team}-rank-{rank}",
                num_cpus=config["cpus"],
                num_gpus=config["gpus"],
                scheduling_strategy=PlacementGroupSchedulingStrategy(group, rank),
            ).remote(config, rank)
            for rank in range(config["workers"])
        ]
        grants = ray.get([actor.grant.remote() for actor in self.actors])
        nodes.result([actor.attach.remote(grants) for actor in self.actors])
        address = ray.get(self.actors[0].host.remote())
        ray.get([actor.join.remote(*address) for actor in self.actors])

    def advance(self) -> Report:
        """A lost rank raises here, and Tune runs the trial again from its checkpoint."""
        pending = [actor.advance.remote() for actor in self.actors]
        waiting = pending
        while waiting:
            (ready,), waiting = ray.wait(waiting)
            if (report := ray.get(ready)).outcome.status == "failed":
                self._after_failure(pending, report)
                return report
        reports = ray.get(pending)
        reports[0].outcome.facts["node"] = ",".join(dict.fromkeys(r.outcome.facts["node"] for r in reports))
        return reports[0]

    def _after_failure(self, pending: list[Any], report: Report) -> None:
        """The others may hang in a collective, so the team is disbanded. If a rank has died, that is the cause."""
        ended, _ = ray.wait(pending, num_returns=len(pending), timeout=_GRACE_SECONDS)
        errors = [other.outcome.error for other in ray.get(ended)]
        self.stop()
        causes = [error for error in errors if error and not any(word in error for word in ("gloo", "NCCL", "Dist"))]
        if not causes:
            raise ConnectionError(f"the workers lost touch: {report.outcome.error}")
        report.outcome.error = causes[0]

    def stop(self) -> None:
        for actor in self.actors:
            ray.kill(actor)
        self.actors = []


class RecemTrial(tune.Trainable):
    def setup(self, config: dict[str, Any]) -> None:
        self.worker = Ranks(config) if config["workers"] > 1 else TrialWorker(config)
        self.begun = False

    def __repr__(self) -> str:
        return "recem trials"

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.begun = False
        return True

    def step(self) -> dict[str, Any]:
        if not self.begun:
            try:
                self.worker.begin(self.config)
            except UnusableGpu as error:  # the cluster's fault and no result of this trial, so the driver is told
                self.cleanup()
                return {"done": True, "unusable_gpu": str(error)}
            self.begun = True
        outcome, rung = self.worker.advance()
        return {"outcome": outcome} | (
            {"done": True} if rung is None else {"rung": rung.percent, "monitor": rung.monitor}
        )

    def cleanup(self) -> None:
        if isinstance(self.worker, Ranks):
            self.worker.stop()
