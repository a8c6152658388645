"""The examples, and studies of functions on a Ray session that the user has opened."""

import ast
import json
import logging
import math
import os
import signal
import threading
from pathlib import Path

import nbformat
import pandas as pd
import pytest
from functions import FEW, function_study, run_here
from helpers import ROOT, TINY, wait_for
from nbclient import NotebookClient

import recem
from recem.runtime.isolation import process_preserved
from recem.user_code.scripts import load_study

pytestmark = pytest.mark.ray
EXAMPLES = ROOT / "examples"
WHERE_AND_WHEN = ["node", "seconds", "finished"]


def all_is_free(ray):
    assert ray.is_initialized()
    return wait_for(lambda: ray.available_resources().get("CPU") == 2 and not ray.util.list_named_actors(), timeout=30)


@pytest.mark.parametrize(
    "file", sorted({*EXAMPLES.glob("*.*")} - {EXAMPLES / "train_script.py"}), ids=lambda file: file.name
)
def test_an_example_is_short_and_uses_only_public_names(file):
    text = file.read_text()
    assert len(text.splitlines()) < 80
    if file.suffix == ".ipynb":
        text = "\n".join(cell.source for cell in nbformat.reads(text, 4).cells if cell.cell_type == "code")
    attributes = [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Attribute)]
    used = {node.attr for node in attributes if getattr(node.value, "id", "") == "recem"}
    assert {"Study"} <= used <= set(recem.__all__)
    assert "from recem" not in text


def test_the_scikit_learn_example_gives_the_same_rows_on_ray_and_leaves_the_session_open(session, tmp_path):
    study = load_study(str(EXAMPLES / "sklearn_function.py"))[0]
    counts = {"explore": 6, "optimize": 0, "confirm": 1, "confirm_seeds": 3}
    before = dict(os.environ), logging.getLogger("ray.tune").level
    results = study.run(out=tmp_path / "ray", **counts)
    assert (dict(os.environ), logging.getLogger("ray.tune").level) == before
    assert all_is_free(session)
    here = run_here(study, tmp_path / "here", **counts)
    pd.testing.assert_frame_equal(results.trials.drop(columns=WHERE_AND_WHEN), here.drop(columns=WHERE_AND_WHEN))
    assert results.summary["recommendation"]["label"] == "finalist 1"


def test_the_pytorch_example_is_pruned_on_ray(session, tmp_path):
    study = load_study(str(EXAMPLES / "pytorch_cbm.py"))[0]
    counts = {"explore": 3, "seeds": 1, "optimize": 10, "confirm": 1, "confirm_seeds": 3}
    results = study.run(out=tmp_path, prune=True, set={"epochs": 8}, **counts)
    assert set(results.trials["status"]) == {"complete", "pruned"}
    assert set(results.trials.query("status == 'pruned'")["phase"]) == {"optimize"}
    assert results.summary["claims"][0]["verdict"] == "supported"
    assert all_is_free(session)


def test_the_transformer_example_runs_on_ray_and_is_exported(session, tmp_path, cli):
    study = load_study(str(EXAMPLES / "transformer_realigner.py"))[0]
    fixed = [*TINY[1::2], "realigner.kind=transformer", "intervention.policy=variance"]
    results = study.run(out=tmp_path, set=fixed, **FEW | {"confirm": 1, "confirm_seeds": 1})
    assert results.trials["val.early_accuracy"].between(0, 1).all()
    assert results.trials["test.early_accuracy"].count() == 2
    assert "transformer_realigner.py" in results.summary["recommendation"]["command"]
    assert cli("export", tmp_path, "--to", tmp_path / "model")[0] == 0
    assert recem.load(tmp_path / "model").settings["realigner.kind"] == "transformer"


def test_a_function_finds_the_drivers_relative_paths_in_every_trial(session, tmp_path, monkeypatch):
    def train(config, trial):
        return {"val.accuracy": float(Path("score.txt").read_text())}

    (tmp_path / "score.txt").write_text("0.25")
    monkeypatch.chdir(tmp_path)
    assert function_study(train=train).run(**FEW | {"explore": 5}).trials["val.accuracy"].tolist() == [0.25] * 5


def test_a_wrong_return_value_is_a_message_from_ray_too(session, tmp_path):
    with pytest.raises(recem.InputError, match="must return a dict"):
        function_study(train=lambda config, trial: 0.5).run(out=tmp_path)
    assert not list(tmp_path.glob("trials/*"))
    assert all_is_free(session)


def test_an_interrupt_frees_the_workers_and_the_session_goes_on(session, tmp_path, request):
    def interrupt():
        wait_for(lambda: list(tmp_path.glob("trials/*.parquet")))
        os.kill(os.getpid(), signal.SIGINT)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        function_study().run(out=tmp_path, explore=500)
    assert all_is_free(session)
    with pytest.raises(recem.InputError, match="already connected"):
        function_study().run(out=tmp_path, address="local")


ON_RAY = """
import logging, os, sys
environment, hook = dict(os.environ), sys.excepthook
on_ray = study.run(out="ray", explore=3, optimize=0, confirm=0).trials
assert on_ray["val.mse"].tolist() == results.trials.query("phase == 'explore'")["val.mse"].head(6).tolist()
assert (dict(os.environ), sys.excepthook, sys.modules["ray"].is_initialized()) == (environment, hook, False)
assert len(study.run(address="none").trials) == len(results.trials)
"""


def test_the_notebook_runs_and_its_function_travels_to_a_local_ray(tmp_path):
    notebook = nbformat.read(EXAMPLES / "notebook.ipynb", 4)
    notebook.cells.append(nbformat.v4.new_code_cell(ON_RAY))
    NotebookClient(notebook, timeout=400, resources={"metadata": {"path": tmp_path}}).execute()
    (shown,) = [output["data"] for output in notebook.cells[2].outputs if "data" in output]
    assert "depends most on" in shown["text/html"]
    assert json.loads((tmp_path / "runs/diabetes/report/summary.json").read_text())["state"] == "finished"


def test_a_folder_that_ray_tune_has_left_is_analysed_without_its_pickles(session, tmp_path):
    from ray import tune

    def train(config):
        if config["net"]["lr"] == 0.1:
            raise ValueError("too fast")
        for epoch in range(2 if config["net"]["lr"] == 1e-5 else 4):
            tune.report({"val": {"loss": (math.log10(config["net"]["lr"]) + 3) ** 2 + 4 - epoch}, "other": 1})

    rates = [1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 0.1]
    with process_preserved():
        tune.Tuner(
            train,
            param_space={"net": {"lr": tune.grid_search(rates)}},
            tune_config=tune.TuneConfig(metric="val/loss", mode="min", reuse_actors=True),
            run_config=tune.RunConfig("sweep", storage_path=str(tmp_path), verbose=0),
        ).fit()
    pickles = list(tmp_path.rglob("*.pkl"))
    assert pickles
    for file in pickles:
        file.write_bytes(b"cos\nmkdir\n(V%s\ntR." % bytes(tmp_path / "unpickled"))
    for folder in (tmp_path, tmp_path / "sweep"):
        results = recem.analyze(folder)
        counts = {"rows": 9, "trials": 9, "scored": 7, "failed": 1, "unfinished": 1}
        assert results.summary["source"] == {"kind": "Ray Tune folder", **counts, "compared_at": None}
    assert results.recommendation == {"net/lr": 1e-3}
    assert (results.trials["val/loss"].min(), len(results.epochs)) == (1, 30)
    assert not (tmp_path / "unpickled").exists()
