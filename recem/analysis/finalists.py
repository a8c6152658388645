"""Which configurations are worth confirming: the surrogate's optimum, the best tried, and the smallest good change."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from recem.analysis.factors import switch_off
from recem.analysis.failures import MOST_RISK
from recem.analysis.findings import Findings
from recem.analysis.predictor import Predictor, SearchSpace
from recem.config.requirements import Requirement
from recem.config.settings import Point
from recem.config.space import searched_point
from recem.records import pareto_front
from recem.store.manifest import Expectation, FinalistOrigin

_MOST_OF_THE_GAIN = 0.8
_NEARLY_ALL_OF_THE_GAIN = 0.99
_STARTS = 3
_PASSES = 3
_LEAST_EVIDENCE = 4.0
"""Below this, whatever gain the surrogate sees is taken for noise."""
_PENALTY = 20.0
"""In deviations of the objective: for missing a requirement at all, and again for each deviation of the miss."""


@dataclass(frozen=True)
class Finalist:
    point: Point
    expected: Expectation


def finalists(findings: Findings, count: int) -> list[Finalist]:
    """The most promising first. There are more than ``count`` where possible, since some may prove to be the same."""
    tried = _tried(findings, findings.trials)
    if tried.empty:
        return []
    with threadpool_limits(1):
        space = SearchSpace(findings)
        objective = space.predictor(findings.objective.name, brief=False)
        if objective is None:
            return [Finalist(point, Expectation(origin="tried")) for point in _by_means(findings, tried)[: count + 1]]
        return _Prospects(space, objective).finalists(tried, count)


def best_tried(findings: Findings, label: str) -> Point:
    """Of one compared configuration's explored points."""
    tried = _tried(findings, findings.trials[findings.trials["label"] == label])
    return next(iter(_by_means(findings, tried)), {})


def levels_of_defaults(findings: Findings) -> dict[str, float]:
    """The predicted value of each metric whose bound is relative to the defaults, where the trials allow one."""
    with threadpool_limits(1):
        space = SearchSpace(findings)
        predictors = {one.metric: space.predictor(one.metric) for one in findings.study.requirements if one.relative}
        return {name: float(own(space.defaults[None])[0]) for name, own in predictors.items() if own}


def _tried(findings: Findings, trials: pd.DataFrame) -> pd.DataFrame:
    """A row per searched configuration that never diverged, with its means, its settings and its count of ``runs``."""
    study = findings.study
    trials = trials[trials["phase"] != "confirm"]
    complete = findings.complete[findings.complete.index.isin(trials.index)]
    unsound = complete["config_id"][complete[study.objectives].isna().any(axis=1)]
    unsound = pd.concat([unsound, trials["config_id"][trials["status"] == "diverged"]])
    groups = complete[~complete["config_id"].isin(unsound)].groupby("config_id")
    required = [one.metric for one in study.requirements if one.metric in complete]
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
    """Without a surrogate, nothing is known of the defaults, so only a fixed bound can be held to."""
    breaks = np.zeros(len(tried), bool)
    for requirement in findings.study.requirements:
        if not requirement.relative and requirement.metric in tried:
            breaks |= ~(requirement.slack(tried[requirement.metric].to_numpy(), 0) >= 0)
    scores = findings.objective.sign * tried[findings.objective.name].to_numpy()
    return _points(findings, tried.iloc[np.lexsort((-scores, ~_on_front(findings, tried), breaks))])


