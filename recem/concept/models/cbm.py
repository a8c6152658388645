"""Concept bottleneck models with one number per concept (Koh et al., 2020)."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from recem.concept.models.base import Batch, ConceptModel, Encoding, Predictor, Progress, Shape, concept_loss
from recem.concept.models.mechanisms import Mechanisms
from recem.concept.settings import Settings
from recem.config.space import Value


class ScalarCBM(ConceptModel):
    # The head reads K numbers from 0 to 1, and at the CEM's rate it would be far from converged.
    defaults: ClassVar[dict[str, Value]] = {"train.lr": 0.005, "train.epochs": 40}

    def __init__(self, shape: Shape, settings: Settings) -> None:
        super().__init__(shape, settings)
        self.encoder = nn.Linear(shape.features, len(shape.concepts))
        self.head = nn.Linear(len(shape.concepts), shape.classes)

    def encode(self, features: Tensor) -> Encoding:
        return Encoding(self.encoder(features))

    def predictor(self, encoding: Encoding) -> Predictor:
        return lambda values, corrected: self.classify(self.embed(encoding, values, corrected))


class FuzzyCBM(ScalarCBM):
    """A CBM that is trained jointly, and whose head reads probabilities."""

    def __init__(self, shape: Shape, settings: Settings) -> None:
        super().__init__(shape, settings)
        self.mechanisms = Mechanisms(shape, 1, settings) if settings.model.mechanisms else None

    @classmethod
    def uses(cls, settings: Settings) -> set[str]:
        added = Mechanisms.uses(settings) if settings.model.mechanisms else set()
        return super().uses(settings) | {"model.mechanisms"} | added

    def losses(self, features: Tensor, batch: Batch, progress: Progress) -> dict[str, Tensor]:
        encoding = self.encode(features)
        # For RECEM's losses, a concept's activation stands in for both of its embeddings (our reading of A.5).
        activations = encoding.probabilities.unsqueeze(-1)
        losses = {
            "task": self.task_loss(self.classify(self.uncorrected(encoding)), batch.labels),
            "concept": concept_loss(encoding.logits, batch, self.concept_weights),
        }
        if self.mechanisms is not None:
            embedded = Encoding(encoding.logits, activations, activations)
            losses |= self.mechanisms(features, embedded, batch, progress.beta, self.head, self.task_loss)
        return losses


class BoolCBM(FuzzyCBM):
    """A CBM whose head reads thresholded concepts, so the task loss never reaches the encoder."""

    def embed(self, encoding: Encoding, values: Tensor, corrected: Tensor) -> Tensor:
        return (values > 0.5).to(values.dtype).unsqueeze(-1)


class SequentialCBM(ScalarCBM):
    """A CBM that trains first the encoder, on concepts alone, and then the head, on the encoder's predictions."""

    stages = ("concepts", "labels")

    @classmethod
    def uses(cls, settings: Settings) -> set[str]:
        return {"model.imbalance"}

    def losses(self, features: Tensor, batch: Batch, progress: Progress) -> dict[str, Tensor]:
        encoding = self.encode(features)
        if progress.stage == "concepts":
            return {"concept": concept_loss(encoding.logits, batch, self.concept_weights)}
        return {"task": self.task_loss(self.head(self.head_input(encoding, batch)), batch.labels)}

    def head_input(self, encoding: Encoding, batch: Batch) -> Tensor:
        return encoding.probabilities


class IndependentCBM(SequentialCBM):
    """A sequential CBM whose head learns from, and is judged on, the true concepts."""

    def head_input(self, encoding: Encoding, batch: Batch) -> Tensor:
        return torch.lerp(encoding.probabilities, batch.concepts, batch.known)

    def monitor(self, features: Tensor, batch: Batch, stage: str) -> tuple[Tensor, Tensor]:
        task, concept = super().monitor(features, batch, stage)
        return self.losses(features, batch, Progress(stage)).get("task", task), concept
