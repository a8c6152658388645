"""The best bet among the confirmed configurations. Only validation decides it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from scipy import stats

from recem.analysis.confirmation.comparison import Confirmation
from recem.analysis.confirmation.cost import is_clearly_cheaper
from recem.analysis.confirmation.paired import Difference
from recem.analysis.metrics.measures import Measure
from recem.config.requirements import Requirement
from recem.store.history import Expectation

LIKELY = 0.8
_FALSE_ALARMS = 0.03
"""How often luck alone may carry a change that the search gave no reason to expect."""

Reason = Literal["better", "nothing better", "reference lacks score", "reference breaks requirement"]


@dataclass(frozen=True)
class Bet:
    """The estimate of a configuration's gain over the reference."""

    gain: float
    chance: float
    """The probability that the gain is worth a change."""


@dataclass(frozen=True)
class Breach:
    requirement: Requirement
    value: float
    """The metric's mean or, for a bound relative to the defaults, its mean difference from them. It may be NaN."""


@dataclass(frozen=True)
class Recommendation:
    label: str
    reason: Reason
    gaps: dict[str, Difference]
    """Each rival's difference from the reference, in the objective."""
    breaches: dict[str, list[Breach]]
    """The requirements that are missed, for each configuration that misses any."""
    passed_over: str | None = None
    """A finalist that scored better, but cannot be told apart from this plainer or cheaper one."""


def recommend(confirmation: Confirmation) -> Recommendation:
    objective = confirmation.measure(confirmation.store.study.objectives[0])
    reference = confirmation.reference
    gaps = confirmation.against_reference(objective.name)
    breaches = {label: list(_breaches(confirmation, label)) for label in confirmation.labels}
    breaches = {label: missed for label, missed in breaches.items() if missed}
    scores = _sound_scores(confirmation, objective)
    scores = {label: score for label, score in scores.items() if label not in breaches}
    reason: Reason
    if confirmation.reference_lacks_score:
        reason = "reference lacks score"
        floor = -math.inf if math.isnan(objective.stand_in) else objective.sign * objective.stand_in
        usable = {label: score for label, score in scores.items() if score > floor}
    elif reference in breaches and scores:
        reason = "reference breaks requirement"
        usable = scores
    else:
        compared = {label: gap for label, gap in gaps.items() if gap.seeds and label in scores}
        least = objective.criterion.worth_a_change(confirmation.of(reference)[objective.name].mean())
        expected = confirmation.round.expected
        bets = {
            label: _bet(
                objective.sign * gap.mean, *confirmation.seed_noise(label, reference, gap), expected.get(label), least
            )
            for label, gap in compared.items()
        }
        usable = {
            label: bet.gain
            for label, bet in bets.items()
            if _is_convincing(bet, gaps[label], expected.get(label), len(gaps), objective.sign)
        }
        reason = "better" if usable else "nothing better"
    if not usable:
        return Recommendation(reference, reason, gaps, breaches)
    leader = max(usable, key=usable.__getitem__)
    chosen = _simplest(confirmation, objective, leader, usable)
    return Recommendation(chosen, reason, gaps, breaches, passed_over=None if chosen == leader else leader)


def _is_convincing(bet: Bet, gap: Difference, expected: Expectation | None, rivals: int, sign: int) -> bool:
    """Return whether a gain is sure enough to recommend.

    A gain that the search expected need only be likely. Any other rests on these few seeds, and on the best of several
    rivals at that.
    """
    if not sign * gap.mean > 0:
        return False
    return gap.shown or bet.chance >= (LIKELY if _is_expected(expected) else 1 - _FALSE_ALARMS / rivals)


def _is_expected(expected: Expectation | None) -> bool:
    return expected is not None and expected.gain is not None and expected.gain > 0


