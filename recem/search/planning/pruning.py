"""When a trial may be stopped early, and whether it is."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from statistics import median

RUNGS = (25, 50)
"""The points at which a trial may be stopped, in percent of its epochs."""


class Ladder:
    """One trial's way past the rungs. Without ``bars`` it is never stopped."""

    def __init__(self, bars: Mapping[int, float] | None) -> None:
        self._bars = bars or {}
        self._ahead = [] if bars is None else list(RUNGS)
        self.monitors: dict[int, float] = {}
        """The trial's monitor at each rung that it has reached."""

    def stops_at(self, progress: float, monitor: float) -> bool:
        """Tell, after each epoch, whether to stop. ``progress`` runs from 0 to 1, and a lower ``monitor`` is better."""
        if not (self._ahead and self._ahead[0] <= 100 * progress < 100):
            return False
        rung = self._ahead.pop(0)
        self.monitors[rung] = float(monitor)
        return rung in self._bars and monitor > self._bars[rung]


def median_bars(earlier: Iterable[Mapping[int, float]]) -> dict[int, float]:
    """Return the median of earlier trials' monitors at each rung. A trial goes on if it is no worse."""
    monitors = defaultdict(list)
    for trial in earlier:
        for rung, monitor in trial.items():
            monitors[rung].append(monitor)
    return {rung: median(values) for rung, values in monitors.items()}
