"""Early stopping, budgets of steps, and tuning on few trials."""

import math

import numpy as np
import pandas as pd
import pytest
from functions import function_study, row_of, run_here
from stores import SEARCH, fill, scored

import recem
from recem import Choice, InputError, Uniform
from recem.analysis.surrogate.predictor import SearchSpace
from recem.api.workloads import findings_of, open_store, resolve_study
from recem.config.options import RunOptions
from recem.function.runner import FunctionRunner
from recem.search.planning import choices
from recem.search.planning.pruning import Curves, bar_of
from recem.search.sampler import Sampler
from recem.search.trials import Curve, StopRule

LINE = {"space": {"x": Uniform(0.0, 1.0)}, "defaults": {"x": 0.1}, "steps": 8}


def steady(config, trial):
    """The best x is 0.7, and every step ranks the trials as the last does."""
    final = 0.9 - (config["x"] - 0.7) ** 2 + np.random.default_rng(trial.seed).normal(0, 0.002)
    for epoch in range(8):
        trial.report(epoch, train_loss=1 / (1 + epoch))
        trial.report(epoch, val_accuracy=final * (epoch + 1) / 8)
    return {"val.accuracy": final}


def late(config, trial):
    """The better a trial ends, the worse it begins."""
    final = 0.9 - (config["x"] - 0.7) ** 2
    for epoch in range(8):
        trial.report(epoch, val_accuracy=final if epoch > 5 else -final)
    return {"val.accuracy": final}


def bar(monitors, scores):
    return bar_of(dict(enumerate(monitors)), dict(enumerate(scores)))


def test_the_bar_is_the_median_of_all_that_reached_the_rung():
    assert bar([1, 2, 3, 4, 7, 8, 9, math.nan], [0.9, 0.8, 0.7, 0.6]) == 4


def test_the_bar_lets_through_what_does_as_well_as_a_leader_did():
    assert bar([1, 6, 2, 3, 4, 5, 7, 8, 9, 10, 0, 0, 0, 0], np.arange(10, 0, -1)) == 6  # the median is 3.5


@pytest.mark.parametrize(
    "monitors",
    [[1, 2, 3], [4, 3, 2, 1], [1, 1, 1, 1], [4, 3, 2, 1, 5, 6, 7, 8]],
    ids=["too few", "reversed", "all alike", "reversed among the good"],
)
def test_there_is_no_bar_where_early_ranks_do_not_foretell_the_last(monitors):
    assert bar(monitors, np.arange(len(monitors), 0, -1)) is None


def test_a_bar_waits_for_the_next_step_that_has_a_value():
    rule = StopRule("loss", {2: 1.0})
    assert [rule.stops(*at) for at in [(0, 1, 9), (1, 2, 1), (1, 2, 1.1), (0, 5, 1.1), (2, 3, 9)]] == [0, 0, 1, 1, 0]
    assert Curve("loss", np.array([5, np.nan, np.nan, 3])).at(2) == 3


def test_rungs_follow_a_setting_that_is_the_length_and_stopped_trials_rank_by_how_far_they_came(tmp_path):
    study = function_study(space={"epochs": Uniform(4, 40)}, defaults={"epochs": 8})
    workload = resolve_study(study, RunOptions([], out=str(tmp_path)), print).workload
    curves = Curves(workload.asked, workload)
    ran = [(8, 8, 1), (12, 12, 2), (20, 20, 3), (40, 40, 4), (40, 10, 5), (8, 4, 9), (8, 2, 6)]
    for trial, (length, steps, loss) in enumerate(ran):
        row = row_of(trial_id=str(trial), epochs=length, status="complete" if steps == length else "pruned")
        curves.add(row, pd.DataFrame({"epoch": range(steps), "loss": loss}))
    known = list("0123456")
    scores = {"0": 4, "1": 3, "2": 2, "3": 1}
    assert curves.rule_for({"epochs": 16}, known, scores) == StopRule("loss", {4: 4, 8: 3})
    assert curves.standings(known) == {"6": 1, "4": 2, "5": 3}


