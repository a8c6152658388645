"""Scores for unequal classes, and the values of single samples behind their intervals."""

import numpy as np
import pytest
import torch
from sklearn import metrics

from recem.analysis.confirmation.paired import SampleNoise
from recem.concept.evaluation.class_curves import ClassCurves, auc_states
from recem.concept.metrics import classes
from recem.concept.metrics.curves import concept_losses, predicted_classes

LABELS = np.array([0, 0, 0, 0, 1, 1])
PREDICTED = np.array([0, 0, 0, 1, 1, 2])


def test_by_hand_with_a_class_that_is_only_predicted_and_one_that_is_neither():
    recall = classes.recall(LABELS, PREDICTED, 4)
    assert recall.per_class == pytest.approx([3 / 4, 1 / 2, np.nan, np.nan], nan_ok=True)
    assert recall.per_sample == pytest.approx(5 / 8 + np.array([3, 3, 3, -9, 12, -12]) / 16)
    assert classes.precision(LABELS, PREDICTED, 4) == pytest.approx([1, 1 / 2, 0, np.nan], nan_ok=True)
    assert classes.f1(LABELS, PREDICTED, 4).per_class == pytest.approx([6 / 7, 1 / 2, 0, np.nan], nan_ok=True)
    chances = np.array([0.1, 0.2, 0.4, 0.8, 0.4, 0.9])  # the positives beat 2.5 and 4 of the four negatives
    assert classes.auc(LABELS, np.c_[1 - chances, chances]).per_class.tolist() == [6.5 / 8] * 2
    assert np.stack(classes.confusions(LABELS, PREDICTED)).T.tolist() == [[0, 0, 3], [0, 1, 1], [1, 1, 1], [1, 2, 1]]


def draw(rng, count=1500):
    labels = rng.choice(3, count, p=[0.85, 0.11, 0.04])
    return labels, torch.tensor(1.5 * np.eye(3)[labels] + rng.normal(size=(count, 3))).softmax(1).numpy()


def scores(labels, chances):
    predicted = chances.argmax(1)
    return [classes.recall(labels, predicted, 3), classes.f1(labels, predicted, 3), classes.auc(labels, chances)]


def test_they_are_scikit_learns():
    labels, chances = draw(np.random.default_rng(0))
    expected = [
        metrics.balanced_accuracy_score(labels, chances.argmax(1)),
        metrics.f1_score(labels, chances.argmax(1), average="macro"),
        metrics.roc_auc_score(labels, chances, multi_class="ovr"),
    ]
    assert [score.mean for score in scores(labels, chances)] == pytest.approx(expected)
    assert [score.per_sample.mean() for score in scores(labels, chances)] == pytest.approx(expected)


def test_the_samples_values_give_the_spread_over_fresh_test_sets():
    rng = np.random.default_rng(0)
    found = [scores(*draw(rng)) for _ in range(300)]
    spread = np.std([[score.mean for score in own] for own in found], axis=0)
    errors = [[SampleNoise.of_scores(s.per_sample[None]).variance ** 0.5 for s in own] for own in found[:20]]
    assert np.mean(errors, axis=0) == pytest.approx(spread, rel=0.12)


def test_curves_by_hand():
    curves = ClassCurves(np.array([0, 0, 0, 1]), 2, states=3, scored_states=np.array([0, 2]))
    of_the_rare = np.array([[0.1, 0.1], [0.2, 0.2], [0.4, 0.3], [0.3, 0.9]])
    chances = np.stack([1 - of_the_rare, of_the_rare], axis=-1)
    curves.add(slice(0, 4), np.array([[0, 0, 0], [0, 0, 0], [0, 1, 0], [0, 1, 1]]), np.log(chances))
    assert curves.balanced_accuracy.values == pytest.approx([1 / 2, 5 / 6, 1])
    assert curves.balanced_accuracy.height == pytest.approx(19 / 24)
    assert curves.task_auc.values == pytest.approx([2 / 3, 5 / 6, 1])
    for curve in (curves.balanced_accuracy, curves.macro_f1, curves.task_auc):
        assert curve.height_per_sample.mean() == pytest.approx(curve.height)
    assert auc_states(2, 45, at_start=True, along_curve=True).tolist() == list(range(0, 45, 4))
    assert auc_states(200, 45, at_start=True, along_curve=True).tolist() == [0]


def test_a_tie_goes_against_the_true_class():
    logits = torch.tensor([[[2.0, 2, 0], [3, 2, 0], [0, 1, 2]]])
    assert predicted_classes(logits, torch.tensor([0])).tolist() == [[1, 0, 2]]


def test_the_loss_of_a_soft_concept_is_zero_at_its_score():
    truth = torch.tensor([[0.25, 1.0]])
    values = torch.tensor([[[0.5, 0.5], [0.25, 1.0]]])
    losses = concept_losses(values, truth, torch.ones(1, 2), torch.tensor([2.0, 1.0]), soft=True)
    first = 0.25 * np.log(0.5) + 0.75 * np.log(1.5)
    assert losses[0, 0].tolist() == pytest.approx([first + np.log(2), 2 * first + np.log(2)])
    assert losses[0, 1].tolist() == [0, 0]
