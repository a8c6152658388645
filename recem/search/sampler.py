"""Optuna's suggestions for the optimize phase. Each comes from a study in memory, built from the trials so far."""

import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState
from scipy import stats
from threadpoolctl import threadpool_limits

from recem.config.metrics import counted_as, sign
from recem.config.space import Choice, Log, Point, Range, corners, holds, searched_point
from recem.search.acquisition import PriorGuidedSampler
from recem.store.declaration import Declaration
from recem.store.rows import TrialRow

_LEAST_FOR_GP = {"understand": 8, "tune": 3}
"""By goal, the scored trials from which the Gaussian process suggests. Until then, the points are random."""
_MOST_FOR_GP = 200
"""The most trials that the Gaussian process sees. Past this many, it sees the best and the latest."""
_MOST_RUNNING_FOR_GP = 30
_MOST_SUGGESTIONS_BY_GP = 300
"""The most suggestions that it makes. Each takes tenths of a second, which thousands of short trials would feel."""
_MOST_FOR_TPE = 400
_TRIES_FOR_A_NEW_POINT = 12


@contextmanager
def quietly() -> Iterator[None]:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
            yield
    finally:
        optuna.logging.set_verbosity(verbosity)


@dataclass(frozen=True)
class _Result:
    point: Point
    """Every searched setting."""
    scores: list[float]
    """A score for each objective. Higher is better, and NaN is no score."""
    metrics: dict[str, float]
    config_id: str


