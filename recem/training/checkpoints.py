"""Tensors and notes in one safetensors file: checkpoints, cached stages and stored models."""

import json
from dataclasses import dataclass
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from recem.errors import InputError

FORMAT_VERSION = 1
Tensors = dict[str, Tensor]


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
        return safetensors.torch.save(tensors, {"format_version": str(FORMAT_VERSION), "notes": json.dumps(self.notes)})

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
        parts: dict[str, Tensors] = {}
        for key, tensor in tensors.items():
            part, _, inner = key.partition("/")
            parts.setdefault(part, {})[inner] = tensor
        return TensorFile(parts, notes)


def cached(content: bytes | None) -> TensorFile | None:
    """What a cache held. A damaged entry counts as none: it is computed again."""
    try:
        return TensorFile.unpack(content) if content else None
    except InputError:
        return None
