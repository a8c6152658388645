"""The difference between two configurations that were trained on the same seeds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

LEVEL = 0.95


@dataclass
class Difference:
    mean: float
    low: float
    high: float
    p: float
    seeds: int
    over_samples: bool
    """Whether the interval covers the sample of images as well as the seeds."""
    p_holm: float = math.nan

    @property
    def shown(self) -> bool:
        return self.p_holm < 1 - LEVEL


def difference(by_seed: np.ndarray, by_sample: np.ndarray | None = None) -> Difference:
    """From the (S,) differences of a metric and, where it is a mean over samples, the (S, N) ones behind them.

    Seeds and samples are crossed random effects. The samples' variance is added to the seeds', and the
    degrees of freedom are Satterthwaite's.
    """
    seeds, mean = len(by_seed), float(by_seed.mean()) if len(by_seed) else math.nan
    if seeds < 2:
        return Difference(mean, math.nan, math.nan, math.nan, seeds, False)
    variance = by_seed.var(ddof=1) / seeds
    degrees = seeds - 1.0
    if by_sample is not None:
        by_sample = by_sample[:, ~np.isnan(by_sample).any(0)]
    if over_samples := by_sample is not None and by_sample.shape[1] > 1:
        assert by_sample is not None
        samples = by_sample.shape[1]
        residuals = by_sample - by_sample.mean(0) - by_sample.mean(1, keepdims=True) + by_sample.mean()
        chance = (residuals**2).sum() / ((seeds - 1) * (samples - 1)) / (seeds * samples)
        of_seeds, of_samples = max(variance, chance), max(by_sample.mean(0).var(ddof=1) / samples - chance, 0)
        variance = of_seeds + of_samples
        degrees = variance**2 / (of_seeds**2 / (seeds - 1) + of_samples**2 / (samples - 1)) if variance else degrees
    if variance <= 0:  # the same difference every time: only the signs are evidence
        return Difference(mean, mean, mean, 2.0 ** (1 - seeds) if mean else 1.0, seeds, over_samples)
    law = stats.t(degrees, scale=math.sqrt(variance))
    half = float(law.ppf((1 + LEVEL) / 2))
    return Difference(mean, mean - half, mean + half, float(2 * law.sf(abs(mean))), seeds, over_samples)


def holm(family: Sequence[Difference]) -> None:
    """Set each ``p_holm``, so that the chance of any false finding in the family stays at the level."""
    running = 0.0
    for rank, member in enumerate(sorted((m for m in family if not math.isnan(m.p)), key=lambda m: m.p)):
        member.p_holm = running = min(max(running, (len(family) - rank) * member.p), 1.0)
