"""Hashes of what is read. Past certain sizes, samples and times of change stand in for the whole content."""

import ast
import math
import os
import socket
import stat
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from hashlib import file_digest
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from recem.cache.hashing import digest
from recem.records import Reading

_MOST_BYTES_HASHED = 2**30
"""The size of the largest file that is hashed whole."""
_MOST_BYTES_HASHED_IN_A_FOLDER = 64 * 2**20
_MOST_FILES_HASHED = 5000
_MOST_FILES_EXAMINED = 50_000
_MOST_FILES_LISTED = 5_000_000
_SAMPLES = 32
_BLOCK = 2**16
NOT_DATA = ("study.json", "pyvenv.cfg")
"""The files that mark a folder as a study or an environment."""
_CLOCK_SKEW_SECONDS = 60
_TICK_SECONDS = 0.1


class _Stamp(NamedTuple):
    content: str | None = None
    times: str | None = None
    changes: Sequence[float] = ()


def stamped(reading: Reading, folder: Path, since: float = math.inf) -> Reading:
    """Return a reading with the hashes of what it names as that is now.

    Its path is taken from ``folder``. It is new if it was changed ``since`` that time.
    """
    stamp = _Stamp()
    with suppress(OSError):
        if reading.kind == "variable":
            stamp = _Stamp(digest(reading.name, os.environ.get(reading.name)))
        elif reading.kind == "file":
            stamp = _file_stamp(folder / reading.name)
        else:
            stamp = _folder_stamp(folder / reading.name, reading)
    is_new = any(since <= change <= time.time() + _CLOCK_SKEW_SECONDS for change in stamp.changes)
    host = digest(socket.gethostname())[:8]
    return replace(reading, content=stamp.content, times=stamp.times, host=host, is_new=is_new)


def _file_stamp(path: Path) -> _Stamp:
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):  # reading a pipe would take what is in it
        return _Stamp()
    times = str(status.st_mtime_ns) if status.st_size > _MOST_BYTES_HASHED else None
    # File times are coarse, so no hash is kept of a file that may change again within the same tick.
    hash_content = _content_hash.__wrapped__ if abs(time.time() - status.st_ctime) < _TICK_SECONDS else _content_hash
    return _Stamp(hash_content(path, status.st_size, (status.st_ino, status.st_ctime_ns)), times, [status.st_mtime])


@lru_cache(maxsize=4096)
def _content_hash(path: Path, size: int, version: object) -> str:
    if path.suffix == ".py":
        with suppress(SyntaxError, ValueError):  # a script's comments and layout do not count
            return digest(ast.unparse(ast.parse(path.read_bytes())))
    with path.open("rb") as file:
        if size <= _MOST_BYTES_HASHED:
            return file_digest(file, "sha256").hexdigest()[:32]
        return digest(size, *(os.pread(file.fileno(), _BLOCK, size * part // _SAMPLES) for part in range(_SAMPLES)))


def _folder_stamp(root: Path, reading: Reading) -> _Stamp:
    names = sorted(islice(_files_under(root, "", reading.suffix), _MOST_FILES_LISTED))
    if not names:
        return _Stamp()
    examined = names[:: len(names) // _MOST_FILES_EXAMINED + 1]
    statuses = [(root / name).stat() for name in examined]
    changes = [status.st_mtime for status in statuses]
    listing = os.fsencode("\0".join(names))
    if reading.kind == "listing":
        return _Stamp(digest(listing), None, changes)
    sizes = [status.st_size for status in statuses]
    if len(names) <= _MOST_FILES_HASHED and sum(sizes) <= _MOST_BYTES_HASHED_IN_A_FOLDER:
        return _Stamp(digest(listing, *((root / name).read_bytes() for name in names)), None, changes)
    samples = [_first_block(root / name) for name in examined[:: len(examined) // _SAMPLES + 1]]
    return _Stamp(digest(listing, sizes, *samples), digest(changes), changes)


def _first_block(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_BLOCK)


def _files_under(root: Path, within: str, suffix: str) -> Iterator[str]:
    """Yield the names of the files with a suffix, relative to ``root``. Hidden files do not count."""
    with os.scandir(root / within) as listed:
        entries = [entry for entry in listed if not entry.name.startswith((".", "__pycache__"))]
    if within and any(entry.name in NOT_DATA for entry in entries):
        return
    for entry in entries:
        if entry.is_dir(follow_symlinks=False):
            yield from _files_under(root, f"{within}{entry.name}/", suffix)
        elif entry.name.endswith(suffix) and entry.is_file():
            yield within + entry.name
