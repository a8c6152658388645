"""The flags of the commands that run a study."""

import inspect
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import wraps
from typing import Annotated, Any

from typer import Option

from recem.config import flags as shared


def _count_option(description: str) -> Any:
    return Option(metavar="N", help=description)


@dataclass(frozen=True)
class RunFlags:
    """The flags, under the names of the keywords of ``Study.run``."""

    address: Annotated[
        str | None,
        Option(help="`auto` or HOST:PORT of a Ray cluster, or `none` for this process. By default a local cluster."),
    ] = None
    dataset: shared.Dataset = None
    data: shared.Data = None
    out: Annotated[
        str | None, Option(metavar="PATH_OR_URI", help="By default a folder in runs/, named for the study.")
    ] = None
    explore: Annotated[int | None, _count_option("Configurations in the Sobol design; 0 skips it.")] = None
    optimize: Annotated[int | None, _count_option("Configurations that Optuna suggests; 0 skips it.")] = None
    confirm: Annotated[int | None, _count_option("Finalists to test against the defaults; 0 skips it.")] = None
    seeds: Annotated[int | None, _count_option("Seeds for each explored or compared configuration.")] = None
    confirm_seeds: Annotated[int | None, _count_option("Seeds in confirm. By default planned from the noise.")] = None
    goal: Annotated[str | None, Option(help="`understand` which settings matter (the default), or `tune` them.")] = None
    budget: Annotated[
        str | None, Option(metavar="TIME_OR_COUNT", help="Such as 8h, 200trials or 600steps, for all phases together.")
    ] = None
    until_settled: Annotated[
        bool, Option("--until-settled", help="Explore in steps, until the objective's verdict is settled.")
    ] = False
    require: Annotated[
        list[str] | None,
        Option(metavar="RULE", help='"METRIC >= 0.9", "METRIC >= defaults - 0.01", or `none`. Repeatable.'),
    ] = None
    from_: Annotated[str | None, Option("--from", metavar="OUT", help="Start from another study's trials.")] = None
    seed: Annotated[int | None, _count_option("Of the design and the sampler. By default 0.")] = None
    set: shared.Set = None
    vary: Annotated[
        list[str] | None, Option(metavar="KEY=RANGE", help="Search LOW..HIGH, log:LOW..HIGH or A,B,C. Repeatable.")
    ] = None
    when: Annotated[
        list[str] | None,
        Option(metavar="KEY:OTHER=A,B", help="A setting counts only under these values of another. Repeatable."),
    ] = None
    preset: shared.Preset = None
    objective: Annotated[list[str] | None, Option(metavar="METRIC", help="What to optimize. Repeatable.")] = None
    margin: shared.Margin = None
    prune: Annotated[
        bool | None, Option(help="Stop optimize trials that fall behind the median. By default under --goal tune.")
    ] = None
    workers_per_trial: Annotated[int, Option(min=1, metavar="N", help="DeepSpeed workers in one trial.")] = 1
    cpus_per_worker: Annotated[
        int | None, Option(min=1, metavar="N", help="By default 1, or up to 8 for a worker with a whole GPU.")
    ] = None
    gpus_per_worker: Annotated[float | None, Option(metavar="X", help="0 to 1; a fraction shares a GPU.")] = None
    dashboard_host: Annotated[str, Option(help="Where a local Ray's dashboard listens.")] = "127.0.0.1"
    timeout: Annotated[
        str | None, Option(metavar="TIME", help="Such as 30m. End a trial that shows no progress for so long.")
    ] = None
    retry_failed: Annotated[bool, Option("--retry-failed", help="Run the stored failed trials again.")] = False
    allow_code_change: Annotated[
        bool, Option("--allow-code-change", help="Resume although your code has changed, since no result can.")
    ] = False
    dry_run: Annotated[bool, Option("--dry-run", help="Print trials, stages, placement and time; run nothing.")] = False
    as_json: shared.Json = False


def with_run_flags(without: Collection[str] = ()) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command these flags after its own. It gets them as its first argument."""
    added = {name: flag for name, flag in inspect.signature(RunFlags).parameters.items() if name not in without}

    def decorate(function: Callable[..., None]) -> Callable[..., None]:
        @wraps(function)
        def command(**given: Any) -> None:
            flags = RunFlags(**{name: given.pop(name) for name in added})
            function(flags, **given)

        # Typer reads a command's flags from its signature and annotations.
        _, *own = inspect.signature(function).parameters.values()
        parameters = [*own, *added.values()]
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return command

    return decorate
