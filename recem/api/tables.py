"""The analysis of anyone's table of trials."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from recem.analysis.external.findings import TableFindings
from recem.analysis.external.metrics import Named, declarations
from recem.analysis.external.table import read_trials
from recem.api.results import Results
from recem.config.metrics import Margins, MarginsGiven, Metric
from recem.runtime.terminal import to_stderr


def analyze(
    table: pd.DataFrame | str | Path,
    metric: str | Metric | Sequence[str | Metric],
    params: str | Sequence[str] = (),
    *,
    log: str | Sequence[str] = (),
    minimize: Named = False,
    maximize: Named = False,
    margin: MarginsGiven = None,
    keep_stopped: bool = False,
    out: str | Path | None = None,
) -> Results:
    """Which settings matter in a table with one row per trial, as ``recem analyze`` finds it.

    Args:
        table: A DataFrame, or a CSV, TSV, xlsx or Parquet file.
        metric: The column to explain, or several. A ``Metric`` also declares its direction, margin and scale.
        params: The columns of the settings, as a list or separated by commas. A name may hold ``*``. By default
            they are the columns with a prefix such as ``params_`` or ``config/``.
        log: The settings that were searched on a log scale, and any metric to analyse by its logarithm.
        minimize: True if lower is better, or the metrics for which it is. By default a metric's name decides.
        maximize: The same, if higher is better.
        margin: The smallest difference that matters, or a dict with one for each metric.
        keep_stopped: Whether rows that ran fewer epochs than the rest count as finished.
        out: A folder for the report. By default none is written.

    Example:
        >>> analyze(optuna_study.trials_dataframe(), "value", log="lr", minimize=True).indices  # doctest: +SKIP
    """
    source = table if isinstance(table, pd.DataFrame) else Path(table)
    given = [metric] if isinstance(metric, str | Metric) else metric
    metrics = [Metric(entry) if isinstance(entry, str) else entry for entry in given]
    margins = Margins.of(margin)
    names = [declaration.name for declaration in metrics]
    trials = read_trials(source, names, split_names(params), split_names(log), keep_stopped)
    declared, doubts = declarations(trials, metrics, minimize, maximize, margins)
    findings = TableFindings(trials, declared, doubts)
    results = Results(findings)
    for warning in findings.warnings:
        to_stderr(f"Warning: {warning}")
    if out is not None:
        results.write_report(out)
    return results


def split_names(names: str | Sequence[str]) -> list[str]:
    if not isinstance(names, str):
        return list(names)
    return [name.strip() for name in names.split(",") if name.strip()]
