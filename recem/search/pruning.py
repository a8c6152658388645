"""When a trial may be stopped early, and whether it is."""

from collections import defaultdict
from collections.abc import Callable
from statistics import median
from typing import NamedTuple

RUNGS = (25, 50)
"""Percentages of a trial's epochs."""


class Rung(NamedTuple):
    percent: int
    monitor: float
    """Lower is better."""


class Ladder:
    """One trial's way past the rungs."""

    def __init__(self, should_stop: Callable[[Rung], bool], may_prune: bool) -> None:
        self._should_stop = should_stop
        self._ahead = list(RUNGS) if may_prune else []

    def stops_at(self, progress: float, monitor: float) -> bool:
        """Call it after each epoch. ``progress`` runs from 0 to 1."""
        if self._ahead and self._ahead[0] <= 100 * progress < 100:
            return self._should_stop(Rung(self._ahead.pop(0), monitor))
        return False


class MedianPruner:
    """ASHA's rule at a reduction factor of 2: a trial goes on if it is no worse than the median of earlier ones."""

    def __init__(self) -> None:
        self._monitors: dict[int, list[float]] = defaultdict(list)

    def should_stop(self, rung: Rung) -> bool:
        earlier = self._monitors[rung.percent]
        worse = bool(earlier) and rung.monitor > median(earlier)
        earlier.append(rung.monitor)
        return worse
