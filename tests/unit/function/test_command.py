"""Studies of a command, with the trials run by this process."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import pandas as pd
import psutil
import pytest
from functions import FEW, run_here
from helpers import status_of

import recem
from recem import Choice, Command, InputError, Log, StudyFailed
from recem.function.command.process import environment_for
from recem.function.command.project import Project, below
from recem.search.protocols import Slot

HEAD = """
import json, math, os, pathlib, random, subprocess, sys, time
given = dict(word.split("=", 1) for word in sys.argv[1:])
random.seed(given.get("seed"))
loss = 1 + 0.1 * math.log10(float(given["lr"]) / 0.01) ** 2 + random.gauss(0, 0.002)
"""
EPOCHS = """
for epoch in range(4):
    print(f"epoch {epoch} val_loss={loss + 3 - epoch}")
print("test_loss:", loss + 0.5)
"""
DAEMON = """
sleeper = "import signal, time; signal.signal(signal.SIGTERM, signal.SIG_IGN); print(flush=True); time.sleep(600)"
daemon = subprocess.Popen([sys.executable, "-c", sleeper], start_new_session=True, stdout=subprocess.PIPE)
daemon.stdout.readline()
open("pids", "a").write(f"{os.getpid()} {daemon.pid} ")
"""
ONE = FEW | {"explore": 1}
SWEEP = "sweep --address none --vary lr=log:1e-4..1 --default lr=0.5 --seeds 1 --optimize 0 --confirm 0 --out out"
TRAIN = ["--", sys.executable, "train.py", "lr={lr}", "seed={seed}"]


@pytest.fixture(autouse=True)
def _in_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def study_of(body=EPOCHS, words="", **changes):
    if body is not None:
        Path("train.py").write_text(HEAD + body)
    command = Command(f"{shlex.quote(sys.executable)} train.py lr={{lr}} seed={{seed}} {words}")
    fields = {"train": command, "space": {"lr": Log(1e-4, 1)}, "defaults": {"lr": 0.5}, "objective": "val_loss"}
    return recem.Study("theirs", **fields | changes)


def survivors():
    pids = list(map(int, Path("pids").read_text().split()))
    assert pids
    return list(filter(psutil.pid_exists, pids))


def test_a_sweep_gets_the_whole_product(cli):
    study_of(EPOCHS + "pathlib.Path(given['out'], 'model').write_text(given['lr'])")
    flags = "--vary lr=log:1e-4..0.01 --vary width=4,8 --default width=4 --objective val_loss --explore 16 --confirm 1"
    code, output, _ = cli(*SWEEP.split(), *flags.split(), "--json", *TRAIN, "width={width}", "out={folder}")
    summary = json.loads(output)
    assert code == 0
    shares = summary["metrics"]["val_loss"]["parameters"]
    assert (shares["lr"]["total"], shares["width"]["total"]) == pytest.approx((1, 0), abs=0.05)
    recommended = summary["recommendation"]
    assert recommended["settings"] == {"lr": pytest.approx(0.01, rel=0.6), "width": 4}
    assert {float(Path(folder, "model").read_text()) for folder in recommended["folders"]} == {
        recommended["settings"]["lr"]
    }
    assert recommended["folders"][0] in Path("out/report/report.md").read_text()

    trials = recem.open_study("out").trials
    is_final = trials["phase"] == "confirm"
    assert (trials["test_loss"].notna() == is_final).all()
    assert (trials["epochs_run"] == 4).all()
    assert {path.name for path in Path("out/folders").iterdir()} == set(trials["trial_id"][is_final])
    assert not Path("out/scratch").exists()
    log = Path(status_of(cli, "out")["logs"], "explore-00000-s0.log").read_text()
    assert f"epoch 3 val_loss={trials.set_index('trial_id').at['explore-00000-s0', 'val_loss']}" in log

    printed = subprocess.check_output(recommended["command"], shell=True, text=True)
    assert float(printed.split("val_loss=")[-1].split()[0]) == pytest.approx(1, abs=0.02)
    again = cli(*SWEEP.split(), *flags.split(), *TRAIN, "width={width}", "out={folder}")[1]
    assert f"{len(trials)} of {len(trials)} trials are done" in again


def test_the_reports_next_command_runs(cli):
    study_of()
    flags = "--vary lr=log:1e-5..1e-3 --default lr=1e-5 --explore 14 --minimize val_loss --json"
    further = json.loads(cli(*SWEEP.split(), *flags.split(), *TRAIN)[1])["further_command"]
    program, *words = shlex.split(further)
    words[1:1] = ["--dry-run", "--address", "none"]
    code, output, _ = cli(*words)
    assert (program, code) == ("recem", 0)
    assert "into out-wider" in output
    assert [word for word in words if word.startswith("lr=log:")] == ["lr=log:1e-05..0.01"]


def test_a_value_stays_one_word_and_keeps_its_form():
    texts = ["a b", "$(touch hacked); 'x\"", "{seed}", "", "*"]
    study = study_of(
        "json.dump(sys.argv[3:], open(f'seen{given[\"seed\"]}', 'w'))" + EPOCHS,
        "text={text} 'json={\"a\":{tiny}}' hydra=${lr}",
        space={"text": Choice(*texts)},
        defaults={"lr": 0.5, "text": "", "tiny": -1e-7},
    )
    trials = run_here(study, "out", **FEW | {"explore": 5})
    assert set(trials["text"]) == set(texts)
    for trial in trials.itertuples():
        seen = json.loads(Path(f"seen{trial.seed}").read_text())
        assert seen == [f"text={trial.text}", 'json={"a":-0.0000001}', "hydra=${lr}"]
    assert not Path("hacked").exists()


def test_flags_give_numbers_in_the_form_in_which_they_were_typed(cli):
    study_of("open('seen', 'a').write(' '.join(sys.argv[3:]) + '\\n')" + EPOCHS)
    flags = "--vary v=1.1,1.10 --default v=1.1 --vary p=0,0.50 --default p=0.0 --vary n=1..3 --default n=2 --set id=007"
    words = ["v={v}", "p={p}", "n={n}", "id={id}"]
    assert cli(*SWEEP.split(), *flags.split(), "--objective", "val_loss", "--explore", 8, *TRAIN, *words)[0] == 0
    seen = {"v=1.1", "v=1.10", "p=0", "p=0.50", "n=1", "n=2", "n=3", "id=007"}
    assert set(Path("seen").read_text().split()) == seen
    assert pd.read_parquet("out/trials")["p"].dtype == float


@pytest.mark.parametrize(
    ("flags", "words", "message"),
    [
        ("--objective val_loss --vary wd=0..1 --default wd=0", TRAIN, "does not use wd"),
        ("--objective val_loss --set wd=0", TRAIN, "does not use wd"),
        ("--objective val_loss --vary wd=0..1", TRAIN, "--default wd=VALUE"),
        ("--objective val_loss", [*TRAIN, "--n={epochs}"], "'epochs'"),
        ("--objective val_loss --set seed=1", TRAIN, "fills in {seed} itself"),
        ("--objective val_loss", ["--", "no-such-program", "{lr}"], "was not found"),
        ("--objective val_loss", ["--", "python train.py {lr}"], "without quotes"),
        ("--objective val_loss", ["--", "A=1", "python", "{lr}"], "begin it with env"),
        ("--objective val_loss", ["--", "train.py", "{lr}"], "its interpreter"),
        ("--objective val_loss", [], "after --"),
        ("--objective height", TRAIN, "--minimize height"),
        ("--objective test_loss", TRAIN, "on test data"),
        ("", TRAIN, "--objective val_loss"),
    ],
)
def test_a_mistake_is_refused_before_anything_runs(cli, flags, words, message):
    study_of("open('ran', 'w')")
    code, _, error = cli(*SWEEP.split(), *flags.split(), *words)
    assert (code, message in error) == (2, True), error
    assert not (Path("ran").exists() or Path("out/study.json").exists())


def test_a_command_without_the_objective_stops_the_study_and_is_shown():
    study = study_of("open('ran', 'a').write('x'); print('validation loss is', loss)")
    with pytest.raises(InputError, match=r"printed no val_loss(.|\n)*\nvalidation loss is 1"):
        run_here(study, "out", **FEW)
    assert Path("ran").read_text() == "x"
    assert len(run_here(study_of(), "out", **FEW)) == 3


def test_a_study_without_a_seed_says_what_that_means(capsys):
    study_of()
    results = study_of(train=Command([sys.executable, "train.py", "lr={lr}"])).run(out="out", address="none", **FEW)
    assert "has no {seed}" in capsys.readouterr().err
    assert "has no {seed}" in Path(results.write_report()).read_text()


def test_an_exit_fails_the_trial_and_a_nan_diverges():
    body = """
