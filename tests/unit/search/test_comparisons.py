"""Comparisons in which each model is tuned, and which can take further models."""

import json
import math
import sys

import numpy as np
import pandas as pd
import pytest
from functions import FEW, function_study, run_here
from helpers import TINY
from stores import fill, scored

from recem import Choice, InputError, Log, Study, Uniform
from recem.api.workloads import findings_of, open_store
from recem.report.text import methods
from recem.report.text.labels import Labels
from recem.store.migrations import upgraded

PAIR = {"old": {"model": "old"}, "new": {"model": "new"}}


def train(config, trial):
    """The defaults suit "new", and nothing else does. The others hardly care."""
    distance = np.log10(config["lr"] / 0.001) ** 2
    score = 0.92 - 0.5 * distance if config["model"] == "new" else 0.9 - 0.002 * distance
    return {"val.accuracy": score + np.random.default_rng(trial.seed).normal(0, 0.0005)}


def comparison(**fields):
    usual = {"train": train, "space": {"lr": Log(1e-5, 1)}, "defaults": {"lr": 0.001}, "compare": PAIR}
    return function_study(**usual | fields)


def tuned(out):
    return open_store(out).history.rounds[-1].configurations


def test_the_defaults_are_among_the_candidates_and_seeds_do_not_multiply_the_points(tmp_path):
    trials = run_here(comparison(), tmp_path, explore=5, seeds=3)
    assert tuned(tmp_path)["new"] == {"model": "new", "lr": 0.001}
    assert findings_of(open_store(tmp_path)).recommended == "new"
    sizes = trials.groupby(["label", "phase"]).size()
    assert sizes["old"].to_dict() == sizes["new"].to_dict() == {"explore": 5, "optimize": 8, "confirm": 3}
    assert trials.groupby("seed")["phase"].nunique().max() == 1


def test_a_lucky_seed_does_not_choose_the_point(tmp_path):
    def lucky(config, trial):
        return {"val.accuracy": config["lr"] + 9 * (config["lr"] == 0.2 and trial.seed % 2000 == 0)}

    study = comparison(train=lucky, space={"lr": Choice(0.1, 0.2, 0.3, 0.4)}, defaults={"lr": 0.1})
    trials = run_here(study, tmp_path, explore=4, seeds=1)
    assert trials.loc[trials["val.accuracy"].idxmax(), "lr"] == 0.2
    assert [point["lr"] for point in tuned(tmp_path).values()] == [0.4, 0.4]


def test_each_model_has_its_own_ranges_and_as_many_trials(tmp_path):
    compare = {"old": {"model": "old", "depth": Uniform(2, 9)}, "new": {"model": "new", "lr": Log(0.01, 0.1)}}
    study = comparison(compare=compare, defaults={"lr": 0.001, "depth": 1})
    results = study.run(out=tmp_path, address="none", budget="36trials")
    old, new = (results.trials.query(f"phase == 'explore' and label == '{label}'") for label in compare)
    assert len(old) == len(new) >= 6
    assert len(results.trials) <= 36
    assert old["depth"].between(2, 9).all()
    assert old["lr"].min() < 0.01
    assert new["lr"].between(0.01, 0.1).all()
    assert set(new["depth"]) == {1}
    assert "For new we searched learning rate (0.01 to 0.1, log scale)." in (tmp_path / "report/report.md").read_text()
    compare["new"]["lr"] = Log(0.01, 1)
    with pytest.raises(InputError, match="new's range of lr was"):
        run_here(comparison(compare=compare, defaults=study.defaults), tmp_path)


def test_a_stored_search_does_not_become_a_comparison(tmp_path):
    run_here(function_study(), tmp_path, **FEW)
    with pytest.raises(InputError, match="holds a search"):
        run_here(function_study(compare={"low": {"lr": Log(0.01, 0.1)}}), tmp_path)


def test_a_model_that_never_trains_leaves_the_others_their_answer(tmp_path):
    def one_fails(config, trial):
        return math.nan if config["model"] == "new" else train(config, trial)

    trials = run_here(comparison(train=one_fails), tmp_path, explore=2, seeds=2)
    assert not trials.duplicated(["config_id", "seed"]).any()
    assert findings_of(open_store(tmp_path)).recommended == "old"


def test_a_secret_in_a_models_own_range_is_hidden(tmp_path):
    keys = Choice("sk-" + "a1B2c3D4" * 4, "sk-" + "e5F6g7H8" * 4)
    study = comparison(compare=PAIR | {"new": {"model": "new", "api_key": keys}}, defaults={"lr": 0.1, "api_key": ""})
    run_here(study, tmp_path, explore=1, seeds=1)
    assert "a1B2c3D4" not in findings_of(open_store(tmp_path)).study.model_dump_json()


def test_a_concept_model_must_read_its_own_ranges(tmp_path):
    compare = {"CEM": {"model.kind": "cem"}, "RECEM": {"loss.mixup": Log(0.01, 1)}}
    flat = scored(lambda settings, split: 0)
    trials = fill(tmp_path / "a", flat, Study("pair", compare=compare, explore=2, seeds=1)).trials()
    assert trials.query("phase == 'explore'").groupby("label")["loss.mixup"].nunique().tolist() == [0, 2]
    compare["CEM"]["loss.mixup"] = Log(0.01, 1)
    with pytest.raises(InputError, match=r"loss\.mixup cannot be searched for model\.kind=cem"):
        fill(tmp_path / "b", flat, Study("pair", compare=compare))


