"""Images on their way into a backbone that is being fine-tuned, shared out among a trial's workers."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

from recem.data.features import Pictures
from recem.data.images import Preprocessing
from recem.training.distributed import DistContext

_EVALUATION_PIXELS = 32 * 224**2


class Images(NamedTuple):
    """One worker's share of a batch."""

    parts: list[Tensor]
    positions: Tensor
    """Where in the batch the parts' rows belong."""


class ImageBatches(torch.utils.data.Dataset[Images]):
    """This worker's share of each batch. With a ``seed``, images are augmented."""

    def __init__(
        self,
        pictures: Pictures,
        preprocessing: Preprocessing,
        batches: Sequence[Tensor],
        dist: DistContext,
        parts: int = 1,
        seed: int | None = None,
    ) -> None:
        self.pictures = pictures
        self.preprocessing = preprocessing
        self.batches = batches
        self.dist = dist
        self.parts = parts
        self.seed = seed

    def __len__(self) -> int:
        return len(self.batches)

    def __getitem__(self, index: int) -> Images:
        rows = self.batches[index]
        positions = [self.dist.shard(part) for part in torch.arange(len(rows)).tensor_split(self.parts)]
        return Images([self._load(rows[own].tolist()) for own in positions], torch.cat(positions))

    def _load(self, rows: list[int]) -> Tensor:
        seeds = [None if self.seed is None else self.seed + row for row in rows]
        crops = [self.preprocessing.crop(self.pictures[row], seed) for row, seed in zip(rows, seeds, strict=True)]
        size = self.preprocessing.size
        return self.preprocessing.normalise(np.array(crops, np.uint8).reshape(-1, size, size, 3))

    def stream(self) -> Iterator[Images]:
        """On a GPU the spare cores decode ahead. A generator of its own keeps the loader off the trial's."""
        gpu = self.dist.device.type == "cuda"
        workers = self.dist.threads - 1 if gpu else 0
        return iter(DataLoader(self, None, num_workers=workers, pin_memory=gpu, generator=torch.Generator()))


@torch.no_grad()
def encode_all(backbone: nn.Module, pictures: Pictures, preprocessing: Preprocessing, dist: DistContext) -> Tensor:
    """(N, F) in fp32. Workers share the pictures out without padding, so each is counted once."""
    size = min(_EVALUATION_PIXELS // preprocessing.size**2 + 1, 256) * dist.size
    batches = torch.arange(len(pictures)).split(size)
    shares = ImageBatches(pictures, preprocessing, batches, dist).stream()
    features = []
    for rows, share in zip(batches, shares, strict=True):
        features.append(dist.gather(backbone.eval()(share.parts[0].to(dist.device)), share.positions, len(rows)))
    return torch.cat(features)