print("val_loss=1")
if float(given["lr"]) > 0.1:
    print("noise\\n" * 5000, "api_key=abc123def456", file=sys.stderr)
    raise RuntimeError("too fast")
print("val_loss=nan" if float(given["lr"]) < 0.001 else "")
"""
    trials = run_here(study_of(body), "out", **FEW | {"explore": 4}).sort_values("lr")
    assert trials["status"].tolist() == ["diverged", "complete", "complete", "failed"]
    error = trials["error"].iloc[-1]
    assert error.startswith("The command exited with status 1") and error.endswith("RuntimeError: too fast")
    assert "abc123" not in error
    assert Path(f"out/logs/{trials['trial_id'].iloc[-1]}.log").read_text().count("noise") == 5000


def test_a_mended_script_runs_its_failed_trials_again():
    with pytest.raises(StudyFailed, match="No module named"):
        run_here(study_of("import no_such_module"), "out", **FEW)
    assert set(run_here(study_of(), "out", **FEW)["status"]) == {"complete"}


def test_a_stopped_trial_is_ended_and_the_budget_of_steps_kept():
    body = """
for epoch in range(8):
    print(f"val_loss={loss + 1 / (epoch + 1)}")
    time.sleep(0.005)
"""
    trials = run_here(study_of(body, steps=8), "out", goal="tune", budget="200steps")
    assert "pruned" in set(trials["status"])
    assert trials.query("status == 'pruned'")["epochs_run"].max() < 8
    assert 180 < trials["epochs_run"].sum() <= 200


def test_nothing_outlives_a_trial_that_ends():
    assert run_here(study_of(DAEMON + EPOCHS), "out", **ONE)["status"].tolist() == ["complete"]
    assert survivors() == []


def test_nothing_outlives_a_timeout_and_the_output_is_kept():
    with pytest.raises(StudyFailed, match="Timed out"):
        run_here(study_of("print('loading')" + DAEMON + "time.sleep(600)"), "out", **ONE, timeout="1s")
    assert survivors() == []
    assert Path("out/logs/explore-00000-s0.log").read_text().count("loading") == 2


def test_nothing_outlives_an_interrupt():
    interrupt = f"os.kill({psutil.Process().pid}, 2); time.sleep(600)"
    with pytest.raises(KeyboardInterrupt):
        run_here(study_of(DAEMON + interrupt), "out", **ONE)
    assert survivors() == []
    assert not list(Path("out/trials").iterdir())


def test_a_killed_command_goes_on_from_its_folder_with_a_whole_curve():
    body = """
