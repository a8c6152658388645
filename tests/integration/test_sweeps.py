"""Sweeps of real programs, as they are: the README's, Hugging Face's Trainer, Lightning, and one that is killed."""

import json
import re
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
from helpers import ROOT, finish, start, status_of, wait_for

SEARCH = "--vary lr=log:1e-4..0.1 --vary wd=log:1e-6..1e-4 --default lr=0.001 --default wd=1e-5"
SEARCH += " --seeds 1 --optimize 0 --confirm 0 --out out"
DATA = """
import torch
inputs = torch.randn(320, 4, generator=torch.Generator().manual_seed(0))
targets = inputs.sum(1, keepdim=True)
"""
TRAINER = f"""
from transformers import HfArgumentParser, Trainer, TrainingArguments, set_seed
{DATA}
class Model(torch.nn.Linear):
    def forward(self, x, labels):
        return {{"loss": (super().forward(x) - labels).square().mean()}}

(args,) = HfArgumentParser(TrainingArguments).parse_args_into_dataclasses()
set_seed(args.seed)
rows = [{{"x": x, "labels": y}} for x, y in zip(inputs, targets)]
model = Model(4, 1, bias=False)
torch.nn.init.zeros_(model.weight)
Trainer(model, args, train_dataset=rows[:256], eval_dataset=rows[256:]).train()
"""
LIGHTNING = f"""
import sys, lightning
{DATA}
class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)
    def training_step(self, batch):
        return (self.layer(batch[0]) - batch[1]).square().mean()
    def validation_step(self, batch):
        self.log("val_loss", self.training_step(batch), prog_bar=True)
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), float(sys.argv[1]))

loader = torch.utils.data.DataLoader(list(zip(inputs, targets)), 32)
trainer = lightning.Trainer(max_epochs=5, callbacks=getattr(lightning.pytorch.callbacks, sys.argv[2])())
trainer.fit(Model(), loader, loader)
open(sys.argv[2], "w").write(str(trainer.callback_metrics["val_loss"].item()))
"""
STUBBORN = """
import os, pathlib, subprocess, sys, time
lr, folder = float(sys.argv[1]), pathlib.Path(sys.argv[2])
print("training", lr)
if os.path.exists("hang") and lr > 0.003:
    (folder / "checkpoint").touch()
    daemon = subprocess.Popen(["sh", "-c", "trap '' TERM HUP; sleep 600 & wait"], start_new_session=True)
    pathlib.Path(f"pids-{os.getpid()}-{daemon.pid}").touch()
    time.sleep(600)
print('{"val_loss": %r, "went_on": %d}' % (lr, (folder / "checkpoint").exists()))
"""


def sweep(folder, flags, *command):
    return start("sweep", *SEARCH.split(), *flags.split(), "--", "python", *command, cwd=folder)


def ranking(out, metric):
    summary = json.loads((out / "report/summary.json").read_text())
    return {name: index["total"] for name, index in summary["metrics"][metric]["parameters"].items()}


def started_for(folder):
    """The processes of a folder's commands, and their keepers."""
    return [process for process in psutil.process_iter(["environ"]) if _is_traced_into(process, folder)]


def _is_traced_into(process, folder):
    return (process.info["environ"] or {}).get("RECEM_TRACE", "").startswith(str(folder))


@pytest.mark.ray
def test_the_readmes_sweep_finds_the_learning_rate_and_keeps_the_model(tmp_path):
    (command,) = re.findall(r"```sh\n(recem sweep .*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    assert "recem" not in (ROOT / "examples/train_script.py").read_text().partition("import ")[2]
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    fewer = "sweep --explore 12 --seeds 1 --optimize 0 --confirm 1 --confirm-seeds 2"
    subprocess.run(command.replace("sweep", fewer), shell=True, cwd=tmp_path, check=True)
    recommended = json.loads((tmp_path / "runs/script/report/summary.json").read_text())["recommendation"]
    assert recommended["settings"]["lr"] > 0.003
    assert np.load(tmp_path / recommended["folders"][0] / "weights.npz")["arr_0"].shape[0] == 64


def test_a_hugging_face_trainer_is_swept_as_it_is(tmp_path):
    (tmp_path / "train.py").write_text(TRAINER)
    words = "--learning_rate {lr} --weight_decay {wd} --seed {seed} --output_dir {folder} --num_train_epochs 2"
    words += " --per_device_train_batch_size 32 --eval_strategy epoch --logging_steps 3 --use_cpu"
    finish(
        sweep(tmp_path, "--address none --objective eval_loss --explore 10", "train.py", *words.split()), timeout=900
    )
    trials = pd.read_parquet(tmp_path / "out/trials")
    assert (set(trials["status"]), set(trials["epochs_run"])) == ({"complete"}, {2})
    totals = ranking(tmp_path / "out", "eval_loss")
    assert totals["lr"] > 0.8 > 0.3 > totals["wd"]


def test_lightnings_progress_bars_give_its_last_value(tmp_path):
    (tmp_path / "train.py").write_text(LIGHTNING)
    flags = "--address none --objective val_loss --set lr=0.01 --default bar=RichProgressBar --explore 2 --seeds 1"
    flags += (
        " --vary bar=RichProgressBar,TQDMProgressBar --optimize 0 --confirm 0 --out out -- python train.py {lr} {bar}"
    )
    finish(start("sweep", *flags.split(), cwd=tmp_path))
    trials = pd.read_parquet(tmp_path / "out/trials").set_index("bar")
    assert len(trials) == 2
    for bar, trial in trials.iterrows():
        assert trial["val_loss"] == pytest.approx(float((tmp_path / bar).read_text()), abs=0.006)
    assert trials.at["TQDMProgressBar", "epochs_run"] == 5


@pytest.mark.ray
@pytest.mark.parametrize("address", ["none", "local"])
def test_a_killed_sweep_leaves_no_process_and_resumes(tmp_path, cli, address):
    (tmp_path / "train.py").write_text(STUBBORN)
    (tmp_path / "hang").touch()
    command = f"--address {address} --objective val_loss --explore 4 --seed 1", "train.py", "{lr}", "{folder}", "{wd}"
    driver = sweep(tmp_path, *command)
    wait_for(lambda: list(tmp_path.glob("pids-*")) and list(tmp_path.glob("out/trials/*.parquet")), driver)

    def logs():
        running = status_of(cli, tmp_path / "out")["running_trials"]
        return [Path(trial["log"]) for trial in running if str(trial["log"]).endswith("output.log")]

    assert wait_for(lambda: [log for log in logs() if log.exists() and log.read_text().startswith("training")], driver)
    assert len(started_for(tmp_path)) >= 5
    rays = psutil.Process(driver.pid).children(recursive=True) if address == "local" else []
    driver.kill()
    driver.wait()
    wait_for(lambda: not started_for(tmp_path), timeout=90)
    for process in psutil.wait_procs(rays, timeout=10)[1]:
        process.kill()

    (tmp_path / "hang").unlink()
    assert "Resuming" in finish(sweep(tmp_path, *command))
    trials = pd.read_parquet(tmp_path / "out/trials")
    assert (trials["status"].tolist(), trials["went_on"].any()) == (["complete"] * 4, True)
    assert not (started_for(tmp_path) or (tmp_path / "out/scratch").exists())
