"""`--budget`, `--goal`, `--until-settled` and `--seed`."""

import re
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
from functions import FEW, function_study, row_of, run_here

from recem import Choice, InputError, Log, Uniform
from recem.api.progress import LineWatcher
from recem.api.workloads import resolve_study
from recem.config.budget import Budget
from recem.config.options import RunOptions
from recem.function.runner import FunctionRunner
from recem.records import Outcome
from recem.search import sampler
from recem.search.budget.allocation import fitted, least_trials, shape_of
from recem.search.budget.timing import Pace, Workers
from recem.search.driver import run_study
from recem.search.trials import TrialResult
from recem.store import clock
from recem.store.store import Store


@pytest.mark.parametrize(
    ("text", "budget"),
    [
        ("8h", Budget(28800)),
        ("1h 30min", Budget(5400)),
        ("1.5M", Budget(90)),
        ("200 trials", Budget(trials=200)),
        ("600steps", Budget(steps=600)),
    ],
)
def test_a_budget_is_a_time_trials_or_steps(text, budget):
    assert Budget.parse(text) == Budget.parse(budget) == budget


@pytest.mark.parametrize("text", [200, "0h", "-1h", "8 nights", "1.5trials", "0steps", ""])
def test_other_budgets_are_refused(text):
    with pytest.raises(InputError, match="--budget takes"):
        Budget.parse(text)


@pytest.mark.parametrize(
    ("keywords", "trials"),
    [
        ({"budget": "160trials"}, [120, 20, 20]),
        ({"budget": "80trials", "goal": "tune"}, [8, 60, 12]),
        ({"budget": "8trials"}, [3, 1, 4]),
        ({"budget": "60trials", "explore": 10, "confirm": 0}, [20, 40, 0]),
        ({"goal": "tune"}, [14, 98, 12]),
        ({"budget": "20trials", "goal": "tune"}, [4, 13, 3]),
        ({"budget": "60trials", "goal": "tune"}, [6, 45, 9]),
        ({"budget": "6trials", "goal": "tune"}, [3, 1, 2]),
    ],
)
def test_the_phases_are_sized_to_the_budget(tmp_path, keywords, trials):
    plan = function_study().run(out=tmp_path, address="none", dry_run=True, **keywords)
    assert list(plan["trials"].values()) == trials


@pytest.mark.parametrize("goal", ["understand", "tune"])
@pytest.mark.parametrize("pinned", [{}, {"explore": 9}, {"optimize": 7}, {"seeds": 5}, {"confirm_seeds": 4}])
def test_every_budget_from_the_least_is_spent_and_never_passed(tmp_path, goal, pinned):
    options = RunOptions([], out=str(tmp_path), goal=goal, counts=pinned)
    manifest = resolve_study(function_study(), options, print).start().manifest
    shape = shape_of(manifest)
    for budget in range(int(least_trials(manifest.study, shape, set(pinned))), 300):
        manifest.record_counts(fitted(manifest.study, shape, set(pinned), budget))
        assert sum(manifest.planned().values()) in range(budget - manifest.counts.seeds + 1, budget + 1)
        assert pinned.items() <= dict(manifest.counts).items()


def test_a_comparison_spends_its_budget_on_seeds(tmp_path):
    study = function_study(space={}, compare={"a": {"lr": 0.1}, "b": {"lr": 0.2}, "c": {"lr": 0.3}})
    assert run_here(study, tmp_path, budget="20trials")["seed"].value_counts().tolist() == [3] * 6
    assert len(run_here(study, tmp_path, budget="24trials")) == 24


@pytest.mark.parametrize(("keywords", "least"), [({}, 8), ({"explore": 10, "seeds": 2}, 24)])
def test_too_few_trials_are_refused_with_the_least_that_would_do(tmp_path, keywords, least):
    with pytest.raises(InputError, match=f"least that would do is {least}trials"):
        run_here(function_study(), tmp_path, budget="7trials", **keywords)
    assert not list(tmp_path.iterdir())
    assert len(run_here(function_study(), tmp_path, budget=f"{least}trials", **keywords)) == least


def test_a_budget_covers_every_run_of_a_study(tmp_path):
    first = run_here(function_study(), tmp_path, budget="12trials", seeds=2)
    assert run_here(function_study(), tmp_path, budget="12trials", seeds=2).equals(first)
    assert run_here(function_study(), tmp_path).equals(first)
    more = run_here(function_study(), tmp_path, budget="26trials")
    assert (len(more), more["round"].max()) == (26, 2)
    with pytest.raises(InputError, match="least that would do is 26trials"):
        run_here(function_study(), tmp_path, budget="20trials")
    with pytest.raises(InputError, match="too small for this study"):  # it would need another round
        run_here(function_study(), tmp_path, budget="26trials", require="val.accuracy >= 0")


