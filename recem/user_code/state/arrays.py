"""The contents of an array or a tensor, kept so that a change can be told and undone in place."""

import mmap
import sys
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass
class CopyBudget:
    """The bytes that are left for copies. What does not fit gets only a checksum, and cannot be put back."""

    left: float

    def take(self, size: int) -> bool:
        fits = size <= self.left
        self.left -= size if fits else 0
        return fits


def is_array(value: Any) -> bool:
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor):
        has_no_plain_data = torch.nn.parameter.is_lazy(value) or value.is_meta or value.is_quantized
        return value.layout == torch.strided and not has_no_plain_data
    return type(value) in (np.ndarray, np.memmap) and not value.dtype.hasobject


def mapped_file(value: object) -> str | None:
    """Return the file behind an array or a view of one, which may be far larger than the memory."""
    file = None
    while isinstance(value, np.ndarray):
        file = file or getattr(value, "filename", None)
        value = value.base
    return str(file or "") if isinstance(value, mmap.mmap) else None


def layout_of(array: Any) -> tuple:
    if isinstance(array, np.ndarray):
        return str(array.dtype), array.shape
    return str(array.dtype), tuple(array.shape), str(array.device), array.requires_grad


def gradient_of(array: Any) -> Any:
    return array.grad if getattr(array, "is_leaf", False) else None


class SavedArray:
    """An array's saved contents.

    They are put back into its own memory, so that views of it and optimizers that hold it stay right.
    """

    def __init__(self, array: Any, budget: CopyBudget) -> None:
        self.array = array
        self._data = array if isinstance(array, np.ndarray) else array.data
        self._gradient = gradient_of(array)
        self._layout = layout_of(array)
        content = _bytes_of(array)
        self._copy = bytes(content) if budget.take(len(content)) else None
        self.checksum = zlib.crc32(content)

    def matches(self, array: Any) -> bool:
        if layout_of(array) != self._layout or (gradient_of(array) is None) != (self._gradient is None):
            return False
        return self._has_content_of(array)

    def _has_content_of(self, array: Any) -> bool:
        content = _bytes_of(array)
        if self._copy is None:
            return zlib.crc32(content) == self.checksum
        return len(content) == len(self._copy) and self._copy.startswith(content)  # the quickest comparison of bytes

    def put_back(self) -> bool:
        """Restore the array, and return whether that was possible."""
        data = self._data
        if not self._has_content_of(data):
            if self._copy is None:
                return False
            if isinstance(data, np.ndarray):
                np.copyto(data, np.frombuffer(self._copy, data.dtype).reshape(data.shape))
            else:
                data.copy_(sys.modules["torch"].frombuffer(bytearray(self._copy), dtype=data.dtype).view(data.shape))
        if not isinstance(data, np.ndarray) and self.array.is_leaf:
            self.array.grad = None
            self.array.data = data
            self.array.requires_grad_(self._layout[-1])
            self.array.grad = self._gradient
        return self.matches(self.array)


def _bytes_of(array: Any) -> memoryview:
    if not isinstance(array, np.ndarray):
        flat = array.detach().cpu().resolve_conj().contiguous().view(-1)
        array = flat.view(sys.modules["torch"].uint8).numpy() if len(flat) else np.empty(0)
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
