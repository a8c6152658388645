import json
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import ROOT, TINY, digits, feature_table, make_trial, table, train

from recem.cache.disk import DiskCache
from recem.concept.data.dataset import Split
from recem.concept.data.registry import load_dataset
from recem.concept.optimizers import FusedOptimizer
from recem.concept.settings import Data
from recem.concept.training.checkpoints import TensorFile
from recem.config.space import corners
from recem.user_code.scripts import load_study

SPACE = load_study("sensitivity")[0].space


def curve(outcome, column="loss_total"):
    return table(outcome, "epochs")[column].tolist()


@pytest.mark.parametrize("name", SPACE)
def test_every_searched_setting_changes_what_is_trained(name):
    curves = [tuple(curve(train({name: value}))) for value in corners(SPACE[name])]
    assert len(set(curves)) == len(curves)


@pytest.mark.parametrize("kind", ["lstm", "gru"])
def test_recurrent_realigners_train_in_bf16(kind):
    exact, fast = (curve(train({"realigner.kind": kind, "train.precision": p})) for p in ("fp32", "bf16"))
    assert fast == pytest.approx(exact, rel=0.05)


def test_a_seed_fixes_the_result():
    assert curve(train(seed=3)) == curve(train(seed=3)) != curve(train(seed=4))


def test_a_search_trial_has_no_test_data():
    assert set(make_trial().inputs.splits) == {"train", "val"}
    assert not [name for name in train().metrics if name.startswith("test")]


OVERFITTING = {"train.epochs": 10, "train.lr": 0.01, "train.decay_patience": 99, "train.batch_size": 8}


@pytest.mark.parametrize("kind", ["recem", "cem"])
def test_every_model_keeps_its_best_epoch_and_stops_by_one_rule(kind):
    values = OVERFITTING | {"model.kind": kind, "beta.warmup": 1, "train.patience": 2, "realigner.kind": "none"}
    epochs = table(train(values, digits(96)), "epochs")
    assert epochs.index[epochs["kept"]].tolist() == [epochs["monitor"].idxmin()]
    assert len(epochs) == epochs["epoch"][epochs["kept"]].item() + 2 < 10


def test_weights_from_before_the_warm_up_can_be_ruled_out():
    values = OVERFITTING | {"beta.warmup": 0.8, "train.keep": "after_warmup", "realigner.kind": "none"}
    epochs = table(train(values, digits(96)), "epochs")
    assert epochs["monitor"].idxmin() < 7
    assert epochs.index[epochs["kept"]].tolist() == [epochs["monitor"][7:].idxmin()]
    assert epochs["beta"][7:].tolist() == [0.2] * 3


def test_the_rate_decays_and_training_stops_on_a_plateau():
    values = {"train.epochs": 60, "train.lr": 0.02, "train.patience": 4, "train.decay_patience": 3}
    epochs = table(train(values | {"model.kind": "cem", "realigner.kind": "none"}), "epochs")
    assert len(epochs) == epochs["epoch"][epochs["kept"]].item() + 4 < 60
    assert epochs["lr"].iloc[-1] == pytest.approx(epochs["lr"].iloc[-2] / 10)


def test_divergence_is_an_outcome():
    outcome = make_trial({"train.lr": 1e9, "train.optimizer": "sgd"}).run()
    assert (outcome.status, outcome.metrics) == ("diverged", {})
    assert "not finite" in outcome.error


@pytest.mark.parametrize(
    "values",
    [{}, {"model.kind": "probcbm"}, {"backbone.finetune": True, "backbone.augment": True, "train.engine": "torch"}]
    + [{"backbone.finetune": True, "train.zero": stage} for stage in range(4)],
)
def test_an_interrupted_trial_resumes_to_the_same_result(values, tmp_path):
    values = values | {"train.epochs": 4, "train.checkpoint_seconds": 0}
    steps = make_trial(values, digits(96), folder=tmp_path).steps()
    next(steps), next(steps), steps.close()
    (checkpoint,) = tmp_path.glob("checkpoint-*")
    assert TensorFile.unpack(checkpoint.read_bytes()).notes["epoch"] == 2
    resumed = train(values, digits(96), folder=tmp_path)
    assert resumed.facts["resumed_epochs"] == 2
    assert curve(resumed) == curve(train(values, digits(96)))
    assert not list(tmp_path.glob("checkpoint-*"))


