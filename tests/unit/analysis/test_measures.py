"""Each metric has its own direction, margin and scale."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from helpers import random_search
from stores import fill, scored

import recem
from recem import Metric
from recem.analysis.metrics.measures import completed

SPREAD = np.linspace(0, 1, 21)


@pytest.mark.parametrize(
    ("metric", "values", "margin", "log"),
    [
        (Metric("acc"), 0.7 + SPREAD / 5, 0.005, False),
        (Metric("accuracy"), 70 + 20 * SPREAD, 0.5, False),
        (Metric("error", minimize=True), 0.1 + SPREAD / 5, 0.005, False),
        (Metric("mse"), 0.001 + SPREAD / 500, 0.0001, False),
        (Metric("perplexity"), 1200 + 800 * SPREAD, 40, False),
        (Metric("loss"), 10 ** (4 * SPREAD - 2), 0.05, True),
        (Metric("loss"), np.r_[0.4 + SPREAD / 5, 40_000], 0.01, False),
        (Metric("loss"), (SPREAD - 0.501) ** 2, 0.003, False),
        (Metric("loss", log=False, margin=3), 10 ** (4 * SPREAD - 2), 3, False),
    ],
)
def test_the_margin_and_the_scale_suit_the_values(metric, values, margin, log):
    measure = completed(metric, pd.Series(values), metric.name)
    assert (measure.margin, measure.log) == (pytest.approx(margin), log)


@pytest.mark.parametrize("size", [1e-3, 1e-8])
def test_a_small_valued_loss_is_ranked(size):
    table = pd.DataFrame(
        product(["gelu", "relu", "tanh"], [16, 64], [1e-4, 1e-3, 1e-2]), columns=["act", "width", "lr"]
    )
    loss = size * (1 + 1.7 * (table["act"] == "tanh") + np.random.default_rng(0).normal(0, 0.02, 18))
    found = recem.analyze(table.assign(val_mse=loss), "val_mse", list(table), minimize=True).summary["metrics"]
    assert next(iter(found["val_mse"]["parameters"])) == "act"
    assert "tanh" not in found["val_mse"]["effects"]["act"]["safe_range"]


def with_loss():
    table = random_search(32)
    return table.assign(val_loss=2 * (1 - table["acc"]))


@pytest.mark.parametrize("flags", [[], ["--minimize"], ["--minimize", "val_loss"]])
def test_a_loss_and_an_accuracy_each_have_their_direction(analyze, tmp_path, flags):
    summary = analyze(with_loss(), *flags, "--metric", "val_loss", "--metric", "acc", "--params", "lr", "--log", "lr")
    assert [found["direction"] for found in summary["metrics"].values()] == ["minimize", "maximize"]
    assert [found["effects"]["lr"]["best"] for found in summary["metrics"].values()] == [pytest.approx(1e-3, 0.4)] * 2
    page = (tmp_path / "report/report.md").read_text()
    assert page.index("lower is better") < page.index("depends most on")


def test_unclear_directions_are_asked_for_in_one_message():
    table = random_search(8).assign(a=range(8), b=range(8))
    (doubt,) = [text for text in recem.analyze(table, ["a", "b"], "lr").summary["warnings"] if "better" in text]
    assert doubt.startswith("Is a higher a and b better?")
    assert not recem.analyze(table, ["a", "b"], "dropout", minimize="a", maximize="b").summary["warnings"]


def test_a_margin_can_name_one_metric(analyze):
    flags = ["--metric", "val_loss", "--metric", "acc", "--params", "lr"]
    summary = analyze(with_loss().head(8), *flags, "--margin", "val_loss=0.3", "--margin", "0.02")
    assert [found["margin"] for found in summary["metrics"].values()] == [0.3, 0.02]
    code, error = analyze(with_loss(), *flags, "--margin", "val_los=0.3")
    assert (code, "Unknown metric 'val_los'" in error) == (2, True)


def test_a_stored_study_takes_a_margin_for_one_metric(tmp_path):
    fill(tmp_path, scored(lambda settings, split: 0), counts={"explore": 2, "optimize": 0, "confirm": 0})
    metrics = recem.open_study(tmp_path, margin={"val.task_accuracy": 0.03}).summary["metrics"]
    assert [metrics[f"val.{name}_accuracy"]["margin"] for name in ("task", "concept")] == [0.03, 0.005]


def test_a_loss_over_decades_is_analysed_by_its_logarithm():
    table = random_search(48)
    # The logarithm is 4 u + 2 v for uniform u and v, so the shares are 16 to 4.
    loss = 10 ** (np.log10(table["lr"]) + 4 * table["dropout"])
    results = recem.analyze(table.assign(loss=loss), "loss", "lr,dropout", log="lr")
    assert results.indices["total"].tolist() == pytest.approx([0.8, 0.2], abs=0.03)
    assert "analysed by its logarithm, since its values span decades" in str(results)