@pytest.mark.parametrize("own", [{}, {"train.lr": Log(0.01, 0.1)}])
def test_the_methods_name_only_the_settings_that_a_model_reads(tmp_path, own):
    compare = {"CEM": {"model.kind": "cem"} | own, "RECEM": {"model.kind": "recem"}}
    space = {"train.lr": Log(0.001, 0.1), "loss.mixup": Log(0.01, 1)}
    study = Study("pair", compare=compare, space=space, explore=0, seeds=1)
    findings = findings_of(fill(tmp_path, scored(lambda settings, split: 0), study, counts={"explore": 2}))
    paragraph = methods.of_study(findings, Labels.of_studies(findings))
    assert f"For CEM we searched learning rate ({0.01 if own else 0.001} to 0.1, log scale). " in paragraph
    assert "For RECEM we searched learning rate (0.001 to 0.1, log scale) and mixup weight (0.01" in paragraph


def test_a_model_without_ranges_is_reported_beside_a_tuned_one(tmp_path):
    compare = {"old": {"model": "old"}, "new": {"model": "new", "lr": Log(0.01, 0.1)}}
    comparison(compare=compare, space={}).run(out=tmp_path, address="none", explore=2, seeds=1)
    assert "For old we searched nothing. For new" in (tmp_path / "report/report.md").read_text()


@pytest.mark.parametrize("explore", [0, 3])
def test_an_added_model_is_all_that_is_trained(tmp_path, explore):
    before = run_here(comparison(), tmp_path, explore=explore, seeds=2)
    three = comparison(compare={"third": {"model": "third"}} | PAIR)
    after = run_here(three, tmp_path, explore=explore, seeds=2)
    is_new = after["label"] == "third"
    pd.testing.assert_frame_equal(after[~is_new].reset_index(drop=True), before)
    assert after["seed"][is_new].tolist() == before["seed"][before["label"] == "old"].tolist()
    findings = findings_of(open_store(tmp_path))
    assert (findings.state, findings.confirmation.labels) == ("finished", ["old", "new", "third"])
    assert run_here(three, tmp_path).equals(after)
    with pytest.raises(InputError, match="the configuration 'third' was"):
        run_here(comparison(), tmp_path)


def test_an_added_value_must_fit_its_column(tmp_path):
    sizes = {"small": {"width": 4}, "large": {"width": 8}}
    run_here(function_study(space={}, compare=sizes), tmp_path, seeds=1)
    with pytest.raises(InputError, match="gives width another type"):
        run_here(function_study(space={}, compare=sizes | {"half": {"width": 0.5}}), tmp_path)


OWN_MODEL = """
import recem

@recem.register_model("scaled")
class Scaled(recem.CEM):
    defaults = {{"custom.gain": 1.0}}

    def encode(self, features):
        return super().encode(features * self.settings.custom["gain"] * {factor})
"""
STUDY = """
import recem
{imports}
study = recem.Study("models", compare={{kind: {{"model.kind": kind}} for kind in {kinds}}}, seeds=1)
"""


def test_adding_or_editing_ones_own_model_retrains_no_built_in_one(tmp_path, cli, monkeypatch):
    monkeypatch.setenv("RECEM_CACHE", str(tmp_path / "cache"))

    def run(out, kinds, own=None):
        sys.modules.pop("own_scaled", None)
        if own:
            (tmp_path / "own_scaled.py").write_text(own)
        (tmp_path / "models.py").write_text(STUDY.format(imports="import own_scaled" * bool(own), kinds=kinds))
        code, _, error = cli("run", tmp_path / "models.py", "--address", "none", "--out", tmp_path / out, *TINY)
        assert code == 0, error
        return pd.read_parquet(tmp_path / out / "trials").set_index("label")

    alone = run("first", ["cem"])
    grown = run("first", ["cem", "scaled"], OWN_MODEL.format(factor=1))
    assert grown.loc["cem", "finished"] == alone.loc["cem", "finished"]
    assert grown["custom.gain"].fillna(0).to_dict() == {"cem": 0, "scaled": 1}
    edited = run("edited", ["cem", "scaled"], OWN_MODEL.format(factor=0.25))
    assert edited["cached_stages"].to_dict() == {"cem": 2, "scaled": 0}
    patched = run("patched", ["cem", "scaled"], OWN_MODEL.format(factor=1) + "recem.CEM.__doc__ = recem.CEM.__doc__")
    assert patched.loc["cem", "cached_stages"] == 0


@pytest.mark.parametrize(("explore", "seeds", "reruns"), [(2, 3, 0), (0, 1, 2)])
def test_a_comparison_of_format_4_goes_on_as_it_began(tmp_path, explore, seeds, reruns):
    run_here(comparison(), tmp_path, explore=explore, seeds=1)
    stored = json.loads((tmp_path / "study.json").read_text())
    del stored["rerun_seeds"]
    stored |= {"format_version": 4, "prune": False, "rungs": {}, "counts": stored["counts"] | {"seeds": 3}}
    stored["in_file"] |= {"seeds": 5, "prune": False}
    fields = upgraded(stored)
    assert (fields["counts"]["seeds"], fields.get("rerun_seeds", 2)) == (seeds, reruns)
    assert fields["in_file"] == open_store(tmp_path).study.in_file
    assert "rungs" not in fields
