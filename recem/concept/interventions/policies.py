"""Which group to correct next. A policy scores the groups, and the highest that is still free is taken."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor

from recem.concept.interventions.realigners import Memory, Realigner, realigned
from recem.concept.models.base import Batch, ConceptModel, Encoding, Predictor
from recem.concept.registry import Registry
from recem.concept.settings import Settings, check_own_settings
from recem.config.space import Values


@dataclass
class Case:
    """Samples as the base model sees them, and the answers that an expert would give."""

    probabilities: Tensor
    answers: Batch
    membership: Tensor
    model: ConceptModel
    encode: Callable[[], Encoding]
    """Computes the samples' encoding. Only a policy that needs embeddings calls it."""

    @cached_property
    def encoding(self) -> Encoding:
        return self.encode()

    @cached_property
    def sizes(self) -> Tensor:
        """The (B, G) counts of labelled concepts in each group, plus a sliver so that they can divide."""
        return self.answers.known @ self.membership.T + 1e-9

    @cached_property
    def group_of_concept(self) -> Tensor:
        """The (K,) index of each concept's group."""
        return self.membership.argmax(0)

    @cached_property
    def predict(self) -> Predictor:
        return self.model.predictor(self.encoding)


@dataclass
class PolicyState:
    """What a policy sees of B samples, with K concepts in G groups. recem makes it.

    Attributes:
        values: (B, K), the concepts as they now stand, after realignment.
        corrected: (B, K), 1 where a concept has been corrected.

    Example:
        >>> def doubt_per_group(state):
        ...     return (state.values * (1 - state.values)) @ state.membership.T
    """

    case: Case
    values: Tensor
    corrected: Tensor
    start: Tensor
    """The (B, K) values that the next correction is written into before they are realigned."""
    realigner: Realigner | None = None
    memory: Memory = ()

    @property
    def membership(self) -> Tensor:
        """A (G, K) mask, 1 where the concept belongs to the group."""
        return self.case.membership

    @property
    def known(self) -> Tensor:
        """A (B, K) mask, 1 where the expert can answer."""
        return self.case.answers.known

    @property
    def settings(self) -> Settings:
        return self.case.model.settings

    def predict(self, values: Tensor, corrected: Tensor) -> Tensor:
        """Return the class logits (B, S, M) for S other states of each sample, both given as (B, S, K)."""
        return self.case.predict(values, corrected)


Scores = Callable[[PolicyState], Tensor]


@dataclass(frozen=True)
class Policy:
    """A registered scoring function. ``register_policy`` explains the fields."""

    definition: Scores
    defaults: Values = field(default_factory=dict)
    independent: bool = False
    random: bool = False
    needs_answers: bool = False
    needs_method: str = ""

    def __call__(self, state: PolicyState) -> Tensor:
        scores = self.definition(state)
        expected = (len(state.values), len(state.membership))
        if not isinstance(scores, Tensor) or scores.shape != expected:
            received = tuple(scores.shape) if isinstance(scores, Tensor) else type(scores).__name__
            raise TypeError(f"a policy must return a tensor of (samples, groups), here {expected}; got {received}")
        return scores.float().nan_to_num()


POLICIES: Registry[Policy] = Registry("policy", reserved=["same"])


def register_policy(
    name: str,
    *,
    defaults: Values | None = None,
    independent: bool = False,
    random: bool = False,
    needs_answers: bool = False,
    needs_method: str = "",
) -> Callable[[Scores], Scores]:
    """Make ``intervention.policy=name`` call the decorated function, which gives a ``PolicyState`` (B, G) scores.

    Args:
        name: Its name in settings.
        defaults: Its own settings, named ``custom.*``, which it reads from ``state.settings.custom``.
        independent: Whether a group's score depends on that group alone. Without a realigner, one call is then enough.
        random: Whether it ignores the concepts' values. An exported model then suggests by ``ucp``.
        needs_answers: Whether it looks at the truth. An exported model then suggests by ``ucp`` too.
        needs_method: A method that the model must have.

    Example:
        >>> @register_policy("variance", independent=True)
        ... def variance(state):
        ...     return (state.values * (1 - state.values) * state.known) @ state.membership.T
    """
    POLICIES.check_name(name)
    check_own_settings(f"The policy {name!r}", defaults or {})

    def register(scores: Scores) -> Scores:
        policy = Policy(
            scores,
            defaults=defaults or {},
            independent=independent,
            random=random,
            needs_answers=needs_answers,
            needs_method=needs_method,
        )
        POLICIES.add(name, policy)
        return scores

    return register


def ucp(state: PolicyState) -> Tensor:
    """Score a group by the mean of 1 / |κ - 0.5| over its labelled concepts, so its least certain member dominates."""
    uncertainty = state.known / (state.values - 0.5).abs().add_(1e-8)
    return uncertainty @ state.membership.T / state.case.sizes


def at_random(state: PolicyState) -> Tensor:
    """Score the groups uniformly at random, whatever their sizes."""
    return torch.rand(len(state.values), len(state.case.membership), device=state.values.device)


def learned(state: PolicyState) -> Tensor:
    """Score the groups by IntCEM's own policy."""
    return state.case.model.policy_scores(state.case.encoding, state.values, state.corrected)  # type: ignore[operator]


def expected_change(state: PolicyState) -> Tensor:
    """Score a group by the sum over its concepts of the prediction's expected KL divergence if one were revealed."""
    case = state.case
    values = state.values[:, None]
    corrected = state.corrected[:, None]
    before = case.predict(values, corrected).log_softmax(-1)
    change = torch.zeros_like(state.values)
    for rows in torch.arange(values.shape[-1], device=values.device).split(128):
        revealed = torch.eye(values.shape[-1], device=values.device)[rows]
        for value, chance in ((0.0, 1 - state.values), (1.0, state.values)):
            after = case.predict(values + revealed * (value - values), corrected.maximum(revealed)).log_softmax(-1)
            change[:, rows] += chance[:, rows] * (after.exp() * (after - before)).sum(-1)
    return (change * case.answers.known) @ case.membership.T


def oracle(state: PolicyState) -> Tensor:
    """Score a group by the true class's log-probability after its correction and realignment. Greedy: one step."""
    case = state.case
    groups = len(case.membership)
    corrected = state.corrected[:, None].maximum(case.membership * case.answers.known[:, None])
    values = torch.lerp(state.start[:, None], case.answers.concepts[:, None], corrected)
    if state.realigner is not None:
        memory = tuple(part.repeat_interleave(groups, dim=1) for part in state.memory)
        logits, _ = state.realigner(values.flatten(0, 1)[:, None], memory)
        values = realigned(state.realigner, logits.view_as(values), values, corrected)
    log_odds = case.predict(values, corrected).log_softmax(-1)
    return log_odds.gather(2, case.answers.labels.view(-1, 1, 1).expand(-1, groups, 1)).squeeze(2)


POLICIES.built_in = {
    "ucp": Policy(ucp, independent=True),
    "random": Policy(at_random, independent=True, random=True),
    "learned": Policy(learned, needs_method="policy_scores"),
    "expected_change": Policy(expected_change),
    "oracle": Policy(oracle, needs_answers=True),
}
