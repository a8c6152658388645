"""Conditional settings."""

import numpy as np
import pytest
from functions import FEW, run_here

from recem import Choice, InputError, Log, Study, Uniform

SPACE = {
    "lr": Log(1e-4, 1),
    "optimizer": Choice("adam", "sgd"),
    "nesterov": Choice(False, True),
    "momentum": Uniform(0.0, 0.9),
}
DEFAULTS = {"lr": 0.1, "optimizer": "sgd", "nesterov": True, "momentum": 0.3}
WHEN = {"nesterov": {"optimizer": ["sgd"]}, "momentum": {"nesterov": True}}


def train(config, trial):
    loss = 1 + 0.05 * (np.log10(config["lr"]) + 2) ** 2 + np.random.default_rng(trial.seed).normal(0, 0.002)
    if config["optimizer"] == "sgd":
        loss += 0.6 - 0.5 * config["momentum"] * config["nesterov"]
    return {"val.loss": loss, "given_momentum": config["momentum"], "given_nesterov": float(config["nesterov"])}


def study_of(**changes):
    fields = {"train": train, "space": SPACE, "defaults": DEFAULTS, "when": WHEN, "objective": "val.loss"}
    return Study("conditional", **fields | changes)


def test_an_inactive_setting_is_null_keeps_its_default_and_is_judged_where_it_counts(tmp_path):
    results = study_of().run(out=tmp_path, address="none", explore=48, seeds=1, optimize=2, confirm=1)
    trials = results.trials
    assert (trials["nesterov"].isna() == (trials["optimizer"] == "adam")).all()
    assert (trials["momentum"].notna() == trials["nesterov"].eq(True)).all()
    assert (trials["given_momentum"] == trials["momentum"].fillna(0.3)).all()
    assert trials["given_nesterov"][trials["nesterov"].isna()].eq(1).all()
    assert results.recommendation == DEFAULTS | {"optimizer": "adam", "lr": pytest.approx(0.01, rel=1)}
    assert {change["setting"] for change in results.summary["gain"]["changes"]} == {"optimizer", "lr"}
    # Where it is active, momentum moves the loss by 0.5 * 0.9. Over all trials that would be a quarter as much.
    assert results.summary["metrics"]["val.loss"]["effects"]["momentum"]["size"] == pytest.approx(0.45, rel=0.15)


def test_inactive_values_make_no_separate_configuration(tmp_path):
    trials = run_here(study_of(), tmp_path, set={"lr": 0.1}, **FEW | {"explore": 16})
    assert trials.query("optimizer == 'adam'")["config_id"].nunique() == 1
    assert trials.query("optimizer == 'adam'")["seed"].nunique() == 8


def test_the_flag_says_the_same_and_a_study_resumes_only_under_its_conditions(tmp_path):
    run_here(study_of(when={}), tmp_path, when=["momentum:nesterov=true", "nesterov:optimizer=sgd"], **FEW)
    assert len(run_here(study_of(), tmp_path, **FEW | {"explore": 4})) == 4
    with pytest.raises(InputError, match="holds a different study: when was momentum:nesterov=true; nesterov"):
        run_here(study_of(when={}), tmp_path, **FEW)


def test_a_fixed_parent_takes_its_children_out_of_the_search(tmp_path):
    results = study_of().run(out=tmp_path, address="none", set={"optimizer": "adam"}, **FEW)
    assert results.recommendation.keys() == {"lr"}
    assert results.trials["momentum"].isna().all()


def test_a_condition_may_rest_on_a_whole_number_or_a_compared_setting(tmp_path):
    study = study_of(
        space={"depth": Uniform(1, 4), "momentum": Uniform(0.0, 0.9)},
        defaults=DEFAULTS | {"depth": 1},
        compare={"a": {"optimizer": "adam"}, "s": {"optimizer": "sgd"}},
        when={"momentum": {"depth": [3, 4], "optimizer": "sgd"}},
    )
    trials = run_here(study, tmp_path, explore=8, confirm_seeds=1)
    assert (trials["momentum"].notna() == ((trials["depth"] >= 3) & (trials["label"] == "s"))).all()
    assert trials["momentum"].notna().any()


@pytest.mark.parametrize(
    ("when", "message"),
    [
        ({"momentum": {"nesterov": [True]}, "nesterov": {"momentum": [0.3]}}, "cycle: momentum needs nesterov needs"),
        ({"momentum": {"momentum": [0.3]}}, "cycle"),
        ({"momentum": {"optimiser": ["sgd"]}}, "Did you mean 'optimizer'"),
        ({"moment": {"optimizer": ["sgd"]}}, "Did you mean 'momentum'"),
        ({"momentum": {"optimizer": ["SGD"]}}, "not among adam,sgd"),
        ({"momentum": {"optimizer": []}}, "lists no value"),
        ({"momentum": {"lr": [0.1]}}, "continuous"),
        ({"momentum": "sgd"}, "A condition is like"),
        (["momentum=sgd"], "SETTING:PARENT=A,B"),
    ],
)
def test_a_faulty_condition_is_refused(tmp_path, when, message):
    with pytest.raises(InputError, match=message):
        run_here(study_of(when=when), tmp_path, **FEW)


def test_a_concept_study_takes_no_conditions(cli, tmp_path):
    with pytest.raises(InputError, match="built in"):
        Study("concepts", when=WHEN)
    code, _, error = cli("run", "sensitivity", "--when", "train.lr:model.kind=cem", "--out", tmp_path)
    assert (code, "--when has no use" in error) == (2, True)
