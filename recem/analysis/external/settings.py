"""The range of each setting in a table of trials, and how evenly the rows cover it."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import stats

from recem.analysis.external.sources.source import Source
from recem.analysis.surrogate.factors import CELLS, Factor, encode, with_gates
from recem.config.space import MOST_SETTINGS, Choice, Log, Range, Uniform
from recem.errors import InputError, counted, some
from recem.files.cells import AmbiguousCell, Table, fold

_MOST_CATEGORIES = 64
_FEW_VALUES = 8
_RECURRING = 4
EMPTY = "(empty)"
_SHORT_SWEEP = 12
"""With fewer values than this, a sweep of one setting is a grid of them."""
_GAPS_TO_AN_END = 6
"""How many mean gaps between trials may lie between the last of them and a declared end of their range."""
_NEAR_AN_END = 0.05


def read_settings(
    source: Source, searched: dict[str, str], logged: set[str], used: pd.Series, warnings: list[str]
) -> tuple[pd.DataFrame, dict[str, Range]]:
    """Return the settings' values and their ranges. ``searched`` has their columns, by name.

    The ranges are those of the ``used`` rows, since nothing is known of a value at which no trial finished.
    """
    table = source.table
    varying = {name: column for name, column in searched.items() if table.cells.loc[used, column].nunique() > 1}
    if len(varying) > MOST_SETTINGS:
        raise InputError(f"--params takes 1 to {MOST_SETTINGS} columns that vary; got {len(varying)}.")
    read = {}
    if varying:
        first = ~table.cells.loc[used, list(varying.values())].duplicated().reindex(used.index, fill_value=True)
    for name, column in varying.items():
        is_log = column in logged or isinstance(source.ranges.get(column), Log)
        is_choice = column in source.choices or (len(varying) == 1 and first.sum() < _SHORT_SWEEP)
        read[name] = _read_setting(source, column, is_log, is_choice, used, first)
    space = {name: span for name, (_, span) in read.items() if span is not None}
    if constant := [name for name in searched if name not in space]:
        among = "" if used.all() else " among the rows that finished"
        warnings.append(f"Left out, since they never vary{among}: {some(constant)}.")
    if not space:
        raise InputError(f"{table.name}: none of {some(list(searched))} takes two values.")
    for name, column in searched.items():
        if (twin := table.find(name)) and not table.cells[twin].equals(table.cells[column]):
            warnings.append(f"{name!r} is read from {column!r}, which was searched. The column {twin!r} differs.")
    settings = pd.DataFrame({name: read[name][0] for name in space})
    points = settings[used].drop_duplicates()
    declared = {name: source.ranges[searched[name]] for name in space if searched[name] in source.ranges}
    space |= {name: _as_declared(space[name], span, points[name].count()) for name, span in declared.items()}
    space |= _evident_logs(points, {name: span for name, span in space.items() if name not in declared}, warnings)
    return _with_gaps_named(settings[used], space, warnings).combine_first(settings)[list(space)], space


def _as_declared(seen: Range, declared: Uniform, points: int) -> Range:
    """Return a range with each end where the store declares it, unless the finished trials keep far from there."""
    if isinstance(seen, Choice):
        return seen
    scale = np.log if isinstance(declared, Log) else float
    reach = max(_GAPS_TO_AN_END / points, _NEAR_AN_END) * (scale(declared.high) - scale(declared.low))
    ends = ((seen.low, declared.low), (seen.high, declared.high))
    low, high = (end if abs(scale(end) - scale(last)) <= reach else type(end)(last) for last, end in ends)
    return replace(seen, low=low, high=high)


def _evident_logs(points: pd.DataFrame, space: dict[str, Range], warnings: list[str]) -> dict[str, Log]:
    """Return a log range for each setting whose values are evenly spread on no other scale."""
    uneven = {name: span for name, span in space.items() if _is_uneven(name, span, points, len(space))}
    logs = {name: Log(span.low, span.high) for name, span in uneven.items() if type(span) is Uniform and span.low > 0}
    logs = {name: log for name, log in logs.items() if _evenness(Factor.of(name, log), points[name]) > 0.01}
    if logs and len(logs) < len(uneven):  # an adaptive search may have crowded them at their low end
        warnings.append(f"The values of {some(list(logs))} look log-uniform. If they were searched so, add --log.")
        return {}
    if logs:
        warnings.append(f"The values of {some(list(logs))} look log-uniform, so they are read as if named in --log.")
    return logs


def _read_setting(
    source: Source, column: str, log: bool, is_choice: bool, used: pd.Series, first: pd.Series
) -> tuple[pd.Series, Range | None]:
    """Return every row's value of a setting, and the range that the ``used`` rows span, if it varies there.

    ``first`` marks one row of each configuration.
    """
    table = source.table
    cells = table.cells[column]
    try:
        values = table.numbers(column).map(lambda value: float(f"{value:.12g}"))
    except InputError as error:
        mostly_numbers = cells.nunique() > 12 and cells.str.fullmatch(r"[-+\d.eE ]*|[-+]?0,\d+").mean() > 0.5
        if log or (mostly_numbers and not is_choice) or isinstance(error, AmbiguousCell):
            raise
        if column not in source.choices:
            _refuse_stray_cells(table, column)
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
    if (is_choice and len(distinct) <= _MOST_CATEGORIES) or _is_grid(
        len(distinct), values[first].count(), values[used].count()
    ):
        return values, _choice(numbers, values[used])
    if log and distinct[0] <= 0:
        raise table.error(column, (values <= 0).idxmax(), "has no logarithm, so the column cannot be in --log")
    return values, (Log if log else Uniform)(numbers[0], numbers[-1])


def _refuse_stray_cells(table: Table, column: str) -> None:
    """Refuse words that each stand once among numbers that recur. A choice such as "auto" would recur as they do."""
    words = table.words(column)
    others = table.cells[column].drop(words.index)
    numbers = others[others != ""]
    if len(words) and words.is_unique and len(numbers) >= _RECURRING * max(numbers.nunique(), len(words)):
        problem = "is not a number, unlike the other values. Mend the cell, or delete its row"
        raise table.error(column, words.index[0], problem)


def _is_grid(values: int, configurations: int, rows: int) -> bool:
    """Return whether a setting's values are a grid's: they recur in other configurations, or are few and replicated."""
    is_replicated = (values <= _FEW_VALUES and rows >= 2 * values) or rows >= 6 * values
    return values <= 2 or (values <= CELLS // 2 and (configurations >= 2 * values or is_replicated))


def _choice(values: list, column: pd.Series) -> Choice | None:
    if len(values) == 1 and column.isna().any():
        return Choice(values[0], EMPTY)
    return Choice(*values) if len(values) > 1 else None


def _with_gaps_named(settings: pd.DataFrame, space: dict[str, Range], warnings: list[str]) -> pd.DataFrame:
    """Return the settings with each empty cell that no other setting explains made a choice of its own.

    That choice is added to ``space``. In a numeric range, such a cell is an unknown number, and gives a warning.
    """
    settings = settings.copy()
    factors = [Factor.of(name, span) for name, span in space.items()]
    for factor in with_gates(factors, encode(factors, settings)):
        name = factor.name
        span = factor.span
        if not settings[name].isna().any() or (factor.gates and EMPTY not in factor.values):
            continue
        if isinstance(span, Choice):
            space[name] = Choice(*dict.fromkeys([*span.values, EMPTY]))
            settings[name] = settings[name].astype(object).fillna(EMPTY)
        else:
            rows = counted(settings[name].isna().sum(), "row")
            warnings.append(f"{name!r} is empty in {rows}, for no reason that --params shows.")
    return settings


def sampling_warnings(settings: pd.DataFrame, space: dict[str, Range]) -> Iterator[str]:
    """Yield warnings where the points cover a range unevenly, since the indices weigh the whole range alike."""
    points = settings.drop_duplicates()
    if crowded := [name for name, span in space.items() if _is_uneven(name, span, points, len(space))]:
        yield (
            f"The points look adaptively sampled: they crowd together in {some(crowded)}. The indices describe the "
            "whole range, so they lean on the surrogate where trials are few. Random or Sobol points are safer."
        )


def _is_uneven(name: str, span: Range, points: pd.DataFrame, settings_tested: int) -> bool:
    return _evenness(Factor.of(name, span), points[name]) < 0.01 / settings_tested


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
