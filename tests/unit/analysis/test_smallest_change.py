"""The answer changes only what brings a gain, and says what that serves and costs."""

import math
import random
import re
from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from functions import run_here

import recem
from recem import Choice, Log, Study, Uniform
from recem.analysis.advice.prospects import Prospects
from recem.analysis.advice.simplification import justified
from recem.analysis.confirmation.cost import is_clearly_cheaper
from recem.analysis.metrics.noise import observe
from recem.analysis.surrogate.factors import Factor, encode
from recem.analysis.surrogate.fit import SmoothFit
from recem.analysis.surrogate.predictor import SearchSpace
from recem.api.workloads import findings_of, open_store
from recem.store.store import Store
from recem.workloads import facts


def recommended(study, out, **keywords):
    run_here(study, out, **keywords)
    return recem.open_study(out).recommendation


def two_optimizers(config, trial):
    if config["optimizer"] == "adam":
        score = 0.92 - 0.02 * math.log10(config["lr"] / 0.003) ** 2
    else:
        score = 0.87 - 0.02 * math.log10(config["lr"] / 0.03) ** 2 - 0.05 * (config["momentum"] - 0.8) ** 2
    return {"val.accuracy": score + random.Random(f"{trial.seed} {config}").gauss(0, 0.005)}


@pytest.mark.parametrize("seed", range(3))
def test_unread_settings_keep_their_defaults_and_the_rest_is_round_and_confirmed_as_it_is(tmp_path, seed):
    space = {"optimizer": Choice("sgd", "adam"), "lr": Log(1e-4, 0.1), "momentum": Uniform(0.0, 0.99)}
    space["log_every"] = Choice(10, 50, 100)
    defaults = {"optimizer": "adam", "lr": 0.0003, "momentum": 0.9, "log_every": 50}
    study = Study("unused", train=two_optimizers, space=space, defaults=defaults, objective="val.accuracy")
    found = recommended(study, tmp_path, explore=24, optimize=8, seed=seed)
    assert found == defaults | {"lr": pytest.approx(0.003, rel=0.5)}
    assert found["lr"] == float(f"{found['lr']:.2g}")
    confirmed = Store.open(tmp_path).trials().query("phase == 'confirm'")
    assert found in confirmed[list(space)].to_dict("records")


def test_a_sparse_fit_tells_a_real_setting_from_an_idle_one_and_keeps_its_prior_where_trials_say_nothing():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"real": rng.random(30), "idle": rng.random(30), "never active": math.nan})
    factors = [Factor.of(name, Uniform(0.0, 1.0)) for name in table]
    data = observe(table, encode(factors, table), rng.normal(table["real"], 0.1), seeds=None)
    real, idle, unknown = SmoothFit(factors, data, rng, sparse=True).inclusion
    assert real == 1
    assert idle < 0.4
    assert unknown == pytest.approx(0.5, abs=0.2)
    assert SmoothFit(factors, data, rng, brief=True).inclusion.tolist() == [1, 1, 1]


def test_tuning_keeps_a_change_only_if_its_setting_probably_has_an_effect(tmp_path):
    def train(config, trial):
        score = 0.8 + 0.06 * config["a"] + 0.04 * config["b"]
        return {"val.accuracy": score + random.Random(f"{config}").gauss(0, 0.003)}

    space = {name: Uniform(0.0, 1.0) for name in "abcd"}
    study = Study("idle", train=train, space=space, defaults=dict.fromkeys(space, 0.2), objective="val.accuracy")
    run_here(study, tmp_path, goal="tune", explore=18, optimize=0, confirm=0)
    searched = SearchSpace(findings_of(open_store(tmp_path)))
    prospects = Prospects(searched, searched.predictor("val.accuracy", brief=False))
    assert prospects.objective.inclusion.round().tolist() == [1, 1, 0, 0]
    corner = searched.levels_of([dict.fromkeys(space, 0.9)])[0]
    assert list(searched.point_of(justified(prospects, corner))) == ["a", "b"]
    prospects.objective.inclusion[1] = 0.5
    assert list(searched.point_of(justified(prospects, corner))) == ["a"]


def test_a_flat_response_is_seldom_changed(tmp_path):
    def train(user, config, trial):
        noise = np.random.default_rng([user, trial.seed, int(1e9 * config["a"])]).normal(0, 0.01)
        return {"val.accuracy": 0.8 + noise}

    space = {name: Uniform(0, 1) for name in "abcd"}
    defaults = dict.fromkeys(space, 0.5)
    changed = 0
    for user in range(12):
        study = Study("flat", train=partial(train, user), space=space, defaults=defaults, objective="val.accuracy")
        changed += recommended(study, tmp_path / str(user), explore=16, optimize=0, seed=user) != defaults
    assert changed <= 1


