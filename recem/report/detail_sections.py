"""The sections drawn from the detail tables: intervention curves, concepts and embeddings."""

import numpy as np
import pandas as pd

from recem.analysis.confirmation import Confirmation
from recem.analysis.findings import Findings
from recem.report import comparison_figures as draw
from recem.report.document import Document, Figure, Table
from recem.report.wording import value_text

_MOST_CURVE_ROWS = 7
_MOST_MAPS = 6


def add_curves(document: Document, findings: Findings) -> None:
    """From confirm, on test. Without it, the best searched configuration's, on validation."""
    confirmation, split = findings.confirmation, "test"
    if confirmation is not None:
        rows, order = confirmation.complete, list(confirmation.round.configurations)
        if not findings.study.compare:
            order = list(dict.fromkeys([confirmation.reference, confirmation.recommended]))
    elif len(findings.searched):
        order, split = ["best searched"], "val"
        rows = findings.complete[findings.complete["config_id"] == findings.searched.index[0]].assign(label=order[0])
    else:
        return
    curves = _details(findings, "curves", rows, order).query("split == @split")
    columns = ["accuracy", "loss", "weighted_loss", "worst_error"]
    table = curves.groupby(["configuration", "realigned", "step"], sort=False)[columns].agg(["mean", "min", "max"])
    table = table.set_axis(
        [name if how == "mean" else f"{name}_{how}" for name, how in table.columns], axis=1
    ).reset_index()
    realigned = table.groupby("configuration")["realigned"].transform("any")
    final, paired = table[table["realigned"] == realigned], table[realigned]
    if len(final) and (findings.study.compare or paired.empty):
        caption = f"Intervention curves on the {split} split, realigned where there is a realigner. Means over seeds."
        document.add("Interventions", Figure("curves", caption, draw.overlaid_curves(final), final))
    if len(paired):
        drawn = paired[paired["configuration"].isin(paired["configuration"].unique()[:_MOST_CURVE_ROWS])]
        caption = (
            f"Intervention curves on the {split} split, with and without realignment; bands span the seeds. "
            "The last column follows the ten concepts of each sample that were predicted worst."
        )
        document.add("Interventions", Figure("realignment", caption, draw.realigned_curves(drawn), paired))


def add_concepts(document: Document, findings: Findings, confirmation: Confirmation) -> None:
    _add_scores(document, findings, confirmation)
    rows, order = confirmation.complete, list(confirmation.round.configurations)
    if any("similarity" in name for name in findings.study.show):
        _add_similarities(document, _details(findings, "similarities", rows, order))
    _add_heatmaps(document, _details(findings, "heatmaps", rows.drop_duplicates("label"), order))


def _add_scores(document: Document, findings: Findings, confirmation: Confirmation) -> None:
    concepts = _details(findings, "concepts", confirmation.complete, [confirmation.recommended])
    concepts = concepts[concepts["split"] == "test"]
    if len(concepts):
        table = concepts.groupby("concept", sort=False)[["accuracy", "auc", "f1"]].mean().reset_index()
        shown = table.map(value_text).set_axis(["Concept", "Accuracy", "AUC", "F1"], axis=1)
        caption = f"Each concept on the test split, for {confirmation.recommended}; means over seeds."
        document.add("Concepts", Table("concepts", caption, table, shown, interactive=True))


def _add_similarities(document: Document, found: pd.DataFrame) -> None:
    found = found[
        (found["split"] == "test") | (found["split"].str.startswith("test") & (found["across"] == "background"))
    ]
    if len(found):
        edges = np.linspace(-1, 1, len(found["shares"].iloc[0]) + 1)
        long = (
            found.explode("shares")
            .assign(cosine=np.tile((edges[1:] + edges[:-1]) / 2, len(found)))
            .astype({"shares": float})
        )
        table = (
            long.groupby(["across", "split", "configuration", "cosine"], sort=False)["shares"]
            .mean()
            .reset_index(name="share")
        )
        caption = "Similarity of a concept's embeddings in two samples that have it, and on two backgrounds."
        document.add("Concepts", Figure("similarity", caption, draw.similarities(table), table))


def _add_heatmaps(document: Document, maps: pd.DataFrame) -> None:
    if len(maps):
        cases = maps.groupby(["sample", "concept"], sort=False).ngroup()
        caption = "The brighter a cell, the more the concept's logit falls when it is hidden. Scales differ."
        table = maps[["configuration", "sample", "concept"]].assign(
            drops=[" ".join(f"{v:.4g}" for v in d) for d in maps["drops"]]
        )
        document.add("Concepts", Figure("heatmaps", caption, draw.heatmaps(maps[cases < _MOST_MAPS]), table))


def _details(findings: Findings, table: str, rows: pd.DataFrame, order: list[str]) -> pd.DataFrame:
    """A detail table for some configurations, in their order, with a ``configuration`` column."""
    label = {trial: name for name in order for trial in rows["trial_id"][rows["label"] == name]}
    found = findings.store.details(table, label)
    return found.assign(configuration=found["trial_id"].map(label))
