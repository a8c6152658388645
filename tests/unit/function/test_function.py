"""Studies of a user's training function, in this process."""

import json
import math
import random
import re
import sys
from functools import partial

import numpy as np
import optuna
import pandas as pd
import pyarrow.parquet as pq
import pytest
import torch
from functions import FEW, bowl, function_study, run_here
from optuna_dashboard._storage_url import get_storage

import recem
from recem import Choice, Claim, InputError, Log, Metric, Uniform


def test_a_function_gets_the_whole_product(tmp_path, cli):
    claims = [Claim("A rate of 0.01 beats the default", "known", "defaults", "test.accuracy")]
    study = function_study(compare={"known": {"lr": 0.01}}, claims=claims, explore=16, optimize=4, confirm=1)
    results = study.run(out=tmp_path, address="none")
    trials = results.trials
    assert trials["phase"].value_counts().to_dict() == {"explore": 32, "optimize": 4, "confirm": 15}
    assert (trials["test.accuracy"].notna() == (trials["phase"] == "confirm")).all()
    pd.testing.assert_frame_equal(
        pd.read_parquet(tmp_path / "trials").sort_values("trial_id", ignore_index=True), trials
    )
    assert results.summary == json.loads((tmp_path / "report/summary.json").read_text())
    assert results.summary["claims"][0]["verdict"] == "supported"
    assert results.recommendation.keys() == {"lr", "width"}
    assert results.recommendation["lr"] == pytest.approx(0.01, rel=0.6)
    assert results.indices.iloc[0][["metric", "setting"]].tolist() == ["val.accuracy", "lr"]
    assert results.indices["total"].tolist() == pytest.approx([1, 0], abs=0.05)
    curve = results.effects.query("setting == 'lr'")
    assert curve.loc[curve["mean"].idxmax(), "value"] == pytest.approx(0.01, rel=0.3)
    assert len(results.curves) == len(results.epochs) == 4 * len(trials)
    assert results.figures["learning_curves"].axes[0].get_ylabel() == "loss"
    assert "depends most on learning rate" in results._repr_html_()
    for file in (tmp_path / "report").rglob("*.*"):
        if file.suffix in (".md", ".json", ".csv"):
            assert not re.search("concept|realign|intervention|backbone|images", file.read_text(), re.IGNORECASE), file

    assert json.loads(cli("status", tmp_path, "--json")[1])["done"] == 51
    assert "holds no model" in cli("export", tmp_path, "--to", tmp_path / "model")[2]


def test_every_fate_is_a_row(tmp_path):
    def train(config, trial):
        if config["fate"] == "raise":
            raise KeyError("no such layer")
        if config["fate"] == "exit":
            sys.exit(3)
        trial.report(0, loss=math.nan if config["fate"] == "curve" else 1)
        return {"val.loss": {"nan": math.nan, "inf": math.inf}.get(config["fate"], 1), "other": math.nan}

    expected = {"fine": "complete", "raise": "failed", "exit": "failed"} | dict.fromkeys(
        ["nan", "inf", "curve"], "diverged"
    )
    study = recem.Study("fates", train=train, compare={f: {"fate": f} for f in expected}, objective="val.loss", seeds=1)
    trials = run_here(study, tmp_path).set_index("fate")
    assert trials["status"].to_dict() == expected
    assert trials.at["raise", "error"].startswith("KeyError: 'no such layer' (in train")
    assert trials["val.loss"].count() == 1


@pytest.mark.parametrize(
    ("returned", "words"),
    [
        (0.9, "must return a dict"),
        (None, "must return a dict"),
        ({"accuracy": 0.9}, "the objective 'val.accuracy'; it returned 'accuracy'"),
        ({"val.accuracy": "0.9"}, "'0.9' for 'val.accuracy'"),
        ({"val.accuracy": np.ones((2, 2))}, "one number"),
        ({"val.accuracy": 1, 3: 1}, "name is text"),
    ],
)
def test_a_wrong_return_value_stops_the_first_trial_and_stores_nothing(tmp_path, returned, words):
    calls = []
    study = function_study(train=lambda config, trial: calls.append(config) or returned)
    with pytest.raises(InputError, match=re.escape(words)):
        run_here(study, tmp_path, **FEW)
    assert len(calls) == 1
    mended = function_study(train=lambda config, trial: {"accuracy": 1}, objective="accuracy")
    assert run_here(mended, tmp_path, **FEW)["status"].tolist() == ["complete"] * 3


