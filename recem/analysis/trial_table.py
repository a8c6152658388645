"""Anyone's table of trials: Optuna's, Ray Tune's, a W&B export, or a spreadsheet."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

from recem.analysis.factors import CELLS, Factor, encode, with_gates
from recem.analysis.sensitivity import MOST_SETTINGS
from recem.config.space import Choice, Log, Range, Uniform
from recem.errors import InputError, some
from recem.hashing import digest
from recem.tables import Table, fold, from_frame, read_table

_PREFIXES = ("", "params_", "config/", "config.", "param_", "values_", "user_attrs_", "summary.", "params.", "metrics.")
_UNFINISHED = {"pruned", "fail", "failed", "running", "waiting", "crashed", "killed", "diverged", "error"}
_MOST_CATEGORIES = 64
_EMPTY = "(empty)"


@dataclass
class Trials:
    name: str
    settings: pd.DataFrame
    metrics: pd.DataFrame
    """NaN where a trial did not finish."""
    space: dict[str, Range]
    warnings: list[str]

    @property
    def fingerprint(self) -> str:
        return digest(self.settings.to_json(orient="values"), self.metrics.to_numpy())


def read_trials(source: Path | pd.DataFrame, metrics: list[str], params: list[str], logs: list[str]) -> Trials:
    params = list(dict.fromkeys(params))
    metrics = list(dict.fromkeys(metrics))
    if not 0 < len(params) <= MOST_SETTINGS:
        raise InputError(f"--params takes 1 to {MOST_SETTINGS} columns; got {len(params)}.")
    if not metrics:
        raise InputError("--metric must name a column.")
    if isinstance(source, pd.DataFrame):
        table = from_frame(source)
    else:
        table = read_table(source, [prefix + name for name in (*metrics, *params) for prefix in _PREFIXES])
    warnings: list[str] = []
    table = _explored(table, warnings)
    columns = {name: _column(table, name) for name in (*metrics, *params, *logs)}
    searched = {columns[name] for name in params}
    logged = {columns[name] for name in logs}
    for name in metrics:
        if columns[name] in searched:
            raise InputError(f"{name!r} is both the metric and one of --params.")
    if stray := [name for name in logs if columns[name] not in searched]:
        raise InputError(f"--log names {some(stray)}, which --params does not.")
    values = pd.DataFrame({name: _metric(table, columns[name], warnings) for name in metrics})
    read = {name: _setting(table, columns[name], columns[name] in logged) for name in params}
    if constant := [name for name, (_, span) in read.items() if span is None]:
        warnings.append(f"Left out, since they never vary: {some(constant)}.")
    space = {name: span for name, (_, span) in read.items() if span is not None}
    if not space:
        raise InputError(f"{table.name}: none of {some(params)} takes two values.")
    settings = pd.DataFrame({name: read[name][0] for name in space})
    _name_gaps(settings, space, warnings)
    return Trials(table.name, settings, values, space, warnings + _sampling(settings, space))


def _column(table: Table, name: str) -> str:
    return next(filter(None, (table.find(prefix + name) for prefix in _PREFIXES)), None) or table.require(name)


def _explored(table: Table, warnings: list[str]) -> Table:
    """recem's own table holds adaptive phases too."""
    if not (table.find("config_id") and (phase := table.find("phase"))):
        return table
    explored = table.cells[phase] == "explore"
    if explored.all() or not explored.any():
        return table
    warnings.append(f"Only the {explored.sum()} explore rows are used.")
    return Table(table.name, table.cells[explored], table.decimal_comma)


def _metric(table: Table, column: str, warnings: list[str]) -> pd.Series:
    values = table.numbers(column)
    for state in filter(None, map(table.find, ("state", "status"))):
        values = values.mask(table.cells[state].str.lower().str.rpartition(".")[2].isin(_UNFINISHED))
    values = values.where(np.isfinite(values))
    if values.isna().all():
        raise InputError(f"{table.name}: column {column!r} holds no number from a finished trial.")
    if lost := int(values.isna().sum()):
        warnings.append(f"{lost} of {len(values)} rows are pruned, failed or lack {column!r}, and are left out.")
    return values


