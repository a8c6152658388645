"""Anyone's table of trials: Optuna's, Ray Tune's, a W&B export, scikit-learn's, or a spreadsheet."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

from recem.analysis.external import columns
from recem.analysis.external.settings import read_setting, sampling_warnings, with_gaps_named
from recem.analysis.external.states import fold_scores, states, stopped_early
from recem.cache.hashing import digest
from recem.config.space import MOST_SETTINGS, Range
from recem.errors import InputError, counted, some
from recem.files.tables import Table, from_frame, read_table

_MOST_LEVELS_OF_A_SETTING = 12


@dataclass
class Trials:
    """A table's trials, ready for analysis. They are indexed by the rows' numbers in the file."""

    name: str
    settings: pd.DataFrame
    metrics: pd.DataFrame
    """The metrics' values, which are NaN where a trial failed or did not finish."""
    unfinished: pd.Series
    titles: dict[str, str]
    """The title of each metric's column."""
    folds: dict[str, pd.DataFrame]
    """The scores of each metric that is a mean over folds, with a column per fold."""
    log_metrics: list[str]
    space: dict[str, Range]
    hidden_settings: list[str]
    """Columns that are not among the settings, but vary between rows that otherwise pass for replicates."""
    warnings: list[str]

    @property
    def fingerprint(self) -> str:
        return digest(self.settings.to_json(orient="values"), self.metrics.to_numpy())


def read_trials(
    source: Path | pd.DataFrame, metrics: list[str], params: list[str], logs: list[str], keep_stopped: bool = False
) -> Trials:
    if not metrics:
        raise InputError("--metric must name a column.")
    if isinstance(source, pd.DataFrame):
        table = from_frame(source)
    else:
        table = read_table(source, columns.spellings([*metrics, *params]))
    warnings: list[str] = []
    table = columns.with_dicts_expanded(_explored(table, warnings))
    titles = {name: columns.metric_column(table, name) for name in metrics}
    searched = columns.setting_columns(table, params, set(titles.values()))
    if len(searched) > MOST_SETTINGS:
        raise InputError(f"--params takes 1 to {MOST_SETTINGS} columns; got {len(searched)}.")
    for name, title in titles.items():
        if title in searched.values():
            raise InputError(f"{name!r} is both the metric and one of --params.")
    logged = {name: columns.setting_column(table, name) for name in logs if name not in titles}
    if stray := [name for name, column in logged.items() if column not in searched.values()]:
        raise InputError(f"--log names {some(stray)}, which neither --params nor --metric does.")

    table = _without_blank_rows(table, list(searched.values()), list(titles.values()), warnings)
    values, unfinished = _metrics(table, titles, list(searched.values()), keep_stopped, warnings)
    settings, space = _settings(table, searched, set(logged.values()), ~unfinished, warnings)
    folds = {name: scores for name in titles if (scores := fold_scores(table, values[name])) is not None}
    others = [column for column in table.cells if column not in {*searched.values(), *titles.values()}]
    hidden = _hidden_settings(table, others, settings, values.iloc[:, 0], warnings)
    return Trials(
        name=table.name,
        settings=settings,
        metrics=values,
        unfinished=unfinished,
        titles=titles,
        folds=folds,
        log_metrics=[name for name in logs if name in titles],
        space=space,
        hidden_settings=hidden,
        warnings=[*warnings, *sampling_warnings(settings[~unfinished], space)],
    )


def _is_from_recem(table: Table) -> bool:
    return bool(table.find("config_id") and table.find("phase"))


def _explored(table: Table, warnings: list[str]) -> Table:
    """Return only the explore rows of recem's own table, which holds adaptive phases too. Keep any other whole."""
    if not _is_from_recem(table):
        return table
    explored = table.cells[table.require("phase")] == "explore"
    if explored.all() or not explored.any():
        return table
    warnings.append(f"Only the {explored.sum()} explore rows are used.")
    return replace(table, cells=table.cells[explored])


def _without_blank_rows(table: Table, settings: list[str], metrics: list[str], warnings: list[str]) -> Table:
    """Drop the rows that have neither settings nor scores, unless empty is a choice for every setting."""
    unset, unscored = table.missing(settings), table.missing(metrics).all(axis=1)
    blank = unset.all(axis=1) & unscored
    if not blank.any() or blank.all() or unset[~unscored].any().all():
        return table
    rows = f"{counted(blank.sum(), 'row')} ({some(list(blank.index[blank]))})"
    warnings.append(f"Left out, since they hold neither a setting nor a score: {rows}.")
    return replace(table, cells=table.cells[~blank])


