"""Decides whether a trial that went wrong is to blame, or its node, and where it runs next."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Literal

from recem.errors import StudyFailed, counted, duration
from recem.records import Outcome

FailureKind = Literal["error", "crash", "timeout", "disk", "cluster", "shared GPU"]
MOST_ATTEMPTS: dict[FailureKind, int] = {"error": 4, "crash": 4, "timeout": 2, "disk": 4, "cluster": 20}
"""A shared GPU has no limit: each attempt gets more of it, until it is not shared."""
STRIKES = 3
"""The count of strikes at which a node is given up.

A trial that failed there alone adds one, and a later success there takes one away.
"""


@dataclass(frozen=True)
class AttemptFailure:
    """An attempt without a result: the trial raised, a process died, it hung, or a disk or the cluster failed it."""

    kind: FailureKind
    outcome: Outcome
    """The row that is stored if the trial does not run again."""
    nodes: frozenset[str] = frozenset()
    """The ids of the nodes that may be to blame."""
    on_sound_node: bool = False


def timeout_error(seconds: float, node: str) -> str:
    return f"Timed out on {node}: it showed no progress for {duration(seconds)} (--timeout)"


class Retries:
    """The retry policy, with the record of failures that it goes by.

    A failure is the trial's own only if a sound node repeats it, or if there is no other node to ask.
    A node is sound if the last trial that ended on it did not fail.
    """

    def __init__(self, has_room_without: Callable[[Collection[str]], bool] = lambda nodes: False) -> None:
        self._has_room_without = has_room_without
        self._failures: dict[str, list[AttemptFailure]] = defaultdict(list)
        self._sound: set[str] = set()
        self._strikes: Counter[str] = Counter()

    def attempts(self, trial_id: str) -> int:
        """Return how many of a trial's attempts have failed so far."""
        return len(self._failures.get(trial_id, ()))

    def failed(self, trial_id: str, failure: AttemptFailure) -> Outcome | None:
        """Record a failed attempt. Return the outcome to store, or None if the trial runs again."""
        failure = replace(failure, on_sound_node=bool(failure.nodes) and failure.nodes <= self._sound)
        self._sound -= failure.nodes
        self._failures[trial_id].append(failure)
        same_kind = [earlier for earlier in self._failures[trial_id] if earlier.kind == failure.kind]
        is_last = len(same_kind) >= MOST_ATTEMPTS.get(failure.kind, math.inf)
        if failure.kind == "error":
            is_repeated = len(same_kind) > 1 and failure.on_sound_node
            is_last |= is_repeated or not self._has_room_without(_nodes_of(same_kind))
        if not is_last:
            return None
        if failure.kind in ("disk", "cluster"):
            raise StudyFailed(
                f"The {failure.kind} has failed trial {trial_id} {len(same_kind)} times. "
                f"The last time: {failure.outcome.error}\n"
                "Finished trials are stored, and the same command resumes."
            )
        del self._failures[trial_id]
        if failure.kind == "error":  # a bad node's own error would hide the trial's
            return next((earlier for earlier in reversed(same_kind) if earlier.on_sound_node), failure).outcome
        return replace(
            failure.outcome, error=f"{failure.outcome.error}. That ended {counted(len(same_kind), 'attempt')}."
        )

    def succeeded(self, trial_id: str, nodes: Collection[str]) -> dict[str, str]:
        """Record a success, and return the nodes that are now to be given up, each with the reason."""
        self._sound.update(nodes)
        self._strikes -= Counter(nodes)
        failures = self._failures.pop(trial_id, [])
        errors = {node: failure.outcome.error for failure in failures for node in failure.nodes}
        blamed = errors.keys() - set(nodes)
        self._strikes.update(blamed)
        return {
            node: f"{self._strikes[node]} trials failed there and then ran elsewhere. The last: {errors[node]}"
            for node in blamed
            if self._strikes[node] >= STRIKES
        }

    def nodes_to_avoid(self, trial_id: str, present: Collection[str]) -> frozenset[str]:
        """Return the nodes that a trial's next attempt avoids: as many doubtful ones as the cluster can spare."""
        failures = self._failures.get(trial_id, [])
        tried = _nodes_of(failures)
        if not tried:
            return frozenset()
        choices = [tried | (set(present) - self._sound), tried, failures[-1].nodes]
        return next((nodes for nodes in choices if self._has_room_without(nodes)), frozenset())


def _nodes_of(failures: list[AttemptFailure]) -> frozenset[str]:
    return frozenset(node for failure in failures for node in failure.nodes)
