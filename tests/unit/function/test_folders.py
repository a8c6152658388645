"""A trial's own folder."""

import errno
import os
import signal

import pandas as pd
import pytest
from functions import FEW, function_study, run_here
from pyarrow import fs

from recem.files.folder import Folder
from recem.store.scratch import Scratch, ScratchPlaces, kept_folders

ONE = FEW | {"explore": 1}


def saving(config, trial):
    assert not list(trial.folder.iterdir())
    (trial.folder / "deep").mkdir()
    (trial.folder / "deep/model").write_text(f"{trial.id} {config['lr']}")
    (trial.folder / "last").symlink_to(trial.folder / "deep/model")
    return {"val.accuracy": 1 - config["lr"]}


def checkpointing(cut):
    """A training of six epochs, whose first attempt at each trial but the first is cut short in the fourth."""

    def train(config, trial):
        checkpoint = trial.folder / "epoch"
        first = int(checkpoint.read_text()) if checkpoint.exists() else 0
        for epoch in range(first, 6):
            trial.report(epoch, loss=6 - epoch)
            if epoch == 3 and not first and trial.id != "explore-00000-s0":
                cut()
            checkpoint.write_text(str(epoch + 1))
        return {"val.accuracy": 0.5, "first_epoch": first}

    return train


def interrupt():
    os.kill(os.getpid(), signal.SIGINT)


def test_the_confirm_trials_folders_are_kept_and_the_answer_names_the_recommended(tmp_path):
    results = function_study(train=saving).run(out=tmp_path, address="none", **FEW | {"confirm": 1, "confirm_seeds": 2})
    confirmed = results.trials.query("phase == 'confirm'")
    assert {path.name for path in (tmp_path / "folders").iterdir()} == set(confirmed["trial_id"])
    assert not (tmp_path / "scratch").exists()
    recommended = results.summary["recommendation"]
    trial_ids = confirmed["trial_id"][confirmed["label"] == recommended["label"]].tolist()
    assert recommended["folders"] == [f"{tmp_path}/folders/{trial}" for trial in trial_ids]
    assert (tmp_path / f"folders/{trial_ids[0]}/last").read_text() == f"{trial_ids[0]} {results.recommendation['lr']}"
    assert recommended["folders"][0] in str(results)


def test_a_retry_finds_the_folder_and_the_curve_is_whole(tmp_path):
    def fail():
        raise OSError(errno.EIO, "the disk stumbles")

    trials = run_here(function_study(train=checkpointing(fail)), tmp_path, **FEW | {"explore": 2})
    assert trials[["attempts", "first_epoch", "epochs_run"]].to_numpy().tolist() == [[1, 0, 6], [2, 3, 6]]
    assert pd.read_parquet(tmp_path / "epochs")["loss"].tolist() == [6, 5, 4, 3, 2, 1] * 2


def test_a_resumed_study_goes_on_from_the_folder_which_is_no_input(tmp_path):
    study = function_study(train=checkpointing(interrupt))
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            run_here(study, tmp_path, **FEW)
    assert run_here(study, tmp_path, **FEW)["first_epoch"].tolist() == [0, 3, 3]


def test_no_folder_is_taken_up_while_no_trial_has_shown_what_the_function_reads(tmp_path):
    def train(config, trial):
        was_there = (trial.folder / "model").exists()
        (trial.folder / "model").touch()
        if not (tmp_path / "mended").exists():
            interrupt()
        return {"val.accuracy": float(was_there)}

    with pytest.raises(KeyboardInterrupt):
        run_here(function_study(train=train), tmp_path / "out", **ONE)
    (tmp_path / "mended").touch()
    assert run_here(function_study(train=train), tmp_path / "out", **ONE)["val.accuracy"].tolist() == [0]


def test_a_folder_and_a_log_reach_a_store_that_is_not_local(tmp_path):
    folder = Folder(tmp_path / "bucket")
    folder.fs = fs.SubTreeFileSystem("/", fs.LocalFileSystem())
    folder.root = folder.root.lstrip("/")
    (tmp_path / "node").mkdir()
    scratch = Scratch(folder, ScratchPlaces(tmp_path / "node", "code"), is_resumed=False)
    for name in ("old", "new"):
        trial = scratch.places.of_trial("key")
        (trial.folder / "deep").mkdir(parents=True)
        (trial.folder / "deep" / name).write_text(name)
        trial.output.write_text(name)
        scratch.collect("confirm1-000-s0", "key", keeps_folder=True)
    assert folder.local is None and not trial.path.exists()
    assert kept_folders(folder) == {"confirm1-000-s0"}
    assert list(folder.list("folders/confirm1-000-s0/deep")) == ["new"]
    assert folder.read("logs/confirm1-000-s0.log") == b"new"
