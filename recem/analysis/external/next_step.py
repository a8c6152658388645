"""How to go on with a sweep in one's own tool: the ranges that are left, and the configurations to run next."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from recem.analysis.metrics.criterion import Criterion
from recem.analysis.sensitivity.effects import Effect
from recem.analysis.sensitivity.ranking import Sensitivity
from recem.analysis.surrogate.factors import Factor, encode, sample, switch_off, with_gates
from recem.config.space import Choice, Point, Range, Uniform, Value

COUNT = 5
_LOG2_CANDIDATES = 9
_DRAWS = 20


@dataclass(frozen=True)
class NextStep:
    points: list[Point]
    """The configurations, the most promising first. An inactive setting is absent."""
    ranges: dict[str, Uniform | list[Value]]
    """For each setting, the range or the values among which its best may lie."""
    is_guided: bool
    """Whether the trials have shown where to look. If not, the points lie where none has been."""


def next_step(
    sensitivity: Sensitivity, criterion: Criterion, settings: pd.DataFrame, space: Mapping[str, Range]
) -> NextStep | None:
    """Return the next step, or None if no setting matters. ``settings`` are those of the trials that have ended."""
    advised = sensitivity.advised
    if advised.verdict == "no_effect":
        return None
    factors = [Factor.of(name, span) for name, span in space.items()]
    tried = encode(factors, settings)
    factors = sensitivity.failures.factors if sensitivity.failures else with_gates(factors, tried)
    is_guided = advised.verdict == "ranked"
    if is_guided:
        factors = [replace(f, works=_still_open(advised.effects[f.name], f, criterion)) for f in factors]
    candidates = switch_off(factors, sample(factors, _LOG2_CANDIDATES, np.random.default_rng(0)))
    if is_guided:
        best = np.array([[sensitivity.effects[factor.name].advised for factor in factors]])
        chosen = [switch_off(factors, best)[0], *_likely_best(advised, criterion, candidates, tried)]
    else:
        chosen = _farthest(factors, candidates, tried)
    distinct = list(dict.fromkeys(tuple(levels.tolist()) for levels in chosen))[:COUNT]
    points = [
        {f.name: f.values[level] for f, level in zip(factors, levels, strict=True) if level < len(f.values)}
        for levels in distinct
    ]
    return NextStep(points, {factor.name: _range_of(factor) for factor in factors}, is_guided)


def _still_open(effect: Effect, factor: Factor, criterion: Criterion) -> np.ndarray:
    """Mark the levels that work, and that are not shown to be worse than the best by more than the margin."""
    hopeful, doubtful = (effect.high, effect.low) if criterion.sign > 0 else (effect.low, effect.high)
    shortfall = criterion.sign * (doubtful[effect.best] - hopeful)
    is_open = (shortfall <= criterion.margin_at(effect.mean[effect.best])) | effect.safe
    is_open[[effect.best, effect.advised]] = True
    if factor.continuous:  # another tool takes one range, and not several stretches
        first, *_, last = np.flatnonzero(is_open).repeat(2)
        is_open[max(first - 1, 0) : last + 2] = True
    return is_open & np.isin(np.arange(len(is_open)), factor.kept)


def _likely_best(advised: Sensitivity, criterion: Criterion, candidates: np.ndarray, tried: np.ndarray) -> list:
    """Return the best candidate of each of several responses that the trials allow (Thompson sampling).

    Untried ones come first. Where a grid has none left, the cells that may be best deserve more seeds.
    """
    assert advised.fit is not None
    candidates = np.unique(candidates, axis=0)
    known = set(map(tuple, tried.tolist()))
    is_untried = np.array([tuple(levels) not in known for levels in candidates.tolist()])
    is_free = is_untried.copy() if is_untried.any() else ~is_untried
    chosen = []
    for draw in advised.fit.draws(np.random.default_rng(0), _DRAWS):
        if is_free.any():
            best = np.where(is_free, criterion.sign * draw.at(candidates).values, -np.inf).argmax()
            is_free[best] = not is_untried[best]
            chosen.append(candidates[best])
    return chosen


def _farthest(factors: list[Factor], candidates: np.ndarray, tried: np.ndarray) -> list[np.ndarray]:
    """Return, one after another, the candidate that is farthest from all that have been tried or chosen."""
    sizes = np.array([len(factor.values) for factor in factors])
    is_ordered = np.array([factor.ordered for factor in factors])

    def distances(point: np.ndarray) -> np.ndarray:
        gaps = np.abs(candidates - point)
        return (np.where(is_ordered, gaps / sizes, gaps > 0) ** 2).sum(1)

    nearest = np.full(len(candidates), np.inf)
    for point in np.unique(tried, axis=0):
        nearest = np.minimum(nearest, distances(point))
    chosen = []
    for _ in range(COUNT):
        chosen.append(candidates[nearest.argmax()])
        to_latest = distances(chosen[-1])
        nearest = np.where(to_latest > 0, np.minimum(nearest, to_latest), -1)
    return chosen


def _range_of(factor: Factor) -> Uniform | list[Value]:
    kept = factor.working_range()
    if isinstance(factor.span, Choice):
        return kept
    low, high = kept[0][0], kept[-1][1]
    return replace(factor.span, low=low, high=high) if low < high else [low]
