"""One configuration's score with its interval, as a paper would quote it."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import stats

from recem.analysis.confirmation.paired import LEVEL, SampleNoise, SeedFolds, difference


@dataclass(frozen=True)
class Level:
    mean: float
    low: float
    high: float


def level(values: np.ndarray, noise: SampleNoise | None, folds: SeedFolds | None, samples: int | None) -> Level:
    """Return the mean of (S,) scores, with an interval over seeds and samples. It has none without ``noise``.

    For a share of so many ``samples`` the interval is Wilson's, for the number of independent samples that would be as
    noisy (Korn and Graubard, 1998). It stays between 0 and 1, and a perfect score is not certain.
    """
    if noise is None or math.isnan(noise.variance):
        return Level(float(values.mean()), math.nan, math.nan)
    if len(values) == 1:  # a single model has an interval over the samples alone
        values, folds = np.repeat(values, 2), None
    gap = difference(values, np.zeros(len(values)), noise, folds)
    if samples is None:
        return Level(gap.mean, gap.low, gap.high)
    share = min(max(gap.mean, 0.0), 1.0)
    quantile = stats.norm.isf((1 - LEVEL) / 2)
    variance = ((gap.high - gap.mean) / quantile) ** 2
    count = min(share * (1 - share) / variance, samples) if variance and 0 < share < 1 else noise.degrees + 1
    centre = share + quantile**2 / (2 * count)
    half = quantile * math.sqrt(share * (1 - share) / count + (quantile / (2 * count)) ** 2)
    scale = 1 + quantile**2 / count
    return Level(gap.mean, max((centre - half) / scale, 0.0), min((centre + half) / scale, 1.0))
