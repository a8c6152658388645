"""The ranks of a trial with several workers: one actor on each bundle of its placement group."""

from collections.abc import Sequence
from typing import Any

import ray
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from recem.execution.ray.cluster.causes import Process
from recem.execution.ray.messages import Assignment, Ending, Finished, Lost
from recem.execution.ray.worker.process import TrialWorker

_GRACE_SECONDS = 5
_LOST_TOUCH = ("gloo", "Gloo", "NCCL", "Dist")
"""Words in the error of a rank that has only noticed another's failure."""


class Ranks:
    """Several workers, behind the interface of one. After any ending but a good one, they are started anew."""

    def __init__(self, first: Assignment) -> None:
        self._first = first
        self._actors: list[Any] = []
        self._have_met = False

    def processes(self) -> list[Process]:
        if not self._actors:
            self._start()
        return [process for (process,) in ray.get([actor.processes.remote() for actor in self._actors])]

    def run(self, assignment: Assignment, processes: Sequence[Process]) -> Ending:
        if not self._have_met and (bad_ending := self._rendezvous(processes)):
            return bad_ending
        pending = [actor.run.remote(assignment, processes) for actor in self._actors]
        if bad_ending := self._wait_for_all(pending, processes):
            return bad_ending
        endings: list[Finished] = ray.get(pending)
        outcome = endings[0].outcome
        outcome.facts["node"] = ",".join(dict.fromkeys(ending.outcome.facts["node"] for ending in endings))
        return Finished(outcome, frozenset(process.node_id for process in processes))

    def stop(self) -> None:
        for actor in self._actors:
            ray.kill(actor)
        self._actors = []
        self._have_met = False

    def _start(self) -> None:
        placement = self._first.placement
        group = ray.util.get_current_placement_group()
        name = f"{self._first.study}-{ray.get_runtime_context().get_task_id()[:6]}"
        for rank in range(placement.workers):
            worker = ray.remote(TrialWorker).options(
                name=f"{name}-rank-{rank}",
                num_cpus=placement.cpus,
                num_gpus=placement.gpus,
                scheduling_strategy=PlacementGroupSchedulingStrategy(group, rank),
            )
            self._actors.append(worker.remote(self._first, rank))

    def _rendezvous(self, processes: Sequence[Process]) -> Ending | None:
        grants = ray.get([actor.grant.remote() for actor in self._actors])
        if bad_ending := self._wait_for_all([actor.attach.remote(grants) for actor in self._actors], processes):
            return bad_ending
        address = ray.get(self._actors[0].host.remote())
        bad_ending = self._wait_for_all([actor.join.remote(*address) for actor in self._actors], processes)
        self._have_met = bad_ending is None
        return bad_ending

    def _wait_for_all(self, pending: list[Any], processes: Sequence[Process]) -> Ending | None:
        """Wait for every rank's answer, and return the most telling bad one, or None if all are good.

        After a bad answer the other ranks may hang in a collective, so all are ended.
        """
        by_answer = dict(zip(pending, processes, strict=True))
        waiting = pending
        while waiting:
            (ready,), waiting = ray.wait(waiting)
            if _bad_ending(ready, by_answer[ready]):
                ended, _ = ray.wait(pending, num_returns=len(pending), timeout=_GRACE_SECONDS)
                endings = [ending for answer in ended if (ending := _bad_ending(answer, by_answer[answer]))]
                self.stop()
                return min(endings, key=_is_only_a_symptom)
        return None


def _bad_ending(answer: Any, process: Process) -> Ending | None:
    try:
        ending = ray.get(answer)
    except ray.exceptions.RayTaskError as error:
        return Lost(f"the ranks cannot reach each other: {str(error.cause).strip().splitlines()[0]}")
    except ray.exceptions.RayError as error:
        return Lost(str(error), process)
    if not isinstance(ending, Finished):
        return ending
    if ending.outcome.status != "failed":
        return None
    if any(word in str(ending.outcome.error) for word in _LOST_TOUCH):
        return Lost(f"the ranks lost touch: {str(ending.outcome.error).splitlines()[0]}")
    return ending


def _is_only_a_symptom(ending: Ending) -> bool:
    return isinstance(ending, Lost) and ending.process is None
