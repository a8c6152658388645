"""Trials from before and after a change to what a function reads are never pooled."""

import os
import shutil
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from functions import run_here

import recem
from recem import InputError, Study, Uniform
from recem.store.store import Store
from recem.user_code.reads import stamps

IMPORTS = """
import glob, importlib, os, sqlite3, subprocess, sys
from pathlib import Path
import numpy as np, pandas as pd, pyarrow.parquet as pq, torch
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "project/data").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setenv("FOLD", "1")
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")  # Python would miss a script's edit within the same second


def run(expression, setup="", out="run", **keywords):
    namespace = {"__name__": "__main__"}
    exec(f"{IMPORTS}{setup}\ndef train(config, trial):\n    return {{'val.loss': float({expression})}}", namespace)
    fields = {"space": {"x": Uniform(0.0, 1.0)}, "defaults": {"x": 0.5}, "fixed": {"source": "data/given.parquet"}}
    study = Study("reads", train=namespace["train"], objective="val.loss", optimize=0, confirm=0, seeds=1, **fields)
    return run_here(study, out, **{"explore": 2} | keywords)


def table(file):
    return lambda value: pd.DataFrame({"y": [value]}).to_parquet(file)


def text(file, pattern="{}"):
    return lambda value: Path(file).write_text(pattern.format(value))


def script_with_helper(value):
    Path("train.py").write_text("import helper\nprint(helper.VALUE)")
    Path("helper.py").write_text(f"VALUE = {value}")


def script_that_reads(expression, write):
    def prepare(value):
        Path("train.py").write_text(f"import os\nprint({expression})")
        write(value)

    return prepare


def images(value):
    """One among 300 changes, and keeps its size."""
    for number in range(300):
        Path(f"data/{number % 10}").mkdir(exist_ok=True)
        Path(f"data/{number % 10}/{number}.png").write_text(str(value if number == 137 else 0))


def fold(value):
    os.environ["FOLD"] = str(value)


RUN = "subprocess.check_output([sys.executable, 'train.py'])"
LOADER = """
def read(paths):
    return sum(int(Path(path).read_text()) for path in paths)
def total():
    paths = [f"dat{'a'}/{n % 10}/{n}.png" for n in range(300)]
    return sum(torch.utils.data.DataLoader(paths, 50, num_workers=1, collate_fn=read))
"""
INPUTS = {
    "a file": ("open(''.join(['a', '.txt'])).read()", "", text("a.txt"), r"a\.txt"),
    "a table": ("pd.read_csv('a.csv').y[0]", "", text("a.csv", "y\n{}"), r"a\.csv"),
    "a compiled reader": ("pq.read_table('a.parquet')['y'][0].as_py()", "", table("a.parquet"), r"a\.parquet"),
    "a joined path": (
        "pq.read_table(ROOT / 'a.parquet')['y'][0].as_py()",
        "ROOT = Path('data')",
        table("data/a.parquet"),
        r"data/a\.parquet",
    ),
    "a formatted path": (
        "pq.read_table(f'data/fold{K}.parquet')['y'][0].as_py()",
        "K = 1",
        table("data/fold1.parquet"),
        r"data/fold1\.parquet",
    ),
    "a setting": ("pq.read_table(config['source'])['y'][0].as_py()", "", table("data/given.parquet"), "given"),
    "a data set's folder": ("pq.read_table(ROOT)['y'][0].as_py()", "ROOT = 'data'", table("data/0.parquet"), "data"),
    "a mapped array": (
        "X[0]",
        "X = np.load('a.npy', mmap_mode='r')[:1]",
        lambda value: np.save("a.npy", [value, 0]),
        r"a\.npy",
    ),
    "a variable": ("os.environ['FOLD']", "", fold, "the environment variable FOLD"),
    "a variable by getenv": ("os.getenv('fold'.upper(), 0)", "", fold, "the environment variable FOLD"),
    "a script": (RUN, "", text("train.py", "print({})"), r"train\.py"),
    "a script in a shell": (
        "subprocess.check_output(f'{sys.executable} -m train --x={config[\"x\"]}', shell=True)",
        "",
        text("train.py", "print({})"),
        r"train\.py",
    ),
    "a script's module": (RUN, "", script_with_helper, "helper"),
    "a script's data": (RUN, "", script_that_reads("open('a.txt').read()", text("a.txt")), r"a\.txt"),
    "a script's variable": (RUN, "", script_that_reads("os.environ['FOLD']", fold), "FOLD"),
    "one more file in a folder": (
        "sum(len(open(file).read()) for file in glob.glob(f'{\"dat\"}a/*.txt'))",
        "",
        lambda value: Path(f"data/{value}.txt").write_text("1"),
        r"the list of the \.txt files in data",
    ),
    "many images": ("sum(int(p.read_text()) for p in Path('data').rglob('*.png'))", "", images, r"\.png files in data"),
    "a loader's process": ("total()", LOADER, images, r"\.png files in data"),
}


@pytest.mark.parametrize("name", INPUTS)
def test_a_changed_input_is_refused_by_name_and_an_equal_one_is_not(name):
    expression, setup, write, words = INPUTS[name]
    write(1)
    run(expression, setup)
    write(1)
    assert run(expression, setup, explore=3)["val.loss"].tolist() == [1] * 3
    write(2)
    with pytest.raises(InputError, match=rf"reads has changed .* ran: .*{words}.*--allow-code-change"):
        run(expression, setup, explore=4)
    trials = run(expression, setup, explore=4, allow_code_change=True)
    assert (trials["val.loss"].tolist(), trials["code"].nunique()) == ([1, 1, 1, 2], 2)
    assert len(run(expression, setup, explore=5)) == 5


def test_from_refuses_too_and_hands_the_record_on():
    expression, _, write, _ = INPUTS["a table"]
    write(1)
    run(expression)
    assert len(run(expression, out="next", from_="run")) == 2
    write(2)
    with pytest.raises(InputError, match=r"in run ran: a\.csv"):
        run(expression, out="later", from_="run")
    assert not Path("later").exists()
    with pytest.raises(InputError, match=r"a\.csv"):
        run(expression, out="next", explore=4)


OUTPUTS = """
def work(config):
    with open("train.log", "a") as log:
        log.write("more")
    Path("checkpoints").mkdir(exist_ok=True)
    torch.save(torch.tensor(config["x"]), "checkpoints/best.pt")
    torch.save(torch.tensor(config["x"]), Path("checkpoints/") / f"{config['x']}.pt")
    subprocess.run(f"echo {config['x']} > result.txt", shell=True, env={**os.environ}, check=True)
    with sqlite3.connect("runs.db") as database:
        database.execute("create table if not exists runs (x)")
        database.execute("insert into runs values (1)")
    seen = len(Path("train.log").read_text()) + len(os.listdir("checkpoints")) + len(os.environ.copy())
    return torch.load("checkpoints/best.pt") + float(open("result.txt").read()) + 0 * seen
