"""The confirmed configurations side by side."""

import math

import pandas as pd

from recem.analysis.confirmation import tables
from recem.analysis.confirmation.comparison import Confirmation
from recem.analysis.findings import Findings
from recem.errors import counted
from recem.report.document import CONFIRMATION, MISSING, Block, Document, Figure, Table, Text
from recem.report.text.cautions import misses
from recem.report.text.labels import Labels
from recem.report.text.wording import GAP_COLUMNS, Scale, exact_text, p_text, with_unit_column

_ORIGINS = {
    "optimum": "the surrogate's optimum",
    "smallest change": "the smallest change to the defaults that should get most of the gain",
    "cheaper": "the quickest to train that is not shown to be worse",
    "safer": "a smaller step, which keeps further from a requirement's bound",
    "tried": "based on one of the best that the search tried",
}


def add_confirmation(document: Document, findings: Findings, confirmation: Confirmation, labels: Labels) -> None:
    introduction = _introduction(findings, confirmation) + _ruled_out(findings, labels)
    document.add(CONFIRMATION, Text(" ".join(introduction)), _scores(findings, confirmation, labels))
    document.add(CONFIRMATION, *_settings(findings, confirmation, labels))
    if not any(isinstance(block, Figure) and block.name == "differences" for block in document.blocks()):
        document.add(CONFIRMATION, *differences_figure(findings, confirmation, labels))
    document.add(CONFIRMATION, *_tests(findings, confirmation, labels))


def _introduction(findings: Findings, confirmation: Confirmation) -> list[str]:
    seeds = counted(confirmation.round.seeds, "seed")
    sentences = [f"Each configuration is trained on the same {seeds}, which no search used."]
    if findings.folds > 1:
        sentences.append(
            f"The seeds take turns through {findings.folds} validation folds, so differences are paired by fold, and "
            "their intervals allow for the folds' overlap. All have the same test samples."
        )
    if (rounds := len(findings.history.rounds)) > 1:
        sentences.append(
            f"This is confirmation round {confirmation.round.number} of {rounds}. Each further round is another look "
            "at the same validation and test samples."
        )
    origins = [
        f"{label} is {_ORIGINS[expectation.origin]}" for label, expectation in confirmation.round.expected.items()
    ]
    if origins:
        sentences.append(f"Of the finalists, {'; '.join(origins)}.")
    return [*sentences, "Choices are made on validation; test is only reported."]


def _ruled_out(findings: Findings, labels: Labels) -> list[str]:
    assert findings.recommendation is not None
    return [
        f"Ruled out: {label}, which {misses(breaches, labels)}."
        for label, breaches in findings.recommendation.breaches.items()
        if label != findings.recommended
    ]


def _marked(label: str, findings: Findings) -> str:
    return f"{label} (recommended)" if label == findings.recommended else label


def _scores(findings: Findings, confirmation: Confirmation, labels: Labels) -> Table:
    data = tables.scores(findings, confirmation)
    objective = Scale.of(labels, findings.objective.name)
    columns = [data["configuration"].map(lambda label: _marked(label, findings)), data["seeds"]]
    titles = ["Configuration", "Seeds"]
    caption = "Mean ± standard deviation over seeds. The best mean is bold."
    if (in_search := data[f"searched {objective.name}"]).notna().any():
        columns.append(in_search.map(objective.level))
        titles.append(f"In the search{objective.level_unit}")
        caption += f" “In the search” is the {objective.words} that it had there, which is biased in its favour."
        caption += " It allows for how easy each fold is." * (findings.folds > 1)
    in_units = objective.in_units(data, levels=[f"searched {objective.name}"])
    best = set()
    for measure in findings.confirmed_measures:
        scale = Scale(measure, labels)
        pairs = zip(data[scale.name], data[f"{scale.name} sd"], strict=True)
        best |= {(row, len(columns)) for row in scale.best_of(data[scale.name].tolist())}
        columns.append(pd.Series([_with_deviation(scale, mean, deviation) for mean, deviation in pairs]))
        titles.append(scale.heading())
        in_units = scale.in_units(in_units, levels=[scale.name], gaps=[f"{scale.name} sd"])
    return Table("scores", caption, in_units, pd.concat(columns, axis=1).set_axis(titles, axis=1), best)


def _with_deviation(scale: Scale, mean: float, deviation: float) -> str:
    if math.isnan(deviation):
        return scale.level(mean)
    spread = f"{100 * deviation:.2f}" if scale.points else f"{deviation:.2g}"
    return f"{scale.level(mean)} ± {spread}"


def _settings(findings: Findings, confirmation: Confirmation, labels: Labels) -> list[Block]:
    differing = tables.differing_settings(confirmation)
    if differing.empty:
        return []
    shown = differing.map(exact_text).rename(
        index=lambda name: labels.say(name, title=True), columns=lambda label: _marked(label, findings)
    )
    data, shown = _upright(differing), _upright(shown)
    caption = "The settings that were searched or that differ"
    if findings.study.null_means_idle:
        caption += f", by a model's own defaults too. {MISSING} marks a setting that has no effect there."
    else:
        caption += f". {MISSING} marks a setting that does not count there, or a default that is not a number."
    return [Table("configurations", caption, data, shown)]


def _upright(by_setting: pd.DataFrame) -> pd.DataFrame:
    """Return the table with a row per setting, or with a row per configuration if there are more of those."""
    is_wide = len(by_setting.columns) > len(by_setting)
    table = by_setting.T.rename_axis("Configuration") if is_wide else by_setting.rename_axis("Setting")
    return table.reset_index(allow_duplicates=True)


def differences_figure(findings: Findings, confirmation: Confirmation, labels: Labels) -> list[Block]:
    gaps = pd.DataFrame(tables.differences(findings, confirmation))
    if gaps.empty:
        return []
    caption = "Differences on the same seeds, with 95% intervals. They cover the seeds"
    if gaps["over_samples"].any():
        caption += " and, for scores that are a mean over samples, the sample of data too"
    options = {
        "scales": [Scale.of(labels, name) for name in gaps["metric"].unique()],
        "reference": confirmation.reference,
    }
    data = with_unit_column(gaps, labels, GAP_COLUMNS, "points")
    title = f"Each configuration against {confirmation.reference}"
    return [Figure("differences", f"{caption}.", data, ".comparison:differences", options, gaps, title)]


def _tests(findings: Findings, confirmation: Confirmation, labels: Labels) -> list[Block]:
    gaps = pd.DataFrame(tables.differences(findings, confirmation))
    if gaps.empty:
        return []
    first_metrics = gaps["metric"].unique()[:2]
    shown = pd.DataFrame(
        {
            "Configuration": _marked(row.configuration, findings),
            "Score": Scale.of(labels, row.metric).heading(),
            "Difference [95% interval]": Scale.of(labels, row.metric).interval(row),
            "p": p_text(row.p),
            "p after Holm": p_text(row.p_holm),
        }
        for row in gaps[gaps["metric"].isin(first_metrics)].itertuples()
    )
    caption = (
        f"Tests against {confirmation.reference}. A difference counts as shown if p is below 0.05 after Holm's "
        "correction over the configurations. The intervals are not widened for that."
    )
    return [Table("tests", caption, with_unit_column(gaps, labels, GAP_COLUMNS, "points"), shown)]
