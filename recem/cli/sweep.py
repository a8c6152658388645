"""``recem sweep``: a study of a command, declared by flags."""

import math
import re
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option
from typer.core import TyperCommand

from recem.cli.run import run_study
from recem.cli.run_flags import RunFlags, with_run_flags
from recem.config.command import Command, spell_as
from recem.config.metrics import Metric, lower_is_better
from recem.config.space import Choice, Range, parse_assignments, parse_range, with_corners
from recem.config.study import StudySpec
from recem.errors import InputError, some

_CONCEPT_FLAGS = ("dataset", "data", "preset", "workers_per_trial")
_DECIMAL = re.compile(r"[-+]?(?!0\d)(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)


class SweepCommand(TyperCommand):
    """The parser of ``recem sweep``. ``--minimize`` and ``--maximize`` may stand alone, for the objective."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        if end >= len(args) - 1 and "--help" not in args:
            raise InputError("Give the command after --, as in: recem sweep ... -- python train.py --lr {lr}")
        expanded = []
        for word, next_word in pairwise([*args[:end], "--"]):
            stands_alone = word in ("--minimize", "--maximize") and next_word.startswith("--")
            expanded += [word, ""] if stands_alone else [word]
        return super().parse_args(ctx, expanded + args[end:])


def _metrics_option(description: str) -> Any:
    return Option(metavar="[METRIC]", help=f"{description} Needed where the name does not say. Repeatable.")


@with_run_flags(without=_CONCEPT_FLAGS)
def sweep(
    flags: RunFlags,
    words: Annotated[
        list[str], Argument(metavar="-- COMMAND...", help="With {KEY} for each setting, and maybe {seed} and {folder}.")
    ],
    default: Annotated[
        list[str] | None, Option(metavar="KEY=VALUE", help="The value to beat, for each searched setting. Repeatable.")
    ] = None,
    metric: Annotated[
        list[str] | None, Option("--metric", metavar="METRIC", help="Another one to read from the output. Repeatable.")
    ] = None,
    minimize: Annotated[list[str] | None, _metrics_option("Lower is better.")] = None,
    maximize: Annotated[list[str] | None, _metrics_option("Higher is better.")] = None,
    steps: Annotated[
        int | None, Option(min=1, metavar="N", help="The most reports of a full training, for a budget of steps.")
    ] = None,
    name: Annotated[str | None, Option(help="For the report's title. By default the script's name.")] = None,
) -> None:
    """Study a training script as it is, then write the report. The same command resumes or extends the study."""
    if not flags.vary:
        raise InputError("A sweep needs a setting to search, as in --vary lr=log:1e-4..1.")
    command = Command(words)
    space, defaults, fixed = _settings(command, flags.vary, default or [], flags.set or [])
    objectives, metrics = _metrics(flags.objective or [], metric or [], minimize or [], maximize or [])
    study = StudySpec(
        name or _name_of(words),
        train=command,
        space=space,
        defaults=defaults,
        fixed=fixed,
        objective=objectives,
        metrics=metrics,
        steps=steps,
    )
    declared = {"--vary": flags.vary, "--default": default, "--set": flags.set}
    declared["--objective"] = [objective.name for objective in objectives]
    declared |= {"--metric": metric, "--steps": [str(steps)] if steps else [], "--name": [name] if name else []}
    for direction, flag in ((True, "--minimize"), (False, "--maximize")):
        declared[flag] = [known.name for known in (*objectives, *metrics) if known.minimize is direction]
    stored = [word for flag, values in declared.items() for value in values or [] for word in (flag, value)]
    remaining = replace(flags, vary=None, set=None, objective=None)
    run_study(study, remaining, ["recem", "sweep", *stored], trailing_words=["--", *words])


def _settings(
    command: Command, vary: list[str], default: list[str], assigned: list[str]
) -> tuple[dict[str, Range], dict[str, Any], dict[str, Any]]:
    """Return the space, the defaults and the fixed settings, with numbers in place of the texts that are numbers."""
    fixed = parse_assignments(assigned)
    ranges = parse_assignments(vary, "--vary")
    texts = parse_assignments(default, "--default")
    if missing := [name for name in ranges if name not in texts and name not in fixed]:
        raise InputError(
            f"Give the present value of {some(missing)}, as in --default {missing[0]}=VALUE. "
            "The defaults are the configuration to beat."
        )
    space: dict[str, Range] = {}
    defaults: dict[str, Any] = {}
    for name, text in (texts | fixed).items():
        span = parse_range(ranges[name]) if name in ranges else None
        if span is None:
            (defaults[name],) = _values(command, name, [text])
        elif isinstance(span, Choice):
            *values, defaults[name] = _values(command, name, [*span.values, text], distinct=len(span.values))
            space[name] = Choice(*values)
        else:
            (defaults[name],) = _values(command, name, [text])
            ends = [_number(end.strip()) for end in ranges[name].rpartition(":")[2].split("..")]
            is_whole = all(isinstance(end, int) for end in ends)
            space[name] = with_corners(span, ends) if is_whole else span
    return space, defaults, {name: defaults[name] for name in fixed}


def _values(command: Command, name: str, texts: list[str], distinct: int = 1) -> list[Any]:
    """Return a setting's texts as numbers of one type, unless one is no number or the first ``distinct`` ones clash."""
    numbers = [number for number in map(_number, texts) if number is not None]
    if len(numbers) < len(texts) or len(set(numbers[:distinct])) < distinct:
        return list(texts)
    for number, text in zip(numbers, texts, strict=True):
        spell_as(command, name, number, text)
    return numbers if all(isinstance(number, int) for number in numbers) else list(map(float, numbers))


def _number(text: str) -> int | float | None:
    """Return the number that a text is. Codes such as 007, and numbers too long to store, are none."""
    if not _DECIMAL.fullmatch(text) or not math.isfinite(float(text)):
        return None
    with suppress(ValueError):
        return int(text) if abs(int(text)) < 2**53 else None
    return float(text)


def _metrics(
    objectives: list[str], others: list[str], minimize: list[str], maximize: list[str]
) -> tuple[list[Metric], list[Metric]]:
    """Return the declarations of the objectives, and of the other metrics."""
    directed = [name for name in (*minimize, *maximize) if name]
    objectives = objectives or directed
    if not objectives:
        raise InputError("A sweep needs the name of a metric that the command prints, as in --objective val_loss.")
    lower, higher = ({*names, *(objectives if "" in names else ())} - {""} for names in (minimize, maximize))
    if both := lower & higher:
        raise InputError(f"{both.pop()} is given to both --minimize and --maximize.")
    directions = dict.fromkeys(lower, True) | dict.fromkeys(higher, False)
    metrics = {name: Metric(name, minimize=directions.get(name)) for name in (*objectives, *others, *directed)}
    for name in objectives:
        if lower_is_better(metrics[name]) is None:
            raise InputError(f"Is a lower or a higher {name} better? Add --minimize {name} or --maximize {name}.")
    return [metrics.pop(name) for name in dict.fromkeys(objectives)], list(metrics.values())


def _name_of(words: list[str]) -> str:
    """Return the name of the command's script or module."""
    names = [Path(word).stem for word in words if word.endswith((".py", ".sh", ".R", ".jl"))]
    names += [word for flag, word in pairwise(words) if flag == "-m"]
    return next((name for name in names if re.fullmatch(r"[\w.-]{1,100}", name)), "sweep")