@pytest.mark.parametrize("default_trees", [200, 5])
def test_time_is_not_spent_for_nothing_and_the_answer_states_it(tmp_path, monkeypatch, default_trees):
    """Each tree takes a second by the trial's clock. Past a few dozen they gain nothing."""

    def train(config, trial):
        clock = SimpleNamespace(monotonic=partial(lambda trees: recem_time() + trees, config["trees"]))
        monkeypatch.setattr(facts, "time", clock)
        score = 0.9 - 0.02 * math.log10(config["lr"] / 0.1) ** 2 - 0.1 / config["trees"]
        return {"val.accuracy": score + random.Random(f"{trial.seed} {config}").gauss(0, 0.003)}

    recem_time = facts.time.monotonic
    space = {"lr": Log(0.003, 1), "trees": Log(5, 2000)}
    defaults = {"lr": 0.01, "trees": default_trees}
    study = Study("forest", train=train, space=space, defaults=defaults, objective="val.accuracy")
    found = recommended(study, tmp_path, explore=24, optimize=4)
    assert found["lr"] == pytest.approx(0.1, rel=0.6)
    assert 15 <= found["trees"] <= 200
    words = "about as long as" if found["trees"] == default_trees else "times as long as"
    assert f"{words} with the defaults" in str(recem.open_study(tmp_path))


@pytest.mark.parametrize(
    ("ours", "theirs", "is_cheaper"),
    [([10, 11, 10], [30, 31, 29], True), ([10, 11, 10], [12, 13, 12], False), ([1, 10, 25], [9, 30, 80], False)],
)
def test_only_a_large_and_steady_lead_in_time_counts(ours, theirs, is_cheaper):
    trials = [pd.DataFrame({"seconds": seconds, "hardware": "cpu"}) for seconds in (ours, theirs)]
    assert is_clearly_cheaper(*trials) == is_cheaper


def test_the_first_screen_says_what_matters_and_which_change_serves_a_requirement(tmp_path):
    def train(config, trial):
        noise = np.random.default_rng(trial.seed).normal(0, 0.001, 2)
        recall = 0.9 - 0.1 * config["depth"] + 0.2 * config["weight"]
        return {"val.accuracy": 0.8 + 0.1 * config["depth"] + noise[0], "val.recall": recall + noise[1]}

    space = {name: Uniform(0.0, 1.0) for name in ("depth", "weight", "idle")}
    fields = {"defaults": dict.fromkeys(space, 0.1), "objective": "val.accuracy", "require": "val.recall >= 0.9"}
    results = Study("both", train=train, space=space, **fields).run(
        out=tmp_path, address="none", explore=16, optimize=0
    )
    assert results.recommendation["idle"] == 0.1
    first_screen = (tmp_path / "report/report.md").read_text().partition("\n## Findings")[0]
    for text in (str(results), results._repr_html_().replace("&gt;", ">"), first_screen.replace("\\", "")):
        assert "depends most on depth" in text
        assert "0.9 by the change to weight" in text
        assert "A trial takes under a second" in text


def paid_in_recall(config, trial):
    """The search sees a cost of 2 points of recall for all of x. On the confirmation's seeds it is 4 points."""
    noise = np.random.default_rng([trial.seed, int(1000 * config["x"])]).normal(0, [0.001, 0.006])
    cost = 0.04 if trial.seed in range(1000, 1008) else 0.02
    return {"val.accuracy": 0.8 + 0.05 * config["x"] + noise[0], "val.recall": 0.9 - cost * config["x"] + noise[1]}


def near_a_bound(out, allowed):
    space = {"x": Uniform(0.0, 1.0), "idle": Uniform(0.0, 1.0)}
    fields = {"objective": "val.accuracy", "require": f"val.recall >= defaults - {allowed}"}
    study = Study("bound", train=paid_in_recall, space=space, defaults={"x": 0.0, "idle": 0.5}, **fields)
    run_here(study, out, explore=32, optimize=0, confirm_seeds=8)
    return recem.open_study(out), Store.open(out).history.rounds[-1]


def test_a_smaller_step_is_recommended_when_the_optimum_narrowly_misses_a_requirement(tmp_path):
    results, confirmed = near_a_bound(tmp_path, allowed=0.023)
    optimum = confirmed.configurations["finalist 1"]["x"]
    assert results.recommendation == {"x": pytest.approx(optimum / 2, abs=0.12), "idle": 0.5}
    assert re.search(r"finalist \d scores [\d.]+ points better than the defaults, but misses val.recall", str(results))


def test_no_place_goes_to_a_smaller_step_when_the_bound_is_far(tmp_path):
    results, confirmed = near_a_bound(tmp_path, allowed=0.1)
    assert results.recommendation["x"] > 0.9
    assert "safer" not in [expected.origin for expected in confirmed.expected.values()]


def test_a_value_that_is_harmless_on_average_is_not_safe_if_it_harms_the_recommendation(analyze):
    """Only the large model with the low rate scores well, and only without dropout."""
    cells = pd.MultiIndex.from_product([range(1, 6), range(1, 6), [0.0, 0.25, 0.5]], names=["size", "rate", "dropout"])
    table = cells.to_frame(index=False)
    is_best = (table["size"] == 5) & (table["rate"] == 1)
    table["accuracy"] = 0.7 + 0.01 * (table["size"] - table["rate"]) + is_best * (0.05 - 0.08 * table["dropout"])
    summary = analyze(table, "--metric", "accuracy", "--params", "size,rate,dropout", index=False)
    dropout = summary["metrics"]["accuracy"]["effects"]["dropout"]
    assert dropout["size"] < 0.005
    assert dropout["best"] == 0
    assert 0.5 not in dropout["safe_range"]
