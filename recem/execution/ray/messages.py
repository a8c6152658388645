"""What passes between the driver and the workers about one attempt at a trial."""

from dataclasses import dataclass

from recem.execution.placement import Placement
from recem.execution.ray.cluster.causes import Process
from recem.records import Outcome
from recem.search.trials import TrialSpec


@dataclass(frozen=True)
class Assignment:
    """All that a worker needs to run a trial."""

    attempt: str
    spec: TrialSpec
    placement: Placement
    study: str
    """The start of the names of the study's actors."""
    inputs_key: str
    avoid: frozenset[str]
    """The ids of the nodes on which it must not run."""
    checks_gpu: bool
    """Whether torch must be able to use its GPU."""

    def __repr__(self) -> str:
        return self.spec.trial_id  # Tune puts it in the names of its folders


@dataclass(frozen=True)
class Finished:
    outcome: Outcome
    nodes: frozenset[str]
    """Those that ran it. Of a failed trial, the one on which it raised."""


@dataclass(frozen=True)
class TurnedAway:
    """It has not begun, since a node must not be used."""

    unfit_node: str | None = None
    """If the worker is the first to find that out."""
    reason: str = ""


@dataclass(frozen=True)
class Lost:
    """A worker has died, or the ranks cannot reach each other."""

    error: str
    process: Process | None = None
    """The one that died, if that is known."""


@dataclass(frozen=True)
class Interrupted:
    """By a fault of the cluster."""

    error: str


Ending = Finished | TurnedAway | Lost | Interrupted
