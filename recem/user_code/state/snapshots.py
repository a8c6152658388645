"""One value as it was at some time. Its structure is pickled, and its arrays are kept beside that.

The pickles never leave the process that made them.
"""

import copyreg
import io
import os
import pickle
import random
import sys
import zlib
from collections.abc import Callable, Container, Iterator
from functools import cache
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from recem.user_code.state.arrays import CopyBudget, SavedArray, gradient_of, is_array, mapped_file

_PROTOCOL = 5
_CACHED_FUNCTION = type(cache(print))


def is_definition(value: object) -> bool:
    return isinstance(value, type | FunctionType | ModuleType) or is_cached_function(value)


def is_cached_function(value: object) -> bool:
    return isinstance(value, _CACHED_FUNCTION)


def is_global(value: object) -> bool:
    """Return whether a value is a global random generator or the environment, which must not be copied.

    A copy of a global generator, as behind ``from random import gauss``, would miss each trial's seed.
    """
    torch = sys.modules.get("torch")
    methods: list[Any] = [random.random, np.random.rand, os.environ.get]
    return any(value is method.__self__ for method in methods) or bool(torch and value is torch.default_generator)


def _reference(index: int) -> Any:
    raise NotImplementedError("Only its name is pickled.")


class _ChecksumWriter:
    """A file that checksums all that is written to it, and keeps it only as far as a limit."""

    def __init__(self, most: float) -> None:
        self.checksum = 0
        self.size = 0
        self.chunks: list[bytes] = []
        self._most = most

    def write(self, chunk: bytes) -> None:
        self.checksum = zlib.crc32(chunk, self.checksum)
        self.size += len(chunk)
        if self.size <= self._most:
            self.chunks.append(bytes(chunk))


class Dump(pickle.Pickler):
    """Pickles a value. Definitions, arrays and the objects whose ids are ``shared`` go in by reference."""

    def __init__(self, value: object, shared: Container[int] = (), most_bytes: float = 0) -> None:
        self.stream = _ChecksumWriter(most_bytes)
        self.buffers: list[pickle.PickleBuffer] = []
        super().__init__(self.stream, _PROTOCOL, buffer_callback=self.buffers.append)
        self.references: list[Any] = []
        self.arrays: list[Any] = []
        self.is_opaque = False
        """Whether it holds a lock, a file, a connection or the like. Then only its arrays are of any use."""
        self._value = value
        self._shared = shared
        try:
            self.dump(value)
        except Exception:
            self.is_opaque = True
        self.clear_memo()

    def reducer_override(self, value: Any) -> Any:
        if value is _reference:
            return NotImplemented
        if is_array(value):
            if mapped_file(value) is None or getattr(value, "mode", "") == "c":
                self.arrays += [array for array in (value, gradient_of(value)) if array is not None]
        elif value is self._value or not (id(value) in self._shared or is_definition(value) or is_global(value)):
            try:
                reducer: Any = copyreg.dispatch_table.get(type(value))
                reduced = reducer(value) if reducer else value.__reduce_ex__(_PROTOCOL)
                if not isinstance(reduced, str):
                    return reduced
            except Exception:
                self.is_opaque = True
        self.references.append(value)
        return _reference, (len(self.references) - 1,)

    @property
    def structure(self) -> tuple[int, ...]:
        return self.stream.checksum, len(self.arrays), *(zlib.crc32(buffer.raw()) for buffer in self.buffers)


class Snapshot:
    def __init__(self, value: object, shared: Container[int], budget: CopyBudget) -> None:
        self.value = value
        self._shared = shared
        left = budget.left
        dump = Dump(value, shared, left)
        self.references = dump.references
        self.is_opaque = dump.is_opaque
        self._pickled = b"".join(dump.stream.chunks) if budget.take(dump.stream.size) else None
        self._buffers = dump.buffers
        self._structure = dump.structure
        self._arrays = [SavedArray(array, budget) for array in dump.arrays]
        self.size = left - budget.left
        """The bytes that it has taken from the budget."""

    @property
    def digest(self) -> tuple[int, ...]:
        """Checksums that are the same for two values that were made alike."""
        return *self._structure, *(saved.checksum for saved in self._arrays)

    @property
    def is_stream(self) -> bool:
        """Whether the value is an iterator that nothing can put back, such as a generator.

        A file or a database's cursor is an iterator too, but is mostly written to.
        """
        is_sink = hasattr(type(self.value), "fileno") or hasattr(type(self.value), "execute")
        return isinstance(self.value, Iterator) and self.is_opaque and not is_sink

    def has_changed(self) -> bool:
        if self.is_opaque:
            return not all(saved.matches(saved.array) for saved in self._arrays)
        now = Dump(self.value, self._shared)
        return now.structure != self._structure or not all(map(SavedArray.matches, self._arrays, now.arrays))

    def put_arrays_back(self) -> bool:
        """Restore the value's arrays, and return whether that was possible."""
        return all(saved.put_back() for saved in self._arrays)

    def rebuild(self, current: Callable[[Any], Any]) -> None:
        """Make the value anew around its arrays. ``current`` gives what now stands for an object that it refers to."""
        if self._pickled is None:
            raise pickle.UnpicklingError("it is too large to keep a copy of")
        references = self.references

        class Loader(pickle.Unpickler):
            def find_class(self, module: str, name: str) -> Any:
                if (module, name) == (__name__, _reference.__name__):
                    return lambda index: current(references[index])
                return super().find_class(module, name)

        self.value = Loader(io.BytesIO(self._pickled), buffers=self._buffers).load()
