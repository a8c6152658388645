"""What follows a study's answer: one picture of what matters, what can be left alone, and how to go on."""

from collections.abc import Callable

from recem.analysis.advice.attribution import changes_of
from recem.analysis.advice.commands import further_command, rerun_command
from recem.analysis.findings import Findings
from recem.analysis.health.checks import Check
from recem.analysis.sensitivity.ranking import Sensitivity
from recem.analysis.sensitivity.tables import matters
from recem.config.space import holds
from recem.report.document import (
    CLAIMS,
    CONFIRMATION,
    FINDINGS,
    HEALTH,
    Bullets,
    Command,
    Document,
    Text,
)
from recem.report.sections import claims, confirmation
from recem.report.sections.answer import marks_of
from recem.report.sections.sensitivity import main_picture, main_points
from recem.report.text.labels import Labels
from recem.report.text.wording import Scale


def add_findings(document: Document, findings: Findings, labels: Labels, kind_points: Callable[[], list[Text]]) -> None:
    scale = Scale.of(labels, findings.objective.name)
    sensitivity = findings.sensitivities.get(scale.name)
    points = []
    if sensitivity:
        points += main_points(document, sensitivity, scale, [change.setting for change in changes_of(findings)])
        points += [Text(text, see=CONFIRMATION) for text in _discrepancy_sentences(findings, sensitivity, scale)]
    if sensitivity and sensitivity.effects:
        document.add(FINDINGS, main_picture(sensitivity, scale, marks_of(findings)))
    elif findings.confirmation and findings.study.compare:
        document.add(FINDINGS, *confirmation.differences_figure(findings, findings.confirmation, labels))
    points += kind_points()
    if findings.confirmation:
        points += [Text(text, see=CLAIMS) for text in claims.decided(findings.confirmation.verdicts, labels)]
    points += [Text(labels.reword(check.text), see=HEALTH) for check in _limiting_checks(findings)]
    if points:
        document.add(FINDINGS, Bullets(points))
    _add_next_steps(document, findings)
    if limits := _search_sentences(findings) + findings.limits():
        document.add(FINDINGS, Text(" ".join(limits)))


def _discrepancy_sentences(findings: Findings, sensitivity: Sensitivity, scale: Scale) -> list[str]:
    """Say which to go by, where the surrogate's view and the answer may seem to differ."""
    labels = scale.labels
    values = findings.values_of(findings.recommended)
    is_change = findings.recommended != findings.reference
    if sensitivity.verdict == "no_effect" and is_change:
        defaults = findings.values_of(findings.reference)
        outside = [name for name, value in defaults.items() if not holds(findings.study.ranges[name], value)]
        if outside:
            return [f"The default {labels.say_all(outside)} lies outside those ranges, so a change still helps."]
        return ["That is an estimate from the search. The answer's figures were measured afterwards, so go by those."]
    advised = sensitivity.advised
    if advised.verdict != "ranked":
        return []
    effects = {
        name: sensitivity.effects[name]
        for name in values
        if name in sensitivity.effects and matters(advised.indices[name])
    }
    unsafe = [name for name, effect in effects.items() if effect.safe.any() and not effect.is_safe(values[name])]
    if not unsafe:
        return []
    opening = f"The answer's {labels.say_all(unsafe)} {'is' if len(unsafe) == 1 else 'are'} not among the safe values"
    if findings.confirmation is None:
        return [f"{opening}, so a confirmation may well find something better."]
    tested = "was tested as a whole" if is_change else "stands because no rival beat it"
    return [f"{opening}. Those are estimates for one setting at a time, while the answer {tested} on fresh seeds."]


def _limiting_checks(findings: Findings) -> list[Check]:
    """Return the checks that are not urgent enough for the answer, but limit what the study can say."""
    checks = [check for check in findings.checks if not (check.ok or check.urgent or check.undecided)]
    return [check for check in checks if check.name in ("edge", "convergence")]


def _add_next_steps(document: Document, findings: Findings) -> None:
    if findings.counts_needed:
        command = rerun_command(findings.study, findings.counts_needed)
        document.add(FINDINGS, Command("To add the trials that are needed (those already run are kept)", command))
        document.headline.append(f"To settle it: {command}")
    if further := further_command(findings):
        document.add(FINDINGS, Command("To search further out, starting from these trials", further))
        document.headline.append(f"To search further out: {further}")


def _search_sentences(findings: Findings) -> list[str]:
    """Say how the trials were spent, where that bears on the findings."""
    study, history = findings.study, findings.history
    parts = []
    if study.goal == "tune":
        parts.append(
            "The goal was to tune, so the trials crowd near the best values. They can say which values do well there, "
            "and which settings have large effects. They say little about the importance of a setting over its whole "
            "range, and a small index may only mean that the search moved on. For that, run --goal understand."
        )
    if history.settled:
        parts.append(f"Exploring stopped after {history.looked_at} configurations, when the verdict was settled.")
    elif study.until_settled and findings.state == "finished":
        parts.append(f"Exploring went on to its limit of {history.counts.explore} configurations.")
    if history.origin and history.origin.complete:
        parts.append(history.origin.sentence())
    return [*parts, study.cannot_grow] if study.cannot_grow else parts
