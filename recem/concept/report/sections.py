"""The sections that only a study of concept models has: intervention curves, concepts and embeddings."""

import math

import pandas as pd

from recem.concept.analysis.findings import ConceptFindings
from recem.concept.report.labels import CURVE_SCORES, POLICIES
from recem.errors import listed
from recem.report.document import CONCEPTS, EFFECTS, INTERVENTIONS, Document, Figure, Heading, Text
from recem.report.sections.listings import Column, listing
from recem.report.text.labels import Labels
from recem.report.text.wording import Scale, in_percent

_MOST_CURVE_ROWS = 7
_MOST_MAPS = 6


def realignment_sentences(findings: ConceptFindings, labels: Labels) -> list[str]:
    changes = []
    for name, (before, after) in findings.realignment_gain().items():
        scale = Scale.of(labels, name)
        if not math.isnan(before - after):
            verb = "improves" if scale.sign * (after - before) > 0 else "worsens" if after != before else "leaves"
            changes.append(f"{verb} {scale.say()} from {scale.score(before)} to {scale.score(after)}")
    if findings.study.compare or not changes:
        return []
    return [f"In the recommended configuration, the realigner {', and '.join(changes)}."]


def data_facts(findings: ConceptFindings) -> dict[str, str]:
    data = findings.study.dataset
    facts = {
        "Data": f"{data.name}: {data.classes} classes, {data.concepts} concepts in {data.groups} groups",
        "Splits": ", ".join(f"{name} {count:,}" for name, count in data.splits.items()),
        "Fingerprint": data.fingerprint,
        "Setting": findings.setting,
    }
    if data.balance:
        facts["Majority class"] = str(data.balance)
    if data.soft_concepts:
        facts["Soft concepts"] = f"{data.soft_concepts} of the concepts are scores from 0 to 1"
    if data.notes:
        facts["Notes on the data"] = " ".join(data.notes)
    return facts


def add_along_curve(document: Document, findings: ConceptFindings, labels: Labels) -> None:
    if not findings.along_curve:
        return
    score = CURVE_SCORES[findings.curve_score]
    document.add(EFFECTS, Heading("As corrections add up"))
    if len(table := pd.DataFrame(findings.along_curve_rows)):
        caption = (
            f"Each setting's total effect on validation {score}, as a standard deviation in points. Grey figures "
            "cannot be told from zero."
        )
        accuracy = Scale.of(labels, "val.task_accuracy")
        data = accuracy.in_units(in_percent(table, ["total", "total_low", "total_high"]), gaps=["deviation"])
        title = f"Effects on validation {score} (points), by the number of corrections"
        document.add(EFFECTS, Figure("along_curve", caption, data, "along_curve", {"labels": labels}, table, title))
    if unranked := [str(step) for step, found in findings.along_curve.items() if found.verdict != "ranked"]:
        document.add(EFFECTS, Text(f"No ranking can be given for the {score} after {listed(unranked)} corrections."))


def add_curves(document: Document, findings: ConceptFindings) -> None:
    table = findings.mean_curves()
    if table.empty:
        return
    policies = findings.policies()
    options = {"score": findings.curve_score}
    fractions = [f"{name}{end}" for name in {"accuracy", findings.curve_score} for end in ("", "_min", "_max")]
    table = table.assign(policy=table["configuration"].map(policies))
    kinds = list(dict.fromkeys(policies.values()))
    title = f"{'Test' if findings.curve_split == 'test' else 'Validation'} scores under corrections"
    named = table
    if len(kinds) == 1:
        title += f" ({kinds[0]} policy)"
    else:
        named = table.assign(configuration=table["configuration"] + " (" + table["policy"] + ")")
    orders = "; ".join(f"{kind}, {POLICIES[kind]}" if kind in POLICIES else kind for kind in kinds)
    shared = f"Lines are means, and bands span the seeds. The policy that chooses what to correct: {orders}."
    has_realigner = table.groupby("configuration")["realigned"].transform("any").astype(bool)
    is_final = table["realigned"] == has_realigner
    if findings.study.compare or not has_realigner.any():
        caption = f"{shared} A configuration with a realigner is shown with it." if has_realigner.any() else shared
        data = in_percent(table[is_final], fractions)
        document.add(INTERVENTIONS, Figure("curves", caption, data, "overlaid_curves", options, named[is_final], title))
    if len(paired := named[has_realigner]):
        drawn = paired[paired["configuration"].isin(paired["configuration"].unique()[:_MOST_CURVE_ROWS])]
        caption = (
            f"With and without the realigner. {shared} The 10 worst are the concepts of each sample that were "
            "predicted worst."
        )
        data = in_percent(table[has_realigner], fractions)
        document.add(INTERVENTIONS, Figure("realignment", caption, data, "realigned_curves", options, drawn, title))


def add_concepts(document: Document, findings: ConceptFindings) -> None:
    if findings.confirmation is None:
        return
    if len(scores := findings.concept_scores()):
        titles = {"accuracy": "Accuracy (%)", "auc": "AUC (%)", "f1": "F1 (%)"}
        columns = [Column(title, (100 * scores[name]).round(2)) for name, title in titles.items()]
        caption = "Each concept on the test split, for the recommended configuration. These are means over seeds."
        data = in_percent(scores, list(titles))
        document.add(
            CONCEPTS, listing("concepts", caption, data, [Column("Concept", scores["concept"]), *columns], "concept")
        )
    asked_for_similarity = any("similarity" in name for name in findings.study.show)
    if asked_for_similarity and len(histograms := findings.similarity_histograms()):
        caption = "Similarity of a concept's embeddings in two samples that have it, and on two backgrounds."
        data = in_percent(histograms, ["share"])
        title = "Similarity of concept embeddings"
        document.add(CONCEPTS, Figure("similarity", caption, data, "similarities", {}, histograms, title))
    if len(maps := findings.heatmaps()):
        cases = maps.groupby(["sample", "concept"], sort=False).ngroup()
        drops = [" ".join(f"{drop:.4g}" for drop in cells) for cells in maps["drops"]]
        table = maps[["configuration", "sample", "concept"]].assign(drops=drops)
        caption = "The brighter a cell, the more the concept's logit falls when it is hidden. Scales differ."
        title = "Where each concept is seen"
        document.add(CONCEPTS, Figure("heatmaps", caption, table, "heatmaps", {}, maps[cases < _MOST_MAPS], title))
