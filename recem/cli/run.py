"""``recem run`` and ``python studies/NAME.py``."""

import builtins
import shlex
import signal
import sys
from collections.abc import Sequence
from contextlib import closing, nullcontext
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument

from recem.api.progress import failure_warning, many_failed
from recem.cli import process
from recem.cli.run_flags import RunFlags, with_run_flags
from recem.errors import duration
from recem.files.credentials import command_without_secrets
from recem.runtime import terminal
from recem.runtime.terminal import to_stderr

if TYPE_CHECKING:
    from recem.api.results import Results
    from recem.api.study import Study
    from recem.config.study import StudySpec


_EXIT_MANY_FAILED = 3
"""The exit status of a study that has ended and has its report, but with many failed trials."""


@with_run_flags()
def run_command(
    flags: RunFlags,
    context: typer.Context,
    study: Annotated[str, Argument(metavar="NAME_OR_FILE", help="A built-in study, or a file of your own.")],
) -> None:
    """Run a study, then write its report. The same command on the same --out resumes or extends it."""
    from recem.user_code.scripts import load_study

    from_script = context.obj is not None
    with terminal.quiet_stdout():
        declared, file = (context.obj, Path(study)) if from_script else load_study(study)
    run_study(declared, flags, ["python", study] if from_script else ["recem", "run", study], script=str(file))


def run_study(
    declared: "StudySpec",
    flags: RunFlags,
    command: list[str],
    script: str | None = None,
    trailing_words: Sequence[str] = (),
) -> None:
    """Run a study or plan it, and show the result. ``command`` and ``trailing_words`` stand around the flags."""
    from recem.config.options import RunOptions

    keywords: Any = asdict(flags)
    dry_run, as_json = keywords.pop("dry_run"), keywords.pop("as_json")
    run_options = replace(RunOptions.from_keywords(keywords, command, script), trailing_words=list(trailing_words))
    signals = process.stop_on_signals()
    with_bar = not run_options.in_process  # it would draw over a trial's prints and a debugger's prompt
    try:
        with terminal.quiet_stdout() if as_json else nullcontext(), closing(process.Screen(with_bar)) as screen:
            from recem.api.studies import plan_of, run_and_report
            from recem.cli.reports import report_lines

            if dry_run:
                result = plan_of(declared, run_options, screen)
                lines = _plan_lines(result)
            else:
                results, page = run_and_report(declared, run_options, screen)
                result = results.summary
                lines = report_lines(results, page)
    except KeyboardInterrupt:
        invocation = ["python", *sys.argv] if command[0] == "python" else ["recem", *sys.argv[1:]]
        resume = shlex.join(command_without_secrets(invocation))
        to_stderr(f"\nStopped. Finished trials are stored. To resume, run:\n  {resume}")
        raise SystemExit(128 + (signals[0] if signals else signal.SIGINT)) from None
    terminal.show(result, lines, as_json)
    if not dry_run and (warning := failure_warning(results.trials)):
        if many_failed(results.trials):
            terminal.fail(warning, _EXIT_MANY_FAILED)
        to_stderr(f"Warning: {warning}")


def _plan_lines(plan: dict[str, Any]) -> list[str]:
    placement = plan["placement"]
    counts = ", ".join(f"{count} {phase}" for phase, count in plan["trials"].items())
    lines = [f"Study:     {plan['study']}, into {plan['out']}", f"Trials:    {counts}; {plan['trials_left']} to run"]
    if stages := plan.get("stages"):
        lines.append(f"Stages:    about {stages['base_models']} base models and {stages['realigners']} realigners")
    lines.append(
        f"Placement: {placement['trials_at_once']} at a time on {placement['nodes']} node(s); "
        f"{placement['workers']} worker(s) each, with {placement['cpus']} CPU and {placement['gpus']:g} GPU"
    )
    if plan["until_settled"]:
        lines[1] += ", at most"
    if plan["budget"] and plan["budget"].endswith("steps"):
        lines[1] += ", and more for the steps that trials save"
    if plan["budget"] and not plan["budget"].endswith(("trials", "steps")):
        lines.append(
            f"Time:      {duration(plan['seconds'])} of the budget are left; the counts follow the trials' cost"
        )
    elif plan["seconds"] is None:
        lines.append("Time:      unknown until a trial has run")
    else:
        lines.append(
            f"Time:      about {duration(plan['seconds'])} at this machine's speed; less if long trials stop early"
        )
    if plan.get("feature_seconds"):
        lines.append(
            f"           and {duration(plan['feature_seconds'])} to encode or decode the images, unless they are cached"
        )
    return lines


def run(study: "Study") -> "Results | None":
    """Give a study's script the flags of ``recem run``: run it as they say, write its report, and exit.

    A notebook or a prompt has no such flags. There it is ``study.run()``, and returns the results.

    Args:
        study: The study that the script declares.

    Example:
        >>> if __name__ == "__main__":
        ...     run(study)
    """
    from recem.user_code.scripts import is_being_loaded

    if is_being_loaded():  # `recem run` or --import is reading a file that has no `__main__` guard
        return None
    if _is_interactive():
        return study.run()
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.command(help=study.question or None, context_settings={"obj": study})(run_command)
    process.invoke(app, "python", sys.argv)  # the script's own path stands where `recem run` takes a name
    return None


def _is_interactive() -> bool:
    """Return whether this is a notebook or a prompt.

    IPython's ``%run FILE FLAGS`` is not: it gives the script a file and flags of its own.
    """
    has_prompt = "ipykernel" in sys.modules or hasattr(builtins, "get_ipython") or hasattr(sys, "ps1")
    return has_prompt and not hasattr(sys.modules["__main__"], "__file__")