@pytest.mark.parametrize(
    ("minimize", "values", "expected"),
    [
        (False, [0.8, 0.9, 0.7, 0.1], {"between": 0.75, "last": 0.1, "later": 0.85}),
        (True, [0.7, 0.1, 0.8, 0.9], {"between": 0.75, "last": 0.9, "later": 0.4}),
        (False, [0.7, 0.1, 0.8, 0.9], {}),
    ],
    ids=["higher is better", "lower is better", "ranks disagree"],
)
def test_a_stopped_trial_is_heading_for_the_value_of_its_rank_at_its_rung(tmp_path, minimize, values, expected):
    study = function_study(objective=recem.Metric("val.value", minimize=minimize))
    workload = resolve_study(study, RunOptions([], out=str(tmp_path)), print).workload
    curves = Curves(workload.asked, workload)
    for trial, (loss, value) in enumerate(zip([10, 20, 30, 40], values, strict=True)):
        row = row_of(trial_id=str(trial), status="complete", **{"val.value": value})
        curves.add(row, pd.DataFrame({"epoch": range(4), "loss": loss / np.arange(1, 5)}))
    for trial, losses in {"between": [25], "last": [99], "later": [15, 7.5]}.items():
        curves.add(row_of(trial_id=trial, status="pruned"), pd.DataFrame({"epoch": range(len(losses)), "loss": losses}))
    assert curves.projections() == pytest.approx(expected)


def test_the_surrogate_learns_from_stopped_trials_unless_they_head_beyond_the_runs_that_work(tmp_path):
    trials = run_here(function_study(train=steady, **LINE), tmp_path, goal="tune", budget="160steps", confirm=0)
    space = SearchSpace(findings_of(open_store(tmp_path)))
    stopped = trials.query("status == 'pruned'").drop_duplicates("config_id")["trial_id"]
    middling = trials["val.accuracy"].quantile(0.3)
    projected = dict.fromkeys(stopped, middling) | {stopped.iloc[0]: -5.0}
    without, with_stopped = (space.predictor("val.accuracy", projected=given).fit.data for given in ({}, projected))
    assert len(stopped) > 1
    assert sorted(with_stopped.values) == sorted([*without.values, *[middling] * (len(stopped) - 1)])


def test_the_finalists_of_a_study_rest_on_its_stopped_trials_too(tmp_path, monkeypatch):
    given = []
    monkeypatch.setattr(choices, "finalists", lambda findings, count, projected: given.append(projected) or [])
    trials = run_here(function_study(train=steady, **LINE), tmp_path, goal="tune", budget="160steps")
    stopped = set(trials.query("status == 'pruned'")["trial_id"])
    assert stopped
    assert given[0].keys() == stopped


def test_tuning_stops_trials_unasked_and_spends_the_savings(tmp_path):
    study = function_study(train=steady, **LINE)
    trials = run_here(study, tmp_path / "on", goal="tune", budget="200steps")
    stopped = trials.query("status == 'pruned'")
    assert set(stopped["phase"]) == {"optimize"}
    assert set(stopped["epochs_run"]) <= {2, 4}
    assert 200 - 3 * 8 < trials["epochs_run"].sum() <= 200
    assert len(trials) > 25
    assert findings_of(open_store(tmp_path / "on")).recommended_point["x"] == pytest.approx(0.7, abs=0.06)
    unstopped = run_here(study, tmp_path / "off", goal="tune", budget="200steps", prune=False)
    assert set(unstopped["status"]) == {"complete"}


@pytest.mark.parametrize(("train", "goal"), [(late, "tune"), (steady, "understand")])
def test_no_trial_is_stopped_if_early_ranks_mislead_or_the_goal_is_to_understand(tmp_path, train, goal):
    trials = run_here(function_study(train=train, **LINE), tmp_path, goal=goal, budget="200steps", confirm=0)
    assert trials["epochs_run"].tolist() == [8] * 25


def test_a_trial_is_not_stopped_for_being_behind_those_that_miss_a_requirement(tmp_path):
    def train(config, trial):
        return steady(config, trial) | {"val.size": config["x"]}

    study = function_study(train=train, require="val.size <= 0.05", **LINE)
    trials = run_here(study, tmp_path, goal="tune", budget="160steps", confirm=0)
    best_allowed = trials.query("status == 'complete' and x <= 0.05")["x"].max()
    assert best_allowed > 0.03
    assert not (trials.query("status == 'pruned'")["x"] > best_allowed).any()


class Killed(BaseException):
    pass


def test_a_killed_study_resumes_within_its_steps_and_a_larger_budget_extends_it(tmp_path, monkeypatch):
    run_trial = FunctionRunner.run

    def run_until_killed(runner, spec, *rest):
        if spec.trial_id == "optimize-00009":
            raise Killed
        return run_trial(runner, spec, *rest)

    study = function_study(train=steady, **LINE)
    with monkeypatch.context() as patch:
        patch.setattr(FunctionRunner, "run", run_until_killed)
        with pytest.raises(Killed):
            run_here(study, tmp_path, goal="tune", budget="160steps")
    trials = run_here(study, tmp_path, goal="tune", budget="160steps")
    assert 160 - 3 * 8 < trials["epochs_run"].sum() <= 160
    assert run_here(study, tmp_path).equals(trials)
    with pytest.raises(InputError, match=f"least that would do is {trials['epochs_run'].sum()}steps"):
        run_here(study, tmp_path, budget="100steps")
    more = run_here(study, tmp_path, budget="240steps")
    assert 240 - 3 * 8 < more["epochs_run"].sum() <= 240
    assert more["round"].max() == 2


