"""Decides what each row of a sweep is: a trial, an epoch of one, a parent, a stopped run, a failure, or nothing."""

import re
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from scipy import stats

from recem.analysis.external import columns
from recem.analysis.external.sources.source import Source, curves_of
from recem.analysis.sensitivity.verdict import least_configurations
from recem.config.metrics import words
from recem.errors import InputError, counted, some
from recem.files.cells import Table

_FAILED = {"fail", "failed", "failure", "crashed", "diverged", "error", "errored"}
_STOPPED = {"pruned", "killed", "stopped", "early_stopped", "cancelled", "canceled", "preempted", "timeout"}
_STOPPED |= {"abandoned", "aborted", "stale"}
_UNDER_WAY = {"running", "waiting", "pending", "paused", "scheduled", "queued", "candidate", "staged"}
_EPOCHS = ("training_iteration", "epoch", "epochs_run", "last_epoch", "n_resources", "iteration")
_STEPS = ("global_step", "trainer/global_step", "_step", "step")
_RUN_IDS = ("trial_id", "run_id", "run_uuid", "run", "trial", "trial_index", "trial_number", "number", "run_name")
_RUN_NAMES = ("name", "version", "logdir", "experiment", "id")
"""Titles that may as well be of something else, so they tell only that rows belong together."""
_LENGTH_WORDS = {"epoch", "epochs", "iter", "iters", "iterations", "steps", "budget", "estimators", "rounds"}
_MOST_RUNGS = 6
_LEAST_AT_THE_END = 0.1
_NEARLY = 0.9
_LEAST_TO_CORRELATE = 5
_NEAR_TIE = 0.1
"""Trials within this share of all scores' spread may swap places without casting doubt on the order of the rest."""


@dataclass
class Rows:
    """A sweep's trials, with a row each. They keep the numbers of their rows in the source."""

    table: Table
    values: pd.DataFrame
    """Each metric's values, which are NaN where a trial failed or did not finish."""
    unfinished: pd.Series
    curves: pd.DataFrame
    read: int
    """How many rows the source has."""
    left_out: dict[str, int] = field(default_factory=dict)
    """How many of them are no trials, by what they are."""
    progress: str | None = None
    """The column that counts epochs, if several rows were one trial."""
    compared_at: float | None = None
    """The step at which the trials are compared, if that is not their last."""
    warnings: list[str] = field(default_factory=list)


def read_rows(source: Source, titles: dict[str, str], settings: list[str], keep_stopped: bool) -> Rows:
    """Sort a source's rows. ``titles`` are the columns of the metrics, by name."""
    table, metrics = source.table, list(titles.values())
    rows = Rows(table, pd.DataFrame(), pd.Series(), source.curves, read=len(table.cells))
    _leave_out(rows, _of_other_phases(table), "of other phases than explore")
    _leave_out(rows, _parents(rows.table), "of parent runs")
    _join_epochs(rows, settings, metrics)
    blank = _blank(rows.table, settings, metrics) & ~_states(rows.table)[1]
    if blank.any():
        listed = f"{counted(blank.sum(), 'row')} ({some(list(blank.index[blank]))})"
        rows.warnings.append(f"Left out, since they hold neither a setting nor a score: {listed}.")
    _leave_out(rows, blank, "without settings or scores")

    values = pd.DataFrame({name: rows.table.numbers(title) for name, title in titles.items()})
    failed, rows.unfinished = _states(rows.table)
    rows.values = values.where(np.isfinite(values)).mask(failed, axis=0)
    if not keep_stopped and not is_from_recem(table):
        _note_stopped(rows, settings)
        _compare_earlier_if_few_finished(rows, titles, settings)
    if rows.unfinished.any():
        rows.warnings.append(
            f"{rows.unfinished.sum()} of {len(values)} rows are pruned or unfinished, and are left out. They are not "
            "missing at random: a scheduler stops the trials that start badly, so poor values can look better than "
            "they are. The ranges are those of the other rows."
        )
    rows.values = rows.values.mask(rows.unfinished, axis=0)
    return rows


def _leave_out(rows: Rows, which: pd.Series, what: str) -> None:
    if which.any():
        rows.left_out[what] = int(which.sum())
        rows.table = replace(rows.table, cells=rows.table.cells[~which])


def _none_of(table: Table) -> pd.Series:
    return pd.Series(False, table.cells.index)


def is_from_recem(table: Table) -> bool:
    return bool(table.find("config_id") and table.find("phase"))


def _of_other_phases(table: Table) -> pd.Series:
    """Mark the adaptive and the confirm trials in recem's own table, if it has explored any."""
    if not is_from_recem(table):
        return _none_of(table)
    explored = table.cells[table.require("phase")] == "explore"
    return ~explored & explored.any()


