"""Which group to correct next. Every policy maps a ``State`` to (B, G) scores; the highest free one is taken."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from recem.interventions.realigners import Memory, Realigner
from recem.models.base import Batch, ConceptModel, Encoding, Predictor


@dataclass
class Case:
    """Samples as the base model sees them, and the answers that an expert would give."""

    probabilities: Tensor
    answers: Batch
    membership: Tensor
    model: ConceptModel
    encode: Callable[[], Encoding]
    """Called only by a policy that needs embeddings."""

    @cached_property
    def encoding(self) -> Encoding:
        return self.encode()

    @cached_property
    def sizes(self) -> Tensor:
        """(B, G): labelled concepts in each group, and a sliver more so that it can divide."""
        return self.answers.known @ self.membership.T + 1e-9

    @cached_property
    def predict(self) -> Predictor:
        return self.model.predictor(self.encoding)


@dataclass
class State:
    case: Case
    values: Tensor
    """(B, K): the concepts as they now stand."""
    corrected: Tensor
    start: Tensor
    """(B, K): what the next correction is written into before it is realigned."""
    realigner: Realigner | None = None
    memory: Memory = ()


Policy = Callable[[State], Tensor]


def ucp(state: State) -> Tensor:
    """The mean of 1 / |κ - 0.5| over a group's labelled concepts, so its least certain member dominates."""
    known, membership = state.case.answers.known, state.case.membership
    return (known / (state.values - 0.5).abs().add_(1e-8)) @ membership.T / state.case.sizes


def random(state: State) -> Tensor:
    """Uniform over groups, whatever their sizes."""
    return torch.rand(len(state.values), len(state.case.membership), device=state.values.device)


def learned(state: State) -> Tensor:
    """IntCEM's own policy."""
    return state.case.model.policy_scores(state.case.encoding, state.values, state.corrected)  # type: ignore[operator]


def expected_change(state: State) -> Tensor:
    """The expected KL divergence of the class prediction if a concept were revealed, summed over the group."""
    case, values, corrected = state.case, state.values[:, None], state.corrected[:, None]
    now = case.predict(values, corrected).log_softmax(-1)
    change = torch.zeros_like(state.values)
    for rows in torch.arange(values.shape[-1], device=values.device).split(128):
        revealed = torch.eye(values.shape[-1], device=values.device)[rows]
        for value, chance in ((0.0, 1 - state.values), (1.0, state.values)):
            then = case.predict(values + revealed * (value - values), corrected.maximum(revealed)).log_softmax(-1)
            change[:, rows] += chance[:, rows] * (then.exp() * (then - now)).sum(-1)
    return (change * case.answers.known) @ case.membership.T


def oracle(state: State) -> Tensor:
    """The true class's log-probability after each group's correction and its realignment. Greedy: one step."""
    case, groups = state.case, len(state.case.membership)
    corrected = state.corrected[:, None].maximum(case.membership * case.answers.known[:, None])
    values = torch.lerp(state.start[:, None], case.answers.concepts[:, None], corrected)
    if state.realigner is not None:
        memory = tuple(part.repeat_interleave(groups, dim=1) for part in state.memory)
        logits, _ = state.realigner(values.flatten(0, 1)[:, None], memory)
        values = torch.lerp(logits.float().sigmoid().view_as(values), values, corrected)
    log_odds = case.predict(values, corrected).log_softmax(-1)
    return log_odds.gather(2, case.answers.labels.view(-1, 1, 1).expand(-1, groups, 1)).squeeze(2)


POLICIES: dict[str, Policy] = {p.__name__: p for p in (ucp, random, learned, expected_change, oracle)}
UNCHANGING = (ucp, random)
"""Without a realigner, correcting one group does not change how these rank the others."""
