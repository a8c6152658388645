import errno
import json
import os
import shutil

import pandas as pd
import pyarrow.parquet as pq
import pytest
from functions import function_study, run_here
from helpers import zero_half
from stores import fill, scored

from recem import Choice, InputError, Log, Study
from recem.config.options import RunOptions
from recem.execution.placement import Placement
from recem.files.folder import Folder
from recem.records import Outcome
from recem.store import lock
from recem.store.store import Store

FLAT = scored(lambda settings, split: 0)
FEW = {"explore": 4, "optimize": 2, "confirm": 1}


def test_every_file_has_the_one_schema_and_inactive_settings_are_null(tmp_path):
    fill(tmp_path, FLAT, counts=FEW)
    assert len({pq.read_schema(file) for file in (tmp_path / "trials").iterdir()}) == 1
    trials = pd.read_parquet(tmp_path / "trials")
    assert (trials["realigner.lr"].isna() == (trials["realigner.kind"] == "none")).all()
    assert trials["loss.kl"].isna().all()
    assert len(trials) == 8 + 2 + 2 * 5


@pytest.mark.parametrize("indexed", [False, True])
def test_a_damaged_file_is_named_and_the_rest_is_read(tmp_path, cli, indexed):
    store = fill(tmp_path, FLAT, counts=FEW)
    if indexed:
        store.index()
    (tmp_path / "trials/explore-00001-s0.parquet").write_bytes(b"PAR1")
    (tmp_path / "trials/explore-00002-s0.parquet").unlink()
    status = json.loads(cli("status", tmp_path, "--json")[1])
    assert (status["done"], status["damaged"]) == (18, [f"{tmp_path}/trials/explore-00001-s0.parquet"])
    assert len(fill(tmp_path, FLAT).trials()) == 20


def test_a_copy_keeps_its_index_and_damage_of_the_same_size_is_still_found(tmp_path, monkeypatch):
    monkeypatch.setattr("recem.store.store._QUICK_TO_READ", 0)
    fill(tmp_path / "study", FLAT, counts=FEW).index()
    copy = shutil.copytree(tmp_path / "study", tmp_path / "copy", copy_function=shutil.copy)
    damaged = copy / "trials/explore-00001-s0.parquet"
    damaged.write_bytes(bytes(damaged.stat().st_size))
    parsed = []
    read_file = Store._read_file
    monkeypatch.setattr(Store, "_read_file", lambda *given: parsed.append(given[2]) or read_file(*given))
    store = Store.open(copy)
    assert (list(store.verify(quickly=True)), len(store.trials())) == ([damaged.stem], 19)
    assert set(parsed) == {damaged.name}


def test_a_full_disk_is_named_and_leaves_no_part_of_a_file(tmp_path, monkeypatch):
    fill(tmp_path, FLAT, most=3)

    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space left.*trials/next\.parquet"):
        Folder(tmp_path).write("trials/next.parquet", b"content")
    assert len(pd.read_parquet(tmp_path / "trials")) == len(list((tmp_path / "trials").iterdir())) == 3


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "study.json").write_text('{"format_version": 99}')
    with pytest.raises(InputError, match="newer recem"):
        Store.open(tmp_path)


@pytest.mark.parametrize("remote", [False, True])
def test_one_driver_at_a_time(tmp_path, monkeypatch, remote):
    monkeypatch.setattr(lock, "_BEAT_SECONDS", 0.1)
    if remote:
        monkeypatch.setattr(Folder, "local", None)
    with (
        lock.locked(Folder(tmp_path)),
        pytest.raises(InputError, match="Another driver"),
        lock.locked(Folder(tmp_path)),
    ):
        pass
    with lock.locked(Folder(tmp_path)):
        assert lock.driver(Folder(tmp_path))


