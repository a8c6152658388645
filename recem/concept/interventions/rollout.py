"""Correcting one group after another (the realignment paper's Algorithms 1 and 2)."""

from typing import NamedTuple

import torch
from torch import Tensor

from recem.concept.interventions.policies import Case, Policy, PolicyState
from recem.concept.interventions.realigners import Memory, Realigner, fixed_forward, realigned


class Trajectory(NamedTuple):
    """The T + 1 states that T steps give, the uncorrected one first."""

    inputs: Tensor
    """The (B, T + 1, K) concepts that the realigner was given."""
    values: Tensor
    """The (B, T + 1, K) concepts after realignment."""
    corrected: Tensor
    """A (B, T + 1, K) mask, 1 where a concept has been corrected."""
    order: Tensor
    """The (B, n) corrected groups, in the order of their choice."""


@torch.no_grad()
def rollout(
    case: Case,
    policy: Policy,
    realigner: Realigner | None = None,
    updated: bool = True,
    steps: int | None = None,
    most_steps: int | None = None,
    memories: list[Memory] | None = None,
) -> Trajectory:
    """Correct every group, or the first ``steps``. Unlabelled concepts are never corrected.

    If they are more than ``most_steps``, each step corrects an equal share of them: those that score highest.
    The realigner's memory after each state is appended to ``memories``.
    """
    probabilities = case.probabilities
    answers = case.answers
    groups = len(case.membership) if steps is None else steps
    steps = min(groups, most_steps or groups)
    state = PolicyState(case, probabilities, torch.zeros_like(probabilities), probabilities, realigner)
    # A group with nothing to correct waits until last; a used one is out for good.
    penalty = torch.where(case.sizes < 0.5, -1e30, 0.0)
    if realigner is None and steps == groups and (not updated or policy.independent):
        ranking = (policy(state) + penalty).argsort(descending=True, stable=True)
        return _in_one_order(case, ranking[:, :steps])
    inputs, values, corrected = (probabilities.new_empty(steps + 1, *probabilities.shape) for _ in range(3))
    order = torch.empty(groups, len(probabilities), dtype=torch.long, device=probabilities.device)
    corrected[0] = state.corrected
    realign = None if realigner is None else fixed_forward(realigner)
    for step in range(steps + 1):
        torch.lerp(state.start, answers.concepts, corrected[step], out=inputs[step])
        if realigner is None or realign is None:
            values[step] = inputs[step]
        else:
            logits, state.memory = realign(inputs[step].unsqueeze(1), state.memory)
            if memories is not None:
                memories.append(state.memory)
            values[step] = realigned(realigner, logits[:, 0], inputs[step], corrected[step])
        if step == steps:
            break
        if step > 0:  # the first choice, and the first input, are the base model's
            state.values = values[step]
            state.corrected = corrected[step]
            state.start = values[step] if realigner is not None and realigner.feeds_back else probabilities
        if updated or step == 0:
            scores = policy(state)
        chosen = order[step * groups // steps : (step + 1) * groups // steps].T
        chosen.copy_(_highest(scores + penalty, chosen.shape[1]))
        penalty.scatter_(1, chosen, -torch.inf)
        torch.addcmul(corrected[step], _members(case, chosen), answers.known, out=corrected[step + 1])
    return Trajectory(inputs.transpose(0, 1), values.transpose(0, 1), corrected.transpose(0, 1), order.T)


def _highest(scores: Tensor, count: int) -> Tensor:
    """Return the (B, count) best groups. For a single one ``argmax`` is faster, and it gives a tie to the first."""
    return scores.argmax(1, keepdim=True) if count == 1 else scores.topk(count).indices


def _members(case: Case, groups: Tensor) -> Tensor:
    """Return a (B, K) mask, 1 where a concept belongs to one of the (B, n) groups."""
    if groups.shape[1] == 1:
        return case.membership.index_select(0, groups[:, 0])
    return torch.zeros_like(case.sizes).scatter_(1, groups, 1.0)[:, case.group_of_concept]


def _in_one_order(case: Case, order: Tensor) -> Trajectory:
    """Compute every state at once, where no correction can change what is chosen after it."""
    steps = torch.arange(order.shape[1] + 1, device=order.device, dtype=torch.float32)
    turns = torch.full_like(case.sizes, len(steps)).scatter_(1, order, steps[:-1].expand_as(order))
    due = torch.where(case.answers.known > 0, turns[:, case.group_of_concept], len(steps))
    corrected = (steps[:, None] - due[:, None]).clamp_(0, 1)
    values = torch.lerp(case.probabilities[:, None], case.answers.concepts[:, None], corrected)
    return Trajectory(values, values, corrected, order)
