"""Protects from eviction the cached stages that a running study must not lose."""

import time
from collections.abc import Collection
from typing import NamedTuple

from recem.cache.disk import CHECKPOINT, HOLD_SECONDS, DiskCache

_SHARED_BY_SEED = ("base-", "features-", "probabilities-")
"""The key prefixes of the stages that other trials on the same seed may build on."""


class User(NamedTuple):
    """A trial, as the cache knows it."""

    trial_id: str
    seed: int
    study: str = ""
    """The study's name, which tells apart the studies that share a cache."""


class Holds:
    """The cache entries that a study keeps from being evicted.

    A checkpoint is held until its trial ends, and a base model until no running or planned trial has its seed.
    """

    def __init__(self, cache: DiskCache) -> None:
        self.cache = cache
        self._users: dict[str, User] = {}
        self._renewed = time.monotonic()

    def take(self, key: str, user: User) -> bool:
        """Note that a trial reads or writes a stage, and return whether that stage is held."""
        if not key.startswith((CHECKPOINT, *_SHARED_BY_SEED)):
            return False
        self._users[key] = user
        self.cache.hold(key)
        return True

    def end(self, trial_id: str, seeds_in_use: Collection[int]) -> list[str]:
        """Release what a stored trial no longer needs. Delete its checkpoints, and return their keys."""
        deleted = []
        for key, user in list(self._users.items()):
            if key.startswith(CHECKPOINT) and user.trial_id == trial_id:
                del self._users[key]
                self.cache.delete(key)
                deleted.append(key)
            elif not key.startswith(CHECKPOINT) and user.seed not in seeds_in_use:
                del self._users[key]
                self.cache.release(key)
        self.renew()
        return deleted

    def renew(self) -> None:
        if time.monotonic() - self._renewed > HOLD_SECONDS / 10:
            self._renewed = time.monotonic()
            for key in self._users:
                self.cache.hold(key)


class HeldCache:
    """The cache of this machine, as one trial sees it."""

    def __init__(self, holds: Holds, user: User) -> None:
        self._holds = holds
        self._user = user

    def get(self, key: str) -> bytes | None:
        self._holds.take(key, self._user)
        return self._holds.cache.get(key)

    def reserve(self, key: str) -> bytes | None:
        return self.get(key)

    def put(self, key: str, content: bytes) -> None:
        self._holds.cache.put(key, content, self._holds.take(key, self._user))

    def delete(self, key: str) -> None:
        self._holds.cache.delete(key)
