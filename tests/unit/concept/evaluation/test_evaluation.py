import json
import subprocess
import sys

import numpy as np
import pytest
from helpers import ROOT, make_trial, table, train

import recem
from recem.concept.evaluation import held_out, outputs
from recem.concept.evaluation.curves import Curve, ReducedCurve
from recem.concept.metrics import accuracy
from recem.concept.training import realigner_stage

ERRING = {"intervention.policy": "random", "intervention.error": 0.2}


@pytest.fixture
def small_chunks(monkeypatch):
    """The 120 samples of a split then end in a part of a chunk, and the 32 concepts in a part of a block."""
    monkeypatch.setattr(realigner_stage, "_MOST_AT_ONCE", 50)
    monkeypatch.setattr(held_out.HeldOut.chunks, "__defaults__", (70,))
    monkeypatch.setattr(outputs, "_RANKED_AT_ONCE", 120 * 5)


def test_a_reduced_curve_by_hand():
    right = np.array([[0.0, 0, 1], [1, 1, 1], [0, 1, 1]])
    loss = np.array([[4.0, 2, 0], [2, 0, 0], [6, 4, 0]])
    reduced = ReducedCurve(samples=3, states=3, labelled_per_sample=2)
    for rows in (slice(0, 2), slice(2, 4)):
        reduced.add(rows, Curve(right[rows], loss[rows], 3 * loss[rows], loss[rows] / 4))
    assert np.array(reduced.mean).tolist() == [[1 / 3, 2 / 3, 1], [4, 2, 0], [12, 6, 0], [1, 0.5, 0]]
    assert reduced.mean_weighted_concept_loss.tolist() == [6, 3, 0]
    assert reduced.first_right.tolist() == [0, 1, 0]
    assert reduced.accuracy_height.tolist() == [0.25, 1, 0.75]
    assert reduced.loss_height.tolist() == [1, 0.25, 1.75]


@pytest.mark.usefixtures("small_chunks")
def test_the_scores_are_those_of_the_arrays_that_a_users_metric_gets():
    """Its policy draws from a generator of its own, so a second pass over the samples would give other curves."""
    rng = np.random.default_rng(0)
    recem.register_policy("fickle")(lambda state: state.values.new_tensor(rng.random((len(state.values), 8))))
    seen = {}

    @recem.register_metric("seen_accuracy")
    def keep(evaluation):
        seen[evaluation.split] = evaluation
        return evaluation.correct.mean()

    outcome = train({"intervention.policy": "fickle"}, final=True)
    test = seen["test"]
    assert test.correct.shape == test.plain_concept_loss.shape == (120, 9)
    curves = table(outcome, "curves").query("split == 'test'")
    assert curves["accuracy"].tolist() == [*test.plain_correct.mean(0), *test.correct.mean(0)]
    assert curves["loss"].tolist() == pytest.approx([*test.plain_concept_loss.mean(0), *test.concept_loss.mean(0)])
    samples = table(outcome, "samples").query("split == 'test'")
    assert samples["intervention_loss"].tolist() == (np.trapezoid(test.concept_loss) / 8).tolist()
    assert samples["task_accuracy"].tolist() == (test.class_probabilities.argmax(1) == test.labels).tolist()
    assert (
        samples["concept_accuracy"].tolist() == ((test.concept_probabilities > 0.5) == test.concepts).mean(1).tolist()
    )
    assert outcome.metrics["test.intervention_loss"] == samples["intervention_loss"].mean()
    aucs = table(outcome, "concepts").query("split == 'test'")["auc"]
    np.testing.assert_array_equal(aucs, accuracy.auc(test.concept_probabilities, test.concepts))


@pytest.mark.usefixtures("small_chunks")
def test_curves_that_are_read_after_the_trial_are_those_that_it_scored():
    seen = []
    recem.register_metric("unread_accuracy")(seen.append)
    stored = table(train(ERRING), "curves").query("realigned")
    assert seen[0].concept_loss.mean(0) == pytest.approx(stored["loss"].tolist(), rel=1e-12)


def test_a_metric_that_writes_into_its_arrays_changes_no_other_score():
    untouched = train(ERRING).metrics

    @recem.register_metric("careless_accuracy")
    def careless(evaluation):
        for name in ("labels", "concepts", "concept_probabilities", "correct", "concept_loss"):
            getattr(evaluation, name).fill(0)

    np.testing.assert_equal(train(ERRING).metrics, untouched)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads the peak from /proc")
def test_ten_times_the_test_samples_need_less_than_half_more_memory():
    sizes = ["--samples", "1500", "--concepts", "32", "--groups", "32", "--classes", "20"]
    command = [sys.executable, "-m", "benchmarks.growth", "memory", *sizes]
    found = json.loads(subprocess.check_output(command, cwd=ROOT))
    few, many = found["in_use"]
    assert 0 < many < 1.5 * few
    few, many = found["added"]  # with the freed blocks that the heap holds, of which a few come and go by chance
    assert many < few + 25


@pytest.mark.usefixtures("small_chunks")
def test_a_split_is_encoded_once_and_its_subsample_is_kept(monkeypatch):
    seen = []
    encoded = []
    encode = recem.CEM.encode
    trial = make_trial({"metrics.representation": "always", "metrics.samples": 20})
    trial.context.on_report = lambda report: encoded.clear()  # the last comes as scoring begins
    monkeypatch.setattr(recem.CEM, "encode", lambda model, rows: encoded.append(len(rows)) or encode(model, rows))
    recem.register_metric("seen_accuracy")(seen.append)
    assert trial.run().metrics["val.ois"] > 0
    assert sum(encoded) == 120
    kept = seen[0].embeddings(80)[0]
    monkeypatch.setattr(outputs, "KEPT_EMBEDDINGS", 0)
    assert kept == pytest.approx(seen[0].embeddings(80)[0], abs=1e-5)