def test_a_study_whose_trials_all_fail_goes_on_once_the_code_is_mended(tmp_path):
    with pytest.raises(recem.StudyFailed, match="all failed: ZeroDivisionError"):
        function_study(train=lambda config, trial: 1 / 0).run(out=tmp_path, address="none")
    assert recem.open_study(tmp_path).recommendation == {}
    trials = run_here(function_study(explore=2, optimize=0, confirm=0), tmp_path)
    assert trials["status"].tolist() == ["complete"] * 4


@pytest.mark.parametrize(
    ("changes", "keywords", "words"),
    [
        ({"defaults": {"lr": 0.1}}, {}, "defaults has no value for width"),
        ({"objective": "val.thing"}, {}, "Is a lower or a higher val.thing better"),
        ({"objective": "test_accuracy"}, {}, "made on validation"),
        ({"objective": "val.intervention_accuracy"}, {}, "needs an objective"),
        ({"train": lambda config: {}}, {}, "must take (config, trial)"),
        ({}, {"set": {"lr_": 1}}, "Did you mean 'lr'"),
        ({}, {"set": ["lr=fast"]}, "lr='fast' is not allowed"),
        ({}, {"dataset": "cub"}, "--dataset cannot be used"),
        ({}, {"workers_per_trial": 2}, "one process"),
        ({}, {"explor": 2}, "Did you mean 'explore'"),
        ({}, {"explore": 2.5}, "--explore takes"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(tmp_path, changes, keywords, words):
    with pytest.raises(InputError, match=re.escape(words)):
        function_study(**changes).run(out=tmp_path / "out", address="none", **keywords)
    assert not (tmp_path / "out").exists()


def test_settings_and_metrics_have_any_names_and_values(tmp_path):
    seen = []

    def train(config, trial):
        seen.append(config)
        good = config["hidden"] == (8, 8)
        return {"error": 1 - good, "seconds": np.float32(7), "depth": torch.tensor([2.0]), "stamp": 1}

    space = {
        "seed": Choice(1, 2),
        "hidden": Choice((8,), (8, 8), None),
        "activation": Choice(torch.nn.ReLU, torch.nn.Tanh),
        "share": Choice("sqrt", 0.5, 1),
        "depth": Uniform(1, 9),
        "dropout": Uniform(0, 1),
    }
    defaults = {"seed": 1, "hidden": None, "activation": torch.nn.ReLU, "share": 1, "depth": None, "dropout": 0}
    study = recem.Study("any", train=train, space=space, defaults=defaults, fixed={"sizes": [1]}, objective="error")
    results = study.run(out=tmp_path, address="none", explore=6, optimize=2, seeds=1, confirm=1)
    for name in ("seed", "hidden", "activation", "share"):
        assert {repr(config[name]) for config in seen} == set(map(repr, space[name].values))
    assert {type(config["depth"]) for config in seen} == {int, type(None)}
    assert any(0 < config["dropout"] < 1 for config in seen)
    assert defaults | {"sizes": [1]} in seen
    assert results.trials[["metric.seconds", "metric.depth"]].drop_duplicates().to_numpy().tolist() == [[7, 2]]
    assert set(results.trials["config.seed"]) == {1, 2}
    assert results.trials["error"].isna().all()
    assert results.recommendation | {"sizes": [1]} in seen
    assert recem.open_study(tmp_path).recommendation["hidden"] == (8, 8)


def test_flags_are_read_by_the_declared_types(tmp_path):
    seen = []
    study = function_study(train=partial(lambda log, config, trial: log.append(config) or {"val.accuracy": 1}, seen))
    trials = run_here(study, tmp_path, set=["lr=1e-3"], vary=["width=2..40"], **FEW)
    assert trials["lr"].tolist() == [0.001] * 3
    assert all(type(config["width"]) is int and 2 <= config["width"] <= 40 for config in seen)
    assert trials["width"].max() > 8


def test_a_metric_that_first_appears_late_gets_a_column_in_every_file(tmp_path):
    def train(config, trial):
        trial.report(0, loss=1, test_loss=2, **({"late": 3} if trial.final else {}))
        return {"val.accuracy": config["lr"], "test_f1": 0.5} | ({"extra": 4} if trial.final else {})

    trials = run_here(function_study(train=train), tmp_path, **FEW | {"confirm": 1, "confirm_seeds": 1})
    for table in ("trials", "epochs"):
        assert len({pq.read_schema(file) for file in (tmp_path / table).iterdir()}) == 1
    is_final = (trials["phase"] == "confirm").tolist()
    epochs = pd.read_parquet(tmp_path / "epochs").sort_values("trial_id")
    for column in (trials["extra"], trials["test_f1"], epochs["late"], epochs["test_loss"]):
        assert column.notna().tolist() == is_final


def test_only_optimize_trials_are_pruned_and_the_function_cannot_swallow_it(tmp_path):
    def train(config, trial):
        for epoch in range(8):
            try:
                trial.report(epoch, accuracy=config["lr"] * epoch, loss=config["lr"])
            except Exception:
                continue
        return {"val.accuracy": config["lr"]}

    trials = run_here(function_study(train=train), tmp_path, **FEW | {"optimize": 12}, prune=True)
    pruned = trials.query("status == 'pruned'")
    assert set(pruned["phase"]) == {"optimize"}
    assert pruned["epochs_run"].isin([2, 4]).all()
    # It goes by the objective, on which a high rate is good, and not by the loss.
    assert pruned["lr"].median() < trials.query("phase == 'optimize' and status == 'complete'")["lr"].median()


def test_global_generators_start_from_the_trials_seed(tmp_path):
    def train(config, trial):
        return {"val.accuracy": random.random(), "numpy": np.random.rand(), "torch": torch.rand(())}

    trials = run_here(function_study(train=train), tmp_path, **FEW)
    for row in trials.to_dict("records"):
        assert row["val.accuracy"] == random.Random(row["seed"]).random()
        assert row["numpy"] == np.random.RandomState(row["seed"]).rand()
        assert row["torch"] == torch.rand((), generator=torch.Generator().manual_seed(row["seed"])).item()


def test_a_deterministic_function_gets_its_better_setting_and_a_warning(tmp_path):
    study = function_study(train=lambda config, trial: {"val.loss": 1e-6 * config["lr"]}, objective="val.loss")
    results = study.run(out=tmp_path, address="none", explore=4, optimize=0, confirm=1)
    assert results.recommendation["lr"] < 0.001
    assert "Warning: Every seed gave the same validation loss" in str(results)
    assert results.summary["metrics"]["val.loss"]["margin"] < 1e-8


@pytest.mark.parametrize("default_fate", ["undefined", "failed"])
def test_defaults_without_a_score_do_not_win(tmp_path, default_fate):
    def train(config, trial):
        if config["lr"] == 0.5 and default_fate == "failed":
            raise MemoryError
        return {"val.steps": None if config["lr"] > 0.1 else 20}

    study = function_study(train=train, objective=Metric("val.steps", minimize=True, undefined=100))
    results = study.run(out=tmp_path, address="none", **FEW | {"explore": 4, "confirm": 1, "confirm_seeds": 2})
    assert results.recommendation["lr"] < 0.1
    assert f"{default_fate} with the defaults" in str(results)


def test_confirm_trials_do_not_reach_the_sampler(tmp_path):
    def suggestions(out, bonus):
        def train(config, trial):
            return {"val.accuracy": bowl(config, trial)["val.accuracy"] + bonus * trial.final}

        study = function_study(train=train)
        run_here(study, out, explore=12, seeds=1, optimize=0, confirm=2)
        return run_here(study, out, optimize=4).query("phase == 'optimize'")["lr"].tolist()

    assert suggestions(tmp_path / "high", 5) == suggestions(tmp_path / "low", -5)
    told = optuna.load_study(study_name="bowl", storage=get_storage(str(tmp_path / "low/optuna.log"))).trials
    assert {trial.user_attrs["phase"] for trial in told} == {"explore", "optimize"}


def test_a_dry_run_calls_nothing_and_times_by_the_stored_trials(tmp_path):
    study = function_study(space={"lr": Log(0.001, 1)})
    assert study.run(out=tmp_path / "out", address="none", dry_run=True)["seconds"] is None
    assert not (tmp_path / "out").exists()
    seconds = run_here(study, tmp_path, **FEW)["seconds"].mean()
    plan = study.run(out=tmp_path, address="none", dry_run=True, explore=13)
    assert (plan["trials_left"], plan["trial_seconds"]) == (10, pytest.approx(10 * seconds))


def test_one_configuration_that_fails_on_every_seed_does_not_end_the_study(tmp_path):
    def train(config, trial):
        return {"val.accuracy": 1 / (trial.seed >= 1_001_000)}

    trials = run_here(function_study(train=train), tmp_path, **FEW | {"explore": 2, "seeds": 5})
    assert trials["status"].tolist() == ["failed"] * 5 + ["complete"] * 5


def test_a_metric_that_is_never_defined_is_not_said_to_ignore_the_settings(tmp_path):
    objective = Metric("val.steps", minimize=True, undefined=100)
    study = function_study(train=lambda config, trial: {"val.steps": None}, objective=objective)
    run_here(study, tmp_path, **FEW | {"explore": 12})
    assert recem.open_study(tmp_path).summary["metrics"]["val.steps"]["verdict"] == "inconclusive"
