"""The report on anyone's table of trials."""

import recem
from recem.analysis.summary import summarize
from recem.analysis.table_findings import TableFindings
from recem.report import sensitivity_sections as sensitivity
from recem.report.document import FINDINGS, Bullets, Document, Text


def table_report(findings: TableFindings) -> Document:
    table = findings.table
    document = Document(f"Sensitivity of {table.name}", "Which settings matter, and how sure is that?")
    results = sensitivity.by_scale(findings)
    points = []
    for scale, found in results.items():
        verdict, *more = sensitivity.verdict_sentences(found, scale)
        document.headline.append(verdict)
        points += [verdict, *sensitivity.advice_sentences(found, scale), *more]
        if found.verdict == "inconclusive":
            points.append(
                "Draw new configurations at random or from a Sobol sequence, two seeds each, and run this again."
            )
    document.add(FINDINGS, Bullets(points), *(Text(f"Warning: {warning}") for warning in table.warnings))
    sensitivity.add_evidence(document, results)
    sensitivity.add_checks(document, findings.checks)
    document.add("Trials", sensitivity.trials_table(findings.trials, list(findings.trials)))
    facts = {
        "Table": f"{table.name}, {len(findings.trials):,} rows",
        "Fingerprint": table.fingerprint,
        "Ranges": "From the smallest to the largest value in the table; a column with few values is a grid",
        "Margin": f"{findings.margin:g}, {'lower' if findings.minimize else 'higher'} is better",
        "Version": f"recem {recem.__version__}",
    }
    document.add_provenance(facts)
    document.summary = summarize(findings) | {"files": document.files()}
    return document