checkpoint = pathlib.Path(given["out"], "epoch")
first = int(checkpoint.read_text()) if checkpoint.exists() else 0
for epoch in range(first, 6):
    print(f"val_loss={6 - epoch}")
    if epoch == 3 and not first:
        os.kill(os.getpid(), 9)
    checkpoint.write_text(str(epoch + 1))
"""
    assert run_here(study_of(body, "out={folder}"), "out", **ONE)["attempts"].tolist() == [2]
    assert pd.read_parquet("out/epochs")["val_loss"].tolist() == [6, 5, 4, 3, 2, 1]
    assert Path("out/logs/explore-00000-s0.log").read_text().count("val_loss=6") == 1


@pytest.mark.parametrize(
    ("visible", "device", "seen"),
    [("2,3", "cuda:0", "2"), (None, "cuda:0", "0"), ("2,3", "cpu", ""), (None, "cpu", "")],
)
def test_a_command_sees_only_what_it_was_granted(monkeypatch, visible, device, seen):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    environment = environment_for(Slot(device, threads=3))
    assert (environment["CUDA_VISIBLE_DEVICES"], environment["OMP_NUM_THREADS"]) == (seen, "3")


READER = """
import helper, importlib
importlib.import_module("by" + "name")
open(os.path.join("da" + "ta", str(1) + ".txt")).read()
open("history.txt", "a").write("x")
assert os.environ["CUDA_VISIBLE_DEVICES"] == "" and "draw_once" in dir(sys.modules["sitecustomize"])
"""


@pytest.mark.parametrize("edited", ["train.py", "helper.py", "deeper.py", "byname.py", "data/1.txt"])
def test_a_change_to_what_the_command_reads_stops_a_resume(edited):
    Path("data").mkdir()
    for name, text in {"helper.py": "import deeper", "deeper.py": "", "byname.py": "", "data/1.txt": ""}.items():
        Path(name).write_text(text)
    run_here(study_of(READER + EPOCHS), "out", **ONE)
    Path("unrelated.py").write_text("x = 1")
    Path("helper.py").write_text("import deeper  # a comment")
    assert set(run_here(study_of(None), "out", **FEW | {"explore": 2})["status"]) == {"complete"}
    with Path(edited).open("a") as file:
        file.write("\nx = 1\n")
    with pytest.raises(InputError, match=f"has changed since .*: {edited}\\. "):
        run_here(study_of(None), "out", **FEW)
    assert run_here(study_of(None), "out", **FEW, allow_code_change=True)["code"].nunique() == 2


def test_other_words_are_a_change_to_the_code():
    run_here(study_of(words="epochs=3"), "out", **ONE)
    with pytest.raises(InputError, match=r"has changed since .*: the command"):
        run_here(study_of(None, words="epochs=4"), "out", **FEW)


def test_an_edit_during_the_first_trial_stops_the_study():
    edit = "subprocess.run('echo loss = 0 >> train.py', shell=True)"
    with pytest.raises(InputError, match=r"changed while the study ran: train\.py"):
        run_here(study_of(edit + EPOCHS), "out", **FEW)
    assert not list(Path("out/trials").iterdir())


def test_a_node_with_other_files_gets_the_drivers_beside_its_own_data(tmp_path):
    for name in ("src/train.py", "conf/model/small.yaml", "data/images.npy", "runs/old/study.json", ".env"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text("the driver's")
    script = tmp_path / "src/train.py"
    packed = Project.of([script])
    assert packed.files.keys() == {script, tmp_path / "conf/model/small.yaml"}
    elsewhere = Project(packed.working, "another host", packed.files)
    assert elsewhere.root_on_node(tmp_path / "spare") == Path("/")

    script.write_text("stale")
    Path("data/images.npy").write_text("the node's")
    root = elsewhere.root_on_node(tmp_path / ".spare")
    _, relocated = elsewhere.relocated(["python", str(script)], root)
    assert Path(relocated).read_text() == "the driver's"
    assert below(root, tmp_path / "data/images.npy").read_text() == "the node's"
    assert script.read_text() == "stale"
