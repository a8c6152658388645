"""What `data.folds` does to a study's plan, its choices, its store and its report."""

import json
import shlex
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from folds import write_patients
from helpers import BRIEF, sets
from scipy import stats
from stores import fill, run_scripted, settings_of

from recem import InputError, Log, Study, Uniform
from recem.analysis.findings import Findings
from recem.api.workloads import open_store, resolve_study
from recem.config.budget import Budget
from recem.config.options import RunOptions
from recem.records import Outcome
from recem.search.planning.plan import Plan
from recem.search.planning.pruning import Curves
from recem.search.sampler import Sampler

SEARCH = Study("search", space={"loss.mixup": Uniform(0, 1)}, objective="val.task_accuracy", confirm=2)
MODELS = {kind: {"model.kind": kind} for kind in ("cem", "recem")}
EASE = np.array([0.1, -0.1, 0.0])


@pytest.fixture
def data(tmp_path):
    write_patients(tmp_path / "patients.csv", 40, np.random.default_rng(0))
    return {"dataset": "table", "data": str(tmp_path / "patients.csv")}


def by_patient(folds, **more):
    return {"data.subject": "patient", "data.folds": folds, **more}


def plan_of(study, folds, data, tmp_path, **options):
    options = RunOptions([], out=str(tmp_path / "out"), fixed=by_patient(folds), **data, **options)
    resolved = resolve_study(study, options, print)
    return Plan(resolved.start().manifest, resolved.workload)


def on_uneven_folds(spec):
    """The best mixup is 0.7, and it gains less than the folds differ."""
    noise = np.random.default_rng(list(spec.trial_id.encode())).normal(0, 0.001)
    score = 0.8 - 0.1 * (settings_of(spec).loss.mixup - 0.7) ** 2 + EASE[spec.seed % 3] + noise
    return Outcome(metrics={"val.task_accuracy": score}, facts={"seconds": 1.0, "threads": 1, "world_size": 1})


@pytest.mark.parametrize("space", [SEARCH.space, {"realigner.lr": Log(1e-4, 0.1)}], ids=["own seeds", "shared seeds"])
def test_the_explored_points_cover_the_folds_evenly_and_apart_from_their_values(space, data, tmp_path):
    plan = plan_of(Study("search", space=space, explore=64, seeds=2), 4, data, tmp_path)
    specs = list(plan.explore)
    folds = np.array([spec.seed % 4 for spec in specs]).reshape(64, 2)
    assert np.bincount(folds[:, 0]).tolist() == [16] * 4
    assert (folds[:, 0] != folds[:, 1]).all()
    values = [spec.configuration.values[next(iter(space))] for spec in specs[::2]]
    assert stats.kruskal(*(np.compress(folds[:, 0] == fold, values) for fold in range(4))).pvalue > 0.01
    assert len({spec.seed for spec in specs}) == (4 if plan.study.shares_base else 128)
    assert len({plan.workload.inputs_key(spec) for spec in specs}) == 4


@pytest.mark.parametrize(
    ("study", "options", "seeds"),
    [
        (SEARCH, {}, 10),
        (SEARCH, {"counts": {"seeds": 1}}, 10),
        (SEARCH, {"counts": {"confirm_seeds": 3}}, 3),
        (SEARCH, {"goal": "tune"}, 10),
        (SEARCH, {"goal": "tune", "budget": Budget(trials=20)}, 5),
        (SEARCH, {"budget": Budget(trials=100)}, 5),
        (Study("models", compare=MODELS, seeds=3), {}, 10),
        (Study("models", compare=MODELS), {"budget": Budget(trials=39)}, 15),
    ],
)
def test_the_confirmation_goes_through_whole_turns_of_the_folds(study, options, seeds, data, tmp_path):
    manifest = plan_of(study, 5, data, tmp_path, **options).manifest
    assert manifest.counts.confirm_seeds == seeds
    assert sum(manifest.planned().values()) <= getattr(options.get("budget"), "trials", 1000)


def test_a_budget_that_cannot_reach_every_fold_is_refused(data, tmp_path):
    with pytest.raises(InputError, match="least that would do is 14"):
        plan_of(SEARCH, 5, data, tmp_path, goal="tune", budget=Budget(trials=10))


def test_tuning_is_not_misled_by_an_easy_fold_and_resumes_as_it_began(data, tmp_path, monkeypatch):
    seen = []
    ask = Sampler.ask

    def noting_scores(sampler, number, known, *others):
        seen.append(sampler.allowed_scores(known))
        return ask(sampler, number, known, *others)

    monkeypatch.setattr(Sampler, "ask", noting_scores)
    options = {"fixed": by_patient(3), "goal": "tune", "counts": {"explore": 9, "optimize": 3}, **data}
    fill(tmp_path / "out", on_uneven_folds, SEARCH, most=10, **options)
    findings = Findings(fill(tmp_path / "out", on_uneven_folds, SEARCH, **options))
    trials = findings.trials
    assert sorted(trials["seed"][trials["phase"] == "optimize"] % 3) == [0, 1, 2]
    assert np.ptp(trials["val.task_accuracy"]) > 0.2 > 0.07 > np.ptp(list(seen[-1].values()))
    assert findings.recommended_point["loss.mixup"] == pytest.approx(0.7, abs=0.2)
    for label in findings.confirmation.labels:
        assert Counter(findings.confirmation.of(label).index % 3) == {0: 2, 1: 2, 2: 2}
    with pytest.raises(InputError, match=r"data\.folds was 3, and is now 1\. "):
        run_scripted(tmp_path / "out", on_uneven_folds, SEARCH, **options | {"fixed": by_patient(1)})
    other = {"fixed": by_patient(2), "counts": {"explore": 1, "optimize": 0, "confirm": 0}}
    warm = fill(tmp_path / "warm", on_uneven_folds, SEARCH, source=str(tmp_path / "out"), **options | other)
    assert list(warm.history.origin.left) == ["were validated on other folds"]


