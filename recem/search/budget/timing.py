"""What a study's trials cost in wall time, as measured while it runs."""

from collections import defaultdict, deque
from statistics import fmean

from recem.store.clock import Clock
from recem.store.rows import TrialRow

_RECENT = 200
_CHOOSING_SECONDS = 2.0
"""The time to fit one metric's surrogate and choose finalists from it. A large search takes longer."""
_TRIALS_PER_EXTRA_SECOND = 300


class Pace:
    def __init__(self, clock: Clock, rows: list[TrialRow], final_cost: float) -> None:
        self.clock = clock
        self.resumes = bool(rows)
        self.measured = 0
        self.quickest = float("inf")
        self._final_cost = final_cost  # of a confirm trial, in search trials that take nothing from the cache
        self._seconds: dict[str, deque[float]] = defaultdict(lambda: deque(maxlen=_RECENT))
        self._uncached: dict[str, deque[float]] = defaultdict(lambda: deque(maxlen=_RECENT))
        self._ends: dict[str, deque[float]] = defaultdict(lambda: deque(maxlen=_RECENT))
        for row in rows:
            self._measure(row)

    def add(self, row: TrialRow) -> None:
        self._measure(row)
        self._ends[row.phase].append(self.clock.seconds)

    def _measure(self, row: TrialRow) -> None:
        self.measured += 1
        self._seconds[row.phase].append(row.seconds)
        if row.status == "complete":
            self.quickest = min(self.quickest, row.seconds)
            if not row.used_cache:
                self._uncached[row.phase].append(row.seconds)

    def duration(self, phase: str) -> float:
        """Return one trial's seconds on its worker. Finalists may be as slow as the suggestions, like a large model."""
        if self._seconds[phase]:
            return fmean(self._seconds[phase])
        search = [*self._seconds["explore"], *self._seconds["optimize"]] or self._seconds["confirm"]
        if phase != "confirm":
            return fmean(search)
        usual = fmean([*self._uncached["explore"], *self._uncached["optimize"]] or search)
        return self._final_cost * max(usual, fmean(self._uncached["optimize"] or [0]))

    def cost(self, phase: str, slots: int) -> float:
        """Return the wall time that one more trial adds, with what it takes to suggest, start and store it."""
        overhead = self._overhead(phase, slots)
        if overhead is None:
            overhead = self._overhead("explore", slots) or 0.0
        return max(self.duration(phase) / slots + overhead, 1e-4)

    def choosing(self, metrics: int) -> float:
        """Return the time to choose the finalists, during which no trial runs."""
        return (1 + metrics) / 2 * (_CHOOSING_SECONDS + min(self.measured / _TRIALS_PER_EXTRA_SECOND, 4))

    def _overhead(self, phase: str, slots: int) -> float | None:
        ends = self._ends[phase]
        if len(ends) <= 3 * slots:
            return None
        steps = (len(ends) - 1) // slots * slots  # whole rounds, since parallel trials may end together
        return max((ends[-1] - ends[-1 - steps]) / steps - self.duration(phase) / slots, 0.0)
