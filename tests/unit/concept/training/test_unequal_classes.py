"""A rare class, and concepts that are scores: through training, a study's report and an exported model."""

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import BRIEF, VARIANTS, lesions, make_trial, read_own_table, table, train
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score

import recem
from recem.api.workloads import open_store
from recem.concept.analysis.health import of_class_balance
from recem.concept.models.base import Batch, Progress, Shape, balancing_weights
from recem.concept.training.configuration import resolve
from recem.concept.training.network import build_model

SOFT = {"data.soft": "sign_*"}
BALANCED = {"model.class_weights": "balanced"}


@pytest.fixture(scope="module")
def few():
    return read_own_table(lesions(500), soft="sign_*")


def test_class_weights_match_a_weighted_logistic_regression_and_a_run_without_them_warns(tmp_path, cli):
    lesions(6000).to_csv(file := tmp_path / "lesions.csv", index=False)
    quick = SOFT | {"metrics.representation": "never", "realigner.kind": "none"}
    plain, weighted = (recem.train(dataset="table", data=file, set=quick | own) for own in ({}, BALANCED))
    splits = read_own_table(file.read_text(), soft="sign_*").splits
    linear = LogisticRegression(class_weight="balanced").fit(splits["train"].inputs, splits["train"].labels)
    reference = balanced_accuracy_score(splits["test"].labels, linear.predict(splits["test"].inputs))
    assert weighted.metrics["test.balanced_accuracy"] > reference - 0.03 > plain.metrics["test.balanced_accuracy"]
    assert "Accuracy is the wrong objective" in plain.warnings[0]
    assert weighted.metrics["val.task_accuracy"] < 0.96
    assert weighted.warnings == []  # it is not at chance for being less accurate than naming the majority

    _, output, error = cli("data", "--dataset", "table", "--data", file, "--set", "data.soft=sign_*")
    assert "'nevus', with 96.0% of the training samples" in output
    assert "Accuracy is the wrong objective" in error

    (found,) = weighted.model.predict(splits["test"].inputs[:1], {"sign_0": 0.7, "sign_1": "no"})
    assert (found.concepts["sign_0"], found.concepts["sign_1"]) == pytest.approx((0.7, 0))
    with pytest.raises(recem.InputError, match="a score from 0 to 1"):
        weighted.model.predict(splits["test"].inputs[:1], {"sign_0": 7})


def test_the_weighted_loss_by_hand():
    model = build_model(Shape(1, recem.Concepts(["a"]), 3), resolve(BALANCED))
    model.class_weights.copy_(balancing_weights(torch.tensor([0, 0, 0, 1]), 3))
    assert model.class_weights.tolist() == pytest.approx([2 / 3, 2, 1])
    logits = torch.tensor([[0.5, 0.25, 0.25]] * 2).log()
    assert model.task_loss(logits, torch.tensor([0, 1])) == pytest.approx((2 / 3 * np.log(2) + 2 * np.log(4)) / 2)


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_model_weights_its_task_loss_and_its_monitor(variant):
    model = build_model(Shape(4, recem.Concepts(["a", "b"]), 2), resolve(VARIANTS[variant] | BALANCED))
    features = torch.randn(6, 4)
    batch = Batch(torch.rand(6, 2), torch.ones(6, 2), torch.zeros(6, dtype=torch.long))

    def losses(weight):
        torch.manual_seed(0)
        model.class_weights.fill_(weight)
        found = model(features, batch, Progress(model.stages[-1]))
        monitor = model.monitor(features, batch, model.stages[-1])[0]
        return torch.stack([monitor, *(found[name] for name in ("task", "mixup") if name in found)]).detach()

    assert losses(3) == pytest.approx(3 * losses(1), rel=1e-5)


def test_a_users_model_cannot_silently_ignore_the_weights(few):
    @recem.register_model("unweighted")
    class Unweighted(recem.CEM):
        def losses(self, features, batch, progress):
            logits = self.classify(self.uncorrected(self.encode(features)))
            return {"task": torch.nn.functional.cross_entropy(logits, batch.labels)}

    assert "must call self.task_loss" in make_trial({"model.kind": "unweighted"} | BALANCED, few).run().error
    train({"model.kind": "unweighted"}, few)


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_model_learns_scores_and_takes_them_as_corrections(variant, few):
    seen = []
    recem.register_metric("seen_accuracy")(seen.append)
    outcome = train(VARIANTS[variant] | {"train.epochs": 8, "train.lr": 0.02}, few)
    scores, predicted = seen[0].concepts, seen[0].concept_probabilities
    assert np.abs(predicted - scores).mean() < 0.8 * np.abs(scores.round() - scores).mean()
    assert outcome.metrics["val.concept_accuracy"] == pytest.approx(((predicted > 0.5) == (scores > 0.5)).mean())
    losses = table(outcome, "curves").query("not realigned")["loss"]
    assert losses.is_monotonic_decreasing
    assert losses.iloc[-1] == 0 < losses.iloc[0]


