"""``study.json``: the resolved study, its data, and the confirmation rounds opened so far."""

from typing import Any

from pydantic import BaseModel, Field

from recem.settings import Value
from recem.space import Range, from_json

FORMAT_VERSION = 1
PACKED_VERSION = 2
"""Only a packed copy needs it, so that every release can open the other stores."""
Point = dict[str, Value]


class Counts(BaseModel):
    explore: int
    optimize: int
    confirm: int
    seeds: int
    confirm_seeds: int


class DataFacts(BaseModel):
    name: str
    path: str | None
    fingerprint: str
    splits: dict[str, int]
    concepts: int
    groups: int
    classes: int
    warnings: list[str]
    backbone: dict[str, str] | None = None


class Round(BaseModel):
    """One confirmation. It is closed by a search that grows beyond ``after``."""

    number: int
    after: list[int]
    configurations: dict[str, Point]
    seeds: int
    closed_with: int | None = None
    """The trials it had when it was closed. What it still lacked then is not run."""

    @property
    def trials(self) -> int:
        return len(self.configurations) * self.seeds if self.closed_with is None else self.closed_with


class Suggestion(BaseModel):
    point: Point
    seed: int


class Description(BaseModel):
    format_version: int = FORMAT_VERSION
    packed: bool = False
    name: str
    question: str
    data: DataFacts
    fixed: Point
    """What the study file, the preset and ``--set`` chose."""
    defaults: Point
    """Every setting, for the configuration that searches and compares nothing."""
    space: dict[str, dict[str, Any]]
    compare: dict[str, Point]
    tune_each: bool
    """Whether ``space`` is searched once for each compared configuration."""
    objectives: list[str]
    affects: dict[str, list[str]]
    """For each stage of a metric, the searched settings that can bear on it."""
    claims: list[dict[str, str]]
    show: list[str]
    published: list[dict[str, Any]]
    margin: float
    prune: bool
    counts: Counts
    columns: dict[str, str]
    """The trials table's columns and types. Every file of the store has exactly these."""
    command: list[str]
    """What runs this study again, less the counts."""
    train_command: list[str]
    """What trains on the same data, less the settings."""
    versions: dict[str, str]
    rounds: list[Round] = Field(default_factory=list)
    suggested: dict[str, Suggestion] = Field(default_factory=dict)
    """Optimize trials under way, kept so that a resumed one finds its checkpoint."""

    @property
    def ranges(self) -> dict[str, Range]:
        return {name: from_json(span) for name, span in self.space.items()}

    @property
    def shares_base(self) -> bool:
        """Whether the search leaves the base model alone, so that one per seed serves every trial."""
        return not self.affects["base"]

    @property
    def searched(self) -> list[int]:
        """The counts that a confirmation round rests on."""
        counts = self.counts
        return [counts.explore, counts.optimize, counts.seeds if counts.explore else 0, counts.confirm]

    @property
    def open_round(self) -> Round | None:
        return self.rounds[-1] if self.rounds and self.rounds[-1].after == self.searched else None

    def planned(self) -> dict[str, int]:
        """Trials in each phase. Until its round opens, confirm's count is an upper bound."""
        counts = self.counts
        confirm = sum(confirmation.trials for confirmation in self.rounds if confirmation is not self.open_round)
        if self.open_round is not None:
            confirm += len(self.open_round.configurations) * counts.confirm_seeds
        if counts.confirm and self.open_round is None:
            finalists = counts.confirm if counts.explore + counts.optimize else 0
            confirm += (len(self.compare) + (0 if self.tune_each else 1 + finalists)) * counts.confirm_seeds
        arms = len(self.compare) if self.tune_each else 1
        return {"explore": counts.explore * counts.seeds * arms, "optimize": counts.optimize, "confirm": confirm}
