"""Intervals and comparisons where the seeds go through validation folds."""

import math

import numpy as np
import pandas as pd
import pytest
from folds import SETTINGS, draw_patients, fit, true_accuracy
from scipy import stats

from recem import Metric
from recem.analysis.confirmation.levels import level
from recem.analysis.confirmation.paired import SampleNoise, SeedFolds, difference
from recem.analysis.metrics.folds import fold_offsets, levelled
from recem.concept.data.concepts import Concepts
from recem.concept.data.dataset import Dataset, Split
from recem.concept.data.folds import Folds
from recem.concept.data.splitting import stratified
from recem.concept.settings import Data

GAPS = np.array([0.0, 0.01, 0.02, 0.03, 0.04])  # their variance is 0.00025


def test_one_seed_on_each_fold_gives_the_corrected_resampled_t_test():
    gap = difference(0.8 + GAPS, np.full(5, 0.8), folds=SeedFolds(np.arange(5), 5))
    error = math.sqrt((1 / 5 + 1 / 4) * 0.00025)
    assert gap.high - gap.mean == pytest.approx(2.776445 * error)
    assert gap.p == pytest.approx(2 * stats.t.sf(0.02 / error, 4))


def test_further_seeds_average_out_their_own_noise_and_not_the_folds():
    folds = SeedFolds(np.tile(np.arange(5), 2), 5)
    assert folds.between(np.tile(GAPS, 2)) == (pytest.approx(0.00025 * (1 / 4 + 1 / 5 - 1 / 10)), 4)
    noisy = np.r_[GAPS + 0.01, GAPS - 0.01]
    assert folds.within(noisy) == (pytest.approx(0.0002), 5)
    assert folds.between(noisy)[0] == pytest.approx((0.00025 - 0.0002 / 2) * (1 / 4 + 1 / 5 - 1 / 10))


def test_a_recommendation_does_not_take_the_folds_samples_for_the_seeds_noise():
    twice = SeedFolds(np.tile(np.arange(5), 2), 5)
    assert twice.seed_noise(np.r_[GAPS + 0.01, GAPS - 0.01], None) == (pytest.approx(math.sqrt(0.0002 / 10)), 5)
    once = SeedFolds(np.arange(5), 5)
    for of_samples, expected in ((0.00001, 0.00004), (0.00009, 0.00005 / 4)):
        assert once.seed_noise(GAPS, SampleNoise(0, of_samples, 40)) == (pytest.approx(math.sqrt(expected)), 4)


def test_folds_that_happen_to_agree_leave_the_noise_of_their_samples():
    of_a_fold = SampleNoise.of_scores(np.array([[1.0, 1, -1, 0]]))  # the variance of their mean is 11 / 48
    noise = SampleNoise.of_folds([of_a_fold] * 3, [1, 1, 1])
    assert (noise.least_variance, noise.degrees) == (pytest.approx(11 / 48 / 3), 9)
    gap = difference(np.array([0.75, 0.5, 1]), np.array([0.5, 0.25, 0.75]), noise, SeedFolds(np.arange(3), 3))
    assert gap.high - gap.mean == pytest.approx(2.262157 * math.sqrt(11 / 144))


def test_a_share_gets_wilsons_interval_and_a_perfect_one_is_not_certain():
    right = np.arange(1000) < 900
    found = level(np.array([0.9]), SampleNoise.of_scores(right[None].astype(float)), None, 1000)
    wilson = stats.binomtest(900, 1000).proportion_ci(method="wilson")
    assert (found.low, found.high) == pytest.approx(tuple(wilson), abs=1e-4)
    perfect = level(np.ones(3), SampleNoise.of_scores(np.ones((3, 40)), np.arange(40) // 4), None, 40)
    assert (perfect.low, perfect.high) == pytest.approx((10 / (10 + 1.96**2), 1), abs=1e-4)


def test_a_configuration_on_two_folds_measures_their_difference_however_the_configurations_differ():
    rng = np.random.default_rng(0)
    offsets = np.array([-0.06, 0.0, 0.02, 0.04])
    configuration = np.repeat(np.arange(16), 2)
    fold = (configuration + np.tile([0, 1], 16)) % 4
    values = rng.uniform(0.3, 0.9, 16)[configuration] + offsets[fold] + rng.normal(0, 0.002, 32)
    assert fold_offsets(values, configuration, fold, 4) == pytest.approx(offsets, abs=0.005)


def test_levelling_keeps_a_collapse_and_finds_nothing_in_equal_folds():
    trials = pd.DataFrame({"seed": np.arange(30), "config_id": np.arange(30)})
    quality = pd.Series(np.random.default_rng(0).normal(0.8, 0.005, 30))
    quality[[3, 4]] = 0.2, np.nan
    accuracy = Metric("accuracy", fraction=True)
    uneven = quality + np.array([-0.1, 0, 0.1])[trials["seed"] % 3]
    assert levelled(uneven, trials, 3, accuracy).to_numpy() == pytest.approx(quality, abs=0.03, nan_ok=True)
    assert levelled(quality, trials, 3, accuracy).to_numpy() == pytest.approx(quality, abs=0.003, nan_ok=True)
    losses = levelled(quality.drop([3, 4]) * 2.0 ** (trials["seed"] % 3 - 1), trials, 3, Metric("loss"))
    assert losses.dropna().to_numpy() == pytest.approx(0.8, abs=0.03)


def simulated_choice(rng, count):
    """Return whether validation prefers the better setting, and whether its test interval covers its accuracy."""
    patient, ill, features = draw_patients(40, rng)
    whole = Split(features, ill[:, None], ill, list(map(str, features[:, 0])), list(map(str, patient)))
    split_of_row = stratified(ill, whole.subjects, {"val": 0.15, "test": 0.2}, 0)
    splits = {name: whole.take(np.flatnonzero(split_of_row == name)) for name in ("train", "val", "test")}
    folds = Folds(Dataset(Concepts(["sign"]), ["well", "ill"], splits), Data(folds=count))
    lead = 0.0
    on_test, truths = [], []
    for seed in range(5):
        train, val, test = map(folds.of_seed(seed).splits.get, ("train", "val", "test"))
        better, worse = (fit(train.inputs, train.labels, setting, rng) for setting in SETTINGS)
        lead += is_right(val, *better).mean() - is_right(val, *worse).mean()
        on_test.append(is_right(test, *better))
        truths.append(true_accuracy(*better))
    noise = SampleNoise.of_scores(np.array(on_test), np.array(test.subjects))
    seed_folds = SeedFolds(np.arange(5), count) if count > 1 else None
    accuracy = level(np.mean(on_test, 1), noise, seed_folds, len(test))
    return lead > 0, accuracy.low <= np.mean(truths) <= accuracy.high


def is_right(split, weights, bias):
    return ((split.inputs @ weights + bias > 0) == split.labels).astype(float)


def test_on_generated_patients_folds_choose_better_and_the_test_interval_covers_the_truth():
    (one_split, _), (by_folds, coverage) = (
        np.mean([simulated_choice(np.random.default_rng(simulation), count) for simulation in range(120)], 0)
        for count in (1, 5)
    )
    assert by_folds > one_split + 0.08
    assert coverage >= 0.9
