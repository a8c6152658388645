"""Per-concept scores. ``truth`` is (N, K) with NaN where unlabelled; an undefined score is NaN."""

import numpy as np
from scipy.stats import rankdata


def ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return np.divide(numerator, denominator, out=np.full(numerator.shape, np.nan), where=denominator > 0)


def defined_mean(values: np.ndarray) -> float:
    """The mean of the values that are not NaN."""
    defined = values[~np.isnan(values)]
    return float(defined.mean(dtype=np.float64)) if defined.size else np.nan


def accuracy(probabilities: np.ndarray, truth: np.ndarray, axis: int = 0) -> np.ndarray:
    return ratio(((probabilities > 0.5) == truth).sum(axis), (~np.isnan(truth)).sum(axis))


def f1(probabilities: np.ndarray, truth: np.ndarray) -> np.ndarray:
    predicted = (probabilities > 0.5) & ~np.isnan(truth)
    present = truth == 1
    return ratio(2 * (predicted & present).sum(0), predicted.sum(0) + present.sum(0))


def auc(scores: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Area under the ROC curve, by ranks. ``scores`` may have more axes in front: (..., N, K)."""
    # Unlabelled samples rank last, so they move no labelled one.
    ranks = rankdata(np.where(np.isnan(truth), np.inf, scores), axis=-2)
    positives = (truth == 1).sum(0)
    negatives = (truth == 0).sum(0)
    return ratio((ranks * (truth == 1)).sum(-2) - positives * (positives + 1) / 2, positives * negatives)
