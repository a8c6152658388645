"""A study's answer: what to set, what that gains and costs, how sure that is, and the command."""

import math
from dataclasses import asdict

import pandas as pd

from recem.analysis.advice.attribution import Change, changes_of
from recem.analysis.advice.folders import recommended_folders
from recem.analysis.confirmation.comparison import Confirmation
from recem.analysis.confirmation.gains import Result, results_against_reference
from recem.analysis.confirmation.recommendation import Recommendation
from recem.analysis.findings import Findings
from recem.config.study import DEFAULTS_LABEL
from recem.errors import listed
from recem.report.document import (
    ANSWER,
    CLAIMS,
    CONFIRMATION,
    HEALTH,
    TRIALS,
    Block,
    Command,
    Document,
    Marks,
    Table,
    Text,
)
from recem.report.sections import claims
from recem.report.sections.sensitivity import Evidence
from recem.report.text import answer_sentences as sentences
from recem.report.text import cautions
from recem.report.text.labels import Labels
from recem.report.text.sensitivity_sentences import direction_sentence, roughness, verdict_sentence
from recem.report.text.wording import Scale, exact_text, in_percent, share_text, with_unit_column

_MOST_ROWS = 6


def marks_of(findings: Findings) -> Marks:
    return {"default": findings.values_of(findings.reference), "recommended": findings.values_of(findings.recommended)}


def add_answer(document: Document, findings: Findings, labels: Labels) -> None:
    document.announce(sentences.verdict(findings, labels), *cautions.of_state(findings))
    if findings.complete.empty:
        return
    _add_sureness(document, findings, labels)
    if changes := changes_of(findings):
        document.add(ANSWER, _changes(findings, changes, labels))
    else:
        document.add(ANSWER, *_values_to_keep(findings, labels))
    if findings.confirmation and findings.recommendation:
        document.add(ANSWER, *_gains(findings, findings.confirmation, findings.recommendation, labels))
    if len(changes) > _MOST_ROWS:
        document.add(ANSWER, _further_changes(changes[_MOST_ROWS:], labels))
    notices = cautions.of_answer(findings, labels)
    purpose = findings.vocabulary.to_train
    if any(notice.see == HEALTH for notice in notices):
        purpose = "To train it as this study did, without the warnings' untested remedies"
    document.announce(*notices, Command(purpose, findings.train_command()))
    if folders := recommended_folders(findings):
        document.announce(Text(_whereabouts(folders)))


def _whereabouts(folders: list[str]) -> str:
    text = f"It has already been trained, and what that trial saved is in {folders[0]}"
    return f"{text}." if len(folders) == 1 else f"{text} (the first of {len(folders)} seeds)."


def _add_sureness(document: Document, findings: Findings, labels: Labels) -> None:
    scale = Scale.of(labels, findings.objective.name)
    parts = [direction_sentence(scale), *sentences.sureness(findings, labels), *sentences.time_cost(findings)]
    document.announce(Text(" ".join(parts), see=CONFIRMATION if findings.confirmation else TRIALS))
    if requirements := sentences.requirements(findings, labels):
        document.announce(Text(" ".join(requirements)))
    if sensitivity := findings.sensitivities.get(scale.name):
        text = " ".join([verdict_sentence(sensitivity, scale), *roughness(sensitivity)])
        document.announce(Evidence(sensitivity, scale, {}).finding(text))
    if findings.confirmation and findings.confirmation.verdicts:
        document.announce(Text(claims.tally(findings, findings.confirmation.verdicts), see=CLAIMS))


def _values_to_keep(findings: Findings, labels: Labels) -> list[Block]:
    values = _reference_values(findings)
    if not values or (findings.confirmation and findings.confirmation.reference_lacks_score):
        return []
    data = pd.DataFrame({"setting": map(labels.code, values), "recommended": pd.Series(values.values(), dtype=object)})
    names = list(values)
    rows = [
        {"Setting": labels.say(name, title=True), "Keep at": exact_text(values[name])} for name in names[:_MOST_ROWS]
    ]
    caption = "What to keep." if len(rows) == len(names) else f"{len(rows)} of the {len(names)} values to keep."
    return [Table("answer_settings", caption, data, pd.DataFrame(rows), {(row, 1) for row in range(len(rows))})]


