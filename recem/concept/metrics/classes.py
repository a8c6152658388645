"""Scores that count every class equally, however rare it is.

Each comes with a value for every sample, whose mean is the score and whose spread is its sampling error to first order
(its influence function; for the AUC, that is DeLong's method). Intervals over samples are made from those values.
"""

from typing import NamedTuple

import numpy as np

from recem.concept.metrics.accuracy import defined_mean, ratio


class ByClass(NamedTuple):
    per_class: np.ndarray
    """The (M,) scores of the classes, NaN where undefined."""
    per_sample: np.ndarray
    """The (N,) values whose mean is the score."""

    @property
    def mean(self) -> float:
        return defined_mean(self.per_class)


def recall(labels: np.ndarray, predicted: np.ndarray, classes: int) -> ByClass:
    """Return each class's recall. Its mean over the classes that occur is the balanced accuracy."""
    right = predicted == labels
    sizes = np.bincount(labels, minlength=classes)
    scores = ratio(np.bincount(labels, right, classes), sizes)
    return with_influence(scores, (right - scores[labels]) / sizes[labels])


def precision(labels: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    return ratio(np.bincount(labels, predicted == labels, classes), np.bincount(predicted, minlength=classes))


def f1(labels: np.ndarray, predicted: np.ndarray, classes: int) -> ByClass:
    """Return the F1 of the classes that occur or are predicted."""
    right = predicted == labels
    mentions = np.bincount(labels, minlength=classes) + np.bincount(predicted, minlength=classes)
    scores = ratio(2 * np.bincount(labels, right, classes), mentions)
    influence = (right - scores[labels]) / mentions[labels] + (right - scores[predicted]) / mentions[predicted]
    return with_influence(scores, influence)


def auc(labels: np.ndarray, class_scores: np.ndarray) -> ByClass:
    """Return the AUC of each class against all the others, from (N, M) scores. A tie counts as half."""
    scores = np.full(class_scores.shape[1], np.nan)
    influence = np.zeros(len(labels))
    for label in np.unique(labels):
        in_class = labels == label
        if in_class.all():
            break
        inside = class_scores[in_class, label]
        outside = class_scores[~in_class, label]
        beats = _share_below(outside, inside)
        scores[label] = beats.mean()
        influence[in_class] += (beats - scores[label]) / len(inside)
        influence[~in_class] += (1 - _share_below(inside, outside) - scores[label]) / len(outside)
    return with_influence(scores, influence)


def confusions(labels: np.ndarray, predicted: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the true class, the predicted one and the count of each pair that occurs."""
    pairs, counts = np.unique(np.stack([labels, predicted]), axis=1, return_counts=True)
    return pairs[0], pairs[1], counts


def _share_below(values: np.ndarray, marks: np.ndarray) -> np.ndarray:
    ordered = np.sort(values)
    return (ordered.searchsorted(marks, "left") + ordered.searchsorted(marks, "right")) / (2 * len(values))


def with_influence(scores: np.ndarray, influence: np.ndarray) -> ByClass:
    """Pair the scores with a value for each sample. ``influence`` is each sample's on the sum of the scores."""
    defined = max(np.isfinite(scores).sum(), 1)
    return ByClass(scores, defined_mean(scores) + influence * len(influence) / defined)