def _metrics(
    table: Table, titles: dict[str, str], searched: list[str], keep_stopped: bool, warnings: list[str]
) -> tuple[pd.DataFrame, pd.Series]:
    """Return the metrics' values, and which rows did not finish."""
    values = pd.DataFrame({name: table.numbers(title) for name, title in titles.items()})
    failed, unfinished = states(table)
    values = values.where(np.isfinite(values)).mask(failed, axis=0)
    if not keep_stopped and not _is_from_recem(table):
        short, progress = stopped_early(table, searched, values.notna().any(axis=1) & ~unfinished)
        if short.any():
            warnings.append(
                f"By {progress!r}, {counted(short.sum(), 'row')} stopped before the others. If they stopped because "
                "they had converged, add --keep-stopped."
            )
        unfinished |= short
    if unfinished.any():
        warnings.append(
            f"{unfinished.sum()} of {len(values)} rows are pruned or unfinished, and are left out. They are not "
            "missing at random: a scheduler stops the trials that start badly, so poor values can look better than "
            "they are. The ranges are those of the other rows."
        )
    values = values.mask(unfinished, axis=0)
    for name, title in titles.items():
        if values[name].isna().all():
            raise InputError(f"{table.name}: column {title!r} holds no number from a finished trial.")
        if lost := int((values[name].isna() & ~unfinished).sum()):
            warnings.append(f"{lost} of {len(values)} rows failed or lack {title!r}, and count as failures.")
    return values, unfinished


def _settings(
    table: Table, searched: dict[str, str], logged: set[str], used: pd.Series, warnings: list[str]
) -> tuple[pd.DataFrame, dict[str, Range]]:
    """Return the settings' values and their ranges.

    The ranges are those of the ``used`` rows, since nothing is known of a value at which no trial finished.
    """
    first = ~table.cells.loc[used, list(searched.values())].duplicated().reindex(used.index, fill_value=True)
    read = {name: read_setting(table, column, column in logged, used, first) for name, column in searched.items()}
    if constant := [name for name, (_, span) in read.items() if span is None]:
        among = "" if used.all() else " among the rows that finished"
        warnings.append(f"Left out, since they never vary{among}: {some(constant)}.")
    space = {name: span for name, (_, span) in read.items() if span is not None}
    if not space:
        raise InputError(f"{table.name}: none of {some(list(searched))} takes two values.")
    for name, column in searched.items():
        if (twin := table.find(name)) and not table.cells[twin].equals(table.cells[column]):
            warnings.append(f"{name!r} is read from {column!r}, which was searched. The column {twin!r} differs.")
    settings = pd.DataFrame({name: read[name][0] for name in space})
    return with_gaps_named(settings[used], space, warnings).combine_first(settings)[list(space)], space


def _hidden_settings(
    table: Table, others: list[str], settings: pd.DataFrame, values: pd.Series, warnings: list[str]
) -> list[str]:
    """Return the other columns that seem to be settings, and vary between rows that pass for replicates.

    A marked setting need only vary. Any other column must also explain the differences between replicates.
    """
    configuration = settings.groupby(list(settings), dropna=False).ngroup()
    others = [name for name in others if not columns.marks_replicates(name) and not columns.is_bookkeeping(name)]
    marked = [name for name in columns.marked_settings(table) if name in others and table.cells[name].nunique() > 1]
    hidden = [name for name in marked if table.cells[name].groupby(configuration).nunique().max() > 1]
    replicated = values.notna() & (values.groupby(configuration).transform("count") > 1)
    if replicated.any() and not _is_from_recem(table):
        residuals = (values - values.groupby(configuration).transform("mean"))[replicated]
        unmarked = [name for name in others if name not in marked]
        hidden += [name for name in unmarked if _explains(table.cells[name][replicated], residuals, len(unmarked))]
    if hidden:
        warnings.append(
            f"{some(hidden)} varies between rows that have the same --params. Those rows are no replicates, and what "
            "it causes is taken for noise. Add it to --params."
        )
    if rest := [name for name in marked if name not in hidden]:
        warnings.append(f"Also searched, but not in --params: {some(rest)}. Their effects count as unexplained.")
    return hidden


def _explains(column: pd.Series, residuals: pd.Series, columns_tested: int) -> bool:
    if not 1 < column.nunique() <= min(_MOST_LEVELS_OF_A_SETTING, len(column) // 3):
        return False
    total = float((residuals**2).sum())
    between = float((residuals.groupby(column).transform("mean") ** 2).sum())
    levels = column.nunique()
    degrees = len(column) / 2 - levels + 1  # at least half are left when the configurations' means are taken out
    ratio = between / (levels - 1) / max((total - between) / degrees, 1e-300)
    return bool(stats.f.sf(ratio, levels - 1, degrees) < 0.01 / columns_tested)
