"""Trials as `recem train` runs them on a GPU. With `--pretend-gpu`, the same cases run on the pretend device."""

import gc
import math
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from helpers import BRIEF, ROOT, VARIANTS, digits, make_trial, table
from pandas.testing import assert_frame_equal
from torch.utils._python_dispatch import TorchDispatchMode

import recem
from recem.concept.data.backbones.loading import load_backbone
from recem.concept.data.images.features import extract
from recem.concept.evaluation.registry import metric_names
from recem.concept.inference.export import write_model
from recem.concept.interventions.policies import POLICIES
from recem.concept.interventions.realigners import build_realigner
from recem.concept.models.recem import RECEM
from recem.concept.presets import paper_preset
from recem.concept.settings import Backbone, parse
from recem.concept.training import base_stage, hardware
from recem.concept.training.distributed import DistContext
from recem.concept.training.engines import TorchEngine
from recem.concept.training.finetuning import FineTuning
from recem.concept.training.graphs import Graphed
from recem.concept.workload.trial import local_trial
from recem.function.runner import FunctionRunner
from recem.function.settings import Setting
from recem.runtime.devices import CPU, fast_precision
from recem.search.protocols import TrialContext
from recem.search.trials import Configuration, TrialSpec
from recem.user_code.reads.places import Surroundings
from recem.user_code.scripts import load_study
from recem.workloads.facts import Provenance

pytestmark = pytest.mark.gpu
# `auto` is what a user gets: bf16, but for GPUs older than Ampere.
precisions = pytest.mark.parametrize("precision", ["fp32", "auto"])
backbones = pytest.mark.parametrize("finetune", [False, True], ids=["frozen", "finetuned"])


@cache
def small_digits():
    splits = {name: split.take(np.arange(48)) for name, split in digits(96).splits.items()}
    return replace(digits(96), splits=splits)


@pytest.fixture
def train(request, tmp_path, monkeypatch):
    monkeypatch.setenv("RECEM_CACHE", str(tmp_path / "cache"))
    engine = {"train.engine": "torch"} if request.config.getoption("pretend_gpu") else {}

    def run(values, precision="auto", finetune=False, dataset=None):
        chosen = {"train.batch_size": 24, "train.precision": precision, "backbone.finetune": finetune}
        trial = local_trial(dataset or small_digits(), BRIEF | engine | chosen | values, 0, 1, print)
        outcome = trial.run()
        assert outcome.status == "complete", outcome.error
        assert outcome.facts["hardware"] == torch.cuda.get_device_name()
        if precision == "auto" and torch.cuda.is_bf16_supported(including_emulation=False):
            assert trial.settings.train.precision == "bf16"
        return outcome

    return run


def losses(outcome, stage):
    return table(outcome, "epochs").query("stage == @stage")["loss_total"].tolist()


def curve_of(outcome, realigned=True):
    return table(outcome, "curves").query("split == 'val' and realigned == @realigned")


@precisions
@backbones
@pytest.mark.parametrize("variant", VARIANTS)
def test_a_model_trains_exports_and_predicts(train, variant, finetune, precision, tmp_path):
    outcome = train(VARIANTS[variant], precision, finetune)
    first, second = table(outcome, "epochs")["loss_concept"][:2]
    assert second < first

    write_model(outcome.model, {"trial": {}}, tmp_path / "model")
    model, test = recem.load(tmp_path / "model"), small_digits().splits["test"]
    predicted = np.array([model.classes.index(found.label) for found in model.predict(test.inputs)])
    stored = table(outcome, "samples").query("split == 'test'")["task_accuracy"].to_numpy()
    assert np.sum((predicted == test.labels) != stored) <= 1  # the export runs on the CPU, and a near tie may flip
    (found,) = model.predict(test.inputs[0], {"top_left_ink": "red"})
    assert found.concepts["top_left_ink::red"] == 1


@precisions
@backbones
@pytest.mark.parametrize(
    "values",
    [
        {"realigner.kind": "mlp", "realigner.dropout": 0.2, "realigner.input": "previous"},
        {"realigner.kind": "mlp", "realigner.fit_on": "folds", "realigner.folds": 2},
        {"realigner.kind": "lstm"},
        {"realigner.kind": "gru", "realigner.input": "previous", "intervention.policy": "oracle"},
    ],
    ids=["mlp", "folds", "lstm", "gru"],
)
def test_a_realigner_learns(train, values, finetune, precision):
    longer = {"realigner.epochs": 3, "realigner.batch_size": 16}
    first, _, last = losses(train(values | longer, precision, finetune), "realigner")
    assert last < first


