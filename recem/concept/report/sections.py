"""The sections that only a study of concept models has: intervention curves, concepts and embeddings."""

import math

import pandas as pd

from recem.concept.analysis.findings import ConceptFindings
from recem.concept.report.classes import CLASSES, add_classes
from recem.concept.report.diagnosis import add_diagnosis, floor_point
from recem.concept.report.labels import CURVE_SCORES, POLICIES
from recem.errors import listed
from recem.report.document import CONFIRMATION, EFFECTS, Document, Figure, Fold, Table, Text
from recem.report.pages.study import KindSections
from recem.report.sections.listings import Column, listing
from recem.report.text.labels import Labels
from recem.report.text.wording import Scale, in_percent, with_unit_column

INTERVENTIONS = "Corrections"
CONCEPTS = "Concepts"
_CHARTS = "recem.concept.report.figures"
_MOST_CURVE_ROWS = 7
_MOST_MAPS = 6


class ConceptSections(KindSections):
    findings: ConceptFindings

    def points(self) -> list[Text]:
        return [*self._realigner_point(), *floor_point(self.findings, self.labels)]

    def _realigner_point(self) -> list[Text]:
        """Say what the realigner does to the scores of the recommended configuration."""
        changes = []
        for name, (before, after) in self.findings.realignment_gain().items():
            scale = Scale.of(self.labels, name)
            if math.isnan(before - after):
                continue
            if scale.score(before) == scale.score(after):
                changes.append(f"leaves {scale.say()} at {scale.score(after)}")
            else:
                verb = "improves" if scale.sign * (after - before) > 0 else "worsens"
                changes.append(f"{verb} {scale.say()} from {scale.score(before)} to {scale.score(after)}")
        if self.findings.study.compare or not changes:
            return []
        return [Text(f"In the recommended configuration, the realigner {', and '.join(changes)}.", see=INTERVENTIONS)]

    def add_to(self, document: Document) -> None:
        if len(published := self.findings.beside_published()):
            document.add(CONFIRMATION, _published(published, self.labels))
        _add_along_curve(document, self.findings, self.labels)
        _add_curves(document, self.findings)
        if self.findings.confirmation:
            add_diagnosis(document, self.findings, self.labels)
            add_classes(document, self.findings)
            _add_concepts(document, self.findings)
        document.folded |= {CLASSES, CONCEPTS}


def _add_along_curve(document: Document, findings: ConceptFindings, labels: Labels) -> None:
    if not findings.along_curve:
        return
    score = CURVE_SCORES[findings.curve_score]
    document.add(EFFECTS, Fold("As corrections add up"))
    if len(table := pd.DataFrame(findings.along_curve_rows)):
        caption = (
            f"Each setting's total effect on validation {score}, as a standard deviation in points. Grey figures "
            "cannot be told from zero."
        )
        accuracy = Scale.of(labels, "val.task_accuracy")
        data = accuracy.in_units(in_percent(table, ["total", "total_low", "total_high"]), gaps=["deviation"])
        title = f"Effects on validation {score} (points), by the number of corrections"
        document.add(
            EFFECTS, Figure("along_curve", caption, data, ".sensitivity:along_curve", {"labels": labels}, table, title)
        )
    if unranked := [str(step) for step, sensitivity in findings.along_curve.items() if sensitivity.verdict != "ranked"]:
        document.add(EFFECTS, Text(f"No ranking can be given for the {score} after {listed(unranked)} corrections."))


def _add_curves(document: Document, findings: ConceptFindings) -> None:
    table = findings.mean_curves()
    if table.empty:
        return
    policies = findings.policies()
    options = {"score": findings.curve_score}
    fractions = [f"{name}{end}" for name in {"accuracy", findings.curve_score} for end in ("", "_min", "_max")]
    table = table.assign(policy=table["configuration"].map(policies))
    distinct_policies = list(dict.fromkeys(policies.values()))
    title = f"{'Test' if findings.curve_split == 'test' else 'Validation'} scores under corrections"
    named = table
    if len(distinct_policies) == 1:
        title += f" ({distinct_policies[0]} policy)"
    else:
        named = table.assign(configuration=table["configuration"] + " (" + table["policy"] + ")")
    orders = "; ".join(
        f"{policy}, {POLICIES[policy]}" if policy in POLICIES else policy for policy in distinct_policies
    )
    common_caption = f"Lines are means, and bands span the seeds. The policy that chooses what to correct: {orders}."
    has_realigner = table.groupby("configuration")["realigned"].transform("any").astype(bool)
    is_final = table["realigned"] == has_realigner
    if findings.study.compare or not has_realigner.any():
        realigner_note = " A configuration with a realigner is shown with it." if has_realigner.any() else ""
        caption = common_caption + realigner_note
        data = in_percent(table[is_final], fractions)
        document.add(
            INTERVENTIONS,
            Figure("curves", caption, data, f"{_CHARTS}:overlaid_curves", options, named[is_final], title),
        )
    if len(paired := named[has_realigner]):
        drawn = paired[paired["configuration"].isin(paired["configuration"].unique()[:_MOST_CURVE_ROWS])]
        caption = (
            f"With and without the realigner. {common_caption} The 10 worst are the concepts of each sample that were "
            "predicted worst."
        )
        data = in_percent(table[has_realigner], fractions)
        document.add(
            INTERVENTIONS, Figure("realignment", caption, data, f"{_CHARTS}:realigned_curves", options, drawn, title)
        )


def _add_concepts(document: Document, findings: ConceptFindings) -> None:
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
        document.add(CONCEPTS, Figure("similarity", caption, data, f"{_CHARTS}:similarities", {}, histograms, title))
    if len(maps := findings.heatmaps()):
        cases = maps.groupby(["sample", "concept"], sort=False).ngroup()
        drops = [" ".join(f"{drop:.4g}" for drop in cells) for cells in maps["drops"]]
        table = maps[["configuration", "sample", "concept"]].assign(drops=drops)
        caption = "The brighter a cell, the more the concept's logit falls when it is hidden. Scales differ."
        title = "Where each concept is seen"
        document.add(
            CONCEPTS, Figure("heatmaps", caption, table, f"{_CHARTS}:heatmaps", {}, maps[cases < _MOST_MAPS], title)
        )


def _published(table: pd.DataFrame, labels: Labels) -> Table:
    shown = []
    for row in table.itertuples():
        scale = Scale.of(labels, row.metric)
        levels = {"Ours": scale.level(row.ours), "Published": scale.level(row.value)}
        shown.append({"Configuration": row.configuration, "Score": scale.heading(), **levels, "Source": row.source})
    caption = "Our means beside the papers', which fine-tune a ResNet-34."
    if table["metric"].str.endswith(".ois").any():
        caption += " The two impurity scores cannot be compared: our probes train to convergence, which raises it."
    return Table("published", caption, with_unit_column(table, labels, ["ours", "value"], "%"), pd.DataFrame(shown))
