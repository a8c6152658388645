"""Whole commands that need no Ray, but take too long for the unit tests."""

import json
import subprocess
import sys

import pandas as pd
import pytest
from helpers import TINY, sets

from recem.store.store import Store

DEBUGGED = """
import recem

@recem.register_model("debugged")
class Debugged(recem.CEM):
    def __init__(self, shape, settings):
        super().__init__(shape, settings)
        print("building the model")
        breakpoint()

study = recem.Study("debug", compare={"only": {"model.kind": "debugged"}}, seeds=1)
"""


@pytest.mark.parametrize(("last_command", "stored"), [("continue", 1), ("quit", 0)])
def test_prints_and_breakpoints_work_without_ray(tmp_path, last_command, stored):
    (tmp_path / "debug.py").write_text(DEBUGGED)
    program = "import sys; sys.modules['ray'] = None; from recem.cli import main; main()"
    command = [sys.executable, "-c", program, "run", "debug.py", "--address", "none", "--out", "out", *TINY]
    typed = f"p 'classes', shape.classes\n{last_command}\ny\n"
    done = subprocess.run(command, input=typed, cwd=tmp_path, capture_output=True, text=True)
    assert "building the model" in done.stdout
    assert "('classes', 24)" in done.stdout
    assert (done.returncode == 0, len(Store.open(tmp_path / "out").trials())) == (bool(stored), stored), done.stderr


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("baselines", ["--explore", 1, *sets({"metrics.representation": "confirm", "metrics.samples": 16})]),
        ("ablation", []),
        ("loss_weights", []),
        ("background_shift", []),
        ("realignment", []),
        ("realigner", ["--explore", 2, "--optimize", 1, "--confirm", 1, "--confirm-seeds", 2]),
    ],
)
def test_the_papers_studies_run_to_their_reports(tmp_path, cli, name, flags):
    brief = [*TINY, *sets({"train.epochs": 1, "train.head_epochs": 1})]
    code, _, error = cli("run", name, "--address", "none", "--out", tmp_path, "--seeds", 2, *brief, *flags)
    assert code == 0, error
    summary = json.loads((tmp_path / "report/summary.json").read_text())
    assert summary["state"] == "finished"
    assert set(summary["trials"]["statuses"]) == {"complete"}
    assert len(summary["claims"]) == len(Store.open(tmp_path).study.claims) > 0
    assert all(claim["difference"]["seeds"] == 2 and "digits" in claim["holds_for"] for claim in summary["claims"])
    if name == "background_shift":
        assert {"heatmaps.svg", "similarity.pdf"} <= {file.name for file in (tmp_path / "report/figures").iterdir()}
    if name == "baselines":
        tuned = pd.read_parquet(tmp_path / "trials").query("phase == 'explore'")
        assert tuned.groupby("label").size().tolist() == [1] * 6  # --seeds does not multiply the points


def test_the_paper_preset_learns(cli):
    small = {"backbone.name": "cnn", "backbone.image_size": 16, "backbone.augment": False, "train.epochs": 20}
    quick = {"realigner.kind": "none", "metrics.representation": "never"}
    _, output, _ = cli("train", "--preset", "paper", *sets(small | quick), "--threads", 1, "--json")
    assert json.loads(output)["test.task_accuracy"] > 0.85