"""


def test_a_functions_own_files_and_unread_variables_are_no_change(monkeypatch):
    for explore in (2, 3, 4):
        assert run("work(config)", OUTPUTS, explore=explore)["status"].tolist() == ["complete"] * explore
        monkeypatch.setenv("FOLD", str(explore))
        Path("train.log").write_text("")
        shutil.rmtree("checkpoints") if explore == 3 else time.sleep(0.02)
    assert not Store.open("run").history.reads


def test_a_file_that_only_later_trials_write_is_no_input():
    torch_save = "config['x'] > 0.5 and torch.save(config['x'], 'model.pt') or 1"
    Path("model.pt").write_text("from an earlier study")
    run(torch_save, explore=4)
    assert len(run(torch_save, explore=8)) == 8


def test_a_file_that_is_replaced_while_the_study_runs_stops_it():
    Path("a.txt").write_text("1")
    replace_it = "os.path.exists('run/trials/explore-00001-s0.parquet') and os.system('echo 2 > a.txt')"
    with pytest.raises(InputError, match=r"no longer as earlier trials found it: a\.txt"):
        run(f"({replace_it}, open('a.txt').read())[1]", explore=4)
    assert Store.open("run").trials()["val.loss"].tolist() == [1, 1]


def test_a_variables_value_is_not_stored(monkeypatch):
    monkeypatch.setenv("FOLD", "hunter2-hunter2")
    run("len(os.environ['FOLD'])")
    assert not [file for file in Path("run").rglob("*.*") if b"hunter2" in file.read_bytes()]


def test_a_project_may_move_and_be_resumed_from_elsewhere(tmp_path, monkeypatch):
    Path("a.txt").write_text("1")
    run("open('a.txt').read()")
    monkeypatch.chdir(tmp_path)
    assert len(run("open('a.txt').read()", out="project/run")) == 2
    monkeypatch.chdir((tmp_path / "project").rename(tmp_path / "moved"))
    assert len(run("open('a.txt').read()", explore=3)) == 3


def test_past_the_limits_sizes_and_times_stand_in_for_the_content(monkeypatch):
    monkeypatch.setattr(stamps, "_MOST_FILES_HASHED", 10)
    expression, _, write, _ = INPUTS["many images"]
    write(1)
    run(expression)
    assert list(Store.open("run").history.reads) == ["the .png files in data"]
    Path("data/7/137.png").write_text("2")
    with pytest.raises(InputError, match="files in data"):
        run(expression)
    assert recem.open_study("run").summary["state"] == "finished"


def test_what_a_module_reads_as_the_function_imports_it_counts(monkeypatch):
    Path("loading.py").write_text("import os\nVALUE = float(os.environ['FOLD'])\n")
    monkeypatch.syspath_prepend(Path.cwd())
    setup = "def value():\n    import loading\n    return loading.VALUE"
    run("value()", setup)
    fold(2)
    with pytest.raises(InputError, match="the environment variable FOLD"):
        run("value()", setup)
