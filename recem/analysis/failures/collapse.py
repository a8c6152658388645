"""Runs that ended with a score, but one so far below the rest that training plainly went wrong."""

import numpy as np

from recem.analysis.metrics.criterion import Criterion

_FENCE = 4
_LEAST_DISTANCE = 1.5
"""The distance of most collapsed runs from the worst that works, in ranges of those that work.

A long tail has no such gap.
"""
_LEAST_LOSS = 0.25
"""What a collapse must cost, as a share of a good run's value. Among close scores, any small step looks large."""
_LEAST_WORKING = 8
_BLOWN_UP = 100


def collapsed(values: np.ndarray, criterion: Criterion) -> np.ndarray:
    """Return a mask of those finite values, in the metric's units, that stand apart on the bad side."""
    scores = criterion.sign * criterion.analysed(values)
    best_first = np.sort(scores)[::-1]
    # The fence is set by the good runs, so it is set again from fewer in case most runs collapsed.
    for share, least_working in ((1, _LEAST_WORKING), (0.5, 2 * _LEAST_WORKING), (0.25, 2 * _LEAST_WORKING)):
        mediocre, good = np.quantile(best_first[: max(int(share * len(scores)), 1)], [0.35, 0.85])
        apart = scores < mediocre - _FENCE * (good - mediocre) / share
        if not apart.any() or (~apart).sum() < least_working:
            continue
        if not _is_floor(scores[apart], scores[~apart]):
            apart = _beyond_gap(scores, apart)
        typical = np.median(values[~apart])
        if apart.any() and abs(np.median(values[apart]) - typical) >= _LEAST_LOSS * abs(typical):
            return apart
    return np.zeros(len(values), bool)


def _is_floor(poor: np.ndarray, working: np.ndarray) -> bool:
    """Return whether most poor runs lie together, and far away.

    An adaptive search's poor runs lie at every distance from its best.
    """
    low, high = np.quantile(poor, [0.25, 0.75])
    return bool(working.min() - high >= max(_LEAST_DISTANCE * np.ptp(working), high - low))


def _beyond_gap(scores: np.ndarray, apart: np.ndarray) -> np.ndarray:
    """Return a mask of the runs beyond a gap, since a long tail may still end in one."""
    ordered = np.sort(scores)
    for last in reversed(range(apart.sum())):
        gap = ordered[last + 1] - ordered[last]
        least = _LEAST_DISTANCE * (ordered[-1] - ordered[last + 1])
        if 2 * last >= len(scores):  # to set most runs apart, the gap must be wide beside their spread too
            least = max(least, ordered[last] - ordered[last // 2])
        if gap >= least:
            return scores <= ordered[last]
    return np.zeros(len(scores), bool)


def outweighs_all(values: np.ndarray, apart: np.ndarray) -> bool:
    """Tell whether a run set apart is so many times a typical one that it holds nearly all of the variance."""
    typical = np.median(np.abs(values[~apart]))
    return bool((np.abs(values[apart]) > _BLOWN_UP * max(typical, np.std(values[~apart]))).any())


def blown_up(values: np.ndarray, apart: np.ndarray) -> np.ndarray:
    """Return a mask of the runs set apart whose value is so large that only its divergence means anything."""
    return apart & (np.abs(values) > _BLOWN_UP * np.abs(values[~apart]).max())
