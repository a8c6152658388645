"""What a study's trials cost in wall time, as measured while it runs."""

import heapq
from collections import defaultdict, deque
from collections.abc import Collection
from itertools import islice
from statistics import fmean

import numpy as np

from recem.search.trials import TrialSpec
from recem.store.clock import Clock
from recem.store.rows import TrialId, TrialRow

_RECENT = 200
_CHOOSING_SECONDS = 2.0
"""The time to fit one metric's surrogate and choose finalists from it. A large search takes longer."""
_TRIALS_PER_EXTRA_SECOND = 300
_SLOW = 0.9
"""The quantile of the trials' times for which room is kept, where one trial decides whether the budget holds."""


class Workers:
    """When each worker will be free, on the study's clock, as trials are given to the first that is."""

    def __init__(self, free_at: list[float]) -> None:
        self._free_at = sorted(free_at)

    def add(self, seconds: float, trials: int = 1) -> None:
        for _ in range(trials):
            heapq.heapreplace(self._free_at, self._free_at[0] + seconds)

    @property
    def end(self) -> float:
        return max(self._free_at)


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
        self._by_label: dict[tuple[int, str | None], list[float]] = defaultdict(list)
        self._begun: dict[TrialId, float] = {}
        for row in rows:
            self._measure(row)

    def add(self, row: TrialRow) -> None:
        self._measure(row)
        self._ends[row.phase].append(self.clock.seconds)

    def _measure(self, row: TrialRow) -> None:
        self.measured += 1
        self._seconds[row.phase].append(row.seconds)
        if row.phase == "confirm":
            self._by_label[row.trial_id.round, row.label].append(row.seconds)
        if row.status == "complete":
            self.quickest = min(self.quickest, row.seconds)
            if not row.used_cache:
                self._uncached[row.phase].append(row.seconds)

    def duration(self, phase: str) -> float:
        """Return one trial's seconds on its worker. Finalists may be as slow as the suggestions, like a large model."""
        if self._seconds[phase]:
            return fmean(self._seconds[phase])
        if phase != "confirm":
            return fmean(self._search)
        return self._final_cost * max(self.usual_search(), fmean(self._uncached["optimize"] or [0]))

    @property
    def _search(self) -> list[float]:
        return [*self._seconds["explore"], *self._seconds["optimize"]] or list(self._seconds["confirm"])

    @property
    def _full_search(self) -> list[float]:
        """The seconds of the search trials that trained in full, if any did."""
        return [*self._uncached["explore"], *self._uncached["optimize"]] or self._search

    def usual_search(self) -> float:
        return fmean(self._full_search)

    def slow_search(self) -> float:
        """Return the seconds of a slow search trial. The quick ones end first, so the running ones count too."""
        running = [self.clock.seconds - begun for trial, begun in self._begun.items() if trial.kind != "confirm"]
        return max([float(np.quantile(self._full_search, _SLOW, method="higher")), *running])

    def slow_confirm(self) -> float:
        return self._final_cost * self.slow_search()

    def of_confirmed(self, round: int, label: str | None, slots: int) -> float:
        """Return how long a confirmed configuration's trial holds a worker, from its start until it is stored."""
        measured = self._by_label.get((round, label))
        overhead = slots * self.cost("confirm", slots) - self.duration("confirm")
        return overhead + (fmean(measured) if measured else self.slow_confirm())

    def workers(self, running: Collection[TrialSpec], slots: int) -> Workers:
        """Return when the workers will be free of the trials that were handed out, in that order."""
        now = self.clock.seconds
        seconds = {
            spec.trial_id: self.of_confirmed(spec.trial_id.round, spec.label, slots)
            if spec.final
            else self.slow_search()
            for spec in running
        }
        ends = [max(begun + seconds.pop(trial), now) for trial, begun in self._begun.items() if trial in seconds]
        workers = Workers(ends + [now] * (slots - len(ends)))
        for waiting in seconds.values():
            workers.add(waiting)
        return workers

    def note_running(self, running: Collection[TrialSpec], slots: int) -> None:
        """Note when trials begin. Those that were handed out first have the workers, and the others wait."""
        now = self.clock.seconds
        self._begun = {spec.trial_id: self._begun.get(spec.trial_id, now) for spec in islice(running, slots)}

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
