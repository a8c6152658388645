"""What this machine is, and how a trial uses it."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import torch

from recem.runtime import processor
from recem.runtime.devices import exact_fp32

_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3


def fast_precision(gpu: bool) -> str:
    """bf16 where the processor has instructions for it; emulated, it is slower than fp32."""
    if gpu:
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp32"
    return processor.fast_precision()


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{platform.machine()} CPU ({torch.backends.cpu.get_cpu_capability()})"


def autocast(device: torch.device, precision: str) -> AbstractContextManager[object]:
    """Products in bf16 over fp32 weights. Both engines use this, so they agree in bf16 as in fp32."""
    return torch.autocast(device.type, torch.bfloat16, enabled=precision == "bf16")


def _keep_freed_memory() -> None:
    """glibc hands large freed blocks back to the system, and a step would fault its gradients in anew."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        mallopt(_M_TRIM_THRESHOLD, 512 * 2**20)


@contextmanager
def limited_threads(threads: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def tuned(threads: int) -> Iterator[None]:
    """Use ``threads`` cores, keep fp32 exact, and flush denormal numbers, which slow a converged model."""
    _keep_freed_memory()
    torch.set_flush_denormal(True)
    try:
        with limited_threads(threads), exact_fp32():
            yield
    finally:
        torch.set_flush_denormal(False)
