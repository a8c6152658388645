"""The Python interface returns results, and leaves the caller's process alone."""

import builtins
import doctest
import inspect
import json
import logging
import os
import signal
import subprocess
import sys
import warnings

import numpy as np
import optuna
import pandas as pd
import pytest
import torch
from functions import FEW, function_study, run_here
from helpers import BRIEF, ROOT, digits

import recem

SMALL = BRIEF | {"data.samples": 96}


def process_state():
    loggers = [logging.root, logging.getLogger("optuna"), logging.getLogger("mine")]
    return {
        "environment": dict(os.environ),
        "loggers": [(logger.level, list(logger.handlers)) for logger in loggers],
        "disabled": logging.root.manager.disable,
        "filters": list(warnings.filters),
        "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        "random": [torch.get_rng_state().tolist(), np.random.get_state()[1].tolist()],
        "threads": torch.get_num_threads(),
    }


@pytest.fixture
def untouched(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["ipykernel_launcher.py", "-f", "kernel.json"])
    optuna.logging.set_verbosity(optuna.logging.INFO)
    logging.disable(logging.DEBUG)
    yield process_state
    logging.disable(logging.NOTSET)


def test_a_study_leaves_the_process_as_it_was(untouched, tmp_path):
    before = untouched()
    results = function_study().run(out=tmp_path, address="none", **FEW | {"optimize": 1})
    assert untouched() == before
    assert results.summary["next_command"] == f"study.run(out='{tmp_path}', explore=32, seeds=2)"


def test_train_returns_results_and_leaves_the_process_as_it_was(untouched, tmp_path):
    before = untouched()
    result = recem.train(set=SMALL | {"train.engine": "deepspeed"}, seed=5, out=tmp_path)
    assert untouched() == before
    assert result.epochs["stage"].tolist() == ["joint", "joint", "realigner"]
    first = result.curves.query("split == 'test' and step == 0 and not realigned")
    assert first["accuracy"].item() == result.metrics["test.task_accuracy"] == result.trials["test.task_accuracy"][0]
    image = digits().splits["val"].inputs[0]
    assert result.model.predict(image) == recem.load(tmp_path).predict(image)
    assert len(result.figures["curves"].axes[0].lines) == 2
    assert "task_accuracy" in result._repr_html_()


def test_train_raises_and_never_exits():
    with pytest.raises(recem.InputError, match="Did you mean"):
        recem.train(set={"train.lrr": 1})
    with pytest.raises(recem.TrainingFailed, match="diverged"):
        recem.train(set=SMALL | {"train.lr": 1e9, "train.optimizer": "sgd"})


def test_run_in_a_notebook_reads_no_flags(untouched, monkeypatch):
    monkeypatch.setattr(builtins, "get_ipython", object, raising=False)
    monkeypatch.delattr(sys.modules["__main__"], "__file__", raising=False)
    monkeypatch.setattr(recem.Study, "run", lambda study: study.name)
    assert recem.run(function_study()) == "bowl"


def test_a_file_that_runs_its_study_on_import_is_refused(tmp_path, cli):
    (tmp_path / "eager.py").write_text("import recem\nstudy = recem.Study('eager')\nstudy.run(address='none')")
    code, _, error = cli("run", tmp_path / "eager.py")
    assert (code, "__main__" in error) == (2, True)


def test_results_need_no_drawing_and_write_nothing(tmp_path):
    run_here(function_study(), tmp_path, **FEW | {"confirm": 1})
    program = (
        "import os, sys, recem; before = dict(os.environ); results = recem.open_study(sys.argv[1]);"
        "results.indices, results.effects; assert os.environ == before;"
        "print(results.summary['state'], *{'matplotlib', 'torch', 'ray'} & set(sys.modules))"
    )
    bare = {name: value for name, value in os.environ.items() if not name.startswith("KMP_")}
    assert subprocess.check_output([sys.executable, "-c", program, tmp_path], text=True, env=bare) == "finished\n"
    assert not (tmp_path / "report").exists()


def test_a_frame_and_its_file_give_the_same_analysis(tmp_path, cli):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"lr": 10 ** rng.uniform(-4, 0, 24), "kind": ["<b>", None] * 12}, index=range(24, 0, -1))
    frame["loss"] = (np.log10(frame["lr"]) + 2) ** 2 + rng.normal(0, 0.01, 24)
    results = recem.analyze(frame, metric="loss", params=["lr", "kind"], log="lr", minimize=True)
    assert results.recommendation["lr"] == pytest.approx(0.01, rel=0.3)
    assert results.indices["setting"].tolist() == ["lr", "kind"]
    assert len(results.trials) == 24
    frame.to_csv(tmp_path / "trials.csv", index=False)
    flags = ["--metric", "loss", "--params", "lr,kind", "--log", "lr", "--minimize", "--out", tmp_path, "--json"]
    assert json.loads(cli("analyze", tmp_path / "trials.csv", *flags)[1]) == results.summary


def test_a_users_text_stays_text_in_a_notebook(tmp_path):
    def train(config, trial):
        raise ValueError("<script>alert(1)</script>")

    with pytest.raises(recem.StudyFailed):
        function_study(train=train).run(out=tmp_path, address="none")
    assert "&lt;script&gt;alert" in recem.open_study(tmp_path)._repr_html_()


@pytest.mark.parametrize("name", recem.__all__)
def test_a_public_name_has_a_type_and_an_example_that_runs(name):
    public = getattr(recem, name)
    assert f" {name}" in (ROOT / "recem/__init__.py").read_text().partition("__all__ = ")[0]
    if inspect.isclass(public) and issubclass(public, Exception):
        return
    assert ">>> " in public.__doc__
    names = {"recem": recem, "np": np, "torch": torch, "nn": torch.nn, "__name__": "example"}
    names |= {other: getattr(recem, other) for other in recem.__all__}
    example = doctest.DocTestParser().get_doctest(public.__doc__, names, name, None, None)
    assert doctest.DocTestRunner().run(example).failed == 0