class _Prospects:
    """What a configuration is worth: its predicted gain, less a penalty if it may break a requirement or fail."""

    def __init__(self, space: SearchSpace, objective: Predictor) -> None:
        self.space = space
        self.objective = objective
        self.sign = objective.criterion.sign
        self.baseline = float(objective(space.defaults[None])[0])
        self.unit = float(np.std(objective.criterion.in_units(objective.fit.data.means)))
        predictors = {one: space.predictor(one.metric) for one in space.findings.study.requirements}
        self.required = {one: own for one, own in predictors.items() if own}
        self.of_defaults = {one: float(own(space.defaults[None])[0]) for one, own in self.required.items()}
        self.most_risk = MOST_RISK
        if objective.risk:
            self.most_risk += float(objective.risk(space.levels_of(_points(space.findings, space.rows))).min())

    def finalists(self, tried: pd.DataFrame, count: int) -> list[Finalist]:
        findings = self.space.findings
        points = _points(findings, tried)
        levels = self.space.levels_of(points)
        runs = tried.index.get_level_values("runs").to_numpy()
        scores = self.objective.shrunk(levels, tried[findings.objective.name].to_numpy(), runs)
        values = {one: own.shrunk(levels, tried[one.metric].to_numpy(), runs) for one, own in self.required.items()}
        gains = self.sign * (scores - self.baseline)
        worths = gains - self._penalty(levels, values)
        order = np.lexsort((-worths, ~_on_front(findings, tried)))[: count + 1]

        peaks = np.array([self._climb(start) for start in (*levels[order[:_STARTS]], self.space.defaults)])
        peak = peaks[self.worth(peaks).argmax()]
        optimum = self._fewest_changes(peak, _NEARLY_ALL_OF_THE_GAIN)
        smallest = self._fewest_changes(optimum, _MOST_OF_THE_GAIN)
        best, *others = [Finalist(points[i], self._expected("tried", levels[i], gains[i])) for i in order]
        origin: FinalistOrigin = "smallest change" if (smallest == optimum).all() else "optimum"
        leading = [self._untried(origin, optimum), best]
        if worths[order[0]] > self.worth(optimum[None])[0]:
            leading.reverse()
        return [*leading, self._untried("smallest change", smallest), *others]

    def gain(self, levels: np.ndarray) -> np.ndarray:
        return self.sign * (self.objective(levels) - self.baseline)

    def worth(self, levels: np.ndarray) -> np.ndarray:
        return self.gain(levels) - self._penalty(levels, {one: own(levels) for one, own in self.required.items()})

    def _penalty(self, levels: np.ndarray, values: dict[Requirement, np.ndarray]) -> np.ndarray:
        missed = np.zeros(len(levels))
        for requirement, predictor in self.required.items():
            of_defaults = self.of_defaults[requirement]
            # An optimum right on the bound would miss it in half of all confirmations.
            caution = predictor.error(of_defaults)
            if (room := requirement.slack(of_defaults, of_defaults)) >= 0:
                caution = min(caution, room / 2)
            slack = np.nan_to_num(requirement.slack(values[requirement], of_defaults), nan=-caution - 1)
            missed += (caution - slack).clip(min=0) / np.std(predictor.criterion.in_units(predictor.fit.data.means))
        if risk := self.objective.risk:
            missed += (risk(switch_off(self.space.factors, levels)) - self.most_risk).clip(min=0)
        return self.unit * _PENALTY * (missed + (missed > 0))

    def _climb(self, start: np.ndarray) -> np.ndarray:
        """Move one setting at a time to its best level, until none moves."""
        point = start.copy()
        for _ in range(_PASSES):
            before = point.copy()
            for index, factor in enumerate(self.space.factors):
                moved = np.tile(point, (len(factor.values), 1))
                moved[:, index] = np.arange(len(factor.values))
                if np.ptp(worths := self.worth(moved)):
                    point = moved[worths.argmax()]
            if (point == before).all():
                break
        return point

    def _fewest_changes(self, target: np.ndarray, share: float) -> np.ndarray:
        """Put back the defaults one at a time, the cheapest first, while a share of the target's gain remains."""
        whole = self.worth(target[None])[0]
        point = target
        while len(changed := np.flatnonzero((point != self.space.defaults) & ~self.space.outside)) > 1:
            moved = np.tile(point, (len(changed), 1))
            moved[np.arange(len(changed)), changed] = self.space.defaults[changed]
            worths = self.worth(moved)
            if worths.max() < whole - (1 - share) * abs(whole):
                break
            point = moved[worths.argmax()]
        return point

    def _untried(self, origin: FinalistOrigin, levels: np.ndarray) -> Finalist:
        return Finalist(self.space.point_of(levels), self._expected(origin, levels, self.gain(levels[None])[0]))

    def _expected(self, origin: FinalistOrigin, levels: np.ndarray, gain: float) -> Expectation:
        if self.space.outside.any():
            return Expectation(origin=origin)
        theirs, ours = self.objective.draws(np.array([self.space.defaults, levels])).T
        gain = gain if self.objective.fit.evidence >= _LEAST_EVIDENCE else 0.0
        return Expectation(origin=origin, gain=gain, deviation=np.std(ours - theirs))