def test_a_registered_data_set_may_hold_scores_and_a_tie_counts_for_neither_side():
    rng = np.random.default_rng(0)

    @recem.register_dataset("votes")
    def votes(path, options):
        features = rng.normal(size=(3, 100, 4))
        shares = (features[..., :3] > 0).mean(-1, keepdims=True).round() * [1, 0.5] + [0, 0.5] * (features[..., 3:] > 0)
        splits = [recem.Split(x, c, c[:, 0]) for x, c in zip(features, shares, strict=True)]
        return recem.Dataset(
            recem.Concepts(["sure", "voted"]), "ab", dict(zip(("train", "val", "test"), splits, strict=True))
        )

    seen = []
    recem.register_metric("seen_accuracy")(seen.append)
    result = recem.train(dataset="votes", set=BRIEF | {"metrics.representation": "always", "metrics.samples": 20})
    scores, predicted = seen[0].concepts[:, 1], seen[0].concept_probabilities[:, 1]
    decided = scores != 0.5
    assert 0 < decided.mean() < 1
    assert seen[0].concept_scores["accuracy"][1] == ((predicted > 0.5) == scores)[decided].mean()
    assert np.isfinite([result.metrics[f"test.{name}"] for name in ("cas", "ois", "concept_auc")]).all()


def test_a_study_judges_by_them_and_reports_each_class(tmp_path):
    lesions(1000).replace("nevus", "<b>nevus").to_csv(tmp_path / "lesions.csv", index=False)
    claims = [
        recem.Claim("Weights help", "weighted", "plain", f"test.{split}{name}")
        for name in ("balanced_accuracy", "macro_f1", "task_auc")
        for split in ("", "intervention_")
    ]
    study = recem.Study(
        "weights",
        dataset="table",
        data=tmp_path / "lesions.csv",
        fixed=BRIEF | SOFT | {"train.lr": 0.01},
        compare={"plain": {}, "weighted": BALANCED},
        objective="val.intervention_balanced_accuracy",
        claims=claims,
        seeds=2,
    )
    summary = study.run(out=tmp_path / "out", address="none").summary
    assert all(claim["difference"]["over_samples"] for claim in summary["claims"])
    assert summary["claims"][0]["difference"]["mean"] > 0
    assert summary["provenance"]["data"]["balance"]["majority_share"] == pytest.approx(0.96, abs=0.002)
    assert [check["ok"] for check in summary["health"] if check["name"] == "classes"] == [True]

    assert "has 6 samples of 'melanoma'" in summary["provenance"]["data"]["warnings"][0]
    manifest = open_store(tmp_path / "out").study.replace(require=["val.task_accuracy >= defaults"])
    assert "may rule them out" in next(of_class_balance(manifest)).text

    trials = pd.read_parquet(tmp_path / "out/trials").set_index("trial_id")
    samples = pd.read_parquet(tmp_path / "out/samples").query("split == 'test'").groupby("trial_id")
    for claim in claims:
        assert samples[claim.metric[5:]].mean().to_dict() == pytest.approx(trials[claim.metric].to_dict())

    report = tmp_path / "out/report"
    scores = pd.read_csv(report / "tables/classes.csv").set_index("label")
    recommended = trials[trials["label"] == summary["recommendation"]["label"]]
    assert scores["samples"].to_dict() == {"<b>nevus": 192, "melanoma": 8}
    assert scores["recall (%)"].mean() == pytest.approx(100 * recommended["test.balanced_accuracy"].mean())
    right = pd.read_csv(report / "figures/confusions.csv").query("label == predicted").set_index("label")
    assert right["share (%)"].to_dict() == pytest.approx(scores["recall (%)"][right.index].to_dict())
    page = (report / "index.html").read_text()
    assert "Balanced accuracy (%)" in (report / "figures/curves.svg").read_text()
    assert "<b>nevus" not in page

    by_accuracy = recem.Study("plain", dataset="table", data=study.data, fixed=study.fixed, compare={"a": {}}, seeds=1)
    assert "Accuracy is the wrong objective" in str(by_accuracy.run(out=tmp_path / "plain", address="none"))


def test_an_auc_that_is_not_computed_is_refused_as_an_objective(cli, tmp_path):
    code, _, error = cli("run", "sensitivity", "--objective", "val.intervention_task_auc", "--out", tmp_path)
    assert (code, "at most 10 classes, and the data has 24" in error) == (2, True)
