"""The range of each setting in a table of trials, and how evenly the rows cover it."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import stats

from recem.analysis.surrogate.factors import CELLS, Factor, encode, with_gates
from recem.config.space import Choice, Log, Range, Uniform
from recem.errors import InputError, counted, some
from recem.files.tables import AmbiguousCell, Table, fold

_MOST_CATEGORIES = 64
_FEW_VALUES = 8
_EMPTY = "(empty)"


def read_setting(
    table: Table, column: str, log: bool, used: pd.Series, first: pd.Series
) -> tuple[pd.Series, Range | None]:
    """Return every row's value of a setting, and the range that the ``used`` rows span, if it varies there.

    ``first`` marks one row of each configuration.
    """
    cells = table.cells[column]
    try:
        values = table.numbers(column).map(lambda value: float(f"{value:.12g}"))
    except InputError as error:
        mostly_numbers = cells.nunique() > 12 and cells.str.fullmatch(r"[-+\d.eE ]*|[-+]?0,\d+").mean() > 0.5
        if log or mostly_numbers or isinstance(error, AmbiguousCell):
            raise
        values = None
    if values is not None and np.isinf(values).any() and values.nunique() > 12:
        raise table.error(column, np.isinf(values).idxmax(), "is not a finite number")
    if values is None or values.isna().all() or np.isinf(values).any():
        names = cells.where(cells != "").astype(object)
        names = names.groupby(names.map(fold, na_action="ignore")).transform("min")  # letter case makes no new category
        kinds = sorted(names[used].dropna().unique())
        if len(kinds) > _MOST_CATEGORIES:
            raise InputError(f"Column {column!r} has {len(kinds)} categories; the limit is {_MOST_CATEGORIES}.")
        return names, _choice(kinds, names[used])
    distinct = np.sort(values[used].dropna().unique())
    whole = bool(((distinct == distinct.round()) & (np.abs(distinct) < 2**53)).all())
    numbers = distinct.astype(int if whole else float).tolist()
    if _is_grid(len(distinct), values[first].count(), values[used].count()):
        return values, _choice(numbers, values[used])
    if log and distinct[0] <= 0:
        raise table.error(column, (values <= 0).idxmax(), "has no logarithm, so the column cannot be in --log")
    return values, (Log if log else Uniform)(numbers[0], numbers[-1])


def _is_grid(values: int, configurations: int, rows: int) -> bool:
    """Return whether a setting's values are a grid's: they recur in other configurations, or are few and replicated."""
    is_replicated = (values <= _FEW_VALUES and rows >= 2 * values) or rows >= 6 * values
    return values <= 2 or (values <= CELLS // 2 and (configurations >= 2 * values or is_replicated))


def _choice(values: list, column: pd.Series) -> Choice | None:
    if len(values) == 1 and column.isna().any():
        return Choice(values[0], _EMPTY)
    return Choice(*values) if len(values) > 1 else None


def with_gaps_named(settings: pd.DataFrame, space: dict[str, Range], warnings: list[str]) -> pd.DataFrame:
    """Return the settings with each empty cell that no other setting explains made a choice of its own.

    That choice is added to ``space``. In a numeric range, such a cell is an unknown number, and gives a warning.
    """
    settings = settings.copy()
    factors = [Factor.of(name, span) for name, span in space.items()]
    for factor in with_gates(factors, encode(factors, settings)):
        name = factor.name
        span = factor.span
        if not settings[name].isna().any() or (factor.gates and _EMPTY not in factor.values):
            continue
        if isinstance(span, Choice):
            space[name] = Choice(*dict.fromkeys([*span.values, _EMPTY]))
            settings[name] = settings[name].astype(object).fillna(_EMPTY)
        else:
            rows = counted(settings[name].isna().sum(), "row")
            warnings.append(f"{name!r} is empty in {rows}, for no reason that --params shows.")
    return settings


def sampling_warnings(settings: pd.DataFrame, space: dict[str, Range]) -> Iterator[str]:
    """Yield warnings where the points cover a range unevenly, since the indices weigh the whole range alike."""
    points = settings.drop_duplicates()
    level = 0.01 / len(space)
    crowded: list[str] = []
    unflagged: list[str] = []
    for name, span in space.items():
        if _evenness(Factor.of(name, span), points[name]) < level:
            could_be_log = type(span) is Uniform and span.low > 0
            even_in_log = could_be_log and _evenness(Factor.of(name, Log(span.low, span.high)), points[name]) > 0.01  # type: ignore[union-attr]
            (unflagged if even_in_log else crowded).append(name)
    if unflagged:
        yield f"The values of {some(unflagged)} look log-uniform. If they were searched so, name them in --log."
    if crowded:
        yield (
            f"The points look adaptively sampled: they crowd together in {some(crowded)}. The indices describe the "
            "whole range, so they lean on the surrogate where trials are few. Random or Sobol points are safer."
        )


def _evenness(factor: Factor, column: pd.Series) -> float:
    """Return the p-value of an even spread over the factor's levels."""
    levels = factor.levels(column)
    count = len(factor.values)
    levels = levels[levels < count]
    if not factor.continuous:
        return float(stats.chisquare(np.bincount(levels, minlength=count)).pvalue)
    if column.nunique() < len(levels) / 2:  # a grid, whose few values need not be evenly spaced
        return float(stats.chisquare(column.value_counts()).pvalue) if not factor.span.whole else 1.0  # type: ignore[union-attr]
    return float(stats.chisquare(np.bincount(levels * 8 // count, minlength=8)).pvalue)
