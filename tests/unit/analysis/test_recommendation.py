"""Finalists, requirements, and the recommendation."""

import json
import math
import shutil

import numpy as np
import pytest
from functions import function_study, run_here
from helpers import ROOT

import recem
from recem import InputError, Uniform
from recem.analysis.advice.finalists import finalists
from recem.analysis.confirmation.paired import Difference, seeds_to_resolve
from recem.analysis.confirmation.recommendation import _bet
from recem.api.workloads import findings_of, open_store
from recem.config.requirements import Requirement, checked_requirements, overlaid
from recem.store.history import Expectation
from recem.store.store import Store

SPACE = {name: Uniform(0.0, 1.0) for name in "abc"}
COUNTS = {"explore": 16, "optimize": 0}


def hills(config, trial):
    """From the defaults, a gains 9 points at 0.8, and b gains 1 at 0.7. Recall falls with a, and c does nothing."""
    noise = np.random.default_rng(trial.seed).normal(0, 0.001, 2)
    accuracy = 0.9 - 0.25 * (config["a"] - 0.8) ** 2 - 0.04 * (config["b"] - 0.7) ** 2
    return {"val.accuracy": accuracy + noise[0], "val.recall": 0.9 - 0.2 * config["a"] + noise[1]}


def study_of(train=hills, **changes):
    return function_study(**{"train": train, "space": SPACE, "defaults": dict.fromkeys(SPACE, 0.2)} | changes)


def findings_after(study, out, **keywords):
    run_here(study, out, **COUNTS | keywords)
    return findings_of(open_store(out))


def test_an_untried_optimum_is_confirmed_and_its_gain_explained(tmp_path):
    results = study_of().run(out=tmp_path, address="none", **COUNTS)
    assert results.recommendation == {"a": pytest.approx(0.8, abs=0.04), "b": pytest.approx(0.7, abs=0.12), "c": 0.2}
    found = results.summary["gain"]
    assert (found["shown"], found["mean"]) == (True, pytest.approx(0.1, abs=0.003))
    shares = {change["setting"]: change["share"] for change in found["changes"]}
    assert shares == pytest.approx({"a": 0.9, "b": 0.1}, abs=0.03)
    confirmation = Store.open(tmp_path).history.rounds[0]
    (smallest,) = [label for label, own in confirmation.expected.items() if own.origin == "smallest change"]
    assert list(confirmation.configurations[smallest]) == ["a"]
    page = (tmp_path / "report/report.md").read_text()
    assert "(the gain is confirmed)" in page
    assert "That has a cost: validation recall (val.recall) gets worse by 1" in page


def test_a_lucky_seed_does_not_make_a_finalist(tmp_path):
    def lucky(config, trial):
        noise = np.random.default_rng(trial.seed).normal(0, 0.01)
        return {"val.accuracy": 0.8 + 0.05 * config["a"] + noise + 0.14 * (config["a"] < 0.04 and trial.seed % 2)}

    findings = findings_after(study_of(lucky), tmp_path, explore=32, confirm=0)
    assert findings.searched["a"].iloc[0] < 0.04  # the best mean
    assert all(finalist.point["a"] > 0.6 for finalist in finalists(findings, 3)[:3])


def test_a_default_outside_its_range_is_not_taken_for_the_ranges_end(tmp_path):
    study = study_of(space=SPACE | {"a": Uniform(0.0, 0.8)}, defaults={"a": 3.0, "b": 0.2, "c": 0.2})
    found = finalists(findings_after(study, tmp_path, confirm=0), 3)
    assert all(finalist.point["a"] <= 0.8 and finalist.expected.gain is None for finalist in found)


def test_no_finalist_lies_where_training_fails(tmp_path):
    def cliff(config, trial):
        return {"val.accuracy": 0.8 + 0.1 * config["a"] if config["a"] < 0.7 else math.nan}

    findings = findings_after(study_of(cliff), tmp_path, explore=32, seeds=1, confirm=0)
    assert all(0.5 < finalist.point["a"] < 0.7 for finalist in finalists(findings, 3)[:3])


@pytest.mark.parametrize("rule", ["val.recall >= 0.8", "val.recall>=defaults-0.06"])
def test_a_requirement_holds_the_search_and_the_recommendation(tmp_path, rule):
    findings = findings_after(study_of(), tmp_path, require=rule, optimize=5)
    assert 0.44 < findings.recommended_point["a"] < 0.505  # either rule allows up to 0.5
    assert findings.trials.query("phase == 'optimize'")["a"].median() < 0.55


def test_a_new_requirement_opens_a_round_and_defaults_that_miss_it_are_not_kept(tmp_path):
    assert findings_after(study_of(), tmp_path).recommended_point["a"] > 0.7
    findings = findings_after(study_of(), tmp_path, require="val.recall >= 0.88")
    assert (findings.confirmation.round.number, findings.recommendation.reason) == (2, "reference breaks requirement")
    assert findings.recommended_point["a"] < 0.105


