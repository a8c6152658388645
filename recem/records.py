"""What a trial produces."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal, TypedDict

import numpy as np

Status = Literal["complete", "pruned", "diverged", "failed"]
Fault = Literal["crash", "disk"]
"""A fault of the machine: one of a trial's processes was killed, or a disk is full or broken."""
Columns = dict[str, Any]
"""Part of a table: a list or array per column."""
FUNCTION_STAGE = "training"
"""The one stage of a user's function."""
_VALUES_SHOWN = 3


@dataclass(frozen=True)
class Report:
    """A message from a running trial: an epoch has ended or, without one, a stage has begun."""

    stage: str
    epoch: int | None = None
    values: dict[str, float] = field(default_factory=dict)
    log: str | None = None
    """The file that takes the trial's output from now on, if that is not its worker's."""

    @property
    def named_values(self) -> dict[str, float]:
        """The values, under names that keep the curves of several stages apart."""
        prefix = "" if self.stage == FUNCTION_STAGE else f"{self.stage}/"
        return {prefix + name: value for name, value in self.values.items()}

    @property
    def main_values(self) -> dict[str, float]:
        """The few values that fit on a line. Losses come first."""
        last_words = {name: name.lower().replace(".", "_").split("_")[-1] for name in self.values}
        names = sorted(self.values, key=lambda name: "loss" not in last_words[name])
        return {name: self.values[name] for name in names[:_VALUES_SHOWN]}

    def __str__(self) -> str:
        epoch = [] if self.epoch is None else [f"epoch {self.epoch}"]
        values = [f"{name} {value:.4g}" for name, value in self.main_values.items()]
        return ", ".join([self.stage, *epoch, *values])


class RunningTrial(TypedDict):
    """What a running trial is doing, as ``recem status --json`` gives it."""

    trial_id: str
    node: str | None
    stage: str
    epoch: int | None
    values: dict[str, float]
    seconds: float
    silent_seconds: float
    may_hang: bool
    log: str | None


class Progress(TypedDict):
    """How far a study has come, as ``recem status --json`` gives it."""

    study: str
    phase: str
    done: int
    total: int
    phases: dict[str, dict[str, int]]
    statuses: dict[str, int]
    best: dict[str, Any] | None
    seconds_left: float | None
    timed_from_cache: bool
    failures: list[dict[str, Any]]
    running_trials: list[RunningTrial]


@dataclass(frozen=True)
class Reading:
    """Something outside the program that a training function reads, with a hash of how it was found."""

    kind: Literal["variable", "file", "listing", "tree"]
    """A listing is the names of the files below a folder, and a tree is those files themselves."""
    name: str
    """The variable's name, or the path. A path is relative to the working folder if it lies within it."""
    suffix: str = ""
    """The suffix of the files in a listing or a tree. Without one, they all count."""
    is_certain: bool = True
    """Whether it was seen being read. If it was only named, it may as well be where the function writes."""
    content: str | None = None
    """A hash of the content, or None if there is no such file."""
    times: str | None = None
    """The times of the last changes, where there was too much to hash. They are compared only on one host."""
    host: str = ""
    """A hash of the host's name."""
    is_new: bool = False
    """Whether it was changed after this run of the study began."""
    is_written: bool = False
    """Whether the function was seen writing it."""
    is_remote: bool = False
    """Whether the driver does not see what the workers do, so that only they can tell a change."""

    @property
    def label(self) -> str:
        if self.kind == "variable":
            return f"the environment variable {self.name}"
        if self.kind == "file":
            return self.name
        files = f"the {self.suffix} files in {self.name}" if self.suffix else f"the files in {self.name}"
        return files if self.kind == "tree" else f"the list of {files}"

    def differs_from(self, other: "Reading") -> bool:
        return self.content != other.content or (self.host == other.host and self.times != other.times)


@dataclass
class Outcome:
    status: Status = "complete"
    error: str | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    samples: dict[str, int] = field(default_factory=dict)
    """For each metric that was given sample by sample, how many there were."""
    tables: dict[str, list[Columns]] = field(default_factory=dict)
    """Learning curves, intervention curves and the like, by the name of their table in the store."""
    facts: dict[str, Any] = field(default_factory=dict)
    """Where and how the trial ran: the remaining columns of the trials table."""
    model: bytes | None = None
    misused: bool = False
    """Whether it failed because the user's code does not fit recem's interface, which no other trial would either."""
    fault: Fault | None = None
    """The fault of the machine that may be to blame for the failure. The trial then runs again."""
    refusal: str | None = None
    """Why the study must stop, without storing this trial: going on would give wrong results."""
    notes: list[str] = field(default_factory=list)
    """Messages for the user. Each is shown once in a run."""
    reads: list[Reading] = field(default_factory=list)
    """What the trial's function has read so far, beside its settings."""

    @property
    def epoch_columns(self) -> list[str]:
        return list(dict.fromkeys(name for part in self.tables.get("epochs", ()) for name in part))

    def add(self, table: str, count: int, /, **columns: Any) -> None:
        """Add ``count`` rows to a table. A scalar stands for the whole column."""
        part = {}
        for name, value in columns.items():
            is_scalar = value is None or isinstance(value, str | int | float)
            part[name] = [value] * count if is_scalar else value
        self.tables.setdefault(table, []).append(part)


def strict_json(value: Any) -> Any:
    """Return the same value in Python's own types, with None for what is not finite."""
    if isinstance(value, dict):
        return {str(key): strict_json(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [strict_json(inner) for inner in value]
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and not math.isfinite(value) else value


def pareto_front(gains: np.ndarray) -> np.ndarray:
    """Mark the rows of (configurations, objectives) that no other row beats on every objective. Higher is better."""
    front: list[int] = []
    for row in np.lexsort(-gains.T[::-1]):  # a row can only be beaten by one that sorts before it
        beats_row = (gains[front] >= gains[row]).all(1) & (gains[front] > gains[row]).any(1)
        if not beats_row.any():
            front.append(row)
    return np.isin(np.arange(len(gains)), front)
