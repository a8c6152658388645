"""Trials that diverge, fail or collapse."""

import numpy as np
import pandas as pd
import pytest
from helpers import random_search
from stores import fill, scored, settings_of

import recem
from recem.analysis.failures.collapse import collapsed
from recem.analysis.metrics.criterion import Criterion
from recem.records import Outcome

GOOD = np.linspace(0.85, 0.9, 30)


@pytest.mark.parametrize(
    ("values", "count"),
    [
        (np.r_[GOOD, 0.1], 1),
        (np.r_[GOOD, [0.1] * 60], 60),
        (np.r_[GOOD, 0.8], 0),  # far from the rest, but training worked
        (0.9 - 0.8 * np.linspace(0, 1, 60) ** 4, 0),  # a long tail without a gap
        (-np.geomspace(1e-6, 5, 80), 0),  # an adaptive search, closing in on its optimum
    ],
)
def test_which_runs_have_collapsed(values, count):
    assert collapsed(values, Criterion(0.005)).sum() == count


def test_one_run_that_blew_up_is_named_and_erases_no_ranking():
    table = random_search(48)
    # The two terms have variances of 0.05² 64/45 and 0.15²/48: 88% and 12%.
    loss = 0.3 + 0.05 * (np.log10(table["lr"]) + 3) ** 2 + 0.15 * table["dropout"]
    loss[6] = 40_000
    results = recem.analyze(table.assign(val_loss=loss), "val_loss", "lr,dropout", log="lr")
    assert results.indices["total"].tolist() == pytest.approx([0.88, 0.12], abs=0.04)
    assert results.summary["metrics"]["val_loss"]["failures"]["left_out"] == [7]
    assert "(row 7)" in str(results)


def with_cliff(score):
    """The accuracy rises with the rate, up to a cliff at 0.01."""
    table = random_search(96)
    accuracy = 0.9 + 0.01 * np.log10(table["lr"]) - 0.12 * table["dropout"]
    return table.assign(acc=accuracy.mask(table["lr"] > 0.01, score))


@pytest.mark.parametrize("score", [0.1, np.nan, np.inf])
def test_no_value_is_best_or_safe_where_training_fails(score):
    results = recem.analyze(with_cliff(score), "acc", "lr,dropout", log="lr")
    found = results.summary["metrics"]["acc"]
    ((_, highest),) = found["effects"]["lr"]["safe_range"]
    assert 0.004 < found["effects"]["lr"]["best"] <= highest <= 0.01
    assert not found["effects"]["lr"]["edge"]
    assert found["failures"]["works"] == {"lr": [[pytest.approx(1e-5, rel=0.2), pytest.approx(0.009, rel=0.2)]]}
    # Among the runs that work, dropout moves the accuracy twice as far as the rate does.
    assert found["working"]["parameters"]["dropout"]["total"] == pytest.approx(0.8, abs=0.06)
    assert results.recommendation["dropout"] < 0.03
    if score == 0.1:
        assert found["parameters"]["lr"]["total"] > 0.95


def test_a_category_that_fails_is_not_safe_although_its_survivors_are_best():
    table = random_search(72).assign(optimizer=["adam", "sgd", "lion"] * 24)
    is_lion = table["optimizer"] == "lion"
    table["acc"] = (table["acc"] + 0.03 * is_lion).mask(is_lion & (table.index % 4 > 0))
    found = recem.analyze(table, "acc", "lr,optimizer", log="lr").summary["metrics"]["acc"]
    assert found["effects"]["optimizer"]["safe_range"] == ["adam", "sgd"]
    assert found["effects"]["optimizer"]["best"] != "lion"


def test_a_value_that_needs_a_low_rate_is_safe_only_among_the_runs_that_work():
    table = random_search(96).assign(momentum=[0.0, 0.9] * 48)
    table["acc"] = np.where(table["lr"] > np.where(table["momentum"], 0.001, 0.03), 0.1, 0.9 - 0.1 * table["dropout"])
    found = recem.analyze(table, "acc", "lr,dropout,momentum", log="lr").summary["metrics"]["acc"]
    assert found["working"]["effects"]["momentum"]["safe_range"] == [0.0, 0.9]
    assert found["effects"]["momentum"]["safe_range"] == [0.0]


def test_failures_by_accident_restrict_nothing():
    table = random_search(64)
    table["acc"] = table["acc"].mask(table.index % 8 == 0)
    found = recem.analyze(table, "acc", "lr,dropout", log="lr").summary["metrics"]["acc"]
    assert (len(found["failures"]["lost"]), found["failures"]["works"], found["verdict"]) == (8, {}, "ranked")


@pytest.mark.parametrize("status", ["diverged", "failed"])
def test_a_studys_lost_trials_bound_its_safe_range(tmp_path, status):
    rising = scored(lambda settings, split: 0.02 * np.log10(settings.loss.mixup))

    def outcome(spec):
        return Outcome(status, "too high") if settings_of(spec).loss.mixup > 0.3 else rising(spec)

    store = fill(tmp_path, outcome, counts={"explore": 24, "optimize": 0, "confirm": 0})
    found = recem.open_study(tmp_path).summary["metrics"]["val.intervention_accuracy"]
    assert 0.15 < np.max(found["effects"]["loss.mixup"]["safe_range"]) <= 0.3
    assert found["failures"]["lost"] == store.trials().query("status != 'complete'")["trial_id"].tolist()


@pytest.mark.parametrize(("roughness", "ok"), [(0, True), (0.4, False)])
def test_the_health_check_doubts_a_ranking_that_rests_on_a_few_rough_runs(roughness, ok):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.random((64, 2)), columns=["x", "y"])
    drop = 0.2 * (table["x"] * table["y"]) ** 3 * rng.lognormal(0, roughness, 64)
    health = recem.analyze(table.assign(acc=0.9 - drop), "acc", "x,y").summary["health"]
    (check,) = [check for check in health if check["name"] == "surrogate"]
    assert (check["ok"], "too few to average out its errors" in check["text"]) == (ok, not ok)
