"""``recem status``, ``recem report``, ``recem pack``, ``recem compare`` and ``recem analyze``."""

import errno
import re
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option
from typer.core import TyperCommand

from recem.api.progress import progress_line, trial_lines
from recem.config import flags
from recem.errors import InputError
from recem.runtime import terminal

if TYPE_CHECKING:
    from recem.api.results import Results


def status(out: flags.Out, as_json: flags.Json = False) -> None:
    """Show a study's phase, counts, best score, running trials, failures, logs and damaged files."""
    from recem.store import progress
    from recem.store.redaction import RedactedStore
    from recem.store.store import Store

    summary = progress.status(RedactedStore(Store.open(out)))
    idle_state = "finished" if summary["phase"] == "finished" else "not running"
    state = "running" if summary["running"] else idle_state
    lines = [f"{summary['study']} ({state})", progress_line(summary)]
    lines += [f"  {phase:<9}{counts['done']}/{counts['planned']}" for phase, counts in summary["phases"].items()]
    if summary["running_trials"]:
        lines += ["Running:", *trial_lines(summary["running_trials"], most=None)]
    lines += [f"Failed {failure['trials']} times: {failure['error']}" for failure in summary["failures"]]
    if summary["logs"]:
        lines.append(f"Each trial's output is in {summary['logs']}, as TRIAL_ID.log.")
    lines += [f"Damaged, and left out: {file}" for file in summary["damaged"]]
    if summary["damaged"]:
        lines.append("Running the study's command again mends what is damaged.")
    terminal.show(summary, lines, as_json)


def report(
    out: flags.Out,
    margin: flags.Margin = None,
    as_json: flags.Json = False,
    to: Annotated[str | None, Option(metavar="DIR", help="Write it there, and leave the study as it is.")] = None,
) -> None:
    """Build a study's report again from its store."""
    from recem.api.studies import open_study

    try:
        _write_and_show(open_study(out, margin=margin), to, as_json)
    except OSError as error:
        if to is None and error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
            raise InputError(f"{error.filename} cannot be written. Name another folder with --to DIR.") from None
        raise


def pack(
    out: flags.Out,
    to: Annotated[str, Option(metavar="PATH_OR_URI", help="The folder to write.")],
    as_json: flags.Json = False,
) -> None:
    """Copy a study and its report for publishing: small, and without weights, images or host names."""
    from recem.api.studies import open_study
    from recem.api.workloads import open_store
    from recem.files.folder import Folder
    from recem.store import packing

    packing.pack(open_store(out), Folder(to))
    _write_and_show(open_study(to), None, as_json)


def compare(
    studies: Annotated[list[str], Argument(metavar="OUT...", help="The folders or URIs of two or more studies.")],
    out: Annotated[str, Option(metavar="DIR", help="The folder for the report.")],
    metric: Annotated[str | None, Option(help="By default the first study's objective.")] = None,
    margin: flags.Margin = None,
    as_json: flags.Json = False,
) -> None:
    """Set studies side by side: what matters in each, the values safe in all, and their scores."""
    from recem.api import side_by_side

    document, page = side_by_side.compare(studies, out, metric, margin)
    terminal.show(document.summary, [*document.headline, f"Report: {page}"], as_json)


def report_lines(results: "Results", page: str) -> list[str]:
    damaged = [f"Damaged, and left out: {file}" for file in results.summary.get("damaged", ())]
    return [*damaged, *str(results).splitlines(), f"Report: {page}"]


def _write_and_show(results: "Results", out: str | None, as_json: bool) -> None:
    page = results.write_report(out)
    terminal.show(results.summary, report_lines(results, page), as_json)


class AnalyzeCommand(TyperCommand):
    """The parser of ``recem analyze``.

    ``--minimize`` and ``--maximize`` stand alone or before a metric's name, which Typer cannot express.
    """

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        pairs = list(pairwise([*args, ""]))
        metrics = {next_word for word, next_word in pairs if word == "--metric"}
        metrics |= {word.removeprefix("--metric=") for word in args if word.startswith("--metric=")}
        expanded = []
        for word, next_word in pairs:
            names_metric = next_word in metrics or (
                next_word and not next_word.startswith("-") and not ("://" in next_word or Path(next_word).exists())
            )
            expanded += [word, ""] if word in ("--minimize", "--maximize") and not names_metric else [word]
        return super().parse_args(ctx, expanded)


def analyze(
    source: Annotated[
        str, Argument(help="An Optuna database or journal, a Ray Tune or MLflow store, or a table of trials.")
    ],
    out: Annotated[
        str | None, Option(metavar="DIR", help="The folder for the report. By default runs/analysis-SOURCE.")
    ] = None,
    metric: Annotated[
        list[str] | None, Option(help="The column to explain. By default what was optimized. Repeatable.")
    ] = None,
    study: Annotated[str | None, Option(metavar="NAME", help="The study or experiment, if there are several.")] = None,
    params: Annotated[
        str, Option(metavar="A,B", help="The settings' columns; `*` allowed. By default those with a prefix.")
    ] = "",
    log: Annotated[
        list[str] | None, Option(metavar="A,B", help="Settings searched, or metrics to analyse, on a log scale.")
    ] = None,
    minimize: Annotated[list[str] | None, Option(metavar="[METRIC]", help="Lower is better. Repeatable.")] = None,
    maximize: Annotated[list[str] | None, Option(metavar="[METRIC]", help="Higher is better. Repeatable.")] = None,
    margin: flags.Margin = None,
    keep_stopped: Annotated[
        bool, Option("--keep-stopped", help="Rows with fewer epochs than the rest had converged, and count.")
    ] = False,
    stand_in: Annotated[
        list[str] | None, Option(metavar="X", help="What failed runs logged as their score, or `none`. Repeatable.")
    ] = None,
    group: Annotated[
        str | None, Option(metavar="COLUMN", help="The column that names the data set, or `none`.")
    ] = None,
    as_json: flags.Json = False,
) -> None:
    """Explain a sweep that has already run, and say what to run next."""
    from recem.api import tables

    results = tables.analyze(
        source,
        metric or (),
        params,
        study=study,
        log=",".join(log or []),
        minimize=minimize or (),
        maximize=maximize or (),
        margin=margin,
        keep_stopped=keep_stopped,
        stand_in=stand_in,
        group=group,
    )
    name = re.sub(r"[^\w-]+", "-", f"{Path(source).resolve().stem} {study or ''}".strip())
    _write_and_show(results, out or f"runs/analysis-{name}", as_json)
