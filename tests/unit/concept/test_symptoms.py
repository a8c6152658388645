"""Warnings about trials that ran to their end and still went wrong."""

import json
import math

import pytest
from helpers import TINY, feature_table, make_trial, sets
from stores import SEARCH, fill, scored

from recem import Study
from recem.concept.analysis import symptoms

HEALTHY = {
    "val.task_accuracy": 0.8,
    "majority_share": 0.25,
    "classes_predicted": 4,
    "val.intervention_loss": 0.05,
    "val.plain_intervention_loss": 0.1,
    "val.intervention_accuracy": 0.9,
    "val.plain_intervention_accuracy": 0.9,
}


@pytest.mark.parametrize(
    ("changes", "adversary", "expected"),
    [
        ({}, math.nan, []),
        # Among 300 samples, two standard errors of a share of 0.25 are 0.05.
        ({"val.task_accuracy": 0.29}, 1.4, ["chance"]),
        ({"val.task_accuracy": 0.31}, 1.4, []),
        ({"val.task_accuracy": 0.29, "majority_share": None, "classes_predicted": None}, 1.4, ["chance"]),
        ({"val.task_accuracy": 0.96, "majority_share": 0.96, "classes_predicted": 1}, 1.4, ["chance", "one class"]),
        ({"val.task_accuracy": 1.0, "majority_share": 0.99}, 1.4, []),
        # Chance for four classes is log 4 = 1.39.
        ({}, 2.7, []),
        ({}, 2.8, ["adversary"]),
        ({"val.intervention_loss": 0.1}, 1.4, []),
        ({"val.intervention_loss": 0.11}, 1.4, ["realigner"]),
        ({"val.intervention_accuracy": 0.895}, 1.4, []),
        ({"val.intervention_accuracy": 0.88}, 1.4, ["realigner"]),
    ],
)
def test_each_symptom_has_its_threshold(changes, adversary, expected):
    assert [symptom.name for symptom in symptoms.of_trial(HEALTHY | changes, adversary, 4, 300)] == expected


def warnings(cli, *arguments):
    code, output, error = cli("train", "--json", *arguments)
    assert code == 0, error
    assert all(isinstance(value, float | None) for value in json.loads(output).values())
    return {symptom.name for symptom in symptoms.SYMPTOMS if f"Warning: {symptom.what} (" in error}


def test_train_warns_of_each_symptom_and_not_of_a_healthy_trial(cli):
    fast = ["--set", "metrics.representation=never", "--set", "train.precision=fp32"]
    assert warnings(cli, *fast) == set()
    untrained = {"realigner.lr": 1e-6, "realigner.epochs": 1}
    assert warnings(cli, *fast, *sets(untrained | {"realigner.blend": False})) == {"realigner"}
    assert warnings(cli, *fast, *sets(untrained)) == {"idle realigner"}
    runaway = {"model.adversary_loss": "reversed", "loss.disentangle": 0.5, "realigner.kind": "none"}
    assert warnings(cli, *fast, *sets(runaway)) == {"adversary"}
    assert "chance" in warnings(cli, *TINY, "--set", "train.lr=1e-9")


def test_train_warns_of_a_model_that_always_names_the_commonest_class(cli, tmp_path):
    table = feature_table(400)
    table["label"] = ["rare" if row % 25 == 0 else "usual" for row in range(400)]  # no feature tells them apart
    table.to_csv(tmp_path / "table.csv", index=False)
    assert {"chance", "one class"} <= warnings(cli, "--dataset", "table", "--data", tmp_path / "table.csv")


def report(cli, folder):
    summary = json.loads(cli("report", folder, "--json")[1])
    text = (folder / "report/report.md").read_text()
    return {check["name"]: check["text"] for check in summary["health"]}, text.split("\n## ")[1]


def test_the_report_names_the_configurations_that_went_wrong(cli, tmp_path):
    compare = {
        "idle": {"train.lr": 1e-9, "realigner.kind": "none"},
        "wild": {"model.adversary_loss": "reversed", "loss.disentangle": 5, "train.lr": 0.02, "realigner.lr": 1e-6},
    }

    def outcome(spec):
        return make_trial(compare[spec.label] | {"train.epochs": 8}, seed=spec.seed, final=True).run()

    fill(tmp_path, outcome, Study("wrong", compare=compare, seeds=2))
    checks, findings = report(cli, tmp_path)
    assert "2 of 4 complete trials" in checks["chance"]
    assert "trials of idle." in checks["chance"]
    assert all("trials of wild." in checks[name] for name in ("adversary", "idle realigner"))
    assert findings.count("Warning: In ") >= 3


def test_a_few_poor_realigners_in_a_search_are_only_noted(cli, tmp_path):
    def outcome(spec):
        found = scored(lambda settings, split: 0)(spec)
        found.metrics["val.plain_intervention_loss"] = 0.1 if spec.trial_id == poor else 0.9
        return found

    trials = fill(tmp_path / "plan", scored(lambda settings, split: 0), SEARCH).trials()
    poor = trials.query("phase == 'explore' and `realigner.kind` == 'mlp'")["trial_id"].iloc[0]
    fill(tmp_path / "study", outcome, SEARCH)
    checks, findings = report(cli, tmp_path / "study")
    assert checks["realigner"].startswith("In 1 of")
    assert "Warning" not in findings


@pytest.mark.parametrize(
    ("accuracy", "balanced_accuracy", "auc", "is_at_chance"),
    [
        # 12 of 300 samples count as 46 in equal classes. Two standard errors are 0.147, and 0.170 for the AUC.
        (0.96, 0.5, 0.68, False),
        (0.96, 0.5, 0.66, True),
        (0.7, 0.66, 0.6, False),
        (0.99, 0.63, None, True),
    ],
)
def test_unequal_classes_are_judged_by_balanced_scores(accuracy, balanced_accuracy, auc, is_at_chance):
    scores = {"val.task_accuracy": accuracy, "val.balanced_accuracy": balanced_accuracy, "val.task_auc": auc}
    found = symptoms.of_trial(HEALTHY | scores | {"majority_share": 0.96}, math.nan, 2, 300, are_unequal=True)
    assert ("balanced accuracy" in found.get(symptoms.AT_CHANCE, "")) == is_at_chance == bool(found)


def test_a_model_that_finds_rare_classes_has_learnt_although_no_class_has_most_samples():
    scores = {"val.task_accuracy": 0.45, "val.balanced_accuracy": 0.45, "majority_share": 0.48}
    assert not symptoms.of_trial(HEALTHY | scores, math.nan, 4, 300, are_unequal=True)
