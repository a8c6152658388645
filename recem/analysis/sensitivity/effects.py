"""A setting's effect curve, its band and its safe range."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from scipy import ndimage

from recem.analysis.metrics.criterion import Criterion
from recem.analysis.surrogate.factors import Factor
from recem.analysis.surrogate.fit import Fit

SURE = 0.95
_LEAST_CHANCE = 2 / 3
"""The least chance that a safe value is within the margin. Most are far surer; see docs/calibration.md."""
_LEAST_SHARE_WITHOUT_EFFECT = 1 / 3
_MOST_LEVELS_APART = 8
_COPIES = 4
_ERRORS_IN_REGRET = 0.3
"""The weight of the held-out errors in the gap between two values. The posterior holds most of what they say."""

Edge = Literal["improving", "undecided", "inside"]


@dataclass(frozen=True)
class Effect:
    """The metric along one setting, in its own units and averaged over the other settings.

    The curve is NaN outside the factor's kept levels.
    """

    factor: Factor
    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray
    safe: np.ndarray
    """The levels that are likely to be within the margin of the best. Training works at all of them."""
    best: int
    advised: int
    """The level to use together with the other settings' advised ones. Unless they interact, it is the best."""
    size: float
    """The mean curve's best less its worst."""
    at_least: float
    at_most: float
    """The upper bound on ``size``. Like the lower one, ``at_least``, it holds with probability ``SURE``.

    The best and worst of a flat curve differ by chance, so the lower bound is 0 unless the effect is ``shown``.
    """
    bound: float
    """The upper bound on the ``size``, in margins."""
    matters: bool
    """Whether the mean curve moves by more than the margin."""
    shown: bool
    """Whether the best value beats the worst with near certainty."""
    at_edge: Edge
    """Whether the curve is still improving at an end of the range."""

    @property
    def negligible(self) -> bool:
        return self.bound < 1

    @property
    def edge(self) -> bool:
        return self.at_edge == "improving"

    def safe_range(self) -> list[Any]:
        return self.factor.stretches(self.safe)

    def is_safe(self, value: Any) -> bool:
        level = self.factor.level_of(value)
        return level >= 0 and bool(self.safe[level])


def effect_of(fit: Fit, index: int, factor: Factor, drawn: np.ndarray, criterion: Criterion) -> Effect:
    """Return a factor's effect from its drawn (draws, L) curves. Only levels at which training works are compared."""
    rng = np.random.default_rng(index)
    # The band is for the curve's shape, so the uncertain overall level is taken out.
    drawn = drawn - drawn[:, factor.kept].mean(1, keepdims=True) + drawn[:, factor.kept].mean()
    drawn = np.tile(fit.centre + fit.scale * drawn, (_COPIES, 1))
    mean = drawn.mean(0)
    errors = fit.scale * _surrogate_errors(fit, index, len(drawn), rng)
    drawn = drawn + _sample_noise(mean, criterion, len(drawn), rng)
    band = np.quantile(drawn + errors, [0.05, 0.95], axis=0)

    kept = factor.kept
    gains = criterion.sign * (drawn + _ERRORS_IN_REGRET * errors)[:, kept]
    cautious_gains = criterion.sign * (drawn + errors)[:, kept]
    order = np.argsort(-criterion.sign * mean[kept], kind="stable")
    best, worst = order[[0, -1]]
    shown = bool((cautious_gains[:, best] > cautious_gains[:, worst]).mean() >= 0.99)
    safe = np.zeros(len(mean), bool)
    safe[kept] = _safe(_regret(gains, criterion), criterion.margin, factor.continuous, shown)
    ends = criterion.sign * cautious_gains.max(1), criterion.sign * cautious_gains.min(1)
    bound = float(np.quantile(criterion.gap(*ends), SURE)) / criterion.margin
    at_best, at_worst = criterion.in_units(criterion.sign * cautious_gains[:, [best, worst]].T)
    lead = criterion.sign * (at_best - at_worst)
    matters = bool(criterion.gap(mean[kept[best]], mean[kept[worst]]) > criterion.margin)
    curve, low, high = criterion.in_units(np.where(np.isin(np.arange(len(mean)), kept), [mean, *band], np.nan))
    return Effect(
        factor=factor,
        mean=curve,
        low=low,
        high=high,
        safe=safe,
        best=int(kept[best]),
        advised=int(kept[best]),
        size=float(np.ptp(criterion.in_units(mean[kept]))),
        at_least=max(float(np.quantile(lead, 1 - SURE)), 0.0) if shown else 0.0,
        at_most=float(np.quantile(np.ptp(criterion.in_units(np.array(ends)), axis=0), SURE)),
        bound=bound,
        matters=matters,
        shown=shown,
        at_edge="inside" if bound < 1 or not factor.ordered else _edge(factor, gains, int(best), matters),
    )


