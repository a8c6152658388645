"""The analysis on responses whose answers are known."""

import numpy as np
import pandas as pd
import pytest
from families import FAMILIES, Family
from scipy import stats

from recem import Choice, Uniform
from recem.analysis import health
from recem.analysis.paired import difference, holm
from recem.analysis.sensitivity import analyse
from recem.records import pareto_front


def test_the_benchmarks_truths_are_the_closed_form_ones():
    assert FAMILIES["ishigami"].truth[1] == pytest.approx([0.557589, 0.442411, 0.243684, 0], abs=2e-3)
    assert FAMILIES["sobol_g"].truth[0][:2] == pytest.approx([0.716192, 0.179048], abs=2e-3)
    assert FAMILIES["switch"].truth[1] == pytest.approx(np.array([32, 2, 8, 0, 0]) / 37, abs=2e-3)


def test_the_noise_share_and_the_strongest_pair():
    family = FAMILIES["products"]
    found = analyse(*family.table(128, 2, 0.25, 0), family.space, margin=1e-9)
    assert found.noise_share == pytest.approx(0.25, abs=0.06)
    assert sum(found.shares.values()) == pytest.approx(1)
    assert found.pairs[0][:2] == ("x0", "x1")
    exact = analyse(*family.table(128, 1, 0, 0), family.space, margin=1e-9)
    assert [share for _, _, share in exact.pairs] == pytest.approx(np.array([4, 1]) / 9 / family.variance, abs=0.03)


def test_a_conditional_setting_takes_no_credit_from_its_parent():
    family = FAMILIES["switch"]
    found = analyse(*family.table(128, 1, 0, 0), family.space, margin=1e-9)
    assert found.noise_share is None
    assert [found.indices[f"x{i}"].first_order for i in range(3)] == pytest.approx(np.array([27, 1, 4]) / 37, abs=0.02)
    assert found.effects["x2"].size == pytest.approx(2, abs=0.1)  # where it is active


def bowl(noise, seed=0):
    """Within 0.005 of its best for x0 from 0.3 to 0.7."""
    family = Family(lambda u: 0.9 - 0.125 * (u[0] - 0.5) ** 2, 3)
    rows, values = family.table(64, 2, 0, 0)
    return analyse(rows, values + noise * np.random.default_rng(seed).standard_normal(128), family.space, margin=0.005)


def test_noise_never_widens_a_safe_range():
    found = [bowl(noise) for noise in (0.0005, 0.005, 0.02, 0.1)]
    assert found[0].effects["x0"].safe_range() == [pytest.approx([0.3, 0.7], abs=0.03)]
    for name in ("x0", "x1"):
        widths = [each.effects[name].safe.sum() for each in found]
        assert widths == sorted(widths, reverse=True)
    assert found[-1].verdict == "inconclusive"
    assert found[-1].needed > 64


@pytest.mark.parametrize(("noise", "verdict"), [(0.001, "no_effect"), (0.03, "inconclusive"), (0, "no_effect")])
def test_no_effect_must_be_shown(noise, verdict):
    family = Family(lambda u: 0 * u[0], 4)
    values = 0.9 + noise * np.random.default_rng(0).standard_normal(128)
    assert analyse(family.table(64, 2, 0, 0)[0], values, family.space, margin=0.005).verdict == verdict


def test_a_small_grid_with_replicates_is_ranked():
    rows = pd.DataFrame({"kind": ["a", "b"] * 12, "depth": [1, 1, 2, 2] * 6})
    values = (rows["kind"] == "a") * 0.05 + np.random.default_rng(0).normal(0, 0.005, 24)
    found = analyse(rows, values.to_numpy(), {"kind": Choice("a", "b"), "depth": Choice(1, 2)}, margin=0.005)
    assert (found.verdict, found.effects["kind"].safe_range()) == ("ranked", ["a"])
    assert found.indices["kind"].total > 0.9


def test_an_optimum_at_the_edge_is_flagged():
    family = Family(lambda u: u[0] - (u[1] - 0.5) ** 2, 2)
    (check,) = health.of_edges(analyse(*family.table(32, 1, 0.01, 0), family.space, margin=0.005, minimize=False))
    assert not check.ok
    assert "for x0 (high end)." in check.text


def test_divergence_is_located():
    rows = pd.DataFrame(np.random.default_rng(0).random((100, 2)), columns=["lr", "other"])
    (check,) = health.of_divergence(rows, (rows["lr"] > 0.75).to_numpy(), dict.fromkeys(rows, Uniform(0.0, 1.0)))
    assert "lr is above 0.75: 100% there, 0% elsewhere" in check.text


def test_without_samples_a_difference_is_a_paired_t_test():
    gaps = np.array([0.5, 1.2, 0.1, 0.9])
    expected, found = stats.ttest_1samp(gaps, 0), difference(gaps)
    assert (found.p, found.low, found.high) == pytest.approx((expected.pvalue, *expected.confidence_interval()))
    assert np.isnan(difference(gaps[:1]).p)


@pytest.mark.parametrize(("seeds", "seed_noise"), [(5, 0.03), (2, 0.2)])
def test_intervals_cover_over_both_seeds_and_samples(seeds, seed_noise):
    normal = np.random.default_rng(0).normal
    worlds = normal(0, seed_noise, (300, seeds, 1)) + normal(0, 1, (300, 1, 200)) + normal(0, 0.5, (300, seeds, 200))
    found = [difference(world.mean(1), world) for world in worlds]
    assert 0.93 <= np.mean([gap.p > 0.05 for gap in found]) < 1
    assert all((gap.p > 0.05) == (gap.low < 0 < gap.high) for gap in found)


def test_seeds_that_happen_to_agree_do_not_hide_the_samples_noise():
    by_sample = np.array([[1.0, 0, 0, 0], [0, 1, 0, 0]])  # averaged over seeds: variance 1/12 among 4 samples
    found = difference(by_sample.mean(1), by_sample)
    assert found.high - found.mean == pytest.approx(3.1824 * (1 / 48) ** 0.5, abs=1e-4)


def test_holm():
    family = [difference(np.array([1.0, 2.0])) for _ in range(3)]
    for member, p in zip(family, (0.04, 0.01, 0.03), strict=True):
        member.p = p
    holm(family)
    assert [member.p_holm for member in family] == pytest.approx([0.06, 0.03, 0.06])


def test_pareto_front():
    gains = np.array([[1, 5], [2, 4], [2, 3], [3, 1], [0, 5], [3, 1]])
    assert pareto_front(gains).tolist() == [True, True, False, True, False, True]
