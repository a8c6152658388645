"""The concept embedding model (Espinosa Zarlenga et al., 2022), with RandInt."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from recem.concept.models.base import Batch, ConceptModel, Encoding, Predictor, Progress, Shape, concept_loss
from recem.concept.settings import Settings


class CEM(ConceptModel):
    """The concept embedding model, to build your own on.

    Args:
        shape: Has the number of ``features`` and ``classes``, and the ``concepts``.
        settings: Every setting, as in ``settings.model.embedding``.

    Example:
        >>> class SparseCEM(CEM):
        ...     def losses(self, features, batch, progress):
        ...         return super().losses(features, batch, progress) | {"sparsity": self.head.weight.abs().mean()}
    """

    def __init__(self, shape: Shape, settings: Settings) -> None:
        super().__init__(shape, settings)
        concepts = len(shape.concepts)
        entries = settings.model.embedding
        # One layer gives both embeddings of every concept.
        self.embedder = nn.Linear(shape.features, 2 * concepts * entries)
        self.scorer = nn.Linear(2 * entries, 1)
        self.head = nn.Linear(concepts * entries, shape.classes)
        # All concepts share these few weights, so one unlucky draw of them would slow every concept at once.
        with torch.no_grad():
            self.scorer.weight.copy_(torch.tensor([1.0, -1.0]).repeat_interleave(entries) / (2 * entries) ** 0.5)
            self.scorer.bias.zero_()

    @classmethod
    def uses(cls, settings: Settings) -> set[str]:
        return super().uses(settings) | {"model.embedding", "model.randint"}

    def encode(self, features: Tensor) -> Encoding:
        pairs = F.leaky_relu(self.embedder(features), inplace=True).unflatten(1, (len(self.shape.concepts), -1))
        return Encoding(self.scorer(pairs).squeeze(-1), *pairs.unflatten(2, (2, -1)).unbind(2))

    def losses(self, features: Tensor, batch: Batch, progress: Progress) -> dict[str, Tensor]:
        return self.encoded_losses(features, self.encode(features), batch, progress)

    def encoded_losses(
        self, features: Tensor, encoding: Encoding, batch: Batch, progress: Progress
    ) -> dict[str, Tensor]:
        # RandInt: one mask for the whole batch.
        chosen = torch.rand(len(self.shape.concepts), device=features.device) < self.settings.model.randint
        values = torch.lerp(encoding.probabilities, batch.concepts, chosen * batch.known)
        return {
            "task": self.task_loss(self.classify(encoding.mix(values)), batch.labels),
            "concept": concept_loss(encoding.logits, batch, self.concept_weights),
        }

    def predictor(self, encoding: Encoding) -> Predictor:
        has_default_methods = type(self).embed is ConceptModel.embed and type(self).classify is ConceptModel.classify
        if not (has_default_methods and type(self.head) is nn.Linear):
            return super().predictor(encoding)
        # The head is affine, so each concept's pull on the logits is computed once for all states.
        absent = self.classify(encoding.negative).unsqueeze(1)
        weights = self.head.weight.T.unflatten(0, (len(self.shape.concepts), -1))  # (K, d, M)
        pulls = torch.bmm((encoding.positive - encoding.negative).transpose(0, 1), weights).transpose(0, 1)
        return lambda values, corrected: torch.bmm(values, pulls).add_(absent)
