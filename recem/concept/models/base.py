"""The interface that every concept model shares.

Shapes: B samples, F features, K concepts, d entries per embedding, M classes, S states of one sample.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from recem.concept.data.concepts import Concepts
from recem.concept.settings import Settings
from recem.config.space import Value
from recem.errors import InputError

Predictor = Callable[[Tensor, Tensor], Tensor]
"""A function from concept values and the mask of corrected ones, both (B, S, K), to class logits (B, S, M)."""
NO_EMBEDDINGS: Any = None


@dataclass(frozen=True)
class Shape:
    features: int
    concepts: Concepts
    classes: int


class Encoding(NamedTuple):
    """What a model's ``encode`` returns. A model with one number per concept gives only the logits.

    Args:
        logits: (B, K), the log-odds of each concept.
        positive: (B, K, d), each concept's embedding if it is present.
        negative: (B, K, d), and if it is absent.

    Example:
        >>> Encoding(torch.zeros(1, 2)).probabilities
        tensor([[0.5000, 0.5000]])
    """

    logits: Tensor
    positive: Tensor = NO_EMBEDDINGS
    negative: Tensor = NO_EMBEDDINGS

    @property
    def probabilities(self) -> Tensor:
        return self.logits.float().sigmoid()

    def mix(self, values: Tensor) -> Tensor:
        """Mix (B, K) values into (B, K, d) embeddings (RECEM Eq. 1).

        Without embeddings, d is 1: the values themselves.
        """
        if self.positive is NO_EMBEDDINGS:
            return values.unsqueeze(-1)
        return torch.lerp(self.negative, self.positive, values.unsqueeze(-1).to(self.positive.dtype))


class Batch(NamedTuple):
    concepts: Tensor
    """The (B, K) true concepts: 0 and 1, or scores between them; 0 where unlabelled."""
    known: Tensor
    """A (B, K) mask, 1 where the concept is labelled."""
    labels: Tensor
    """The (B,) true classes."""

    def take(self, rows: Tensor | slice) -> "Batch":
        return Batch(self.concepts[rows], self.known[rows], self.labels[rows])


class Progress(NamedTuple):
    stage: str = "joint"
    step: int = 0
    beta: float | Tensor = 0.0
    """RECEM's β. It is a tensor only for a built-in model in a CUDA graph."""


def concept_loss(logits: Tensor, batch: Batch, weights: Tensor | float = 1.0) -> Tensor:
    """Return the mean binary cross-entropy over the labelled concepts, each scaled by its weight."""
    total = F.binary_cross_entropy_with_logits(logits.float(), batch.concepts, batch.known * weights, reduction="sum")
    return total / batch.known.sum().clamp(min=1)


def imbalance_weights(batch: Batch) -> Tensor:
    """Return the (K,) weights of the concepts: negatives over positives. A concept that never varies gets 1."""
    positives = batch.concepts.sum(0)
    negatives = batch.known.sum(0) - positives
    return torch.where(positives * negatives > 0, negatives / positives.clamp(min=1), 1.0)


def balancing_weights(labels: Tensor, classes: int) -> Tensor:
    """Return the (M,) weights with which every class counts equally, and a sample as 1 on average.

    A class without samples gets 1.
    """
    sizes = labels.bincount(minlength=classes)
    return torch.where(sizes > 0, len(labels) / (sizes.count_nonzero() * sizes.clamp(min=1)), 1.0)


