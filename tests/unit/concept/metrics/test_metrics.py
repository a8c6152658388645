import math

import numpy as np
import pytest
import torch
from sklearn.metrics import f1_score, roc_auc_score

from recem.concept.metrics import accuracy, curves, similarity
from recem.concept.metrics.representation import cas, ois

RNG = np.random.default_rng(0)
TRUTH = RNG.integers(2, size=(1000, 4)).astype(np.float32)
NOISE = RNG.normal(size=(1000, 4, 4)).astype(np.float32)
PERFECT = TRUTH[:, :, None] + 0 * NOISE
LEAKING = np.repeat(TRUTH[:, None], 4, axis=1)  # every embedding holds every concept


def test_concept_scores_match_scikit_learn_on_the_labelled_cells():
    scores, truth = np.round(RNG.random((1000, 4)) * 0.7 + 0.3 * TRUTH, 1), TRUTH.copy()
    truth[::3, 1] = np.nan
    for k in range(4):
        known = ~np.isnan(truth[:, k])
        assert accuracy.auc(scores, truth)[k] == pytest.approx(roc_auc_score(truth[known, k], scores[known, k]))
        assert accuracy.f1(scores, truth)[k] == pytest.approx(f1_score(truth[known, k], scores[known, k] > 0.5))
        assert accuracy.accuracy(scores, truth)[k] == np.mean(truth[known, k] == (scores[known, k] > 0.5))
    assert np.isnan(accuracy.auc(scores, np.ones_like(truth))).all()


def test_curve_areas():
    curve = np.array([0.5, 0.7, 1.0])
    assert curves.area(curve) == pytest.approx(0.6 + 0.85)
    assert curves.mean_height(curve) == pytest.approx(0.725)
    assert curves.corrections_needed(curve, 0.7) == 1
    assert math.isnan(curves.corrections_needed(curve[:2], 0.9))


def test_concept_losses():
    values, concepts, known = (
        torch.tensor([[[0.5, 0.75, 1.0, 0.1]]]),
        torch.tensor([[1.0, 0, 1, 0]]),
        torch.tensor([[1.0, 1, 1, 0]]),
    )
    losses = curves.concept_losses(values, concepts, known, torch.tensor([3.0, 1, 9, 9]))
    assert losses[0, 0].tolist() == pytest.approx([math.log(2 * 4), math.log(8 * 4)])


def test_cas():
    assert cas(PERFECT[:200] + 0.01 * NOISE[:200], TRUTH[:200]) == pytest.approx(1, abs=0.01)
    assert cas(PERFECT[:200], TRUTH[:200]) == pytest.approx(1, abs=0.02)
    assert cas(NOISE[:200], TRUTH[:200]) == pytest.approx(0.5, abs=0.05)


def test_ois():
    assert ois(PERFECT, TRUTH) == pytest.approx(0, abs=0.06)
    # Noise misses the 4 diagonal AUCs by 1/2, and leaking overshoots the other 12 by 1/2.
    assert ois(NOISE, TRUTH) == pytest.approx(2 * math.sqrt(4 / 4) / 4, abs=0.06)
    assert ois(LEAKING, TRUTH) == pytest.approx(2 * math.sqrt(12 / 4) / 4, abs=0.06)


def test_ois_does_not_blame_concepts_for_being_correlated():
    same = np.repeat(TRUTH[:, :1], 4, axis=1)
    assert ois(same[:, :, None], same) == 0


def test_similarity_across_samples_pairs_only_present_concepts():
    embeddings = torch.tensor([[[1.0, 0], [1, 0]], [[1, 1], [0, 1]], [[-1, 0], [0, 2]]])
    cosines = similarity.across_samples(embeddings, torch.tensor([[1.0, 0], [1, 1], [0, 1]]))
    assert cosines.tolist() == pytest.approx([math.sqrt(0.5), 1])