@precisions
def test_a_realigner_learns_from_several_corrections_a_step(train, precision):
    values = {"realigner.steps": 3, "realigner.epochs": 3, "realigner.batch_size": 16}
    first, _, last = losses(train(values, precision), "realigner")
    assert last < first


@precisions
@backbones
@pytest.mark.parametrize("policy", POLICIES)
def test_a_policy_corrects_every_concept(train, policy, finetune, precision):
    outcome = train({"model.kind": "intcem", "intervention.policy": policy}, precision, finetune)
    for realigned in (False, True):
        loss = curve_of(outcome, realigned)["loss"].tolist()
        assert loss[0] > loss[4] > loss[8] == 0


@precisions
def test_an_erring_expert_corrects_single_concepts_in_a_fixed_order(train, precision):
    values = {"intervention.unit": "concept", "intervention.error": 0.2, "intervention.updated": False}
    curve = curve_of(train(values, precision))
    assert len(curve) == 33
    assert curve["loss"].iloc[-1] > 0


@precisions
@backbones
def test_every_metric_is_computed(train, finetune, precision):
    # Few enough classes for the AUC's curve.
    splits = {name: replace(split, labels=split.labels % 4) for name, split in small_digits().splits.items()}
    shifted = replace(splits["val"], inputs=splits["val"].inputs // 2, digests=[f"{n}" for n in range(48)])
    dataset = replace(small_digits(), classes=list("abcd"), splits=splits | {"val_dark": shifted})
    values = {"metrics.representation": "always", "metrics.samples": 12, "metrics.heatmaps": 1}
    values |= {"backbone.name": "cnn", "backbone.augment": True}
    outcome = train(values, precision, finetune, dataset)
    expected = {name for split in ("val", "test", "val_dark") for name in metric_names(split)}
    absent = ("task_threshold", "floor_") if finetune else "task_threshold"  # it takes two classes, and fixed features
    assert set(outcome.metrics) == {name for name in expected if not name.partition(".")[2].startswith(absent)}
    undefined = {name.partition(".")[2] for name, value in outcome.metrics.items() if not math.isfinite(value)}
    assert undefined <= {"corrections_needed"}  # so brief a training may never reach the target
    assert len(table(outcome, "heatmaps"))


@precisions
def test_the_paper_preset_trains(train, precision):
    values = paper_preset("cub") | {"backbone.name": "cnn", "backbone.image_size": 16, "train.accumulation": 2}
    values |= {"train.epochs": 2, "train.batch_size": 24, "realigner.epochs": 1, "train.clip": 5}
    first, second = losses(train(values, precision), "joint")
    assert second < first


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-3), ("auto", 0.05)])
@backbones
def test_a_gpu_trains_as_the_cpu_does(train, finetune, precision, tolerance):
    # Without RandInt nothing is drawn on the device, whose random numbers differ from the CPU's.
    values = {"model.randint": 0, "train.optimizer": "sgd", "train.batch_size": 24, "backbone.finetune": finetune}
    on_cpu = make_trial(values | {"train.engine": "torch"}, small_digits()).run()
    assert losses(train(values, precision), "joint") == pytest.approx(losses(on_cpu, "joint"), rel=tolerance)


@pytest.mark.real_gpu
@precisions
@pytest.mark.parametrize("zero", range(4))
def test_deepspeed_trains_as_torch_does(train, zero, precision):
    values = {"train.optimizer": "sgd", "train.zero": zero}
    plain, sharded = (train(values | {"train.engine": name}, precision, True) for name in ("torch", "deepspeed"))
    assert sharded.facts["engine"] == "deepspeed"
    assert losses(sharded, "joint") == pytest.approx(losses(plain, "joint"), rel=0.02)


# Batches of two sizes, β that grows, and a rate that decays after each epoch without a gain.
LONGER = {"train.epochs": 8, "train.batch_size": 10, "train.lr": 0.05, "train.decay_patience": 1, "train.clip": 5}
LONGER |= {"realigner.epochs": 4, "realigner.batch_size": 10, "realigner.dropout": 0.2}


