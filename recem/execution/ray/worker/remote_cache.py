"""The driver's stage cache, as a worker sees it. Large files take the shortest way that there is."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import ray

from recem.cache.disk import CHECKPOINT, DiskCache
from recem.execution.holds import User
from recem.execution.ray.cluster.services import ServiceClient
from recem.execution.ray.driver.cache_actor import CHUNK_BYTES, partial_name
from recem.files.folder import Folder
from recem.records import Report


@dataclass
class Routes:
    """The places that a worker may reach by itself. It does if it finds the probe that the driver has left there."""

    cache: Path
    checkpoints: Folder | None
    probe: str

    def leave_probes(self) -> None:
        with suppress(OSError):  # the actor warns of a cache that cannot be written
            self.cache.mkdir(parents=True, exist_ok=True)
            (self.cache / self.probe).touch()
            DiskCache(self.cache).hold(self.probe)
        if self.checkpoints:
            self.checkpoints.write(self.probe, b"")

    def remove_probes(self) -> None:
        DiskCache(self.cache).delete(self.probe)
        self.delete_checkpoint(self.probe)

    def delete_checkpoint(self, key: str) -> None:
        with suppress(OSError):
            if self.checkpoints:
                self.checkpoints.delete(key)

    @cached_property
    def shared_cache(self) -> DiskCache | None:
        with suppress(OSError):
            if (self.cache / self.probe).exists():
                return DiskCache(self.cache)
        return None

    @cached_property
    def shared_checkpoints(self) -> Folder | None:
        with suppress(OSError):
            if self.checkpoints and self.checkpoints.read(self.probe) is not None:
                return self.checkpoints
        return None


class RemoteCache:
    def __init__(self, actor: ServiceClient, routes: Routes, user: User, on_report: Callable[[Report], None]) -> None:
        self._actor = actor
        self._routes = routes
        self._user = user
        self._on_report = on_report

    def get(self, key: str) -> bytes | None:
        size = self._actor.call("size", key, self._user)
        if folder := self._checkpoint_folder(key):
            with suppress(OSError):
                if (content := folder.read(key)) is not None:
                    return content
        if size is None:
            return None
        if self._routes.shared_cache and (content := self._routes.shared_cache.get(key)) is not None:
            return content
        return b"".join(self._actor.call("read", key, offset) for offset in range(0, size, CHUNK_BYTES))

    def reserve(self, key: str) -> bytes | None:
        has_waited = False
        while not self._actor.call("reserve", key, self._user):
            has_waited = True
            self._on_report(Report("waiting for a stage that another trial trains"))
        if has_waited:
            self._on_report(Report("starting"))
        return self.get(key)

    def put(self, key: str, content: bytes) -> None:
        if folder := self._checkpoint_folder(key):
            with suppress(OSError):
                folder.write(key, content)
                return
            self._routes.delete_checkpoint(key)  # or it would be read in place of the newer one
        if not self._write_directly(content):
            self._upload(content)
        self._actor.call("commit", key, self._user, len(content))

    def delete(self, key: str) -> None:
        if self._checkpoint_folder(key):
            self._routes.delete_checkpoint(key)
        self._actor.call("delete", key)

    def copy_images(self, key: str) -> Iterator[bytes]:
        offset = 0
        while chunk := self._actor.call("read", key, offset, from_images=True):
            offset += len(chunk)
            yield chunk

    def _checkpoint_folder(self, key: str) -> Folder | None:
        return self._routes.shared_checkpoints if key.startswith(CHECKPOINT) else None

    def _write_directly(self, content: bytes) -> bool:
        with suppress(OSError):
            if self._routes.shared_cache:
                self._routes.shared_cache.partial(partial_name(self._user)).write_bytes(content)
                return True
        return False

    def _upload(self, content: bytes) -> None:
        array = np.frombuffer(content, np.uint8)  # Ray hands an array over without a copy
        for offset in range(0, len(array), CHUNK_BYTES):
            chunk = ray.put(array[offset : offset + CHUNK_BYTES])
            if not self._actor.call("write", self._user, offset, [chunk]):
                return
