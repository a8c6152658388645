"""An attempt at a trial as the driver follows it, and what its loss is put down to."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import ray

from recem.execution.ray.cluster import nodes
from recem.execution.ray.cluster.causes import Process, examine, is_node_death, summary_of
from recem.execution.ray.cluster.roster import Roster
from recem.execution.ray.messages import Assignment, Lost
from recem.execution.retries import AttemptFailure, FailureKind
from recem.records import Outcome

_DIAGNOSIS_SECONDS = 120


@dataclass
class Attempt:
    assignment: Assignment
    actor: Any = None
    """The actor of its trainable, once that has started."""
    processes: Sequence[Process] = ()
    has_timed_out: bool = False
    seconds: float = 0.0

    @property
    def trial_id(self) -> str:
        return self.assignment.spec.trial_id

    @property
    def nodes(self) -> list[str]:
        return list(dict.fromkeys(process.node_id for process in self.processes))

    def where(self, roster: Roster) -> str:
        return ", ".join(map(roster.name, self.nodes)) or "an unknown node"

    def failure(self, kind: FailureKind, error: str, roster: Roster, blamed: Sequence[str] = ()) -> AttemptFailure:
        facts = {"node": ",".join(map(roster.column, self.nodes)) or None, "seconds": self.seconds}
        return AttemptFailure(kind, Outcome("failed", error, facts=facts), frozenset(blamed))


class FailureDiagnosis:
    """Asks the nodes of a lost attempt what became of its processes. A node that has died cannot answer."""

    def __init__(self, attempt: Attempt, lost: Lost, roster: Roster) -> None:
        self.attempt = attempt
        self._lost = lost
        self._roster = roster
        self._due = time.monotonic() + _DIAGNOSIS_SECONDS
        self._processes = [lost.process] if lost.process else list(attempt.processes)
        task = ray.remote(num_cpus=0, max_retries=0)(examine)
        self._answers = [nodes.on(process.node_id, task).remote(process) for process in self._processes]

    def result(self) -> AttemptFailure | None:
        """Return the failure that the loss amounts to, or None while the nodes have yet to answer."""
        roster = self._roster
        suspects = list(dict.fromkeys(process.node_id for process in self._processes))
        where = ", ".join(map(roster.name, suspects))
        if dead := [roster.name(node) for node in self.attempt.nodes if node not in roster.alive]:
            return self.attempt.failure("cluster", f"Node {dead[0]} was lost", roster)
        answered, waiting = ray.wait(self._answers, num_returns=len(self._answers), timeout=0)
        is_node_lost = is_node_death(self._lost.error)
        if waiting and not is_node_lost and time.monotonic() < self._due:
            return None
        traces = []
        for answer in answered:
            try:
                traces.append(ray.get(answer))
            except (ray.exceptions.NodeDiedError, ray.exceptions.TaskUnschedulableError):
                is_node_lost = True
            except ray.exceptions.RayError:
                continue
        if is_node_lost:
            return self.attempt.failure("cluster", f"Node {where} was lost", roster)
        cause = next(filter(None, traces), None) or summary_of(self._lost.error)
        return self.attempt.failure("crash", f"Its worker was lost on {where}: {cause}", roster, suspects)