@pytest.fixture
def check_graphs(train, monkeypatch, tmp_path):
    def check(values, precision="auto", dataset=None):
        """Return how many graphs were recorded."""
        recorded = []
        record = Graphed._record
        monkeypatch.setattr(Graphed, "_record", lambda *arguments: recorded.append(True) or record(*arguments))
        graphed = train(LONGER | values, precision, dataset=dataset)
        monkeypatch.setenv("RECEM_CACHE", str(tmp_path / "empty"))
        monkeypatch.setattr(Graphed, "__call__", lambda self, *arguments: self._function(*arguments))
        plain = train(LONGER | values, precision, dataset=dataset)
        assert not plain.facts["cached_stages"]
        epochs = [table(outcome, "epochs").drop(columns="seconds") for outcome in (graphed, plain)]
        assert_frame_equal(*epochs, check_exact=True)
        return len(recorded)

    return check


@precisions
@pytest.mark.parametrize(
    "values",
    [
        {"train.optimizer": "adamw", "realigner.kind": "mlp", "realigner.states": 3},
        {"train.optimizer": "sgd", "realigner.kind": "lstm", "realigner.window": 3},
        {"model.kind": "probcbm", "realigner.kind": "gru", "intervention.policy": "random"},
    ],
    ids=["mlp", "lstm", "gru"],
)
def test_graphs_train_exactly_as_single_launches_do(check_graphs, values, precision):
    assert 5 <= check_graphs(values, precision) <= 30


OTHER_WAYS = {name: values for name, values in VARIANTS.items() if name != "intcem+all"} | {
    "balanced": {"model.class_weights": "balanced", "model.imbalance": False},
    "paper's losses": {"model.adversary": "shared", "model.adversary_loss": "reversed", "model.reconstruction": "sum"},
    "paper's realigner": {"realigner.states": 0, "realigner.steps": 0, "realigner.input": "previous"},
    "whole window": {"realigner.kind": "lstm", "realigner.window": 0, "intervention.updated": False},
    "several a step": {"intervention.unit": "concept", "realigner.steps": 5, "realigner.kind": "gru"},
    "out of fold": {"realigner.fit_on": "folds", "realigner.folds": 2, "train.epochs": 3},
}


@pytest.mark.real_gpu
@pytest.mark.parametrize("way", OTHER_WAYS)
def test_graphs_serve_other_settings_and_soft_or_missing_labels(check_graphs, way):
    dataset = small_digits()
    labels = dataset.splits["train"].concepts.astype(np.float32)
    labels[::5] = np.nan
    labels[:, 0] = 0.1 + 0.8 * labels[:, 0]
    concepts = replace(dataset.concepts, exclusive=(), soft=dataset.concepts.names[:1])
    splits = dataset.splits | {"train": replace(dataset.splits["train"], concepts=labels)}
    dataset = replace(dataset, concepts=concepts, splits=splits)
    assert 2 <= check_graphs({"train.lr": 0.01} | OTHER_WAYS[way], dataset=dataset) <= 40


@pytest.mark.real_gpu
def test_a_replay_on_a_busy_gpu_draws_what_a_call_would(monkeypatch):
    def slow_noise(like):
        torch.cuda._sleep(200_000_000)
        return torch.rand_like(like)

    def draws(function):
        torch.manual_seed(0)
        return [function(torch.empty(4, device="cuda")).tolist() for _ in range(3)]

    draws(Graphed(slow_noise))  # loading a kernel for the first time waits for every stream
    begin = torch.cuda.CUDAGraph.capture_begin

    def begin_late(*arguments, **options):
        torch.cuda._sleep(100_000_000)
        begin(*arguments, **options)

    monkeypatch.setattr(torch.cuda.CUDAGraph, "capture_begin", begin_late)
    assert draws(Graphed(slow_noise)) == draws(slow_noise)


def test_a_users_model_is_not_replayed(train, monkeypatch):
    seen = []

    class Watching(RECEM):
        def losses(self, features, batch, progress):
            seen.append(progress)
            return super().losses(features, batch, progress)

    monkeypatch.setattr(base_stage, "build_model", Watching)
    train({"train.epochs": 3})
    assert [progress.step for progress in seen] == list(range(6))
    assert {type(progress.beta) for progress in seen} <= {int, float}


@pytest.mark.real_gpu
def test_trials_leave_no_memory_behind(train):
    held = []
    for rate in (0.001, 0.002, 0.003, 0.004):
        train({"train.lr": rate, "train.epochs": 3})
        gc.collect()
        torch.cuda.empty_cache()
        held.append(torch.cuda.memory_reserved())
    assert held[-1] <= held[1]


