"""A backbone that is being fine-tuned, and the batches that it reads, shared out among a trial's workers."""

from collections.abc import Iterator, Sequence
from dataclasses import astuple
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from recem.cache.hashing import code_digest, digest
from recem.concept import settings
from recem.concept.data.backbones.loading import Backbone, last_frozen_module
from recem.concept.data.dataset import Split
from recem.concept.data.images.features import images_at_once
from recem.concept.data.images.pixels import ASPECT_BYTES, Pixels
from recem.concept.data.images.preprocessing import Preprocessing
from recem.concept.data.images.row_files import RowFiles
from recem.concept.training.augmentation import DRAWS, augment
from recem.concept.training.blocks import Cut, find_cut
from recem.concept.training.distributed import DistContext
from recem.concept.training.feeds import Feed
from recem.concept.training.hardware import autocast

_CODE = ("concept/data/backbones", "concept/training/blocks.py", "concept/training/finetuning.py")


class Images(NamedTuple):
    """One worker's share of a batch."""

    parts: list[Tensor]
    positions: Tensor
    """Where in the batch the parts' rows belong."""
    at_cut: bool
    """Whether the parts are the frozen blocks' activations, and not images."""


def pixels_of(
    split: Split, options: settings.Backbone, preprocessing: Preprocessing | None = None, augmented: bool = False
) -> Pixels:
    return Pixels(split.inputs, split.digests, options.image_size, options.transform, augmented, preprocessing)


