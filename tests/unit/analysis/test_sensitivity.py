"""The analysis on responses whose answers are known."""

import numpy as np
import pandas as pd
import pytest
from families import FAMILIES, Family
from scipy import stats

from recem import Choice
from recem.analysis.confirmation.paired import SampleNoise, difference, holm
from recem.analysis.health import checks
from recem.analysis.metrics.criterion import Criterion
from recem.analysis.sensitivity.ranking import analyse
from recem.analysis.surrogate.warp import Warp
from recem.records import pareto_front

ANY_EFFECT = Criterion(margin=1e-9)
HALF_A_POINT = Criterion(margin=0.005)


def test_the_benchmarks_truths_are_the_closed_form_ones():
    assert FAMILIES["ishigami"].truth[1] == pytest.approx([0.557589, 0.442411, 0.243684, 0], abs=2e-3)
    assert FAMILIES["sobol_g"].truth[0][:2] == pytest.approx([0.716192, 0.179048], abs=2e-3)
    assert FAMILIES["switch"].truth[1] == pytest.approx(np.array([32, 2, 8, 0, 0]) / 37, abs=2e-3)


def test_the_noise_share_and_the_strongest_pair():
    family = FAMILIES["products"]
    found = analyse(*family.table(128, 2, 0.25, 0), family.space, ANY_EFFECT)
    assert found.noise_share == pytest.approx(0.25, abs=0.06)
    assert sum(found.shares.values()) == pytest.approx(1)
    assert found.pairs[0][:2] == ("x0", "x1")
    exact = analyse(*family.table(128, 1, 0, 0), family.space, ANY_EFFECT)
    assert [share for _, _, share in exact.pairs] == pytest.approx(np.array([4, 1]) / 9 / family.variance, abs=0.03)


def test_a_conditional_setting_takes_no_credit_from_its_parent():
    family = FAMILIES["switch"]
    found = analyse(*family.table(128, 1, 0, 0), family.space, ANY_EFFECT)
    assert found.noise_share is None
    assert [found.indices[f"x{i}"].first_order for i in range(3)] == pytest.approx(np.array([27, 1, 4]) / 37, abs=0.02)
    assert found.effects["x2"].size == pytest.approx(2, abs=0.1)  # where it is active


def bowl(noise, criterion=HALF_A_POINT):
    """Within 0.005 of its best for x0 from 0.3 to 0.7."""
    family = Family(lambda u: 0.9 - 0.125 * (u[0] - 0.5) ** 2, 3)
    rows, values = family.table(64, 2, 0, 0)
    return analyse(rows, values + noise * np.random.default_rng(0).standard_normal(128), family.space, criterion)


def test_noise_never_widens_a_safe_range():
    found = [bowl(noise) for noise in (0.0005, 0.005, 0.02, 0.1)]
    assert found[0].effects["x0"].safe_range() == [pytest.approx([0.3, 0.7], abs=0.03)]
    for name in ("x0", "x1"):
        widths = [each.effects[name].safe.sum() for each in found]
        assert widths == sorted(widths, reverse=True)
    assert found[-1].verdict == "inconclusive"
    assert found[-1].needed is None  # it would take over 200,000 trials
    assert bowl(0.05).needed > 64


@pytest.mark.parametrize(("noise", "verdict"), [(0.001, "no_effect"), (0.03, "inconclusive"), (0, "no_effect")])
def test_no_effect_must_be_shown(noise, verdict):
    family = Family(lambda u: 0 * u[0], 4)
    values = 0.9 + noise * np.random.default_rng(0).standard_normal(128)
    assert analyse(family.table(64, 2, 0, 0)[0], values, family.space, HALF_A_POINT).verdict == verdict


def test_a_small_grid_with_replicates_is_ranked():
    rows = pd.DataFrame({"kind": ["a", "b"] * 12, "depth": [1, 1, 2, 2] * 6})
    values = (rows["kind"] == "a") * 0.05 + np.random.default_rng(0).normal(0, 0.005, 24)
    found = analyse(rows, values.to_numpy(), {"kind": Choice("a", "b"), "depth": Choice(1, 2)}, HALF_A_POINT)
    assert (found.verdict, found.effects["kind"].safe_range()) == ("ranked", ["a"])
    assert found.indices["kind"].total > 0.9


