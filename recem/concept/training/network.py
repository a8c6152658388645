"""A concept model with its backbone, and the weighted loss that trains them."""

from contextlib import ExitStack
from functools import partial

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from recem.concept.interventions.realigners import build_realigner
from recem.concept.models.base import Batch, ConceptModel, Progress, Shape
from recem.concept.models.registry import MODELS
from recem.concept.settings import Settings
from recem.concept.training.blocks import Cut
from recem.concept.training.configuration import active, model_settings, trains_jointly
from recem.concept.training.distributed import DistContext, SynchronisedNorm
from recem.concept.training.finetuning import Images
from recem.concept.training.hardware import autocast


def build_model(shape: Shape, settings: Settings) -> ConceptModel:
    model = MODELS.require(settings.model.kind)(shape, settings)
    if trains_jointly(settings):
        model.realigner = build_realigner(len(shape.concepts), settings)
    return model


def for_inference(model: ConceptModel) -> ConceptModel:
    """Drop RECEM's encoder, decoder and adversary, which are most of its weights and serve only training."""
    if hasattr(model, "mechanisms"):
        model.mechanisms = None  # type: ignore[assignment]
    return model.eval()


class Objective(nn.Module):
    def __init__(
        self, model: ConceptModel, backbone: nn.Module | None, dist: DistContext, cut: Cut | None = None
    ) -> None:
        super().__init__()
        self.backbone = backbone
        self.model = model
        self.dist = dist
        self.cut = cut
        self.precision = model.settings.train.precision
        custom_names = model_settings(model.settings)
        self.weights = {
            name.partition(".")[2]: value
            for name, value in active(model.settings).items()
            if name.startswith("loss.") or name in custom_names
        }

    def train(self, mode: bool = True) -> "Objective":
        super().train(mode)
        if self.backbone is not None and self.cut:
            self.cut.set_mode(self.backbone, mode)
        return self

    def forward(self, inputs: Tensor | Images, batch: Batch, progress: Progress) -> dict[str, Tensor]:
        with autocast(self.dist.device, self.precision):
            features = inputs if isinstance(inputs, Tensor) else self._features(inputs, len(batch.labels), progress)
            losses = self.model(features, batch, progress)
        return {**losses, "total": sum(self.weights.get(name, 1.0) * loss for name, loss in losses.items())}

    def _features(self, images: Images, count: int, progress: Progress) -> Tensor:
        """Return the features of the whole batch, from this worker's share of it.

        With several parts, each is encoded again in the backward pass, and its gradients accumulate. Memory is then one
        part's, while the loss still sees the whole batch.
        """
        encode = partial(self._encode, at_cut=images.at_cut, step=progress.step)
        if len(images.parts) > 1:
            encode = partial(checkpoint, encode, use_reentrant=False)
        local = torch.cat([encode(part, number) for number, part in enumerate(images.parts)])
        return self.dist.gather(local.float(), images.positions, count)

    def _encode(self, part: Tensor, number: int, at_cut: bool, step: int) -> Tensor:
        assert self.backbone is not None
        with ExitStack() as stack:
            if self.dist.size > 1:
                stack.enter_context(self.dist.own_random_numbers(step, number))
                stack.enter_context(SynchronisedNorm())
            return self.cut.after(self.backbone, part) if self.cut and at_cut else self.backbone(part)
