"""Which trials went wrong, and the ranges of the settings within which training works."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from recem.analysis.failures.risk import Risk
from recem.analysis.surrogate.factors import Factor, sample, switch_off, varied

MOST_RISK = 0.1
"""The highest chance of failing that any one value may have, averaged over the other settings' working ranges."""
_MOST_RISK_IN_A_CORNER = 0.3
_UNAVOIDABLE = 0.05
"""How much riskier than the safest a value may be, where trials fail everywhere."""
_LEAST_BEARING = 0.03
"""How far a setting must move the chance of failing to count as bearing on it."""
_LOG2_POINTS = 13
_LEAST_POINTS = 2048


@dataclass(frozen=True)
class Failures:
    trials: int
    lost: list
    """The labels of the rows without a score."""
    collapsed: list
    """The labels of the rows with a score far worse than the rest."""
    left_out: list
    """The labels of the collapsed rows that the whole response leaves out too."""
    depends_on_settings: bool
    factors: list[Factor]
    """The factors, each kept to the levels at which training works."""
    risks: dict[str, np.ndarray]
    """The chance of failing at each level, averaged over the other settings' whole ranges."""
    levels: np.ndarray
    """The trials' levels, as (trials, factors)."""
    failed: np.ndarray
    """Whether each trial was lost or collapsed."""
    failed_inside: int
    trials_inside: int
    """How many trials lie within the working ranges. ``failed_inside`` of them failed."""

    @property
    def restricted(self) -> list[Factor]:
        return [factor for factor in self.factors if factor.works is not None]

    def depends_on(self, factor: Factor) -> bool:
        return factor.works is not None or bool(np.ptp(self.risks[factor.name]) > _LEAST_BEARING)


def working_ranges(factors: list[Factor], risk: Risk, rng: np.random.Generator) -> tuple[list[Factor], dict]:
    """Take away the riskiest value, one at a time, until neither a value nor a combination is likely to fail.

    Returns the factors so restricted, and each one's risk curve before that.
    """
    points = sample(factors, _LOG2_POINTS, rng)
    chances = risk(switch_off(factors, points))
    curves = {factor.name: _curve(factor, points[:, index], chances) for index, factor in enumerate(factors)}
    floor = float(chances.min())
    limit = max(MOST_RISK, floor + _UNAVOIDABLE)
    works = [np.ones(len(factor.values), bool) for factor in factors]
    while True:
        kept = [
            replace(factor, works=None if mask.all() else mask.copy())
            for factor, mask in zip(factors, works, strict=True)
        ]
        if len(points) < _LEAST_POINTS:
            points = sample(kept, _LOG2_POINTS, rng)
            chances = risk(switch_off(factors, points))
        risks = [_curve(factor, points[:, index], chances) for index, factor in enumerate(factors)]
        risks = [np.where(mask & (mask.sum() > 1), curve, -1) for mask, curve in zip(works, risks, strict=True)]
        index = int(np.argmax([curve.max() for curve in risks]))
        if risks[index].max() <= limit:
            corner = _riskiest_corner(kept, risk, points[chances.argmax()])
            if risks[index].max() < 0 or corner <= _MOST_RISK_IN_A_CORNER + floor:
                return kept, curves
        level = risks[index].argmax()
        works[index][level] = False
        inside = points[:, index] != level
        points = points[inside]
        chances = chances[inside]


def _curve(factor: Factor, levels: np.ndarray, chances: np.ndarray) -> np.ndarray:
    sums = np.bincount(levels, chances, len(factor.values))
    counts = np.bincount(levels, minlength=len(factor.values)).astype(float)
    if factor.continuous:
        sums, counts = ndimage.gaussian_filter1d([sums, counts], 1, mode="nearest")
    return sums / np.maximum(counts, 1e-9)


def _riskiest_corner(factors: list[Factor], risk: Risk, point: np.ndarray) -> float:
    """Return the highest chance of failing that is found by moving one setting at a time from this point."""
    for index, factor in enumerate(factors):
        levels = factor.kept[[0, -1]] if factor.ordered else factor.kept
        moved = varied(point[None], index, np.r_[point[index], levels])
        chances = risk(switch_off(factors, moved))
        point = moved[chances.argmax()]
    return float(chances.max())