def _setting(table: Table, column: str, log: bool) -> tuple[pd.Series, Range | None]:
    cells = table.cells[column]
    try:
        values = table.numbers(column).map(lambda value: float(f"{value:.12g}"))
    except InputError:
        if log or (cells.nunique() > 12 and cells.str.fullmatch(r"[-+\d.,eE ]*").mean() > 0.5):
            raise
        values = None
    if values is not None and np.isinf(values).any() and values.nunique() > 12:
        raise table.error(column, np.isinf(values).idxmax(), "is not a finite number")
    if values is None or values.isna().all() or np.isinf(values).any():
        names = cells.where(cells != "").astype(object)
        first = names.groupby(names.map(fold, na_action="ignore")).transform("min")  # letter case makes no new category
        kinds = sorted(first.dropna().unique())
        if len(kinds) > _MOST_CATEGORIES:
            raise InputError(f"Column {column!r} has {len(kinds)} categories; the limit is {_MOST_CATEGORIES}.")
        return first, _choice(kinds, first)
    distinct = np.sort(values.dropna().unique())
    whole = bool((distinct == distinct.round()).all() and np.abs(distinct).max() < 2**53)
    numbers = distinct.astype(int if whole else float).tolist()
    if len(distinct) <= min(CELLS // 2, max(values.count() // 6, 2)) or (
        len(distinct) <= 8 and values.count() >= 2 * len(distinct)
    ):
        return values, _choice(numbers, values)
    if log and distinct[0] <= 0:
        raise table.error(column, (values <= 0).idxmax(), "has no logarithm, so the column cannot be in --log")
    return values, (Log if log else Uniform)(numbers[0], numbers[-1])


def _choice(values: list, column: pd.Series) -> Choice | None:
    if len(values) == 1 and column.isna().any():
        return Choice(values[0], _EMPTY)
    return Choice(*values) if len(values) > 1 else None


def _name_gaps(settings: pd.DataFrame, space: dict[str, Range], warnings: list[str]) -> None:
    """An empty cell that no other setting explains is a choice of its own, or an unknown number."""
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
            warnings.append(
                f"{name!r} is empty in {settings[name].isna().sum()} rows, for no reason that --params shows."
            )


def _sampling(settings: pd.DataFrame, space: dict[str, Range]) -> list[str]:
    """The indices weigh the whole range alike, so the points must cover it alike."""
    points = settings.drop_duplicates()
    level = 0.01 / len(space)
    crowded: list[str] = []
    unflagged: list[str] = []
    for name, span in space.items():
        if _evenness(Factor.of(name, span), points[name]) < level:
            could_be_log = type(span) is Uniform and span.low > 0
            even_in_log = could_be_log and _evenness(Factor.of(name, Log(span.low, span.high)), points[name]) > 0.01  # type: ignore[union-attr]
            (unflagged if even_in_log else crowded).append(name)
    found = []
    if unflagged:
        found.append(f"The values of {some(unflagged)} look log-uniform. If they were searched so, name them in --log.")
    if crowded:
        found.append(
            f"The points look adaptively sampled: they crowd together in {some(crowded)}. The indices describe the "
            "whole range, so they lean on the surrogate where trials are few. Random or Sobol points are safer."
        )
    return found


def _evenness(factor: Factor, column: pd.Series) -> float:
    """The p-value of an even spread over the factor's levels."""
    levels = factor.levels(column)
    count = len(factor.values)
    levels = levels[levels < count]
    if not factor.continuous:
        return float(stats.chisquare(np.bincount(levels, minlength=count)).pvalue)
    if column.nunique() < len(levels) / 2:  # a grid, whose few values need not be evenly spaced
        return float(stats.chisquare(column.value_counts()).pvalue) if not factor.span.whole else 1.0  # type: ignore[union-attr]
    return float(stats.chisquare(np.bincount(levels * 8 // count, minlength=8)).pvalue)
