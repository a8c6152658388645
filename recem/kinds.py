"""The list of the kinds of workload. Each is imported only when it is needed, and no other module imports one."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from recem.errors import unknown

if TYPE_CHECKING:
    from recem.workloads.kind import WorkloadKind


def _concept() -> "WorkloadKind":
    from recem.concept.kind import KIND

    return KIND


def _function() -> "WorkloadKind":
    from recem.function.kind import KIND

    return KIND


def _command() -> "WorkloadKind":
    from recem.function.command.kind import KIND

    return KIND


KINDS: dict[str, Callable[[], "WorkloadKind"]] = {"concept": _concept, "function": _function, "command": _command}


def kind_named(name: str) -> "WorkloadKind":
    if name not in KINDS:
        raise unknown("kind of workload", name, KINDS)
    return KINDS[name]()


def commands() -> list[Callable[..., None]]:
    """Return the commands that the kinds add to ``recem``."""
    from recem.concept.cli import models, trials

    return [trials.train, trials.data, models.export, models.predict]