class Killed(BaseException):
    pass


@pytest.fixture
def timed(monkeypatch):
    """A study whose trials move a clock, in place of taking time."""
    state = SimpleNamespace(now=0.0, seconds=10.0, kill_at=np.inf)
    fake = SimpleNamespace(monotonic=lambda: state.now)
    monkeypatch.setattr(clock, "time", fake)
    start = clock.Clock.__init__
    monkeypatch.setattr(clock.Clock, "__init__", lambda own, folder, before, _: start(own, folder, before, state.now))
    monkeypatch.setattr(sampler, "_MOST_SUGGESTIONS_BY_GP", 0)

    run_trial = FunctionRunner.run

    def run_slowly(runner, spec, inputs, context):
        """The function itself cannot move the clock, since its variables are put back after each trial."""
        outcome = run_trial(runner, spec, inputs, context)
        outcome.facts["seconds"] = state.seconds * (1 + spec.final)  # confirm costs more than the study expects
        state.now += outcome.facts["seconds"]
        if state.now > state.kill_at:
            raise Killed
        return outcome

    def train(config, trial):
        return {"val.accuracy": 1 - config["lr"] + np.random.default_rng(trial.seed).normal(0, 0.01)}

    monkeypatch.setattr(FunctionRunner, "run", run_slowly)
    state.run = lambda out, **keywords: run_here(function_study(train=train), out, **keywords)
    return state


@pytest.mark.parametrize(("goal", "kill_at"), [("understand", np.inf), ("understand", 1050), ("tune", 300)])
def test_a_time_budget_is_kept_and_ends_with_a_confirmation(tmp_path, timed, goal, kill_at):
    timed.kill_at = kill_at
    if kill_at < np.inf:
        with pytest.raises(Killed):
            timed.run(tmp_path, budget="20m", goal=goal)
    timed.kill_at = np.inf
    trials = timed.run(tmp_path, budget="20m", goal=goal)
    assert timed.now == pytest.approx(1200, rel=0.07)
    by_label = trials.groupby("label")["seed"].count()
    assert by_label.min() == by_label.max() >= 2
    assert timed.run(tmp_path, budget="20m").equals(trials)


@pytest.mark.parametrize("goal", ["understand", "tune"])
@pytest.mark.parametrize(("slots", "hours"), [(1, 8), (4, 3), (8, 4.5)])
def test_long_trials_end_within_the_time_and_leave_room_to_confirm(tmp_path, timed, goal, slots, hours):
    """A trial takes half an hour or an hour, and as many again wait in a queue."""

    def run(coordinator, workload):
        coordinator.slots = slots
        waiting, ends = [], {}
        while True:
            while len(waiting) + len(ends) < 2 * slots and (spec := coordinator.ask()):
                waiting.append(spec)
            while waiting and len(ends) < slots:
                spec = waiting.pop(0)
                seconds = 450 * spec.configuration.values["width"]
                ends[spec.trial_id] = timed.now + seconds, seconds, spec
            if not ends:
                return
            timed.now, seconds, spec = ends.pop(min(ends, key=lambda trial: ends[trial][0]))
            score = spec.configuration.values["width"] / 10 + spec.seed % 7 / 1000
            coordinator.tell(TrialResult(spec, Outcome(metrics={"val.accuracy": score}, facts={"seconds": seconds})))

    options = RunOptions.from_keywords({"out": tmp_path, "goal": goal, "budget": f"{hours}h"}, [])
    executor = SimpleNamespace(prepare=lambda needs: None, run=run)
    resolved = resolve_study(function_study(), options, print)
    trials = run_study(resolved, LineWatcher(print), lambda: nullcontext(executor)).trials()
    assert 0.7 * hours <= timed.now / 3600 <= hours
    assert {"defaults", "finalist 1"} <= set(trials["label"])


def test_workers_are_reckoned_trial_by_trial():
    workers = Workers([5.0, 0.0])
    workers.add(4, trials=3)  # from 0 to 4 and from 4 to 8 on one, and from 5 to 9 on the other
    assert workers.end == 9


@pytest.mark.parametrize(("near_the_best", "confirm"), [(30, 60), (5, 18)])
def test_finalists_are_expected_to_be_as_slow_as_the_trials_near_the_best(near_the_best, confirm):
    times = [("explore", 10)] * 4 + [("optimize", near_the_best)]
    pace = Pace(None, [row_of(phase=phase, seconds=seconds) for phase, seconds in times], 2)
    assert [pace.cost(phase, 1) for phase in ("explore", "optimize", "confirm")] == [10, near_the_best, confirm]


