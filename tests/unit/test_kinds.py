"""A kind of workload plugs in from outside, and a study loads no kind or library that it does not use."""

import json
import random
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from pydantic import ValidationError

import recem
from recem import kinds
from recem.analysis.findings import Findings
from recem.analysis.vocabulary import Vocabulary
from recem.cache.hashing import code_digest
from recem.config.space import to_json
from recem.records import Outcome
from recem.report.document import Text
from recem.report.pages.study import KindSections
from recem.search.protocols import Workload
from recem.store.declaration import Declaration
from recem.store.rows import TrialId
from recem.store.schemas import TRIAL_FACTS, floats
from recem.store.store import Store
from recem.user_code.fingerprint import UserCode
from recem.workloads.description import common_fields
from recem.workloads.kind import WorkloadKind


class OvenDeclaration(Declaration):
    subject = "an oven"

    workload: str = "oven"
    dish: str


class OvenWorkload(Workload):
    def __init__(self, request):
        study = request.study
        self.code = UserCode({})
        self.asked = OvenDeclaration(
            **common_fields(study, request.options, tune_each=False),
            dish=study.train.dish,
            fixed={},
            defaults=study.defaults,
            space={name: to_json(span) for name, span in study.space.items()},
            compare={},
            objectives=[study.objective],
            affects={stage: list(study.space) for stage in ("base", "policy", "realigner")},
            tables={"trials": TRIAL_FACTS | floats("t", study.objective), "epochs": {"epoch": "int64"}},
            command=[],
            versions={},
        )

    def runner(self, manifest):
        return self

    def run(self, spec, inputs, context):
        error = abs(spec.configuration.values["t"] - 180) + 10 + spec.seed % 7 / 10
        return Outcome(metrics={"val.error": error})


class OvenFindings(Findings):
    vocabulary = Vocabulary(setting={"t": "temperature"}.get, to_train="To bake it")

    def command(self, point, trial=None):
        return f"bake {self.study.dish} --at {self.study.values(point)['t']:g}"


class OvenSections(KindSections):
    def add_to(self, document):
        document.add("The kitchen", Text(f"It was all {self.findings.study.dish}."))


def test_a_kind_from_outside_the_package_runs_resumes_and_gets_its_report(tmp_path, monkeypatch, cli):
    kind = WorkloadKind(OvenDeclaration, OvenWorkload, OvenFindings, OvenSections)
    monkeypatch.setitem(kinds.KINDS, "oven", lambda: kind)
    oven = SimpleNamespace(recem_workload="oven", dish="bread")
    space = {"t": recem.Uniform(100.0, 260.0)}
    study = recem.Study("baking", train=oven, space=space, defaults={"t": 120.0}, objective="val.error", optimize=0)
    study.run(out=tmp_path, address="none", explore=4, confirm=0)
    results = study.run(out=tmp_path, address="none", explore=16, confirm=1)
    assert results.recommendation["t"] == pytest.approx(180, abs=10)
    assert cli("report", tmp_path)[0] == 0
    text = (tmp_path / "report/report.md").read_text()
    for words in ("Temperature", "To bake it", "bake bread --at", "## The kitchen", "all bread", "We studied an oven"):
        assert words in text

    monkeypatch.delitem(kinds.KINDS, "oven")
    assert "kind of workload 'oven'" in cli("report", tmp_path)[2]
    assert json.loads(cli("status", tmp_path, "--json")[1])["phase"] == "finished"
    store = Store.open(tmp_path)
    for part, name in ((store.study, "margin"), (store.history, "settled"), (store.history.counts, "explore")):
        with pytest.raises(ValidationError, match="frozen"):
            setattr(part, name, 1)


SCRIPT = """
import atexit, importlib, random, sys
import numpy as np
import recem

def train(config, trial):
    BODY

study = recem.Study("s", train=train, space={"x": recem.Uniform(0.0, 1.0)}, defaults={"x": 0.5}, objective="val.loss")
atexit.register(lambda: print("LOADED", [name for name in ("torch", "recem.concept") if name in sys.modules]))
"""


def run_script(folder, body, *flags):
    (folder / "s.py").write_text(SCRIPT.replace("BODY", body))
    command = [sys.executable, "-m", "recem", "run", "s.py", "--address", "none", "--out", "out", *flags]
    ended = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert ended.returncode == 0, ended.stderr
    return ended.stdout.splitlines()[-1], Store.open(folder / "out").trials()


def test_a_study_of_a_plain_function_loads_neither_torch_nor_concept_models(tmp_path):
    flags = ["--explore", "4", "--seeds", "1", "--optimize", "2", "--confirm", "1"]  # too few for Optuna's GP
    loaded, trials = run_script(tmp_path, 'return {"val.loss": config["x"]}', *flags)
    assert loaded == "LOADED []"
    assert set(trials["phase"]) == {"explore", "optimize", "confirm"}


def test_a_function_that_imports_torch_as_it_runs_finds_it_seeded(tmp_path):
    body = """torch = importlib.import_module("to" + "rch")
    drawn = {"val.loss": torch.rand(()), "numpy": np.random.rand(), "python": random.random()}
    torch.set_default_dtype(torch.float64)
    return drawn"""
    _, trials = run_script(tmp_path, body, "--explore", "2", "--seeds", "1", "--optimize", "0", "--confirm", "0")
    for trial in trials.to_dict("records"):
        seed = trial["seed"]
        assert trial["val.loss"] == torch.rand((), generator=torch.Generator().manual_seed(seed))
        assert (trial["numpy"], trial["python"]) == (np.random.RandomState(seed).rand(), random.Random(seed).random())
    assert trials["hardware"][0].endswith(f"({torch.backends.cpu.get_cpu_capability()})")


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("explore-00012-c3-s1", ("explore", 0, 12, 1, "explore-00012-c3")),
        ("optimize-00007", ("optimize", 0, 7, 0, "optimize-00007")),
        ("confirm12-003-s10", ("confirm", 12, 3, 10, "confirm12-003")),
        ("notes", ("", 0, 0, 0, "notes")),
    ],
)
def test_a_trials_id_has_its_parts(text, parts):
    found = TrialId(text)
    assert (found.kind, found.round, found.number, found.replicate, found.point) == parts


def test_a_cache_key_refuses_source_that_has_moved():
    with pytest.raises(FileNotFoundError):
        code_digest("training")


def test_no_folder_has_over_twenty_files():
    folders = [path for path in Path(recem.__file__).parent.glob("**/") if path.name != "__pycache__"]
    assert max(sum(file.is_file() for file in folder.iterdir()) for folder in folders) <= 20
