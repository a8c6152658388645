"""`recem compare`."""

import json

import numpy as np
import pandas as pd
import pytest
from functions import FEW, function_study, run_here

from recem import Choice, Metric, Uniform
from recem.analysis.side_by_side import overlap


def peaked(config, trial):
    """Within half a point of its best for 0.2 on either side of the peak."""
    noise = np.random.default_rng(trial.seed).normal(0, 0.0002)
    return {"val.accuracy": 0.9 - 0.125 * (config["x"] - config["peak"]) ** 2 + noise}


@pytest.mark.every_figure
def test_two_studies_share_the_values_that_are_safe_in_both(tmp_path, cli, capsys):
    for name, peak, kinds in (("a", 0.3, "pq"), ("<b>", 0.6, "qr")):
        space = {"x": Uniform(0.0, 1.0), "kind": Choice(*kinds)}
        study = function_study(train=peaked, space=space, defaults={"x": 1.0, "kind": "q", "peak": peak})
        run_here(study, tmp_path / name, explore=16, optimize=0, confirm=1, confirm_seeds=3)
    capsys.readouterr()
    code, output, error = cli("compare", tmp_path / "a", tmp_path / "<b>", "--out", tmp_path / "both", "--json")
    assert code == 0, error
    summary = json.loads(output)
    assert summary["safe_in_all"] == {"x": [pytest.approx([0.4, 0.5], abs=0.03)], "kind": ["q"]}
    assert [own["parameters"]["x"]["total"] > 0.95 for own in summary["studies"].values()] == [True, True]
    scores = pd.read_csv(tmp_path / "both/tables/scores.csv")
    assert scores["val.accuracy (%)"].tolist() == pytest.approx([83.9, 90, 88, 90], abs=0.1)
    page = (tmp_path / "both/index.html").read_text()
    assert "<b>" not in page
    assert "the studies search kind over different ranges" in page
    assert not (tmp_path / "a/report").exists()


def test_a_study_without_a_ranking_is_compared_with_a_warning(tmp_path, cli):
    run_here(function_study(), tmp_path / "a", **FEW | {"explore": 16})
    run_here(function_study(), tmp_path / "b", **FEW)
    code, output, error = cli("compare", tmp_path / "a", tmp_path / "b", "--out", tmp_path / "both")
    assert code == 0, error
    assert "Warning: the trials of b cannot yet say which settings matter." in output


def test_studies_that_cannot_be_compared_are_refused(tmp_path, cli):
    run_here(function_study(), tmp_path / "a", **FEW)
    run_here(function_study(objective=Metric("val.accuracy", minimize=True)), tmp_path / "b", **FEW)
    cases = {
        "Give 2 to 12": ["a"],
        "given twice": ["a", "a"],
        "holds no study": ["a", "c"],
        "minimized in some": ["a", "b"],
    }
    for words, names in cases.items():
        code, _, error = cli("compare", *(tmp_path / name for name in names), "--out", tmp_path / "both")
        assert (code, words in error) == (2, True), error


def test_the_overlap_of_stretches_and_values():
    assert overlap([[0, 2], [5, 9]], [[1, 6]]) == [[1, 2], [5, 6]]
    assert overlap([[0, 2]], [1, 3]) == overlap([1, 3], [[0, 2]]) == [1]
