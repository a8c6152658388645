"""What passes between the search and whatever runs its trials."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from recem.cache.hashing import digest
from recem.config.space import Point
from recem.records import Outcome
from recem.store.rows import TrialId


@dataclass(frozen=True)
class Configuration:
    values: Point
    """Every setting."""
    active: Point
    """The settings that bear on a trial. The others are null in its row."""


@dataclass(frozen=True)
class Stretch:
    """The part of a training in which it may be stopped. What is None, only earlier trials can tell."""

    name: str | None = None
    """The name of the curve that shows how it is doing there."""
    length: int | None = None
    """That curve's steps, if nothing stops it."""
    first: int = 1
    """The first step after which it may be stopped."""


@dataclass(frozen=True)
class Curve:
    """How a trial did in its ``Stretch``, whose name and length it has."""

    name: str
    monitors: np.ndarray
    """A value for each step, or NaN where none was reported. Lower is better."""
    length: int | None = None

    def at(self, step: int) -> float:
        """Return the first value from a step on, counting from 1, or NaN if there is none."""
        return next((float(value) for value in self.monitors[step - 1 :] if not math.isnan(value)), math.nan)


@dataclass(frozen=True)
class StopRule:
    name: str
    """The name of the curve that is watched."""
    bars: dict[int, float]
    """By step, the monitor above which the trial stops."""

    def stops(self, last_seen: int, step: int, monitor: float) -> bool:
        """Tell whether to stop at a step. A bar whose own step had no value holds for the next one that has."""
        return any(last_seen < rung <= step and monitor > bar for rung, bar in self.bars.items())


@dataclass(frozen=True)
class TrialSpec:
    trial_id: TrialId
    config_id: str
    phase: str
    configuration: Configuration
    seed: int
    label: str | None = None
    round: int | None = None
    stop_rule: StopRule | None = None

    @property
    def final(self) -> bool:
        """Whether it sees the test data, and keeps its model."""
        return self.phase == "confirm"

    @property
    def attempts_key(self) -> str:
        """A name that only the attempts at this same training share. A resumed study may give its id to another."""
        return f"{self.trial_id}.{digest(self.configuration.values, self.seed)[:12]}"

    def keeps_folder(self, outcome: Outcome) -> bool:
        return self.final and outcome.status == "complete"

    def row(self) -> dict[str, Any]:
        facts = {name: getattr(self, name) for name in ("trial_id", "config_id", "phase", "seed", "label", "round")}
        return facts | self.configuration.active


@dataclass(frozen=True)
class TrialResult:
    spec: TrialSpec
    outcome: Outcome
    attempts: int = 1
