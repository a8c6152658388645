"""Feature extraction, shared out over a cluster."""

import math
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import ray

from recem.data.backbones import Backbone
from recem.data.features import Pictures, extract
from recem.devices import CPU, checked_gpu, local_device
from recem.execution.placement import Placement
from recem.execution.ray import nodes

_SPREAD_FROM = 2000
_CHUNK = 128
_LARGEST_GPU_CHUNK = 2048


def spread_extract(backbone: Backbone, pictures: Pictures, on_gpu: bool) -> Iterator[np.ndarray]:
    """``extract`` over the whole cluster, for large sets. The files' bytes travel, so nodes need no shared disk."""
    present = nodes.resources()
    on_gpu = on_gpu and backbone.name != "pixels"
    if len(present) == 1 or len(pictures) < _SPREAD_FROM:
        yield from extract(backbone, pictures, device=local_device() if on_gpu else CPU)
        return
    placement = Placement(1, 1, 0.25 if on_gpu else 0)
    slots = max(placement.slots(present), 1)
    # Only the end of a process gives all of its GPU memory back. So there each chunk has its own, and is larger.
    task = ray.remote(num_cpus=1, num_gpus=placement.gpus, max_calls=1 if on_gpu else 0)(_extract_chunk)
    size = min(max(math.ceil(len(pictures) / slots), _CHUNK), _LARGEST_GPU_CHUNK) if on_gpu else _CHUNK
    weights = ray.put(backbone)
    pending: deque[Any] = deque()
    for start in range(0, len(pictures), size):
        chunk = [p.read_bytes() if isinstance(p, Path) else p for p in pictures[start : start + size]]
        pending.append(task.remote(weights, chunk, on_gpu))
        if len(pending) > 2 * slots:
            yield nodes.result(pending.popleft())
    yield from map(nodes.result, pending)


def _extract_chunk(backbone: Backbone, pictures: Pictures, on_gpu: bool) -> np.ndarray:
    device = checked_gpu() if on_gpu else CPU
    return np.concatenate(list(extract(backbone, pictures, workers=1, device=device)))
