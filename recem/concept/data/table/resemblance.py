"""How alike the rows of one group are, as intraclass correlations: 0 is no more than any two rows, and 1 the same."""

from typing import NamedTuple

import numpy as np
import pandas as pd

_LEVEL = 0.01


class Likeness(NamedTuple):
    """The correlations of the inputs. Each is 0 unless it is significant."""

    overall: float
    best: float
    """That of the one feature in which the groups differ most."""


def purity(groups: np.ndarray, labels: np.ndarray) -> float:
    """Return how far a group's rows are of one class, or 0 if chance could explain it."""
    sizes = np.bincount(groups)
    sizes = sizes[sizes > 0]
    rows, count = len(groups), len(sizes)
    if not 1 < count < rows:
        return 0.0
    cells = pd.Series(1, [groups, labels]).groupby(level=[0, 1]).sum()
    explained = ((cells**2).groupby(level=0).sum() / sizes).sum()
    # The mean squares of the one-hot labels, between the groups and within them.
    between = (explained - (np.bincount(labels) ** 2).sum() / rows) / (count - 1)
    within = (rows - explained) / (rows - count)
    return float(_correlation(between, within, rows / count, count - 1, rows - count, _LEVEL / 10))


def likeness(groups: np.ndarray, labels: np.ndarray, features: np.ndarray) -> Likeness:
    """Return how much more alike the (N, F) features are within a group than within a class.

    Groups are compared with their neighbours in the order of their numbers. Rows of one age are alike too, but no
    more than those of the next, and that tells a measurement from an id.
    """
    frame = pd.DataFrame(features, dtype=float)
    frame = frame.loc[:, frame.max() > frame.min()]
    by_cell = ((frame - frame.mean()) / frame.std()).fillna(0).groupby([labels, groups])
    means, sizes = by_cell.mean(), by_cell.size().to_numpy()
    neighbours = np.flatnonzero(np.diff(means.index.get_level_values(0)) == 0)
    within_freedom = len(frame) - len(sizes)
    if not (len(neighbours) and within_freedom and frame.size):
        return Likeness(0.0, 0.0)
    within = (sizes - 1) @ by_cell.var().fillna(0).to_numpy() / within_freedom
    weights = 1 / (1 / sizes[neighbours] + 1 / sizes[neighbours + 1])
    between = weights @ np.diff(means.to_numpy(), axis=0)[neighbours] ** 2 / len(neighbours)
    design = (2 * weights.mean(), 2 / 3 * len(neighbours), within_freedom)  # successive differences overlap
    overall = _correlation(between.mean(), within.mean(), *design, _LEVEL)
    return Likeness(float(overall), float(_correlation(between, within, *design, _LEVEL / len(within)).max()))


def _correlation(
    between: np.ndarray, within: np.ndarray, size: float, between_freedom: float, within_freedom: float, level: float
) -> np.ndarray:
    """Return ICC(1) from the mean squares of groups of this size, or 0 where the F-test does not reach ``level``."""
    from scipy.special import fdtri

    is_significant = between > within * fdtri(between_freedom, within_freedom, 1 - level) + 1e-9
    return np.where(is_significant, (between - within) / (between + (size - 1) * within + 1e-12), 0.0)
