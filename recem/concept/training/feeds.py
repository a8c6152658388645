"""Batches of rows on their way to a device: from its own memory, from a mapped file, or decoded anew."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import torch
from torch import Tensor

from recem.concept.data.images.pixels import map_ahead
from recem.concept.training.distributed import DistContext

_SHARE_OF_FREE_MEMORY = 0.2
_UPLOAD_BYTES = 2**26


class Feed:
    """Brings batches of rows to a device.

    ``source`` is an array of every row, or a function that makes those which a batch needs.
    """

    def __init__(self, source: np.ndarray | Callable[[np.ndarray], np.ndarray], dist: DistContext) -> None:
        self._read = source if callable(source) else source.__getitem__
        self._device = dist.device
        self._threads = dist.threads
        self._resident = None
        if isinstance(source, np.ndarray) and source.nbytes <= _room_on(dist.device):
            self._resident = _upload(source, dist.device)

    def stream(self, batches: Sequence[Tensor]) -> Iterator[Tensor]:
        """Yield the bytes of each batch's rows, on the device. Threads read ahead of it."""
        if self._resident is not None:
            return (self._resident[rows.to(self._device, non_blocking=True)] for rows in batches)
        on_host = map_ahead(_readers(self._threads, self._device), self._on_host, batches, self._threads)
        return (rows.to(self._device, non_blocking=True) for rows in on_host)

    def _on_host(self, rows: Tensor) -> Tensor:
        content = torch.from_numpy(self._read(rows.numpy()))
        return content.pin_memory() if self._device.type == "cuda" else content


def _room_on(device: torch.device) -> float:
    """Return the bytes that a feed may keep on a device.

    Most of a GPU is left to training. A CPU reads the mapped file, which all its trials share.
    """
    return _SHARE_OF_FREE_MEMORY * torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else 0


def _upload(stored: np.ndarray, device: torch.device) -> Tensor:
    resident = torch.empty(stored.shape, dtype=torch.uint8, device=device)
    step = _UPLOAD_BYTES // stored.shape[1] + 1
    for start in range(0, len(stored), step):
        resident[start : start + step] = torch.tensor(stored[start : start + step]).to(device)
    return resident


@cache
def _readers(threads: int, device: torch.device) -> ThreadPoolExecutor:
    """Return the reading threads, which last as long as the process.

    A new thread would pin its memory through the first GPU, whoever has that.
    """
    if device.type == "cuda":
        return ThreadPoolExecutor(threads, initializer=torch.cuda.set_device, initargs=(device,))
    return ThreadPoolExecutor(threads)
