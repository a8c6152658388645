"""A monotone map from a metric to a scale on which the response is nearer to a Gaussian process.

Real responses have a plateau of good runs, a long tail of bad ones, and often a floor at chance. The map's slope is 1,
plus a bump wherever it stretches such a crowd of values. Noise of one size on the warped scale is then small on a
plateau, and large on a cliff.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.polynomial.hermite_e import hermegauss

_NODES, _WEIGHTS = hermegauss(15)
_WEIGHTS /= _WEIGHTS.sum()
_KNOTS = 200
_REACH = 6.0
"""How far beyond the data a link is tabulated, in deviations of the warped values."""


@dataclass(frozen=True)
class Warp:
    """The map itself, for values scaled to variance 1. Beyond ``low`` and ``high`` it goes on in a straight line."""

    centres: np.ndarray
    widths: np.ndarray
    heights: np.ndarray
    low: float
    high: float
    shift: float = 0.0
    spread: float = 1.0

    def __call__(self, values: np.ndarray) -> np.ndarray:
        bumps = np.arcsinh((values[:, None] - self.centres) / self.widths) @ (self.heights * self.widths)
        return (values + bumps - self.shift) / self.spread

    def slope(self, values: np.ndarray) -> np.ndarray:
        bumps = (1 / np.hypot(1, (values[:, None] - self.centres) / self.widths)) @ self.heights
        return (1 + bumps) / self.spread

    def standardised(self, values: np.ndarray) -> tuple["Warp", np.ndarray]:
        """Return a warp of the same shape that gives these values mean 0 and variance 1, and the warped values."""
        warped = self(values)
        # Sums and not NumPy's mean and deviation, whose overhead would be a fifth of a chain's time.
        mean = warped.sum() / len(values)
        centred = warped - mean
        deviation = math.sqrt(centred @ centred / len(values)) or 1
        return replace(self, shift=self.shift + self.spread * mean, spread=self.spread * deviation), centred / deviation

    def moments(self, warped: np.ndarray, variance: float | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the metric's mean and variance, where its warped value is normal."""
        values = np.interp(warped[:, None] + np.sqrt(variance)[..., None] * _NODES, *self._inverse)
        mean = values @ _WEIGHTS
        return mean, (values - mean[:, None]) ** 2 @ _WEIGHTS

    def link(self, variance: float) -> "Link":
        warped = self._inverse[0][1:-1]
        beyond = np.linspace(0, _REACH, 25)[1:]
        grid = np.r_[warped[0] - beyond[::-1], warped, warped[-1] + beyond]
        return Link(grid, *self.moments(grid, variance))

    @cached_property
    def _inverse(self) -> tuple[np.ndarray, np.ndarray]:
        near_bumps = self.centres + self.widths * np.sinh(np.linspace(-5, 5, _KNOTS // 4))[:, None]
        values = np.sort(np.r_[np.linspace(self.low, self.high, _KNOTS // 2), near_bumps.ravel()])
        values = values[(values >= self.low) & (values <= self.high)]
        warped = self(values)
        far = 100 * _REACH
        below, above = far / self.slope(values[[0, -1]])
        return np.r_[warped[0] - far, warped, warped[-1] + far], np.r_[values[0] - below, values, values[-1] + above]


@dataclass(frozen=True)
class Link:
    """A table from the surrogate's warped value to the metric's mean over the noise, and to that noise's variance."""

    grid: np.ndarray
    means: np.ndarray
    variances: np.ndarray

    def mean(self, warped: np.ndarray) -> np.ndarray:
        return np.interp(warped, self.grid, self.means)

    def variance(self, warped: np.ndarray) -> np.ndarray:
        return np.interp(warped, self.grid, self.variances)
