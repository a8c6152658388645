"""Balanced accuracy, macro-F1 and the task AUC of one split, after each number of corrections."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from recem.concept.metrics import classes
from recem.concept.metrics.classes import ByClass
from recem.concept.metrics.curves import mean_height
from recem.concept.metrics.declarations import MOST_CLASSES_FOR_AUC, MOST_CLASSES_FOR_AUC_CURVE

_MOST_AUC_STATES = 12


class ScoreCurve(NamedTuple):
    first: ByClass
    """The scores before any correction."""
    values: np.ndarray
    """The (T + 1,) mean scores after each number of corrections."""
    height_per_sample: np.ndarray
    """The (N,) values whose mean is the curve's mean height."""

    @property
    def height(self) -> float:
        return float(mean_height(self.values))


def auc_states(class_count: int, states: int, at_start: bool, along_curve: bool) -> np.ndarray:
    """Return the states in which the task AUC is computed.

    It needs every sample's score for every class, so they are few, or none.
    """
    if along_curve and class_count <= MOST_CLASSES_FOR_AUC_CURVE:
        return np.linspace(0, states - 1, min(states, _MOST_AUC_STATES)).round().astype(int)
    return np.zeros(1 if at_start and class_count <= MOST_CLASSES_FOR_AUC else 0, int)


class ClassCurves:
    """The class predictions along a split's intervention curves, filled a chunk of samples at a time.

    Attributes:
        predicted: (T + 1, N) classes.
        log_chances: (len(scored_states), N, M) log-probabilities of the classes.
    """

    def __init__(self, labels: np.ndarray, class_count: int, states: int, scored_states: np.ndarray) -> None:
        self._labels = labels
        self._class_count = class_count
        self.scored_states = scored_states
        self.predicted = np.empty((states, len(labels)), np.int16)
        self.log_chances = np.empty((len(scored_states), len(labels), class_count), np.float32)

    def add(self, rows: slice, predicted: np.ndarray, log_chances: np.ndarray) -> None:
        """Add a chunk of samples. Both arrays have the samples first."""
        self.predicted[:, rows] = predicted.T
        self.log_chances[:, rows] = log_chances.swapaxes(0, 1)

    @cached_property
    def balanced_accuracy(self) -> ScoreCurve:
        return self._of_predictions(classes.recall)

    @cached_property
    def macro_f1(self) -> ScoreCurve:
        return self._of_predictions(classes.f1)

    @cached_property
    def task_auc(self) -> ScoreCurve:
        """The task AUC, interpolated between the states in which it is computed, and NaN beyond them."""
        if not len(self.scored_states):
            unscored = ByClass(np.full(self._class_count, np.nan), np.full(len(self._labels), np.nan))
            return self._curve(np.zeros(1, int), lambda _: unscored)
        return self._curve(self.scored_states, lambda index: classes.auc(self._labels, self.log_chances[index]))

    def _of_predictions(self, formula: Callable[[np.ndarray, np.ndarray, int], ByClass]) -> ScoreCurve:
        all_states = np.arange(len(self.predicted))
        return self._curve(all_states, lambda state: formula(self._labels, self.predicted[state], self._class_count))

    def _curve(self, states: np.ndarray, score: Callable[[int], ByClass]) -> ScoreCurve:
        """Build a curve from the scores in ``states``. ``score`` takes a position among them."""
        all_states = np.arange(len(self.predicted))
        first = score(0)
        means = []
        per_sample = np.zeros(len(self._labels))
        gaps = np.diff(states) if len(states) > 1 else np.full(1, np.nan)
        trapezoid_weights = np.convolve(gaps, [0.5, 0.5]) / all_states[-1]
        for index in range(len(states)):
            state_score = score(index) if index else first
            means.append(state_score.mean)
            per_sample += trapezoid_weights[index] * state_score.per_sample
        return ScoreCurve(first, np.interp(all_states, states, means, right=np.nan), per_sample)
