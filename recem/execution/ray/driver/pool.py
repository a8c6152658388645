"""Work that a study's trials share, such as feature extraction, spread over the checked nodes."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import ray

from recem.execution.placement import Placement
from recem.execution.ray.cluster import nodes
from recem.execution.ray.cluster.roster import Roster
from recem.execution.ray.cluster.survey import wait_until_usable

_POLL_SECONDS = 5
_PAUSE_SECONDS = 0.5
_SHARE_OF_A_GPU = 0.25


@dataclass
class RayPool:
    roster: Roster

    def slots(self, on_gpu: bool) -> int:
        usable = [self.roster.alive[node] for node in self.roster.usable]
        return max(Placement(1, 1, _SHARE_OF_A_GPU * on_gpu).slots(usable), 1)

    def map(self, function: Callable[[Any, Any], Any], shared: Any, parts: Iterable, on_gpu: bool) -> Iterator:
        # Only the end of a process gives all of its GPU memory back.
        task = ray.remote(num_cpus=1, num_gpus=_SHARE_OF_A_GPU * on_gpu, max_calls=int(on_gpu))(shared_work)
        reference = ray.put(shared)
        pending: deque[_Chunk] = deque()
        for part in parts:
            pending.append(_Chunk(task, (function, reference, part), self.roster))
            if len(pending) > 2 * self.slots(on_gpu):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


class _Chunk:
    """A task that may run on any node that had passed its check when it was sent. If all those go, it is sent anew."""

    def __init__(self, task: Any, arguments: tuple, roster: Roster) -> None:
        self._task = task
        self._arguments = arguments
        self._roster = roster
        self._send()

    def result(self) -> Any:
        while True:
            if ray.wait([self._answer], timeout=_POLL_SECONDS)[0]:
                with suppress(ray.exceptions.TaskUnschedulableError, ray.exceptions.NodeDiedError):
                    return nodes.result(self._answer)
                time.sleep(_PAUSE_SECONDS)  # a node that has just died is listed as alive for a while
                self._roster.refresh()
                self._send()
            else:
                self._roster.refresh()
                if self._roster.alive.keys().isdisjoint(self._nodes):
                    ray.cancel(self._answer)
                    self._send()

    def _send(self) -> None:
        if not self._roster.usable:
            wait_until_usable(self._roster)
        self._nodes = self._roster.usable
        self._answer = self._task.options(label_selector=nodes.any_of(self._nodes)).remote(*self._arguments)


def shared_work(function: Callable[[Any, Any], Any], shared: Any, part: Any) -> Any:
    """Call the function. The dashboard shows the task under this name."""
    return function(shared, part)
