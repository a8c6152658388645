"""Feature extraction on a study's machines."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from recem.concept.data.backbones.loading import Backbone
from recem.concept.data.images.features import extract
from recem.concept.data.images.preprocessing import Pictures, self_contained
from recem.runtime.devices import CPU, checked_gpu, local_device
from recem.search.protocols import Machines

_SPREAD_FROM = 2000
_CHUNK = 128
_LARGEST_GPU_CHUNK = 2048


def extract_on(machines: Machines, backbone: Backbone, pictures: Pictures) -> Iterator[np.ndarray]:
    """Share a large set out over a cluster. The files' bytes travel, so nodes need no shared disk."""
    on_gpu = machines.on_gpu and backbone.name != "pixels"
    if machines.pool is None or len(pictures) < _SPREAD_FROM:
        return extract(backbone, pictures, device=local_device() if on_gpu else CPU)
    size = _CHUNK
    if on_gpu:  # there each chunk has a process of its own
        size = min(max(math.ceil(len(pictures) / machines.pool.slots(on_gpu)), _CHUNK), _LARGEST_GPU_CHUNK)
    chunks = (list(map(self_contained, pictures[start : start + size])) for start in range(0, len(pictures), size))
    return machines.pool.map(partial(_extract_chunk, on_gpu=on_gpu), backbone, chunks, on_gpu)


def _extract_chunk(backbone: Backbone, pictures: Pictures, on_gpu: bool) -> np.ndarray:
    device = checked_gpu() if on_gpu else CPU
    return np.concatenate(list(extract(backbone, pictures, workers=1, device=device)))