class ConceptModel(nn.Module, ABC):
    """Features to concepts to class. A subclass gives ``encode`` and a label predictor named ``head``.

    Args:
        shape: Has the number of ``features`` and ``classes``, and the ``concepts``.
        settings: Every setting, as in ``settings.model.embedding``.

    Example:
        >>> class LinearCBM(ConceptModel):
        ...     def __init__(self, shape, settings):
        ...         super().__init__(shape, settings)
        ...         self.encoder = nn.Linear(shape.features, len(shape.concepts))
        ...         self.head = nn.Linear(len(shape.concepts), shape.classes)
        ...
        ...     def encode(self, features):
        ...         return Encoding(self.encoder(features))
    """

    stages: ClassVar[tuple[str, ...]] = ("joint",)
    """The stages of training. ``("concepts", "labels")`` trains everything but ``head``, and then ``head`` alone."""
    defaults: ClassVar[dict[str, Value]] = {}
    """Settings that suit this model better than the general defaults, and its own, named ``custom.*``."""

    head: nn.Module
    concept_weights: Tensor
    class_weights: Tensor

    def __init__(self, shape: Shape, settings: Settings) -> None:
        super().__init__()
        self.shape = shape
        self.settings = settings
        self.register_buffer("concept_weights", torch.ones(len(shape.concepts)))
        self.register_buffer("class_weights", torch.ones(shape.classes), persistent=False)
        self._has_weighted_classes = False

    @classmethod
    def uses(cls, settings: Settings) -> set[str]:
        """Return the ``model.*``, ``loss.*`` and ``beta.*`` settings that it reads. Others cannot be searched."""
        return {"model.imbalance", "loss.concept"}

    @abstractmethod
    def encode(self, features: Tensor) -> Encoding:
        """Turn (B, F) features into each concept's logit and, if the model has them, its two embeddings."""

    def embed(self, encoding: Encoding, values: Tensor, corrected: Tensor) -> Tensor:
        """Return the (B, K, d) embeddings that the label predictor reads when the concepts take ``values``."""
        return encoding.mix(values)

    def classify(self, embeddings: Tensor) -> Tensor:
        return self.head(embeddings.flatten(-2))

    def predictor(self, encoding: Encoding) -> Predictor:
        def predict(values: Tensor, corrected: Tensor) -> Tensor:
            states = zip(values.unbind(1), corrected.unbind(1), strict=True)
            return torch.stack([self.classify(self.embed(encoding, *state)) for state in states], dim=1)

        return predict

    def uncorrected(self, encoding: Encoding) -> Tensor:
        """Return the (B, K, d) embeddings before any correction."""
        probabilities = encoding.probabilities
        return self.embed(encoding, probabilities, torch.zeros_like(probabilities))

    def task_loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Return the mean cross-entropy of (B, M) class logits, under ``model.class_weights``."""
        if self.settings.model.class_weights == "none":
            return F.cross_entropy(logits, labels)
        self._has_weighted_classes = True
        # torch would divide by the batch's own weights, which undoes them in a batch without a rare class.
        return (F.cross_entropy(logits, labels, reduction="none") * self.class_weights[labels]).mean()

    def losses(self, features: Tensor, batch: Batch, progress: Progress) -> dict[str, Tensor]:
        """Return unweighted losses by name. ``NAME`` is weighted by ``loss.NAME`` or ``custom.NAME``, else by 1."""
        encoding = self.encode(features)
        return {
            "task": self.task_loss(self.classify(self.uncorrected(encoding)), batch.labels),
            "concept": concept_loss(encoding.logits, batch, self.concept_weights),
        }

    def monitor(self, features: Tensor, batch: Batch, stage: str) -> tuple[Tensor, Tensor]:
        """Return the task and concept losses that choose the epoch to keep. No searched weight enters them."""
        encoding = self.encode(features)
        concept = concept_loss(encoding.logits, batch)
        if stage == "concepts":
            return torch.zeros_like(concept), concept
        return self.task_loss(self.classify(self.uncorrected(encoding)), batch.labels), concept

    def calibrate(self, features: Callable[[], Tensor], batch: Batch) -> None:
        """Adjust the trained model to the training split. It is called once, and by default does nothing."""

    def forward(self, features: Tensor, batch: Batch, progress: Progress) -> dict[str, Tensor]:
        self._has_weighted_classes = self.settings.model.class_weights == "none" or progress.stage == "concepts"
        losses = self.losses(features, batch, progress)
        if not self._has_weighted_classes:
            raise InputError(
                f"{type(self).__name__} would ignore model.class_weights. Its losses must call self.task_loss(logits, "
                "labels) in place of cross_entropy."
            )
        return losses
