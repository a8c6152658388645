"""What the cache keeps, what it does when it is full or damaged, and how often checkpoints are written."""

import time
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from functions import run_here
from helpers import BRIEF, digits, train, zero_half

import recem
from recem import Choice, InputError, Study
from recem.cache.disk import HOLD_SECONDS, DiskCache, OptionalCache
from recem.concept.data.backbones.loading import load_backbone
from recem.concept.data.images.features import cached_features
from recem.concept.settings import Backbone
from recem.concept.training.checkpoints import CheckpointSchedule
from recem.execution.holds import HeldCache, Holds, User

SMALL = BRIEF | {"data.samples": 96}


def keys(folder):
    return {file.name for file in folder.iterdir()}


def test_checkpoints_and_needed_base_models_outlast_the_limit_in_any_process(tmp_path):
    holds = Holds(DiskCache(tmp_path, limit=50))
    for number in range(64):
        HeldCache(holds, User(f"trial {number}", number)).put(f"checkpoint-{number}", bytes(100))
    HeldCache(holds, User("trial 0", 0)).put("base-shared", bytes(100))
    other_study = DiskCache(tmp_path, limit=50)
    for number in range(5):
        other_study.put(f"realigner-{number}", bytes(100))
    assert keys(tmp_path) == {"base-shared", *(f"checkpoint-{number}" for number in range(64))}

    holds.end("trial 0", seeds_in_use={0})
    other_study.put("realigner-5", bytes(200))
    assert {"base-shared", "checkpoint-0", "checkpoint-1"} & keys(tmp_path) == {"base-shared", "checkpoint-1"}
    holds.end("trial 1", seeds_in_use={2})
    other_study.put("realigner-6", bytes(200))
    assert "base-shared" not in keys(tmp_path)


def test_what_a_killed_study_held_goes_in_the_end(tmp_path, monkeypatch):
    cache = DiskCache(tmp_path, limit=50)
    cache.put("checkpoint-old", bytes(100))
    cache.partial("unfinished").write_bytes(bytes(100))
    later = time.time() + HOLD_SECONDS + 1
    monkeypatch.setattr("recem.cache.disk.time", SimpleNamespace(time=lambda: later))
    cache.put("base-new", bytes(100), hold=True)
    assert keys(tmp_path) == {"base-new"}


def test_with_no_room_at_all_a_search_trains_each_shared_base_model_once(tmp_path, monkeypatch):
    monkeypatch.setenv("RECEM_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("RECEM_STAGES_GB", "0")
    study = Study("shared", space={"realigner.layers": Choice(1, 2)}, explore=2, seeds=2, optimize=0, confirm=0)
    trials = run_here(study, tmp_path / "out", set=SMALL)
    assert trials["cached_stages"].tolist() == [0, 0, 1, 1]
    assert len(keys(tmp_path / "cache/stages")) == 1


def test_a_trial_that_diverges_leaves_no_checkpoint(tmp_path, monkeypatch):
    def diverges_late(task, state, *arguments):
        if state.epoch:
            assert any(key.startswith("checkpoint-") for key in keys(tmp_path / "cache/stages"))
            raise recem.concept.training.loop.Diverged("late")
        return one_epoch(task, state, *arguments)

    one_epoch = recem.concept.training.loop._epoch
    monkeypatch.setattr(recem.concept.training.loop, "_epoch", diverges_late)
    monkeypatch.setenv("RECEM_CACHE", str(tmp_path / "cache"))
    study = Study("one", compare={"only": {}}, seeds=1)
    trials = run_here(study, tmp_path / "out", set=SMALL | {"train.checkpoint_seconds": 0})
    assert (trials["error"].tolist(), keys(tmp_path / "cache/stages")) == (["late"], set())


def test_a_limit_that_is_no_number_is_refused(monkeypatch):
    monkeypatch.setenv("RECEM_FEATURES_GB", "plenty")
    with pytest.raises(InputError, match="RECEM_FEATURES_GB takes a number of gigabytes"):
        OptionalCache.of("features")


def test_a_half_zeroed_stage_is_trained_again(tmp_path):
    first = train(folder=tmp_path)
    for file in tmp_path.iterdir():
        zero_half(file)
    again = train(folder=tmp_path)
    assert again.facts["cached_stages"] == 0
    assert again.metrics == pytest.approx(first.metrics, abs=0, nan_ok=True)


def test_half_zeroed_features_are_extracted_again(tmp_path, monkeypatch):
    monkeypatch.setenv("RECEM_CACHE", str(tmp_path))
    arguments = load_backbone(Backbone(name="cnn")), digits(96).splits["train"], "train"
    first = cached_features(*arguments)
    assert np.array_equal(cached_features(*arguments, extractor=None), first)
    zero_half(next((tmp_path / "features").iterdir()))
    assert np.array_equal(cached_features(*arguments), first)


def test_one_training_needs_no_cache(tmp_path, monkeypatch, capsys):
    (tmp_path / "cache").write_text("no folder")
    monkeypatch.setenv("RECEM_CACHE", str(tmp_path / "cache"))
    result = recem.train(set=SMALL | {"backbone.name": "cnn", "train.checkpoint_seconds": 0})
    assert "test.task_accuracy" in result.metrics
    warnings = capsys.readouterr().err
    assert [warnings.count(f"cache/{part} cannot be written") for part in ("features", "stages")] == [1, 1]


@pytest.mark.parametrize("seconds_to_write", [0.1, 2, 5])
@pytest.mark.parametrize("epochs", [10, 100, 1000])
def test_checkpoints_take_at_most_two_percent(seconds_to_write, epochs):
    clock = SimpleNamespace(now=0.0)
    resnet50 = {"weights": torch.empty(25_600_000, device="meta")}
    schedule = CheckpointSchedule(60, resnet50, lambda: clock.now)
    written = 0
    for _ in range(epochs):
        clock.now += 10
        if schedule.is_due():
            with schedule.writing():
                clock.now += seconds_to_write
            written += 1
    assert written * seconds_to_write <= 0.02 * clock.now
    assert written >= min(10 * epochs / 60, 0.02 * 10 * epochs / seconds_to_write) - 8
