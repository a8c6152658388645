"""The Sobol decomposition of one drawn response."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from recem.analysis.surrogate.factors import Factor, switch_off


class Response(Protocol):
    def at(self, levels: np.ndarray) -> "Evaluated": ...


class Evaluated(Protocol):
    """A response at some points."""

    @property
    def draw(self) -> Response: ...

    @property
    def levels(self) -> np.ndarray: ...

    @property
    def values(self) -> np.ndarray: ...

    @property
    def variances(self) -> np.ndarray:
        """The variance of a trial around each value."""

    def along(self, factor: int) -> np.ndarray:
        """Return the (points, L + 1) response as one factor takes each of its levels and the others stay."""


@dataclass(frozen=True)
class Decomposition:
    variance: float
    first: np.ndarray
    """Each factor's first-order effect. Like ``total``, it is a variance and not yet a share."""
    total: np.ndarray
    curves: list[np.ndarray]
    """The mean response at each level, over the points where the factor is active."""
    spread: float
    """The distance from the 5th to the 95th percentile of the response."""
    residual: float
    """The mean variance of a trial around the response: seed noise, and what the surrogate cannot follow."""


def decompose(factors: list[Factor], draw: Response, points: np.ndarray) -> Decomposition:
    """Split a draw's variance among the factors.

    Each factor is swept through all its levels from every point, so only the others are sampled.
    """
    evaluated = draw.at(switch_off(factors, points))
    first = []
    total = []
    curves = []
    interactions = evaluated.values
    for index, factor in enumerate(factors):
        sweep = sweep_of(factors, evaluated, points, index)
        main = sweep.mean(0)
        first.append(main[factor.kept].var())
        total.append(sweep[:, factor.kept].var(1).mean())
        active = evaluated.levels[:, index] < len(factor.values)
        curves.append(sweep[active].mean(0) if active.any() else main)
        interactions = interactions - main[points[:, index]]
    spread = float(np.ptp(np.quantile(evaluated.values, [0.05, 0.95])))
    residual = float(evaluated.variances.mean())
    return Decomposition(sum(first) + interactions.var(), np.array(first), np.array(total), curves, spread, residual)


def joint_variance(
    factors: list[Factor], draw: Response, points: np.ndarray, others: np.ndarray, pair: tuple[int, int]
) -> float:
    """Return the variance of every interaction that holds both factors (Liu and Owen, 2006)."""
    moved = points.copy()
    moved[:, pair[1]] = others[:, pair[1]]
    before, after = (sweep_of(factors, draw.at(switch_off(factors, at)), at, pair[0]) for at in (points, moved))
    return float((before - after)[:, factors[pair[0]].kept].var(1).mean() / 2)


def sweep_of(factors: list[Factor], evaluated: Evaluated, points: np.ndarray, index: int) -> np.ndarray:
    """Return the (points, L) response as one factor takes each of its levels.

    A parent's levels switch its children on and off, so each such pattern is swept apart.
    """
    count = len(factors[index].values)
    gates = [gate.open[:count] for factor in factors for gate in factor.gates if gate.parent == index]
    sweep = evaluated.along(index)
    if gates:
        _, first, pattern = np.unique(np.array(gates), axis=1, return_index=True, return_inverse=True)
        for group, level in enumerate(first):
            moved = points.copy()
            columns = np.flatnonzero(pattern == group)
            moved[:, index] = level
            sweep[:, columns] = evaluated.draw.at(switch_off(factors, moved)).along(index)[:, columns]
    return np.where((evaluated.levels[:, index] < count)[:, None], sweep[:, :count], evaluated.values[:, None])
