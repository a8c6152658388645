"""Intervention curves: a value after each of 0 to T corrections."""

import numpy as np
import torch
from torch import Tensor

_LEAST_CHANCE = 1e-7


def area(curve: np.ndarray) -> np.ndarray:
    """The trapezoid area along the last axis, with unit steps: the papers' AUC."""
    return np.asarray(np.trapezoid(curve, axis=-1))


def mean_height(curve: np.ndarray) -> np.ndarray:
    return area(curve) / (curve.shape[-1] - 1)


def corrections_needed(accuracy: np.ndarray, target: float) -> float:
    """The first step at which the accuracy reaches the target; NaN if it never does."""
    reached = np.flatnonzero(accuracy >= target - 1e-9)
    return float(reached[0]) if reached.size else np.nan


def is_right(logits: Tensor, labels: Tensor) -> Tensor:
    """(B, S) from (B, S, M) logits, which it overwrites. A tie is wrong. Far faster than ``argmax`` on a CPU."""
    true = labels.view(-1, 1, 1).expand(-1, logits.shape[1], 1)
    return logits.gather(2, true).squeeze(2) > logits.scatter_(2, true, -torch.inf).amax(2)


def concept_losses(values: Tensor, concepts: Tensor, known: Tensor, weights: Tensor) -> Tensor:
    """(B, S, 2): each state's cross-entropy summed over labelled concepts, unweighted and weighted.

    A right correction adds exactly 0. A confident mistake adds at most 16.
    """
    chance = (values + (concepts - 1)[:, None]).abs_().clamp_(min=_LEAST_CHANCE)
    return -(chance.log_() @ torch.stack([known, known * weights], dim=-1))