class FineTuning:
    def __init__(self, backbone: Backbone, options: settings.Backbone, dist: DistContext, files: RowFiles) -> None:
        self._backbone = backbone
        self._options = options
        self._dist = dist
        self._files = files
        self._pixel_feeds: dict[str, Feed] = {}
        self._activation_feeds: dict[str, Feed | None] = {}
        network = backbone.build()
        end = last_frozen_module(network, backbone.name, options.blocks)
        self.cut: Cut | None = find_cut(network, end, options.image_size) if end else None
        self._starts_at_cut = self.cut is not None and self.cut.shape is not None
        # The workers share each batch out, so they must agree on its size.
        self._at_once = dist.run_on_rank0(lambda: images_at_once(dist.device, options.image_size))
        with torch.no_grad():
            self.width: int = network(torch.zeros(1, 3, options.image_size, options.image_size)).shape[1]
        self.network = network.to(dist.device)
        if self.cut:
            self.cut.freeze(self.network)
        self._mean = torch.tensor(backbone.preprocessing.mean, device=dist.device).view(3, 1, 1)
        self._std = torch.tensor(backbone.preprocessing.std, device=dist.device).view(3, 1, 1)

    def batches(self, split: Split, order: Sequence[Tensor], parts: int) -> Iterator[Images]:
        """Yield this worker's share of each training batch, in ``parts``. The random numbers are drawn at once."""
        positions = [self._local_positions(len(rows), parts) for rows in order]
        local_rows = [rows[part] for rows, shares in zip(order, positions, strict=True) for part in shares]
        augmented = self._options.augment
        stream = self._augmented(split, local_rows) if augmented else self._unaugmented(split, local_rows)
        at_cut = self._starts_at_cut and not augmented
        return (Images(list(islice(stream, parts)), torch.cat(shares), at_cut) for shares in positions)

    @torch.no_grad()
    def encode(self, split: Split, rows: np.ndarray | None = None, precision: str = "fp32") -> Tensor:
        """Return the (N, F) features as fp32, computed in ``precision``.

        Workers share the rows out without padding, so each is counted once.
        """
        chosen = torch.arange(len(split)) if rows is None else torch.tensor(rows)
        batches = chosen.split(self._at_once * self._dist.size)
        positions = [self._dist.shard(torch.arange(len(batch))) for batch in batches]
        stream = self._unaugmented(split, [batch[local] for batch, local in zip(batches, positions, strict=True)])
        self.network.eval()
        features = []
        for batch, local, share in zip(batches, positions, stream, strict=True):
            with autocast(self._dist.device, precision):  # not around the stream, whose activations are cached
                encoded = self._features(share) if len(local) else share.new_zeros(0, self.width)
            features.append(self._dist.gather(encoded.float(), local, len(batch)))
            self._files.on_progress()
        return torch.cat(features)

    def _local_positions(self, batch_size: int, parts: int) -> list[Tensor]:
        return [self._dist.shard(part) for part in torch.arange(batch_size).tensor_split(parts)]

    def _features(self, share: Tensor) -> Tensor:
        return self.cut.after(self.network, share) if self.cut and self._starts_at_cut else self.network(share)

    def _augmented(self, split: Split, batches: Sequence[Tensor]) -> Iterator[Tensor]:
        pixels = pixels_of(split, self._options, self._backbone.preprocessing, augmented=True)
        device = self._dist.device
        draws = torch.rand(len(split), DRAWS).to(device, non_blocking=True)

        def crops(rows: Tensor, content: Tensor) -> Tensor:
            aspects = content[:, -ASPECT_BYTES:].flatten().clone().view(torch.float32)
            batch_draws = draws[rows.to(device, non_blocking=True)]
            whole = _scaled(content, pixels.side)
            return self._normalised(augment(whole, aspects, batch_draws, pixels.size, pixels.transform))

        return map(crops, batches, self._pixel_feed(pixels).stream(batches))

    def _unaugmented(self, split: Split, batches: Sequence[Tensor]) -> Iterator[Tensor]:
        """Yield images as evaluation sees them or, if there is a frozen part, its fp32 activations."""
        pixels = pixels_of(split, self._options, self._backbone.preprocessing)
        cut = self.cut
        if cut is None or cut.shape is None:
            return self._images(self._pixel_feed(pixels), batches)
        if pixels.digests and pixels.key not in self._activation_feeds:
            self._activation_feeds[pixels.key] = self._activation_feed(pixels, cut)
        if feed := self._activation_feeds.get(pixels.key):
            return map(cut.unpack, feed.stream(batches))
        return (cut.before(self.network, images) for images in self._images(self._pixel_feed(pixels), batches))

    def _images(self, feed: Feed, batches: Sequence[Tensor]) -> Iterator[Tensor]:
        return (self._normalised(_scaled(content, self._options.image_size)) for content in feed.stream(batches))

    def _pixel_feed(self, pixels: Pixels) -> Feed:
        if not pixels.digests:  # nothing tells these images from others
            return self._new_feed(pixels)
        if pixels.key not in self._pixel_feeds:
            self._pixel_feeds[pixels.key] = self._new_feed(pixels)
        return self._pixel_feeds[pixels.key]

    def _new_feed(self, pixels: Pixels) -> Feed:
        stored = pixels.cached(self._files, self._dist.threads)
        return Feed(pixels.decode if stored is None else stored, self._dist)

    def _activation_feed(self, pixels: Pixels, cut: Cut) -> Feed | None:
        """Return a feed of the frozen blocks' activations, or None if they don't fit in the cache."""
        count = len(pixels.pictures)

        def chunks() -> Iterator[bytes]:
            for images in self._images(self._new_feed(pixels), torch.arange(count).split(self._at_once)):
                yield cut.pack(cut.before(self.network, images))

        weights = [self._backbone.weights_digest(), astuple(self._backbone.preprocessing)]
        environment = [code_digest(*_CODE), self._dist.device.type, torch.__version__]
        stored = self._files.open(digest(pixels.key, weights, cut.end, environment), (count, cut.row_bytes), chunks)
        return None if stored is None else Feed(stored, self._dist)

    def _normalised(self, images: Tensor) -> Tensor:
        colours = images.flip(1) if self._backbone.preprocessing.bgr else images
        return ((colours - self._mean) / self._std).contiguous(memory_format=torch.channels_last)


def _scaled(content: Tensor, side: int) -> Tensor:
    """Turn rows of ``Pixels`` into (B, 3, side, side) images between 0 and 1."""
    return (content[:, :-ASPECT_BYTES].unflatten(1, (side, side, 3)) / 255).movedim(-1, 1)
