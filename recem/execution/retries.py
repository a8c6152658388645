"""Whether a trial that went wrong is to blame, or its node, and where it runs next."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Literal

from recem.errors import StudyFailed, counted, duration
from recem.records import Outcome

Kind = Literal["error", "crash", "timeout", "disk", "cluster"]
MOST_ATTEMPTS: dict[Kind, int] = {"error": 4, "crash": 4, "timeout": 2, "disk": 4, "cluster": 20}
STRIKES = 3
"""A node is given up once so many more trials have failed on it alone than have succeeded there since."""


@dataclass(frozen=True)
class AttemptFailure:
    """An attempt without a result: the trial raised, a process died, it hung, or a disk or the cluster failed it."""

    kind: Kind
    outcome: Outcome
    """The failed row that it would be."""
    nodes: frozenset[str] = frozenset()
    """The ids of the nodes that may be to blame."""
    on_sound_node: bool = False


def timeout_error(seconds: float, node: str) -> str:
    return f"Timed out on {node}: it showed no progress for {duration(seconds)} (--timeout)"


class Retries:
    """A failure is the trial's own only if a sound node repeats it, or if there is no other node to ask.

    A node is sound if the last trial that ended on it did not fail.
    """

    def __init__(self, has_room_without: Callable[[Collection[str]], bool] = lambda nodes: False) -> None:
        self._has_room_without = has_room_without
        self._setbacks: dict[str, list[AttemptFailure]] = defaultdict(list)
        self._sound: set[str] = set()
        self._strikes: Counter[str] = Counter()

    def attempts(self, trial_id: str) -> int:
        """Those that have gone wrong so far."""
        return len(self._setbacks.get(trial_id, ()))

    def failed(self, trial_id: str, setback: AttemptFailure) -> Outcome | None:
        """The row to store, or None if the trial runs again."""
        setback = replace(setback, on_sound_node=bool(setback.nodes) and setback.nodes <= self._sound)
        self._sound -= setback.nodes
        self._setbacks[trial_id].append(setback)
        alike = [earlier for earlier in self._setbacks[trial_id] if earlier.kind == setback.kind]
        is_last = len(alike) >= MOST_ATTEMPTS[setback.kind]
        if setback.kind == "error":
            is_repeated = len(alike) > 1 and setback.on_sound_node
            is_last |= is_repeated or not self._has_room_without(_nodes_of(alike))
        if not is_last:
            return None
        if setback.kind in ("disk", "cluster"):
            raise StudyFailed(
                f"The {setback.kind} has failed trial {trial_id} {len(alike)} times. "
                f"The last time: {setback.outcome.error}\n"
                "Finished trials are stored, and the same command resumes."
            )
        del self._setbacks[trial_id]
        if setback.kind == "error":  # a bad node's own error would hide the trial's
            return next((one for one in reversed(alike) if one.on_sound_node), setback).outcome
        return replace(setback.outcome, error=f"{setback.outcome.error}. That ended {counted(len(alike), 'attempt')}.")

    def succeeded(self, trial_id: str, nodes: Collection[str]) -> dict[str, str]:
        """Returns the nodes that are now to be given up, each with the reason."""
        self._sound.update(nodes)
        self._strikes -= Counter(nodes)
        errors = {node: one.outcome.error for one in self._setbacks.pop(trial_id, ()) for node in one.nodes}
        blamed = errors.keys() - set(nodes)
        self._strikes.update(blamed)
        return {
            node: f"{self._strikes[node]} trials failed there and then ran elsewhere. The last: {errors[node]}"
            for node in blamed
            if self._strikes[node] >= STRIKES
        }

    def nodes_to_avoid(self, trial_id: str, present: Collection[str]) -> frozenset[str]:
        """As many doubtful nodes as the cluster can spare."""
        setbacks = self._setbacks.get(trial_id, [])
        tried = _nodes_of(setbacks)
        if not tried:
            return frozenset()
        choices = [tried | (set(present) - self._sound), tried, setbacks[-1].nodes]
        return next((nodes for nodes in choices if self._has_room_without(nodes)), frozenset())


def _nodes_of(setbacks: list[AttemptFailure]) -> frozenset[str]:
    return frozenset(node for setback in setbacks for node in setback.nodes)
