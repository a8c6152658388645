"""RECEM's three losses (Eq. 7-17), which any model with an ``Encoding`` can add to its own."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from recem.concept.models.base import Batch, Encoding, Shape
from recem.concept.settings import Settings

Head = Callable[[Tensor], Tensor]
"""A function from (B, Kd) embeddings to (B, M) class logits."""
TaskLoss = Callable[[Tensor, Tensor], Tensor]
"""A loss of class logits and labels."""


class _Reversal(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, factor: float) -> Tensor:
        ctx.factor = factor
        return values.view_as(values)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return -ctx.factor * gradient, None


class _Gram(torch.autograd.Function):
    """The Gram matrix ``x @ x.T``, whose gradient takes one product where autograd would take two."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor) -> Tensor:
        ctx.save_for_backward(rows)
        return rows @ rows.T

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return (gradient + gradient.T) @ ctx.saved_tensors[0]


def _gaussian_kernel(rows: Tensor) -> Tensor:
    """Return exp(-D² / median D²), with the (lower) median taken over distinct pairs and held constant."""
    gram = _Gram.apply(rows)
    squares = gram.diagonal()
    distances = (squares[:, None] + squares - 2 * gram).clamp(min=0)
    above = torch.triu_indices(len(rows), len(rows), 1, device=rows.device)
    return torch.exp(-distances / distances.detach()[above[0], above[1]].median().clamp(min=1e-6))


def hsic(first: Tensor, second: Tensor) -> Tensor:
    """Return trace(KHLH) / (B - 1)² for two (B, n) samples, in fp32: bf16 loses the distances to cancellation."""
    with torch.autocast(first.device.type, enabled=False):
        first_kernel = _gaussian_kernel(first.float())
        second_kernel = _gaussian_kernel(second.float())
        centred = first_kernel - first_kernel.mean(0) - first_kernel.mean(1, keepdim=True) + first_kernel.mean()
        return (centred * second_kernel).sum() / (len(first) - 1) ** 2


def align(encoding: Encoding, concepts: Tensor, beta: float | Tensor) -> Tensor:
    """Return (B, K, d) embeddings in which each active concept moves towards its mean over the batch (Eq. 14-15).

    A soft concept is active above 0.5, and then counts by its score.
    """
    active = concepts > 0.5
    weights = (concepts * active).unsqueeze(-1).to(encoding.positive.dtype)
    means = (weights * encoding.positive).sum(0) / weights.sum(0).clamp(min=0.5)
    mixed = encoding.mix(torch.where(active, concepts, encoding.probabilities))
    return torch.lerp(mixed, means.to(mixed.dtype), beta * weights)  # CUDA's autocast makes a sum fp32


def _reversed_loss(adversary: Head, irrelevant: Tensor, loss: Callable[[Tensor], Tensor], factor: float) -> Tensor:
    """Return Eq. 10 as written: the adversary lowers its cross-entropy, and z (B, Kd) raises it.

    Cross-entropy has no upper bound, so z can win by growing without limit, and still give the class away.
    """
    return loss(adversary(_Reversal.apply(irrelevant, factor)))


def _bounded_loss(adversary: Head, irrelevant: Tensor, loss: Callable[[Tensor], Tensor], factor: float) -> Tensor:
    """Return a loss by which the adversary lowers its cross-entropy, and z (B, Kd) moves its guess towards uniform.

    The value is the adversary's cross-entropy, as in Eq. 11. The two uniform losses are equal, and so are their
    gradients into the adversary, so their difference adds nothing but the gradient into z.
    """
    guess = adversary(irrelevant.detach())
    push = _uniform_loss(adversary(irrelevant)) - _uniform_loss(guess)
    return loss(guess) + factor * push


def _uniform_loss(logits: Tensor) -> Tensor:
    """Return the cross-entropy against equal chances for every class. It is least, log M, at a uniform guess."""
    return -logits.float().log_softmax(-1).mean()


class Mechanisms(nn.Module):
    """The networks behind RECEM's mixup, disentanglement and reconstruction losses.

    A branch whose weight is 0 is not built: DeepSpeed would step its parameters, and torch would not.
    """

    def __init__(self, shape: Shape, entries: int, settings: Settings) -> None:
        super().__init__()
        self.options = settings.model
        self.weights = settings.loss
        width = len(shape.concepts) * entries
        if self.weights.disentangle or self.weights.reconstruct:
            self.disentangler = nn.Linear(shape.features, width)
        if self.weights.disentangle and self.options.adversary == "own":
            self.adversary = nn.Linear(width, shape.classes)
        if self.weights.reconstruct:
            self.decoder = nn.Linear(2 * width, shape.features)

    @staticmethod
    def uses(settings: Settings) -> set[str]:
        names = {"loss.mixup", "loss.disentangle", "loss.reconstruct"}
        if settings.loss.mixup or settings.loss.disentangle:
            names |= {"beta.max", "beta.schedule"}
            names |= {"beta.warmup"} if settings.beta.schedule != "constant" else set()
        if settings.loss.disentangle:
            names |= {"model.adversary", "model.adversary_loss", "model.reversal"}
        return names | ({"model.reconstruction"} if settings.loss.reconstruct else set())

    def forward(
        self,
        features: Tensor,
        encoding: Encoding,
        batch: Batch,
        beta: float | Tensor,
        head: Head,
        task_loss: TaskLoss = F.cross_entropy,
    ) -> dict[str, Tensor]:
        losses = {}
        if self.weights.mixup:  # Eq. 17
            aligned = align(encoding, batch.concepts, beta)
            losses["mixup"] = task_loss(head(aligned.flatten(1)), batch.labels)
        if not (self.weights.disentangle or self.weights.reconstruct):
            return losses
        irrelevant = self.disentangler(features)  # Eq. 7
        truth = torch.lerp(encoding.probabilities.detach(), batch.concepts, batch.known)
        true_embeddings = encoding.mix(truth).flatten(1)  # Eq. 8-9
        if self.weights.disentangle:  # Eq. 10-11
            adversary = self.adversary if self.options.adversary == "own" else head
            adversarial_loss = _bounded_loss if self.options.adversary_loss == "bounded" else _reversed_loss
            adversarial = adversarial_loss(
                adversary, irrelevant, lambda logits: task_loss(logits, batch.labels), self.options.reversal
            )
            losses["disentangle"] = adversarial + beta * hsic(irrelevant, true_embeddings)
        if self.weights.reconstruct:  # Eq. 12-13; a target with gradients would let the backbone shrink to 0
            rebuilt = self.decoder(torch.cat([true_embeddings, irrelevant], dim=1))
            error = F.l1_loss(rebuilt.float(), features.detach().float())
            losses["reconstruct"] = error * features.shape[1] if self.options.reconstruction == "sum" else error
        return losses