def test_seeds_are_shared_only_where_that_saves_a_base_model(tmp_path):
    own = fill(tmp_path / "own", FLAT, counts={"explore": 8, "confirm": 0}).trials()
    assert own["seed"].is_unique
    study = Study("shared", space={"realigner.layers": Choice(1, 2)}, explore=4, optimize=2, confirm=0)
    shared = fill(tmp_path / "shared", FLAT, study).trials()
    assert shared["seed"].value_counts()[[0, 1]].tolist() == [2, 2]
    assert not shared.duplicated(["config_id", "seed"]).any()


def test_more_seeds_extend_a_comparisons_round(tmp_path):
    study = Study("pair", compare={"a": {}, "b": {"model.kind": "cem"}}, space={"train.lr": Log(0.001, 0.1)}, seeds=2)
    fill(tmp_path, FLAT, study)
    trials = fill(tmp_path, FLAT, study, counts={"seeds": 3}).trials()
    assert trials.groupby("label")["seed"].agg(list).tolist() == [[1000, 1001, 1002]] * 2


def test_a_preset_holds_where_a_comparison_does_not_tune(tmp_path):
    study = Study("pair", compare={"a": {}, "b": {"model.kind": "cem"}}, space={"train.lr": Log(0.001, 0.1)}, seeds=1)
    assert fill(tmp_path, FLAT, study, preset="paper").trials()["train.lr"].tolist() == [0.01] * 2


def test_a_phase_that_a_study_lacks_is_skipped(tmp_path):
    study = Study("pair", compare={"a": {}, "b": {"model.kind": "cem"}})
    trials = fill(tmp_path, FLAT, study, counts={"explore": 2, "optimize": 1, "seeds": 2}).trials()
    assert trials["phase"].tolist() == ["confirm"] * 4


def test_placement_follows_the_cluster():
    nodes = [{"CPU": 16, "GPU": 2}, {"CPU": 4}]
    frozen, finetuning = (Placement.choose(RunOptions([]), nodes, finetunes) for finetunes in (False, True))
    assert (frozen, frozen.slots(nodes)) == (Placement(1, 1, 0.25), 8)
    assert (finetuning, finetuning.slots(nodes)) == (Placement(1, 8, 1), 2)
    assert Placement.choose(RunOptions([], workers=3, gpus=0), nodes, True).slots(nodes) == 6


def test_a_dry_run_plans_and_stores_nothing(tmp_path, cli):
    code, output, error = cli("run", "realigner", "--dry-run", "--json", "--out", tmp_path / "out")
    assert code == 0, error
    plan = json.loads(output)
    assert plan["trials"] == {"explore": 32, "optimize": 18, "confirm": 33}
    # One base model for the search and one per confirmation seed; three listed configurations share a realigner.
    assert plan["stages"] == {"base_models": 4, "realigners": 50 + 3 * 8}
    assert plan["seconds"] > 1
    assert not (tmp_path / "out").exists()


def test_a_mended_row_gets_the_columns_that_come_later(tmp_path):
    first, second = run_here(function_study(), tmp_path, explore=2, seeds=1, optimize=0, confirm=0).to_dict("records")
    zero_half(tmp_path / f"trials/{first['trial_id']}.parquet")
    store = Store.open(tmp_path)
    store.verify()
    store.add(first, Outcome())
    store.add(second | {"val.loss": 0.5}, Outcome(metrics={"val.loss": 0.5}))
    assert Store.open(tmp_path).trials()["val.loss"].notna().tolist() == [False, True]


def test_a_study_begun_anew_ignores_the_old_index(tmp_path):
    counts = {"explore": 2, "seeds": 1, "optimize": 0, "confirm": 0}
    run_here(function_study(), tmp_path, **counts)
    shutil.rmtree(tmp_path / "trials")
    study = function_study(space={"lr": Log(1e-4, 1)}, defaults={"lr": 0.5, "width": "wide"})
    assert run_here(study, tmp_path, **counts)["width"].tolist() == ["wide"] * 2
