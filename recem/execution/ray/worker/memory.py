"""Tells when a worker should be replaced, since its memory grows from trial to trial."""

import psutil

_LEAST_GROWTH_BYTES = 250e6
_LEAST_SHARE = 0.25


class MemoryGrowth:
    """Follows a worker's size. The largest single step does not count: loading data or a library looks like that."""

    def __init__(self) -> None:
        self._first: float | None = None
        self._latest = 0.0
        self._largest_step = 0.0

    def is_leaking(self, size: float) -> bool:
        """Record the worker's size after a trial, and return whether it has grown too much."""
        if self._first is None:
            self._first = self._latest = size
        self._largest_step = max(self._largest_step, size - self._latest)
        self._latest = size
        return size - self._first - self._largest_step > max(_LEAST_GROWTH_BYTES, _LEAST_SHARE * self._first)


def private_bytes() -> int:
    """Return this process's resident memory, without the files and shared objects that it has mapped."""
    memory = psutil.Process().memory_info()
    return memory.rss - getattr(memory, "shared", 0)