def _reference_values(findings: Findings) -> dict[str, object]:
    """Return the reference's value of each searched or compared setting. Those that matter most come first."""
    study = findings.study
    compared = [name for point in study.compare.values() for name in point]
    values = findings.values_of(findings.recommended, [*compared, *study.space])
    sensitivity = findings.sensitivities.get(findings.objective.name)
    order = list(sensitivity.indices) if sensitivity and sensitivity.verdict == "ranked" else []
    return {name: values[name] for name in [*order, *values] if name in values}


def _changes(findings: Findings, changes: list[Change], labels: Labels) -> Table:
    assert findings.recommendation is not None
    is_gain = findings.recommendation.reason == "better"
    with_shares = is_gain and len(changes) > 1 and changes[0].share is not None
    rows = []
    for change in changes[:_MOST_ROWS]:
        row = [labels.say(change.setting, title=True), exact_text(change.default), exact_text(change.recommended)]
        rows.append([*row, share_text(change.share)] if with_shares else row)
    titles = ["Setting", "From", "Set to", "% of gain"][: len(rows[0])]
    data = pd.DataFrame([asdict(change) | {"setting": labels.code(change.setting)} for change in changes], dtype=object)
    data = in_percent(data, ["share"]) if with_shares else data.drop(columns="share")
    strong = {(row, 2) for row in range(len(rows))}
    caption = "What to set. Shares of the gain are estimates." if with_shares else "What to set."
    return Table("answer_settings", caption, data, pd.DataFrame(rows, columns=titles), strong)


def _further_changes(changes: list[Change], labels: Labels) -> Text:
    phrases = [
        f"{labels.say(change.setting)} from {exact_text(change.default)} to {exact_text(change.recommended)}"
        for change in changes
    ]
    return Text(f"Also change {listed(phrases)}.")


def _gains(
    findings: Findings, confirmation: Confirmation, recommendation: Recommendation, labels: Labels
) -> list[Block]:
    is_change = recommendation.label != confirmation.reference
    label = recommendation.label if is_change else sentences.nearest_rival(findings, recommendation)
    results = results_against_reference(findings, label) if label else []
    if not results:
        return []
    # Whatever gets worse has its row, however many there are.
    results = [
        result
        for place, result in enumerate(results)
        if place < _MOST_ROWS - 1 or result.is_cost or result.is_shown_worse
    ]
    rows = []
    records = []
    for result in results:
        scale = Scale(result.measure, labels)
        levels = scale.level(result.before), scale.level(result.after)
        rows.append([scale.label, *levels, scale.interval(result.gap), _judgement(result)])
        gap = {"change": result.gap.mean, "low": result.gap.low, "high": result.gap.high}
        records.append({"metric": scale.name, "reference": result.before, "rival": result.after} | gap)
    names = ["Defaults" if confirmation.reference == DEFAULTS_LABEL else confirmation.reference]
    names.append("New" if is_change else "Rival")
    shown = pd.DataFrame(rows, columns=["Score", *names, "Change [95% interval]", "Verdict"])
    data = with_unit_column(pd.DataFrame(records), labels, ["reference", "rival", "change", "low", "high"], "%")
    caption = "What it gains and costs." if is_change else "What the nearest rival would gain and cost."
    return [Table("answer_scores", caption, data.assign(verdict=list(map(_judgement, results))), shown)]


def _judgement(result: Result) -> str:
    gap = result.gap
    if not gap.mean or math.isnan(gap.mean):
        return "same"
    if result.sign:
        word = "better" if result.sign * gap.mean > 0 else "worse"
    else:
        word = "higher" if gap.mean > 0 else "lower"
    if gap.shown:
        return word
    return f"likely {word}" if result.excludes_zero else "unclear"
