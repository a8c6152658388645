"""What is recommended, how sure its gain is, where that gain comes from, and what it costs."""

import math

from recem.analysis.attribution import Change
from recem.analysis.findings import Findings
from recem.analysis.recommendation import Breach, Recommendation
from recem.config.metrics import on_test
from recem.config.study import DEFAULTS_LABEL
from recem.errors import counted, listed
from recem.report.wording import Scale, value_text

ORIGINS = {
    "optimum": "the surrogate's optimum",
    "smallest change": "the smallest change to the defaults that should get most of the gain",
    "tried": "among the best that the search tried",
}
_LEAST_SHARE = 0.05


def verdict(findings: Findings, found: Recommendation) -> str:
    """The recommendation, and apart from it, how sure its gain is."""
    assert findings.confirmation is not None
    reference = findings.confirmation.reference
    base = "the defaults" if reference == DEFAULTS_LABEL else f"{reference} (the reference)"
    if problem := findings.confirmation.reference_lacks_score:
        reason = f"{findings.objective.name} is undefined" if problem == "undefined" else f"training {problem}"
        if found.label == reference:
            return f"Nothing can be recommended over {base}, although {reason} on every seed there."
        return f"Recommended: {found.label}, since {reason} with {base}."
    if found.label == reference:
        return f"Recommended: {base}. {_why_not(findings, found)}"

    scale = Scale(findings.objective)
    gap = found.gaps[found.label]
    text = f"Recommended: {found.label}"
    if found.reason == "reference breaks requirement":
        text += f", the best that meets the requirements, which {base} cannot"
    text += f". Against {base}, {scale.name} changes by {scale.interval(gap)}{' points' if scale.points else ''}"
    text += f" on {counted(gap.seeds, 'fresh seed')}"
    if (test := findings.confirmation.between(found.label, reference, on_test(scale.name))).seeds:
        text += f", and on the test split by {scale.interval(test)}"
    text += " (95% intervals)."
    if found.reason != "better":
        return text
    sureness = "The gain is shown on validation." if gap.shown else "It is the best bet, but its gain is not shown."
    return f"{text} {sureness}"


def _why_not(findings: Findings, found: Recommendation) -> str:
    scale = Scale(findings.objective)
    gaps = {label: gap for label, gap in found.gaps.items() if gap.seeds}
    allowed = [label for label in gaps if label not in found.breaches]
    if not gaps:
        return "No other configuration has results to set against that."
    if not allowed:
        return "No other configuration meets the requirements."
    nearest = max(allowed, key=lambda label: scale.measure.sign * gaps[label].mean)
    gap = gaps[nearest]
    among = " that meets the requirements" if len(allowed) < len(gaps) else ""
    unit = " points" if scale.points else ""
    return (
        f"Nothing{among} is likely to do better on validation; the nearest, {nearest}, differs by "
        f"{scale.interval(gap)}{unit} of {scale.name} on {counted(gap.seeds, 'fresh seed')}."
    )


def details(findings: Findings, found: Recommendation, changes: list[Change]) -> list[str]:
    sentences = _changes(changes) + _costs(findings, found)
    if findings.study.require and found.label not in found.breaches:
        sentences.append(f"On validation it meets {listed(findings.study.require)}.")
    for label, breaches in found.breaches.items():
        if label != found.label:
            sentences.append(f"Ruled out: {label}, which {_misses(findings, breaches)}.")
    return sentences


def warnings(findings: Findings, found: Recommendation) -> list[str]:
    if found.label not in found.breaches:
        return []
    misses = _misses(findings, found.breaches[found.label])
    return [f"Warning: no usable configuration meets the requirements. The recommended one {misses}."]


def _changes(changes: list[Change]) -> list[str]:
    def moved(change: Change) -> str:
        return f"{change.setting} from {value_text(change.default)} to {value_text(change.recommended)}"

    if not changes:
        return []
    if len(changes) == 1 or changes[0].share is None:
        return [f"It changes {listed(list(map(moved, changes)))}."]
    major = [f"{moved(one)} ({one.share:.0%})" for one in changes if abs(one.share or 0) >= _LEAST_SHARE]
    text = f"By the surrogate, the gain comes from changing {listed(major)}."
    if minor := [one.setting for one in changes if abs(one.share or 0) < _LEAST_SHARE]:
        text += f" Its changes to {listed(minor)} bring under {_LEAST_SHARE:.0%} each."
    return [text]


def _costs(findings: Findings, found: Recommendation) -> list[str]:
    """The other validation metrics that get worse by more than their margins."""
    confirmation = findings.confirmation
    assert confirmation is not None
    costs = []
    for name in findings.sensitivities:
        scale = Scale(findings.measure(name))
        gap = confirmation.between(found.label, confirmation.reference, name)
        level = confirmation.of(confirmation.reference)[name].mean() if scale.measure.relative else 1
        if name != findings.objective.name and -scale.measure.sign * gap.mean > scale.margin * level:
            costs.append(f"{name} gets worse by {scale.amount(abs(gap.mean))}")
    return [f"That has a cost: {listed(costs)}."] if costs else []


def _misses(findings: Findings, breaches: list[Breach]) -> str:
    parts = []
    for breach in breaches:
        scale = Scale(findings.measure(breach.requirement.metric))
        if math.isnan(breach.value):
            seen = "it has no value"
        elif breach.requirement.relative:
            seen = f"it differs by {scale.change(breach.value)}{' points' if scale.points else ''}"
        else:
            seen = f"it has {breach.value:.4g}"
        parts.append(f"{breach.requirement} ({seen})")
    return f"misses {listed(parts)}"
