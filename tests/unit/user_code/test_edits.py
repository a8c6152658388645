"""Edited code is never answered with old results, and edits to a study's declaration take effect."""

import importlib
import json
import sys
from dataclasses import replace

import pandas as pd
import pytest
from functions import FEW, function_study, run_here
from helpers import BRIEF

import recem
from recem import Claim, InputError
from recem.cache import hashing
from recem.store.store import Store
from recem.user_code.fingerprint import UserCode, edited
from recem.user_code.scripts import load_script

FILES = {
    "helper.py": "GAIN = 1\n\ndef scale(x):\n    return GAIN * x\n",
    "tools/deep/late.py": "OFFSET = 0\n",
    "study.py": """
import numpy as np
import recem
import helper

EXPLORE = 3
WEIGHTS = np.ones(3)
POLICY = "warn"
if True:
    np.seterr(over=POLICY)

class Shifter:
    step = 0.0

    def __call__(self, x):
        return x + self.step

shift = Shifter()

def train(config, trial):
    from tools.deep import late

    return {"val.loss": shift(helper.scale(config["x"])) + WEIGHTS.sum() + late.OFFSET}

study = recem.Study(
    "edits", train=train, space={"x": recem.Log(0.1, 1)}, defaults={"x": 1}, objective="val.loss",
    explore=EXPLORE, optimize=0, confirm=0, seeds=1,
)
print("declared")
""",
}
MODEL = """
import recem
from helper import scale

@recem.register_model("scaled")
class Scaled(recem.CEM):
    def encode(self, features):
        return super().encode(scale(features))
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.chdir(tmp_path)
    for name, text in (FILES | {"model.py": MODEL}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    return tmp_path


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def fresh(file):
    """As a new process would load it."""
    for name in ("helper", "tools", "tools.deep", "tools.deep.late"):
        sys.modules.pop(name, None)
    importlib.invalidate_caches()
    return load_script(file)


def run(project, **keywords):
    return run_here(fresh(project / "study.py").study, "out", **keywords)


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("helper.py", "GAIN * x", "GAIN * x * x"),
        ("helper.py", "GAIN = 1", "GAIN = 2"),
        ("tools/deep/late.py", "0", "1"),
        ("study.py", "+ WEIGHTS.sum()", "- WEIGHTS.sum()"),
        ("study.py", "np.ones(3)", "np.ones(4)"),
        ("study.py", "step = 0.0", "step = 0.1"),
        ("study.py", "x + self.step", "x - self.step"),
        ("study.py", '"warn"', '"ignore"'),
    ],
)
def test_an_edit_is_refused_with_its_file_and_both_ways_on(project, file, old, new):
    before = run(project)
    edit(project / file, old, new)
    with pytest.raises(InputError, match=rf"ran: .*{file}.* another --out .* --allow-code-change"):
        run(project)
    assert Store.open("out").trials().equals(before)


def test_a_change_that_is_allowed_is_recorded_and_reported(project):
    run(project)
    edit(project / "helper.py", "GAIN = 1", "GAIN = 1.0")
    assert run(project, explore=5, allow_code_change=True).groupby("code", sort=False).size().tolist() == [3, 2]
    assert "Warning: The trials ran 2 versions of your code (3 and 2 trials)" in str(recem.open_study("out"))
    assert len(run(project, explore=6)) == 6


def test_comments_and_the_declaration_are_no_edit(project):
    run(project)
    edit(project / "helper.py", "def scale(x):", "# Doubles nothing.\n\ndef scale(x):")
    edit(project / "study.py", "EXPLORE = 3", "EXPLORE = 5\n\n")
    edit(project / "study.py", "seeds=1,", "seeds=1, margin=0.25, question='Why?',")
    edit(project / "study.py", 'print("declared")', "print(study.name)")
    trials = run(project)
    assert (len(trials), trials["code"].nunique()) == (5, 1)
    assert (Store.open("out").study.margin, Store.open("out").study.question) == (0.25, "Why?")


def test_a_module_that_was_edited_but_not_reloaded_counts_as_it_is_loaded(project):
    study = fresh(project / "study.py").study
    edit(project / "helper.py", "GAIN * x", "GAIN * x * x")
    run_here(study, "out")
    with pytest.raises(InputError, match=r"scale in helper\.py"):
        run(project)


def cell(text, namespace):
    exec(text, namespace)
    return function_study(train=namespace["train"])


def test_a_notebooks_function_is_known_by_its_code_and_values(tmp_path):
    text = "def train(config, trial):\n    calls.append(config)\n    return {'val.accuracy': table['a'].sum() * SCALE}"
    notebook = {"__name__": "__main__", "SCALE": 1, "calls": [], "table": pd.DataFrame({"a": [1], "b": ["x"]})}
    run_here(cell(text, notebook), tmp_path, **FEW)
    trials = run_here(cell(f"\n\n{text}", notebook), tmp_path, explore=4)
    assert (len(trials), len(notebook["calls"]), trials["code"].nunique()) == (4, 4, 1)
    changes = {"SCALE": 2, "table": pd.DataFrame({"a": [1], "b": ["y"]})}
    for name, value in changes.items():
        with pytest.raises(InputError, match=f"ran: {name}\\."):
            run_here(cell(text, notebook | {name: value}), tmp_path)
    with pytest.raises(InputError, match=r"ran: train\."):
        run_here(cell(text.replace("* SCALE", "/ SCALE"), notebook), tmp_path)


def hashes(text):
    notebook = {"__name__": "__main__"}
    exec(f"import functools, recem, torch\n{text}", notebook)
    return UserCode({"train": notebook["train"]}).hashes


def test_closures_and_decorated_functions_are_followed():
    for text in (
        "def make(k):\n    return lambda: k\ntrain = make(1)",
        "train = recem.Uniform(0, 1)",
        "train = functools.partial(lambda k: k, 1)",
        "@torch.no_grad()\ndef train():\n    return 1",
        "@functools.cache\ndef load():\n    return 1\ntrain = lambda: load()",
        "weights = {'w': torch.ones(1)}\ntrain = lambda: weights",
        "class Base:\n    def f(self):\n        return 1\nclass Child(Base): ...\ntrain = Child().f",
    ):
        assert not edited(hashes(text), hashes(text)), text
        assert edited(hashes(text), hashes(text.replace("1", "2"))), text


@pytest.mark.parametrize(
    ("text", "old", "new"),
    [
        ("train = lambda: dict(alpha=1)", "alpha", "gamma"),
        ("def train(a, b):\n    return a - b", "a, b", "b, a"),
        ("steps = {'scale': 1, 'shift': 1}\ntrain = lambda: steps", "'scale': 1, 'shift': 1", "'shift': 1, 'scale': 1"),
        ("def f(): return 1\ntrain = lambda: globals()['f']()", "return 1", "return 2"),
        ("class Net: ...\ntrain = Net()\ntrain.act = torch.nn.ReLU", "ReLU", "Tanh"),
        ("class Table(dict):\n    def f(self): return 1\ntrain = Table()", "return 1", "return 2"),
        ("train = [[] for _ in range(40)]\nfor node in train: node += [*train, 'x']", "'x'", "'y'"),
    ],
    ids=["a keyword", "a signature", "an order", "a look-up", "an attribute", "a subclass", "a dense graph"],
)
def test_a_small_edit_is_noticed(text, old, new):
    assert not edited(hashes(text), hashes(text))
    assert edited(hashes(text), hashes(text.replace(old, new)))


def test_the_cache_follows_an_edit_to_a_models_helper_and_says_when_it_is_used(project, capsys):
    def accuracy():
        fresh(project / "model.py")
        values = BRIEF | {"model.kind": "scaled", "data.samples": 96, "train.epochs": 6}
        return recem.train(set=values).metrics["val.concept_auc"], "from the cache" in capsys.readouterr().err

    first, cached = accuracy()
    assert (cached, accuracy()) == (False, (first, True))
    edit(project / "helper.py", "GAIN = 1", "GAIN = 0")
    assert accuracy() == (0.5, False)


def test_our_own_codes_digest_follows_subfolders(tmp_path, monkeypatch):
    (tmp_path / "models/deep").mkdir(parents=True)
    monkeypatch.setattr(hashing, "__file__", str(tmp_path / "cache/hashing.py"))
    digests = set()
    for text in ("a = 1", "a = 2"):
        (tmp_path / "models/deep/layer.py").write_text(text)
        digests.add(hashing.code_digest.__wrapped__("models"))
    assert len(digests) == 2


def test_an_upgrade_does_not_block_resuming_and_is_reported(tmp_path, monkeypatch):
    run_here(function_study(), tmp_path, **FEW)
    monkeypatch.setattr("recem.user_code.fingerprint.__version__", "9.0")
    assert run_here(function_study(), tmp_path, explore=4)["versions"].nunique() == 2
    (check,) = [check for check in recem.open_study(tmp_path).summary["health"] if check["name"] == "versions"]
    assert f"recem {recem.__version__}+" in check["text"]
    assert "numpy" not in check["text"]


def test_edited_counts_claims_and_margin_take_effect_and_flags_outlast_an_unedited_file(tmp_path, capsys):
    study = function_study(compare={"a": {"lr": 0.01}, "b": {"lr": 0.5}}, seeds=3)
    run_here(study, tmp_path, seeds=4, margin=0.1)
    assert len(run_here(study, tmp_path)) == 8
    assert Store.open(tmp_path).study.margin == 0.1
    edited_study = replace(study, seeds=5, margin=0.2, claims=[Claim("a wins", "a", "b", "test.accuracy")])
    summary = edited_study.run(out=tmp_path, address="none").summary
    assert [(claim["verdict"], claim["difference"]["seeds"]) for claim in summary["claims"]] == [("supported", 5)]
    assert json.loads((tmp_path / "study.json").read_text())["margin"] == 0.2
    assert len(run_here(replace(edited_study, seeds=2), tmp_path)) == 10
    assert "seeds stays at 5" in capsys.readouterr().out


def test_a_count_can_be_lowered_as_far_as_the_stored_trials(tmp_path):
    def train(config, trial):
        if len(list((tmp_path / "trials").iterdir())) == 2 and not (tmp_path / "stopped").exists():
            (tmp_path / "stopped").touch()
            raise KeyboardInterrupt
        return {"val.accuracy": 1}

    study = function_study(train=train, explore=50, seeds=1, optimize=0, confirm=0)
    with pytest.raises(KeyboardInterrupt):
        run_here(study, tmp_path)
    assert len(run_here(replace(study, explore=4), tmp_path)) == 4