@pytest.mark.parametrize("zero", [1, 2, 3])
def test_zero_stages_match_torch(zero):
    values = {"backbone.finetune": True, "train.optimizer": "sgd", "train.accumulation": 2, "train.clip": 1}
    plain, sharded = train(values | {"train.engine": "torch"}), train(values | {"train.zero": zero})
    assert curve(sharded, "monitor") == pytest.approx(curve(plain, "monitor"), rel=1e-4)


def test_stages_are_shared_by_whatever_does_not_affect_them(tmp_path):
    def stages(**values):
        train({name.replace("_", ".", 1): value for name, value in values.items()}, folder=tmp_path)
        return [len(list(tmp_path.glob(f"{kind}-*"))) for kind in ("base", "realigner")]

    assert stages() == [1, 1]
    assert stages(intervention_error=0.1, loss_kl=1) == [1, 1]
    assert stages(realigner_kind="gru") == [1, 2]
    assert stages(realigner_fit_on="folds") == [5, 3]
    assert stages(realigner_fit_on="folds", realigner_lr=0.02) == [5, 4]
    assert stages(loss_mixup=0.2) == [6, 5]


def test_a_cached_or_damaged_stage_gives_the_same_result(tmp_path):
    first, cached = train(folder=tmp_path), train(folder=tmp_path)
    for file in tmp_path.iterdir():
        file.write_bytes(file.read_bytes()[:100])
    for other in (cached, train(folder=tmp_path)):
        assert other.metrics == pytest.approx(first.metrics, abs=0, nan_ok=True)


def test_the_cache_drops_its_least_recently_used_files(tmp_path):
    cache = DiskCache(tmp_path, limit=250)
    for age, key in enumerate("cba", start=1):
        cache.put(key, bytes(100))
        os.utime(tmp_path / key, (1000 - age, 1000 - age))
    cache.get("a")
    cache.put("d", bytes(100))
    assert {file.name for file in tmp_path.iterdir()} == {"a", "c", "d"}


def test_unlabelled_concepts_enter_no_score():
    dataset, hidden = digits(), np.arange(32) >= 8
    splits = {
        n: Split(s.inputs, np.where(hidden, np.nan, s.concepts), s.labels, s.digests) for n, s in dataset.splits.items()
    }
    outcome = train(dataset=replace(dataset, splits=splits), final=True)
    scores = table(outcome, "concepts").query("split == 'val'")["accuracy"]
    assert scores.isna().tolist() == hidden.tolist()
    assert outcome.metrics["val.concept_accuracy"] == pytest.approx(scores.mean())
    assert table(outcome, "curves").query("step >= 2")["loss"].max() == 0  # two groups have labels


def test_cem_leaves_room_for_corrections_on_digits():
    metrics = train({"model.kind": "cem", "train.epochs": 8, "train.batch_size": 128}, digits(1280)).metrics
    assert 0.7 < metrics["val.task_accuracy"] < 0.95


