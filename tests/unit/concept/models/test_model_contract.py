"""What every model kind must do."""

from functools import cache

import numpy as np
import pytest
import torch
from helpers import VARIANTS, digits, table, train

import recem
from recem.concept.inference.export import write_model
from recem.concept.models.base import ConceptModel, Shape
from recem.concept.training.configuration import resolve
from recem.concept.training.network import build_model

pytestmark = pytest.mark.parametrize("variant", VARIANTS)


@cache
def trained(variant):
    longer = {"train.epochs": 16, "train.head_epochs": 8, "train.lr": 0.005, "train.head_lr": 0.02}
    return train(VARIANTS[variant] | longer, digits(480), final=True)


def test_shapes_and_the_fast_predictor(variant):
    model = build_model(Shape(10, digits().concepts, 24), resolve(VARIANTS[variant])).eval()
    encoding = model.encode(torch.randn(5, 10))
    values, corrected = torch.rand(5, 3, 32), torch.zeros(5, 3, 32)
    assert encoding.logits.shape == (5, 32)
    assert model.uncorrected(encoding).shape[:2] == (5, 32)
    logits = model.predictor(encoding)(values, corrected)
    assert logits.shape == (5, 3, 24)
    assert torch.allclose(logits, ConceptModel.predictor(model, encoding)(values, corrected), atol=1e-5)


def test_it_learns_and_corrections_help(variant):
    metrics = trained(variant).metrics
    assert metrics["val.task_accuracy"] > 0.3  # chance is 1/24
    assert metrics["val.concept_auc"] > 0.85
    assert metrics["val.corrected_accuracy"] >= metrics["val.task_accuracy"]
    ends = table(trained(variant), "curves").query("split == 'val' and step == 8")
    assert ends["accuracy"].tolist() == [metrics["val.corrected_accuracy"]] * 2
    assert ends["loss"].tolist() == [0, 0]


@pytest.mark.parametrize("finetune", [False, True])
def test_save_and_load(variant, finetune, tmp_path):
    outcome = train(VARIANTS[variant] | {"backbone.finetune": True}, final=True) if finetune else trained(variant)
    write_model(outcome.model, {"trial": {}}, tmp_path)
    model, test = recem.load(tmp_path), digits(192 if finetune else 480).splits["test"]
    labels = np.array(model.classes)[test.labels]
    right = [found.label == label for found, label in zip(model.predict(test.inputs), labels, strict=True)]
    assert right == table(outcome, "samples").query("split == 'test'")["task_accuracy"].tolist()
    (found,) = model.predict(test.inputs[0], {"top_left_ink": "red"})
    assert [found.concepts[f"top_left_ink::{ink}"] for ink in ("red", "green", "blue")] == [1, 0, 0]


@pytest.mark.parametrize(("finetune", "zero"), [(False, 0), (True, 2), (True, 3)])
def test_the_engines_agree(variant, finetune, zero):
    values = VARIANTS[variant] | {"backbone.finetune": finetune, "train.optimizer": "sgd", "train.zero": zero}
    plain, deepspeed = (train(values | {"train.engine": engine}, digits(96)) for engine in ("torch", "deepspeed"))
    assert deepspeed.facts["engine"] == "deepspeed"
    for column in ("loss_total", "monitor"):
        assert table(deepspeed, "epochs")[column].tolist() == pytest.approx(
            table(plain, "epochs")[column].tolist(), rel=1e-4
        )


def test_it_trains_in_bf16(variant):
    exact, fast = (train(VARIANTS[variant] | {"train.precision": p}, digits(96)) for p in ("fp32", "bf16"))
    first = [table(outcome, "epochs")["loss_total"][0] for outcome in (exact, fast)]
    assert first[0] != first[1] == pytest.approx(first[0], rel=0.05)