def _parents(table: Table) -> pd.Series:
    """Mark the runs that others name as their parent. They hold a sweep together, and at most repeat its best."""
    is_parent = _none_of(table)
    ids = table.find("run_id") or table.find("run_uuid")
    for column in table.cells:
        if ids and words(column)[-3:] == ["parent", "run", "id"]:
            is_parent |= table.cells[ids].isin(set(table.cells[column]) - {""})
    return is_parent


def _blank(table: Table, settings: list[str], metrics: list[str]) -> pd.Series:
    """Mark the rows that have neither settings nor scores, unless empty is a choice for every setting."""
    unset, unscored = table.missing(settings), table.missing(metrics).all(axis=1)
    blank = unset.all(axis=1) & unscored
    return _none_of(table) if blank.all() or unset[~unscored].any().all() else blank


def _join_epochs(rows: Rows, settings: list[str], metrics: list[str]) -> None:
    """Where trials have several rows, keep one for each: the last value in each column, up to its last score."""
    table = rows.table
    column = _progress_column(table, settings)
    if column is None or is_from_recem(table):
        return
    progress = table.numbers(column)
    is_scored = table.cells[metrics[0]] != ""
    runs = _runs(table, settings, progress, is_scored)
    if runs is None:
        return
    order = progress.fillna(-np.inf).sort_values(kind="stable").index
    runs, is_scored = runs[order], is_scored[order]
    last_rows = order.to_series().groupby(runs).last()
    last_rows.update(order.to_series()[is_scored].groupby(runs).last())
    cells = table.cells.loc[order]
    joined = cells.mask(cells == "").groupby(runs).last().fillna("").set_axis(last_rows).sort_index()
    joined[column] = table.cells[column]
    parts = [
        pd.DataFrame({"row": runs.map(last_rows), "metric": title, "epoch": progress, "value": table.numbers(title)})
        for title in metrics
    ]
    rows.curves = pd.concat([curves_of(), *parts]).dropna()
    rows.table = replace(table, cells=joined)
    rows.progress = column
    rows.warnings.append(
        f"The {len(cells):,} rows are steps of {counted(len(joined), 'trial')}, by {column!r}. Each trial is taken at "
        "its last."
    )


def _runs(table: Table, settings: list[str], progress: pd.Series, is_scored: pd.Series) -> pd.Series | None:
    """Return a number for each row's trial, or None if each row is a trial."""
    cells = table.cells
    named = [column for column in map(table.find, (*_RUN_IDS, *_RUN_NAMES)) if column and column not in settings]
    if any(cells[column].is_unique for column in named if column in map(table.find, _RUN_IDS)):
        return None
    of_trial = [*settings, *columns.marked_settings(table), *filter(columns.marks_trials_apart, cells)]
    keys = cells[list(dict.fromkeys(of_trial))]
    ids = next((column for column in named if not cells[column].is_unique and (cells[column] != "").all()), None)
    if ids:  # a log may give a run's settings in its first row alone
        keys = keys.mask(keys == "").groupby(cells[ids]).ffill().fillna("").join(cells[ids].rename(None).to_frame())
    runs = keys.groupby(list(keys), sort=False).ngroup()
    is_one_run_each = ids is not None and runs.groupby(cells[ids]).nunique().eq(1).all()
    if not is_one_run_each:  # a step that a configuration has twice belongs to a replicate
        replicate = runs.groupby([runs, progress, is_scored], dropna=False).cumcount()
        runs = runs.groupby([runs, replicate]).ngroup()
    # Logs all begin at the same step. The epochs at which replicates have ended do not.
    steps = progress[is_scored].groupby(runs[is_scored])
    begin_alike = steps.min().value_counts(normalize=True).max() >= _NEARLY
    has_steps = (steps.nunique() > 1).any()
    return runs if has_steps and (begin_alike or (is_one_run_each and steps.nunique().median() > 1)) else None


def _states(table: Table) -> tuple[pd.Series, pd.Series]:
    """Return whether each row is marked as failed, and whether as stopped or under way."""
    failed, unfinished = _none_of(table), _none_of(table)
    for column in filter(columns.holds_states, table.cells):
        state = table.cells[column].str.lower().str.rpartition(".")[2].str.replace(r"[ -]", "_", regex=True)
        failed |= state.isin(_FAILED)
        unfinished |= state.isin(_STOPPED | _UNDER_WAY)
    if done := table.find("done"):  # Ray Tune leaves it false in every row, if the function simply returns
        is_done = table.cells[done].str.lower() == "true"
        if _progress_column(table, []) is None and is_done.any():
            unfinished |= ~is_done
    return failed, unfinished & ~failed


