"""CUDA graphs, which replay a function's kernels in one launch.

A step on frozen features is hundreds of tiny kernels, and Python takes longer to launch them than a GPU to run them.
"""

import gc
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

T = TypeVar("T")


@dataclass
class _Variant(Generic[T]):
    """What serves the calls with one signature."""

    buffers: list[Tensor]
    call: Callable[[], T]
    """Calls the function on the buffers."""
    replay: Callable[[], T] | None = None


class Graphed(Generic[T]):
    """A function of CUDA tensors that is recorded once for each signature, and from then on replayed.

    The arguments are tensors, constants and tuples of them. A signature is the tensors' shapes and types, with the
    constants. Its first call runs as usual, which makes what the function keeps, such as an optimizer's state. A replay
    gives what a call would, random numbers included, but runs no Python. So the function must not wait for the device,
    draw on the host, or read a Python value that changes. The next call overwrites the tensors that it returns.
    """

    def __init__(self, function: Callable[..., T]) -> None:
        self._function = function
        self._variants: dict[Hashable, _Variant[T]] = {}
        self._graphs: list[torch.cuda.CUDAGraph] = []

    def __call__(self, *arguments: Any) -> T:
        tensors: list[Tensor] = []
        signature = _signature(arguments, tensors)
        if (variant := self._variants.get(signature)) is None:
            buffers: list[Tensor] = []
            call = partial(self._function, *_copied(arguments, buffers))
            self._variants[signature] = _Variant(buffers, call)
            return self._warm_up(call, buffers[0].device)
        for buffer, tensor in zip(variant.buffers, tensors, strict=True):
            buffer.copy_(tensor)
        if variant.replay is None:
            variant.replay = self._record(variant.call, tensors[0].device)
        return variant.replay()

    def _warm_up(self, call: Callable[[], T], device: torch.device) -> T:
        """Call it on the stream that will record it, since cuBLAS sets up a workspace for each stream."""
        with _on_side_stream(device):
            return call()

    def _record(self, call: Callable[[], T], device: torch.device) -> Callable[[], T]:
        graph = torch.cuda.CUDAGraph()
        pool = self._graphs[0].pool() if self._graphs else None  # they never run at once, so they share memory
        was_collecting = gc.isenabled()
        gc.disable()  # freeing an older graph is not allowed during a recording
        try:
            with (
                _on_side_stream(device) as side,
                torch.cuda.graph(graph, pool, side, capture_error_mode="thread_local"),
            ):
                result = call()
        finally:
            if was_collecting:
                gc.enable()
        self._graphs.append(graph)

        def replay() -> T:
            graph.replay()
            return result

        return replay


@contextmanager
def _on_side_stream(device: torch.device) -> Iterator[torch.cuda.Stream]:
    """Queue work on a second stream, in order with what the main one does before and after.

    A recording needs that order too. It begins by zeroing the generator's offset on its stream, and on a busy GPU a
    replay that did not wait for this would draw the wrong random numbers.
    """
    main = torch.cuda.current_stream(device)
    side = _side_stream(device)
    side.wait_stream(main)
    try:
        with torch.cuda.stream(side):
            yield side
    finally:
        main.wait_stream(side)


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def _signature(value: Any, tensors: list[Tensor]) -> Hashable:
    """Return what a recording depends on, and append the tensors in ``value`` to ``tensors``."""
    if isinstance(value, Tensor):
        tensors.append(value)
        return value.shape, value.dtype
    if isinstance(value, tuple):
        return tuple(_signature(part, tensors) for part in value)
    return value


def _copied(value: Any, copies: list[Tensor]) -> Any:
    """Return ``value`` with copies of its tensors, and append those to ``copies``."""
    if isinstance(value, Tensor):
        copies.append(value.clone())
        return copies[-1]
    if isinstance(value, tuple):
        parts = [_copied(part, copies) for part in value]
        return value._make(parts) if hasattr(value, "_make") else tuple(parts)
    return value
