"""What the first screen says, and that the rest of the report agrees with it."""

import json
import re
import shlex
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from functions import FEW, function_study, run_here
from stores import fill, scored

import recem
from recem import Choice, Log, Metric, Study, Uniform
from recem.analysis.advice.attribution import Change
from recem.concept.metrics.declarations import CONCEPT_METRICS
from recem.concept.report.labels import VOCABULARY
from recem.concept.settings import DEFAULTS, LABELS
from recem.records import Outcome
from recem.report.document import ANSWER, FINDINGS, Table
from recem.report.render.writing import render
from recem.report.sections.answer import _changes
from recem.report.sections.claims import seeds_to_suggest
from recem.report.text.labels import in_words


def document_of(out):
    return recem.open_study(out)._document


def text_of(document, section=None):
    page = render("report.md", document, {})
    return page if section is None else page.split(f"\n## {section}\n")[1].split("\n## ")[0]


def table_of(document, name):
    return next(block for block in document.blocks() if isinstance(block, Table) and block.name == name)


def traded(config, trial):
    """A higher x gains 4 points of accuracy, and doubles the loss. The test split disagrees if told to."""
    noise = np.random.default_rng([trial.seed, int(1000 * config["x"]) + 1000]).normal(0, 0.001, 3)
    gain = 0.04 * config["x"]
    scores = np.array([0.8 + gain, 0.8 + config["on_test"] * gain, 0.2 + 0.2 * config["x"]]) + noise
    return dict(zip(["val.accuracy", "test.accuracy", "val.loss"], scores, strict=True))


def compared(out, x=1.0, on_test=1, train=traded, **keywords):
    study = Study(
        "pair",
        train=train,
        defaults={"x": 0.0, "on_test": on_test},
        compare={"low": {}, "high": {"x": x}},
        objective="val.accuracy",
        show=["val.loss"],
    )
    run_here(study, out, **{"confirm_seeds": 4} | keywords)
    return document_of(out)


def test_a_loss_that_got_worse_is_a_cost(tmp_path):
    document = compared(tmp_path)
    answer = text_of(document, ANSWER)
    assert "**Use high in place of low** (the gain is confirmed)" in answer
    assert re.search(r"That has a cost: validation loss \(val.loss\) gets worse by 0\.(199|2)", answer)
    scores = table_of(document, "answer_scores")
    assert scores.shown["Verdict"].tolist() == ["better", "better", "worse"]
    assert scores.data["change"].tolist() == pytest.approx([4, 4, 0.2], rel=0.05)
    assert scores.data["unit"].tolist() == ["%", "%", ""]
    assert table_of(document, "scores").strong == {(1, 2), (1, 3), (0, 4)}


def test_a_metric_without_a_direction_is_neither_a_gain_nor_a_cost(tmp_path):
    def train(config, trial):
        return {"val.accuracy": traded(config, trial)["val.accuracy"], "used_x": config["x"]}

    study = Study("pair", train=train, defaults={"x": 0.0, "on_test": 1}, objective="val.accuracy", seeds=3)
    run_here(replace(study, compare={"low": {"x": 0.0}, "high": {"x": 1.0}}), tmp_path)
    answer = text_of(document_of(tmp_path), ANSWER)
    assert ("**Use high in place of low**" in answer, "has a cost" in answer) == (True, False)


def test_a_change_that_a_requirement_forces_is_not_called_a_gain(tmp_path):
    answer = text_of(compared(tmp_path, x=-0.5, require="val.loss <= 0.15"), ANSWER)
    assert re.search(r"this choice scores (1\.9|2\.0)\d points worse", answer)
    assert "needed to meet the requirements" in answer


def test_a_gain_that_a_requirement_rules_out_is_named_with_what_it_misses(tmp_path):
    answer = text_of(compared(tmp_path, require="val.loss <= 0.3"), ANSWER)
    assert "**Keep low** (a better one misses a requirement)" in answer
    assert re.search(r"high scores (3\.9|4\.0)\d points better than low, but misses .* \(it has 0\.(39|4)", answer)


def test_a_worse_rival_that_misses_a_requirement_is_not_called_better(tmp_path):
    answer = text_of(compared(tmp_path, x=-0.5, require="val.loss >= 0.15"), ANSWER)
    assert "**Keep low** (nothing better was found)" in answer
    assert "No other confirmed configuration meets the requirements." in answer


def test_a_gain_that_the_test_split_contradicts_is_not_called_confirmed(tmp_path):
    verdict = compared(tmp_path, on_test=-1).sections[ANSWER][0]
    assert (verdict.text, verdict.standing) == ("Use high in place of low", "Doubtful: worse on test data")


