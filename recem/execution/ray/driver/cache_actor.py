"""An actor beside the driver that holds what trials share, so that nodes need no shared file system."""

import asyncio
import shutil
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from recem.cache.disk import OptionalCache
from recem.execution.holds import Holds, User
from recem.execution.ray.cluster.services import POLL_SECONDS

CHUNK_BYTES = 8 * 2**20
CHUNKS_AT_ONCE = 8
"""The most chunks that the actor holds, however many workers write. The others' chunks wait on their own nodes."""


class _Reservation(NamedTuple):
    trial_id: str
    ended: asyncio.Event


class CacheActor:
    """Serves the stage cache and the inputs. Of the trials that want one stage, one computes it and the rest wait."""

    def __init__(self, folder: Path, limit: int) -> None:
        self._warnings: list[str] = []
        self._cache = OptionalCache(folder, limit, self._warnings.append)
        self._holds = Holds(self._cache)
        self._reservations: dict[str, _Reservation] = {}
        self._shared: dict[str, Any] = {}
        self._arrived: dict[str, asyncio.Event] = defaultdict(asyncio.Event)
        self._chunk_limit = asyncio.Semaphore(CHUNKS_AT_ONCE)

    async def share(self, shared: dict[str, Any]) -> None:
        self._shared |= shared
        for name in shared:
            self._arrived[name].set()

    async def fetch(self, name: str) -> Any:
        """Return a shared value. After a restart, wait until the driver has shared it again."""
        await self._arrived[name].wait()
        return self._shared[name]

    async def reserve(self, key: str, user: User) -> bool:
        """Reserve a stage for a trial unless it is cached. Return False while another trial is computing it."""
        if (other := self._reservations.get(key)) and other.trial_id != user.trial_id:
            with suppress(TimeoutError):
                await asyncio.wait_for(other.ended.wait(), POLL_SECONDS)
        if self._cache.size(key) is not None:
            return True
        holder = self._reservations.setdefault(key, _Reservation(user.trial_id, asyncio.Event()))
        return holder.trial_id == user.trial_id

    async def size(self, key: str, user: User) -> int | None:
        self._holds.take(key, user)
        return self._cache.size(key)

    async def read(self, key: str, offset: int, from_images: bool = False) -> bytes:
        """Return a chunk of a file in the stage cache or the image cache beside it, or nothing if it is unreadable."""
        folder = self._cache.folder.with_name("images") if from_images else self._cache.folder
        async with self._chunk_limit:
            return await asyncio.to_thread(_read_chunk, folder / key, offset)

    async def write(self, user: User, offset: int, chunk: list[Any]) -> bool:
        """Add to the trial's partial file. The chunk comes as a reference, which is followed only in its turn."""
        async with self._chunk_limit:
            content = await chunk[0]
            try:
                await asyncio.to_thread(_write_chunk, self._cache.partial(partial_name(user)), offset, content)
            except OSError as error:
                self._cache.warn(error)
                return False
        return True

    async def receive(self, file: Path, offset: int, chunk: list[Any]) -> None:
        """Write part of a file that a trial has left on a node which does not share the driver's disk."""
        async with self._chunk_limit:
            await asyncio.to_thread(_write_chunk, file, offset, await chunk[0])

    async def remove(self, folder: Path) -> None:
        await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)

    async def commit(self, key: str, user: User, size: int) -> None:
        """Make the trial's partial file the stage, if it is whole. Either way, others stop waiting for it."""
        partial = self._cache.partial(partial_name(user))
        with suppress(OSError):
            if partial.stat().st_size == size:
                await asyncio.to_thread(self._cache.commit, partial, key, self._holds.take(key, user))
        await asyncio.to_thread(self._cache.delete, partial.name)
        self._release(key)

    async def delete(self, key: str) -> None:
        await asyncio.to_thread(self._cache.delete, key)

    async def abandon(self, user: User) -> None:
        """Free what an ended attempt had reserved, or had begun to write."""
        for key in [key for key, reservation in self._reservations.items() if reservation.trial_id == user.trial_id]:
            self._release(key)
        self._cache.delete(self._cache.partial(partial_name(user)).name)

    async def end(self, user: User, seeds_in_use: Collection[int]) -> list[str]:
        """Free what a stored trial held, and return the keys of the checkpoints that it has left."""
        await self.abandon(user)
        return self._holds.end(user.trial_id, seeds_in_use)

    async def warnings(self) -> list[str]:
        self._holds.renew()
        return self._warnings

    def _release(self, key: str) -> None:
        if reservation := self._reservations.pop(key, None):
            reservation.ended.set()


def partial_name(user: User) -> str:
    return f"{user.study}-{user.trial_id}"


def _read_chunk(file: Path, offset: int) -> bytes:
    try:
        with file.open("rb") as stream:
            stream.seek(offset)
            return stream.read(CHUNK_BYTES)
    except OSError:
        return b""


def _write_chunk(file: Path, offset: int, content: Any) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("r+b" if offset else "wb") as stream:
        stream.seek(offset)
        stream.write(content)
