"""Per-concept scores. ``truth`` is (N, K) with NaN where unlabelled; an undefined score is NaN."""

import numpy as np
import torch


def ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return np.divide(numerator, denominator, out=np.full(numerator.shape, np.nan), where=denominator > 0)


def defined_mean(values: np.ndarray) -> float:
    """Return the mean of the values that are not NaN."""
    defined = values[~np.isnan(values)]
    return float(defined.mean(dtype=np.float64)) if defined.size else np.nan


def accuracy(probabilities: np.ndarray, truth: np.ndarray, axis: int = 0) -> np.ndarray:
    return ratio(((probabilities > 0.5) == truth).sum(axis), (~np.isnan(truth)).sum(axis))


def f1(probabilities: np.ndarray, truth: np.ndarray) -> np.ndarray:
    predicted = (probabilities > 0.5) & ~np.isnan(truth)
    present = truth == 1
    return ratio(2 * (predicted & present).sum(0), predicted.sum(0) + present.sum(0))


def auc(scores: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Return the area under the ROC curve, by ranks. ``scores`` may have more axes in front: (..., N, K)."""
    # Unlabelled samples rank last, so they move no labelled one.
    ranks = _ranks(np.where(np.isnan(truth), np.inf, scores))
    positives = (truth == 1).sum(0)
    negatives = (truth == 0).sum(0)
    return ratio((ranks * (truth == 1)).sum(-2) - positives * (positives + 1) / 2, positives * negatives)


def _ranks(scores: np.ndarray) -> np.ndarray:
    """Rank along the last axis but one, from 1, with ties at their mean. SciPy's takes a second to import."""
    values = torch.from_numpy(scores).transpose(-1, -2).contiguous()
    ordered = values.sort().values
    below, up_to = (torch.searchsorted(ordered, values, side=side) for side in ("left", "right"))
    ranks = (below + up_to + 1).transpose(-1, -2).numpy() / 2
    return np.where(np.isnan(scores).any(-2, keepdims=True), np.nan, ranks)
