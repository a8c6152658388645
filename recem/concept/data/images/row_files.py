"""Arrays with a row of bytes for each sample, in files that a node's trials map into memory and so share."""

import functools
import shutil
import uuid
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from errno import ENOSPC
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout

from recem.cache.disk import OptionalCache, cache_limit, cache_root

Chunks = Iterable[bytes]
_CHECKSUM_BYTES = 4
_FILES_IN_USE = 4
"""The rough number of files of the largest size that one trial reads."""


def fits(rows: int, row_bytes: int) -> bool:
    """Return whether the cache takes such a file. A larger one would evict the others that its trial reads."""
    return 0 < rows * row_bytes <= cache_limit("images") / _FILES_IN_USE


@functools.cache
def _image_cache(root: Path, limit: int) -> OptionalCache:
    """Return the one cache that all of a process's trials share, so that it warns only once."""
    return OptionalCache(root / "images", limit)


@dataclass
class RowFiles:
    """This node's cache of row files. A file is its rows, and then their CRC-32."""

    cache: OptionalCache = field(default_factory=lambda: _image_cache(cache_root(), cache_limit("images")))
    copy: Callable[[str], Chunks] = lambda key: ()
    """A function that yields the driver's file of a key, or nothing."""
    on_progress: Callable[[], None] = lambda: None

    def open(self, key: str, shape: tuple[int, int], compute: Callable[[], Chunks]) -> np.ndarray | None:
        """Return the rows, copied or computed if they are missing or damaged, or None if they cannot be kept."""
        if not fits(*shape):
            return None
        if (rows := self._map(key, shape)) is not None:
            return rows
        with self._locked(key):
            rows = self._map(key, shape)  # another trial may have written it meanwhile
            if rows is None and self._has_room(shape[0] * shape[1]):
                if self._write(key, self.copy(key)):
                    rows = self._map(key, shape)
                if rows is None and self._write(key, _with_checksum(compute())):
                    rows = self._map(key, shape)
            return rows

    def _map(self, key: str, shape: tuple[int, int]) -> np.ndarray | None:
        if self.cache.size(key) != shape[0] * shape[1] + _CHECKSUM_BYTES:
            return None
        try:
            content = np.memmap(self.cache.folder / key, np.uint8, "r")
        except OSError:  # another process has just evicted it
            return None
        rows = np.asarray(content[:-_CHECKSUM_BYTES]).reshape(shape)
        return rows if _checksum(zlib.crc32(rows.data)) == content[-_CHECKSUM_BYTES:].tobytes() else None

    @contextmanager
    def _locked(self, key: str) -> Iterator[None]:
        """Lock the key, so that only one of the trials that want its file writes it. Without a lock, each may."""
        lock = FileLock(self.cache.partial(f"{key}.lock"), timeout=1, fallback_to_soft=False)
        while not lock.is_locked:
            try:
                lock.acquire()
            except Timeout:
                self.on_progress()
            except OSError:
                break
        try:
            yield
        finally:
            lock.release()

    def _has_room(self, size: int) -> bool:
        """Return whether the disk has room for the file. Half of the free space is left to the study's own results."""
        try:
            self.cache.folder.mkdir(parents=True, exist_ok=True)
            if 2 * size > shutil.disk_usage(self.cache.folder).free:
                raise OSError(ENOSPC, "Too little space is left on its disk")
        except OSError as error:
            self.cache.warn(error)
            return False
        return True

    def _write(self, key: str, chunks: Chunks) -> bool:
        """Write the file, and return whether that worked. A cache's error is a warning; one of ``chunks`` is raised."""
        partial = self.cache.partial(uuid.uuid4().hex)
        try:
            for chunk in chunks:
                self.on_progress()
                try:
                    with partial.open("ab") as file:
                        file.write(chunk)
                except OSError as error:
                    self.cache.warn(error)
                    return False
            with suppress(OSError):
                self.cache.commit(partial, key, hold=False)
                return True
            return False
        finally:
            self.cache.delete(partial.name)


def _with_checksum(chunks: Chunks) -> Iterator[bytes]:
    crc = 0
    for chunk in chunks:
        crc = zlib.crc32(chunk, crc)
        yield chunk
    yield _checksum(crc)


def _checksum(crc: int) -> bytes:
    return crc.to_bytes(_CHECKSUM_BYTES, "big")
