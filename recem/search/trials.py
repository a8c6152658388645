"""What passes between the search and whatever runs its trials."""

from dataclasses import dataclass
from typing import Any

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
class TrialSpec:
    trial_id: TrialId
    config_id: str
    phase: str
    configuration: Configuration
    seed: int
    label: str | None = None
    round: int | None = None
    bars: dict[int, float] | None = None
    """For each rung that earlier trials have reached, the monitor above which it stops. None if it cannot be pruned."""
    usual_epochs: int | None = None
    """The median epochs of earlier complete trials, for a workload that cannot tell how long it will train."""

    @property
    def final(self) -> bool:
        """Whether it sees the test data, and keeps its model."""
        return self.phase == "confirm"

    def row(self) -> dict[str, Any]:
        facts = {name: getattr(self, name) for name in ("trial_id", "config_id", "phase", "seed", "label", "round")}
        return facts | self.configuration.active


@dataclass(frozen=True)
class TrialResult:
    spec: TrialSpec
    outcome: Outcome
    attempts: int = 1
