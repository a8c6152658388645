"""The sentences, tables and figures that come from the confirm phase."""

import math
from dataclasses import asdict

import numpy as np
import pandas as pd

from recem.analysis.confirmation import Confirmation, Verdict
from recem.analysis.findings import Findings
from recem.report import comparison_figures as draw
from recem.report.document import Document, Figure, Table, Text
from recem.report.wording import MISSING, Scale, counted, p_text, value_text
from recem.store.description import Description

_SECTION = "Confirmation"
_MOST_CURVE_ROWS = 7
_MOST_MAPS = 6


def on_test(name: str) -> str:
    return f"test{name.removeprefix('val')}"


def shown_metrics(study: Description) -> list[Scale]:
    """The objectives, their test twins, and what the study asked for where the data has it."""
    names = [
        *study.objectives,
        *map(on_test, study.objectives),
        *(study.show or ["test.task_accuracy", "test.concept_accuracy"]),
    ]
    return [Scale.of(name) for name in dict.fromkeys(names) if name in study.columns]


def recommendation_sentences(confirmation: Confirmation, objective: str) -> list[str]:
    chosen, reference, scale = confirmation.recommended, confirmation.reference, Scale.of(objective)
    base = "the defaults" if reference == "defaults" else f"{reference} (the reference)"
    gaps = {k: d for k, d in confirmation.against_reference(objective).items() if not math.isnan(d.mean)}
    unit = " points" if scale.points else ""
    if chosen == reference:
        if not gaps:
            return [f"Recommended: {base}. No other configuration has results to set against that."]
        label, gap = max(gaps.items(), key=lambda item: item[1].mean * (-1 if scale.minimize else 1))
        nearest = (
            f"{label}, differs by {scale.interval(gap)}{unit} of {objective} on {counted(gap.seeds, 'fresh seed')}"
        )
        return [f"Recommended: {base}. Nothing is shown to do better on validation; the nearest, {nearest}."]
    if chosen not in gaps:
        return [f"Recommended: {chosen}, since training diverged with {base}."]
    gap = gaps[chosen]
    text = f"Recommended: {chosen}. Against {base}, {objective} changes by {scale.interval(gap)}{unit}"
    text += f" on {counted(gap.seeds, 'fresh seed')}"
    if (test := confirmation.between(chosen, reference, on_test(objective))).seeds:
        text += f", and on the test split by {scale.interval(test)}"
    return [f"{text} (95% intervals)."]


def realignment_sentences(confirmation: Confirmation) -> list[str]:
    rows = confirmation.of(confirmation.recommended)
    if rows.empty or rows["realigner.kind"].iloc[0] == "none":
        return []
    accuracy, loss = (
        " to ".join(Scale.of(name).level(rows[f"test.{kind}{name}"].mean()) for kind in ("plain_", ""))
        for name in ("intervention_accuracy", "intervention_loss")
    )
    return [
        f"For the recommended configuration, realignment takes the mean test accuracy under corrections from "
        f"{accuracy}%, and the concept loss from {loss}."
    ]


def add_confirmation(document: Document, findings: Findings, confirmation: Confirmation) -> None:
    study, labels = findings.study, [k for k in confirmation.round.configurations if len(confirmation.of(k))]
    scales = [scale for scale in shown_metrics(study) if confirmation.complete[scale.name].notna().any()]
    rounds = len(study.rounds)
    text = (
        f"Each configuration is trained on the same {counted(confirmation.round.seeds, 'seed')}, which no search used."
    )
    text += f" This is confirmation round {confirmation.round.number} of {rounds}."
    text += " Each further round is another look at the same validation and test samples." * (rounds > 1)
    document.add(_SECTION, Text(f"{text} Choices are made on validation; test is only reported."))
    document.add(_SECTION, _scores(findings, confirmation, labels, scales))
    if study.space and any(confirmation.round.configurations[k].keys() & study.space.keys() for k in labels):
        values = pd.DataFrame(
            {
                k: confirmation.of(k).iloc[0][list(study.space)]
                for k in labels
                if study.tune_each or k not in study.compare
            }
        )
        table = values.rename_axis("Setting").reset_index(allow_duplicates=True)
        document.add(
            _SECTION,
            Table("configurations", "The searched settings of each configuration.", table, table.map(value_text)),
        )
    _add_differences(document, confirmation, scales)
    if published := [
        row for row in study.published if row["configuration"] in labels and row["metric"] in study.columns
    ]:
        document.add(_SECTION, _published(pd.DataFrame(published), confirmation))
    document.summary["confirmation"] = {
        "round": confirmation.round.number,
        "rounds": rounds,
        "scores": {k: {scale.name: confirmation.of(k)[scale.name].mean() for scale in scales} for k in labels},
    } | document.summary.get("confirmation", {})


