"""The driver's side of the cache actor: it puts the trials' inputs, the user's code and the stages within reach."""

import os
from collections.abc import Callable, Collection
from typing import Any

import ray

from recem.cache.disk import cache_limit, cache_root
from recem.errors import InputError, Notify
from recem.execution.holds import User
from recem.execution.ray.cluster.services import Service
from recem.execution.ray.driver.cache_actor import CacheActor
from recem.execution.ray.worker.remote_cache import Routes
from recem.files.folder import Folder

_CHECKPOINTS = "RECEM_CHECKPOINTS"


class SharedInputs:
    """The driver's handle on the cache actor. ``study`` is the prefix of the names of the study's actors."""

    def __init__(self, study: str, store: Folder, notify: Notify, on_restart: Callable[[], None]) -> None:
        self._on_restart = on_restart
        self._shared: dict[str, list[Any]] = {}
        self.routes = Routes(cache_root() / "stages", _place_for_checkpoints(store), probe=f".{study}")
        try:
            self.routes.leave_probes()
        except OSError as error:
            raise InputError(
                f"Checkpoints cannot be written to {error.filename}: {error.strerror}. Set {_CHECKPOINTS} to a folder "
                "or URI that can be."
            ) from None
        arguments = (self.routes.cache, cache_limit("stages"))
        self._actor = Service(f"{study}-cache", CacheActor, arguments, notify, self._share_again)

    def __contains__(self, name: str) -> bool:
        return name in self._shared

    def share(self, name: str, value: Any) -> None:
        self._shared[name] = [ray.put(value)]  # in a list, so that it stays a reference
        self._actor.call("share", {name: self._shared[name]})

    def abandon(self, user: User) -> None:
        self._actor.call("abandon", user)

    def end(self, user: User, seeds_in_use: Collection[int]) -> None:
        for key in self._actor.call("end", user, seeds_in_use):
            self.routes.delete_checkpoint(key)

    def warnings(self) -> list[str]:
        return self._actor.call("warnings")

    def close(self) -> None:
        self._actor.close()
        self.routes.remove_probes()

    def _share_again(self) -> None:
        self._actor.call("share", self._shared)
        self._on_restart()


def _place_for_checkpoints(store: Folder) -> Folder | None:
    """Return where workers write checkpoints without the driver's help, or None to leave them in the cache."""
    if chosen := os.environ.get(_CHECKPOINTS):
        return Folder(chosen)
    return None if store.local else store.inside("checkpoints")