def test_a_small_validation_sample_widens_the_bands_and_narrows_the_safe_range():
    exact = bowl(0.0005).effects["x0"]
    sampled = bowl(0.0005, Criterion(margin=0.005, sample_noise=0.5 / 100)).effects["x0"]
    # The ends lie 0.03 below the middle, a difference whose deviation on 100 samples is 0.012.
    assert np.mean(sampled.high - sampled.low) > 5 * np.mean(exact.high - exact.low)
    assert sampled.safe.sum() < exact.safe.sum()


@pytest.mark.parametrize("seed", range(3))
def test_a_setting_without_a_shown_effect_gets_no_sliver_of_a_range(seed):
    family = Family(lambda u: u[0], 5)
    found = analyse(*family.table(32, 1, 0.1, seed), family.space, Criterion(margin=0.02))
    shares = [found.effects[f"x{i}"].safe.mean() for i in range(1, 5)]
    assert all(share == 0 or share >= 1 / 3 for share in shares)


@pytest.mark.parametrize(
    ("slope", "standing", "words"),
    [
        (lambda x: x, (False, False), "for x0 (high end)."),
        (lambda x: 0 * x, (False, True), "undecided whether acc still improves beyond the range of x0"),
        (lambda x: -((x - 0.5) ** 2), (True, False), "No setting's range ends"),
    ],
)
def test_the_edge_check(slope, standing, words):
    family = Family(lambda u: slope(u[0]) - (u[1] - 0.5) ** 2, 2)
    (check,) = checks.of_edges("acc", analyse(*family.table(32, 1, 0.03, 0), family.space, Criterion(margin=0.002)))
    assert (check.ok, check.undecided) == standing
    assert words in check.text


def test_the_warp_and_its_inverse():
    warp = Warp(centres=np.array([0.0]), widths=np.array([1.0]), heights=np.array([2.0]), low=-3, high=3)
    values = np.array([0.0, 0.75])
    assert warp(values) == pytest.approx([0, 0.75 + 2 * np.log(2)])  # arcsinh(0.75) is log 2
    assert warp.slope(values) == pytest.approx([3, 2.6])
    mean, variance = warp.moments(warp(values), np.array(1e-4))
    assert mean == pytest.approx(values, abs=1e-3)
    assert variance == pytest.approx(1e-4 / np.array([3, 2.6]) ** 2, rel=0.05)


def test_without_samples_a_difference_is_a_paired_t_test():
    gaps = np.array([0.5, 1.2, 0.1, 0.9])
    expected, found = stats.ttest_1samp(gaps, 0), difference(gaps, np.zeros(4))
    assert (found.p, found.low, found.high) == pytest.approx((expected.pvalue, *expected.confidence_interval()))
    assert np.isnan(difference(gaps[:1], np.zeros(1)).p)


@pytest.mark.parametrize(("seeds", "seed_noise"), [(5, 0.03), (2, 0.2)])
def test_intervals_cover_over_both_seeds_and_samples(seeds, seed_noise):
    normal = np.random.default_rng(0).normal
    worlds = normal(0, seed_noise, (300, seeds, 1)) + normal(0, 1, (300, 1, 200)) + normal(0, 0.5, (300, seeds, 200))
    found = [difference(world.mean(1), np.zeros(seeds), SampleNoise.of_scores(world)) for world in worlds]
    assert 0.93 <= np.mean([gap.p > 0.05 for gap in found]) < 1
    assert all((gap.p > 0.05) == (gap.low < 0 < gap.high) for gap in found)


def test_seeds_that_happen_to_agree_do_not_hide_the_samples_noise():
    by_sample = np.array([[1.0, 0, 0, 0], [0, 1, 0, 0]])  # averaged over seeds: variance 1/12 among 4 samples
    found = difference(by_sample.mean(1), np.zeros(2), SampleNoise.of_scores(by_sample))
    assert found.high - found.mean == pytest.approx(3.1824 * (1 / 48) ** 0.5, abs=1e-4)


def test_holm():
    family = [difference(np.array([1.0, 2.0]), np.zeros(2)) for _ in range(3)]
    for member, p in zip(family, (0.04, 0.01, 0.03), strict=True):
        member.p = p
    holm(family)
    assert [member.p_holm for member in family] == pytest.approx([0.06, 0.03, 0.06])


def test_pareto_front():
    gains = np.array([[1, 5], [2, 4], [2, 3], [3, 1], [0, 5], [3, 1]])
    assert pareto_front(gains).tolist() == [True, True, False, True, False, True]