def _scores(findings: Findings, confirmation: Confirmation, labels: list[str], scales: list[Scale]) -> Table:
    data, shown, objective = [], [], Scale.of(findings.objective)
    for label in labels:
        rows = confirmation.of(label)
        searched = findings.searched[objective.name].get(rows["config_id"].iloc[0], math.nan)
        data.append({"configuration": label, "seeds": len(rows), f"searched {objective.name}": searched})
        shown.append({"Configuration": label, "Seeds": len(rows), "In the search": objective.level(searched)})
        for scale in scales:
            mean, deviation = rows[scale.name].mean(), rows[scale.name].std()
            data[-1] |= {scale.name: mean, f"{scale.name} sd": deviation}
            spread = "" if math.isnan(deviation) else f" ± {scale.factor * deviation:.{'2f' if scale.points else '2g'}}"
            shown[-1][scale.heading] = scale.level(mean) + spread
    table, caption = pd.DataFrame(shown), "Mean ± standard deviation over seeds."
    if (table["In the search"] == MISSING).all():
        return Table("scores", caption, pd.DataFrame(data), table.drop(columns="In the search"))
    caption += f" “In the search” is the {objective.name} that got it chosen, which is biased in its favour."
    return Table("scores", caption, pd.DataFrame(data), table)


def _add_differences(document: Document, confirmation: Confirmation, scales: list[Scale]) -> None:
    found = [(s, k, d) for s in scales for k, d in confirmation.against_reference(s.name).items() if d.seeds]
    rows = [{"configuration": label, "metric": scale.name} | asdict(gap) for scale, label, gap in found]
    document.summary["confirmation"] = {"reference": confirmation.reference, "differences": rows}
    if not found:
        return
    data, drawn = pd.DataFrame(rows), list(dict.fromkeys(scale for scale, _, _ in found))
    caption = (
        f"Paired differences from {confirmation.reference}, with 95% intervals. They cover the seeds and, "
        "for accuracies and intervention scores, the sample of images too."
    )
    document.add(_SECTION, Figure("differences", caption, draw.differences(data, drawn, confirmation.reference), data))
    chief = [item for item in found if item[0] in drawn[:2]]
    shown = pd.DataFrame(
        {
            "Configuration": k,
            "Metric": s.name,
            "Difference [95%]": s.interval(d),
            "p": p_text(d.p),
            "p after Holm": p_text(d.p_holm),
        }
        for s, k, d in chief
    )
    caption = (
        "The tests on the objective. Holm's correction runs over the configurations; the intervals are not widened."
    )
    document.add(_SECTION, Table("tests", caption, data, shown))


def _published(table: pd.DataFrame, confirmation: Confirmation) -> Table:
    table["ours"] = [
        confirmation.of(k)[name].mean() for k, name in zip(table["configuration"], table["metric"], strict=True)
    ]
    shown = pd.DataFrame(
        {
            "Configuration": r.configuration,
            "Metric": (s := Scale.of(r.metric)).label,
            "Ours": s.level(r.ours),
            "Published": s.level(r.value),
            "Source": r.source,
        }
        for r in table.itertuples()
    )
    return Table("published", "Our means beside the papers', which fine-tune a ResNet-34.", table, shown)


def add_claims(document: Document, verdicts: list[Verdict], study: Description, setting: str) -> None:
    document.summary["claims"] = [asdict(verdict) | {"holds_for": setting} for verdict in verdicts]
    if untested := [claim["text"] for claim in study.claims if claim["metric"] not in study.columns]:
        document.add("Claims", Text(f"This data set has no split to test these on: {'; '.join(untested)}."))
    if not verdicts:
        return
    data = pd.DataFrame(
        {k: v for k, v in asdict(verdict).items() if k != "difference"} | asdict(verdict.difference)
        for verdict in verdicts
    )
    shown = pd.DataFrame(
        {
            "Claim": verdict.text,
            "Verdict": verdict.verdict,
            "Metric": verdict.metric,
            "Difference [95%]": Scale.of(verdict.metric).interval(verdict.difference),
            "p after Holm": p_text(verdict.difference.p_holm),
        }
        for verdict in verdicts
    )
    caption = (
        f"The verdicts hold for {setting}. A difference is the favoured configuration's score less the other's, "
        "in points for an accuracy. Undecided does not mean that there is no effect."
    )
    document.add("Claims", Table("claims", caption, data, shown))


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


def add_representations(document: Document, findings: Findings, confirmation: Confirmation) -> None:
    rows, order = confirmation.complete, list(confirmation.round.configurations)
    concepts = _details(findings, "concepts", rows, [confirmation.recommended]).query("split == 'test'")
    if len(concepts):
        table = concepts.groupby("concept", sort=False)[["accuracy", "auc", "f1"]].mean().reset_index()
        shown = table.map(value_text).set_axis(["Concept", "Accuracy", "AUC", "F1"], axis=1)
        caption = f"Each concept on the test split, for {confirmation.recommended}; means over seeds."
        document.add("Concepts", Table("concepts", caption, table, shown, interactive=True))
    found = _details(findings, "similarities", rows, order)
    found = found[
        (found["split"] == "test") | (found["split"].str.startswith("test") & (found["across"] == "background"))
    ]
    if len(found) and any("similarity" in name for name in findings.study.show):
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
    maps = _details(findings, "heatmaps", rows.drop_duplicates("label"), order)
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
