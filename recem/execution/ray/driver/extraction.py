"""Feature extraction, shared out over a cluster."""

import math
from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np
import ray

from recem.concept.data.backbones.loading import Backbone
from recem.concept.data.images.features import Pictures, extract
from recem.concept.data.images.preprocessing import self_contained
from recem.execution.placement import Placement
from recem.execution.ray.cluster import nodes
from recem.execution.ray.cluster.roster import Roster
from recem.runtime.devices import CPU, checked_gpu, local_device

_SPREAD_FROM = 2000
_CHUNK = 128
_LOOK_SECONDS = 5
_LARGEST_GPU_CHUNK = 2048


def spread_extract(backbone: Backbone, pictures: Pictures, roster: Roster) -> Iterator[np.ndarray]:
    """``extract`` over the checked nodes, for large sets. The files' bytes travel, so nodes need no shared disk."""
    on_gpu = bool(roster.placement.gpus) and backbone.name != "pixels"
    if len(nodes.resources()) == 1 or len(pictures) < _SPREAD_FROM:
        yield from extract(backbone, pictures, device=local_device() if on_gpu else CPU)
        return
    placement = Placement(1, 1, 0.25 if on_gpu else 0)
    slots = max(placement.slots([roster.alive[node] for node in roster.usable]), 1)
    # Only the end of a process gives all of its GPU memory back. So there each chunk has its own, and is larger.
    task = ray.remote(num_cpus=1, num_gpus=placement.gpus, max_calls=1 if on_gpu else 0)(_extract_chunk)
    size = min(max(math.ceil(len(pictures) / slots), _CHUNK), _LARGEST_GPU_CHUNK) if on_gpu else _CHUNK
    weights = ray.put(backbone)
    pending: deque[_Chunk] = deque()
    for start in range(0, len(pictures), size):
        contents = [self_contained(picture) for picture in pictures[start : start + size]]
        pending.append(_Chunk(task, (weights, contents, on_gpu), roster))
        if len(pending) > 2 * slots:
            yield pending.popleft().features()
    while pending:
        yield pending.popleft().features()


class _Chunk:
    """A task that may run on any node that had passed its check when it was sent. If all those die, it is sent anew."""

    def __init__(self, task: Any, arguments: tuple, roster: Roster) -> None:
        self._task = task
        self._arguments = arguments
        self._roster = roster
        self._send()

    def features(self) -> np.ndarray:
        while not ray.wait([self._answer], timeout=_LOOK_SECONDS)[0]:
            self._roster.refresh()
            if self._roster.usable and self._roster.alive.keys().isdisjoint(self._nodes):
                ray.cancel(self._answer)
                self._send()
        return nodes.result(self._answer)

    def _send(self) -> None:
        self._nodes = self._roster.usable or list(self._roster.cpu_precisions.keys() - self._roster.excluded.keys())
        self._answer = self._task.options(label_selector=nodes.any_of(self._nodes)).remote(*self._arguments)


def _extract_chunk(backbone: Backbone, pictures: Pictures, on_gpu: bool) -> np.ndarray:
    device = checked_gpu() if on_gpu else CPU
    return np.concatenate(list(extract(backbone, pictures, workers=1, device=device)))
