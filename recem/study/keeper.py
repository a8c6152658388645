"""An actor beside the driver that holds what trials share, so that nodes need no shared file system."""

import asyncio
from pathlib import Path
from typing import Any

import ray

from recem.cache import Shelf


class StageKeeper:
    """Serves the stage cache and the data. Of the trials that want one stage, one computes it and the rest wait."""

    def __init__(self, folder: Path) -> None:
        self.shelf = Shelf(folder)
        self.claims: dict[str, tuple[str, asyncio.Event]] = {}
        self.shared: dict[str, Any] = {}
        self.problem: str | None = None

    async def share(self, name: str, value: Any) -> None:
        self.shared[name] = value

    async def fetch(self, name: str) -> Any:
        return self.shared[name]

    async def get(self, key: str) -> bytes | None:
        return await asyncio.to_thread(self.shelf.get, key)

    async def claim(self, key: str, trial: str) -> bytes | None:
        while key in self.claims and self.claims[key][0] != trial:
            await self.claims[key][1].wait()
        self.claims.setdefault(key, (trial, asyncio.Event()))
        if (content := await self.get(key)) is not None:
            self._release(key)
        return content

    async def put(self, key: str, content: bytes) -> None:
        try:
            await asyncio.to_thread(self.shelf.put, key, content)
        except OSError as error:  # a full cache costs time, not results
            self.problem = f"{self.shelf.folder}: {error.strerror}. Stages and checkpoints are not being kept."
        finally:
            self._release(key)

    async def delete(self, key: str) -> None:
        self.shelf.delete(key)

    async def release(self, trial: str) -> str | None:
        """Free what an ended trial had claimed. Returns the cache's last problem, if any."""
        for key in [key for key, (owner, _) in self.claims.items() if owner == trial]:
            self._release(key)
        return self.problem

    def _release(self, key: str) -> None:
        if claim := self.claims.pop(key, None):
            claim[1].set()


class KeptShelf(Shelf):
    """The keeper's shelf, as one trial sees it."""

    def __init__(self, keeper: Any, trial: str) -> None:
        self.keeper, self.trial = keeper, trial

    def get(self, key: str) -> bytes | None:
        return ray.get(self.keeper.get.remote(key))

    def claim(self, key: str) -> bytes | None:
        return ray.get(self.keeper.claim.remote(key, self.trial))

    def put(self, key: str, content: bytes) -> None:
        ray.get(self.keeper.put.remote(key, content))

    def delete(self, key: str) -> None:
        ray.get(self.keeper.delete.remote(key))
