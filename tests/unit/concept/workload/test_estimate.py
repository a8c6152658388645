"""How a dry run adds up the times of a study of concept models."""

from types import SimpleNamespace

import pytest
from helpers import digits

from recem import Study
from recem.concept.data.images.pixels import Pixels
from recem.concept.training.configuration import resolve
from recem.concept.workload import estimate


def test_each_kind_of_model_has_its_own_time_for_the_final_scores(tmp_path, monkeypatch):
    finals = {"cem": 2.0, "cbm_fuzzy": 10.0}
    monkeypatch.setattr(estimate._Timer, "warm_up", lambda self: 0.0)
    monkeypatch.setattr(estimate._Timer, "costs", lambda self, may_train: estimate._Costs(1.0, 0.0, 0.5))
    monkeypatch.setattr(estimate._Timer, "final_seconds", lambda self: finals[self.settings.model.kind])
    monkeypatch.setattr(estimate._Timer, "floor_seconds", lambda self: 0.25)
    compare = {kind: {"model.kind": kind} for kind in finals}
    study = Study("kinds", compare=compare, fixed={"realigner.kind": "none", "data.samples": 96})
    plan = study.run(out=tmp_path / "out", address="none", dry_run=True, seeds=3)
    assert plan["trial_seconds"] == pytest.approx(3 * (1 + 2) + 3 * (1 + 10) + 0.25)


def test_decoding_for_fine_tuning_is_timed_on_a_few_images_and_scaled_up(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(estimate, "time", SimpleNamespace(monotonic=lambda: now[0]))
    monkeypatch.setattr(estimate, "usable_cpus", lambda: 2)
    monkeypatch.setattr(Pixels, "decode", lambda self, rows: now.__setitem__(0, now[0] + 0.01 * len(rows)))
    seconds = estimate._feature_seconds(resolve({"backbone.finetune": True}), digits(), slot=None)
    assert seconds == pytest.approx(0.01 * (2 * 192 + 120 + 120) / 2)  # training images also for augmentation
