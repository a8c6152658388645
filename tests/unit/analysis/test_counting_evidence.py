"""Seeds, samples and subjects count for as much as they are worth."""

import math
import random

import numpy as np
import pandas as pd
import pytest
from functions import run_here

import recem
from recem import Choice, Claim, InputError, Metric, Study, Uniform
from recem.analysis.confirmation.paired import SampleNoise, difference, effective_count

CLAIM = Claim("new beats old", better="new", worse="old", metric="test.accuracy")


def summary_of(study, out, **keywords):
    run_here(study, out, **keywords)
    return recem.open_study(out).summary


def seedless(right, by_sample=False, objective="val.accuracy"):
    """Of 60 samples, the old model gets the first 30 right, and the new one the first ``right``."""

    def train(config, trial):
        scores = np.arange(60) < config["right"]
        return dict.fromkeys(["val.accuracy", "test.accuracy"], scores if by_sample else scores.mean())

    compare = {"old": {"right": 30}, "new": {"right": right}}
    return Study("seedless", train=train, objective=objective, compare=compare, claims=[CLAIM])


def test_equal_scores_on_every_seed_confirm_nothing_but_the_better_is_recommended(tmp_path):
    summary = summary_of(seedless(50), tmp_path)
    assert (summary["recommendation"]["label"], summary["gain"]["shown"]) == ("new", False)
    assert (summary["claims"][0]["verdict"], summary["claims"][0]["difference"]["low"]) == ("undecided", None)
    assert "that is one measurement" in str(recem.open_study(tmp_path))


@pytest.mark.parametrize(("right", "verdict", "reach"), [(36, "undecided", 0.1789), (50, "supported", 0.1609)])
def test_declared_samples_give_the_interval(tmp_path, right, verdict, reach):
    """With 36: 2.001 times the root of (31 * 31 + 37 * 25) / 62³."""
    (claim,) = summary_of(seedless(right, objective=Metric("val.accuracy", samples=60)), tmp_path)["claims"]
    assert claim["verdict"] == verdict
    assert claim["difference"]["high"] - claim["difference"]["mean"] == pytest.approx(reach, abs=2e-3)


def test_one_score_per_sample_gives_a_paired_interval(tmp_path):
    """Six differences of 1 among 60 have a deviation of 0.3025, and 2.001 * 0.3025 / √60 is 0.0782."""
    summary = summary_of(seedless(36, by_sample=True), tmp_path)
    gap = summary["claims"][0]["difference"]
    assert (gap["mean"], gap["low"], gap["high"]) == pytest.approx((0.1, 0.0218, 0.1782), abs=1e-4)
    assert (summary["claims"][0]["verdict"], summary["gain"]["shown"]) == ("supported", True)
    assert set(recem.open_study(tmp_path).trials["val.accuracy"]) == {0.5, 0.6}


@pytest.mark.parametrize("samples", [20, 60, 400])
def test_seedless_models_on_coin_flips_decide_at_most_one_claim_in_twenty(samples):
    rng = np.random.default_rng(0)
    decided = {"by sample": 0, "by size": 0}
    for _ in range(600):
        ours, theirs = rng.integers(2, size=(2, samples)).astype(float)
        means = np.full(5, ours.mean()), np.full(5, theirs.mean())
        decided["by sample"] += difference(*means, SampleNoise.of_scores(np.tile(ours - theirs, (5, 1)))).p < 0.05
        decided["by size"] += difference(*means, SampleNoise.of_size([ours.mean(), theirs.mean()], samples, 1)).p < 0.05
        assert math.isnan(difference(*means).p)
    assert max(decided.values()) <= 600 * 0.05 + 2 * math.sqrt(600 * 0.05 * 0.95)


@pytest.mark.parametrize("sizes", [[40] * 12, [5, 5, 10, 10, 20, 20, 40, 40, 60, 70, 80, 120]])
def test_intervals_over_twelve_subjects_cover_the_truth(sizes):
    rng = np.random.default_rng(0)
    subjects = np.repeat(np.arange(12), sizes)
    covered = 0
    for _ in range(300):
        chances = rng.beta([[3], [2]], [[1], [2]], (2, 12))[:, None, subjects]  # with means of 0.75 and 0.5
        ours, theirs = (rng.random((2, 5, len(subjects))) < chances).astype(float)
        gap = difference(ours.mean(1), theirs.mean(1), SampleNoise.of_scores(ours - theirs, subjects))
        covered += gap.low <= 0.25 <= gap.high
    assert covered >= 0.9 * 300


