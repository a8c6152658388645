"""The response over the two settings that interact most."""

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from recem.analysis.metrics.criterion import Criterion
from recem.analysis.sensitivity.ranking import Sensitivity
from recem.analysis.surrogate.factors import Factor, sample, switch_off

_MOST_CELLS = 16
_DRAWS = 10
_LOG2_POINTS = 5


def interaction_map(sensitivity: Sensitivity, criterion: Criterion) -> pd.DataFrame:
    """Return a row per pair of values, with the surrogate's ``mean`` over the other settings."""
    assert sensitivity.fit is not None
    factors = sensitivity.factors
    names = [factor.name for factor in factors]
    first, second = (names.index(name) for name in sensitivity.pairs[0][:2])
    rng = np.random.default_rng(0)
    others = sample(factors, _LOG2_POINTS, rng)
    cells = [(x, y) for x in _levels(factors[first]) for y in _levels(factors[second])]
    points = np.tile(others, (len(cells), 1))
    points[:, [first, second]] = np.repeat(cells, len(others), axis=0)
    points = switch_off(factors, points)
    with threadpool_limits(1):
        values = np.mean([draw.at(points).values for draw in sensitivity.fit.draws(rng, _DRAWS)], axis=0)
    means = sensitivity.fit.centre + sensitivity.fit.scale * values.reshape(len(cells), -1).mean(1)
    return pd.DataFrame(
        {
            "first": np.array([factors[first].values[x] for x, _ in cells], object),
            "second": np.array([factors[second].values[y] for _, y in cells], object),
            "mean": criterion.in_units(means),
        }
    )


def _levels(factor: Factor) -> np.ndarray:
    kept = factor.kept
    if not factor.continuous:
        return kept
    return np.unique(kept[np.linspace(0, len(kept) - 1, _MOST_CELLS).round().astype(int)])
