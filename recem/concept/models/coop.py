"""Coop-CBM (Sheth and Ebrahimi Kahou, 2023): a logit CBM with a second head and an orthogonal loss."""

from collections.abc import Callable
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from recem.concept.models.base import Batch, Encoding, Progress, Shape, concept_loss
from recem.concept.models.cbm import ScalarCBM
from recem.concept.settings import Settings
from recem.config.space import Value


def orthogonal_loss(features: Tensor, labels: Tensor) -> Tensor:
    """Return 1 - mean cosine within classes + half the mean cosine between them, over distinct samples."""
    unit = F.normalize(features.float(), dim=1)
    cosines = unit @ unit.T
    same = labels[:, None] == labels
    within = same & ~torch.eye(len(labels), dtype=torch.bool, device=labels.device)
    mean_within, mean_between = ((cosines * pairs).sum() / (pairs.sum() + 1e-6) for pairs in (within, ~same))
    return 1 - mean_within + 0.5 * mean_between


class CoopCBM(ScalarCBM):
    defaults: ClassVar[dict[str, Value]] = {**ScalarCBM.defaults, "train.lr": 0.002}

    corrections: Tensor
    """The (2, K) logits that a correction to 0 and to 1 writes."""

    def __init__(self, shape: Shape, settings: Settings) -> None:
        super().__init__(shape, settings)
        self.register_buffer("corrections", torch.tensor([[-5.0], [5.0]]).repeat(1, len(shape.concepts)))
        # Both extra losses act on the backbone alone, so with a frozen one this is a plain logit CBM.
        self.shapes_backbone = settings.backbone.finetune
        if self.shapes_backbone and settings.loss.auxiliary:
            self.auxiliary = nn.Linear(shape.features, shape.classes)

    @classmethod
    def uses(cls, settings: Settings) -> set[str]:
        added = {"loss.auxiliary", "loss.orthogonal"} if settings.backbone.finetune else set()
        return super().uses(settings) | added

    def embed(self, encoding: Encoding, values: Tensor, corrected: Tensor) -> Tensor:
        logits = encoding.logits.float()
        probabilities = encoding.probabilities
        if values.dim() == 3:
            logits = logits[:, None]
            probabilities = probabilities[:, None]
        absent, present = self.corrections
        # A realigner's logits are far surer than any the head has seen, so they say no more than a correction.
        free = torch.where(values == probabilities, logits, values.logit(1e-6).clamp(absent, present))
        written = torch.lerp(absent, present, values)
        if self.shape.concepts.soft:  # the encoder has learnt to give a score's logit
            written = torch.where((values > 0) & (values < 1), values.logit(1e-6).clamp(absent, present), written)
        return torch.lerp(free, written, corrected).unsqueeze(-1)

    def losses(self, features: Tensor, batch: Batch, progress: Progress) -> dict[str, Tensor]:
        logits = self.encoder(features)
        losses = {
            "task": self.task_loss(self.head(logits), batch.labels),
            "concept": concept_loss(logits, batch, self.concept_weights),
        }
        if self.shapes_backbone and self.settings.loss.auxiliary:
            losses["auxiliary"] = self.task_loss(self.auxiliary(features), batch.labels)
        if self.shapes_backbone and self.settings.loss.orthogonal:
            losses["orthogonal"] = orthogonal_loss(features, batch.labels)
        return losses

    def calibrate(self, features: Callable[[], Tensor], batch: Batch) -> None:
        """Set the logits that corrections write to the 5th and 95th percentile of a concept's training logits.

        For a rare concept even the 95th says "absent", so they go at least as far as the median
        logit of the samples that have the value.
        """
        logits = self.encoder(features())
        for value, level, further in ((0, 0.05, torch.fmin), (1, 0.95, torch.fmax)):
            has_value = (batch.concepts.round() == value) & batch.known.bool()
            typical = logits.masked_fill(~has_value, torch.nan).nanmedian(0).values
            percentile = logits.kthvalue(1 + round(level * (len(logits) - 1)), dim=0).values
            self.corrections[value] = further(percentile, typical)