def test_subjects_of_unequal_size_count_for_fewer():
    assert effective_count(np.array([0, 0, 1, 1])) == 2
    assert effective_count(np.array([0, 0, 0, 1])) == pytest.approx(16 / 10)


def test_copies_of_a_patients_row_add_no_evidence(tmp_path):
    rng = np.random.default_rng(0)
    concepts = rng.integers(2, size=(60, 3))
    patients = pd.DataFrame(concepts + rng.normal(0, 0.6, (60, 3))).add_prefix("feature_")
    patients[["fever", "cough", "rash"]] = concepts
    patients["label"] = np.where(concepts.sum(1) > 1, "ill", "well")
    patients["patient"] = [f"p{number}" for number in range(60)]
    patients["split"] = np.repeat(["train", "val", "test"], [36, 12, 12])
    fixed = {"data.subject": "patient", "realigner.kind": "none", "metrics.representation": "never"}
    compare = {"old": {"train.epochs": 1}, "new": {"train.epochs": 20}}
    found = []
    for copies in (1, 40):
        table = patients.loc[patients.index.repeat(np.where(patients["split"] == "train", 1, copies))].copy()
        table["feature_2"] += np.where(table["split"] == "train", 0, rng.normal(0, 1e-5, len(table)))
        table.to_csv(data := tmp_path / f"{copies}.csv", index=False)
        claims = [Claim("new beats old", "new", "old")]
        study = Study("patients", dataset="table", data=data, fixed=fixed, compare=compare, claims=claims, seeds=3)
        run_here(study, tmp_path / str(copies))
        findings = recem.open_study(tmp_path / str(copies))._findings
        gap = findings.confirmation.verdicts[0].difference
        found.append((gap.low, gap.high, findings.measure("val.task_accuracy").sample_noise))
    assert found[0][1] - found[0][0] > 0.1
    assert found[1] == pytest.approx(found[0], abs=0.005)


def test_a_surrogate_that_predicts_nothing_gives_no_shares(tmp_path):
    def rugged(config, trial):
        return {"val.accuracy": 0.8 + 0.05 * math.sin(997 * config["a"] + 613 * config["b"] + 389 * config["c"])}

    space = {name: Uniform(0, 1) for name in "abc"}
    study = Study("rugged", train=rugged, space=space, defaults=dict.fromkeys(space, 0.5), objective="val.accuracy")
    summary = summary_of(study, tmp_path, explore=32, optimize=0, seeds=1)
    assert summary["metrics"]["val.accuracy"]["fit_r2"] < 0
    assert [change["share"] for change in summary["gain"]["changes"]] == [None] * 3


def test_following_the_advice_settles_the_verdict_on_a_seedless_grid(tmp_path):
    def train(config, trial):
        return {"val.accuracy": random.Random(str(config)).uniform(0.7, 0.9)}

    space = {"kernel": Choice(*"abc"), "scaler": Choice(*"xyz"), "w": Choice(*"pqr")}
    defaults = {"kernel": "a", "scaler": "x", "w": "p"}
    study = Study("grid", train=train, space=space, defaults=defaults, objective="val.accuracy", optimize=0, confirm=0)
    found = summary_of(study, tmp_path, explore=24)["metrics"]["val.accuracy"]
    assert (found["verdict"], found["configurations_needed"], found.get("seeds_needed")) == ("inconclusive", 27, None)
    assert summary_of(study, tmp_path, explore=27)["metrics"]["val.accuracy"]["verdict"] == "ranked"


SPARSE = """
import recem

@recem.register_model("sparse_cem")
class SparseCEM(recem.CEM):
    defaults = {"custom.sparsity": 0.1}

    def losses(self, features, batch, progress):
        return super().losses(features, batch, progress) | {"sparse": self.head.weight.abs().mean()}
"""


def test_a_custom_setting_that_nothing_reads_stops_the_study(tmp_path):
    exec(SPARSE, {"__name__": "__main__"})
    fixed = {"model.kind": "sparse_cem", "realigner.kind": "none", "data.samples": 96, "train.epochs": 1}
    compare = {"none": {"custom.sparsity": 0.0}, "strong": {"custom.sparsity": 1000.0}}
    with pytest.raises(InputError, match=r"Nothing read custom\.sparsity.* 'sparse'"):
        run_here(Study("custom", fixed=fixed, compare=compare, seeds=2), tmp_path)
    assert not list((tmp_path / "trials").iterdir())
