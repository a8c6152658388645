"""CUDA devices: whether torch can use one, and what fp32 means on it."""

import os
import re
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from typing import Any

import torch
from torch import distributed

from recem.errors import UnusableGpu
from recem.runtime.machine import cpu_precision, installed_gpus

CPU = torch.device("cpu")
_PATIENCE = timedelta(days=7)  # followers wait while another trial trains a shared stage


def checked_gpu(index: int = 0) -> torch.device:
    """Return one of this process's GPUs, once an operation has run on it.

    ``torch.cuda.is_available()`` is no such test: it is true for a GPU that is too old for the wheel.
    """
    device = torch.device("cuda", index)
    try:
        torch.ones(2, device=device).sum().item()
    except (RuntimeError, AssertionError) as error:  # a wheel without CUDA asserts
        reason = str(error).strip().partition("\n")[0]
        raise UnusableGpu(
            f"torch cannot use {device} on {socket.gethostname()}: {reason}\n"
            f"  Driver: {describe_driver()}\n"
            f"  Wheel:  {describe_wheel()}\n"
            f"  CUDA_VISIBLE_DEVICES: {os.environ.get('CUDA_VISIBLE_DEVICES', 'not set')}\n"
            "Install a torch wheel that fits this driver and GPU. In a container, the driver's libraries must be on "
            "LD_LIBRARY_PATH. To use CPUs instead, give a study --gpus-per-worker 0, or set CUDA_VISIBLE_DEVICES=''."
        ) from None
    return device


def local_device() -> torch.device:
    """Return this machine's first GPU, or its CPU if torch sees none."""
    return checked_gpu() if torch.cuda.is_available() else CPU


def fast_precision(gpu: bool) -> str:
    """Return bf16 where the processor has instructions for it. Emulated, it is slower than fp32."""
    if gpu:
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp32"
    return cpu_precision()


def unseen_gpu_warning() -> str | None:
    """Return a warning if this machine has a GPU that torch does not see, and that nobody has hidden from it."""
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if torch.cuda.is_available() or hidden or not installed_gpus():
        return None
    return (
        "torch cannot see this machine's GPU, so it uses the CPU. "
        f"Driver: {describe_driver()}. Wheel: {describe_wheel()}."
    )


def describe_driver() -> str:
    return "; ".join(sorted(set(installed_gpus()))) or "no NVIDIA driver answers nvidia-smi"


def describe_wheel() -> str:
    if torch.version.cuda is None:
        return f"torch {torch.__version__}, built without CUDA"
    architectures = ", ".join(torch.cuda.get_arch_list()) or "unknown architectures"
    return f"torch {torch.__version__}, built with CUDA {torch.version.cuda} for {architectures}"


def join_group(store: distributed.Store, device: str, rank: int = 0, size: int = 1) -> None:
    """Join the process group of a trial's workers, which meet in ``store``."""
    # NCCL's workers meet in the store at their first collective, and a store keeps a timeout of its own.
    store.set_timeout(_PATIENCE)
    backend = "gloo" if device == "cpu" else "nccl"
    distributed.init_process_group(backend, store=store, rank=rank, world_size=size, timeout=_PATIENCE)


@contextmanager
def advice_on_memory(work: str, advice: str) -> Iterator[None]:
    """If the GPU runs out of memory, say in what ``work``, and replace torch's hints on its allocator by ``advice``."""
    try:
        yield
    except torch.OutOfMemoryError as error:
        amounts = " ".join(re.findall(r"Tried to allocate \S+ \w+\.|GPU \d+ has .*? is free\.", str(error)))
        raise torch.OutOfMemoryError(f"The GPU ran out of memory in {work}. {advice} {amounts}".strip()) from error


@contextmanager
def exact_fp32() -> Iterator[None]:
    """Switch TF32 off. cuDNN uses it by default from Ampere on, and it keeps only 10 of fp32's 23 bits."""
    cudnn: Any = torch.backends.cudnn
    matmul = torch.backends.cuda.matmul
    with ExitStack() as stack:
        for library, operators in ((cudnn, [cudnn.conv, cudnn.rnn]), (matmul, [matmul])):
            # torch has an older flag for each library and a newer one for each operator, and they must agree.
            before = [operator.fp32_precision for operator in operators]
            for operator, precision in zip(operators, before, strict=True):
                stack.callback(setattr, operator, "fp32_precision", precision)
            stack.callback(setattr, library, "allow_tf32", "tf32" in before)
            library.allow_tf32 = False
            for operator in operators:
                operator.fp32_precision = "ieee"
        yield
