"""The difference between two configurations that were trained on the same seeds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats
from scipy.optimize import brentq

LEVEL = 0.95
_LEAST_LOG_P = -30.0
_ROUNDING = 1e-12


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
    seed_deviation: float = math.nan
    """Of one seed's difference."""
    sample_error: float = 0.0
    """The standard error that the sample of images adds, however many seeds there are."""

    @property
    def error(self) -> float:
        """The standard error of the mean."""
        return math.hypot(self.seed_deviation / math.sqrt(self.seeds or 1), self.sample_error)

    @property
    def shown(self) -> bool:
        return self.p_holm < 1 - LEVEL


def difference(by_seed: np.ndarray, by_sample: np.ndarray | None = None, may_be_exact: bool = False) -> Difference:
    """From the (S,) differences of a metric and, where it is a mean over samples, the (S, N) ones behind them.

    Seeds and samples are crossed random effects, and each variance gets its own t quantile (Banerjee, 1961).
    Pooled degrees of freedom would be overconfident whenever a few seeds happen to agree. For the same reason the
    interval is never narrower than the samples alone make it.

    With ``may_be_exact``, the same difference on every seed is taken as certain: training may be deterministic.
    """
    seeds = len(by_seed)
    mean = float(by_seed.mean()) if seeds else math.nan
    if seeds < 2:
        return Difference(mean, math.nan, math.nan, math.nan, seeds, False)
    parts = [(float(by_seed.var(ddof=1)) / seeds, seeds - 1)]
    least = [(0.0, 1)]
    if by_sample is not None and (by_sample := by_sample[:, ~np.isnan(by_sample).any(0)]).shape[1] > 1:
        samples = by_sample.shape[1]
        residuals = by_sample - by_sample.mean(0) - by_sample.mean(1, keepdims=True) + by_sample.mean()
        shared = (residuals**2).sum() / ((seeds - 1) * (samples - 1)) / (seeds * samples)  # both variances hold it
        least = [(float(by_sample.mean(0).var(ddof=1)) / samples, samples - 1)]
        parts.append((max(least[0][0] - shared, 0), samples - 1))

    def reach(log_p: float) -> float:
        tail = math.exp(log_p) / 2
        return max(math.hypot(*(v**0.5 * stats.t.isf(tail, degrees) for v, degrees in way)) for way in (parts, least))

    half = reach(math.log(1 - LEVEL))
    if half <= _ROUNDING and not may_be_exact:  # the same difference every time: only the signs are evidence
        p = 2.0 ** (1 - seeds) if abs(mean) > _ROUNDING else 1.0
    elif not mean:
        p = 1.0
    elif reach(_LEAST_LOG_P) <= abs(mean):
        p = math.exp(_LEAST_LOG_P)
    else:
        p = math.exp(brentq(lambda log_p: reach(log_p) - abs(mean), _LEAST_LOG_P, 0)) if reach(0) < abs(mean) else 1.0
    return Difference(
        mean,
        mean - half,
        mean + half,
        p,
        seeds,
        over_samples=len(parts) > 1,
        seed_deviation=float(by_seed.std(ddof=1)),
        sample_error=math.sqrt(sum(variance for variance, _ in parts[1:])),
    )


def seeds_to_resolve(size: float, seed_deviation: float, sample_error: float = 0.0, family: int = 1) -> int | None:
    """The fewest seeds on which an interval reaches less than ``size`` from its mean. None if no number is enough.

    The level allows for Holm's correction over a ``family`` of tests.
    """
    tail = (1 - LEVEL) / 2 / family
    room = size**2 - (stats.norm.isf(tail) * sample_error) ** 2
    if not room > 0:
        return None
    seeds = max(math.ceil((stats.norm.isf(tail) * seed_deviation) ** 2 / room), 2)
    while (stats.t.isf(tail, seeds - 1) * seed_deviation) ** 2 / seeds > room * (1 + _ROUNDING):
        seeds += 1
    return seeds


def holm(family: Sequence[Difference]) -> None:
    """Set each ``p_holm``, so that the chance of any false finding in the family stays at the level."""
    running = 0.0
    for rank, member in enumerate(sorted((m for m in family if not math.isnan(m.p)), key=lambda m: m.p)):
        member.p_holm = running = min(max(running, (len(family) - rank) * member.p), 1.0)
