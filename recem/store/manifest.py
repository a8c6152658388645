"""``study.json``: the resolved study, its data, and the confirmation rounds opened so far."""

import ast
from dataclasses import replace
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, model_validator

from recem.concept.data.class_balance import ClassBalance
from recem.concept.metrics.declarations import CONCEPT_METRICS, for_data
from recem.concept.settings import DEFAULTS, with_implied
from recem.config.budget import Budget
from recem.config.metrics import NEGATIONS, Metric, lower_is_better, on_test, words
from recem.config.options import Goal
from recem.config.requirements import Requirement
from recem.config.space import Point, Range, from_json, spell
from recem.errors import some
from recem.files.credentials import without_credentials
from recem.records import Reading
from recem.store.editions import NEWLY_REQUIRED, changes_since, lacking_metrics, old_behaviour

FORMAT_VERSION = 4
PACKED_VERSION = 2
"""The first version that can be packed."""

FinalistOrigin = Literal["optimum", "smallest change", "cheaper", "tried"]


class Inherited(BaseModel):
    """The defaults as they stood when a study began, so that a later release's do not reach it."""

    defaults: Point
    """The general ones, under the data set's."""
    by_model: dict[str, Point]
    """Each kind of model's own."""

    def kind(self, chosen: Point) -> str:
        return str(chosen.get("model.kind", self.defaults["model.kind"]))

    def under(self, chosen: Point) -> Point:
        return self.defaults | self.by_model.get(self.kind(chosen), {}) | with_implied(chosen)


class Counts(BaseModel):
    explore: int
    optimize: int
    confirm: int
    seeds: int
    confirm_seeds: int


class Declared(BaseModel):
    """What the study's file said at the last run. It tells an edit from the flags that were laid over it."""

    edition: int
    counts: Counts
    margin: float | None
    prune: bool
    require: list[str] = Field(default_factory=list)


class FunctionFacts(BaseModel):
    """How a training function's settings are stored."""

    names: dict[str, str]
    """The function's own name for each column of a setting."""
    literals: dict[str, list[str]]
    """For each column, the texts that stand for a Python literal, such as None or a tuple."""

    def as_given(self, point: Point) -> dict[str, Any]:
        """Under the function's own names. A value that is no literal, such as a class, stays its text."""
        return {
            self.names[column]: ast.literal_eval(str(value)) if value in self.literals.get(column, ()) else value
            for column, value in point.items()
        }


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
    """The ``name`` of the defaults' one, and a hash of its ``weights``."""
    backbones: dict[str, str] = Field(default_factory=dict)
    """That hash for each name that the trials use. From edition 4, as are the others below."""
    balance: ClassBalance | None = None
    notes: list[str] = Field(default_factory=list)
    soft_concepts: int = 0

    @property
    def weights(self) -> dict[str, str]:
        """The hash of each backbone, by its name."""
        return ({self.backbone["name"]: self.backbone["weights"]} if self.backbone else {}) | self.backbones


class Expectation(BaseModel):
    """Why a finalist was chosen, and what the search expected it to gain over the defaults."""

    origin: FinalistOrigin
    gain: float | None = None
    deviation: float | None = None
    serves: dict[str, list[str]] = Field(default_factory=dict)
    """For each requirement, the changed settings without which the search expected it to be missed."""


class Origin(BaseModel):
    """The study that ``--from`` named."""

    location: str
    complete: bool = False
    kept: list[str] = Field(default_factory=list)
    """The ids that its trials have here."""
    extra: dict[str, int] = Field(default_factory=dict)
    """By phase, those that stand in for none of this study's own."""
    left: dict[str, int] = Field(default_factory=dict)
    """How many were not kept, by the reason."""
    assumed: Point = Field(default_factory=dict)
    """The settings that it did not have, at the values that its trials are taken to have had."""

    def sentence(self) -> str:
        total = len(self.kept) + sum(self.left.values())
        text = f"Kept {len(self.kept)} of the {total} trials in {self.location}."
        if self.left:
            text += f" Of the rest, {some([f'{count} {reason}' for reason, count in self.left.items()], 8, '; ')}."
        if self.assumed:
            values = some([f"{name}={spell(value)}" for name, value in self.assumed.items()], 8)
            text += f" The kept trials were not given some of today's settings, and count as having had {values}."
        return text


