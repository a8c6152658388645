"""The confirmed configurations side by side."""

import math

import pandas as pd

from recem.analysis import confirmation_tables as tables
from recem.analysis.confirmation import Confirmation
from recem.analysis.findings import Findings
from recem.errors import counted
from recem.report.document import Document, Figure, Table, Text
from recem.report.recommendation_sentences import ORIGINS
from recem.report.wording import MISSING, Scale, p_text, value_text

_SECTION = "Confirmation"


def add_confirmation(document: Document, findings: Findings, confirmation: Confirmation) -> None:
    rounds = len(findings.study.rounds)
    sentences = [
        f"Each configuration is trained on the same {counted(confirmation.round.seeds, 'seed')}, which no search used.",
        f"This is confirmation round {confirmation.round.number} of {rounds}.",
    ]
    if rounds > 1:
        sentences.append("Each further round is another look at the same validation and test samples.")
    origins = [f"{label} is {ORIGINS[own.origin]}" for label, own in confirmation.round.expected.items()]
    if origins:
        sentences.append(f"Of the finalists, {'; '.join(origins)}.")
    sentences.append("Choices are made on validation; test is only reported.")
    document.add(_SECTION, Text(" ".join(sentences)), _scores(findings, confirmation))
    _add_settings(document, confirmation)
    _add_differences(document, findings, confirmation)
    if len(published := tables.beside_published(confirmation)):
        document.add(_SECTION, _published(published, findings))


def _scores(findings: Findings, confirmation: Confirmation) -> Table:
    data = tables.scores(findings, confirmation)
    objective = Scale(findings.objective)
    shown = pd.DataFrame({"Configuration": data["configuration"], "Seeds": data["seeds"]})
    caption = "Mean ± standard deviation over seeds."
    if (in_search := data[f"searched {objective.name}"]).notna().any():
        shown["In the search"] = in_search.map(objective.level)
        caption += f" “In the search” is the {objective.name} that it had there, which is biased in its favour."
    for scale in map(Scale, findings.confirmed_measures):
        pairs = zip(data[scale.name], data[f"{scale.name} sd"], strict=True)
        shown[scale.heading] = [_with_deviation(scale, mean, deviation) for mean, deviation in pairs]
    return Table("scores", caption, data, shown)


def _with_deviation(scale: Scale, mean: float, deviation: float) -> str:
    if math.isnan(deviation):
        return scale.level(mean)
    spread = f"{100 * deviation:.2f}" if scale.points else f"{deviation:.2g}"
    return f"{scale.level(mean)} ± {spread}"


def _add_settings(document: Document, confirmation: Confirmation) -> None:
    differing = tables.differing_settings(confirmation)
    if differing.empty:
        return
    if len(differing.columns) > len(differing):
        table = differing.T.rename_axis("Configuration").reset_index(allow_duplicates=True)
    else:
        table = differing.rename_axis("Setting").reset_index(allow_duplicates=True)
    if confirmation.store.study.workload == "concept":
        caption = (
            f"The settings that were searched or that differ, by a model's own defaults too. {MISSING} marks no effect."
        )
    else:
        caption = f"The settings that were searched or that differ. {MISSING} marks a default that is not a number."
    document.add(_SECTION, Table("configurations", caption, table, table.map(value_text)))


def _add_differences(document: Document, findings: Findings, confirmation: Confirmation) -> None:
    data = pd.DataFrame(tables.differences(findings, confirmation))
    if data.empty:
        return
    scales = {name: Scale(findings.measure(name)) for name in data["metric"].unique()}
    caption = f"Paired differences from {confirmation.reference}, with 95% intervals. They cover the seeds"
    if data["over_samples"].any():
        caption += " and, for accuracies and intervention scores, the sample of images too"
    options = {"scales": list(scales.values()), "reference": confirmation.reference}
    document.add(_SECTION, Figure("differences", f"{caption}.", data, chart="differences", options=options))
    shown = pd.DataFrame(
        {
            "Configuration": row.configuration,
            "Metric": row.metric,
            "Difference [95%]": scales[row.metric].interval(row),
            "p": p_text(row.p),
            "p after Holm": p_text(row.p_holm),
        }
        for row in data[data["metric"].isin(list(scales)[:2])].itertuples()
    )
    caption = (
        "The tests on the objective. Holm's correction runs over the configurations; the intervals are not widened."
    )
    document.add(_SECTION, Table("tests", caption, data, shown))


def _published(table: pd.DataFrame, findings: Findings) -> Table:
    shown = []
    for row in table.itertuples():
        scale = Scale(findings.measure(row.metric))
        levels = {"Ours": scale.level(row.ours), "Published": scale.level(row.value)}
        shown.append({"Configuration": row.configuration, "Metric": scale.label, **levels, "Source": row.source})
    caption = "Our means beside the papers', which fine-tune a ResNet-34."
    if table["metric"].str.endswith(".ois").any():
        caption += " The two OIS values cannot be compared: our probes train to convergence, which raises the score."
    return Table("published", caption, table, pd.DataFrame(shown))
