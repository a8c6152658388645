"""The analysis of a sweep that another tool has run."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from recem.analysis.external.findings import TableFindings
from recem.analysis.external.metrics import Named
from recem.analysis.external.table import Flags, read_trials
from recem.api.results import Results
from recem.config.metrics import Margins, MarginsGiven, Metric
from recem.errors import InputError, some
from recem.runtime.terminal import to_stderr


def analyze(
    table: Any,
    metric: str | Metric | Sequence[str | Metric] = (),
    params: str | Sequence[str] = (),
    *,
    study: str | None = None,
    log: str | Sequence[str] = (),
    minimize: Named = False,
    maximize: Named = False,
    margin: MarginsGiven = None,
    keep_stopped: bool = False,
    stand_in: float | str | Sequence[float | str] | None = None,
    group: str | None = None,
    out: str | Path | None = None,
) -> Results:
    """Which settings matter in a sweep that has already run, as ``recem analyze`` finds it.

    Args:
        table: An ``optuna.Study``, a DataFrame, or the path of a table, an Optuna database or journal, a Ray Tune
            folder, or an MLflow folder or database.
        metric: The column to explain, or several. A ``Metric`` also declares its direction, margin and scale.
            By default it is what the search optimized, if the source says.
        params: The columns of the settings, as a list or separated by commas. A name may hold ``*``. By default
            they are the columns with a prefix such as ``params_`` or ``config/``.
        study: The study or experiment to read, where the source has several.
        log: The settings that were searched on a log scale, and any metric to analyse by its logarithm.
        minimize: True if lower is better, or the metrics for which it is. By default a metric's name decides.
        maximize: The same, if higher is better.
        margin: The smallest difference that matters, or a dict with one for each metric.
        keep_stopped: Whether rows that ran fewer epochs than the rest count as finished.
        stand_in: The numbers that were logged in place of a score, or ``"none"``. By default the values show them.
        group: The column that names each trial's data set, or ``"none"``. By default its title shows it.
        out: A folder for the report. By default none is written.

    Example:
        >>> analyze(optuna_study).indices  # doctest: +SKIP
    """
    metrics = [metric] if isinstance(metric, str | Metric) else metric
    flags = Flags(minimize, maximize, Margins.of(margin), study, _stand_ins(stand_in), group)
    findings = TableFindings(read_trials(table, metrics, split_names(params), split_names(log), keep_stopped, flags))
    results = Results(findings)
    for warning in findings.warnings:
        to_stderr(f"Warning: {warning}")
    if out is not None:
        results.write_report(out)
    return results


def _stand_ins(given: float | str | Sequence[float | str] | None) -> list[float] | None:
    if given is None:
        return None
    texts = [str(entry) for entry in (given if isinstance(given, list | tuple) else [given])]
    try:
        return [float(text) for text in texts if text.lower() != "none"]
    except ValueError:
        raise InputError(f"--stand-in takes a number, or none; got {some(texts)}.") from None


def split_names(names: str | Sequence[str]) -> list[str]:
    if not isinstance(names, str):
        return list(names)
    return [name.strip() for name in names.split(",") if name.strip()]
