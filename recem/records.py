"""What a trial produces."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

Status = Literal["complete", "pruned", "diverged", "failed"]
Columns = dict[str, Any]
"""Part of a table: a list or array per column."""
FUNCTION_STAGE = "training"
"""The one stage of a user's function."""
_VALUES_SHOWN = 3


@dataclass(frozen=True)
class Report:
    """Word from a running trial: an epoch has ended or, without one, a stage has begun."""

    stage: str
    epoch: int | None = None
    values: dict[str, float] = field(default_factory=dict)

    @property
    def named_values(self) -> dict[str, float]:
        """Under names that keep the curves of several stages apart."""
        prefix = "" if self.stage == FUNCTION_STAGE else f"{self.stage}/"
        return {prefix + name: value for name, value in self.values.items()}

    @property
    def chief_values(self) -> dict[str, float]:
        """The few that fit on a line. Losses come first."""
        names = sorted(self.values, key=lambda name: "loss" not in name.lower().replace(".", "_").split("_")[-1])
        return {name: self.values[name] for name in names[:_VALUES_SHOWN]}

    def __str__(self) -> str:
        epoch = [] if self.epoch is None else [f"epoch {self.epoch}"]
        values = [f"{name} {value:.4g}" for name, value in self.chief_values.items()]
        return ", ".join([self.stage, *epoch, *values])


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
    """Where and how it ran: the remaining columns of the trials table."""
    model: bytes | None = None
    rungs: dict[int, float] = field(default_factory=dict)
    """If it could be pruned, its monitor at the rungs that it reached."""
    misused: bool = False
    """Whether it failed because the user's code does not fit recem's interface, which no other trial would either."""
    refusal: str | None = None
    """Why the study must stop, without storing this trial: going on would give wrong results."""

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
    """The same value in Python's own types, with None for what is not finite."""
    if isinstance(value, dict):
        return {str(key): strict_json(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [strict_json(inner) for inner in value]
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and not math.isfinite(value) else value


def pareto_front(gains: np.ndarray) -> np.ndarray:
    """Which rows of (configurations, objectives) no other row beats on every objective. Higher is better."""
    front: list[int] = []
    for row in np.lexsort(-gains.T[::-1]):  # a row can only be beaten by one that sorts before it
        if not ((gains[front] >= gains[row]).all(1) & (gains[front] > gains[row]).any(1)).any():
            front.append(row)
    return np.isin(np.arange(len(gains)), front)
