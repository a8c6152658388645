"""`--address none`, and what the coordinator does whichever executor runs the trials."""

import errno
import json
import math

import pandas as pd
import pytest
from functions import FEW
from helpers import TINY, sets, wait_for
from stores import fill, run_scripted, scored

from recem import Study
from recem.cache.disk import DiskCache
from recem.errors import StudyFailed
from recem.records import Outcome
from recem.search.planning import pruning
from recem.store import lock
from recem.store.store import Store

FLAT = scored(lambda settings, split: 0)


def run(cli, name, out, *flags):
    code, output, error = cli("run", name, "--address", "none", "--out", out, *TINY, *flags)
    assert code == 0, error
    return output


@pytest.mark.parametrize(("objective", "stage", "epoch"), [("task", "joint", 4), ("intervention", "realigner", 2)])
def test_only_confirm_sees_test_data_and_only_optimize_is_pruned(tmp_path, cli, monkeypatch, objective, stage, epoch):
    """β's warm-up takes the first four epochs, and the realigner counts only under corrections."""
    monkeypatch.setattr(pruning, "bar_of", lambda monitors, scores: -math.inf)
    counts = ["--explore", 1, "--seeds", 1, "--optimize", 2, "--confirm", 1, "--confirm-seeds", 1]
    settings = sets({"train.epochs": 8, "realigner.epochs": 8, "beta.warmup": 0.5})
    flags = [*counts, *settings, "--prune", "--objective", f"val.{objective}_accuracy", "--require", "none"]
    run(cli, "sensitivity", tmp_path, *flags)
    trials = pd.read_parquet(tmp_path / "trials")
    assert (trials["test.task_accuracy"].notna() == (trials["phase"] == "confirm")).all()
    assert trials.query("status == 'pruned'")["trial_id"].tolist() == ["optimize-00001"]
    last = pd.read_parquet(tmp_path / "epochs/optimize-00001.parquet").iloc[-1]
    assert (last["stage"], last["epoch"]) == (stage, epoch)
    run(cli, "sensitivity", tmp_path / "from the cache", *flags)
    columns = ["config_id", "status", "epochs_run"]
    assert pd.read_parquet(tmp_path / "from the cache/trials")[columns].equals(trials[columns])


def test_a_full_cache_is_one_warning(tmp_path, cli, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setenv("RECEM_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(DiskCache, "put", full)
    output = run(cli, "sensitivity", tmp_path, "--explore", 1, "--optimize", 0, "--confirm", 0)
    assert output.count("No space left on device") == 1
    assert pd.read_parquet(tmp_path / "trials")["status"].tolist() == ["complete"] * 2


def test_a_failed_trial_runs_again_only_when_asked(tmp_path):
    def one_fails(spec):
        return Outcome("failed", "out of luck") if spec.trial_id == "explore-00001-s0" else FLAT(spec)

    before = fill(tmp_path, one_fails, counts=FEW).trials()
    assert before["status"].tolist() == ["complete", "failed", "complete"]
    assert fill(tmp_path, FLAT).trials().equals(before)
    after = fill(tmp_path, FLAT, retry_failed=True).trials()
    assert after["status"].tolist() == ["complete"] * 3
    assert (after["finished"] == before["finished"]).tolist() == [True, False, True]


def test_a_usurped_driver_stops_and_writes_no_more(tmp_path, monkeypatch):
    beating = []
    monkeypatch.setattr(lock.Heartbeat, "keep_beating", lambda heartbeat: beating.append(heartbeat))
    other = json.dumps({"owner": "another driver", "time": 0})

    def taken_over(spec):
        if spec.trial_id == "explore-00001-s0":
            (tmp_path / "driver.json").write_text(other)
            wait_for(lambda: beating)[0].beat_unless_usurped()
        return FLAT(spec)

    with pytest.raises(StudyFailed, match="Another driver has taken over"):
        run_scripted(tmp_path, taken_over, counts=FEW)
    assert len(Store.open(tmp_path).trials()) == 1
    assert (tmp_path / "driver.json").read_text() == other


def test_published_figures_can_be_named_by_text(tmp_path):
    (tmp_path / "published.csv").write_text("data,configuration,source,test.task_accuracy\ndigits,a,Table 1,0.5\n")
    study = Study("pair", compare={"a": {}}, seeds=1, published=str(tmp_path / "published.csv"))
    assert [row["value"] for row in fill(tmp_path / "out", FLAT, study).study.published] == [0.5]
