"""The sections that only a study of concept models has: intervention curves, concepts and embeddings."""

import pandas as pd

from recem.analysis.concept_findings import ConceptFindings
from recem.errors import listed
from recem.report.document import Document, Figure, Heading, Table, Text
from recem.report.sensitivity_sections import SECTION
from recem.report.wording import Scale, value_text

_MOST_CURVE_ROWS = 7
_MOST_MAPS = 6


def realignment_sentences(findings: ConceptFindings) -> list[str]:
    gain = findings.realignment_gain()
    if findings.study.compare or not gain:
        return []
    accuracy, loss = (" to ".join(map(Scale(findings.measure(name)).level, pair)) for name, pair in gain.items())
    return [
        f"For the recommended configuration, realignment takes the mean test accuracy under corrections from "
        f"{accuracy}%, and the concept loss from {loss}."
    ]


def data_facts(findings: ConceptFindings) -> dict[str, str]:
    data = findings.study.dataset
    return {
        "Data": f"{data.name}: {data.classes} classes, {data.concepts} concepts in {data.groups} groups",
        "Splits": ", ".join(f"{name} {count:,}" for name, count in data.splits.items()),
        "Fingerprint": data.fingerprint,
        "Setting": findings.setting,
    }


def add_along_curve(document: Document, findings: ConceptFindings) -> None:
    if not findings.along_curve:
        return
    document.add(SECTION, Heading("Along the intervention curve"))
    if len(table := pd.DataFrame(findings.along_curve_rows)):
        caption = (
            "Each setting's total effect on validation accuracy, as a standard deviation, as corrections add up. "
            "Grey figures cannot be told from zero."
        )
        document.add(SECTION, Figure("along_curve", caption, table, chart="along_curve"))
    if unranked := [str(step) for step, found in findings.along_curve.items() if found.verdict != "ranked"]:
        document.add(SECTION, Text(f"No ranking can be given for the accuracy after {listed(unranked)} corrections."))


def add_curves(document: Document, findings: ConceptFindings) -> None:
    table = findings.mean_curves()
    split = findings.curve_split
    has_realigner = table.groupby("configuration")["realigned"].transform("any").astype(bool)
    final = table[table["realigned"] == has_realigner]
    paired = table[has_realigner]
    if len(final) and (findings.study.compare or paired.empty):
        caption = f"Intervention curves on the {split} split, realigned where there is a realigner. Means over seeds."
        document.add("Interventions", Figure("curves", caption, final, chart="overlaid_curves"))
    if len(paired):
        drawn = paired[paired["configuration"].isin(paired["configuration"].unique()[:_MOST_CURVE_ROWS])]
        caption = (
            f"Intervention curves on the {split} split, with and without realignment; bands span the seeds. "
            "The last column follows the ten concepts of each sample that were predicted worst."
        )
        document.add("Interventions", Figure("realignment", caption, paired, chart="realigned_curves", drawn=drawn))


def add_concepts(document: Document, findings: ConceptFindings) -> None:
    if findings.confirmation is None:
        return
    if len(scores := findings.concept_scores()):
        shown = scores.map(value_text).set_axis(["Concept", "Accuracy", "AUC", "F1"], axis=1)
        caption = f"Each concept on the test split, for {findings.recommended}; means over seeds."
        document.add("Concepts", Table("concepts", caption, scores, shown, interactive=True))
    asked_for_similarity = any("similarity" in name for name in findings.study.show)
    if asked_for_similarity and len(histograms := findings.similarity_histograms()):
        caption = "Similarity of a concept's embeddings in two samples that have it, and on two backgrounds."
        document.add("Concepts", Figure("similarity", caption, histograms, chart="similarities"))
    if len(maps := findings.heatmaps()):
        cases = maps.groupby(["sample", "concept"], sort=False).ngroup()
        drops = [" ".join(f"{drop:.4g}" for drop in cells) for cells in maps["drops"]]
        table = maps[["configuration", "sample", "concept"]].assign(drops=drops)
        caption = "The brighter a cell, the more the concept's logit falls when it is hidden. Scales differ."
        document.add("Concepts", Figure("heatmaps", caption, table, chart="heatmaps", drawn=maps[cases < _MOST_MAPS]))
