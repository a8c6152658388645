"""What a clinical paper reports of a classifier on one split, before any correction."""

from functools import cached_property

import numpy as np

from recem.concept.metrics import classes, probabilities
from recem.concept.metrics.accuracy import defined_mean


class Diagnosis:
    """The scores of (N, M) log-probabilities. Each class is also judged against the rest, at a threshold of its own.

    With two classes, the scores are the ``positive`` one's. With more, sensitivity and specificity are means over the
    classes. Without ``thresholds`` they are chosen on these very samples, so only a validation split may go without.
    """

    def __init__(
        self, labels: np.ndarray, log_chances: np.ndarray, positive: int | None, thresholds: np.ndarray | None
    ) -> None:
        self._labels = labels
        self._log_chances = log_chances
        self._classes = range(log_chances.shape[1])
        self._judged = self._classes if positive is None else [positive]
        self.positive = positive
        if thresholds is None:
            thresholds = np.full(len(self._classes), np.nan)
            for label in self._judged:
                thresholds[label] = probabilities.youden_threshold(self._chances(label), labels == label)
        self.thresholds = thresholds

    def score(self, name: str) -> float | None:
        """Return a metric by its name, or None if it is undefined."""
        mean = defined_mean(self.per_sample(name))
        return None if np.isnan(mean) else mean

    def per_sample(self, name: str) -> np.ndarray:
        """Return (N,) values whose mean is a metric. A sample that has no part in it is NaN."""
        return getattr(self, f"_{name}")

    @property
    def threshold(self) -> float | None:
        """The positive class's threshold, if there is such a class and validation had samples of both."""
        if self.positive is None or np.isnan(self.thresholds[self.positive]):
            return None
        return float(self.thresholds[self.positive])

    @cached_property
    def sensitivity(self) -> classes.ByClass:
        return self._rightly_called(in_class=True)

    @cached_property
    def specificity(self) -> classes.ByClass:
        return self._rightly_called(in_class=False)

    @property
    def calibration(self) -> probabilities.Calibration:
        """The calibration of the positive class's probability, or else of the predicted class's."""
        if self.positive is not None:
            return probabilities.calibration(self._chances(self.positive), self._labels == self.positive)
        return probabilities.calibration(np.exp(self._log_chances.max(1), dtype=float), self._task_accuracy)

    @property
    def _task_accuracy(self) -> np.ndarray:
        return (self._log_chances.argmax(1) == self._labels).astype(float)

    @property
    def _balanced_accuracy(self) -> np.ndarray:
        return classes.recall(self._labels, self._log_chances.argmax(1), len(self._classes)).per_sample

    @property
    def _task_auc(self) -> np.ndarray:
        return classes.auc(self._labels, self._log_chances).per_sample

    @property
    def _task_brier_score(self) -> np.ndarray:
        errors = np.zeros(len(self._labels))
        for label in self._judged:
            errors += (self._chances(label) - (self._labels == label)) ** 2
        return errors

    @property
    def _task_sensitivity(self) -> np.ndarray:
        return self.sensitivity.per_sample

    @property
    def _task_specificity(self) -> np.ndarray:
        return self.specificity.per_sample

    def _chances(self, label: int) -> np.ndarray:
        return np.exp(self._log_chances[:, label], dtype=float)

    def _rightly_called(self, in_class: bool) -> classes.ByClass:
        """Return, for each class, the share of the samples in it or outside it that its threshold puts there."""
        scores = np.full(len(self._classes), np.nan)
        influence = np.zeros(len(self._labels))
        outcomes = np.full(len(self._labels), np.nan)
        for label in self._judged:
            counted = (self._labels == label) == in_class
            if np.isnan(self.thresholds[label]) or not counted.any():
                continue
            right = (self._chances(label)[counted] >= self.thresholds[label]) == in_class
            scores[label] = right.mean()
            influence[counted] += (right - scores[label]) / len(right)
            outcomes[counted] = right
        # One class's score rests on only the samples that it counts, and its interval must know how few those are.
        return classes.with_influence(scores, influence) if self.positive is None else classes.ByClass(scores, outcomes)
