"""Which rows of a table of trials ran to their end, which failed, and which were stopped on the way."""

import re
from contextlib import suppress

import numpy as np
import pandas as pd

from recem.analysis.external.columns import marked_settings, spellings
from recem.config.metrics import words
from recem.errors import InputError
from recem.files.tables import Table

_FAILED = {"fail", "failed", "crashed", "diverged", "error", "errored"}
_STOPPED = {"pruned", "killed", "stopped", "early_stopped", "cancelled", "canceled", "preempted", "timeout"}
_UNDER_WAY = {"running", "waiting", "pending", "paused", "scheduled", "queued"}
_EPOCHS = ("training_iteration", "epoch", "epochs_run", "last_epoch", "n_resources", "iteration")
_STEPS = ("global_step", "trainer/global_step", "_step", "step")
_LENGTH_WORDS = {"epoch", "epochs", "iter", "iters", "iterations", "steps", "budget", "estimators", "rounds"}
_MOST_RUNGS = 6
_LEAST_AT_THE_END = 0.1
_NEARLY = 0.9


def states(table: Table) -> tuple[pd.Series, pd.Series]:
    """Return whether each row is marked as failed, and whether as stopped or under way."""
    failed = pd.Series(False, table.cells.index)
    unfinished = failed.copy()
    for column in filter(None, map(table.find, ("state", "status"))):
        state = table.cells[column].str.lower().str.rpartition(".")[2]
        failed |= state.isin(_FAILED)
        unfinished |= state.isin(_STOPPED | _UNDER_WAY)
    if done := table.find("done"):  # Ray Tune leaves it false in every row, if the function simply returns
        is_done = table.cells[done].str.lower() == "true"
        if _progress_column(table, []) is None and is_done.any():
            unfinished |= ~is_done
    return failed, unfinished & ~failed


def stopped_early(table: Table, settings: list[str], finished: pd.Series) -> tuple[pd.Series, str | None]:
    """Return the ``finished`` rows that a scheduler ended before the others, and the column that shows it.

    Runs that stop when they converge end at all sorts of epochs. A scheduler's end at a few rungs, or many at the last.
    """
    no_rows = pd.Series(False, table.cells.index)
    column = _progress_column(table, settings)
    if column is None or not finished.any():
        return no_rows, None
    progress = table.numbers(column)[finished]
    counts_steps = any(word.endswith("step") for word in words(column))
    length_words = _LENGTH_WORDS | ({"batch", "bs", "accumulation"} if counts_steps else set())
    lengths = [name for name in dict.fromkeys(settings + marked_settings(table)) if length_words & set(words(name))]
    groups = [table.cells[name][finished] for name in lengths] or np.zeros(len(progress))
    longest = progress.groupby(groups).transform("max")
    short = progress < _NEARLY * longest
    if progress[short].nunique() > _MOST_RUNGS and (progress == longest).mean() < _LEAST_AT_THE_END:
        return no_rows, None
    return short.reindex(no_rows.index, fill_value=False), column


def _progress_column(table: Table, settings: list[str]) -> str | None:
    not_progress = {*settings, *marked_settings(table)}
    for title in spellings([*_EPOCHS, *_STEPS]):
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
    for columns in families.values():
        with suppress(InputError):
            folds = pd.DataFrame({column: table.numbers(column) for column in columns})[known]
            if len(columns) > 1 and np.allclose(folds.mean(axis=1, skipna=False), values[known], rtol=2e-3, atol=0):
                return folds.reindex(values.index)
    return None
