"""The recommendation, and the confirmed configurations side by side."""

import math
from dataclasses import asdict

import pandas as pd

from recem.analysis.confirmation import Confirmation
from recem.analysis.findings import Findings
from recem.definition import DEFAULTS_LABEL
from recem.records import metric
from recem.report import comparison_figures as draw
from recem.report.document import Document, Figure, Table, Text
from recem.report.wording import MISSING, Scale, counted, p_text, value_text
from recem.store.description import Description

_SECTION = "Confirmation"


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
    base = "the defaults" if reference == DEFAULTS_LABEL else f"{reference} (the reference)"
    gaps = {k: d for k, d in confirmation.against_reference(objective).items() if not math.isnan(d.mean)}
    unit = " points" if scale.points else ""
    if chosen == reference:
        if not gaps:
            return [f"Recommended: {base}. No other configuration has results to set against that."]
        label, gap = max(gaps.items(), key=lambda item: item[1].mean * metric(objective).sign)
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
    _add_settings(document, confirmation, labels)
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


def _add_settings(document: Document, confirmation: Confirmation, labels: list[str]) -> None:
    """Each model brings its own defaults, so configurations can differ in more than the study declares."""
    study = confirmation.store.study
    names = [name for name in study.defaults if name in study.columns]
    values = pd.DataFrame({label: confirmation.of(label).iloc[0][names] for label in labels})
    differing = values[(values.nunique(axis=1) > 1) | (values.index.isin(study.space) & (not study.tune_each))]
    if differing.empty:
        return
    if len(labels) > len(differing):
        table = differing.T.rename_axis("Configuration").reset_index()
    else:
        table = differing.rename_axis("Setting").reset_index(allow_duplicates=True)
    caption = (
        f"The settings that were searched or that differ, by a model's own defaults too. {MISSING} marks no effect."
    )
    document.add(_SECTION, Table("configurations", caption, table, table.map(value_text)))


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
    caption = "Our means beside the papers', which fine-tune a ResNet-34."
    if table["metric"].str.endswith(".ois").any():
        caption += " The two OIS values cannot be compared: our probes train to convergence, which raises the score."
    return Table("published", caption, table, shown)
