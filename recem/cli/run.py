"""``recem run`` and ``python studies/NAME.py``."""

import shlex
import sys
from contextlib import closing, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from recem.cli import options, terminal

if TYPE_CHECKING:
    from recem.definition import Study
    from recem.study.preparation import Prepared


def _count(text: str) -> Any:
    return Option(metavar="N", help=text)


def run_command(
    context: typer.Context,
    study: Annotated[str, Argument(metavar="NAME_OR_FILE", help="A built-in study, or a file of your own.")],
    address: Annotated[
        str | None,
        Option(help="`auto` or HOST:PORT of a Ray cluster, or `none` for this process. By default a local cluster."),
    ] = None,
    dataset: options.Dataset = None,
    data: options.Data = None,
    out: Annotated[str | None, Option(metavar="PATH_OR_URI", help="By default runs/STUDY-DATASET.")] = None,
    explore: Annotated[int | None, _count("Configurations in the Sobol design; 0 skips it.")] = None,
    optimize: Annotated[int | None, _count("Configurations that TPE suggests; 0 skips it.")] = None,
    confirm: Annotated[int | None, _count("Finalists to test against the defaults; 0 skips it.")] = None,
    seeds: Annotated[int | None, _count("Seeds for each explored or compared configuration.")] = None,
    confirm_seeds: Annotated[int | None, _count("Seeds in confirm. By default twice --seeds, plus one.")] = None,
    fixed: options.Set = None,
    vary: Annotated[
        list[str] | None, Option(metavar="KEY=RANGE", help="Search LOW..HIGH, log:LOW..HIGH or A,B,C. Repeatable.")
    ] = None,
    preset: options.Preset = None,
    objective: Annotated[list[str] | None, Option(metavar="METRIC", help="What to optimize. Repeatable.")] = None,
    margin: options.Margin = None,
    prune: Annotated[bool | None, Option(help="Stop poor optimize trials early, by ASHA.")] = None,
    workers_per_trial: Annotated[int, Option(min=1, metavar="N", help="DeepSpeed workers in one trial.")] = 1,
    cpus_per_worker: Annotated[int | None, Option(min=1, metavar="N", help="By default 1.")] = None,
    gpus_per_worker: Annotated[float | None, Option(metavar="X", help="0 to 1; a fraction shares a GPU.")] = None,
    dashboard_host: Annotated[str, Option(help="Where a local Ray's dashboard listens.")] = "127.0.0.1",
    retry_failed: Annotated[bool, Option("--retry-failed", help="Run the stored failed trials again.")] = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Print trials, stages, placement and time; run nothing.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Run a study, then write its report. The same command on the same --out resumes or extends it."""
    from recem.cli.scripts import load_study
    from recem.space import parse_assignments, parse_range
    from recem.study.request import Request

    counts = {
        "explore": explore,
        "optimize": optimize,
        "confirm": confirm,
        "seeds": seeds,
        "confirm_seeds": confirm_seeds,
    }
    script = context.obj
    with terminal.quiet_stdout():
        declared, file = (script, Path(study)) if script else load_study(study)
    request = Request(
        command=["python", study] if script else ["recem", "run", study],
        imports=[str(file)] if _registers() else [],
        address=address,
        dashboard_host=dashboard_host,
        dataset=dataset,
        data=data,
        out=out,
        counts={name: count for name, count in counts.items() if count is not None},
        fixed=parse_assignments(fixed or []),
        vary={name: parse_range(text) for name, text in parse_assignments(vary or [], "--vary").items()},
        preset=preset,
        objectives=objective or [],
        margin=margin,
        prune=prune,
        workers=workers_per_trial,
        cpus=cpus_per_worker,
        gpus=gpus_per_worker,
        retry_failed=retry_failed,
    )
    signals = terminal.stop_on_signals()
    with_bar = not request.in_process  # it would draw over a trial's prints and a debugger's prompt
    try:
        with terminal.quiet_stdout() if as_json else nullcontext(), closing(terminal.Screen(with_bar)) as screen:
            from recem.study.preparation import prepare_study

            prepared = prepare_study(declared, request, screen.notify)
            result, lines = _rehearse(prepared, screen) if dry_run else _execute(prepared, screen)
    except KeyboardInterrupt:
        again = ["python", *sys.argv] if script else ["recem", *sys.argv[1:]]
        terminal.notify(f"\nStopped. Finished trials are stored. To resume, run:\n  {shlex.join(again)}")
        raise SystemExit(128 + signals[0]) from None
    terminal.show(result, lines, as_json)


def _registers() -> bool:
    """Whether the study's file added a model or a data set, which other commands must then import too."""
    registries = (sys.modules.get(f"recem.{package}.registry") for package in ("models", "data"))
    return any(getattr(registry, "OWN", None) for registry in registries)


def _execute(prepared: "Prepared", screen: terminal.Screen) -> tuple[dict[str, Any], list[str]]:
    from recem.cli.reports import report_study
    from recem.errors import StudyFailed
    from recem.store.store import Store
    from recem.study.driver import run_study

    try:
        store = run_study(prepared, screen)
    except StudyFailed as error:
        screen.close()
        report_study(Store.open(prepared.folder.location))
        terminal.fail(str(error), 1)
    screen.close()
    screen.notify("Analysing...")
    return report_study(store)


def _rehearse(prepared: "Prepared", screen: terminal.Screen) -> tuple[dict[str, Any], list[str]]:
    from recem.study.rehearsal import rehearse

    plan = rehearse(prepared, screen)
    place, stages = plan["placement"], plan["stages"]
    lines = [
        f"Study:     {plan['study']}, into {plan['out']}",
        f"Trials:    {', '.join(f'{n} {phase}' for phase, n in plan['trials'].items())}; {plan['trials_left']} to run",
        f"Stages:    about {stages['base_models']} base models and {stages['realigners']} realigners",
        f"Placement: {place['trials_at_once']} at a time on {place['nodes']} node(s); "
        f"{place['workers']} worker(s) each, with {place['cpus']} CPU and {place['gpus']:g} GPU",
        f"Time:      about {terminal.duration(plan['seconds'])} at this machine's speed, if no trial stops early",
    ]
    if plan["feature_seconds"]:
        lines.append(f"           and {terminal.duration(plan['feature_seconds'])} for the features, unless cached")
    return plan, lines


def run(study: "Study") -> None:
    """Run a study with the flags on the command line, write its report, and exit."""
    from recem.cli.scripts import MODULE_PREFIX

    if sys._getframe(1).f_globals["__name__"].startswith(MODULE_PREFIX):
        return  # `recem run` or --import is reading a file that has no `__main__` guard
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.command(help=study.question or None, context_settings={"obj": study})(run_command)
    terminal.invoke(app, "python", sys.argv)  # the script's own path stands where `recem run` takes a name
