"""The analysis of anyone's table of trials."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from recem.analysis.table_findings import TableFindings
from recem.analysis.trial_table import read_trials
from recem.api.progress import to_stderr
from recem.api.results import Results


def analyze(
    table: pd.DataFrame | str | Path,
    metric: str | Sequence[str],
    params: str | Sequence[str],
    *,
    log: str | Sequence[str] = (),
    minimize: bool = False,
    margin: float | None = None,
    out: str | Path | None = None,
) -> Results:
    """Which settings matter in a table with one row per trial, as ``recem analyze`` finds it.

    Args:
        table: A DataFrame, or a CSV, TSV, xlsx or Parquet file.
        metric: The column to explain, or several.
        params: The columns of the settings, as a list or separated by commas.
        log: Those that were searched on a log scale.
        minimize: Whether lower is better.
        margin: The smallest difference that matters.
        out: A folder for the report. By default none is written.

    Example:
        >>> analyze(optuna_study.trials_dataframe(), "value", ["lr", "depth"], log="lr").indices  # doctest: +SKIP
    """
    source = table if isinstance(table, pd.DataFrame) else Path(table)
    metrics = [metric] if isinstance(metric, str) else list(metric)
    trials = read_trials(source, metrics, split_names(params), split_names(log))
    results = Results(TableFindings(trials, minimize, margin))
    for warning in trials.warnings:
        to_stderr(f"Warning: {warning}")
    if out is not None:
        results.write_report(out)
    return results


def split_names(names: str | Sequence[str]) -> list[str]:
    if not isinstance(names, str):
        return list(names)
    return [name.strip() for name in names.split(",") if name.strip()]
