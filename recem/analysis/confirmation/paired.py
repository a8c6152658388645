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
_JITTER = 1e-6
"""The share of a score that another order of summing in single precision may change."""
_LEAST_DEGREES_WITHIN_FOLDS = 2
_LEAST_SHARE_OF_SEEDS = 0.25
"""The share of the variance between folds that is put down to the seeds, where no fold has several to show it.

All of it would make folds miss a better setting more often than one split does. None would let luck carry a change
once in four times, against once in nine with this share.
"""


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
    """The standard deviation of one seed's difference."""
    sample_error: float = 0.0
    """The standard error that the sample of images and any folds add, however many seeds there are."""
    sample_degrees: float = math.nan
    """The degrees of freedom of ``sample_error``."""
    seedless: bool = False
    """Whether each configuration scored the same on every seed, so that the seeds are one measurement."""
    constant: bool = False
    """Whether the difference was the same on every seed."""

    @property
    def seed_error(self) -> float:
        """The standard error of the mean on this very sample."""
        return 0.0 if self.constant else self.seed_deviation / math.sqrt(self.seeds or 1)

    @property
    def shown(self) -> bool:
        return self.p_holm < 1 - LEVEL


@dataclass(frozen=True)
class SampleNoise:
    """The noise that another sample of data would bring to a difference."""

    variance: float
    """The part that no number of seeds removes."""
    least_variance: float
    """The whole variance, as the samples alone show it."""
    degrees: float

    @staticmethod
    def of_scores(by_sample: np.ndarray, subjects: np.ndarray | None = None) -> "SampleNoise | None":
        """Estimate the noise from the (S, N) differences of per-sample scores, and the (N,) subject of each sample.

        The metric must be the mean of those scores.
        """
        known = ~np.isnan(by_sample).any(0)
        by_sample = by_sample[:, known]
        if by_sample.shape[1] < 2:
            return None
        degrees = by_sample.shape[1] - 1.0
        if subjects is not None:
            degrees = effective_count(subjects[known]) - 1
            if degrees <= 0:
                return SampleNoise(math.nan, math.nan, math.nan)
            by_sample = _by_subject(by_sample, subjects[known])
        seeds, samples = by_sample.shape
        residuals = by_sample - by_sample.mean(0) - by_sample.mean(1, keepdims=True) + by_sample.mean()
        # The variance between seeds holds this part too.
        shared = (residuals**2).sum() / (max(seeds - 1, 1) * (samples - 1)) / (seeds * samples)
        least = float(by_sample.mean(0).var(ddof=1)) / samples
        return SampleNoise(max(least - shared, 0), least, max(degrees, 1))

    @staticmethod
    def of_size(means: Sequence[float], samples: int, whole: float) -> "SampleNoise":
        """Estimate the noise from two means of so many scores between 0 and ``whole``.

        Which samples they agree on is unknown, so they count as independent. Each gets one more sample at either end,
        or a perfect score would be certain (Agresti and Caffo).
        """
        shares = (np.array(means) / whole * samples + 1) / (samples + 2)
        variance = whole**2 * float((shares * (1 - shares)).sum()) / (samples + 2)
        return SampleNoise(variance, variance, max(samples - 1, 1))

    @staticmethod
    def of_folds(parts: "Sequence[SampleNoise | None]", seeds: Sequence[int]) -> "SampleNoise | None":
        """Join the noises of several folds, each of which so many seeds were scored on.

        The folds have different samples, so the spread between them already holds this noise. It is only the least.
        """
        known = [(part, count) for part, count in zip(parts, seeds, strict=True) if part and part.degrees > 0]
        if not known:
            return None
        least = sum(part.least_variance * count**2 for part, count in known) / sum(count for _, count in known) ** 2
        return SampleNoise(0.0, least, sum(part.degrees for part, _ in known))


@dataclass(frozen=True)
class SeedFolds:
    """The validation fold of each of S seeds, among ``count`` folds."""

    of_seeds: np.ndarray
    count: int

    def within(self, gaps: np.ndarray) -> tuple[float, int]:
        """Return the variance between seeds of the same fold, and its degrees of freedom. Both are 0 without any."""
        residuals = gaps - self._means(gaps)[self._places]
        degrees = len(gaps) - len(self._seeds)
        return (float(residuals @ residuals) / degrees if degrees else 0.0), degrees

    def seed_noise(self, gaps: np.ndarray, noise: SampleNoise | None) -> tuple[float, int]:
        """Return the standard error that the seeds alone give the mean, and its degrees of freedom.

        Folds differ in their samples too, so only seeds of the same fold show it. With too few of those, it is what
        the ``noise`` of the samples leaves unexplained.
        """
        variance, degrees = self.within(gaps)
        if degrees >= _LEAST_DEGREES_WITHIN_FOLDS:
            return math.sqrt(variance / len(gaps)), degrees
        whole = float(gaps.var(ddof=1)) / len(gaps)
        unexplained = whole - noise.least_variance if noise else whole
        return math.sqrt(max(_LEAST_SHARE_OF_SEEDS * whole, unexplained)), len(gaps) - 1

    def between(self, gaps: np.ndarray) -> tuple[float, int]:
        """Return the variance that the folds add to the mean, beyond that of independent seeds, and its degrees.

        Two folds' models share most of their training samples, so their scores agree more than independent ones
        would. Nadeau and Bengio (2003) add the ratio of validation to training samples, 1 / (K - 1), to the usual
        1 / K. Further seeds on the same folds reduce neither.
        """
        degrees = len(self._seeds) - 1
        if not degrees:
            return 0.0, 1
        of_folds = max(self._means(gaps).var(ddof=1) - self.within(gaps)[0] * (1 / self._seeds).mean(), 0.0)
        repeats = (self._seeds @ self._seeds - len(gaps)) / len(gaps) ** 2
        return float(of_folds * (1 / (self.count - 1) + repeats)), degrees

    @property
    def _places(self) -> np.ndarray:
        return np.unique(self.of_seeds, return_inverse=True)[1]

    @property
    def _seeds(self) -> np.ndarray:
        """The number of seeds of each fold that has any."""
        return np.bincount(self._places)

    def _means(self, gaps: np.ndarray) -> np.ndarray:
        return np.bincount(self._places, gaps) / self._seeds