def _simplest(confirmation: Confirmation, objective: Measure, leader: str, usable: dict[str, float]) -> str:
    """Return the finalist with the fewest changes among those that cannot be told apart from the leader.

    Between those with equally few, a clearly cheaper one is preferred.
    """
    finalists = [label for label in usable if label in confirmation.round.expected]
    if leader not in finalists:
        return leader
    alike = [label for label in finalists if label == leader or not _beats(confirmation, objective, leader, label)]
    changes = {label: len(confirmation.changed(label)) for label in alike}
    fewest = [label for label in alike if changes[label] == min(changes.values())]
    chosen, *others = sorted(fewest, key=lambda label: -usable[label])
    for label in others:
        if is_clearly_cheaper(confirmation.of(label), confirmation.of(chosen)):
            chosen = label
    return chosen


def _beats(confirmation: Confirmation, objective: Measure, leader: str, other: str) -> bool:
    """Return whether the leader can be told apart from another finalist.

    A lead that the search expected counts too. Against a clearly cheaper finalist, it must be the whole margin. A tried
    configuration that stands as a whole may have idle changes, so only a lead beyond doubt speaks for it.
    """
    ours, theirs = (confirmation.round.expected[label] for label in (leader, other))
    gap = confirmation.between(leader, other, objective.name)
    level = confirmation.of(leader)[objective.name].mean()
    least = objective.criterion.worth_a_change(level)
    margin = objective.criterion.margin_at(level)
    least_lead = margin if is_clearly_cheaper(confirmation.of(other), confirmation.of(leader)) else least
    lead = None
    if ours.gain and theirs.gain and ours.gain - theirs.gain > least_lead:
        lead = Expectation(origin=ours.origin, gain=ours.gain - theirs.gain, deviation=0)
    error, degrees = confirmation.seed_noise(leader, other, gap)
    bet = _bet(objective.sign * gap.mean, error, degrees, lead, least)
    stands_as_tried = ours.origin == "tried" and not _is_expected(ours)
    is_large = objective.sign * gap.mean > margin and not stands_as_tried
    return bet.chance >= (LIKELY if lead or is_large else 1 - _FALSE_ALARMS) or (is_large and not degrees)


def _sound_scores(confirmation: Confirmation, objective: Measure) -> dict[str, float]:
    """Return the mean score of each rival that always has one, and never diverged. Higher is better."""
    rows = confirmation.as_measured
    diverged = set(rows["label"][rows["status"] == "diverged"])
    scores = {label: confirmation.of(label)[objective.name] for label in confirmation.rivals if label not in diverged}
    return {
        label: objective.sign * values.mean()
        for label, values in scores.items()
        if len(values) and values.notna().all()
    }


def _bet(gain: float, error: float, degrees: int, expected: Expectation | None, least: float) -> Bet:
    """Estimate the true gain from the measured one and its error, and the chance that it is at least ``least``.

    The measured gain is weighed against what the search expected, if anything. Only the seeds' noise counts: whatever
    another sample would show, what is better on this one is the better bet.
    """
    spread = error
    distribution = stats.t(max(degrees, 1))  # only these few seeds speak for the noise
    if expected and expected.gain and expected.gain > 0:
        # The surrogate can be wrong, and the further the confirmation is from it, the less it counts.
        deviation = max(expected.deviation or 0, expected.gain / 2, abs(gain - expected.gain) / 2)
        error = error if degrees else deviation
        weight = deviation**2 / (deviation**2 + error**2)
        gain = expected.gain + weight * (gain - expected.gain)
        spread = math.sqrt(weight) * error
        distribution = stats.norm
    return Bet(gain, float(distribution.cdf((gain - least) / spread)) if spread else float(gain > least))


def _breaches(confirmation: Confirmation, label: str) -> Iterator[Breach]:
    """Yield the requirements that a configuration misses. One relative to defaults without a value is never missed."""
    rows = confirmation.of(label)
    reference = confirmation.of(confirmation.reference)
    for requirement in confirmation.store.study.requirements:
        name = requirement.metric
        if name not in rows:
            yield Breach(requirement, math.nan)
        elif not requirement.relative or reference[name].notna().any():
            values = (rows[name] - reference[name]).dropna() if requirement.relative else rows[name]
            if not requirement.slack(values.mean(), 0) >= 0:
                yield Breach(requirement, float(values.mean()))
