"""Which configurations are worth confirming: the surrogate's optimum, the best tried, and plainer forms of them."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from recem.analysis.advice import simplification
from recem.analysis.advice.prospects import Prospects
from recem.analysis.findings import Findings
from recem.analysis.surrogate.predictor import SearchSpace
from recem.config.space import Point, searched_point
from recem.records import pareto_front
from recem.store.history import Expectation, FinalistOrigin

_STARTS = 3
_EVIDENCE_TO_EXPECT = {"understand": 8.0, "tune": 4.0}
"""By goal, the evidence from which a gain is expected. With less, only the confirmation can speak for a change.

Tuning's sparse surrogate needs less, since it seldom finds any in pure noise.
"""
_MOST_TRIED_PER_FINALIST = 4


@dataclass(frozen=True)
class Finalist:
    point: Point
    expected: Expectation


def finalists(findings: Findings, count: int, projected: Mapping[str, float] | None = None) -> list[Finalist]:
    """Return the configurations to confirm, the most promising first.

    There are more than ``count`` where possible, since some may prove to be the same. ``projected`` has the
    objective's values that stopped trials were heading for, by trial.
    """
    tried = _tried(findings, findings.trials)
    if tried.empty:
        return []
    with threadpool_limits(1):
        space = SearchSpace(findings)
        objective = space.predictor(findings.objective.name, brief=False, projected=projected)
        if objective is None:
            return [Finalist(point, Expectation(origin="tried")) for point in _by_means(findings, tried)[: count + 1]]
        candidates = _Candidates(Prospects(space, objective), tried)
        return list(islice(_distinct(candidates.in_order(count)), count + 1))


def _distinct(candidates: Iterator[Finalist]) -> Iterator[Finalist]:
    seen: list[Point] = [{}]
    for finalist in candidates:
        if finalist.point not in seen:
            seen.append(finalist.point)
            yield finalist


def best_tried(findings: Findings, label: str, phase: str) -> list[Point]:
    """Return the points that one compared configuration has tried in a phase, the best first."""
    trials = findings.trials
    tried = _tried(findings, trials[(trials["label"] == label) & (trials["phase"] == phase)])
    searched = findings.study.ranges_of(label)
    return [searched_point(point, searched) for point in _by_means(findings, tried)]


def levels_of_defaults(findings: Findings) -> dict[str, float]:
    """Predict the defaults' value of each metric whose bound is relative to them, where the trials allow that."""
    with threadpool_limits(1):
        space = SearchSpace(findings)
        relative = [requirement.metric for requirement in findings.study.requirements if requirement.relative]
        predictors = {name: space.predictor(name) for name in relative}
        return {name: float(predict(space.defaults[None])[0]) for name, predict in predictors.items() if predict}


def _tried(findings: Findings, trials: pd.DataFrame) -> pd.DataFrame:
    """Return a row per searched configuration that never diverged, with its means, settings and count of ``runs``."""
    study = findings.study
    trials = trials[trials["phase"] != "confirm"]
    complete = findings.complete[findings.complete.index.isin(trials.index)]
    unsound = complete["config_id"][complete[study.objectives].isna().any(axis=1)]
    unsound = pd.concat([unsound, trials["config_id"][trials["status"] == "diverged"]])
    groups = complete[~complete["config_id"].isin(unsound)].groupby("config_id")
    required = [requirement.metric for requirement in study.requirements if requirement.metric in complete]
    means = groups[list(dict.fromkeys(study.objectives + required))].mean()
    return means.join(groups[list(study.space)].first()).set_index(groups.size().rename("runs"), append=True)


def _points(findings: Findings, tried: pd.DataFrame) -> list[Point]:
    ranges = findings.study.ranges
    return [searched_point(row, ranges) for row in tried.to_dict("records")]


def _on_front(findings: Findings, tried: pd.DataFrame) -> np.ndarray:
    objectives = findings.study.objectives
    if len(objectives) == 1:
        return np.ones(len(tried), bool)
    return pareto_front(tried[objectives].to_numpy(float) * [findings.measure(name).sign for name in objectives])


def _by_means(findings: Findings, tried: pd.DataFrame) -> list[Point]:
    """Return the tried configurations, the best first by their measured means.

    Without a surrogate, nothing is known of the defaults, so only a fixed bound can be held to.
    """
    breaks = np.zeros(len(tried), bool)
    for requirement in findings.study.requirements:
        if not requirement.relative and requirement.metric in tried:
            breaks |= ~(requirement.slack(tried[requirement.metric].to_numpy(), 0) >= 0)
    scores = findings.objective.sign * tried[findings.objective.name].to_numpy()
    return _points(findings, tried.iloc[np.lexsort((-scores, ~_on_front(findings, tried), breaks))])