@pytest.mark.parametrize("samples", [160, 1280])
def test_the_default_realigner_helps_after_fine_tuning(samples):
    dataset = load_dataset("digits", None, Data(samples=samples))
    values = {"backbone.finetune": True, "train.engine": "torch", "train.batch_size": samples // 10, "train.epochs": 8}
    metrics = train(values | {"realigner.epochs": dataset.defaults["realigner.epochs"]}, dataset).metrics
    assert metrics["val.intervention_loss"] < 0.75 * metrics["val.plain_intervention_loss"]


def test_the_default_realigner_helps_on_a_small_table_of_few_concepts(cli, tmp_path):
    feature_table(300).to_csv(tmp_path / "table.csv", index=False)
    metrics = json.loads(cli("train", "--dataset", "table", "--data", tmp_path / "table.csv", "--json")[1])
    assert metrics["val.intervention_loss"] < metrics["val.plain_intervention_loss"]


@pytest.mark.parametrize("kind", ["mlp", "gru"])
def test_a_narrow_and_brief_realigner_does_no_harm_unless_it_is_taken_as_it_is(kind):
    values = {"realigner.kind": kind, "realigner.width": 0.25, "realigner.epochs": 2, "train.epochs": 8}
    blended, as_it_is = (train(values | {"realigner.blend": blend}).metrics for blend in (True, False))
    without = blended["val.plain_intervention_loss"]
    assert blended["val.intervention_loss"] <= without + 1e-6
    assert as_it_is["val.intervention_loss"] > 1.5 * without


def test_deepspeed_leaves_no_rank_for_later_programs_to_inherit():
    train({"train.engine": "deepspeed"})
    assert "LOCAL_RANK" not in os.environ


def test_train_prints_a_dozen_metrics_and_the_rest_on_request(cli):
    *main, rest = cli("train", *TINY)[1].splitlines()
    every = cli("train", *TINY, "--all")[1].splitlines()
    assert len(main) == 12
    assert {"val.task_accuracy", "test.intervention_accuracy"} <= {line.split()[0] for line in main}
    assert f"the other {len(every) - 12} metrics" in rest


def test_training_and_predicting_need_neither_ray_nor_deepspeed(tmp_path):
    program = f"""
import sys
sys.modules.update(ray=None, deepspeed=None, optuna=None)
from helpers import TINY, digits
from contextlib import suppress
from recem.cli import main
import recem
with suppress(SystemExit):
    main(["train", "--json", "--out", {str(tmp_path)!r}, *TINY])
assert recem.load({str(tmp_path)!r}).predict(digits().splits["val"].inputs[0])
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, cwd=ROOT / "tests")
    assert result.returncode == 0, result.stderr
    assert 0 <= json.loads(result.stdout)["test_black.task_accuracy"] <= 1


def test_a_long_trial_shows_its_progress_beside_its_result(cli, monkeypatch):
    monkeypatch.setattr("recem.runtime.throttle.SILENT_SECONDS", 0)
    _, output, error = cli("train", "--json", "--seed", 11, *TINY)
    assert "50% of the joint stage's epochs are done" in error
    assert "test.task_accuracy" in json.loads(output)


@pytest.mark.parametrize(
    ("kind", "stock", "options"),
    [
        ("sgd", torch.optim.SGD, {"momentum": 0.9}),
        ("sgd", torch.optim.SGD, {}),
        ("adam", torch.optim.Adam, {}),
        ("adamw", torch.optim.AdamW, {}),
    ],
)
def test_the_optimizers_step_as_torchs_classes_do(kind, stock, options):
    start, *gradients = torch.randn(4, 3, 5)
    ours, theirs, unused = (torch.nn.Parameter(start.clone()) for _ in range(3))
    own = FusedOptimizer(kind, [{"params": [ours, unused], "lr": 0.1}], 0.3, options.get("momentum", 0.0))
    for parameter, optimizer in ((ours, own), (theirs, stock([theirs], 0.1, weight_decay=0.3, fused=True, **options))):
        for gradient in gradients:
            (parameter * gradient).sum().backward()
            optimizer.step()
            optimizer.zero_grad()
    assert torch.equal(ours, theirs)
    assert torch.equal(unused, start)


def test_a_search_trial_loads_nothing_slow_that_it_does_not_need():
    program = """
import sys, numpy as np, recem.concept.workload.runner
from helpers import train
from recem import Concepts, Dataset, Split
split = Split(np.eye(2, dtype="f").repeat(24, 0), np.eye(2).repeat(24, 0), np.arange(48) // 24)
train({}, Dataset(Concepts(["a", "b"]), ["x", "y"], {"train": split, "val": split}))
print(*{"torch._dynamo", "sklearn", "scipy.stats", "timm"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True, cwd=ROOT / "tests") == "\n"
