"""A frozen backbone's features: extracted once, in a stream, and cached."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple
from io import BytesIO
from itertools import islice

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from recem.cache.disk import Cache, OptionalCache
from recem.cache.hashing import code_digest, digest
from recem.concept.data.backbones.loading import Backbone
from recem.concept.data.dataset import Split
from recem.concept.data.extent import colours
from recem.concept.data.images.pixels import map_ahead
from recem.concept.data.images.preprocessing import CODE, Pictures, Preprocessing
from recem.files import checksums
from recem.runtime.devices import CPU, advice_on_memory, exact_fp32, local_device
from recem.runtime.machine import usable_cpus

# Only the files that features depend on, since extracting them again can take hours.
_CODE = ("concept/data/backbones", "concept/data/images/features.py", *CODE)
_THREAD_PIXELS = 8 * 224**2
_CPU_PIXELS = 32 * 224**2
_GPU_BYTES_PER_PIXEL = 2**28 / 224**2
"""Over ten times what a large backbone needs without gradients, so most of a GPU is left to other work."""
_MOST_AT_ONCE = {"cpu": 256, "cuda": 1024}

Extractor = Callable[[Backbone, Pictures], Iterator[np.ndarray]]


def images_at_once(device: torch.device, side: int) -> int:
    """Return how many images a backbone takes at once on a device, when it needs no gradients.

    It goes by a GPU's whole memory. What is free depends on other work, and a batch's size shows in the last bits.
    """
    pixels = torch.cuda.mem_get_info(device)[1] / _GPU_BYTES_PER_PIXEL if device.type == "cuda" else _CPU_PIXELS
    return min(int(pixels / side**2) + 1, _MOST_AT_ONCE[device.type])


def extract(
    backbone: Backbone, pictures: Pictures, workers: int | None = None, device: torch.device | None = None
) -> Iterator[np.ndarray]:
    """Yield the features in order and in fp32, a batch at a time.

    By default it uses this machine's GPU, and gives the memory back at the end.
    """
    device = CPU if backbone.name == "pixels" else device or local_device()
    advice = "Lower backbone.image_size, choose a smaller backbone.name, or end other work on that GPU."
    try:
        with exact_fp32(), advice_on_memory("extracting features", advice):
            yield from _batches(backbone, pictures, workers or usable_cpus(), device)
    finally:
        if device.type == "cuda":
            torch.cuda.empty_cache()


def _batches(backbone: Backbone, pictures: Pictures, workers: int, device: torch.device) -> Iterator[np.ndarray]:
    """Each core decodes a few images at a time. It encodes them too, unless a GPU takes them in larger batches."""
    network = backbone.build().to(device)
    side = backbone.preprocessing.size
    at_once = images_at_once(device, side)
    size = max(1, _THREAD_PIXELS // side**2)
    if device.type == "cuda":
        size = min(size, at_once)
    starts = range(0, len(pictures), size)

    def decode(start: int) -> Tensor:
        crops = np.stack([backbone.preprocessing.crop(picture) for picture in pictures[start : start + size]])
        return backbone.preprocessing.normalise(crops)

    @torch.inference_mode()
    def encode(images: Tensor) -> np.ndarray:
        return network(images).cpu().numpy()

    threads = torch.get_num_threads()
    pool = ThreadPoolExecutor(workers, initializer=torch.set_num_threads, initargs=(1,))
    try:
        if device.type == "cpu":
            yield from pool.map(lambda start: encode(decode(start)), starts)
            return
        together = at_once // size
        decoded = map_ahead(pool, decode, starts, together + workers)
        while parts := [part.to(device) for part in islice(decoded, together)]:
            yield encode(torch.cat(parts))
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)


def colours_of(preprocessing: Preprocessing, pictures: Pictures) -> np.ndarray:
    workers = usable_cpus()
    with ThreadPoolExecutor(workers) as pool:
        return colours(map_ahead(pool, preprocessing.crop, pictures, 2 * workers))


def cached_colours(preprocessing: Preprocessing, split: Split, cache: Cache) -> np.ndarray:
    key = digest(code_digest(*_CODE, "concept/data/extent.py"), list(split.digests), astuple(preprocessing))
    if stored := checksums.unwrap(cache.get(key)):
        return np.frombuffer(stored, np.float32).reshape(len(split), -1)
    found = colours_of(preprocessing, split.inputs)
    cache.put(key, checksums.wrap(found.tobytes()))
    return found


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
