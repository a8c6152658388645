"""`--from`."""

import numpy as np
import pytest
from functions import bowl, function_study, run_here
from stores import fill, scored

import recem
from recem import Choice, InputError, Log
from recem.analysis.advice.commands import _wider
from recem.config.space import Uniform
from recem.store.store import Store

COUNTS = {"explore": 8, "seeds": 2, "optimize": 0, "confirm": 0}


def two_metrics(config, trial):
    return bowl(config, trial) | {"val.loss": config["lr"]}


def files(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.fixture
def old(tmp_path):
    """Its rates run from 0.0001 to 0.01."""
    study = function_study(train=two_metrics, space={"lr": Log(1e-4, 0.01)})
    run_here(study, tmp_path / "old", **COUNTS | {"optimize": 2, "confirm": 1, "confirm_seeds": 1})
    return tmp_path / "old"


def carried(old, changes=None, **keywords):
    """The new study's origin, the trials that it took over, and those that it ran."""
    study = function_study(**{"train": two_metrics, "space": {"lr": Log(1e-4, 0.01)}} | (changes or {}))
    trials = run_here(study, old.with_name("new"), from_=old, **COUNTS | keywords)
    origin = Store.open(old.with_name("new")).history.origin
    is_kept = trials["trial_id"].isin(origin.kept)
    return origin, trials[is_kept], trials[~is_kept]


def test_a_wider_range_runs_only_the_new_part(old, capsys):
    before = files(old)
    _, kept, ran = carried(old, vary={"lr": Log(1e-4, 1)})
    assert "Kept 18 of the 20 trials" in capsys.readouterr().out
    assert (len(ran), ran["lr"].min() > 0.01) == (8, True)
    searched = Store.open(old).trials().query("phase != 'confirm'")
    columns = ["lr", "seed", "val.accuracy"]
    assert sorted(kept[columns].to_numpy().tolist()) == sorted(searched[columns].to_numpy().tolist())
    results = recem.open_study(old.with_name("new"))
    assert (results.summary["state"], len(results.epochs)) == ("finished", 4 * 26)
    assert files(old) == before
    assert len(carried(old, vary={"lr": Log(1e-4, 1)})[2]) == 8


def test_another_objective_runs_nothing_again(old):
    _, kept, ran = carried(old, objective="val.loss", confirm=1, confirm_seeds=1)
    assert (len(kept), set(ran["phase"])) == (18, {"confirm"})


def test_an_added_setting_keeps_the_trials_at_its_old_value(old):
    _, kept, ran = carried(old, vary={"width": Choice(4, 8)})
    assert (len(kept), set(kept["width"]), set(ran["width"])) == (18, {4}, {8})


@pytest.mark.parametrize(
    ("changes", "keywords", "reason"),
    [
        ({}, {"vary": {"lr": Log(0.02, 1)}}, "have lr outside its range"),
        ({}, {"set": {"width": 8}}, "have width=4, not 8"),
        ({"train": bowl}, {}, "ran other code"),
    ],
)
def test_trials_that_do_not_fit_are_counted_by_the_reason(old, changes, keywords, reason):
    origin, kept, ran = carried(old, changes, **keywords)
    assert (len(kept), len(ran)) == (0, 16)
    assert reason in origin.sentence()


def test_a_study_that_exists_takes_no_trials(old, tmp_path):
    study = function_study(train=two_metrics, space={"lr": Log(1e-4, 0.01)})
    with pytest.raises(InputError, match="--from starts a new study"):
        run_here(study, old, from_=old)
    with pytest.raises(InputError, match="holds no study"):
        run_here(study, tmp_path / "new", **{"from": tmp_path / "nowhere"})


def test_concept_trials_are_kept_only_on_the_same_data(tmp_path):
    flat = scored(lambda settings, split: 0)
    counts = COUNTS | {"explore": 2}
    fill(tmp_path / "old", flat, counts=counts)
    same = fill(tmp_path / "same", flat, counts=counts, source=str(tmp_path / "old"), objectives=["val.task_accuracy"])
    assert len(same.history.origin.kept) == len(same.trials()) == 4
    other = fill(tmp_path / "other", flat, counts=counts, source=str(tmp_path / "old"), fixed={"data.seed": 1})
    assert other.history.origin.left == {"ran on other data": 4}


def test_the_advice_to_search_further_runs(tmp_path):
    study = function_study(space={"lr": Log(1e-5, 1e-3)}, explore=16, optimize=0, confirm=0, seeds=1)
    command = study.run(out=tmp_path / "a", address="none").summary["further_command"]
    assert command == f"study.run(vary=['lr=log:1e-05..0.01'], from_='{tmp_path}/a', out='{tmp_path}/a-wider')"
    trials = run_here(study, tmp_path / "a-wider", vary=["lr=log:1e-05..0.01"], from_=tmp_path / "a")
    assert np.sum(trials["lr"] < 1e-3) == 16 < len(trials)


@pytest.mark.parametrize(
    ("span", "upwards", "wider"),
    [
        (Uniform(0.0, 0.9), True, Uniform(0.0, 0.95)),
        (Uniform(0.0, 0.9), False, None),
        (Uniform(2, 8), False, Uniform(1, 8)),
        (Choice(16, 32, 64), True, Choice(16, 32, 64, 128)),
        (Choice(1, 2, 3), False, None),
    ],
)
def test_a_range_is_widened_within_reason(span, upwards, wider):
    assert _wider(span, upwards, 1) == wider