class Round(BaseModel):
    """One confirmation. It is closed by a search that grows beyond ``after``."""

    number: int
    after: list[int]
    configurations: dict[str, Point]
    seeds: int
    closed_with: int | None = None
    """The trials it had when it was closed. What it still lacked then is not run."""
    expected: dict[str, Expectation] = Field(default_factory=dict)
    require: list[str] | None = None
    """What its finalists were chosen to keep. Another requirement closes the round too."""
    basis: str | None = None
    """A hash of the search trials that its finalists were chosen from. If those change, they are chosen again."""

    @property
    def trials(self) -> int:
        return len(self.configurations) * self.seeds if self.closed_with is None else self.closed_with


class Suggestion(BaseModel):
    point: Point
    seed: int


class StudyManifest(BaseModel):
    format_version: int = FORMAT_VERSION
    edition: int = 1
    """Of recem's settings, defaults and shipped studies, when this study began; see ``editions``."""
    packed: bool = False
    workload: Literal["concept", "function"] = "concept"
    name: str
    question: str
    data: DataFacts | None = None
    """For a study of concept models."""
    function: FunctionFacts | None = None
    """For a study of a training function."""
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
    metrics: list[Metric] = Field(default_factory=list)
    """Their declarations, so that a report needs none of the user's code."""
    samples: dict[str, int] = Field(default_factory=dict)
    """For each metric that a function returns sample by sample, how many scores it first returned."""
    affects: dict[str, list[str]]
    """For each stage of a metric, the searched settings that can bear on it."""
    claims: list[dict[str, str]]
    show: list[str]
    published: list[dict[str, Any]] = Field(default_factory=list)
    margin: float
    margin_given: bool = False
    """Whether the user chose the margin."""
    margins: dict[str, float] = Field(default_factory=dict)
    """Those given to one metric by name."""
    prune: bool
    counts: Counts
    pinned: list[str] = Field(default_factory=lambda: ["confirm_seeds"])
    """The counts that flags gave. The study never changes those by itself."""
    seed: int = 0
    """Of the design and the sampler."""
    goal: Goal = "understand"
    budget: Budget | None = None
    until_settled: bool = False
    looked_at: int = 0
    """The explored configurations at the latest look for a settled verdict."""
    settled: bool = False
    require: list[str] = Field(default_factory=list)
    origin: Origin | None = None
    declared: Declared | None = None
    columns: dict[str, str]
    """The trials table's columns and types. Every file of the store has exactly these."""
    epoch_columns: dict[str, str] | None = None
    """The same for the epochs table. Format versions 1 and 2 derive them from ``columns``."""
    command: list[str]
    """What runs this study again, less the counts. Only the flags, if it was started from Python."""
    train_command: list[str] = Field(default_factory=list)
    """What trains on the same data, less the settings."""
    versions: dict[str, str]
    """Of the packages, when the study began."""
    resumed_with: list[str] = Field(default_factory=list)
    """The versions that have added trials since, where the trials table is too old to say."""
    code: dict[str, str] | None = None
    """Hashes of the user's code; see ``user_code``."""
    code_id: str = ""
    """What new rows record as their ``code``. It changes only with an edit, and not with what else is loaded."""
    reads: dict[str, Reading] = Field(default_factory=dict)
    """By label, the files and environment variables that a function has read."""
    working_folder: str = ""
    """That their paths start from."""
    rounds: list[Round] = Field(default_factory=list)
    suggested: dict[str, Suggestion] = Field(default_factory=dict)
    """Optimize trials under way, kept so that a resumed one finds its checkpoint."""
    rungs: dict[str, dict[int, float]] = Field(default_factory=dict)
    """For each trial that could be pruned, its monitor at the rungs that it reached."""

    @model_validator(mode="after")
    def _bring_up_to_date(self) -> Self:
        if self.data is not None and not self.metrics:  # format versions 1 and 2 had only the built-in ones
            self.metrics = for_data(CONCEPT_METRICS.values(), self.most_corrections)
        if self.data is not None and "require" not in self.model_fields_set:
            self.require = NEWLY_REQUIRED.get(self.name, [])
        if self.format_version < 4:
            self._declare_doubtful_directions()
        self.command = [without_credentials(word) for word in self.command]
        self.train_command = [without_credentials(word) for word in self.train_command]
        if self.data is not None and self.data.path:
            self.data.path = without_credentials(self.data.path)
        return self

    def _declare_doubtful_directions(self) -> None:
        """Before format version 4, the word "negative" anywhere in a name turned the metric's direction round."""
        for name in (*self.objectives, *(claim["metric"] for claim in self.claims)):
            plain = lower_is_better(Metric(" ".join(word for word in words(name) if word not in NEGATIONS)))
            if lower_is_better(self.metric(name)) is None and plain is not None:
                self.metrics.insert(0, replace(self.metric(name), minimize=not plain))

    @property
    def dataset(self) -> DataFacts:
        assert self.data is not None, "only a study of concept models has a data set"
        return self.data

    @property
    def most_corrections(self) -> int:
        """The length of the longest intervention curve in a study of concept models."""
        units = [values.get("intervention.unit") for values in (self.defaults, *self.compare.values())]
        one_by_one = "concept" in units or "intervention.unit" in self.space
        return self.dataset.concepts if one_by_one else self.dataset.groups

    def metric(self, name: str) -> Metric:
        """The declaration behind a column. Without one, there is only its name to go by."""
        exact = [metric for metric in self.metrics if metric.name == name]
        twins = [metric for metric in self.metrics if on_test(metric.name) == name]
        for_any_split = [metric for metric in self.metrics if metric.name == name.partition(".")[2]]
        found = exact + twins + for_any_split
        return replace(found[0], name=name) if found else Metric(name)

    @property
    def old_behaviour(self) -> Point:
        """The settings added since the study began, at the values that train as it did."""
        return old_behaviour(self.edition) if self.workload == "concept" else {}

    def lacks(self, metric: str) -> bool:
        """Whether it is a built-in metric that is newer than the study."""
        return self.workload == "concept" and metric.partition(".")[2] in lacking_metrics(self.edition)

    def chosen(self, point: Point) -> Point:
        """The settings of a configuration that are not left to the defaults."""
        kind = str((self.defaults | point).get("model.kind"))
        return self.fixed | self.fixed_by_model.get(kind, {}) | point

    def values(self, point: Point) -> Point:
        """The settings of a configuration, with the defaults that the study began with."""
        chosen = self.chosen(point)
        inherited = self.inherited.under(chosen) if self.inherited else self.defaults | chosen
        return self.old_behaviour | inherited

    def every_value(self, point: Point) -> Point:
        """Also of the settings that users' own parts declare, which otherwise come from those parts."""
        return self.defaults | self.values(point)

    def outdated(self, point: Point) -> Point:
        """A configuration's values of the settings that have been added, or given new defaults, since it began."""
        values = self.values(point)
        changes = changes_since(self.edition) if self.workload == "concept" else []
        names = [name for change in changes for name in change.new_defaults]
        names += [name for change in changes for name, old in change.new_settings.items() if old != DEFAULTS[name]]
        return {name: values[name] for name in names}

    def spelled_out(self, point: Point) -> Point:
        """What today's ``recem train`` must be told, to train a configuration as this study does."""
        return self.outdated(point) | self.chosen(point)

    @property
    def ranges(self) -> dict[str, Range]:
        return {name: from_json(span) for name, span in self.space.items()}

    @property
    def requirements(self) -> list[Requirement]:
        return [Requirement.parse(text) for text in self.require]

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
        if not self.rounds or self.rounds[-1].after != self.searched:
            return None
        return self.rounds[-1] if self.rounds[-1].require in (None, self.require) else None

    def planned(self) -> dict[str, int]:
        """Trials in each phase. Until its round opens, confirm's count is an upper bound."""
        counts = self.counts
        extra = self.origin.extra if self.origin else {}
        confirm = sum(confirmation.trials for confirmation in self.rounds if confirmation is not self.open_round)
        if self.open_round is not None:
            confirm += len(self.open_round.configurations) * counts.confirm_seeds
        if counts.confirm and self.open_round is None:
            finalists = counts.confirm if counts.explore + counts.optimize + sum(extra.values()) else 0
            confirm += (len(self.compare) + (0 if self.tune_each else 1 + finalists)) * counts.confirm_seeds
        arms = len(self.compare) if self.tune_each else 1
        own = {"explore": counts.explore * counts.seeds * arms, "optimize": counts.optimize, "confirm": confirm}
        return {phase: count + extra.get(phase, 0) for phase, count in own.items()}
