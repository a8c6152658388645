"""The response over the two settings that interact most."""

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from recem.analysis.metrics.criterion import Criterion
from recem.analysis.sensitivity.ranking import Sensitivity
from recem.analysis.surrogate.factors import Factor, sample, switch_off

_MOST_CELLS = 16
_DRAWS = 10
_POINTS = 5
"""As a power of two."""


def interaction_map(found: Sensitivity, criterion: Criterion) -> pd.DataFrame:
    """A row per pair of values, with the surrogate's ``mean`` over the other settings."""
    assert found.fit is not None
    factors = found.factors
    names = [factor.name for factor in factors]
    first, second = (names.index(name) for name in found.pairs[0][:2])
    rng = np.random.default_rng(0)
    others = sample(factors, _POINTS, rng)
    cells = [(across, up) for across in _levels(factors[first]) for up in _levels(factors[second])]
    points = np.tile(others, (len(cells), 1))
    points[:, [first, second]] = np.repeat(cells, len(others), axis=0)
    points = switch_off(factors, points)
    with threadpool_limits(1):
        values = np.mean([draw.at(points).values for draw in found.fit.draws(rng, _DRAWS)], axis=0)
    means = found.fit.centre + found.fit.scale * values.reshape(len(cells), -1).mean(1)
    return pd.DataFrame(
        {
            "first": np.array([factors[first].values[across] for across, _ in cells], object),
            "second": np.array([factors[second].values[up] for _, up in cells], object),
            "mean": criterion.in_units(means),
        }
    )


def _levels(factor: Factor) -> np.ndarray:
    kept = factor.kept
    if not factor.continuous:
        return kept
    return np.unique(kept[np.linspace(0, len(kept) - 1, _MOST_CELLS).round().astype(int)])