def effective_count(subjects: np.ndarray) -> float:
    """Return how many subjects of equal size say as much as those of these rows (Kish)."""
    sizes = np.unique(subjects, return_counts=True)[1].astype(float)
    return float(sizes.sum() ** 2 / (sizes @ sizes))


def _by_subject(by_sample: np.ndarray, subjects: np.ndarray) -> np.ndarray:
    """Return the jackknife's (S, subjects) pseudo-values. With equal numbers of rows, they are the subjects' means."""
    _, subject_of_row, sizes = np.unique(subjects, return_inverse=True, return_counts=True)
    sums = np.array([np.bincount(subject_of_row, row) for row in by_sample])
    totals = sums.sum(1, keepdims=True)
    without_each = (totals - sums) / (len(subject_of_row) - sizes)
    return len(sizes) * totals / len(subject_of_row) - (len(sizes) - 1) * without_each


def is_constant(values: np.ndarray, size: float | None = None) -> bool:
    """Return whether there are several values, which differ by no more than rounding in a number of that ``size``."""
    return len(values) > 1 and bool(np.ptp(values) <= _JITTER * (np.abs(values).max() if size is None else size))


def difference(
    ours: np.ndarray, theirs: np.ndarray, noise: SampleNoise | None = None, folds: SeedFolds | None = None
) -> Difference:
    """Return the first less the second of two (S,) scores on the same seeds, with its interval and p-value.

    Seeds and samples are crossed random effects, and each variance gets its own t quantile (Banerjee, 1961). Pooled
    degrees of freedom would be overconfident whenever a few seeds happen to agree. For the same reason the interval is
    never narrower than the samples alone make it. Where the seeds go through ``folds``, those are a third effect.

    Equal scores on every seed are one measurement, which has an interval only if the sample's noise is known.
    """
    gaps = ours - theirs
    seeds = len(gaps)
    result = Difference(float(gaps.mean()) if seeds else math.nan, math.nan, math.nan, math.nan, seeds, False)
    if seeds < 2:
        return result
    result.seedless = is_constant(ours) and is_constant(theirs)
    result.constant = result.seedless or is_constant(gaps, np.abs([ours, theirs]).max())
    result.seed_deviation = 0.0 if result.constant else float(gaps.std(ddof=1))
    if result.constant and not result.seedless and noise is None and result.mean:
        # A few differences can agree by chance. The scores' own spread bounds how far they may vary.
        result.seed_deviation = math.hypot(ours.std(ddof=1), theirs.std(ddof=1))
    if noise is not None:
        result.over_samples = True
        result.sample_error = math.sqrt(noise.variance)
        result.sample_degrees = noise.degrees
    of_folds, fold_degrees = folds.between(gaps) if folds else (0.0, 1)
    if of_folds > result.sample_error**2:
        result.sample_degrees = fold_degrees
    result.sample_error = math.hypot(result.sample_error, math.sqrt(of_folds))
    if not math.isnan(result.sample_error) and (noise is not None or not result.seedless):
        _add_interval(result, noise or SampleNoise(0, 0, 1), of_folds, fold_degrees)
    return result


def _add_interval(gap: Difference, noise: SampleNoise, of_folds: float, fold_degrees: int) -> None:
    def half_width(log_p: float) -> float:
        tail = math.exp(log_p) / 2
        of_seeds = gap.seed_deviation / math.sqrt(gap.seeds) * stats.t.isf(tail, gap.seeds - 1)
        if of_folds:
            of_seeds = math.hypot(of_seeds, math.sqrt(of_folds) * stats.t.isf(tail, fold_degrees))
        quantile = stats.t.isf(tail, noise.degrees)
        return max(math.hypot(of_seeds, noise.variance**0.5 * quantile), noise.least_variance**0.5 * quantile)

    size = abs(gap.mean)
    half = half_width(math.log(1 - LEVEL))
    gap.low = gap.mean - half
    gap.high = gap.mean + half
    if not size or half_width(0) >= size:
        gap.p = 1.0
    elif half <= _ROUNDING * size:  # the same difference on every sample: only the signs are evidence
        gap.p = 2.0**-noise.degrees
    elif half_width(_LEAST_LOG_P) <= size:
        gap.p = math.exp(_LEAST_LOG_P)
    else:
        gap.p = math.exp(brentq(lambda log_p: half_width(log_p) - size, _LEAST_LOG_P, 0))


def seeds_to_resolve(
    size: float, seed_deviation: float, sample_error: float = 0.0, family: int = 1, sample_degrees: float = math.nan
) -> int | None:
    """Return the fewest seeds on which an interval reaches less than ``size`` from its mean, or None if none do.

    The level allows for Holm's correction over a ``family`` of tests.
    """
    tail = (1 - LEVEL) / 2 / family
    quantile = stats.norm.isf(tail) if math.isnan(sample_degrees) else stats.t.isf(tail, sample_degrees)
    room = size**2 - (quantile * sample_error) ** 2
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
