"""The Brier score, calibration, thresholds and the logistic regression."""

import numpy as np
import pytest
from helpers import lesions, make_trial, read_own_table, table, train
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import brier_score_loss, roc_auc_score

from recem.concept.data.dataset import Split
from recem.concept.evaluation import floor
from recem.concept.evaluation.diagnosis import Diagnosis
from recem.concept.metrics.probabilities import positive_class, youden_threshold


def of_two(labels, chances, thresholds=None):
    return Diagnosis(np.array(labels), np.log(np.c_[1 - np.array(chances), chances]), 1, thresholds)


def test_the_threshold_is_chosen_on_validation_and_held_on_test():
    validation = of_two([0, 0, 0, 1, 0, 1], [0.02, 0.04, 0.1, 0.2, 0.3, 0.4])
    assert validation.threshold == pytest.approx(0.15)
    assert [validation.score(f"task_{name}") for name in ("sensitivity", "specificity")] == [1, 0.75]
    test = of_two([1, 1, 1, 0, 0], [0.12, 0.16, 0.95, 0.05, 0.11], validation.thresholds)
    assert [test.score(f"task_{name}") for name in ("sensitivity", "specificity")] == [pytest.approx(2 / 3), 1]
    assert np.isnan(test.per_sample("task_sensitivity")).tolist() == [False] * 3 + [True] * 2
    assert test.score("task_brier_score") == pytest.approx((0.88**2 + 0.84**2 + 2 * 0.05**2 + 0.11**2) / 5)
    curve = test.calibration
    assert (curve.bin.tolist(), curve.samples.tolist()) == ([0, 1, 9], [1, 3, 1])
    assert [*curve.predicted, *curve.observed] == pytest.approx([0.05, 0.13, 0.95, 0, 2 / 3, 1])


def test_a_threshold_needs_both_classes_and_never_parts_equal_probabilities():
    healthy = of_two([0, 0], [0.1, 0.2])
    assert healthy.threshold is healthy.score("task_specificity") is None
    assert youden_threshold(np.array([0.2, 0.2, 0.2, 0.6]), np.array([False, False, True, True])) == pytest.approx(0.4)
    assert youden_threshold(np.full(2, 0.3), np.array([False, True])) == 0.3


def test_more_classes_are_each_judged_against_the_rest():
    labels = np.array([0, 0, 1, 2])
    chances = np.array([[0.75, 0.15, 0.1], [0.25, 0.65, 0.1], [0.1, 0.85, 0.05], [0.45, 0.1, 0.45]])
    diagnosis = Diagnosis(labels, np.log(chances), None, np.full(3, 0.4))
    assert diagnosis.score("task_brier_score") == pytest.approx(brier_score_loss(labels, chances))
    assert diagnosis.sensitivity.per_class.tolist() == [0.5, 1, 1]
    assert diagnosis.score("task_specificity") == pytest.approx((1 / 2 + 2 / 3 + 1) / 3)
    assert diagnosis.calibration.observed.tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize(
    ("names", "expected"),
    [(["0", "1"], 1), (["Benign", "melanoma"], 1), (["cat", "dog"], 0), (["no", "yes"], 1), (["a", "b", "c"], None)],
)
def test_the_positive_class_is_the_one_that_the_names_point_to_or_else_the_rarer(names, expected):
    assert positive_class(names, np.array([0, 1, 1])) == expected


def test_only_a_final_trial_fits_the_floor_and_the_next_takes_it_from_the_cache(tmp_path, monkeypatch):
    data = read_own_table(lesions(600), soft="sign_*")
    values = {"realigner.kind": "none", "model.class_weights": "balanced"}
    fits = []
    fitted = floor._fitted
    monkeypatch.setattr(floor, "_fitted", lambda *arguments: fits.append(arguments[3]) or fitted(*arguments))
    searched = train(values, data, folder=tmp_path)
    assert (fits, "val.task_brier_score" in searched.metrics) == ([], True)
    first, second = (train(values, data, seed, tmp_path, final=True) for seed in (0, 1))
    train({"realigner.kind": "none"}, data, folder=tmp_path, final=True)
    assert fits == [True, False]
    assert first.metrics["test.floor_task_auc"] == second.metrics["test.floor_task_auc"]
    assert first.metrics["test.task_threshold"] == searched.metrics["val.task_threshold"]
    assert set(table(first, "calibration")["label"]) == {"melanoma"}

    training, test = map(make_trial(values, data, final=True).inputs.splits.get, ("train", "test"))
    candidates = []
    for inverse_penalty in 10.0 ** np.arange(-3, 3):
        regression = LogisticRegression(C=inverse_penalty, class_weight="balanced").fit(
            training.inputs, training.labels
        )
        chances = regression.predict_proba(test.inputs)[:, 1]
        candidates.append((brier_score_loss(test.labels, chances), roc_auc_score(test.labels, chances)))
    ours = first.metrics["test.floor_task_brier_score"], first.metrics["test.floor_task_auc"]
    assert any(ours == pytest.approx(candidate, abs=0.005) for candidate in candidates)


def test_the_floor_never_names_a_class_that_training_lacks():
    features = np.array([[-2], [-1], [1], [2]], np.float32)
    split = Split(features, np.zeros((4, 1)), [0, 0, 2, 2])
    weights, biases = floor._fitted(split, split, 3, False, lambda: None)
    chances = floor._log_chances(split, weights, biases).exp()
    assert chances.argmax(1).tolist() == [0, 0, 2, 2]
    assert chances[:, 1].max() < 1e-9
