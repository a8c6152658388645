"""A concept model with its backbone, and the weighted loss that trains them."""

from contextlib import nullcontext

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from recem.interventions.realigners import Realigner
from recem.models.base import Batch, ConceptModel, Progress, Shape
from recem.models.registry import model_class
from recem.settings import Settings
from recem.training.configuration import active, trains_jointly
from recem.training.hardware import autocast
from recem.training.image_batches import Images
from recem.training.team import SynchronisedNorm, Team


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
