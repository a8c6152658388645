"""No trial starts from what an earlier one has left in the user's variables."""

import sys
import textwrap

import numpy as np
import pytest
from functions import run_here

import recem
from recem import Choice, InputError, Study, Uniform
from recem.user_code.state import guard

IMPORTS = """
import argparse, collections, dataclasses, functools, itertools, os, random, threading
import numpy as np, pandas as pd, torch
"""


def notebook(text, **names):
    namespace = {"__name__": "__main__", **names}
    exec(IMPORTS + textwrap.dedent(text), namespace)
    return namespace


def study_of(train, **fields):
    fields = {"space": {"x": Uniform(0.0, 1.0), "size": Choice(1, 2)}, "defaults": {"x": 0.5, "size": 1}} | fields
    return Study("state", train=train, objective="val.loss", **{"explore": 4, "optimize": 0, "confirm": 0} | fields)


def program(setup, body):
    """``body`` ends with the expression to return."""
    *steps, last = textwrap.dedent(body).strip().splitlines()
    lines = [*steps, f"return {{'val.loss': float({last})}}"]
    return textwrap.dedent(setup) + "\ndef train(config, trial):\n" + textwrap.indent("\n".join(lines), "    ")


def assert_each_trial_is_as_if_alone(text, out):
    """Returns the program's variables after the study."""
    namespace = notebook(text)
    trials = run_here(study_of(namespace["train"]), out)
    assert trials["status"].tolist() == ["complete"] * 8, trials["error"].dropna().tolist()
    for row in trials.to_dict("records"):
        train = notebook(text)["train"]
        sys.modules["random"].seed(row["seed"])
        np.random.seed(row["seed"])
        sys.modules["torch"].manual_seed(row["seed"])
        assert row["val.loss"] == train({"x": row["x"], "size": row["size"]}, None)["val.loss"]
    return namespace


MODEL = "torch.manual_seed(0)\nX = torch.randn(20, 3)\nmodel = torch.nn.Linear(3, 1)\n"
STEP = """
for _ in range(3):
    model(X).square().mean().mul(config["x"]).backward()
    optimizer.step()
"""
CARRIERS = {
    "a model": (MODEL, f"optimizer = torch.optim.SGD(model.parameters(), 0.1){STEP}model(X).sum().item()"),
    "a model, its optimizer and a schedule": (
        MODEL + "optimizer = torch.optim.Adam(model.parameters())\n"
        "schedule = torch.optim.lr_scheduler.StepLR(optimizer, 1)",
        f"{STEP}    schedule.step()\nmodel(X).sum().item()",
    ),
    "a model with a lock": (
        MODEL + "model.lock = threading.Lock()",
        f"optimizer = torch.optim.SGD(model.parameters(), 0.1){STEP}model(X).sum().item()",
    ),
    "a model that is built on first use": (
        "X = torch.ones(2, 3)\n@functools.cache\ndef build():\n    return torch.nn.LayerNorm(3)",
        f"model = build()\nX[0, 0] = 1\noptimizer = torch.optim.SGD(model.parameters(), 0.1)\n"
        f"model.bias.data += 1{STEP}model(X).sum().item()",
    ),
    "an estimator": (
        "from sklearn.linear_model import SGDRegressor\nmodel = SGDRegressor(random_state=0)",
        "model.partial_fit([[config['x']]], [1]).coef_[0]",
    ),
    "a list": ("scores = []", "scores.append(config['x'])\nmax(scores)"),
    "a long list": ("order = list(range(999))", "order.reverse()\norder[0]"),
    "a counter": ("step = 0", "global step\nstep += 1\nstep"),
    "the best so far": ("best = None", "global best\nbest = max(best or 0, config['x'])\nbest"),
    "a flag": ("warm = False", "global warm\nwas = warm\nwarm = True\nwas"),
    "results by setting": ("done = {}", "done[config['x']] = abs(config['x'])\nmax(done.values())"),
    "a shared configuration": ("args = argparse.Namespace(lr=1.0)", "args.lr *= config['x']\nargs.lr"),
    "a generator of numbers": ("rng = np.random.default_rng(0)", "rng.random()"),
    "a global generator's method": ("from random import gauss\nseen = []", "seen.append(gauss())\nsum(seen)"),
    "an array under its view": ("X = np.ones(6)\nhead = X[:2]", "np.multiply(X, config['x'], out=X)\nhead.sum()"),
    "a table": ("table = pd.DataFrame({'a': [1.0, 2.0], 'b': list('uv')})", "table['a'] *= 2\ntable['a'].sum()"),
    "an iterator": ("numbers = itertools.count()", "next(numbers)"),
    "a class's attribute": ("class Net:\n    made = 0", "Net.made += 1\nNet.made"),
    "an object": (
        "class Stop:\n    def __init__(self): self.best = 9\n"
        "    def see(self, x):\n        self.best = min(self.best, x)\n        return self.best\nstop = Stop()",
        "stop.see(config['x'])",
    ),
    "a closure": (
        "def make():\n    n = 0\n    def tick():\n        nonlocal n\n        n += 1\n        return n\n"
        "    return tick\ntick = make()",
        "tick()",
    ),
    "a default argument": ("def count(seen=[]):\n    seen.append(1)\n    return len(seen)", "count()"),
    "a partial": ("draw = functools.partial(lambda rng: rng.random(), random.Random(0))", "draw()"),
    "a cache under too short a key": (
        "cache = {}",
        "if 'X' not in cache:\n    cache['X'] = np.ones(config['size'])\ncache['X'].sum()",
    ),
    "a cache from one of two loaders": (
        "X = None",
        "global X\nif X is None:\n    X = np.ones(1) if config['size'] == 1 else np.ones(2)\nX.sum()",
    ),
    "a cache that is changed in use": (
        "@functools.lru_cache(maxsize=2)\ndef load():\n    return np.ones(3)",
        "X = load()\nX *= config['x']\nX.sum()",
    ),
    **{
        f"cached data that the {size} size clips": (
            "@functools.cache\ndef load():\n    return np.arange(4.0)",
            f"X = load()\nif config['size'] == {size}:\n    X[X > 1] = 1\nX.sum()",
        )
        for size in (1, 2)
    },
    **{
        f"a global that the {size} size clips": (
            "X = None",
            f"global X\nif X is None:\n    X = np.arange(4.0)\nif config['size'] == {size}:\n    X[2:] = 1\nX.sum()",
        )
        for size in (1, 2)
    },
    "a cached generator": ("@functools.cache\ndef rows():\n    return (n for n in range(99))", "next(rows())"),
    "a field that only a library reads": (
        "@dataclasses.dataclass\nclass Options:\n    lr: float = 1\noptions = Options()",
        "options.lr *= config['x']\ndataclasses.astuple(options)[0]",
    ),
    "a cache of a random split": ("@functools.cache\ndef split():\n    return np.random.rand(3)", "split()[0]"),
    "a first call that prepares the data": (
        "X = np.arange(3.0)\nready = False",
        "global ready\nif not ready:\n    X[:] = X - 1\n    ready = True\nX.sum()",
    ),
}


