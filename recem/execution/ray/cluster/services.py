"""Actors beside the driver that serve a study's trials. The driver starts one again if it dies, and trials wait."""

import time
from collections.abc import Callable
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from recem.errors import ClusterFault, Notify, StudyFailed
from recem.execution.ray.cluster import nodes
from recem.execution.ray.cluster.causes import summary_of

POLL_SECONDS = 2.0
"""The time after which a call that waits for something returns, so that its caller can show that it lives."""
_MOST_WAITING_CALLS = 100_000
_MOST_RESTARTS_IN_A_ROW = 5
_UNANSWERED_SECONDS = 180
_UNREACHABLE_SECONDS = 900
_PAUSE_SECONDS = 0.5


class Service:
    """The driver's handle on a service actor. ``on_restart`` gives a new actor what the dead one knew."""

    def __init__(
        self, name: str, actor_class: type, arguments: tuple, notify: Notify, on_restart: Callable[[], None]
    ) -> None:
        self.name = name
        self._actor_class = actor_class
        self._arguments = arguments
        self._notify = notify
        self._on_restart = on_restart
        self._restarts_in_a_row = 0
        self._has_answered = False
        self._actor = self._start()

    def call(self, method: str, *arguments: Any) -> Any:
        while True:
            answer = getattr(self._actor, method).remote(*arguments)
            if not self._has_answered and not ray.wait([answer], timeout=nodes.START_SECONDS)[0]:
                self._notify(nodes.why_idle())
            try:
                value = ray.get(answer, timeout=_UNANSWERED_SECONDS)
            except ray.exceptions.GetTimeoutError:
                self._restart(f"it did not answer in {_UNANSWERED_SECONDS} s")
            except (ray.exceptions.RayActorError, ray.exceptions.OutOfMemoryError) as error:
                self._restart(summary_of(str(error)))
            else:
                self._has_answered = True
                self._restarts_in_a_row = 0
                return value

    def close(self) -> None:
        """End the actor. Ray would end it with the job, but the session may be the user's own, and go on."""
        ray.kill(self._actor)

    def _restart(self, cause: str) -> None:
        self._restarts_in_a_row += 1
        if self._restarts_in_a_row > _MOST_RESTARTS_IN_A_ROW:
            raise StudyFailed(
                f"The actor {self.name} keeps dying: {cause}. Finished trials are stored, and the same command resumes."
            )
        self._notify(f"The actor {self.name} was lost, and is started again: {cause}.")
        ray.kill(self._actor)
        deadline = time.monotonic() + _UNANSWERED_SECONDS
        while _find_actor(self.name) is not None and time.monotonic() < deadline:  # Ray frees its name a moment later
            time.sleep(_PAUSE_SECONDS)
        self._actor = self._start()
        ray.wait([self._actor.__ray_ready__.remote()], timeout=_UNANSWERED_SECONDS)
        self._on_restart()

    def _start(self) -> Any:
        """Start the actor on the driver's node. It reserves no CPU or GPU."""
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        options = {"num_cpus": 0, "scheduling_strategy": here, "max_concurrency": _MOST_WAITING_CALLS}
        return ray.remote(self._actor_class).options(name=self.name, **options).remote(*self._arguments)


class ServiceClient:
    """A worker's handle on a service actor.

    A call may reach both the dead actor and the next, so each must be safe to repeat.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self._actor: Any = None

    def call(self, method: str, *arguments: Any, **keywords: Any) -> Any:
        deadline = time.monotonic() + _UNREACHABLE_SECONDS
        while time.monotonic() < deadline:
            if self._actor is None:
                self._actor = _find_actor(self.name)
            try:
                if self._actor is not None:
                    return ray.get(getattr(self._actor, method).remote(*arguments, **keywords))
            except (ray.exceptions.RayActorError, ray.exceptions.OutOfMemoryError):
                self._actor = None
            except ray.exceptions.RayError as error:
                raise ClusterFault(f"The actor {self.name} failed: {summary_of(str(error))}") from None
            time.sleep(_PAUSE_SECONDS)
        raise ClusterFault(f"The actor {self.name} could not be reached for {_UNREACHABLE_SECONDS} s")


def _find_actor(name: str) -> Any:
    try:
        return ray.get_actor(name)
    except (ValueError, ray.exceptions.GetTimeoutError):
        return None