def test_a_rival_that_diverges_on_a_seed_is_not_called_promising(tmp_path):
    def train(config, trial):
        return traded(config, trial) | ({"val.accuracy": float("nan")} if config["x"] and trial.seed % 4 == 0 else {})

    answer = text_of(compared(tmp_path, train=train), ANSWER)
    assert "**Keep low** (nothing better was found)" in answer
    assert "on other seeds it diverged or had no score" in answer


def test_one_seed_is_not_called_certain(tmp_path):
    answer = text_of(compared(tmp_path, confirm_seeds=1), ANSWER)
    assert "undecided: high may be better" in answer
    assert "nan" not in answer


@pytest.fixture(scope="module")
def searched(tmp_path_factory):
    out = tmp_path_factory.mktemp("searched")
    run_here(function_study(), out, explore=16, optimize=0, confirm=1, confirm_seeds=3)
    return recem.open_study(out)


def test_the_report_gives_one_value_for_a_setting(searched):
    document = searched._document
    rate = searched.recommendation["lr"]
    assert document.sections[ANSWER][0].text == f"Set learning rate to {rate}"
    effects = table_of(document, "val_accuracy_settings").shown.set_index("Setting")
    assert effects.loc["Learning rate", ["Default", "Recommended"]].tolist() == ["0.5", str(rate)]
    assert not [title for title in effects if "Best" in title]
    assert re.search("(Leave alone|Probably fine as it is): width\\.", text_of(document, FINDINGS))
    panel = searched.figures["val_accuracy_effects"].axes[0]
    assert {0.5, rate} <= {line.get_xdata()[0] for line in panel.lines}
    assert "val_accuracy_effects" in searched.figures


def test_names_and_terms_are_explained_once_where_they_first_appear(searched):
    page, glossary = text_of(searched._document).split("## Glossary")
    assert page.count("(lr)") == page.count("(val.accuracy)") == 1
    for term in ("Total index", "Safe", "Surrogate", "Finalist", "Holm's correction", "Margin"):
        assert page.count(f"*{term}:*") == glossary.count(f"*{term}:*") == 1
        before = page[: page.index(f"*{term}:*")]
        first_use = before.lower().index(term.lower()[:8])
        assert "\n#" not in before[first_use:], term


def test_the_methods_say_what_was_run(searched):
    methods = text_of(searched._document, "Methods")
    assert "learning rate (0.0001 to 1, log scale) and width (4, 8)" in methods
    assert "32 trials of 16 configurations from a scrambled Sobol sequence." in methods
    assert "2 configurations on a shared set of 3 seeds" in methods
    assert not re.search("Optuna|Holm|samples|failed", methods)


def test_an_unsafe_default_that_is_kept_is_explained(tmp_path):
    run_here(function_study(), tmp_path, explore=16, optimize=0, confirm=0)
    document = document_of(tmp_path)
    assert document.sections[ANSWER][0].text == "Keep the defaults for now"
    assert "The answer's learning rate is not among the safe values" in text_of(document, FINDINGS)


def test_many_failures_are_a_warning_beside_the_answer(tmp_path):
    works = scored(lambda settings, split: 0)
    fill(
        tmp_path,
        lambda spec: Outcome("failed", "no images") if spec.trial_id.endswith("s1") else works(spec),
        counts={"explore": 6, "optimize": 0, "confirm": 0},
    )
    document = document_of(tmp_path)
    assert "Warning: 6 of 12 trials failed. The findings rest on the others" in text_of(document, ANSWER)
    assert table_of(document, "errors").data[["error", "trials"]].to_numpy().tolist() == [["no images", 6]]


def test_a_realigner_that_does_harm_is_said_to(tmp_path):
    def outcome(spec):
        found = scored(lambda settings, split: 0)(spec)
        found.metrics |= (
            {"test.plain_intervention_accuracy": 0.7, "test.plain_intervention_loss": 0.5} if spec.final else {}
        )
        return found

    fill(tmp_path, outcome, counts={"explore": 0, "optimize": 0})
    assert re.search(
        "realigner improves test accuracy .* and worsens test concept loss", text_of(document_of(tmp_path))
    )


def test_a_realigner_that_does_nothing_is_said_to(tmp_path):
    def outcome(spec):
        found = scored(lambda settings, split: 0)(spec)
        if spec.final:
            names = ("intervention_accuracy", "intervention_loss")
            found.metrics |= {f"test.plain_{name}": found.metrics[f"test.{name}"] for name in names}
        return found

    fill(tmp_path, outcome, counts={"explore": 0, "optimize": 0})
    assert re.search(r"realigner leaves test accuracy under corrections \S+ at 80", text_of(document_of(tmp_path)))


