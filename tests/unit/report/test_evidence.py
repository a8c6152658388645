"""The numbers behind the report's figures, and their files."""

import math

import matplotlib.figure
import numpy as np
import pandas as pd
import pytest
from functions import function_study, run_here

import recem
from recem import Choice
from recem.analysis import search_progress
from recem.analysis.health import learning
from recem.analysis.surrogate.factors import Factor
from recem.config.space import Uniform
from recem.report.document import Figure, Table
from recem.report.figures import setting_axes, style
from recem.report.figures.drawing import draw
from recem.report.render import latex
from recem.report.render.pictures import svg


@pytest.mark.parametrize(
    ("losses", "expected"),
    [
        ([1, 0.5], 1),
        ([1, 0.995], 0),
        ([0.5, 1, 0.6], 0),
        ([-0.9, -0.95], 1),
        (np.linspace(1, 0.5, 1000), 1),  # no single step gains 1%
        ([1], math.nan),
    ],
)
def test_still_improving(losses, expected):
    assert learning.still_improving(np.array(losses)) == pytest.approx(expected, nan_ok=True)


def test_learning_curves_mark_the_best_epoch_and_say_what_has_converged(tmp_path):
    def train(config, trial):
        for epoch in range(6):
            trial.report(epoch, val_loss=1 + (epoch - config["best"]) ** 2, kept=0.5)
        return {"val.accuracy": 0.5}

    study = function_study(train=train, space={}, defaults={"best": 2}, compare={"quick": {}, "slow": {"best": 9}})
    run_here(study, tmp_path, confirm_seeds=2)
    blocks = {getattr(block, "name", ""): block for block in recem.open_study(tmp_path)._document.blocks()}
    assert blocks["convergence"].shown.to_numpy().tolist() == [
        ["quick", "5", "2", "yes"],
        ["slow", "5", "5", "no: still improving on 2 of 2 seeds"],
    ]
    dots = [line.get_xydata().tolist() for line in draw(blocks["learning_curves"]).axes[0].lines[1::2]]
    assert dots == [[[2, 1]], [[5, 17]]]


def test_the_best_so_far_skips_trials_without_a_score():
    scores = pd.Series([math.nan, 3, 5, math.nan, 2])
    assert search_progress.best_so_far(scores, -1).tolist() == pytest.approx([math.nan, 3, 3, 3, 2], nan_ok=True)


@pytest.fixture(scope="module")
def figures():
    """Of an accuracy that rises with x for kind p, and falls with it for q. Trials fail where z is over 0.8."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.random(80), "kind": rng.choice(["p", "q"], 80), "z": rng.random(80)})
    table["acc"] = 0.5 + np.where(table["kind"] == "p", 0.2, -0.1) * table["x"] + rng.normal(0, 0.001, 80)
    table["acc"] = table["acc"].where(table["z"] < 0.8)
    document = recem.analyze(table, "acc", "x,kind,z")._document
    return table, {block.name: block for block in document.blocks() if isinstance(block, Figure)}


def test_the_interaction_map_follows_the_response(figures):
    grid = figures[1]["acc_working_interaction"].data
    truth = 50 + np.where(grid["second"] == "p", 20, -10) * grid["first"].astype(float)
    assert grid["mean (%)"].tolist() == pytest.approx(truth.tolist(), abs=0.7)


def test_held_out_scores_and_failures_are_those_of_the_table(figures):
    table, found = figures
    held_out = found["held_out"].data
    assert sorted(held_out["measured"]) == pytest.approx(sorted(100 * table["acc"].dropna()))
    assert 0 < (held_out["measured"] - held_out["predicted"]).abs().mean() < 0.3
    risks = found["acc_risks"].data.query("setting == 'z'")
    assert risks["went_wrong"].sum() == risks.query("value > 0.79")["went_wrong"].sum() == table["acc"].isna().sum()


def test_narrow_figures_are_one_column_wide_and_hold_their_text(figures):
    for name, figure in figures[1].items():
        with style.styled(style.COLUMN_WIDTH):
            drawing = draw(figure, style.COLUMN_WIDTH)
            drawing.draw_without_rendering()
            box = drawing.get_tightbbox()
        assert (box.x0 >= -0.02, box.x1 <= style.COLUMN_WIDTH + 0.02) == (True, True), name
        assert "accuracy" in drawing.get_suptitle() or not name.startswith("acc")


def test_a_log_axis_has_plain_numbers():
    table = pd.DataFrame({"x": np.linspace(0, 1, 24), "loss": 10 ** np.linspace(-4, 0, 24)})
    blocks = recem.analyze(table, "loss", "x")._document.blocks()
    assert ">0.01</text>" in svg(next(block for block in blocks if getattr(block, "name", "") == "loss_effects"))


@pytest.mark.parametrize("span", [Uniform(0.0, 1.0), Choice(1, 2, 3)])
def test_a_safe_range_of_one_point_is_drawn(span):
    factor = Factor.of("x", span)
    (axis,) = style.panels(matplotlib.figure.Figure(), 1, 1, 2)
    at = setting_axes.lay_out(axis, factor)
    setting_axes.mark_levels(axis, factor, at, np.arange(len(at)) == len(at) - 1)
    (bar,) = axis.lines
    assert (np.mean(bar.get_xdata()), bar.get_marker()) == (at[-1], "s")


def test_latex_aligns_numbers_and_marks_the_best():
    shown = pd.DataFrame({"Model": ["[a]", "*b"], "Score": ["12.5", "-3.125"], "Seeds": [5, 10]})
    lines = latex.tabular(Table("t", "", shown, shown, {(0, 1)})).splitlines()
    assert lines[2] == r"\noindent\begin{tabular}{lrr}"
    assert lines[6:8] == [r"{[}a{]} & \textbf{12.5}\phantom{25} & 5 \\", r"{*}b & $-$3.125 & 10 \\"]


def test_long_curves_are_thinned_so_that_the_page_can_be_mailed(tmp_path):
    def train(config, trial):
        for step in range(20_000):
            trial.report(step, loss=1 / (1 + config["lr"] * step))
        return {"val.loss": config["lr"]}

    compare = {"slow": {"lr": 0.01}, "fast": {"lr": 0.1}}
    study = recem.Study("steps", train=train, objective="val.loss", defaults={"lr": 0.01}, seeds=1, compare=compare)
    assert len(study.run(out=tmp_path, address="none").epochs) == 40_000
    assert (tmp_path / "report/index.html").stat().st_size < 1e6
