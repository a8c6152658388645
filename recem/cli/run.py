"""``recem run`` and ``python studies/NAME.py``."""

import builtins
import shlex
import signal
import sys
from contextlib import closing, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from recem.api.progress import failure_warning, many_failed
from recem.cli import process
from recem.config import flags
from recem.errors import duration
from recem.files.credentials import command_without_secrets
from recem.runtime import terminal
from recem.runtime.terminal import to_stderr

if TYPE_CHECKING:
    from recem.api.results import Results
    from recem.api.study import Study
    from recem.config.options import RunKeywords


_EXIT_MANY_FAILED = 3
"""The exit status of a study that has ended and has its report, but with many failed trials."""


def _count_option(description: str) -> Any:
    return Option(metavar="N", help=description)


def run_command(
    context: typer.Context,
    study: Annotated[str, Argument(metavar="NAME_OR_FILE", help="A built-in study, or a file of your own.")],
    address: Annotated[
        str | None,
        Option(help="`auto` or HOST:PORT of a Ray cluster, or `none` for this process. By default a local cluster."),
    ] = None,
    dataset: flags.Dataset = None,
    data: flags.Data = None,
    out: Annotated[str | None, Option(metavar="PATH_OR_URI", help="By default runs/STUDY-DATASET.")] = None,
    explore: Annotated[int | None, _count_option("Configurations in the Sobol design; 0 skips it.")] = None,
    optimize: Annotated[int | None, _count_option("Configurations that Optuna suggests; 0 skips it.")] = None,
    confirm: Annotated[int | None, _count_option("Finalists to test against the defaults; 0 skips it.")] = None,
    seeds: Annotated[int | None, _count_option("Seeds for each explored or compared configuration.")] = None,
    confirm_seeds: Annotated[int | None, _count_option("Seeds in confirm. By default planned from the noise.")] = None,
    goal: Annotated[
        str | None, Option(help="`understand` which settings matter (the default), or `tune` them.")
    ] = None,
    budget: Annotated[
        str | None, Option(metavar="TIME_OR_COUNT", help="Such as 8h, 200trials or 600steps, for all phases together.")
    ] = None,
    until_settled: Annotated[
        bool, Option("--until-settled", help="Explore in steps, until the objective's verdict is settled.")
    ] = False,
    require: Annotated[
        list[str] | None,
        Option(metavar="RULE", help='"METRIC >= 0.9", "METRIC >= defaults - 0.01", or `none`. Repeatable.'),
    ] = None,
    source: Annotated[str | None, Option("--from", metavar="OUT", help="Start from another study's trials.")] = None,
    seed: Annotated[int | None, _count_option("Of the design and the sampler. By default 0.")] = None,
    fixed: flags.Set = None,
    vary: Annotated[
        list[str] | None, Option(metavar="KEY=RANGE", help="Search LOW..HIGH, log:LOW..HIGH or A,B,C. Repeatable.")
    ] = None,
    preset: flags.Preset = None,
    objective: Annotated[list[str] | None, Option(metavar="METRIC", help="What to optimize. Repeatable.")] = None,
    margin: flags.Margin = None,
    prune: Annotated[
        bool | None, Option(help="Stop optimize trials that fall behind the median. By default under --goal tune.")
    ] = None,
    workers_per_trial: Annotated[int, Option(min=1, metavar="N", help="DeepSpeed workers in one trial.")] = 1,
    cpus_per_worker: Annotated[
        int | None, Option(min=1, metavar="N", help="By default 1, or up to 8 for a worker with a whole GPU.")
    ] = None,
    gpus_per_worker: Annotated[float | None, Option(metavar="X", help="0 to 1; a fraction shares a GPU.")] = None,
    dashboard_host: Annotated[str, Option(help="Where a local Ray's dashboard listens.")] = "127.0.0.1",
    timeout: Annotated[
        str | None, Option(metavar="TIME", help="Such as 30m. End a trial that shows no progress for so long.")
    ] = None,
    retry_failed: Annotated[bool, Option("--retry-failed", help="Run the stored failed trials again.")] = False,
    allow_code_change: Annotated[
        bool, Option("--allow-code-change", help="Resume although your code has changed, since no result can.")
    ] = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Print trials, stages, placement and time; run nothing.")
    ] = False,
    as_json: flags.Json = False,
) -> None:
    """Run a study, then write its report. The same command on the same --out resumes or extends it."""
    from recem.config.options import RunOptions
    from recem.user_code.scripts import load_study

    keywords: RunKeywords = {
        "address": address,
        "dataset": dataset,
        "data": data,
        "out": out,
        "explore": explore,
        "optimize": optimize,
        "confirm": confirm,
        "seeds": seeds,
        "confirm_seeds": confirm_seeds,
        "goal": goal,
        "budget": budget,
        "until_settled": until_settled,
        "require": require,
        "from_": source,
        "seed": seed,
        "set": fixed,
        "vary": vary,
        "preset": preset,
        "objective": objective,
        "margin": margin,
        "prune": prune,
        "workers_per_trial": workers_per_trial,
        "cpus_per_worker": cpus_per_worker,
        "gpus_per_worker": gpus_per_worker,
        "dashboard_host": dashboard_host,
        "timeout": timeout,
        "retry_failed": retry_failed,
        "allow_code_change": allow_code_change,
    }
    from_script = context.obj is not None
    with terminal.quiet_stdout():
        declared, file = (context.obj, Path(study)) if from_script else load_study(study)
    command = ["python", study] if from_script else ["recem", "run", study]
    run_options = RunOptions.from_keywords(keywords, command, script=str(file))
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
        invocation = ["python", *sys.argv] if from_script else ["recem", *sys.argv[1:]]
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
