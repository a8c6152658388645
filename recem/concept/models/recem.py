"""RECEM (Eq. 18): a CEM trained with disentanglement and concept mixup. Inference is the CEM's."""

from torch import Tensor

from recem.concept.models.base import Batch, Encoding, Progress, Shape
from recem.concept.models.cem import CEM
from recem.concept.models.mechanisms import Mechanisms
from recem.concept.settings import Settings


class RECEM(CEM):
    def __init__(self, shape: Shape, settings: Settings) -> None:
        super().__init__(shape, settings)
        self.mechanisms = Mechanisms(shape, settings.model.embedding, settings)

    @classmethod
    def uses(cls, settings: Settings) -> set[str]:
        return super().uses(settings) | Mechanisms.uses(settings)

    def encoded_losses(
        self, features: Tensor, encoding: Encoding, batch: Batch, progress: Progress
    ) -> dict[str, Tensor]:
        losses = super().encoded_losses(features, encoding, batch, progress)
        return losses | self.mechanisms(features, encoding, batch, progress.beta, self.head, self.task_loss)