@pytest.mark.parametrize("goal", ["understand", "tune"])
def test_trainings_that_are_longer_than_declared_keep_the_budget(tmp_path, goal):
    trials = run_here(function_study(train=steady, **LINE | {"steps": 4}), tmp_path, goal=goal, budget="96steps")
    assert trials["epochs_run"].sum() <= 96
    assert "confirm" in set(trials["phase"])


def test_a_training_without_reports_costs_its_declared_steps(tmp_path):
    study = function_study(train=lambda config, trial: {"val.accuracy": config["x"]}, **LINE)
    assert len(run_here(study, tmp_path, budget="40steps", confirm=0)) == 5


@pytest.mark.parametrize(
    ("fields", "message"), [({"steps": None}, "Give the study steps=N"), ({}, "least that would do is 48steps")]
)
def test_steps_that_cannot_be_planned_are_refused_before_training(tmp_path, fields, message):
    with pytest.raises(InputError, match=message):
        run_here(function_study(train=steady, **LINE | fields), tmp_path, goal="tune", budget="40steps")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("fields", [{"steps": 0}, {"steps": 2.5}, {"steps": 5, "train": None, "defaults": {}}])
def test_steps_is_a_count_for_a_function(fields):
    with pytest.raises(InputError, match=r"^steps "):
        function_study(**fields)


def test_a_concept_study_knows_its_steps(tmp_path):
    options = {"fixed": {"realigner.epochs": 5}, "vary": {"train.epochs": Choice(3, 20)}}
    assert fill(tmp_path, scored(lambda *_: 0), SEARCH, most=1, **options).study.steps == 25


@pytest.mark.parametrize(("noise", "seeds"), [(0, 1), (0.002, 2)])
def test_seeds_that_change_nothing_are_spent_on_the_search(tmp_path, noise, seeds):
    def train(config, trial):
        return {"val.accuracy": 0.9 - (config["x"] - 0.7) ** 2 + np.random.default_rng(trial.seed).normal(0, noise)}

    trials = run_here(function_study(train=train, **LINE), tmp_path, goal="tune", budget="40trials")
    assert (trials["label"] == "defaults").sum() == seeds
    assert (trials["phase"] != "confirm").sum() == (36 if seeds == 1 else 34)


def test_one_seed_is_judged_by_the_noise_of_all_runs_and_called_a_best_bet(tmp_path):
    trials = run_here(function_study(train=steady, **LINE), tmp_path, goal="tune", budget="8trials")
    confirmation = findings_of(open_store(tmp_path)).confirmation
    pairs = trials[trials["config_id"].isin(trials.query("phase == 'confirm'")["config_id"])].groupby("config_id")
    differences = pairs["val.accuracy"].agg(np.ptp)
    gap = confirmation.between("finalist 1", "defaults", "val.accuracy")
    assert confirmation.seed_noise("finalist 1", "defaults", gap) == pytest.approx(((differences**2).mean() ** 0.5, 3))
    answer = str(recem.open_study(tmp_path))
    assert "best bet: the gain is not certain" in answer
    assert "--confirm-seeds 5" in answer


def sampler_after(tmp_path, points, **fields):
    options = RunOptions([], out=str(tmp_path), goal="tune")
    study = resolve_study(function_study(**fields), options, print).start().manifest.study
    rows = [row_of(trial_id=str(trial), **point, **{"val.accuracy": 0.5}) for trial, point in enumerate(points)]
    return Sampler(study, rows), [row.trial_id for row in rows]


@pytest.mark.parametrize("default", [0.0, 1.0])
def test_where_the_trials_say_nothing_a_suggestion_lies_towards_the_default(tmp_path, default):
    sampler, known = sampler_after(tmp_path, [{"x": x} for x in (0.4, 0.5, 0.6)], **LINE | {"defaults": {"x": default}})
    assert all(abs(sampler.ask(number, known, [], {})["x"] - default) < 0.4 for number in range(6))


def test_no_cell_is_suggested_again_while_one_is_untried(tmp_path):
    fields = {"space": {"x": Choice(1, 2, 3, 4, 5)}, "defaults": {"x": 1}}
    sampler, known = sampler_after(tmp_path, [{"x": x} for x in (1, 2, 4)], **fields)
    assert sampler.ask(0, known, [{"x": 3}], {}) == {"x": 5}