def test_a_trial_is_stopped_only_against_trials_on_its_own_fold(data, tmp_path, monkeypatch):
    compared = []
    monkeypatch.setattr(Curves, "rule_for", lambda curves, active, known, scores: compared.append(known))
    counts = {"explore": 6, "optimize": 2, "confirm": 0}
    store = fill(tmp_path / "out", on_uneven_folds, SEARCH, fixed=by_patient(3), goal="tune", counts=counts, **data)
    folds = store.trials().set_index("trial_id")["seed"] % 3
    assert folds[compared[0]].tolist() == [folds["optimize-00001"]] * 2


def test_other_subjects_under_the_same_splits_make_another_study(data, tmp_path):
    table = pd.read_csv(data["data"])
    split = np.array(["train", "train", "val", "test"])[table["patient"] // 4 % 4]
    table.assign(split=split, family=table["patient"] // 2).to_csv(data["data"], index=False)
    study = Study("models", compare=MODELS, objective="val.task_accuracy")
    options = {"counts": {"seeds": 2}, **data}
    fixed = by_patient(3, **{"data.concepts": "sign"})
    findings = Findings(fill(tmp_path / "out", on_uneven_folds, study, fixed=fixed, **options))
    assert [check.text for check in findings.checks if "only 2 of the 3" in check.text]
    with pytest.raises(InputError, match="the folds' fingerprint"):
        run_scripted(tmp_path / "out", on_uneven_folds, study, fixed=fixed | {"data.subject": "family"}, **options)


def test_a_tuned_comparison_runs_each_shortlisted_point_on_every_fold(data, tmp_path):
    study = Study("models", compare=MODELS, space=SEARCH.space, objective="val.task_accuracy")
    counts = {"explore": 1, "confirm": 0}
    trials = fill(tmp_path / "out", on_uneven_folds, study, fixed=by_patient(3), counts=counts, **data).trials()
    reruns = trials[trials["phase"] == "optimize"]
    runs = pd.crosstab(reruns["config_id"], reruns["seed"] % 3)
    assert sorted(runs.to_numpy().tolist()) == [[1, 1, 1], [1, 1, 1], [2, 2, 2]]  # CEM has no mixup, so one point


def test_a_real_comparison_pairs_the_folds_and_reports_its_diagnostic_scores(data, tmp_path, cli):
    file = tmp_path / "models.py"
    file.write_text(f"import recem\nstudy = recem.Study('models', compare={MODELS}, objective='val.task_accuracy')")
    out = tmp_path / "out"
    flags = ["--dataset", "table", "--data", data["data"], *sets(BRIEF | by_patient(2, **{"realigner.kind": "none"}))]
    code, _, error = cli("run", file, *flags, "--address", "none", "--out", out)
    assert code == 0, error
    assert "does not read" not in error
    store = open_store(out)
    confirmation = Findings(store).confirmation
    rows = {label: confirmation.of(label) for label in MODELS}
    assert sorted(rows["cem"].index % 2) == [0, 0, 0, 1, 1, 1]

    scores = store.sample_scores(store.trials()["trial_id"])
    by_sample = {
        label: [scores[trial, "val.task_brier_score"] for trial in rows[label]["trial_id"]] for label in MODELS
    }
    assert [len(row) for row in by_sample["cem"]] == store.study.data.folds.sizes * 3
    variances = []
    for fold in (0, 1):
        gaps = np.subtract(by_sample["recem"][fold::2], by_sample["cem"][fold::2]).mean(0)
        totals = np.bincount(store.subjects[f"val:{fold}"], gaps - gaps.mean())
        variances.append((totals**2).sum() / len(gaps) ** 2)
    gap = confirmation.between("recem", "cem", "val.task_brier_score")
    assert gap.over_samples
    assert gap.high - gap.mean > 2 * np.sqrt(sum(variances) / 4) > 0

    summary = json.loads((out / "report/summary.json").read_text())
    chosen = rows[summary["recommendation"]["label"]]
    diagnosis = summary["diagnosis"]
    assert (diagnosis["positive_class"], len(diagnosis["scores"])) == ("1", 6)
    for score in diagnosis["scores"]:
        floor = chosen[score["metric"].replace(".", ".floor_")].mean()
        assert score["floor"]["mean"] == pytest.approx(floor)
        assert score["gap"]["mean"] == pytest.approx(chosen[score["metric"]].mean() - floor)
        assert 0 <= score["model"]["low"] <= score["model"]["mean"] <= score["model"]["high"] <= 1
    binned = sum(point["samples"] for point in diagnosis["calibration"] if not point["of_floor"])
    assert binned == pytest.approx(store.study.data.splits["test"])
    report = (out / "report/report.md").read_text()
    for words in ("2 validation folds", "Test Brier score", "Test specificity", "figures/calibration.svg"):
        assert words in report

    command = shlex.split(summary["recommendation"]["command"])[1:-1]
    code, output, error = cli(*command, 1001, "--json", "--set", "metrics.representation=never")
    assert "fold 1" in error
    for name in ("val.task_brier_score", "test.floor_task_auc"):
        assert json.loads(output)[name] == chosen[name][1001]