@pytest.mark.real_gpu
def test_running_out_of_memory_names_the_setting_to_change():
    torch.cuda.empty_cache()
    spare = torch.cuda.memory_reserved() + 2**28
    torch.cuda.set_per_process_memory_fraction(spare / torch.cuda.mem_get_info()[1])
    values = BRIEF | {"backbone.finetune": True, "backbone.image_size": 384, "train.engine": "torch"}
    try:
        outcome = local_trial(small_digits(), values, 0, 1, print).run()
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert "ran out of memory in the joint stage. Raise train.accumulation" in outcome.error
    assert "Tried to allocate" in outcome.error


@backbones
def test_an_interrupted_trial_resumes_to_the_same_result(train, finetune, monkeypatch, tmp_path):
    values = BRIEF | {"train.epochs": 3, "train.checkpoint_seconds": 0, "train.engine": "torch"}
    values |= {"backbone.finetune": finetune}
    steps = local_trial(small_digits(), values, 0, 1, print).steps()
    next(steps)
    steps.close()
    resumed = train(values, "fp32")
    assert resumed.facts["resumed_epochs"] == 1
    monkeypatch.setenv("RECEM_CACHE", str(tmp_path / "empty"))
    assert losses(resumed, "joint") == losses(train(values, "fp32"), "joint")


@pytest.mark.parametrize("kind", ["cem", "recem", "intcem"])
def test_a_step_never_waits_for_the_host(train, kind, monkeypatch):
    step = TorchEngine.step

    def strict(*arguments):
        torch.cuda.set_sync_debug_mode("error")
        try:
            return step(*arguments)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    monkeypatch.setattr(TorchEngine, "step", strict)
    assert len(losses(train({"model.kind": kind}), "joint")) == 2


class CountOperations(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        self.count += 1
        return operation(*args, **(kwargs or {}))


@pytest.mark.parametrize("fits", [True, False], ids=["on the device", "from the host"])
@pytest.mark.parametrize("values", [{"backbone.augment": True}, {"backbone.augment": False, "backbone.blocks": 1}])
def test_a_fine_tuned_epoch_never_waits_and_feeds_whole_batches(train, values, fits, monkeypatch):
    if not fits:
        monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (0, 0))
    batches = FineTuning.batches
    operations = []

    def strict(*arguments):
        stream = batches(*arguments)  # it fills the caches
        torch.cuda.set_sync_debug_mode("error")
        try:
            for _ in arguments[2]:
                with CountOperations() as counted:
                    images = next(stream)
                operations.append(counted.count)
                yield images
        finally:
            torch.cuda.set_sync_debug_mode("default")

    monkeypatch.setattr(FineTuning, "batches", strict)
    assert len(losses(train(values, finetune=True), "joint")) == 2
    assert 0 < max(operations) < 120


@pytest.mark.parametrize("kind", ["lstm", "gru"])
def test_recurrent_cells_stay_in_fp32(kind):
    realigner = build_realigner(4, parse({"realigner.kind": kind})).cuda()
    values = torch.rand(2, 3, 4, device="cuda")
    with hardware.autocast(values.device, fast_precision(gpu=True)):
        _, memory = realigner(values)
    assert {part.dtype for part in memory} == {torch.float32}


def test_features_match_the_cpus_and_their_memory_is_given_back(monkeypatch):
    backbone, pictures = load_backbone(Backbone(name="cnn", image_size=16)), small_digits().splits["val"].inputs
    emptied = []
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: emptied.append(True))
    on_gpu = np.concatenate(list(extract(backbone, pictures)))
    on_cpu = np.concatenate(list(extract(backbone, pictures, device=CPU)))
    assert np.abs(on_gpu - on_cpu).max() < 1e-4 * np.abs(on_cpu).max()  # TF32 keeps only three digits
    assert emptied == [True]


def test_a_users_function_trains_on_the_device_that_it_is_given():
    study = load_study(str(ROOT / "examples/pytorch_cbm.py"))[0]
    values = study.defaults | {"epochs": 2}
    settings = [Setting(name, [value], None) for name, value in values.items()]
    surroundings = Surroundings({}, frozenset(), None, since=0)
    runner = FunctionRunner(study.train, settings, [recem.Metric("val.accuracy")], Provenance("", []), surroundings)
    spec = TrialSpec("one", "", "explore", Configuration(values, values), seed=0)
    outcome = runner.run(spec, None, TrialContext(DistContext(torch.device("cuda", 0)), None, print))
    assert outcome.status == "complete", outcome.error
    assert outcome.facts["hardware"] == torch.cuda.get_device_name()
    assert outcome.metrics["val.concept_accuracy"] > 0.7
