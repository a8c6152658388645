"""Intervention curves: a value after each of 0 to T corrections."""

import numpy as np
import torch
from torch import Tensor

_LEAST_CHANCE = 1e-7


def area(curve: np.ndarray) -> np.ndarray:
    """Return the trapezoid area along the last axis, with unit steps: the papers' AUC."""
    return np.asarray(np.trapezoid(curve, axis=-1))


def mean_height(curve: np.ndarray) -> np.ndarray:
    return area(curve) / (curve.shape[-1] - 1)


def corrections_needed(accuracy: np.ndarray, target: float) -> float:
    """Return the first step at which the accuracy reaches the target, or NaN if it never does."""
    reached = np.flatnonzero(accuracy >= target - 1e-9)
    return float(reached[0]) if reached.size else np.nan


def predicted_classes(logits: Tensor, labels: Tensor) -> Tensor:
    """Return the (B, S) classes from (B, S, M) logits, which it overwrites. A tie goes against the true class."""
    true = labels.view(-1, 1, 1).expand(-1, logits.shape[1], 1)
    true_logits = logits.gather(2, true)
    others = logits.scatter_(2, true, -torch.inf)
    if others.is_cuda:
        rival = others.argmax(2, keepdim=True)
    else:  # NumPy's is several times as fast
        rival = torch.from_numpy(others.float().numpy().argmax(2, keepdims=True))
    return torch.where(true_logits > others.gather(2, rival), true, rival).squeeze(2)


def concept_losses(values: Tensor, concepts: Tensor, known: Tensor, weights: Tensor, soft: bool = False) -> Tensor:
    """Return each state's cross-entropy summed over labelled concepts, unweighted and weighted: (B, S, 2).

    A right correction adds exactly 0, since a ``soft`` label's own entropy is taken off. A confident mistake adds at
    most 16.
    """
    counted = torch.stack([known, known * weights], dim=-1)
    if soft:
        truth = concepts[:, None]
        return (_kl_term(truth, values) + _kl_term(1 - truth, 1 - values)).clamp_(min=0) @ counted
    chance = (values + (concepts - 1)[:, None]).abs_().clamp_(min=_LEAST_CHANCE)
    return -(chance.log_() @ counted)


def _kl_term(truth: Tensor, chance: Tensor) -> Tensor:
    """Return one outcome's term of the Kullback-Leibler divergence."""
    return truth * (truth.clamp(min=_LEAST_CHANCE) / chance.clamp(min=_LEAST_CHANCE)).log()
