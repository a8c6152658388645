"""Running a study, and opening a stored one."""

from functools import partial
from pathlib import Path
from typing import Any

from recem.api.progress import LineWatcher, failure_warning
from recem.api.results import Results
from recem.api.workloads import findings_of, open_store, resolve_study
from recem.config.metrics import MarginsGiven
from recem.config.options import RunKeywords, RunOptions
from recem.config.study import StudySpec
from recem.errors import InputError, StudyFailed
from recem.search.protocols import Watcher
from recem.user_code.scripts import is_being_loaded


def open_study(out: str | Path, *, margin: MarginsGiven = None) -> Results:
    """The results of a stored study, finished or not. It needs none of the code that ran it, and writes nothing.

    Args:
        out: The study's folder or URI.
        margin: The smallest difference that matters, in place of the study's own. A dict gives one to each metric.

    Example:
        >>> open_study("runs/sensitivity-digits").recommendation  # doctest: +SKIP
    """
    return Results(findings_of(open_store(out), margin))


def run_with_keywords(study: StudySpec, is_dry: bool, keywords: RunKeywords) -> Results | dict[str, Any]:
    if is_being_loaded():
        raise InputError('The file runs its study while it is loaded. Put that under `if __name__ == "__main__":`.')
    options = RunOptions.from_keywords(keywords, command=[])
    watcher = LineWatcher()
    if is_dry:
        return plan_of(study, options, watcher)
    results, page = run_and_report(study, options, watcher)
    watcher.notify(f"Report: {page}")
    if warning := failure_warning(results.trials):
        watcher.notify(f"Warning: {warning}")
    return results


def plan_of(study: StudySpec, options: RunOptions, watcher: Watcher) -> dict[str, Any]:
    from recem.execution.dry_run import dry_run

    return dry_run(resolve_study(study, options, watcher.notify), watcher.notify)


def run_and_report(study: StudySpec, options: RunOptions, watcher: Watcher) -> tuple[Results, str]:
    """Run a study, and return its results and the path of the report's page. A study that fails still gets a report."""
    from recem.execution.choice import open_executor
    from recem.execution.dry_run import check_time_budget
    from recem.search.driver import run_study

    resolved = resolve_study(study, options, watcher.notify)
    check_time_budget(resolved)
    try:
        store = run_study(resolved, watcher, partial(open_executor, options, study.name, watcher))
    except StudyFailed:
        if stored := resolved.find_store():
            Results(findings_of(stored)).write_report()
        raise
    watcher.notify("Analysing...")
    results = Results(findings_of(store), resolved.workload.as_given)
    return results, results.write_report()
