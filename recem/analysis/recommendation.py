"""The best bet among the confirmed configurations. Only validation decides it."""

import math
from dataclasses import dataclass, field
from typing import Literal

from scipy import stats

from recem.analysis.confirmation import Confirmation
from recem.analysis.measures import Measure
from recem.analysis.paired import Difference
from recem.config.requirements import Requirement
from recem.store.manifest import Expectation

LIKELY = 0.8
_WORTH_A_CHANGE = 0.1
"""The least gain, as a share of the margin."""

Reason = Literal["better", "nothing better", "reference lacks score", "reference breaks requirement"]


@dataclass(frozen=True)
class Bet:
    """On a configuration's gain over the reference."""

    gain: float
    chance: float
    """That the gain is worth a change."""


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
    """In the objective, of each rival from the reference."""
    bets: dict[str, Bet] = field(default_factory=dict)
    breaches: dict[str, list[Breach]] = field(default_factory=dict)
    """Of the configurations that have any."""


def recommend(confirmation: Confirmation) -> Recommendation:
    objective = confirmation.measure(confirmation.store.study.objectives[0])
    reference = confirmation.reference
    gaps = confirmation.against_reference(objective.name)
    breaches = {label: found for label in confirmation.labels if (found := _breaches(confirmation, label))}
    scores = _sound_scores(confirmation, objective)
    scores = {label: score for label, score in scores.items() if label not in breaches}
    if confirmation.reference_lacks_score:
        floor = -math.inf if math.isnan(objective.stand_in) else objective.sign * objective.stand_in
        best = max((label for label in scores if scores[label] > floor), key=scores.__getitem__, default=reference)
        return Recommendation(best, "reference lacks score", gaps, breaches=breaches)
    if reference in breaches and scores:
        best = max(scores, key=scores.__getitem__)
        return Recommendation(best, "reference breaks requirement", gaps, breaches=breaches)

    compared = {label: gap for label, gap in gaps.items() if gap.seeds}
    vague = math.sqrt(sum(gap.mean**2 + gap.error**2 for gap in compared.values()) / max(len(compared), 1))
    expected = confirmation.round.expected
    bets = {label: _bet(gap, expected.get(label), vague, objective) for label, gap in compared.items()}
    ahead = [label for label in scores if label in bets and objective.sign * gaps[label].mean > 0]
    likely = [label for label in ahead if gaps[label].shown or bets[label].chance >= LIKELY]
    best = max(likely, key=lambda label: bets[label].gain, default=reference)
    return Recommendation(best, "better" if likely else "nothing better", gaps, bets, breaches)


def _sound_scores(confirmation: Confirmation, objective: Measure) -> dict[str, float]:
    """Of the rivals that always have a score, and never diverged. Higher is better."""
    rows = confirmation.as_measured
    diverged = set(rows["label"][rows["status"] == "diverged"])
    scores = {label: confirmation.of(label)[objective.name] for label in confirmation.rivals if label not in diverged}
    return {label: objective.sign * own.mean() for label, own in scores.items() if len(own) and own.notna().all()}


def _bet(gap: Difference, expected: Expectation | None, vague: float, objective: Measure) -> Bet:
    """Weighs the confirmed gain against what the search expected, or else against no gain, give or take ``vague``."""
    seen = objective.sign * gap.mean
    prior = 0.0
    deviation = vague
    error = gap.error
    distribution = stats.t(max(gap.seeds - 1, 1))  # only these few seeds speak for the noise
    if expected and expected.gain is not None and expected.deviation is not None:
        prior = expected.gain
        distribution = stats.norm
        # The surrogate can be wrong, and the further the confirmation is from it, the less it counts.
        deviation = max(expected.deviation, abs(prior) / 2, abs(seen - prior) / 2)
        if gap.seeds == 1:
            error = deviation
    if math.isnan(error):
        return Bet(seen, math.nan)
    weight = deviation**2 / (deviation**2 + error**2) if error else 1.0
    gain = prior + weight * (seen - prior)
    least = 0.0 if objective.relative else _WORTH_A_CHANGE * objective.margin
    spread = math.sqrt(weight) * error
    return Bet(gain, float(distribution.cdf((gain - least) / spread)) if spread else float(gain > least))


def _breaches(confirmation: Confirmation, label: str) -> list[Breach]:
    """A bound relative to defaults that have no value holds nothing back."""
    found = []
    rows = confirmation.of(label)
    reference = confirmation.of(confirmation.reference)
    for requirement in confirmation.store.study.requirements:
        name = requirement.metric
        if name not in rows:
            found.append(Breach(requirement, math.nan))
        elif not requirement.relative or reference[name].notna().any():
            values = (rows[name] - reference[name]).dropna() if requirement.relative else rows[name]
            if not requirement.slack(values.mean(), 0) >= 0:
                found.append(Breach(requirement, float(values.mean())))
    return found
