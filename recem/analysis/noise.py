"""Rows as configurations: their means, and the noise between their seeds."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

_LEAST_BLOCK = 8


@dataclass(frozen=True)
class Observations:
    levels: np.ndarray
    """(configurations, factors)"""
    means: np.ndarray
    counts: np.ndarray
    first_rows: np.ndarray
    within: float
    """The sum of squares between replicates, and its degrees of freedom."""
    degrees: int
    shared_noise: float
    """Variance that a seed adds to every configuration alike. It is noise, but it blurs no comparison."""

    def __len__(self) -> int:
        return len(self.means)

    def subset(self, most: int) -> "Observations":
        """At most so many configurations, at random. The replicates' noise still comes from all of them."""
        kept = np.sort(np.random.default_rng(0).permutation(len(self))[:most])
        return replace(
            self, **{name: getattr(self, name)[kept] for name in ("levels", "means", "counts", "first_rows")}
        )


def observe(settings: pd.DataFrame, levels: np.ndarray, values: np.ndarray, seeds: np.ndarray | None) -> Observations:
    """Rows with equal settings are replicates. Configurations come out sorted, so row order changes nothing."""
    config = settings.groupby(list(settings), dropna=False, sort=True).ngroup().to_numpy()
    _, first, counts = np.unique(config, return_index=True, return_counts=True)
    degrees = len(values) - len(counts)
    shared = 0.0
    residuals = values - (np.bincount(config, values) / counts)[config]
    if seeds is not None and degrees:
        replicated = pd.Series(residuals[counts[config] > 1]).groupby(seeds[counts[config] > 1])
        offsets = replicated.mean()[replicated.size() >= _LEAST_BLOCK]
        if len(offsets) > 1:
            total = residuals @ residuals / degrees
            values = values - pd.Series(seeds).map(offsets).fillna(0).to_numpy()
            residuals = values - (np.bincount(config, values) / counts)[config]
            degrees -= len(offsets) - 1
            shared = max(total - residuals @ residuals / degrees, 0.0)
    means = np.bincount(config, values) / counts
    return Observations(levels[first], means, counts, first, float(residuals @ residuals), degrees, shared)
