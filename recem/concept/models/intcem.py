"""IntCEM (Espinosa Zarlenga et al., 2023): a CEM that rehearses corrections and learns which to ask for.

Equation numbers are the realignment paper's.
"""

from itertools import pairwise
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from recem.concept.models.base import Batch, Encoding, Progress, Shape, concept_loss
from recem.concept.models.cem import CEM
from recem.concept.models.mechanisms import Mechanisms
from recem.concept.settings import Settings
from recem.config.space import Value

_POLICY_WIDTHS = (128, 128, 64, 64)
_LIMIT_GROWTH = 1.005
_USED = -1e4


class IntCEM(CEM):
    defaults: ClassVar[dict[str, Value]] = {"train.clip": 100.0}

    membership: Tensor

    def __init__(self, shape: Shape, settings: Settings) -> None:
        super().__init__(shape, settings)
        membership = torch.from_numpy(shape.concepts.membership(settings.intervention.unit))
        self.register_buffer("membership", membership, persistent=False)
        widths = (len(shape.concepts) * (settings.model.embedding + 1), *_POLICY_WIDTHS, len(membership))
        layers = [(nn.BatchNorm1d(a), nn.Linear(a, b), nn.LeakyReLU()) for a, b in pairwise(widths)]
        self.policy = nn.Sequential(*[module for layer in layers for module in layer][:-1])
        self.mechanisms = Mechanisms(shape, settings.model.embedding, settings) if settings.model.mechanisms else None
        self.realigner: nn.Module | None = None
        """The realigner that the trainer attaches for ``realigner.fit_on=joint``."""

    @classmethod
    def uses(cls, settings: Settings) -> set[str]:
        added = {"model.mechanisms", "model.discount", "model.horizon", "loss.rollout", "intervention.unit"}
        return super().uses(settings) | added | (Mechanisms.uses(settings) if settings.model.mechanisms else set())

    def policy_scores(self, encoding: Encoding, values: Tensor, corrected: Tensor) -> Tensor:
        """Return (B, G) scores of how much each group is worth asking about."""
        return self.policy(torch.cat([encoding.mix(values).flatten(1).float(), corrected], dim=1)).float()

    def encoded_losses(
        self, features: Tensor, encoding: Encoding, batch: Batch, progress: Progress
    ) -> dict[str, Tensor]:
        randint, used, steps = self._draw_start(len(features), progress.step, features.device)
        policy_loss, used = self._rollout(encoding, batch, used, steps)
        before = self._correct(encoding, batch, randint)[0]
        after, corrected = self._correct(encoding, batch, used)
        late = self.settings.model.discount**steps / (1 + self.settings.model.discount**steps)
        concept = concept_loss(encoding.logits, batch, self.concept_weights)
        if self.realigner is not None:  # Eq. 3
            logits = self.realigner(torch.stack([encoding.probabilities, after], dim=1))[0].float()
            first = concept_loss(logits[:, 0], batch, self.concept_weights)
            last = concept_loss(logits[:, 1], batch, self.concept_weights * (1 - corrected))
            concept = (concept + (1 - late) * first + late * last) / 2
            after = torch.lerp(logits[:, 1].sigmoid(), after, corrected)
        task_before = self.task_loss(self.classify(encoding.mix(before)), batch.labels)
        task_after = self.task_loss(self.classify(encoding.mix(after)), batch.labels)
        losses = {"task": (1 - late) * task_before + late * task_after, "concept": concept, "rollout": policy_loss}
        if self.mechanisms is not None:
            losses |= self.mechanisms(features, encoding, batch, progress.beta, self.head, self.task_loss)
        return losses

    def _draw_start(self, samples: int, step: int, device: torch.device) -> tuple[Tensor, Tensor, int]:
        """Draw RandInt's groups (G,), each sample's groups before the rollout (B, G), and the rollout's length.

        They are drawn on the host, so that a GPU is never waited for. One group always stays free for the policy.
        """
        groups = len(self.membership)
        randint = torch.rand(groups) < self.settings.model.randint
        randint[torch.randint(groups, ())] &= ~randint.all()
        free = groups - int(randint.sum())
        limit = int(min(2 * _LIMIT_GROWTH ** min(step, 10_000), groups + 1))
        given = int(torch.randint(max(min(limit, free - 1), 1), ()))
        steps = 1 + int(torch.randint(min(limit - 1, self.settings.model.horizon, free - given), ()))
        picks = (torch.rand(samples, groups) - randint.float()).topk(given).indices
        used = randint.float().repeat(samples, 1).scatter(1, picks, 1.0)
        return randint.float().to(device, non_blocking=True), used.to(device, non_blocking=True), steps

    def _correct(self, encoding: Encoding, batch: Batch, used: Tensor) -> tuple[Tensor, Tensor]:
        corrected = (used @ self.membership).float() * batch.known
        return torch.lerp(encoding.probabilities, batch.concepts, corrected), corrected

    def _rollout(self, encoding: Encoding, batch: Batch, used: Tensor, steps: int) -> tuple[Tensor, Tensor]:
        """Return the policy's loss against the oracle, and the groups used by the end."""
        with torch.no_grad():  # the head is affine, so a group's gain in the true logit is the same at every step
            weights = self.head.weight[batch.labels].view(encoding.positive.shape)  # type: ignore[index]
            pulls = ((encoding.positive - encoding.negative) * weights).sum(-1)
            gains = ((batch.concepts - encoding.probabilities) * batch.known * pulls) @ self.membership.T
        losses = []
        for _ in range(steps):
            scores = self.policy_scores(encoding, *self._correct(encoding, batch, used)) + _USED * used
            losses.append(F.cross_entropy(scores, (gains + _USED * used).argmax(1)))
            gumbel = -torch.empty_like(scores).exponential_().log()
            used = used.scatter(1, (scores.detach() + gumbel).argmax(1, keepdim=True), 1.0)
        return torch.stack(losses).mean(), used
