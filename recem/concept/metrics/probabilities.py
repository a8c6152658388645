"""Scores of a classifier's probabilities: how well they are calibrated, and what a threshold on them finds."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_BINS = 10
_POSITIVE_NAMES = {"yes", "true", "positive", "pos", "malignant", "abnormal", "case"}
_NEGATIVE_NAMES = {"0", "-1", "no", "false", "negative", "neg", "benign", "normal", "healthy", "control"}


class Calibration(NamedTuple):
    """A calibration curve, with an entry for each tenth of the range from 0 to 1 that holds a sample."""

    bin: np.ndarray
    samples: np.ndarray
    predicted: np.ndarray
    """The mean probability."""
    observed: np.ndarray
    """The share of the samples for which it came true."""


def positive_class(names: Sequence[str], labels: np.ndarray) -> int | None:
    """Return which of two classes is to be found: the one that their names point to, or else the rarer.

    With more classes there is none.
    """
    if len(names) != 2:
        return None
    words = [str(name).strip().casefold() for name in names]
    first, second = ((word in _POSITIVE_NAMES) - (word in _NEGATIVE_NAMES) for word in words)
    if first != second:
        return int(second > first)
    return int((labels == 1).sum() <= (labels == 0).sum())


def youden_threshold(chances: np.ndarray, is_positive: np.ndarray) -> float:
    """Return the threshold with the highest sum of sensitivity and specificity, or NaN without both kinds of sample.

    A sample counts as positive from the threshold up. It lies halfway between two samples' probabilities, and is the
    middle one of those that tie.
    """
    if is_positive.all() or not is_positive.any():
        return np.nan
    levels, level_of_sample = np.unique(chances, return_inverse=True)
    if len(levels) == 1:
        return float(levels[0])
    positives_below = np.bincount(level_of_sample[is_positive], minlength=len(levels)).cumsum()
    negatives_below = np.bincount(level_of_sample[~is_positive], minlength=len(levels)).cumsum()
    # Youden's J times both classes' sizes, in whole numbers so that ties are exact.
    gains = negatives_below[:-1] * positives_below[-1] - positives_below[:-1] * negatives_below[-1]
    best = np.flatnonzero(gains == gains.max())
    cut = best[len(best) // 2]
    return float((levels[cut] + levels[cut + 1]) / 2)


def calibration(chances: np.ndarray, came_true: np.ndarray) -> Calibration:
    bin_of_sample = np.minimum((np.nan_to_num(chances) * _BINS).astype(int), _BINS - 1)
    bins, place, samples = np.unique(bin_of_sample, return_inverse=True, return_counts=True)
    return Calibration(bins, samples, np.bincount(place, chances) / samples, np.bincount(place, came_true) / samples)
