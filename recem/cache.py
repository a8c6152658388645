"""A folder of files that can be computed again: features, trained stages and checkpoints."""

import os
import uuid
from contextlib import suppress
from pathlib import Path

STAGE_BYTES = 10 * 2**30


def cache_root() -> Path:
    if chosen := os.environ.get("RECEM_CACHE"):
        return Path(chosen).resolve()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").resolve() / "recem"


class DiskCache:
    """Bytes by key. Files appear whole; past ``limit`` bytes, the least recently used go."""

    def __init__(self, folder: Path, limit: int = STAGE_BYTES) -> None:
        self.folder = folder
        self.limit = limit
        self._unchecked = limit

    def get(self, key: str) -> bytes | None:
        try:
            os.utime(self.folder / key)
            return (self.folder / key).read_bytes()
        except FileNotFoundError:
            return None

    def reserve(self, key: str) -> bytes | None:
        """Like ``get``, where the caller computes what is missing. A shared cache makes others wait for that."""
        return self.get(key)

    def put(self, key: str, content: bytes) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        partial = self.folder / f".{uuid.uuid4().hex}"
        try:
            partial.write_bytes(content)
            partial.replace(self.folder / key)
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(self.folder / key)) from error
        finally:
            partial.unlink(missing_ok=True)
        self._unchecked += len(content)
        if self._unchecked > self.limit // 20:
            self._trim()

    def delete(self, key: str) -> None:
        (self.folder / key).unlink(missing_ok=True)

    def _trim(self) -> None:
        self._unchecked = 0
        with suppress(FileNotFoundError):  # another process is trimming too
            files = sorted(((f.stat(), f) for f in self.folder.iterdir()), key=lambda f: -f[0].st_mtime)
            held = 0
            for stat, file in files:
                if held > self.limit:
                    file.unlink()
                held += stat.st_size
