"""What a study was declared to be. Each kind of workload adds its own fields and rules in a subclass."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from recem.cache.hashing import digest
from recem.config.budget import Budget
from recem.config.metrics import Metric, on_test
from recem.config.options import Goal
from recem.config.requirements import Requirement
from recem.config.space import Point, Range, from_json
from recem.files.credentials import without_credentials
from recem.store.schemas import TRIAL_FACTS, Tables

Location = Annotated[str, AfterValidator(without_credentials)]
"""A text that may hold a URI, whose credentials are never stored."""
MOST_SHORTLISTED = 4
"""How many of a compared configuration's points are run again: its defaults, and the best explored."""


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True)

    def replace(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


class Declaration(Frozen):
    """The part of a study that is fixed while trials run. Read as this class, it has its kind's fields but no rules."""

    model_config = ConfigDict(extra="allow")

    subject: ClassVar[str] = "another kind of workload"
    """What a study of this kind is about."""
    reader: ClassVar[str] = "function"
    """What a message calls the user's code that reads files."""
    facts: ClassVar[Mapping[str, str]] = TRIAL_FACTS
    """The columns of the trials table that are neither settings nor metrics."""
    private_tables: ClassVar[tuple[str, ...]] = ()
    """The tables that a packed copy leaves out."""
    editable: ClassVar[tuple[str, ...]] = ("question", "claims", "show", "metrics", "names", "steps", "in_file")
    """The fields that a resumed study takes as they are declared now."""
    idle_settings: ClassVar[tuple[str, ...]] = ()
    """The prefixes of the settings that cannot change a trial's score."""
    null_means_idle: ClassVar[bool] = False
    """Whether a setting is null in a trial's row exactly if it had no effect on that trial."""
    margin_covers_all: ClassVar[bool] = False
    """Whether the metrics share a scale, so that the study's margin serves each that declares none."""
    settings_are_known: ClassVar[bool] = False
    """Whether recem itself knows the settings, and so what a study that lacks one has trained."""

    workload: str
    name: str
    question: str
    fixed: Point
    """What the study file, the preset and ``--set`` chose."""
    defaults: Point
    """Every setting that the study knows, for the configuration that searches and compares nothing."""
    names: dict[str, str] = Field(default_factory=dict)
    """The user's name for each column of a setting, where the two may differ."""
    space: dict[str, dict[str, Any]]
    compare: dict[str, Point]
    tune_each: bool
    """Whether ``space`` is searched once for each compared configuration."""
    spaces: dict[str, dict[str, dict[str, Any]]] = Field(default_factory=dict)
    """Each compared configuration's space, if any has ranges of its own. ``space`` then has every setting in them."""
    rerun_seeds: int = 2
    """The fresh seeds on which a compared configuration's defaults and best points are run, before one is chosen."""
    objectives: list[str]
    metrics: list[Metric] = Field(default_factory=list)
    """The metrics' declarations, so that a report needs none of the user's code."""
    omitted_metrics: list[str] = Field(default_factory=list)
    """The metrics, less their split, that trials give and the trials table does not take."""
    affects: dict[str, list[str]]
    """For each stage of a metric, the searched settings that can bear on it."""
    claims: list[dict[str, str]]
    show: list[str]
    margin: float
    margin_given: bool = False
    margins: dict[str, float] = Field(default_factory=dict)
    """The margins that were given to one metric by name."""
    prune: bool | None
    """None leaves it to the goal."""
    steps: int = 0
    """The most reports of one training, or 0 if that is not known."""
    seed: int = 0
    """The seed of the design and the sampler."""
    repeats_cells: bool = False
    """Whether the design may repeat a cell of a small grid before it has tried them all."""
    goal: Goal = "understand"
    budget: Budget | None = None
    until_settled: bool = False
    require: list[str] = Field(default_factory=list)
    in_file: dict[str, Any]
    """The counts and options in the study's file at the last run. They tell an edit from the flags laid over it."""
    tables: Tables
    command: list[Location]
    """What runs this study again, less the counts. Only the flags, if it was started from Python."""
    versions: dict[str, str]
    """The packages' versions when the study began."""
    cannot_grow: str = ""
    """Why no trial can be added to it, if that is so."""

    @property
    def ranges(self) -> dict[str, Range]:
        return {name: from_json(span) for name, span in self.space.items()}

    def ranges_of(self, label: str | None) -> dict[str, Range]:
        """Return the ranges that are searched for a compared configuration."""
        return {name: from_json(span) for name, span in self.spaces.get(label or "", self.space).items()}

    @property
    def prunes(self) -> bool:
        if self.prune is None:
            return self.goal == "tune" and len(self.objectives) == 1
        return self.prune

    @property
    def requirements(self) -> list[Requirement]:
        return [Requirement.parse(text) for text in self.require]

    @property
    def searches(self) -> bool:
        """Whether it has finalists to find. Otherwise its trials are shared equally among named configurations."""
        return bool(self.space) and not self.tune_each

    @property
    def arms(self) -> int:
        """How many times the design is run."""
        return len(self.compare) if self.tune_each else 1

    def reruns(self, explore: int) -> int:
        """Return the trials that run the compared configurations' shortlists again, after so many explored points."""
        if not (self.tune_each and explore):
            return 0
        return self.arms * min(explore + 1, MOST_SHORTLISTED) * self.rerun_seeds

    @property
    def shares_base(self) -> bool:
        """Whether the search leaves the base model alone, so that one per seed serves every trial."""
        return not self.affects["base"]

    @property
    def default_out(self) -> str:
        return f"runs/{self.name}"

    @property
    def folds(self) -> int:
        """How many validation folds there are. A trial validates on the fold ``seed % folds``."""
        return 1

    @property
    def has_subjects(self) -> bool:
        """Whether several of the data's samples may come from one subject."""
        return False

    @property
    def known_metrics(self) -> list[Metric]:
        return self.metrics

    def metric(self, name: str) -> Metric:
        """Return the declaration behind a column. Without one, there is only its name to go by."""
        known = self.known_metrics
        exact = [metric for metric in known if metric.name == name]
        twins = [metric for metric in known if on_test(metric.name) == name]
        for_any_split = [metric for metric in known if metric.name == name.partition(".")[2]]
        matches = exact + twins + for_any_split
        return replace(matches[0], name=name) if matches else Metric(name)

    def omits(self, metric: str) -> bool:
        return metric.partition(".")[2] in self.omitted_metrics

    def values(self, point: Point) -> Point:
        """Return every setting of a configuration, with the defaults that the study began with."""
        return self.defaults | self.fixed | point

    def as_given(self, point: Point) -> dict[str, Any]:
        """Return stored settings under the user's own names and values."""
        return dict(point)

    def config_id(self, active: Point) -> str:
        """Return a hash of the active settings. One that was added after the study began is no part of it."""
        return digest({name: value for name, value in active.items() if name in self.defaults})[:12]

    def resumed_as(self, asked: Self) -> Self:
        """Return this stored study with the edits that cannot change what a trial gives."""
        return self.replace(**{name: getattr(asked, name) for name in self.editable})

    def with_added(self, asked: Self) -> Self:
        """Return this stored study with the compared configurations that have been added since."""
        shared = {"compare", "space", "spaces", "affects"}
        return self.replace(**{name: getattr(asked, name) for name in shared})

    def identity(self, other: Self) -> dict[str, object]:
        """Return what must equal the other study's, beside the question, for their trials to share a store."""
        return dict(self.defaults)

    def unlike(self, old: Self) -> str | None:
        """Return why none of an old study's trials could have run in this one, worded to follow their count."""
        return None

    def needed_to_carry_over(self) -> Point:
        """Return the settings that a new study must be given, beside this one's flags, to keep this one's trials."""
        return {}

    def allows(self, name: str, span: Range) -> bool:
        """Tell whether a setting may be searched over a range."""
        return True

    def are_rivals(self, first: str, second: str) -> bool:
        """Tell whether the scores of two confirmed configurations can be set against each other."""
        return True

    def sample_noise(self, metric: str, subjects: Mapping[str, np.ndarray]) -> float | None:
        """Return the variance that the data's sample adds to a difference in a metric, per unit of it, if known."""
        return None
