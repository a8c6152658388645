"""An actor beside the driver that holds what trials share, so that nodes need no shared file system."""

import asyncio
from pathlib import Path
from typing import Any, NamedTuple

import ray

from recem.cache import DiskCache


class _Reservation(NamedTuple):
    trial: str
    ended: asyncio.Event


class CacheActor:
    """Serves the stage cache and the inputs. Of the trials that want one stage, one computes it and the rest wait."""

    def __init__(self, folder: Path) -> None:
        self.cache = DiskCache(folder)
        self.reservations: dict[str, _Reservation] = {}
        self.shared: dict[str, Any] = {}
        self.problem: str | None = None

    async def share(self, name: str, value: Any) -> None:
        self.shared[name] = value

    async def fetch(self, name: str) -> Any:
        return self.shared[name]

    async def get(self, key: str) -> bytes | None:
        return await asyncio.to_thread(self.cache.get, key)

    async def reserve(self, key: str, trial: str) -> bytes | None:
        while key in self.reservations and self.reservations[key].trial != trial:
            await self.reservations[key].ended.wait()
        self.reservations.setdefault(key, _Reservation(trial, asyncio.Event()))
        if (content := await self.get(key)) is not None:
            self._release(key)
        return content

    async def put(self, key: str, content: bytes) -> None:
        try:
            await asyncio.to_thread(self.cache.put, key, content)
        except OSError as error:  # a full cache costs time, not results
            self.problem = f"{self.cache.folder}: {error.strerror}. Stages and checkpoints are not being kept."
        finally:
            self._release(key)

    async def delete(self, key: str) -> None:
        self.cache.delete(key)

    async def release(self, trial: str) -> str | None:
        """Free what an ended trial had reserved. Returns the cache's last problem, if any."""
        for key in [key for key, reservation in self.reservations.items() if reservation.trial == trial]:
            self._release(key)
        return self.problem

    def _release(self, key: str) -> None:
        if reservation := self.reservations.pop(key, None):
            reservation.ended.set()


class RemoteCache(DiskCache):
    """The actor's cache, as one trial sees it."""

    def __init__(self, actor: Any, trial: str) -> None:
        self.actor = actor
        self.trial = trial

    def get(self, key: str) -> bytes | None:
        return ray.get(self.actor.get.remote(key))

    def reserve(self, key: str) -> bytes | None:
        return ray.get(self.actor.reserve.remote(key, self.trial))

    def put(self, key: str, content: bytes) -> None:
        ray.get(self.actor.put.remote(key, content))

    def delete(self, key: str) -> None:
        ray.get(self.actor.delete.remote(key))
