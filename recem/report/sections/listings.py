"""The long tables that the page filters and sorts, and what opens from a trial's row."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from recem.analysis.external.findings import TableFindings
from recem.analysis.findings import Findings
from recem.analysis.health.learning import CORRECTIONS, improving_by_trial
from recem.analysis.health.outcomes import outcomes
from recem.analysis.vocabulary import Vocabulary
from recem.errors import counted
from recem.report.document import Listing
from recem.report.text.labels import Labels
from recem.report.text.wording import Scale, exact_text, value_text

MOST_ROWS = 20_000
_MOST_LATEX_ROWS = 500
_POINTS_IN_ALL = 300_000
_POINTS_OF_A_CURVE = (6, 100)
"""The least and the most points that a trial's curve is thinned to."""
_TRIALS_AT_ONCE = 2500
_DIGITS = 5


@dataclass(frozen=True)
class Column:
    title: str
    values: pd.Series
    code: str = ""
    is_setting: bool = False


def listing(name: str, caption: str, data: pd.DataFrame, columns: Sequence[Column], noun: str, **more: Any) -> Listing:
    cells = [[_cell(value, column.is_setting) for value in column.values.tolist()] for column in columns]
    rows = [list(row) for row in zip(*cells, strict=True)]
    shown = pd.DataFrame(
        [list(map(exact_text, row)) for row in rows[:_MOST_LATEX_ROWS]], columns=[column.title for column in columns]
    )
    if len(rows) > _MOST_LATEX_ROWS:
        caption += f" The LaTeX file has the first {_MOST_LATEX_ROWS} rows."
    titles = [
        {
            "title": column.title,
            "code": "" if column.code.lower() == column.title.lower() else column.code,
            "setting": column.is_setting,
        }
        for column in columns
    ]
    return Listing(name, caption, data, shown, content={"noun": noun, "columns": titles, "rows": rows} | more)


def _cell(value: Any, exact: bool) -> float | str | None:
    if pd.isna(value):
        return None
    if isinstance(value, bool) or not isinstance(value, int | float) or not math.isfinite(value):
        return value_text(value)
    return value if exact or isinstance(value, int) else float(f"{value:.{_DIGITS}g}")


def _settings(rows: pd.DataFrame, names: Sequence[str], labels: Labels) -> list[Column]:
    return [Column(labels.title(name), rows[name], labels.code(name), True) for name in dict.fromkeys(names)]


def _scores(rows: pd.DataFrame, names: Sequence[str], labels: Labels) -> list[Column]:
    scales = [Scale.of(labels, name) for name in names]
    return [Column(scale.label, scale.factor * rows[scale.name], labels.code(scale.name)) for scale in scales]


def _caption(count: int) -> str:
    limit_note = f" The page holds {MOST_ROWS:,} of them, the best among them." if count > MOST_ROWS else ""
    return (
        f"{counted(count, 'trial')}.{limit_note} The CSV file has every trial, with scores as measured, not in percent."
    )


def _listed_scores(scores: pd.Series) -> pd.Series:
    """Return the scores of the rows that the page holds, the best first. Higher is better."""
    return scores.where(np.isfinite(scores)).sort_values(ascending=False, kind="stable").head(MOST_ROWS)


def _marks(scores: pd.Series, recommended: Collection[object] = ()) -> Column:
    best = scores.max()
    texts = []
    for row, score in scores.items():
        marks = {"best": score == best, "recommended": row in recommended}
        texts.append(", ".join(mark for mark, holds in marks.items() if holds) or None)
    return Column("Mark", pd.Series(texts, dtype=object))


def of_table(findings: TableFindings, labels: Labels) -> Listing:
    trials = findings.trials
    main = findings.measure(next(iter(findings.sensitivities)))
    scores = _listed_scores(main.sign * trials[main.name])
    rows = trials.loc[scores.index]
    columns = [Column("Row", rows.index.to_series()), _marks(scores)]
    columns += _scores(rows, list(findings.sensitivities), labels)
    if failures := findings.sensitivities[main.name].failures:
        ended = dict.fromkeys(failures.lost, "no score") | dict.fromkeys(failures.collapsed, "collapsed")
        columns.append(Column("Outcome", rows.index.to_series().map(ended)))
    columns += _settings(rows, list(findings.table.space), labels)
    return listing("trials", _caption(len(trials)), trials, columns, "trial", marks=1)


