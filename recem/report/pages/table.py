"""The report on anyone's table of trials."""

import numpy as np
import pandas as pd

from recem.analysis.external.findings import TableFindings
from recem.analysis.health.checks import of_edges
from recem.analysis.search_progress import best_so_far
from recem.analysis.sensitivity.ranking import Sensitivity
from recem.analysis.sensitivity.tables import matters
from recem.analysis.summary import summarize
from recem.analysis.surrogate.factors import switch_off
from recem.config.space import Point
from recem.errors import counted, listed
from recem.report.document import (
    ANSWER,
    FAILURES,
    FINDINGS,
    HEALTH,
    MOST_IN_A_HEADLINE,
    SEARCH,
    TRIALS,
    Bullets,
    Command,
    Document,
    Headline,
    Notice,
    Table,
    Text,
)
from recem.report.sections import checks, listings, sweeps
from recem.report.sections.course import progress_figure
from recem.report.sections.sensitivity import Evidence, add_effects, fit_blocks, main_picture, main_points
from recem.report.text import methods
from recem.report.text import sensitivity_sentences as sentences
from recem.report.text.glossary import explain_terms
from recem.report.text.labels import Labels
from recem.report.text.wording import Scale, exact_text, safe_text, significant
from recem.version import __version__


def table_report(findings: TableFindings) -> Document:
    table = findings.table
    labels = Labels.of_table(findings)
    document = Document(
        f"Sensitivity of {table.name}", "Which settings matter, and how sure is that?", codes=labels.codes
    )
    sensitivities = findings.sensitivities
    scales = [Scale.of(labels, name) for name in sensitivities]
    sensitivity = sensitivities[scales[0].name]
    values = _values_to_set(findings, sensitivity)
    marks = {"recommended": values} if values else {}
    _add_answer(document, findings, scales[0], values)
    _add_findings(document, findings, scales, values)
    add_effects(document, sensitivities, labels, marks, has_answer=bool(values), hidden=table.hidden_settings)
    checks.add_failures(document, sensitivities, labels, marks)
    _add_search(document, findings, scales)
    checks.add_checks(document, findings.checks, labels)
    document.add(TRIALS, listings.of_table(findings, labels))
    facts = {
        "Source": f"{table.name} ({table.source.kind}), {len(findings.trials):,} trials",
        "Fingerprint": table.fingerprint,
        "Ranges": "As the store declares them, or else those of the values; a setting with few values is a grid",
        "Margin": ", ".join(f"{scale.margin_text} for {scale.words}" for scale in scales),
        "Version": f"recem {__version__}",
    }
    document.add_methods(methods.of_table(findings, labels), facts)
    document.summary = summarize(findings) | {"files": document.files()}
    explain_terms(document)
    return document


def _values_to_set(findings: TableFindings, sensitivity: Sensitivity) -> Point:
    """Return the best values of the settings that matter, less those that the others' values switch off."""
    if not (best := findings.recommendation):
        return {}
    ranked = [part for part in (sensitivity.advised, sensitivity) if part.verdict == "ranked"]
    names = [name for name, index in ranked[0].indices.items() if matters(index)] or sentences.leading(ranked[0])
    names += [name for name, effect in sensitivity.effects.items() if effect.advised != effect.best]
    names += [factor.name for factor in sensitivity.failures.restricted] if sensitivity.failures else []
    factors = sensitivity.factors
    advised_levels = [sensitivity.effects[factor.name].advised for factor in factors]
    (levels,) = switch_off(factors, np.array([advised_levels]))
    active = [factor.name for factor, level in zip(factors, levels, strict=True) if level < len(factor.values)]
    return {name: best[name] for name in names if name in active}


def _verdict(sensitivity: Sensitivity, values: Point, labels: Labels) -> Headline:
    if not values:
        if sensitivity.verdict != "no_effect":
            return Headline("No answer yet", "The trials cannot tell", "none")
        where = "where training works" if sensitivity.failures else "in these ranges"
        return Headline(f"Any values will do {where}", "No setting matters", "sure")
    action = f"Set the {len(values)} settings that matter"
    if len(values) <= MOST_IN_A_HEADLINE:
        texts = [
            f"{labels[name]} to about {significant(float(value), 2)}"
            if sensitivity.effects[name].factor.continuous
            else f"{labels[name]} to {exact_text(value)}"
            for name, value in values.items()
        ]
        action = f"Set {listed(texts)}"
    return Headline(
        action, "Rough estimate, not tested" if sentences.roughness(sensitivity) else "Estimated, not tested", "unsure"
    )


