"""A concept model with its backbone, and the weighted loss that trains them."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

from recem.data.features import Pictures
from recem.data.images import Preprocessing
from recem.interventions.realigners import Realigner
from recem.models.base import Batch, ConceptModel, Progress, Shape
from recem.models.registry import model_class
from recem.settings import Settings
from recem.training.configuration import active, trains_jointly
from recem.training.hardware import autocast
from recem.training.team import SynchronisedNorm, Team

_EVALUATION_PIXELS = 32 * 224**2


class Images(NamedTuple):
    """One worker's share of a batch."""

    parts: list[Tensor]
    positions: Tensor
    """Where in the batch the parts' rows belong."""


def build_model(shape: Shape, settings: Settings) -> ConceptModel:
    model = model_class(settings.model.kind)(shape, settings)
    if trains_jointly(settings):
        model.realigner = Realigner(len(shape.concepts), settings.realigner)
    return model


def for_inference(model: ConceptModel) -> ConceptModel:
    """Without RECEM's encoder, decoder and adversary, which are most of its weights and serve only training."""
    if hasattr(model, "mechanisms"):
        model.mechanisms = None  # type: ignore[assignment]
    return model.eval()


class Objective(nn.Module):
    def __init__(self, model: ConceptModel, backbone: nn.Module | None, team: Team) -> None:
        super().__init__()
        self.backbone, self.model, self.team = backbone, model, team
        self.precision = model.settings.train.precision
        values = active(model.settings).items()
        self.weights = {k.partition(".")[2]: v for k, v in values if k.startswith(("loss.", "custom."))}

    def forward(self, inputs: Tensor | Images, batch: Batch, progress: Progress) -> dict[str, Tensor]:
        with autocast(self.team.device, self.precision):
            features = inputs if isinstance(inputs, Tensor) else self._features(inputs, len(batch.labels))
            losses = self.model(features, batch, progress)
        return {**losses, "total": sum(self.weights.get(name, 1.0) * loss for name, loss in losses.items())}

    def _features(self, images: Images, count: int) -> Tensor:
        """With several parts, each is encoded again in the backward pass, and its gradients accumulate.

        Memory is then one part's, while the loss still sees the whole batch.
        """
        parts = [part.to(self.team.device, non_blocking=True) for part in images.parts]
        if len(parts) == 1:
            own = self._encode(parts[0])
        else:
            own = torch.cat([checkpoint(self._encode, part, use_reentrant=False) for part in parts])
        return self.team.gather(own.float(), images.positions, count)

    def _encode(self, images: Tensor) -> Tensor:
        assert self.backbone is not None
        with SynchronisedNorm() if self.team.size > 1 else nullcontext():
            return self.backbone(images)


class ImageBatches(torch.utils.data.Dataset[Images]):
    """This worker's share of each batch. With a ``seed``, images are augmented."""

    def __init__(
        self,
        pictures: Pictures,
        preprocessing: Preprocessing,
        batches: Sequence[Tensor],
        team: Team,
        parts: int = 1,
        seed: int | None = None,
    ) -> None:
        self.pictures, self.preprocessing, self.batches = pictures, preprocessing, batches
        self.team, self.parts, self.seed = team, parts, seed

    def __len__(self) -> int:
        return len(self.batches)

    def __getitem__(self, index: int) -> Images:
        rows = self.batches[index]
        positions = [self.team.share(part) for part in torch.arange(len(rows)).tensor_split(self.parts)]
        return Images([self._load(rows[own].tolist()) for own in positions], torch.cat(positions))

    def _load(self, rows: list[int]) -> Tensor:
        seeds = [None if self.seed is None else self.seed + row for row in rows]
        crops = [self.preprocessing.crop(self.pictures[row], seed) for row, seed in zip(rows, seeds, strict=True)]
        size = self.preprocessing.size
        return self.preprocessing.normalise(np.array(crops, np.uint8).reshape(-1, size, size, 3))

    def stream(self) -> Iterator[Images]:
        """On a GPU the spare cores decode ahead. A generator of its own keeps the loader off the trial's."""
        gpu = self.team.device.type == "cuda"
        workers = self.team.threads - 1 if gpu else 0
        return iter(DataLoader(self, None, num_workers=workers, pin_memory=gpu, generator=torch.Generator()))


@torch.no_grad()
def encode_all(backbone: nn.Module, pictures: Pictures, preprocessing: Preprocessing, team: Team) -> Tensor:
    """(N, F) in fp32. Workers share the pictures out without padding, so each is counted once."""
    size = min(_EVALUATION_PIXELS // preprocessing.size**2 + 1, 256) * team.size
    batches = torch.arange(len(pictures)).split(size)
    shares = ImageBatches(pictures, preprocessing, batches, team).stream()
    features = []
    for rows, share in zip(batches, shares, strict=True):
        features.append(team.gather(backbone.eval()(share.parts[0].to(team.device)), share.positions, len(rows)))
    return torch.cat(features)