class _Candidates:
    """Proposes finalists from the surrogate and the tried configurations.

    Every change of a finalist has evidence behind it. Where the surrogate cannot give that, a tried configuration
    stands as a whole, and only its confirmation can show a gain.
    """

    def __init__(self, prospects: Prospects, tried: pd.DataFrame) -> None:
        self.prospects = prospects
        self.space = prospects.space
        findings = self.space.findings
        self.points = _points(findings, tried)
        self.levels = self.space.levels_of(self.points)
        self.runs = tried.index.get_level_values("runs").to_numpy()
        self.means = tried[findings.objective.name].to_numpy()
        self.is_tuning = findings.study.goal == "tune"
        scores = prospects.objective.shrunk(self.levels, self.means, self.runs)
        if self.is_tuning and not prospects.objective.fit.data.degrees:
            scores = self.means  # the optimum already stands for the surrogate's view, and no noise has been seen
        required = {
            requirement: predictor.shrunk(self.levels, tried[requirement.metric].to_numpy(), self.runs)
            for requirement, predictor in prospects.required.items()
        }
        self.worths = prospects.sign * (scores - prospects.baseline) - prospects.penalty(self.levels, required)
        self.order = np.lexsort((-self.worths, ~_on_front(findings, tried)))

    def in_order(self, count: int) -> Iterator[Finalist]:
        prospects = self.prospects
        best, *others = self.order[: _MOST_TRIED_PER_FINALIST * count]
        starts = [*self.levels[self.order[:_STARTS]], self.space.defaults]
        peaks = np.array([prospects.climb(start) for start in starts])
        peak = peaks[prospects.worth(peaks).argmax()]
        optimum = simplification.optimum_near(prospects, peak)
        if not self.space.point_of(optimum):
            yield from self._without_evidence(peak)
            return

        smallest = simplification.smallest(prospects, optimum)
        first = self._finalist("smallest change" if (smallest == optimum).all() else "optimum", optimum)
        is_missed = self._is_missed(best, optimum)
        if is_missed:
            yield self._as_tried(best)
        yield first
        if self.is_tuning:  # so few trials may well mislead the surrogate, and the confirmation can tell
            yield self._as_tried(best)
        if idle := simplification.idle_outside(prospects, optimum):
            point = {name: value for name, value in first.point.items() if name not in idle}
            yield Finalist(point, Expectation(origin="smallest change"))
        if (safer := simplification.safer(prospects, optimum)) is not None:
            yield self._finalist("safer", safer)
            yield self._finalist("smallest change", smallest)  # it needs the place that may be left more than the rest
        if is_missed:
            yield self._simplified(best)
        if seconds := self.space.time_predictor():
            yield self._finalist("cheaper", simplification.cheapest(prospects, optimum, seconds))
        if self.is_tuning:
            yield self._simplified(best)
        yield self._finalist("smallest change", smallest)
        yield from map(self._simplified, [best, *others])

    def _without_evidence(self, peak: np.ndarray) -> Iterator[Finalist]:
        """Yield the best tried and the likeliest change, which may prove themselves although none is shown to help."""
        best, *others = self.order
        yield self._as_tried(best)
        if len(indices := simplification.changed(self.prospects, peak)):
            alone = np.array([self.prospects.climb(self.space.defaults, np.array([index])) for index in indices])
            point = self.space.point_of(alone[self.prospects.worth(alone).argmax()])
            expected = Expectation(origin="smallest change", gain=0, deviation=0)
            yield Finalist(simplification.rounded(self.prospects, point), expected)
        yield from map(self._as_tried, others)

    def _is_missed(self, row: int, optimum: np.ndarray) -> bool:
        """Return whether a tried configuration beat the optimum's prediction by more than luck with seeds."""
        prospects = self.prospects
        data = prospects.objective.fit.data
        if not data.degrees and any(factor.continuous for factor in self.space.factors):
            return False
        noise = math.sqrt(data.within / max(data.degrees, 1) + data.shared_noise)
        noise *= abs(self.means[row]) if prospects.objective.criterion.log else 1
        luck = noise * math.sqrt(2 * math.log(len(self.means)) / self.runs[row])  # of the luckiest among them
        lead = prospects.sign * (self.means[row] - prospects.baseline) - prospects.gain(optimum[None])[0]
        is_allowed = prospects.penalty(self.levels[[row]])[0] <= prospects.penalty(optimum[None])[0]
        return bool(is_allowed and lead > max(luck, prospects.least_gain(optimum)))

    def _as_tried(self, row: int) -> Finalist:
        defaults = self.space.default_values
        point = {name: value for name, value in self.points[row].items() if value != defaults[name]}
        gain = None if self.space.outside.any() else 0.0
        return Finalist(point, Expectation(origin="tried", gain=gain, deviation=gain))

    def _simplified(self, row: int) -> Finalist:
        return self._finalist("tried", simplification.justified(self.prospects, self.levels[row]), self.points[row])

    def _finalist(self, origin: FinalistOrigin, levels: np.ndarray, exact: Point | None = None) -> Finalist:
        """Return the finalist at these levels, with round values and the gain that is expected of it.

        ``exact`` has the values that the levels stand for, if they are a tried configuration's.
        """
        point = {name: (exact or {}).get(name, value) for name, value in self.space.point_of(levels).items()}
        point = simplification.rounded(self.prospects, point)
        point = {name: value for name, value in point.items() if value != self.space.default_values[name]}
        levels = self.space.levels_of([point])[0]
        expected = Expectation(origin=origin, serves=simplification.served(self.prospects, levels))
        if not self.space.outside.any():
            lead, deviation = self.prospects.objective.lead(levels, self.space.defaults[None])
            is_trusted = self.prospects.objective.fit.evidence >= _EVIDENCE_TO_EXPECT[self.space.findings.study.goal]
            gain = float(self.prospects.sign * lead[0]) if is_trusted else 0.0
            expected = expected.replace(gain=gain, deviation=float(deviation[0]))
        return Finalist(point, expected)