def of_study(findings: Findings, labels: Labels) -> Listing:
    study = findings.study
    trials = findings.trials
    objective = findings.objective
    measured = findings.complete.get(objective.name, pd.Series(dtype=float))
    scores = _listed_scores(objective.sign * measured.reindex(trials.index))
    rows = trials.loc[scores.index]
    confirmed = findings.confirmation.as_measured if findings.confirmation else trials.iloc[:0]
    facts = {"Phase": "phase", "Label": "label", "Configuration": "config_id", "Seed": "seed"}
    metrics = [name for name in dict.fromkeys([*findings.shown_metrics, *findings.sensitivities]) if name in rows]
    settings = [*study.space, *(name for point in study.compare.values() for name in point)]
    panels, curves, is_improving = _curves(findings, rows["trial_id"].tolist())
    columns = [
        Column("Trial", rows["trial_id"]),
        _marks(scores, confirmed.index[confirmed["label"] == findings.recommended]),
        *_scores(rows, metrics[:1], labels),
        Column("Outcome", outcomes(findings, is_improving)[rows.index]),
        *(Column(title, rows[name]) for title, name in facts.items()),
        *_settings(rows, settings, labels),
        *_scores(rows, metrics[1:], labels),
        Column("Seconds", rows["seconds"].round(1)),
    ]
    needed = dict.fromkeys(["trial_id", "round", "label", "seed", "threads", "error", *study.space])
    details = [
        {
            "command": findings.command(findings.point_of(row), row),
            "error": row["error"] if isinstance(row["error"], str) else "",
            "curves": curves.get(row["trial_id"], []),
        }
        for row in rows.filter([*needed, *findings.repeated_with]).to_dict("records")
    ]
    caption = _caption(len(trials)) + " Choose a trial to see its curves and its command."
    data = trials.drop(columns="node")
    return listing("trials", caption, data, columns, "trial", marks=1, panels=panels, details=details)


def _curves(findings: Findings, trials: list[str]) -> tuple[list[dict[str, str]], dict[str, list[Any]], pd.Series]:
    """Return the panels' titles, each trial's curves, and whether it was still improving.

    A curve is its panel's number, the epochs, the values and the kept epoch. A large study's curves are thinned, to
    keep the page small.
    """
    panels: dict[tuple[str, str], int] = {}
    by_trial: dict[str, list[Any]] = {}
    improving = []
    for start in range(0, len(trials), _TRIALS_AT_ONCE):
        batch = trials[start : start + _TRIALS_AT_ONCE]
        curves = findings.trial_curves(batch).sort_values("epoch", kind="stable", ignore_index=True)
        improving.append(improving_by_trial(curves, *findings.monitor))
        groups = curves.groupby(["trial_id", "stage", "name"]).indices
        most = int(np.clip(_POINTS_IN_ALL * len(batch) / len(trials) / max(len(groups), 1), *_POINTS_OF_A_CURVE))
        epochs, values, kept = (curves[column].to_numpy() for column in ("epoch", "value", "kept"))
        for (trial, stage, name), rows in groups.items():
            marked = rows[kept[rows].astype(bool)]
            spread = rows[np.linspace(0, len(rows) - 1, min(most, len(rows))).round().astype(int)]
            drawn = rows[np.isin(rows, [*spread, *marked])]
            numbers = [float(f"{value:.4g}") for value in values[drawn]]
            panel = panels.setdefault((stage, name), len(panels))
            by_trial.setdefault(trial, []).append([panel, epochs[drawn].tolist(), numbers, epochs[marked].tolist()])
    return [_panel(stage, name, findings.vocabulary) for stage, name in panels], by_trial, pd.concat(improving)


def _panel(stage: str, name: str, vocabulary: Vocabulary) -> dict[str, str]:
    title = f"{vocabulary.stages.get(stage, stage).capitalize()}: {name}" if stage else name
    return {"title": title, "x": CORRECTIONS if stage == CORRECTIONS else "epoch", "kept": vocabulary.kept_epoch}