class Sampler:
    """The source of the optimize phase's points. It never learns from confirm trials."""

    def __init__(self, study: Declaration, rows: list[TrialRow]) -> None:
        self.study = study
        self.ranges = study.ranges
        self.of_defaults: dict[str, float] = {}
        """The metrics whose bounds are relative to the defaults, as far as they are known."""
        self._objectives = [study.metric(name) for name in study.objectives]
        self._ordered = {name: values for name, span in self.ranges.items() if (values := _in_order(span))}
        self._distributions = {name: distribution(span) for name, span in self.ranges.items()}
        self._distributions |= {name: IntDistribution(0, len(values) - 1) for name, values in self._ordered.items()}
        self.results: dict[str, _Result] = {}  # by trial
        for row in rows:
            self.tell(row)

    def tell(self, row: TrialRow) -> None:
        if row.phase == "confirm":
            return
        scores = [sign(metric) * counted_as(metric, row.values.get(metric.name)) for metric in self._objectives]
        if row.status != "complete":
            scores = [math.nan] * len(scores)
        study = self.study
        metrics = {name: row.values[name] for name in row.values.keys() - study.facts.keys() - study.defaults.keys()}
        self.results[row.trial_id] = _Result(self.point_of(row.trial_id, row.values), scores, metrics, row.config_id)

    def allowed_scores(self, known: Sequence[str]) -> dict[str, float]:
        """Return the first objective's score in the trials that have one and meet the requirements."""
        results = [self.results[trial] for trial in known]
        return {
            trial: result.scores[0]
            for trial, result, misses in zip(known, results, self._misses(results), strict=True)
            if math.isfinite(result.scores[0]) and all(miss <= 0 for miss in misses.values())
        }

    def is_copy(self, trial: str, known: Sequence[str]) -> bool:
        """Tell whether a known trial had the same configuration, and the same value of every metric."""
        ours = self.results[trial]
        twins = [self.results[other] for other in known if self.results[other].config_id == ours.config_id]
        return bool(twins) and math.isfinite(ours.scores[0]) and all(twin.metrics == ours.metrics for twin in twins)

    def point_of(self, trial_id: str, values: Mapping[str, Any]) -> Point:
        """Return a trial's point. An inactive setting gets a random value, so that a model sees it has no effect."""
        known = searched_point(values, self.ranges)
        rng = np.random.default_rng(list(trial_id.encode()))
        return {
            name: known[name] if holds(span, known.get(name)) else span.at(rng.random())
            for name, span in self.ranges.items()
        }

    @quietly()
    def ask(self, number: int, known: Sequence[str], running: list[Point], standings: Mapping[str, int]) -> Point:
        """Return the study's ``number``-th suggestion. Only the results of the ``known`` trials are used.

        ``standings`` are the places of those that were stopped early, from 1 for the worst.
        """
        results = [self.results[trial] for trial in known]
        places = np.array([standings.get(trial, 0) for trial in known])
        tried = [*(result.point for result in results), *running]
        seed = int(np.random.default_rng([self.study.seed, number]).integers(2**31))
        scored = sum(not math.isnan(result.scores[0]) for result in results)
        suits_gp = len(self._objectives) == 1 and len(running) <= _MOST_RUNNING_FOR_GP
        if suits_gp and scored >= _LEAST_FOR_GP[self.study.goal] and number < _MOST_SUGGESTIONS_BY_GP:
            defaults = self.study.defaults
            in_range = {name for name, span in self.ranges.items() if holds(span, defaults[name])}
            centre = self._frozen(self.point_of("defaults", defaults))
            sampler = PriorGuidedSampler(seed, centre, in_range, list(map(self._frozen, tried)), is_alone=not running)
            with threadpool_limits(1), suppress(RuntimeError, np.linalg.LinAlgError):  # a fit that fails ends no study
                return self._suggestion(self._scratch_study(sampler, results, places, _MOST_FOR_GP, running))
        tpe = optuna.samplers.TPESampler(seed=seed, multivariate=True, constant_liar=True)
        study = self._scratch_study(tpe, results, places, _MOST_FOR_TPE, running)
        for _ in range(_TRIES_FOR_A_NEW_POINT):
            point = self._suggestion(study)
            if point not in tried:
                break
        return point

    def _scratch_study(
        self,
        sampler: optuna.samplers.BaseSampler,
        results: list[_Result],
        places: np.ndarray,
        most: int,
        running: list[Point],
    ) -> optuna.Study:
        if len(results) > most:
            best = np.argsort([-result.scores[0] for result in results], kind="stable")[: most // 2]
            kept = np.union1d(best, np.arange(len(results))[-most // 2 :])
            results, places = [results[index] for index in kept], places[kept]
        scores = np.array([result.scores for result in results]).reshape(len(results), len(self._objectives))
        scores = np.column_stack([_tamed(column, places) for column in scores.T])
        study = optuna.create_study(sampler=sampler, directions=["maximize"] * len(self._objectives))
        for result, values, misses in zip(results, scores.tolist(), self._misses(results, places > 0), strict=True):
            study.add_trial(self._frozen(result.point, TrialState.COMPLETE, values=values, constraints=misses or None))
        for point in running:
            study.add_trial(self._frozen(point))
        return study

    def _misses(self, results: list[_Result], was_stopped: np.ndarray | bool = False) -> list[dict[str, float]]:
        """Return by how far each trial misses each requirement.

        One without the metric misses it, unless it was stopped early. That says nothing, so it is given the median.
        """
        by_trial: list[dict[str, float]] = [{} for _ in results]
        for requirement in self.study.requirements:
            values = np.array([result.metrics.get(requirement.metric, math.nan) for result in results], float)
            misses = -requirement.slack(values, self.of_defaults.get(requirement.metric, math.nan))
            if np.isfinite(misses).any():
                worst = np.nanmax(np.abs(misses))
                misses = np.where(was_stopped, np.nanmedian(misses), misses)
                for of_trial, miss in zip(by_trial, np.nan_to_num(misses, nan=worst).tolist(), strict=True):
                    of_trial[str(requirement)] = miss
        return by_trial

    def _frozen(self, point: Point, state: TrialState = TrialState.RUNNING, **outcome: Any) -> FrozenTrial:
        params = point | {name: values.index(point[name]) for name, values in self._ordered.items()}
        return optuna.trial.create_trial(state=state, params=params, distributions=self._distributions, **outcome)

    def _suggestion(self, study: optuna.Study) -> Point:
        params = study.ask(self._distributions).params
        params |= {name: values[params[name]] for name, values in self._ordered.items()}
        return {
            name: params[name] if isinstance(span, Choice) else span.rounded(params[name])
            for name, span in self.ranges.items()
        }


def _tamed(scores: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Standardize scores. The worse half becomes a normal tail in the same order, with the unscored trials at its end.

    A few very poor runs would otherwise make all good ones look alike, and a region that fails look unexplored. The
    unscored are in the order of their ``places``.
    """
    known = scores[~np.isnan(scores)]
    if not len(known):
        return np.zeros(len(scores))
    median = np.median(known)
    better = known[known > median]
    deviation = np.sqrt(np.mean((better - median) ** 2)) if len(better) else 1.0
    ranks = stats.rankdata(np.nan_to_num(scores, nan=-np.inf))
    ranks[np.isnan(scores)] = stats.rankdata(places[np.isnan(scores)])
    quantiles = (ranks - 0.5) / len(scores)
    halfway = (np.sum(~(scores >= median)) + 0.5) / len(scores)
    tail = stats.norm.ppf(np.minimum(quantiles / halfway, 1) / 2)
    return np.where(scores >= median, (scores - median) / deviation, tail)


def _in_order(span: Range) -> list[Any]:
    """Return a choice's numbers in order, or else none. They are searched by position, as Optuna ignores order."""
    is_numeric = isinstance(span, Choice) and all(type(value) in (int, float) for value in span.values)
    return sorted(corners(span)) if is_numeric else []


def distribution(span: Range) -> BaseDistribution:
    if isinstance(span, Choice):
        return CategoricalDistribution(span.values)
    if span.whole:
        return IntDistribution(int(span.low), int(span.high), log=isinstance(span, Log))
    return FloatDistribution(span.low, span.high, log=isinstance(span, Log))
