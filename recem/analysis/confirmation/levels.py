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


def level(values: np.ndarray, noise: SampleNoise | None, folds: SeedFolds | None, samples: float | None) -> Level:
    """Return the mean of (S,) scores, with an interval over seeds and samples. It has none without ``noise``.

    ``samples`` is given for a share, and is the most independent samples that it may be worth. Any other score is
    taken to be a loss. A few bad samples make most of a loss, so its interval is that of its logarithm.
    """
    mean = float(values.mean())
    if noise is None or math.isnan(noise.variance):
        return Level(mean, math.nan, math.nan)
    if len(values) == 1:  # a single model has an interval over the samples alone
        values, folds = np.repeat(values, 2), None
    half = difference(values, np.zeros(len(values)), noise, folds).high - mean
    if samples is not None:
        return Level(mean, *_wilson(min(max(mean, 0.0), 1.0), half, samples, subjects=noise.degrees + 1))
    factor = math.exp(half / mean) if mean > 0 else 1.0
    return Level(mean, mean / factor, mean * factor)


def _wilson(share: float, half: float, samples: float, subjects: float) -> tuple[float, float]:
    """Return Wilson's interval, for as many independent samples as give that half-width (Korn and Graubard, 1998).

    It stays between 0 and 1. A perfect score shows no noise, and counts as one sample of each subject.
    """
    quantile = stats.norm.isf((1 - LEVEL) / 2)
    count = min(share * (1 - share) * (quantile / half) ** 2 if half > 0 and 0 < share < 1 else subjects, samples)
    centre = share + quantile**2 / (2 * count)
    reach = quantile * math.sqrt(share * (1 - share) / count + (quantile / (2 * count)) ** 2)
    scale = 1 + quantile**2 / count
    return max(float((centre - reach) / scale), 0.0), min(float((centre + reach) / scale), 1.0)
