"""How one metric's values are compared: its direction, its scale and its margin."""

from dataclasses import dataclass

import numpy as np

_WORTH_A_CHANGE = 0.05
"""The least gain for which a setting is changed, as a share of the margin."""


@dataclass(frozen=True)
class Criterion:
    """The rules for comparing a metric's values. The analysis works on their logarithm if ``log``."""

    margin: float
    minimize: bool = False
    log: bool = False
    relative: bool = False
    """Whether the margin is a share of the value. That needs ``log``."""
    sample_noise: float = 0.0
    """The variance that the shared validation sample adds to a difference, per unit of that difference."""
    negative: bool = False
    """Whether the values lie below zero, as a negated loss does. ``log`` is then of their size, negated too."""

    @property
    def sign(self) -> int:
        return -1 if self.minimize else 1

    def analysed(self, values: np.ndarray) -> np.ndarray:
        side = -1 if self.negative else 1
        return side * np.log(side * values) if self.log else values

    def in_units(self, analysed: np.ndarray) -> np.ndarray:
        side = -1 if self.negative else 1
        return side * np.exp(side * analysed) if self.log else analysed

    def margin_at(self, level: float) -> float:
        """Return the margin in the metric's units, near this value of the metric."""
        return self.margin * (abs(level) if self.relative else 1)

    def worth_a_change(self, level: float) -> float:
        """Return the least gain for which a setting is changed, in the metric's units and near this value of it."""
        return _WORTH_A_CHANGE * self.margin_at(level)

    def gap(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return how far apart two analysed values are, in the terms of the margin."""
        if self.relative:
            return np.expm1(np.abs(first - second))
        return np.abs(self.in_units(first) - self.in_units(second))