def _add_answer(document: Document, findings: TableFindings, scale: Scale, values: Point) -> None:
    sensitivity = findings.sensitivities[scale.name]
    hidden = findings.table.hidden_settings
    document.announce(_verdict(sensitivity, values, scale.labels))
    document.announce(Text(sweeps.how_it_was_read(findings.table)))
    document.add(ANSWER, *(Notice(f"Warning: {doubt}") for doubt in findings.table.doubts))
    parts = [sentences.direction_sentence(scale)]
    if values:
        parts.append(
            f"These values are estimated from {counted(sensitivity.rows, 'trial')}. Train them before you rely on them."
        )
    parts.append(sentences.verdict_sentence(sensitivity, scale, hidden))
    if (
        sensitivity.verdict == "inconclusive"
        and sensitivity.needed
        and not (values or sensitivity.seeds_needed or hidden)
    ):
        parts.append("Draw new configurations at random or from a Sobol sequence, two seeds each, and run this again.")
    document.announce(Evidence(sensitivity, scale, {}).finding(" ".join(parts + sentences.roughness(sensitivity))))
    if values:
        document.add(ANSWER, _answer_table(sensitivity, scale, values))
    document.add(ANSWER, *(Notice(f"Warning: {warning}") for warning in findings.table.warnings))
    if failures := sensitivity.failures:
        count = f"{failures.failed.sum():,} of the {counted(failures.trials, 'trial')}"
        document.add(ANSWER, Notice(f"{count} ended without a score, or collapsed.", see=FAILURES))
    for check in of_edges(scale.name, sensitivity):
        if not (check.ok or check.undecided):
            document.add(ANSWER, Notice(scale.labels.reword(check.text), see=HEALTH))
    if values:
        document.announce(Command("To copy them", f"config = {findings.as_given(values)!r}"))
    sweeps.add_next_step(document, findings)


def _answer_table(sensitivity: Sensitivity, scale: Scale, values: Point) -> Table:
    effects = {name: sensitivity.advised.effects[name] for name in values}
    shown = pd.DataFrame(
        {
            "Setting": scale.labels.say(name, title=True),
            "Set to": exact_text(values[name]),
            "Safe values": safe_text(effect),
            f"Gain over its worst value{scale.gap_unit} [90% interval]": scale.effect_size(effect),
        }
        for name, effect in effects.items()
    )
    records = [
        [name, values[name], safe_text(effect), effect.size, effect.at_least, effect.at_most]
        for name, effect in effects.items()
    ]
    data = pd.DataFrame(records, columns=["setting", "recommended", "safe", "gain", "low", "high"], dtype=object)
    among = " Gains are among the runs that work." if sensitivity.advised is not sensitivity else ""
    strong = {(row, 1) for row in range(len(shown))}
    caption = f"What to set. The margin is {scale.margin_text}.{among}"
    return Table("answer_settings", caption, scale.in_units(data, gaps=["gain", "low", "high"]), shown, strong)


def _add_findings(document: Document, findings: TableFindings, scales: list[Scale], values: Point) -> None:
    scale, *others = scales
    hidden = findings.table.hidden_settings
    sensitivity = findings.sensitivities[scale.name]
    if sensitivity.effects:
        document.add(FINDINGS, main_picture(sensitivity, scale, {"recommended": values} if values else {}))
    points = main_points(document, sensitivity, scale, values)
    for other in others:
        other_sensitivity = findings.sensitivities[other.name]
        text = f"{sentences.direction_sentence(other)} {sentences.verdict_sentence(other_sensitivity, other, hidden)}"
        points.append(Evidence(other_sensitivity, other, {}).finding(text))
        document.headline += [text, *sentences.failure_sentences(other_sensitivity, other)]
    if points:
        document.add(FINDINGS, Bullets(points))


def _add_search(document: Document, findings: TableFindings, scales: list[Scale]) -> None:
    table = findings.table
    main = scales[0]
    scores = table.metrics[main.name].reset_index(drop=True)
    if scores.count() > 1:
        progress = pd.DataFrame({"spent": scores.index + 1, "score": scores, "best": best_so_far(scores, main.sign)})
        document.add(SEARCH, progress_figure(progress, main, "Trials, in the table's order", {}))
    if not table.hidden_settings:
        cause = "The choice of fold" if main.name in table.folds else "The seed alone"
        cause = cause if table.data_sets is None else "The seed, with what differs between the data sets,"
        document.add(SEARCH, *map(Text, sentences.noise_sentences(findings.sensitivities[main.name], main, cause)))
    document.add(SEARCH, *fit_blocks(findings.sensitivities, main.labels))