def _surrogate_errors(fit: Fit, index: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """Draw (count, L) errors that the surrogate may add to a curve, by a wild bootstrap of the held-out ones."""
    size = len(fit.factors[index].values)
    gaps = fit.unit.levels[:, [index]] - np.arange(size)
    is_smooth = fit.factors[index].ordered and size > _MOST_LEVELS_APART
    nearness = np.exp(-((2 * _MOST_LEVELS_APART * gaps / size) ** 2) / 2) if is_smooth else gaps == 0
    nearness = nearness * (fit.unit.levels[:, [index]] < size)
    weights = nearness / np.maximum(nearness.sum(0), 1)
    return (rng.standard_normal((count, len(fit.errors))) * fit.errors) @ weights


def _sample_noise(mean: np.ndarray, criterion: Criterion, count: int, rng: np.random.Generator) -> np.ndarray:
    """Draw (count, L) ways in which the curve may differ on another validation sample.

    Two values differ because some samples change sides, so the variance of their difference grows with its size.
    """
    levels = criterion.in_units(mean)
    order = np.argsort(levels)
    steps = np.sqrt(criterion.sample_noise * np.diff(levels[order], prepend=levels.min()))
    if criterion.log:
        steps = steps / levels[order]
    walk = (steps * rng.standard_normal((count, len(mean)))).cumsum(1)[:, np.argsort(order)]
    return walk - walk.mean(1, keepdims=True)


def _regret(gains: np.ndarray, criterion: Criterion) -> np.ndarray:
    return criterion.gap(criterion.sign * gains.max(1, keepdims=True), criterion.sign * gains)


def _safe(regret: np.ndarray, margin: float, continuous: bool, shown: bool) -> np.ndarray:
    mean = regret.mean(0)
    excess = np.quantile(regret, _LEAST_CHANCE, axis=0) - mean
    if continuous:  # a quantile jitters from cell to cell, which would break a safe range into crumbs
        excess = ndimage.gaussian_filter1d(excess, 3, mode="nearest")
    safe = mean + excess.clip(min=0) <= margin
    if continuous and (wide := ndimage.binary_opening(safe, np.ones(4, bool))).any():
        safe = wide
    # Without a shown effect, a narrow range would be an accident of the noise, and read as a finding.
    return safe if shown or safe.mean() >= _LEAST_SHARE_WITHOUT_EFFECT else np.zeros_like(safe)


def _edge(factor: Factor, gains: np.ndarray, best: int, matters: bool) -> Edge:
    """Judge whether the curve is still improving at an end of the range. An end at which training fails is no edge.

    ``gains`` and ``best`` are among the levels that work.
    """
    count = gains.shape[1]
    inward = min(max(len(factor.values) // 5, 1), count - 1)
    verdict: Edge = "inside"
    for end, neighbour, level in ((0, inward, 0), (count - 1, count - 1 - inward, len(factor.values) - 1)):
        if factor.kept[end] != level:
            continue
        rising = gains[:, end] > gains[:, neighbour]
        if best == end and matters and rising.mean() >= SURE:
            return "improving"
        if (rising & (gains.argmax(1) == end)).mean() > 1 - SURE:
            verdict = "undecided"
    return verdict
