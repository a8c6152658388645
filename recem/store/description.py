"""``study.json``: the resolved study, its data, and the confirmation rounds opened so far."""

from typing import Any

from pydantic import BaseModel, Field

from recem.settings import Value
from recem.space import Range, from_json
from recem.store.editions import changes_since, old_behaviour

FORMAT_VERSION = 3
PACKED_VERSION = 2
"""The first version that can be packed."""
Point = dict[str, Value]


class Inherited(BaseModel):
    """The defaults as they stood when a study began, so that a later release's do not reach it."""

    defaults: Point
    """The general ones, under the data set's."""
    by_model: dict[str, Point]
    """Each kind of model's own."""

    def kind(self, chosen: Point) -> str:
        return str(chosen.get("model.kind", self.defaults["model.kind"]))

    def under(self, chosen: Point) -> Point:
        return self.defaults | self.by_model.get(self.kind(chosen), {}) | chosen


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
    edition: int = 1
    """Of recem's settings, defaults and shipped studies, when this study began; see ``editions``."""
    packed: bool = False
    name: str
    question: str
    data: DataFacts
    fixed: Point
    """What the study file, the preset and ``--set`` chose."""
    fixed_by_model: dict[str, Point] = Field(default_factory=dict)
    """What the preset gives some kinds of model in place of ``fixed``."""
    inherited: Inherited | None = None
    """A study from before format version 3 gets it when it is resumed."""
    defaults: Point
    """Every setting that the study knows, for the configuration that searches and compares nothing."""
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

    def chosen(self, point: Point) -> Point:
        """The settings of a configuration that are not left to the defaults."""
        kind = str((self.defaults | point)["model.kind"])
        return self.fixed | self.fixed_by_model.get(kind, {}) | point

    def values(self, point: Point) -> Point:
        """The settings of a configuration, with the defaults that the study began with."""
        chosen = self.chosen(point)
        inherited = self.inherited.under(chosen) if self.inherited else self.defaults | chosen
        return old_behaviour(self.edition) | inherited

    def spelled_out(self, point: Point) -> Point:
        """What today's ``recem train`` must be told, to train a configuration as this study does."""
        values = self.values(point)
        changes = changes_since(self.edition)
        moved = [name for change in changes for name in (*change.new_settings, *change.new_defaults)]
        return {name: values[name] for name in moved} | self.chosen(point)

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
