"""A setting's effect curve, its band and its safe range."""

from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
from scipy import ndimage

from recem.analysis.factors import Factor
from recem.config.space import Uniform

SURE = 0.95


@dataclass(frozen=True)
class Effect:
    """In the metric's units, averaged over the other settings."""

    factor: Factor
    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray
    safe: np.ndarray
    """The levels that are within the margin of the best with probability ``SURE``."""
    best: int
    size: float
    """The mean curve's best less its worst."""
    at_most: float
    """A bound on that, with probability ``SURE``."""
    edge: bool
    """Whether the best lies at an end of the range, and the curve is still improving there."""

    @staticmethod
    def of(factor: Factor, curves: np.ndarray, minimize: bool, margin: float) -> "Effect":
        """From (draws, L) curves. The band is for the curve's shape, so the uncertain overall level is taken out."""
        curves = curves - curves.mean(1, keepdims=True) + curves.mean()
        gains = -curves if minimize else curves
        regret = gains.max(1, keepdims=True) - gains
        best = int(gains.mean(0).argmax())
        inward = max(len(factor.values) // 5, 1)
        neighbour = {0: inward, len(factor.values) - 1: -1 - inward}.get(best)
        rising = neighbour is not None and (gains[:, best] > gains[:, neighbour]).mean() >= SURE
        low, high = np.quantile(curves, [0.05, 0.95], axis=0)
        safe = _safe(regret, margin, factor.continuous)
        size = float(np.ptp(curves.mean(0)))
        edge = bool(rising and factor.ordered and size > margin)
        return Effect(
            factor, curves.mean(0), low, high, safe, best, size, float(np.quantile(regret.max(1), SURE)), edge
        )

    def safe_range(self) -> list[Any]:
        """The safe choices; or, for a numeric range, its safe stretches as [low, high]."""
        values = list(self.factor.values)
        span = self.factor.span
        if not isinstance(span, Uniform):
            return [value for value, safe in zip(values, self.safe, strict=True) if safe]
        starts = [span.low, *values[1:]]
        ends = [*values[:-1], span.high]
        runs = [list(run) for safe, run in groupby(range(len(values)), key=lambda level: self.safe[level]) if safe]
        return [[starts[run[0]], ends[run[-1]]] for run in runs]


def _safe(regret: np.ndarray, margin: float, continuous: bool) -> np.ndarray:
    """A quantile of a hundred draws jitters from cell to cell, which would break a safe range into crumbs."""
    mean = regret.mean(0)
    bound = np.quantile(regret, SURE, axis=0)
    if not continuous:
        return bound <= margin
    safe = mean + ndimage.gaussian_filter1d(bound - mean, 3, mode="nearest") <= margin
    wide = ndimage.binary_opening(safe, np.ones(4, bool))
    return wide if wide.any() else safe
