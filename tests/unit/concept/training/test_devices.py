"""What must hold for GPUs, as far as it shows on a CPU."""

from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from helpers import TINY, digits, make_trial

from recem.concept.data.backbones.loading import Backbone
from recem.concept.training.distributed import DistContext
from recem.concept.training.engines import DeepSpeedEngine, Optimization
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
