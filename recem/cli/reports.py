"""``recem status``, ``recem report``, ``recem pack`` and ``recem analyze``."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from recem.cli import options, terminal

if TYPE_CHECKING:
    from recem.store.store import Store


def status(out: options.Out, as_json: options.Json = False) -> None:
    """Show a study's phase, counts, best score, time left and failures."""
    from recem.store import progress
    from recem.store.store import Store

    found = progress.status(Store.open(out))
    state = "running" if found["running"] else "finished" if found["phase"] == "finished" else "not running"
    lines = [f"{found['study']} ({state})", terminal.progress_line(found)]
    lines += [f"  {phase:<9}{counts['done']}/{counts['planned']}" for phase, counts in found["phases"].items()]
    lines += [f"Failed {failure['trials']} times: {failure['error']}" for failure in found["failures"]]
    lines += [f"Damaged, and left out: {file}" for file in found["damaged"]]
    terminal.show(found, lines, as_json)


def report(out: options.Out, margin: options.Margin = None, as_json: options.Json = False) -> None:
    """Build a study's report again from its store."""
    from recem.store.store import Store

    terminal.show(*report_study(Store.open(out), margin), as_json)


def pack(
    out: options.Out,
    to: Annotated[str, Option(metavar="PATH_OR_URI", help="The folder to write.")],
    as_json: options.Json = False,
) -> None:
    """Copy a study and its report for publishing: small, and without weights, images or host names."""
    from recem.store import packing
    from recem.store.files import Folder
    from recem.store.store import Store

    terminal.show(*report_study(packing.pack(Store.open(out), Folder(to))), as_json)


def report_study(store: "Store", margin: float | None = None) -> tuple[dict[str, Any], list[str]]:
    from recem.report.study_report import study_report
    from recem.report.writing import write

    document = study_report(store, margin)
    write(document, store.folder, "report/")
    lines = [f"Damaged, and left out: {file}" for file in sorted(store.damaged)]
    return document.summary, [*lines, *document.headline, f"Report: {store.folder.name('report/index.html')}"]


def analyze(
    table: Annotated[Path, Argument(help="A CSV, TSV, xlsx or Parquet table with one row per trial.")],
    metric: Annotated[list[str], Option(help="The column to explain. Repeatable.")],
    params: Annotated[str, Option(metavar="A,B", help="The columns of the settings.")],
    out: Annotated[str, Option(metavar="DIR", help="The folder for the report.")],
    log: Annotated[
        list[str] | None, Option(metavar="A,B", help="The settings that were searched on a log scale.")
    ] = None,
    minimize: Annotated[bool, Option("--minimize", help="Lower is better.")] = False,
    margin: options.Margin = None,
    as_json: options.Json = False,
) -> None:
    """The same analysis and report for any table of trials."""
    from recem.analysis.outside import read_trials
    from recem.report.table_report import table_report
    from recem.report.writing import write
    from recem.store.files import Folder

    folder = Folder(out)
    trials = read_trials(table, metric, _names([params]), _names(log or []))
    document = table_report(trials, minimize, margin)
    write(document, folder)
    for warning in document.summary["warnings"]:
        terminal.notify(f"Warning: {warning}")
    terminal.show(document.summary, [*document.headline, f"Report: {folder.name('index.html')}"], as_json)


def _names(lists: list[str]) -> list[str]:
    return [name.strip() for names in lists for name in names.split(",") if name.strip()]