@pytest.mark.parametrize("name", CARRIERS)
def test_every_trial_starts_from_the_first_state(tmp_path, name):
    assert_each_trial_is_as_if_alone(program(*CARRIERS[name]), tmp_path)


LOAD = "loads = []\ndef read(size=3):\n    loads.append(size)\n    return np.ones(size)\n"
CACHES = {
    "functools.cache": ("load = functools.cache(read)", "load().sum()", 1),
    "lru_cache by a setting": ("load = functools.lru_cache(read)", "load(config['size']).sum()", 2),
    "a global": ("X = None", "global X\nif X is None:\n    X = read()\nX.sum()", 1),
    "a dict": ("cache = {}", "if 'X' not in cache:\n    cache['X'] = read()\ncache['X'].sum()", 1),
    "a dict by a setting": (
        "cache = {}",
        "size = config['size']\nif size not in cache:\n    cache[size] = read(size)\ncache[size].sum()",
        2,
    ),
    "a list": ("data = []", "if not data:\n    data.append(read())\ndata[0].sum()", 1),
    "a property": (
        "class Data:\n    @functools.cached_property\n    def X(self): return read()\ndata = Data()",
        "data.X.sum()",
        1,
    ),
    "beside an edit of a copy": (
        "load = functools.lru_cache(read)",
        "X = load(config['size']).copy()\nX[0] = config['x']\nX.sum()",
        6,
    ),
    "beside random draws": ("load = functools.cache(read)", "load().sum() + random.random()", 2),
    "one that the code does not show": (
        "X = None",
        "global X\nif X is None:\n    rows = read()\n    X = rows * 2\nX.sum()",
        5,
    ),
}


@pytest.mark.parametrize("name", CACHES)
def test_a_cache_of_data_stays(tmp_path, capsys, name):
    setup, body, most_loads = CACHES[name]
    assert 1 <= len(assert_each_trial_is_as_if_alone(program(LOAD + setup, body), tmp_path)["loads"]) <= most_loads
    assert "undone" not in capsys.readouterr().out


def test_logs_and_counters_keep_what_they_were_given(tmp_path):
    setup = "calls = 0\nrows = []\nby_size = collections.defaultdict(list)\ncounts = collections.Counter()\nlast = {}"
    body = """
    global calls
    calls += 1
    print(f"call {calls}, after {len(rows)}")
    rows.append(config)
    by_size[config["size"]].append(1)
    counts[config["size"]] += 1
    last["x"] = config["x"]
    config["x"]
    """
    found = assert_each_trial_is_as_if_alone(program(setup, body), tmp_path)
    assert (found["calls"], len(found["rows"]), found["counts"].total(), len(found["last"])) == (8, 8, 8, 1)
    assert sum(map(len, found["by_size"].values())) == 8


