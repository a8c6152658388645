"""The report on anyone's table of trials."""

import recem
from recem.analysis.summary import summarize
from recem.analysis.table_findings import TableFindings
from recem.report import sensitivity_sections as sensitivity
from recem.report import sensitivity_sentences as sentences
from recem.report.document import FINDINGS, Bullets, Document, Text


def table_report(findings: TableFindings) -> Document:
    table = findings.table
    document = Document(f"Sensitivity of {table.name}", "Which settings matter, and how sure is that?")
    results = sensitivity.by_scale(findings)
    doubts = [f"Warning: {doubt}" for doubt in findings.doubts]
    points = []
    for scale, found in results.items():
        verdict, *more = sentences.verdict_sentences(found, scale, table.hidden_settings)
        opening = [sentences.direction_sentence(scale), verdict, *sentences.failure_sentences(found, scale)]
        document.headline += opening
        points += [*opening, *sentences.advice_sentences(found, scale), *more]
        if not table.hidden_settings:
            cause = "The choice of fold" if scale.name in table.folds else "The seed alone"
            points += sentences.noise_sentences(found, scale, cause)
        if found.verdict == "inconclusive" and not found.seeds_needed and not table.hidden_settings:
            points.append(
                "Draw new configurations at random or from a Sobol sequence, two seeds each, and run this again."
            )
    notes = [f"Warning: {warning}" for warning in table.warnings] + sentences.margin_sentences(list(results))
    document.add(FINDINGS, *map(Text, doubts), Bullets(points), *map(Text, notes))
    sensitivity.add_evidence(document, results, table.hidden_settings)
    sensitivity.add_checks(document, findings.checks)
    document.add("Trials", sensitivity.trials_table(findings.trials, list(findings.trials)))
    facts = {
        "Table": f"{table.name}, {len(findings.trials):,} rows",
        "Fingerprint": table.fingerprint,
        "Ranges": "From the smallest to the largest value in the table; a column with few values is a grid",
        "Margin": ", ".join(f"{scale.margin_text} for {scale.name}" for scale in results),
        "Version": f"recem {recem.__version__}",
    }
    document.add_provenance(facts)
    document.summary = summarize(findings) | {"files": document.files()}
    return document
