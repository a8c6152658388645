"""The report on anyone's table of trials."""

import pandas as pd

import recem
from recem.analysis import health
from recem.analysis.outside import Trials
from recem.analysis.sensitivity import Sensitivity, analyse
from recem.records import DEFAULT_MARGIN, check_margin
from recem.report import sensitivity_sections as sensitivity
from recem.report.document import Bullets, Document, Text
from recem.report.style import styled
from recem.report.wording import Scale


def table_report(trials: Trials, minimize: bool, margin: float | None) -> Document:
    check_margin(margin)
    margin = margin or (DEFAULT_MARGIN * (100 if _in_percent(trials.metrics) else 1))
    document = Document(f"Sensitivity of {trials.name}", "Which settings matter, and how sure is that?")
    document.summary["warnings"] = trials.warnings
    results: dict[Scale, Sensitivity] = {}
    points, checks = [], []
    for name, values in trials.metrics.items():
        scale, done = Scale(str(name), False), values.notna()
        found = analyse(trials.settings[done], values[done].to_numpy(), trials.space, margin=margin, minimize=minimize)
        results[scale], sentences = found, sensitivity.verdict_sentences(found, scale, margin)
        document.headline.append(sentences[0])
        points += [sentences[0], *sensitivity.advice_sentences(found, scale, margin), *sentences[1:]]
        if found.verdict == "inconclusive":
            points.append(
                "Draw new configurations at random or from a Sobol sequence, two seeds each, and run this again."
            )
        checks += [*health.of_edges(found), *health.of_fit(scale.name, found)]
        checks += health.of_divergence(trials.settings, ~done.to_numpy(), trials.space, f"ended without {name}")
    document.add("Findings", Bullets(points), *(Text(f"Warning: {warning}") for warning in trials.warnings))
    with styled():
        sensitivity.add_evidence(document, results, margin)
    sensitivity.add_checks(document, checks)
    rows = trials.metrics.join(trials.settings)
    document.add("Trials", sensitivity.trials_table(rows, list(rows)))
    facts = {
        "Table": f"{trials.name}, {len(rows):,} rows",
        "Fingerprint": trials.fingerprint,
        "Ranges": "From the smallest to the largest value in the table; a column with few values is a grid",
        "Margin": f"{margin:g}, {'lower' if minimize else 'higher'} is better",
        "Version": f"recem {recem.__version__}",
    }
    document.add_provenance(facts)
    return document


def _in_percent(metrics: pd.DataFrame) -> bool:
    """An accuracy that runs past 1 is in percent, and half a point is then 0.5."""
    return all("acc" in str(name).lower() and 1 < values.max() <= 100 for name, values in metrics.items())
