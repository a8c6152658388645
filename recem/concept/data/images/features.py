"""A frozen backbone's features: extracted once, in a stream, and cached."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple
from io import BytesIO

import numpy as np
import torch
from tqdm import tqdm

from recem.cache.disk import Cache, OptionalCache
from recem.cache.hashing import code_digest, digest
from recem.concept.data.backbones.loading import Backbone
from recem.concept.data.dataset import Split
from recem.concept.data.images.preprocessing import Picture
from recem.files import checksums
from recem.runtime.devices import CPU, exact_fp32, local_device
from recem.runtime.machine import usable_cpus

# Only the files that features depend on, since extracting them again can take hours.
_CODE = ("concept/data/backbones", "concept/data/images/features.py", "concept/data/images/preprocessing.py")
_BATCH_PIXELS = 8 * 224**2

Pictures = Sequence[Picture] | np.ndarray
Extractor = Callable[[Backbone, Pictures], Iterator[np.ndarray]]


def extract(
    backbone: Backbone, pictures: Pictures, workers: int | None = None, device: torch.device | None = None
) -> Iterator[np.ndarray]:
    """Yield the features in order and in fp32, a batch at a time. Each core decodes and encodes batches of its own.

    By default it uses this machine's GPU, and gives the memory back at the end.
    """
    device = CPU if backbone.name == "pixels" else device or local_device()
    try:
        with exact_fp32():
            yield from _batches(backbone, pictures, workers or usable_cpus(), device)
    finally:
        if device.type == "cuda":
            torch.cuda.empty_cache()


def _batches(backbone: Backbone, pictures: Pictures, workers: int, device: torch.device) -> Iterator[np.ndarray]:
    network = backbone.build().to(device)
    size = max(1, _BATCH_PIXELS * (8 if device.type == "cuda" else 1) // backbone.preprocessing.size**2)

    @torch.inference_mode()
    def encode(start: int) -> np.ndarray:
        crops = np.stack([backbone.preprocessing.crop(picture) for picture in pictures[start : start + size]])
        return network(backbone.preprocessing.normalise(crops).to(device)).cpu().numpy()

    threads = torch.get_num_threads()
    pool = ThreadPoolExecutor(workers, initializer=torch.set_num_threads, initargs=(1,))
    try:
        yield from pool.map(encode, range(0, len(pictures), size))
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)


def cached_features(
    backbone: Backbone, split: Split, name: str, extractor: Extractor = extract, cache: Cache | None = None
) -> np.ndarray:
    """Return the (N, F) features of a split. The cache is keyed by the images, the weights and the preprocessing."""
    if backbone.name == "pixels":
        return np.concatenate(list(extract(backbone, split.inputs)))
    # In the order of their hashes, so that the same images are found again in any order.
    hashes, first, position = np.unique(split.digests, return_index=True, return_inverse=True)
    key = digest(code_digest(*_CODE), hashes.tolist(), backbone.weights_digest(), astuple(backbone.preprocessing))
    cache = cache or OptionalCache.of("features")
    if stored := checksums.unwrap(cache.get(key)):
        return np.load(BytesIO(stored))[position]
    batches = []
    with tqdm(total=len(first), desc=f"Features of {name}", unit="image", delay=1, mininterval=1) as bar:
        for batch in extractor(backbone, split.take(first).inputs):
            batches.append(batch)
            bar.update(len(batch))
    features = np.concatenate(batches)
    file = BytesIO()
    np.save(file, features)
    cache.put(key, checksums.wrap(file.getvalue()))
    return features[position]
