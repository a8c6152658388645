"""What must hold for GPUs, as far as it shows on a CPU."""

import gc
import sys
import weakref
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from helpers import TINY, digits, make_trial

from recem.concept.data.backbones.loading import Backbone, load_backbone
from recem.concept.data.images.features import extract, images_at_once
from recem.concept.training.configuration import engine_name, resolve
from recem.concept.training.distributed import DistContext
from recem.concept.training.engines import DeepSpeedEngine, Optimization, TorchEngine
from recem.errors import InputError
from recem.runtime import devices

without_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")


@pytest.fixture
def old_driver(tmp_path, monkeypatch):
    program = tmp_path / "nvidia-smi"
    program.write_text("#!/bin/sh\necho '470.82.01, Tesla V100'\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


@without_gpu
def test_a_gpu_that_torch_sees_and_cannot_use_is_refused(old_driver, cli, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    code, _, error = cli("train", *TINY)
    assert code == 2
    assert all(words in error for words in ("470.82.01, Tesla V100", f"torch {torch.__version__}"))


@without_gpu
def test_a_gpu_that_torch_does_not_see_is_named(old_driver, cli, monkeypatch):
    code, _, error = cli("train", *TINY)
    assert (code, "so it uses the CPU. Driver: 470.82.01" in error) == (0, True)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert "Driver" not in cli("train", *TINY)[2]


def uses_tf32():
    cudnn = torch.backends.cudnn
    return [operator.fp32_precision == "tf32" for operator in (cudnn.conv, cudnn.rnn, torch.backends.cuda.matmul)]


@pytest.mark.parametrize("finetune", [False, True])
def test_tf32_is_off_wherever_a_backbone_runs_and_is_put_back(finetune, monkeypatch):
    build, seen = Backbone.build, []

    def watched(backbone):
        network = build(backbone)
        network.register_forward_hook(lambda *_: seen.append(any(uses_tf32())))
        return network

    monkeypatch.setattr(Backbone, "build", watched)
    monkeypatch.setattr("recem.cache.disk.DiskCache.get", lambda *_: None)
    values = {"backbone.name": "cnn", "backbone.finetune": finetune, "train.engine": "torch"}
    assert make_trial(values, digits(96)).run().status == "complete"
    assert set(seen) == {False}
    assert uses_tf32() == [True, True, False]  # torch's own defaults


def test_the_store_waits_as_long_as_the_process_group(monkeypatch):
    given = {}
    monkeypatch.setattr(dist, "init_process_group", lambda backend, **options: given.update(options, backend=backend))
    store = dist.HashStore()
    devices.join_group(store, "cuda:0")
    assert given["backend"] == "nccl"
    assert store.timeout == given["timeout"] > timedelta(days=1)


def test_deepspeed_does_not_time_its_steps():
    engine = DeepSpeedEngine(torch.nn.Linear(2, 2), Optimization("sgd", 0.1, 0), DistContext(devices.CPU))
    try:
        assert not engine.engine.tput_timer.config.enabled
    finally:
        engine.close()


@pytest.mark.parametrize("zero", range(4))
def test_deepspeed_uses_our_process_group_and_frees_its_copy_when_it_closes(zero):
    options = Optimization("adam", 0.1, 0, zero=zero)
    engine = DeepSpeedEngine(torch.nn.Linear(2, 2), options, DistContext(devices.CPU))
    group, copy = engine.engine.data_parallel_group, weakref.ref(engine.module)
    gc.disable()
    try:
        engine.close()
        assert copy() is None
    finally:
        gc.enable()
    assert group is dist.group.WORLD


def test_without_deepspeed_only_a_trial_that_needs_it_is_refused(monkeypatch):
    monkeypatch.setitem(sys.modules, "deepspeed", None)
    finetuned = {"backbone.finetune": True}
    assert engine_name(resolve(finetuned), 1) == "torch"
    for values, workers in [({"train.engine": "deepspeed"}, 1), (finetuned | {"train.zero": 2}, 1), (finetuned, 2)]:
        with pytest.raises(InputError, match=r"needs DeepSpeed, which is not installed.*train\.engine=torch"):
            engine_name(resolve(values), workers)


@pytest.mark.parametrize(("gib", "side", "images"), [(8, 224, 33), (80, 224, 321), (80, 448, 81), (80, 16, 1024)])
def test_a_gpus_batches_follow_its_whole_memory(gib, side, images, monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (0, gib * 2**30))
    assert images_at_once(torch.device("cuda"), side) == images


def test_validation_uses_the_trainings_precision_and_scores_are_exact(monkeypatch):
    seen = []
    build = Backbone.build

    def watched(backbone):
        network = build(backbone)
        network[0].register_forward_hook(lambda layer, _, output: seen.append((layer.training, output.dtype)))
        return network

    monkeypatch.setattr(Backbone, "build", watched)
    values = {"backbone.finetune": True, "train.engine": "torch", "train.precision": "bf16", "train.epochs": 1}
    steps = make_trial(values, digits(96)).steps()
    next(steps)
    assert seen[-1] == (False, torch.bfloat16)
    seen.clear()
    list(steps)
    assert set(seen) == {(False, torch.float32)}


def run_out_of_memory(*_):
    raise torch.OutOfMemoryError(
        "CUDA out of memory. Tried to allocate 2.50 GiB. GPU 0 has a total capacity of 7.79 GiB of which 1.20 GiB is "
        "free. If reserved but unallocated memory is large try setting PYTORCH_CUDA_ALLOC_CONF."
    )


@pytest.mark.parametrize(
    ("values", "module", "advice"),
    [
        ({}, "Objective", "joint stage. Lower train.batch_size (now 48)."),
        ({"backbone.finetune": True}, "Objective", "joint stage. Raise train.accumulation (now 1)"),
        ({}, "RealignmentLoss", "realigner stage. Lower realigner.batch_size"),
    ],
)
def test_running_out_of_gpu_memory_names_the_setting_to_change(values, module, advice, monkeypatch):
    step = TorchEngine.step

    def too_large(engine, *batch):
        return run_out_of_memory() if type(engine.module).__name__ == module else step(engine, *batch)

    monkeypatch.setattr(TorchEngine, "step", too_large)
    error = make_trial(values | {"train.engine": "torch"}, digits(96)).run().error
    assert error.startswith(f"OutOfMemoryError: The GPU ran out of memory in the {advice}")
    assert "2.50 GiB. GPU 0 has a total capacity of 7.79 GiB of which 1.20 GiB is free." in error


def test_running_out_of_gpu_memory_for_features_names_the_setting_to_change(monkeypatch):
    backbone = load_backbone(resolve({"backbone.name": "cnn"}).backbone)
    monkeypatch.setattr(torch.nn.Conv2d, "forward", run_out_of_memory)
    with pytest.raises(torch.OutOfMemoryError, match=r"extracting features\. Lower backbone\.image_size"):
        list(extract(backbone, digits(96).splits["val"].inputs))
