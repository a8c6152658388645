"""ProbCBM (Kim et al., 2023) on pooled features: each concept is a Gaussian between two learned anchors."""

from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from recem.concept.models.base import Batch, ConceptModel, Encoding, Progress, Shape, concept_loss
from recem.concept.settings import Settings
from recem.config.space import Value

_CLASS_ENTRIES = 128


class _Prototypes(nn.Module):
    """A head whose logits fall with the root-mean-square distance to a learned vector per class."""

    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.project = nn.Linear(width, _CLASS_ENTRIES)
        self.vectors = nn.Parameter(torch.randn(classes, _CLASS_ENTRIES))
        self.scale = nn.Parameter(torch.tensor([5.0]))

    def forward(self, embeddings: Tensor) -> Tensor:
        points = self.project(embeddings).float()
        with torch.autocast(points.device.type, enabled=False):
            squares = points.square().sum(-1, keepdim=True) + self.vectors.square().sum(-1)
            distances = (squares - 2 * points @ self.vectors.T).clamp(min=1e-6) / _CLASS_ENTRIES
        return -self.scale * distances.sqrt()


class ProbCBM(ConceptModel):
    stages = ("concepts", "labels")
    defaults: ClassVar[dict[str, Value]] = {"train.lr": 0.005, "train.head_epochs": 10, "train.head_lr": 0.003}

    def __init__(self, shape: Shape, settings: Settings) -> None:
        super().__init__(shape, settings)
        concepts = len(shape.concepts)
        entries = settings.model.embedding
        self.gaussians = nn.Linear(shape.features, 2 * concepts * entries)
        self.anchors = nn.Parameter(torch.randn(2, concepts, entries))
        self.scale = nn.Parameter(torch.tensor([5.0]))
        self.head = _Prototypes(concepts * entries, shape.classes)

    @classmethod
    def uses(cls, settings: Settings) -> set[str]:
        return {"model.embedding", "model.draws", "loss.kl"}

    def encode(self, features: Tensor) -> Encoding:
        means, _ = self._distribution(features)
        return Encoding(self._logits(means), means, means)

    def embed(self, encoding: Encoding, values: Tensor, corrected: Tensor) -> Tensor:
        # A correction writes the anchor. A realigned value moves the mean along the line between anchors.
        absent, present = F.normalize(self.anchors, dim=-1)
        moved = encoding.positive + (values - encoding.probabilities).unsqueeze(-1) * (present - absent)
        return torch.lerp(moved, torch.lerp(absent, present, values.unsqueeze(-1)), corrected.unsqueeze(-1))

    def losses(self, features: Tensor, batch: Batch, progress: Progress) -> dict[str, Tensor]:
        means, log_variances = self._distribution(features)
        noise = torch.randn(self.settings.model.draws, *means.shape, device=means.device)
        draws = torch.addcmul(means, (log_variances / 2).exp(), noise)
        if progress.stage == "concepts":
            probabilities = self._logits(draws).sigmoid().mean(0)
            kl = 0.5 * (means.square() + log_variances.exp() - 1 - log_variances).sum(-1).mean()
            return {"concept": concept_loss(probabilities.logit(1e-6), batch), "kl": kl}
        absent, present = F.normalize(self.anchors, dim=-1)
        anchors = torch.lerp(absent, present, batch.concepts.unsqueeze(-1))
        swapped = (torch.rand(*draws.shape[:2], 1, device=means.device) < 0.5) * batch.known
        log_odds = self.classify(torch.lerp(draws, anchors, swapped.unsqueeze(-1))).log_softmax(-1)
        return {"task": self.task_loss(log_odds.logsumexp(0), batch.labels)}

    def _distribution(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return unit-length means and log-variances, each (B, K, d)."""
        means, spread = self.gaussians(features).float().unflatten(1, (2, *self.anchors.shape[1:])).unbind(1)
        # Variances start small, or noise of length √d would bury the unit-length means.
        return F.normalize(means, dim=-1), (0.1 * spread - 5).clamp(max=10)

    def _logits(self, points: Tensor) -> Tensor:
        absent, present = (torch.linalg.vector_norm(points - a, dim=-1) for a in F.normalize(self.anchors, dim=-1))
        return self.scale * (absent - present)