def test_a_requirement_that_nothing_meets_is_a_warning(tmp_path):
    results = study_of(require="val.recall >= 2").run(out=tmp_path, address="none", explore=2, optimize=0)
    assert results.summary["recommendation"]["label"] == "defaults"
    assert "Warning: no usable configuration meets the requirements" in str(results)


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        ("val.recall = 0.9", "A requirement reads"),
        ("val.recall >= 90%", "A requirement reads"),
        ("test.recall >= 0.9", "on test data"),
        ("val.recal >= 0.9", "Unknown metric in a requirement 'val.recal'"),
    ],
)
def test_a_bad_requirement_is_refused(tmp_path, rule, words):
    with pytest.raises(InputError, match=words):
        run_here(study_of(), tmp_path, require=rule)


def test_requirements_are_read_and_overlaid():
    assert Requirement.parse(" val loss <= Defaults + 1e-2") == Requirement("val loss", -1, 0.01, relative=True)
    flags = checked_requirements(["a>2", "b < -.5"])
    assert overlaid(["a >= 1", "c >= defaults"], flags) == ["a >= 2", "c >= defaults", "b <= -0.5"]
    assert overlaid(["a >= 1"], checked_requirements("None")) == []


def test_a_released_study_keeps_its_scores_and_does_not_buy_its_gain_with_concept_accuracy(tmp_path):
    """The archive has the reference study on WBCAtt that commit 3f0e39c published, with the summary that it gave."""
    shutil.unpack_archive(ROOT / "tests/released/version2-wbcatt.zip", tmp_path)
    findings = findings_of(open_store(tmp_path / "sensitivity-wbcatt"))
    found = findings.recommendation
    assert [breach.requirement.metric for breach in found.breaches["finalist 2"]] == ["val.concept_accuracy"]
    released = json.loads((tmp_path / "sensitivity-wbcatt/released-summary.json").read_text())
    assert found.label == released["recommendation"]["label"] == "defaults"
    assert findings.trials["phase"].value_counts().to_dict() == released["trials"]["done"]


@pytest.mark.parametrize(
    ("expected", "gain", "chance"),
    [
        (Expectation(origin="optimum", gain=1, deviation=1), 1.0, 0.921),  # 1 ± 0.707
        (Expectation(origin="optimum", gain=4, deviation=0.1), 1.6, 0.963),  # a deviation of 2 gives 1.6 ± 0.894
        (None, 1.0, 0.8045),  # 1 ± 1, with three degrees of freedom
    ],
)
def test_a_confirmed_gain_is_weighed_against_what_the_search_expected(expected, gain, chance):
    gap = Difference(mean=1, low=-2, high=4, p=0.4, seeds=4, over_samples=False, seed_deviation=2)
    bet = _bet(gap.mean, gap.seed_error, gap.seeds - 1, expected, least=0)
    assert (bet.gain, bet.chance) == pytest.approx((gain, chance), abs=1e-3)


def test_the_best_bet_is_recommended_although_its_gain_is_not_shown(tmp_path):
    def unsure(config, trial):
        luck = (-1) ** trial.seed * 0.06 * trial.final * (config["a"] > 0.5)
        return {"val.accuracy": 0.8 + 0.05 * config["a"] + luck}

    findings_after(study_of(unsure), tmp_path, confirm_seeds=4)
    results = recem.open_study(tmp_path)
    assert results.recommendation["a"] > 0.9
    assert not results.summary["gain"]["shown"]
    assert "(best bet: the gain is not certain)" in str(results)


def test_the_defaults_stand_where_they_are_best(tmp_path):
    findings = findings_after(study_of(defaults={"a": 0.8, "b": 0.7, "c": 0.2}), tmp_path)
    assert findings.recommended == "defaults"


@pytest.mark.parametrize(("noise", "seeds"), [(0.0001, 5), (0.03, 10)])
def test_confirmation_seeds_follow_the_noise(tmp_path, noise, seeds):
    def noisy(config, trial):
        return {"val.accuracy": 0.8 + 0.02 * config["a"] + np.random.default_rng(trial.seed).normal(0, noise)}

    assert findings_after(study_of(noisy), tmp_path / "a", confirm=1).confirmation.round.seeds == seeds
    assert findings_after(study_of(noisy), tmp_path / "b", confirm=1, confirm_seeds=2).confirmation.round.seeds == 2


def test_the_seeds_that_resolve_a_difference():
    assert seeds_to_resolve(1, seed_deviation=1) == 7  # t is 2.571 on 6 seeds, whose root is 2.449; and 2.447 on 7
    assert seeds_to_resolve(1, seed_deviation=1, sample_error=0.5) == 100  # 1.984² / (1 - 0.98²) is 99.4
    assert seeds_to_resolve(1, seed_deviation=0.01, sample_error=0.52) is None
