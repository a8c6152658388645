"""How training and the search went: learning curves, the best score so far, and trade-offs."""

from collections.abc import Mapping

import pandas as pd

from recem.analysis import search_progress
from recem.analysis.findings import Findings
from recem.analysis.health import learning
from recem.report.document import LEARNING, MISSING, TRADE_OFFS, Block, Document, Figure, Table
from recem.report.text.labels import Labels, in_words
from recem.report.text.wording import Scale, exact_text

_MOST_EPOCHS_DRAWN = 400
_UNITS = {"hours": 3600, "minutes": 60, "seconds": 1}


def add_learning_curves(document: Document, findings: Findings) -> None:
    curves = findings.representative_curves()
    if curves.empty:
        return
    vocabulary = findings.vocabulary
    monitor, sign = findings.monitor
    kept = vocabulary.kept_epoch
    caption = f"{vocabulary.curves_source} Lines are means over the seeds that reached each epoch, and bands span them."
    if monitor:
        caption += f" A dot marks each seed's {kept}, by its {in_words(monitor)}."
    means = learning.mean_curves(curves)
    position = means.groupby(["stage", "name", "configuration"]).cumcount()
    stride = position.max() // _MOST_EPOCHS_DRAWN + 1
    thinned = means[(position % stride == 0) | (means["kept"] > 0)]
    if stride > 1:
        caption += f" The figure and its CSV file have one epoch in {stride:,}."
    options = {"stages": vocabulary.stages, "kept": kept}
    figure = Figure(
        "learning_curves", caption.strip(), thinned, ".comparison:learning_curves", options, title="Learning curves"
    )
    document.add(LEARNING, figure)
    if monitor and len(table := learning.convergence(curves, monitor, sign)):
        document.add(LEARNING, _convergence(table, in_words(monitor), kept, vocabulary.stages))


def _convergence(table: pd.DataFrame, monitor: str, kept: str, stages: Mapping[str, str]) -> Table:
    rows = []
    for row in table.itertuples():
        cells = {"Configuration": row.configuration} | ({"Part": stages.get(row.stage, row.stage)} if row.stage else {})
        cells["Last epoch"] = _span(row.last_epoch_least, row.last_epoch_most)
        cells[kept.capitalize()] = _span(row.kept_epoch_least, row.kept_epoch_most)
        if row.seeds_still_improving:
            verdict = f"no: still improving on {row.seeds_still_improving:.0f} of {row.seeds} seeds"
        else:
            verdict = "yes" if row.seeds_judged else "one epoch cannot tell"
        rows.append(cells | {"Converged": verdict})
    caption = f"A run has converged if the last tenth of its epochs improved its {monitor} by no more than 1%."
    return Table("convergence", caption, table, pd.DataFrame(rows))


def _span(least: float, most: float) -> str:
    return MISSING if pd.isna(least) else " to ".join(dict.fromkeys([f"{least:.0f}", f"{most:.0f}"]))


def progress_of_study(findings: Findings, labels: Labels) -> list[Block]:
    table = search_progress.of_study(findings)
    if table["score"].count() < 2:
        return []
    scale = Scale.of(labels, findings.objective.name)
    unit = next((name for name, size in _UNITS.items() if table["seconds"].max() >= 2 * size), "seconds")
    table = table.rename(columns={"seconds": "spent"}).assign(spent=table["seconds"] / _UNITS[unit])
    confirmed = {}
    if confirmation := findings.confirmation:
        for kind, label in (("default", findings.reference), ("recommended", findings.recommended)):
            if pd.notna(score := confirmation.of(label)[scale.name].mean()):
                confirmed[kind] = score
    return [progress_figure(table, scale, f"Compute spent (worker-{unit})", confirmed)]


def progress_figure(table: pd.DataFrame, scale: Scale, cost: str, confirmed: dict[str, float]) -> Figure:
    caption = (
        "The best single trial so far. It owes something to luck, so it overstates what its settings would score "
        "again. The worst tenth of the trials may lie off the scale."
    )
    return Figure(
        f"{scale.labels.slug(scale.name)}_progress",
        caption,
        scale.in_units(table, levels=["score", "best"]).rename(columns={"spent": cost.lower()}),
        ".search:progress",
        {"scale": scale, "cost": cost, "confirmed": confirmed},
        table,
        title=f"Best {scale.words} during the search",
    )


def add_pareto(document: Document, findings: Findings, labels: Labels) -> None:
    front = findings.pareto_front
    if front is None:
        return
    scales = [Scale.of(labels, name) for name in findings.study.objectives]
    columns = [front["config_id"].rename("Configuration")]
    columns += [front[scale.name].map(scale.level).rename(scale.heading()) for scale in scales]
    columns += [front[name].map(exact_text).rename(labels.say(name, title=True)) for name in findings.study.space]
    searched = findings.searched.reset_index()
    data = searched
    for scale in scales:
        data = scale.in_units(data, levels=[scale.name])
    best = {
        (row, column)
        for column, scale in enumerate(scales, start=1)
        for row in scale.best_of(front[scale.name].tolist())
    }
    caption = "Every searched configuration, with the Pareto front. Their scores are not confirmed."
    options = {"first": scales[0], "second": scales[1]}
    figure = Figure(
        "pareto", caption, data, ".search:pareto", options, searched, "The trade-off between the objectives"
    )
    on_front = data[data["pareto"]].drop(columns="pareto")
    table = Table("pareto_front", "The Pareto front. The best is bold.", on_front, pd.concat(columns, axis=1), best)
    document.add(TRADE_OFFS, figure, table)
