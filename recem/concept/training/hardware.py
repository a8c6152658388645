"""How a concept model's trial uses its processor."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import torch

from recem.runtime.devices import exact_fp32

_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3


def autocast(device: torch.device, precision: str) -> AbstractContextManager[object]:
    """Return a context with products in bf16 over fp32 weights, if ``precision`` asks for that.

    Both engines use it, so they agree in bf16 as in fp32.
    """
    return torch.autocast(device.type, torch.bfloat16, enabled=precision == "bf16")


def _keep_freed_memory() -> None:
    """Stop glibc from handing large freed blocks back to the system: a step would fault its gradients in anew."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        mallopt(_M_TRIM_THRESHOLD, 512 * 2**20)


@contextmanager
def tuned(threads: int) -> Iterator[None]:
    """Use ``threads`` cores, keep fp32 exact and convolutions repeatable, and flush slow denormal numbers."""
    _keep_freed_memory()
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)
    was_deterministic = torch.backends.cudnn.deterministic
    torch.backends.cudnn.deterministic = True
    try:
        with exact_fp32():
            yield
    finally:
        torch.backends.cudnn.deterministic = was_deterministic
        torch.set_flush_denormal(False)
        torch.set_num_threads(before)
