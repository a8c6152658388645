"""The points in a trial's training at which it may be pruned."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from statistics import median
from typing import NamedTuple

from recem.training.loop import Epoch

RUNGS = (25, 50)
"""Percentages of the base model's epochs."""


class Rung(NamedTuple):
    percent: int
    monitor: float


def rungs_reached(epochs: Iterable[Epoch], may_prune: bool) -> Iterator[Rung]:
    """Trains as it is consumed, and pauses at each rung."""
    ahead = list(RUNGS) if may_prune else []
    for epoch in epochs:
        if epoch.stage != "labels" and ahead and ahead[0] <= 100 * epoch.progress < 100:
            yield Rung(ahead.pop(0), epoch.monitor)


class MedianPruner:
    """ASHA's rule at a reduction factor of 2: a trial goes on if it is no worse than the median of earlier ones."""

    def __init__(self) -> None:
        self._monitors: dict[int, list[float]] = defaultdict(list)

    def stops(self, rung: Rung) -> bool:
        earlier = self._monitors[rung.percent]
        worse = bool(earlier) and rung.monitor > median(earlier)
        earlier.append(rung.monitor)
        return worse