def test_the_commands_train_what_they_say(tmp_path, cli, capsys):
    space = {"train.lr": Log(0.001, 0.01), "model.kind": Choice("cem", "cbm_fuzzy")}
    fixed = {"data.samples": 96, "train.epochs": 2, "realigner.kind": "none", "metrics.representation": "never"}
    study = Study("real", space=space, fixed=fixed, objective="val.concept_accuracy")
    trials = run_here(study, tmp_path, explore=2, seeds=1, optimize=0, confirm=1, confirm_seeds=2).set_index("trial_id")
    document = document_of(tmp_path)
    listing = table_of(document, "trials").content
    commands = {row[0]: own["command"] for row, own in zip(listing["rows"], listing["details"], strict=True)}
    recommended = document.summary["recommendation"]
    capsys.readouterr()
    first = trials.index[trials["label"] == recommended["label"]][0]
    for trial, command in ((first, recommended["command"]), ("explore-00001-s0", commands["explore-00001-s0"])):
        code, output, error = cli(*shlex.split(command)[1:], "--json")
        assert code == 0, error
        assert json.loads(output)["val.concept_auc"] == pytest.approx(trials["val.concept_auc"][trial])
    curves = next(own for row, own in zip(listing["rows"], listing["details"], strict=True) if row[0] == first)[
        "curves"
    ]
    titles = {listing["panels"][curve[0]]["title"] for curve in curves}
    assert titles == {
        "Base model: validation loss",
        "Base model: training loss",
        "Under corrections: validation accuracy",
    }
    figure = recem.open_study(tmp_path).figures["curves"]
    assert ("ucp policy" in figure.get_suptitle(), len(figure.axes[0].collections) > 0) == (True, True)


def test_a_tuned_comparison_lists_a_value_that_one_model_alone_has(tmp_path):
    compare = {"RECEM": {"model.kind": "recem"}, "CEM": {"model.kind": "cem"}}
    study = Study("tuned", compare=compare, space={"loss.mixup": Uniform(0.2, 0.9)}, explore=0, seeds=1, optimize=0)
    store = fill(tmp_path, scored(lambda settings, split: 0), study, counts={"explore": 2})
    assert store.study.tune_each
    tuned = store.history.rounds[0].configurations["RECEM"]["loss.mixup"]
    row = table_of(document_of(tmp_path), "configurations").data.set_index("Setting").loc["loss.mixup"]
    assert (row["RECEM"], pd.isna(row["CEM"])) == (tuned, True)


@pytest.mark.parametrize(
    ("name", "label"),
    [
        ("val.task_accuracy", "validation task accuracy"),
        ("test_black.task_accuracy", "task accuracy on the test set “black”"),
        ("val_other_site.concept_auc", "concept AUC on the validation set “other_site”"),
    ],
)
def test_a_metric_on_a_shifted_set_names_that_set(name, label):
    assert VOCABULARY.metric(replace(CONCEPT_METRICS[name.partition(".")[2]], name=name)) == label


def test_a_near_tie_does_not_set_the_seeds_that_are_suggested():
    assert seeds_to_suggest([27, None, 690, 100]) == [27, 100]


def test_labels(tmp_path):
    assert (LABELS["train.lr"], LABELS.keys()) == ("learning rate", DEFAULTS.keys())
    names = ["val_acc", "config/lr", "n_layers", "top_n", "=1+1"]
    assert list(map(in_words, names)) == [
        "validation accuracy",
        "config learning rate",
        "number of layers",
        "top n",
        "=1+1",
    ]
    study = function_study(
        space={"lr": Log(1e-4, 1), "learning_rate": Choice(4, 8)},
        defaults={"lr": 0.5, "learning_rate": 4},
        objective=Metric("val.accuracy", label="share of right answers"),
    )
    run_here(study, tmp_path, **FEW)
    answer = text_of(document_of(tmp_path), ANSWER)
    assert "For validation share of right answers (val.accuracy), higher is better." in answer
    assert "learning rate" not in answer.lower()  # two settings would have that label


def test_the_shares_of_a_gain_add_up_when_some_changes_cost_a_little():
    changes = [Change("a", 0, 1, 1.062), Change("b", 0, 1, -0.002), Change("c", 0, 1, -0.06)]
    findings = SimpleNamespace(recommendation=SimpleNamespace(reason="better"))
    labels = SimpleNamespace(say=lambda name, title: name, code=str)
    table = _changes(findings, changes, labels)
    assert table.shown["% of gain"].tolist() == ["106", "0", "-6"]