def test_the_user_is_told_once_and_the_study_extends(tmp_path, capsys):
    namespace = notebook(program(*CARRIERS["a model"]))
    run_here(study_of(namespace["train"]), tmp_path)
    assert capsys.readouterr().out.count("Trials change model. That is undone") == 1
    assert len(run_here(study_of(namespace["train"]), tmp_path, explore=5)) == 10


def test_a_module_that_the_function_imports_is_put_back_too(tmp_path, monkeypatch):
    (tmp_path / "tally.py").write_text("seen = []\n\ndef count():\n    seen.append(1)\n    return len(seen)\n")
    monkeypatch.syspath_prepend(tmp_path)
    train = notebook(program("", "from tally import count\ncount()"))["train"]
    assert set(run_here(study_of(train), tmp_path / "out")["val.loss"]) == {1}


def test_the_environment_the_folder_and_torchs_defaults_are_put_back(tmp_path):
    body = """
    found = ("LEFT" in os.environ) + (os.getcwd() == "/") + (torch.ones(1).dtype == torch.float64)
    os.environ["LEFT"] = "1"
    os.chdir("/")
    torch.set_default_dtype(torch.float64)
    found
    """
    assert set(run_here(study_of(notebook(program("", body))["train"]), tmp_path)["val.loss"]) == {0}


@pytest.mark.parametrize(
    ("setup", "body", "words"),
    [
        ("batches = (n for n in range(99))", "next(batches)", "go on in batches where the last one stopped"),
        ("X = np.ones(1000)", "X[5] += 1\nX.sum()", "changed X, .* too large to put back"),
    ],
)
def test_what_cannot_be_put_back_stops_the_study_by_name(tmp_path, monkeypatch, setup, body, words):
    monkeypatch.setattr(guard, "MOST_COPIED", 1000)
    with pytest.raises(InputError, match=words):
        run_here(study_of(notebook(program(setup, body))["train"]), tmp_path)
    assert not list((tmp_path / "trials").iterdir())


def test_each_trial_gets_its_own_settings_at_any_depth_and_in_their_own_types(tmp_path):
    def train(config, trial):
        config["optimizer"]["options"]["lr"] *= 2
        config["weights"] += 1
        types = [type(config[name]) for name in ("share", "rate", "weights")]
        assert types == [int if config["share"] == 1 else float, np.float32, np.ndarray]
        return {"val.loss": config["optimizer"]["options"]["lr"] + config["weights"].sum()}

    fixed = {"optimizer": {"options": {"lr": 1}}, "weights": np.zeros(2), "rate": np.float32(0.1)}
    study = study_of(train, space={"share": Choice(0.5, 1)}, defaults={"share": 0.5}, fixed=fixed)
    assert run_here(study, tmp_path)["val.loss"].tolist() == [4] * 8


def test_a_whole_choice_beside_the_same_fraction_is_refused(tmp_path):
    study = study_of(lambda config, trial: {}, space={"features": Choice(1, 4)}, defaults={"features": 1.0})
    with pytest.raises(InputError, match=r"features is given both as 1\.0 and as 1,"):
        run_here(study, tmp_path)


@pytest.mark.parametrize(
    ("fields", "keywords", "returned"),
    [
        ({"fixed": {"name": "caf\udce9"}}, {}, {}),
        ({"fixed": {"name": ""}}, {"set": ["name=caf\udce9"]}, {}),
        ({"fixed": {"caf\udce9": 1}}, {}, {}),
        ({"question": "caf\udce9"}, {}, {}),
        ({"compare": {"caf\udce9": {}}}, {}, {}),
        ({"fixed": {"count": 2**64}}, {}, {}),
        ({"fixed": {"count": 1}}, {"set": [f"count={10**30}"]}, {}),
        ({}, {"vary": {"size": Choice(1, 2**70)}}, {}),
        ({}, {"vary": ["size=1..1e30"]}, {}),
        ({}, {}, {"caf\udce9": 1}),
        ({}, {}, {"count": 10**400}),
    ],
)
def test_what_cannot_be_stored_gets_a_plain_message(tmp_path, fields, keywords, returned):
    with pytest.raises(InputError, match=r"no valid UTF-8|too large to store") as refusal:
        run_here(study_of(lambda config, trial: {"val.loss": 1} | returned, **fields), tmp_path, **keywords)
    assert str(refusal.value).encode()


def test_an_error_that_cannot_be_encoded_is_stored_and_a_huge_range_or_epoch_is_refused(tmp_path):
    def train(config, trial):
        if config["size"] == 2:
            raise ValueError("caf\udce9")
        return {"val.loss": 1}

    assert run_here(study_of(train), tmp_path)["error"].dropna().str.contains(r"caf\\udce9").tolist() == [True] * 4
    with pytest.raises(InputError, match="too large to store"):
        recem.Log(1, 10**400)
    with pytest.raises(InputError, match="too large to store"):
        run_here(study_of(lambda config, trial: trial.report(2**70, loss=1)), tmp_path / "epoch")