def test_a_longer_time_extends_a_finished_study(tmp_path, timed):
    timed.run(tmp_path, budget="5m")
    assert timed.run(tmp_path, budget="20m")["round"].max() == 2
    assert timed.now == pytest.approx(1200, rel=0.07)


def test_too_little_time_is_refused_once_a_trial_has_shown_it(tmp_path, timed):
    with pytest.raises(InputError, match="a trial takes 10 s") as refusal:
        timed.run(tmp_path, budget="30s")
    least = re.search(r"would do is about (\w+)", str(refusal.value))[1]
    assert Store.open(tmp_path).trials()["phase"].tolist() == ["explore"]
    assert "confirm" in set(timed.run(tmp_path, budget=least)["phase"])


def test_a_concept_study_that_cannot_fit_is_refused_before_it_trains(tmp_path, cli):
    flags = ["--address", "none", "--out", tmp_path / "out", "--set", "train.epochs=5000"]
    code, _, error = cli("run", "sensitivity", "--budget", "1m", *flags)
    assert (code, "The least that would do is about" in error) == (2, True)
    assert not (tmp_path / "out").exists()


def test_tuning_finds_the_best_cell_of_a_grid_and_says_what_it_cannot_tell(tmp_path):
    def cell(config, trial):
        return {"val.loss": 1 + (np.log2(config["width"]) - 6) ** 2 + (config["depth"] - 3) ** 2}

    space = {"width": Choice(*[2**power for power in (9, 1, 5, 3, 7, 2, 4, 6, 8)]), "depth": Uniform(1, 12)}
    study = function_study(train=cell, space=space, defaults={"width": 2, "depth": 9}, objective="val.loss")
    results = study.run(out=tmp_path, address="none", goal="tune", budget="32trials")
    assert results.recommendation == {"width": 64, "depth": 3}
    assert len(results.trials) <= 32
    assert "They say little about the importance" in (tmp_path / "report/report.md").read_text()


def test_the_sampler_leaves_a_region_that_fails(tmp_path):
    def cliff(config, trial):
        return {"val.accuracy": 0.9 + 0.01 * np.log10(config["lr"]) if config["lr"] < 0.01 else np.nan}

    study = function_study(train=cliff, space={"lr": Log(1e-4, 1)})
    trials = run_here(study, tmp_path, explore=16, seeds=1, optimize=10, confirm=0).query("phase == 'optimize'")
    assert (trials["status"] == "diverged").sum() <= 3  # the response rises towards that region


def test_poor_scores_are_tamed_in_their_order():
    tamed = sampler._tamed(np.array([np.nan, -1e9, 0.5, 0.8, 0.9, 1.0]), np.zeros(6))
    assert tamed[3:] == pytest.approx(np.array([0, 0.1, 0.2]) / 0.025**0.5)
    assert -2 < tamed[0] < tamed[1] < tamed[2] < 0


def test_stopped_trials_rank_above_failed_ones_and_below_complete_ones():
    tamed = sampler._tamed(np.array([np.nan, np.nan, np.nan, 0.1, 0.8, 0.9]), np.array([2, 0, 1, 0, 0, 0]))
    assert np.argsort(tamed).tolist() == [1, 2, 0, 3, 4, 5]


def test_a_clear_response_is_settled_at_the_first_look(tmp_path):
    keywords = {"until_settled": True, "explore": 64, "optimize": 0, "confirm": 1}
    trials = run_here(function_study(), tmp_path, **keywords)
    assert trials["phase"].value_counts()["explore"] == 48
    assert run_here(function_study(), tmp_path, **keywords).equals(trials)
    assert run_here(function_study(), tmp_path, explore=26)["phase"].value_counts()["explore"] == 52


def test_noise_is_explored_to_the_limit(tmp_path, capsys):
    study = function_study(train=lambda config, trial: {"val.accuracy": np.random.normal(0.8, 0.05)})
    trials = run_here(study, tmp_path, until_settled=True, budget="72trials", optimize=0, confirm=0)
    assert len(trials) == 72
    assert re.findall(r"After (\d+) configurations.* not settled", capsys.readouterr().out) == ["24", "32"]


def test_the_seed_moves_the_design_and_stays_with_the_study(tmp_path):
    usual, zero, one = (run_here(function_study(), tmp_path / str(s), seed=s, **FEW)["lr"] for s in (None, 0, 1))
    assert usual.equals(zero)
    assert not set(one) & set(zero)
    with pytest.raises(InputError, match="begun with --seed 1"):
        run_here(function_study(), tmp_path / "1", seed=2)
