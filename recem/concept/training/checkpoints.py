"""Tensors and notes in one safetensors file: checkpoints, cached stages and stored models."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from recem.errors import InputError
from recem.files import checksums

FORMAT_VERSION = 1
Tensors = dict[str, Tensor]
MOST_CHECKPOINT_SHARE = 0.02
_COPIES = 4
"""The copies of the weights in a checkpoint: the latest, the best, and Adam's two moments."""
_CAUTIOUS_BYTES_PER_SECOND = 50 * 2**20


@dataclass
class TensorFile:
    parts: dict[str, Tensors]
    notes: dict[str, Any]

    def pack(self) -> bytes:
        tensors = {
            f"{part}/{name}": tensor.detach().cpu().clone(memory_format=torch.contiguous_format)
            for part, named in self.parts.items()
            for name, tensor in named.items()
        }
        metadata = {"format_version": str(FORMAT_VERSION), "notes": json.dumps(self.notes)}
        return checksums.seal(safetensors.torch.save(tensors, metadata | {checksums.KEY: checksums.BLANK}))

    @staticmethod
    def unpack(content: bytes, name: str = "The weights file") -> "TensorFile":
        try:
            tensors = safetensors.torch.load(content)
            metadata = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])["__metadata__"]
            version = int(metadata["format_version"])
            notes = json.loads(metadata["notes"])
        except (safetensors.SafetensorError, KeyError, ValueError) as error:
            raise InputError(f"{name} is damaged: {error}") from None
        if version > FORMAT_VERSION:
            raise InputError(f"{name} has format version {version}, which needs a newer recem.")
        if checksums.is_damaged(content):
            raise InputError(f"{name} is damaged: it does not match its checksum.")
        parts: dict[str, Tensors] = {}
        for key, tensor in tensors.items():
            part, _, inner = key.partition("/")
            parts.setdefault(part, {})[inner] = tensor
        return TensorFile(parts, notes)


class CheckpointSchedule:
    """Decides when to write a checkpoint.

    They are at least ``least_seconds`` apart, and far enough to take at most 2% of a stage's time. With 0 seconds there
    is one after every epoch, whatever it costs.
    """

    def __init__(self, least_seconds: float, weights: Tensors, clock: Callable[[], float] = time.monotonic) -> None:
        self._least_seconds = least_seconds
        self._clock = clock
        self._started = clock()
        self._written = clock()
        self._spent = 0.0
        # In seconds: a guess from its size, and later what the last checkpoint took.
        self._next_cost = _COPIES * sum(tensor.nbytes for tensor in weights.values()) / _CAUTIOUS_BYTES_PER_SECOND

    def is_due(self) -> bool:
        if not self._least_seconds:
            return True
        is_affordable = self._spent + self._next_cost <= MOST_CHECKPOINT_SHARE * (self._clock() - self._started)
        return is_affordable and self._clock() - self._written >= self._least_seconds

    @contextmanager
    def writing(self) -> Iterator[None]:
        began = self._clock()
        yield
        self._written = self._clock()
        self._next_cost = self._written - began
        self._spent += self._next_cost


def cached(content: bytes | None) -> TensorFile | None:
    """Unpack a cache's entry. A damaged one counts as none, so it is computed again."""
    try:
        return TensorFile.unpack(content) if content else None
    except InputError:
        return None
