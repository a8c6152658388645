"""Early stopping: the learning curves of the search so far, and the rule that they give for the next trial."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

from recem.analysis.health.checks import LEAST_AGREEMENT_TO_STOP, RUNGS
from recem.config.metrics import counted_as, sign
from recem.config.space import Point, searched_point
from recem.search.protocols import Workload
from recem.search.trials import Curve, StopRule
from recem.store.declaration import Declaration
from recem.store.rows import TrialId, TrialRow

_LEAST_TO_CORRELATE = 4
_LEADERS = 3
"""The most trials among the best whose course a new trial may follow without being stopped."""


@dataclass(frozen=True)
class _Course:
    curve: Curve
    point: Point
    status: str
    value: float
    """That of the first objective, or NaN unless the trial ended with one."""


class Curves:
    """The search trials' learning curves. A rule or a standing rests only on the trials that it is asked about."""

    def __init__(self, study: Declaration, workload: Workload) -> None:
        self.study = study
        self.workload = workload
        self._ranges = study.ranges
        self._objective = study.metric(study.objectives[0])
        self._courses: dict[str, _Course] = {}

    def add(self, row: TrialRow, epochs: pd.DataFrame) -> None:
        if row.phase == "confirm" or row.status not in ("complete", "pruned") or epochs.empty:
            return
        if curve := self.workload.curve(self.study, row.values, epochs):
            point = searched_point(row.values, self._ranges)
            value = counted_as(self._objective, row.values.get(self._objective.name))
            has_ended = row.status == "complete"
            self._courses[row.trial_id] = _Course(curve, point, row.status, value if has_ended else math.nan)

    def rule_for(self, active: Point, known: Sequence[TrialId], scores: Mapping[str, float]) -> StopRule | None:
        """Return when to stop a trial with these settings, or None if it is to run to its end.

        ``scores`` are those of the known trials that ended and met the requirements. Higher is better.
        """
        courses = self._among(known)
        finished = [course.curve.name for trial, course in courses.items() if trial in scores]
        if not finished:
            return None
        stretch = self.workload.stretch(self.study, active)
        name = stretch.name or Counter(finished).most_common(1)[0][0]
        courses = {trial: course for trial, course in courses.items() if course.curve.name == name}
        lengths = _Lengths(list(courses.values()))
        length = stretch.length or lengths.at(active)
        bars = {}
        for rung in RUNGS:
            step = math.ceil(rung * length)
            monitors = {
                trial: course.curve.at(math.ceil(rung * lengths.of(course))) for trial, course in courses.items()
            }
            bar = bar_of(monitors, scores)
            if bar is not None and stretch.first <= step < length:
                bars[step] = bar
        return StopRule(name, bars) if bars else None

    def standings(self, known: Sequence[TrialId]) -> dict[str, int]:
        """Return the stopped trials' places, from 1 for the worst: by how far each came, and then by its monitor."""
        courses = self._among(known)
        lengths = _Lengths(list(courses.values()))

        def progress(trial: str) -> tuple[int, float]:
            monitors = courses[trial].curve.monitors
            return sum(len(monitors) >= rung * lengths.of(courses[trial]) for rung in RUNGS), -monitors[-1]

        stopped = sorted((trial for trial in courses if courses[trial].status == "pruned"), key=progress)
        return {trial: place for place, trial in enumerate(stopped, start=1)}

    def projections(self) -> dict[str, float]:
        """Return the objective's value that each stopped trial was heading for.

        It is taken to keep the rank that it had among the complete trials at its rung. There is no value where
        their ranks at that rung have turned out to say too little of the end.
        """
        courses = dict(sorted(self._courses.items()))
        lengths = _Lengths(list(courses.values()))
        complete = [course for course in courses.values() if math.isfinite(course.value)]
        stopped: dict[tuple[str, float], dict[str, float]] = defaultdict(dict)
        for trial, course in courses.items():
            if course.status == "pruned":
                share = len(course.curve.monitors) / max(lengths.of(course), 1)
                rung = RUNGS[np.abs(np.subtract(RUNGS, share)).argmin()]
                stopped[course.curve.name, rung][trial] = course.curve.monitors[-1]

        direction = sign(self._objective)
        projected: dict[str, float] = {}
        for (name, rung), monitors in stopped.items():
            rivals = [course for course in complete if course.curve.name == name]
            early = np.array([course.curve.at(math.ceil(rung * lengths.of(course))) for course in rivals])
            scores = direction * np.array([course.value for course in rivals])
            early, scores = early[np.isfinite(early)], scores[np.isfinite(early)]
            if _agreement(early, scores) >= LEAST_AGREEMENT_TO_STOP:
                ranked = np.interp(list(monitors.values()), np.sort(early), np.sort(scores)[::-1])
                projected.update(zip(monitors, (direction * ranked).tolist(), strict=True))
        return projected

    def _among(self, trials: Sequence[TrialId]) -> dict[str, _Course]:
        return {trial: self._courses[trial] for trial in trials if trial in self._courses}


class _Lengths:
    """How long a training is if nothing stops it, where the workload cannot say.

    If the complete trials all took as many steps as one of their settings says, that setting is the length.
    Otherwise it is their median.
    """

    def __init__(self, courses: list[_Course]) -> None:
        complete = [course for course in courses if course.status == "complete"]
        steps = [len(course.curve.monitors) for course in complete]
        self._median = int(np.median(steps)) if steps else 0
        names = complete[0].point if len(set(steps)) > 1 else {}
        matches = (name for name in names if [course.point.get(name) for course in complete] == steps)
        self._setting = next(matches, "")

    def at(self, point: Point) -> int:
        return int(point.get(self._setting, self._median))

    def of(self, course: _Course) -> int:
        return course.curve.length or self.at(course.point)


def bar_of(monitors: Mapping[str, float], scores: Mapping[str, float]) -> float | None:
    """Return the monitor above which a trial stops at a rung, or None if monitors there say too little of the end.

    ``monitors`` are earlier trials' at that rung, NaN where one did not reach it, and lower is better. The bar is their
    median, raised to let through whatever does as well as one of the trials that ended best.
    """
    reached = {trial: monitor for trial, monitor in monitors.items() if math.isfinite(monitor)}
    best_first = sorted((trial for trial in reached if trial in scores), key=lambda trial: -scores[trial])
    early = np.array([reached[trial] for trial in best_first])
    final = np.array([scores[trial] for trial in best_first])
    if not _agreement(early, final) >= LEAST_AGREEMENT_TO_STOP:
        return None
    # Runs that never learn are last throughout, and would hide that among the good ones the slow starters win.
    half = len(best_first) // 2
    if _agreement(early[:half], final[:half]) < 0:
        return None
    leaders = early[: min(len(early) // 4, _LEADERS)]
    return float(max(np.median(list(reached.values())), *leaders))


def _agreement(early: np.ndarray, final: np.ndarray) -> float:
    """Return the rank correlation of a low monitor with a high score, or NaN if the trials cannot tell."""
    if len(early) < _LEAST_TO_CORRELATE or not (np.ptp(early) and np.ptp(final)):
        return math.nan
    return float(stats.spearmanr(-early, final).statistic)
