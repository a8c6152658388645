"""Rows as configurations: their means, and the noise between their seeds."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

_LEAST_BLOCK = 8
_REPLICATED_KEPT = 32


@dataclass(frozen=True)
class Observations:
    levels: np.ndarray
    """The levels of each configuration, as (configurations, factors)."""
    first_rows: np.ndarray
    values: np.ndarray
    """Each row's value, less what its seed adds to every configuration."""
    configuration: np.ndarray
    """The index of each row's configuration."""
    shared_noise: float = 0.0
    """The variance that a seed adds to every configuration alike. It is noise, but it blurs no comparison."""
    shared_degrees: int = 0

    def __len__(self) -> int:
        return len(self.levels)

    @cached_property
    def counts(self) -> np.ndarray:
        return np.bincount(self.configuration)

    @cached_property
    def means(self) -> np.ndarray:
        return np.bincount(self.configuration, self.values) / self.counts

    @cached_property
    def residuals(self) -> np.ndarray:
        return self.values - self.means[self.configuration]

    @cached_property
    def within(self) -> float:
        """The sum of squares between replicates."""
        return float(self.residuals @ self.residuals)

    @property
    def degrees(self) -> int:
        """The degrees of freedom of ``within``."""
        return max(len(self.values) - len(self) - self.shared_degrees, 0)

    def subset(self, most: int) -> "Observations":
        """Return at most so many configurations, at random. Some replicated ones are among them, to show the noise."""
        if len(self) <= most:
            return self
        order = np.random.default_rng(0).permutation(len(self))
        replicated = order[self.counts[order] > 1][:_REPLICATED_KEPT]
        kept = np.sort(pd.unique(np.r_[replicated, order])[:most])
        rows = np.isin(self.configuration, kept)
        configuration = np.searchsorted(kept, self.configuration[rows])
        return Observations(self.levels[kept], self.first_rows[kept], self.values[rows], configuration)


def observe(settings: pd.DataFrame, levels: np.ndarray, values: np.ndarray, seeds: np.ndarray | None) -> Observations:
    """Group rows with equal settings as replicates. Everything comes out sorted, so row order changes nothing."""
    configuration = settings.groupby(list(settings), dropna=False, sort=True).ngroup().to_numpy()
    first = np.unique(configuration, return_index=True)[1]
    order = np.lexsort((values, configuration))
    data = Observations(levels[first], first, values[order], configuration[order])
    return data if seeds is None or not data.degrees else _without_seed_offsets(data, seeds[order])


def _without_seed_offsets(data: Observations, seeds: np.ndarray) -> Observations:
    replicated = data.counts[data.configuration] > 1
    by_seed = pd.Series(data.residuals[replicated]).groupby(seeds[replicated])
    offsets = by_seed.mean()[by_seed.size() >= _LEAST_BLOCK]
    if len(offsets) < 2:
        return data
    values = data.values - pd.Series(seeds).map(offsets).fillna(0).to_numpy()
    adjusted = replace(data, values=values, shared_degrees=len(offsets) - 1)
    return replace(adjusted, shared_noise=max(data.within / data.degrees - adjusted.within / adjusted.degrees, 0.0))