def _note_stopped(rows: Rows, settings: list[str]) -> None:
    """Mark as unfinished the trials that a scheduler ended before the others.

    Runs that stop when they converge end at all sorts of epochs. A scheduler's end at a few rungs, or many at the last.
    """
    table = rows.table
    finished = rows.values.notna().any(axis=1) & ~rows.unfinished
    column = _progress_column(table, settings)
    if column is None or not finished.any():
        return
    progress = table.numbers(column)[finished]
    counts_steps = any(word.endswith("step") for word in words(column))
    length_words = _LENGTH_WORDS | ({"batch", "bs", "accumulation"} if counts_steps else set())
    candidates = dict.fromkeys([*settings, *columns.marked_settings(table)])
    lengths = [name for name in candidates if length_words & set(words(name)) or columns.names_data_sets(name)]
    groups = [table.cells[name][finished] for name in lengths] or np.zeros(len(progress))
    longest = progress.groupby(groups).transform("max")
    short = progress < _NEARLY * longest
    if progress[short].nunique() > _MOST_RUNGS and (progress == longest).mean() < _LEAST_AT_THE_END:
        return
    if short.any():
        rows.warnings.append(
            f"By {column!r}, {counted(short.sum(), 'row')} stopped before the others. If they stopped because "
            "they had converged, add --keep-stopped."
        )
    rows.unfinished |= short.reindex(finished.index, fill_value=False)


def _compare_earlier_if_few_finished(rows: Rows, titles: dict[str, str], settings: list[str]) -> None:
    """Take every trial's score at the last step that nearly all have reached, as a halving search needs.

    That is done only if too few finished to be analysed, and those that went on have kept their order.
    """
    first, title = next(iter(titles.items()))
    is_scored = rows.values[first].notna()
    varying = rows.table.cells[settings].nunique().gt(1).sum()
    finished = len(rows.table.cells.loc[is_scored & ~rows.unfinished, settings].drop_duplicates())
    curves = rows.curves[rows.curves["row"].isin(is_scored.index[is_scored | rows.unfinished])]
    by_step = curves[curves["metric"] == title].dropna().sort_values("epoch", kind="stable")
    if finished >= least_configurations(varying) or by_step.empty or not rows.unfinished.any():
        return
    counts = by_step.groupby("epoch")["row"].nunique()
    step = counts.index[counts >= _NEARLY * counts.max()].max()
    if counts[step] < 2 * finished or not _keep_their_order(by_step, step):
        return
    there = curves[curves["epoch"] == step].pivot_table("value", "row", "metric", aggfunc="last")
    values = there.reindex(index=is_scored.index, columns=list(titles.values())).set_axis(list(titles), axis=1)
    if values.isna().all().any():
        return
    rows.unfinished = values[first].isna() & (is_scored | rows.unfinished)
    rows.values = values.where(np.isfinite(values))
    rows.compared_at = float(step)
    rows.warnings = [warning for warning in rows.warnings if not warning.endswith(("--keep-stopped.", "its last."))]
    rows.warnings.append(
        f"Only {counted(finished, 'configuration')} ran to the end, so all {counts[step]} trials are compared at equal "
        f"resources: at {rows.progress or 'step'} {step:g} of {counts.index.max():g}. Longer trainings may favour "
        "other values."
    )


def _keep_their_order(curves: pd.DataFrame, step: float) -> bool:
    """Tell whether the trials that went furthest keep their order at a step, or are not shown to reverse it."""
    early = curves[curves["epoch"] == step].groupby("row")["value"].last()
    counts = curves[curves["epoch"] > step].groupby("epoch")["row"].nunique()
    if not (counts >= _LEAST_TO_CORRELATE).any():
        return True
    later_step = counts.index[counts >= _LEAST_TO_CORRELATE].max()
    later = curves[curves["epoch"] == later_step].groupby("row")["value"].last()
    both = pd.concat([early, later], axis=1, keys=["early", "later"]).dropna()
    if both.nunique().min() < 2 or np.ptp(both["early"]) < _NEAR_TIE * (early.quantile(0.9) - early.quantile(0.1)):
        return True
    return bool(stats.spearmanr(both["early"], both["later"], alternative="less").pvalue > 0.05)


def _progress_column(table: Table, settings: list[str]) -> str | None:
    not_progress = {*settings, *columns.marked_settings(table)}
    for title in columns.spellings([*_EPOCHS, *_STEPS]):
        if (column := table.find(title)) and column not in not_progress:
            with suppress(InputError):
                table.numbers(column)
                return column
    return None


def fold_scores(table: Table, values: pd.Series) -> pd.DataFrame | None:
    """Return the scores of a cross-validation's folds, if some columns hold them and ``values`` are their mean."""
    families: dict[str, list[str]] = {}
    for column in table.cells:
        family, matches = re.subn(r"(?i)(split|fold)[ _]?\d+", "", column)
        if matches:
            families.setdefault(family, []).append(column)
    known = values.notna()
    for titles in families.values():
        with suppress(InputError):
            folds = pd.DataFrame({title: table.numbers(title) for title in titles})[known]
            if len(titles) > 1 and np.allclose(folds.mean(axis=1, skipna=False), values[known], rtol=2e-3, atol=0):
                return folds.reindex(values.index)
    return None
