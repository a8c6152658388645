"""Intervention curves of a trained model, sample by sample."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from recem.config.settings import Intervention
from recem.interventions.policies import POLICIES, Case
from recem.interventions.realigners import Realigner
from recem.interventions.rollout import rollout
from recem.metrics.curves import concept_losses, is_right
from recem.models.base import Batch
from recem.training.realigner_stage import Samples

_WORST = 10


class Curve(NamedTuple):
    """Per sample, after each of 0 to T corrections: (N, T + 1)."""

    right: np.ndarray
    loss: np.ndarray
    weighted_loss: np.ndarray
    worst_error: np.ndarray
    """Mean error of the ten concepts that the base model got most wrong (realignment Fig. 9)."""


def trace(
    case: Case, truth: Batch, weights: Tensor, options: Intervention, realigner: Realigner | None
) -> list[Tensor]:
    """The parts of a ``Curve`` for one chunk of samples."""
    policy = POLICIES[options.policy]
    updated = options.updated and not (policy.random and policy.independent)  # one order serves as well as new draws
    _, values, corrected, _ = rollout(case, policy, realigner, updated)
    right = is_right(case.predict(values, corrected), truth.labels)
    losses = concept_losses(values, truth.concepts, truth.known, weights)
    return [right, *losses.unbind(-1), _worst_error(case.probabilities, values, truth)]


def _worst_error(probabilities: Tensor, values: Tensor, truth: Batch) -> Tensor:
    errors = (probabilities - truth.concepts).abs() * truth.known
    worst = errors.topk(min(_WORST, errors.shape[1])).indices[:, None]  # (B, 1, 10)
    gaps = values.gather(2, worst.expand(-1, values.shape[1], -1)) - truth.concepts[:, None].gather(2, worst)
    return (gaps.abs() * truth.known[:, None].gather(2, worst)).mean(-1)


def curves_of(samples: Samples, realigner: Realigner | None, weights: Tensor) -> tuple[dict[bool, Curve], np.ndarray]:
    """The curves by whether they are realigned, and who is right once every concept is rightly corrected."""
    options = samples.model.settings.intervention
    size = samples.at_once(samples.model.shape.classes)
    # Drawn first, so that neither the expert's mistakes nor a random order depend on the realigner.
    order_seed = int(torch.randint(2**31, ()))
    mistakes = torch.rand(samples.probabilities.shape, device=weights.device) < options.error
    networks = {False: None} if realigner is None else {False: None, True: realigner}
    chunks: dict[bool, list[list[Tensor]]] = {realigned: [] for realigned in networks}
    fully_corrected = []
    for start in range(0, len(samples.features), size):
        rows = slice(start, start + size)
        case = samples.case(rows)
        truth = case.answers
        case.answers = truth._replace(concepts=(truth.concepts - mistakes[rows] * truth.known).abs())
        for realigned, network in networks.items():
            torch.manual_seed(order_seed + start)
            chunks[realigned].append(trace(case, truth, weights, options, network))
        values = torch.lerp(case.probabilities, truth.concepts, truth.known)
        fully_corrected.append(is_right(case.predict(values[:, None], truth.known[:, None]), truth.labels)[:, 0])
    curves = {realigned: Curve(*map(_joined, zip(*parts, strict=True))) for realigned, parts in chunks.items()}
    return curves, _joined(fully_corrected)


def _joined(parts: Sequence[Tensor]) -> np.ndarray:
    return torch.cat(list(parts)).double().cpu().numpy()
