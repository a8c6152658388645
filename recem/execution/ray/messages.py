"""What passes between the driver and the workers about one attempt at a trial."""

from dataclasses import dataclass, field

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
    """The prefix of the names of the study's actors."""
    inputs_key: str
    avoid: frozenset[str]
    """The ids of the nodes on which it must not run."""
    checks_gpu: bool
    """Whether torch must be able to use its GPU."""

    def __repr__(self) -> str:
        return str(self.spec.trial_id)  # Tune puts it in the names of its folders


@dataclass(frozen=True)
class Finished:
    outcome: Outcome = field(repr=False)  # Tune formats each result for its debug log, even when that is off
    nodes: frozenset[str]
    """The ids of the nodes that ran the trial or, if it failed, of the one on which it raised."""


@dataclass(frozen=True)
class TurnedAway:
    """An attempt that has not begun, since one of its nodes must not be used."""

    unfit_node: str | None = None
    """The id of that node, if the worker is the first to find it unfit."""
    reason: str = ""


@dataclass(frozen=True)
class Lost:
    """An attempt whose worker has died, or whose ranks cannot reach each other."""

    error: str
    process: Process | None = None
    """The process that died, if that is known."""


@dataclass(frozen=True)
class Interrupted:
    """An attempt that a fault of the cluster has cut short."""

    error: str


Ending = Finished | TurnedAway | Lost | Interrupted
