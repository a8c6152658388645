"""Running a study, and opening a stored one."""

import inspect
import os
from functools import partial
from pathlib import Path
from typing import Any

from recem.analysis.summary import findings_of
from recem.api.progress import LineWatcher, failure_warning
from recem.api.results import Results
from recem.concept.registry import own_entries
from recem.config.metrics import MarginsGiven
from recem.config.options import RunKeywords, RunOptions
from recem.config.study import Study
from recem.errors import InputError, StudyFailed
from recem.search.protocols import Watcher
from recem.store.store import Store
from recem.user_code.scripts import is_being_loaded


def open_study(out: str | Path, *, margin: MarginsGiven = None) -> Results:
    """The results of a stored study, finished or not. It needs none of the code that ran it, and writes nothing.

    Args:
        out: The study's folder or URI.
        margin: The smallest difference that matters, in place of the study's own. A dict gives one to each metric.

    Example:
        >>> open_study("runs/sensitivity-digits").recommendation  # doctest: +SKIP
    """
    return Results(findings_of(Store.open(out), margin))


def run_with_keywords(study: Study, is_dry: bool, keywords: RunKeywords) -> Results | dict[str, Any]:
    if is_being_loaded():
        raise InputError('The file runs its study while it is loaded. Put that under `if __name__ == "__main__":`.')
    options = RunOptions.from_keywords(keywords, command=[], imports=_registering_files())
    watcher = LineWatcher()
    if is_dry:
        return plan_of(study, options, watcher)
    results, page = run_and_report(study, options, watcher)
    watcher.notify(f"Report: {page}")
    if warning := failure_warning(results.trials):
        watcher.notify(f"Warning: {warning}")
    return results


def plan_of(study: Study, options: RunOptions, watcher: Watcher) -> dict[str, Any]:
    from recem.execution.dry_run import dry_run
    from recem.workloads.choice import resolve_study

    return dry_run(resolve_study(study, options, watcher.notify), watcher.notify)


def run_and_report(study: Study, options: RunOptions, watcher: Watcher) -> tuple[Results, str]:
    """The results, and the path of the report's page. A study that fails still gets its report."""
    from recem.execution.choice import open_executor
    from recem.execution.dry_run import check_time_budget
    from recem.search.driver import run_study
    from recem.workloads.choice import resolve_study

    resolved = resolve_study(study, options, watcher.notify)
    check_time_budget(resolved)
    try:
        store = run_study(resolved, watcher, partial(open_executor, options, study.name, watcher))
    except StudyFailed:
        if stored := Store.find(resolved.folder):
            Results(findings_of(stored)).write_report()
        raise
    watcher.notify("Analysing...")
    results = Results(findings_of(store), resolved.workload.as_given)
    return results, results.write_report()


def _registering_files() -> list[str]:
    """The files that ``recem train`` must import to know what the user has registered."""
    definitions = [getattr(entry, "definition", entry) for entry in own_entries()]
    files = [getattr(inspect.getmodule(definition), "__file__", None) for definition in definitions]
    return list(dict.fromkeys(os.path.relpath(file) for file in files if file))
