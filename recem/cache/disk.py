"""A folder of files that can be computed again: decoded images, features, trained stages and checkpoints."""

import math
import os
import sys
import time
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from recem.errors import InputError, Notify

CHECKPOINT = "checkpoint-"
"""The prefix of a checkpoint's key."""
HOLD_SECONDS = 3 * 86400
"""The time after which a hold ends by itself if nobody renews or releases it, as after a kill."""
_ABANDONED_SECONDS = 3600
_LIMITS = {
    "stages": ("RECEM_STAGES_GB", 10),
    "features": ("RECEM_FEATURES_GB", 50),
    "images": ("RECEM_IMAGES_GB", 100),
}
_DEFAULT_LIMIT = 10 * 2**30


def cache_root() -> Path:
    if chosen := os.environ.get("RECEM_CACHE"):
        return Path(chosen).resolve()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").resolve() / "recem"


def cache_limit(part: str) -> int:
    """Return the limit in bytes for ``stages``, ``features`` or ``images``."""
    variable, default = _LIMITS[part]
    given = os.environ.get(variable) or default
    with suppress(ValueError):
        if 0 <= float(given) < math.inf:
            return int(float(given) * 2**30)
    raise InputError(f"{variable} takes a number of gigabytes, such as {default}; got {given!r}.")


class Cache(Protocol):
    """Bytes by key, as training sees them."""

    def get(self, key: str) -> bytes | None: ...

    def reserve(self, key: str) -> bytes | None:
        """Return what ``get`` does, to a caller that computes what is missing. A shared cache makes others wait."""

    def put(self, key: str, content: bytes) -> None: ...

    def delete(self, key: str) -> None: ...


class DiskCache:
    """A cache whose files appear whole. Past ``limit`` bytes the least recently used go, except those that are held.

    A file's time is that of its last use. A hold sets it into the future, where every process that shares the
    folder sees it. A checkpoint is held from the moment it is written.
    """

    def __init__(self, folder: Path, limit: int = _DEFAULT_LIMIT) -> None:
        self.folder = folder
        self.limit = limit
        self._unchecked = limit

    def get(self, key: str) -> bytes | None:
        with suppress(OSError):
            if self.size(key) is not None:
                return (self.folder / key).read_bytes()
        return None

    def reserve(self, key: str) -> bytes | None:
        return self.get(key)

    def size(self, key: str) -> int | None:
        """Return the file's size in bytes, or None if it is missing. Asking counts as a use."""
        try:
            stat = (self.folder / key).stat()
        except OSError:
            return None
        if stat.st_mtime < time.time():
            _set_time(self.folder / key, ahead=0)
        return stat.st_size

    def put(self, key: str, content: bytes, hold: bool = False) -> None:
        partial = self.partial(uuid.uuid4().hex)
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            partial.write_bytes(content)
            self.commit(partial, key, hold)
        finally:
            self.delete(partial.name)

    def partial(self, name: str) -> Path:
        """Return the path at which a file is written before ``commit``."""
        return self.folder / f".{name}"

    def commit(self, partial: Path, key: str, hold: bool) -> None:
        self._unchecked += partial.stat().st_size
        if hold or key.startswith(CHECKPOINT):
            _set_time(partial, ahead=HOLD_SECONDS)
        partial.replace(self.folder / key)
        self._trim_if_due()

    def delete(self, key: str) -> None:
        with suppress(OSError):
            (self.folder / key).unlink()

    def hold(self, key: str) -> None:
        _set_time(self.folder / key, ahead=HOLD_SECONDS)

    def release(self, key: str) -> None:
        _set_time(self.folder / key, ahead=0)
        self._unchecked += self.size(key) or 0
        self._trim_if_due()

    def _trim_if_due(self) -> None:
        if self._unchecked <= self.limit // 20:
            return
        self._unchecked = 0
        files = []
        for file in self.folder.glob("*"):
            with suppress(OSError):  # another process is trimming too
                files.append((file.stat(), file.name))
        now = time.time()
        kept = 0
        for stat, name in sorted(files, key=lambda file: -file[0].st_mtime):
            if name.startswith("."):  # it is being written, unless its writer has died
                if stat.st_mtime < now - _ABANDONED_SECONDS:
                    self.delete(name)
            elif kept > self.limit and stat.st_mtime <= now:
                self.delete(name)
            elif not name.startswith(CHECKPOINT) or stat.st_mtime <= now:
                kept += stat.st_size


class OptionalCache(DiskCache):
    """A cache that only warns, once, when it cannot be written, since that costs time and no results."""

    def __init__(self, folder: Path, limit: int = _DEFAULT_LIMIT, notify: Notify | None = None) -> None:
        super().__init__(folder, limit)
        self._notify = notify or (lambda text: print(text, file=sys.stderr))
        self._has_warned = False

    @staticmethod
    def of(part: str, notify: Notify | None = None) -> "OptionalCache":
        """Return the user's cache of ``stages``, ``features`` or ``images``."""
        return OptionalCache(cache_root() / part, cache_limit(part), notify)

    def put(self, key: str, content: bytes, hold: bool = False) -> None:
        try:
            super().put(key, content, hold)
        except OSError as error:
            self.warn(error)

    def warn(self, error: OSError) -> None:
        if not self._has_warned:
            self._has_warned = True
            self._notify(
                f"Warning: the cache {self.folder} cannot be written: {error.strerror or error}. What it would keep "
                "is computed again when needed. RECEM_CACHE names another folder."
            )


def _set_time(file: Path, ahead: float) -> None:
    with suppress(OSError):  # it is gone, or the cache is read-only
        os.utime(file, (time.time() + ahead,) * 2)
