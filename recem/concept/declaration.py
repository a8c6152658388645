"""What a study of concept models declares beyond any other: its data, and the defaults under its own choices."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import Field

from recem.analysis.confirmation.paired import effective_count
from recem.concept.data.class_balance import ClassBalance
from recem.concept.metrics.declarations import CLASS_METRICS, CONCEPT_METRICS, SAMPLE_CHANGES, for_data
from recem.concept.settings import DEFAULTS, parse, with_implied
from recem.config.metrics import Metric
from recem.config.space import Point, Range, corners
from recem.errors import InputError
from recem.store.declaration import Declaration, Frozen, Location
from recem.store.folds import is_folded
from recem.store.schemas import TRIAL_FACTS

_CHECKPOINTS = "train.checkpoint_seconds"
_FREE_TO_CHANGE = ("data.", _CHECKPOINTS)  # the data's fingerprint stands for the first


class Inherited(Frozen):
    """The defaults as they stood when a study began, so that a later release's do not reach it."""

    defaults: Point
    """The general defaults, under the data set's."""
    by_model: dict[str, Point]
    """Each kind of model's own defaults."""

    def kind(self, chosen: Point) -> str:
        return str(chosen.get("model.kind", self.defaults["model.kind"]))

    def under(self, chosen: Point) -> Point:
        return self.defaults | self.by_model.get(self.kind(chosen), {}) | with_implied(chosen)


class FoldFacts(Frozen):
    sizes: list[int]
    fingerprint: str
    """A hash of which samples are in which fold. The data's own fingerprint does not cover the subjects."""


class DataFacts(Frozen):
    name: str
    path: Location | None
    fingerprint: str
    splits: dict[str, int]
    concepts: int
    groups: int
    classes: int
    warnings: list[str]
    backbone: dict[str, str] | None = None
    """The ``name`` of the defaults' backbone, and a hash of its ``weights``."""
    backbones: dict[str, str] = Field(default_factory=dict)
    """The hash of the weights of each backbone that the trials use, by its name."""
    balance: ClassBalance | None = None
    notes: list[str] = Field(default_factory=list)
    soft_concepts: int = 0
    folds: FoldFacts | None = None

    @property
    def weights(self) -> dict[str, str]:
        """The hash of each backbone, by its name."""
        return ({self.backbone["name"]: self.backbone["weights"]} if self.backbone else {}) | self.backbones


class ConceptDeclaration(Declaration):
    subject = "concept models"
    facts: ClassVar[Mapping[str, str]] = TRIAL_FACTS | {
        "engine": "string",
        "resumed_epochs": "int64",
        "cached_stages": "int64",
        "classes_predicted": "int64",
        "majority_share": "double",
    }
    private_tables = ("heatmaps",)  # it holds thumbnails of the data's images
    editable = (*Declaration.editable, "inherited", "published")
    idle_settings = (*_FREE_TO_CHANGE, "metrics.representation")
    null_means_idle = margin_covers_all = settings_are_known = True

    workload: str = "concept"
    data: DataFacts
    inherited: Inherited
    fixed_by_model: dict[str, Point] = Field(default_factory=dict)
    """What the preset gives some kinds of model in place of ``fixed``."""
    published: list[dict[str, Any]] = Field(default_factory=list)
    outdated: list[str] = Field(default_factory=list)
    """The settings whose defaults have changed since the study began."""
    retired: dict[str, str] = Field(default_factory=dict)
    """The settings that recem no longer has, each with the one that had to be on for it to be active."""
    keeps_space: bool = False
    """Whether a setting that its file has come to search or fix is left out, since recem ships that file."""
    train_command: list[Location]
    """The command that trains on the same data, less the settings."""

    @property
    def default_out(self) -> str:
        return f"runs/{self.name}-{self.data.name}"

    @property
    def has_subjects(self) -> bool:
        return self.data.name == "table" and bool(self.defaults.get("data.subject"))

    @property
    def folds(self) -> int:
        return len(self.data.folds.sizes) if self.data.folds else 1

    @property
    def most_corrections(self) -> int:
        """The length of the longest intervention curve."""
        units = [values.get("intervention.unit") for values in (self.defaults, *self.compare.values())]
        one_by_one = "concept" in units or "intervention.unit" in self.space
        return self.data.concepts if one_by_one else self.data.groups

    @property
    def known_metrics(self) -> list[Metric]:
        return self.metrics + for_data(CONCEPT_METRICS.values(), self.most_corrections)

    def omits(self, metric: str) -> bool:
        """Also leave out the built-in metrics that came after the study began, so that its tables stay as they are."""
        is_later = metric.partition(".")[2] in CONCEPT_METRICS and metric not in self.tables["trials"]
        return is_later or super().omits(metric)

    def chosen(self, point: Point) -> Point:
        """Return the settings of a configuration that are not left to the defaults."""
        by_model = self.fixed_by_model.get(self.inherited.kind(self.fixed | point), {})
        return self.fixed | by_model | point

    def values(self, point: Point) -> Point:
        return self.defaults | self.inherited.under(self.chosen(point))

    def spelled_out(self, point: Point) -> Point:
        """Return what today's ``recem train`` must be told, to train a configuration as this study does."""
        values = self.values(point)
        explicit = {name: values[name] for name in self.outdated} | self.chosen(point)
        return {name: value for name, value in explicit.items() if name not in self.retired}

    def needed_to_carry_over(self) -> Point:
        return {
            name: value
            for name, value in self.spelled_out({}).items()
            if name in self.outdated and name not in self.space | self.fixed
        }

    def config_id(self, active: Point) -> str:
        retired = {name: self.defaults[name] for name, switch in self.retired.items() if active.get(switch)}
        return super().config_id({name: value for name, value in active.items() if name != _CHECKPOINTS} | retired)

    def resumed_as(self, asked: Self) -> Self:
        checkpoints = {name: value for name, value in asked.fixed.items() if name == _CHECKPOINTS}
        return super().resumed_as(asked).replace(fixed=self.fixed | checkpoints)

    def with_added(self, asked: Self) -> Self:
        """Also take the settings that an added model declares. No stored trial has read them."""
        custom = [name for name in asked.defaults if name.startswith("custom.") and name not in self.defaults]
        defaults = self.defaults | {name: asked.defaults[name] for name in custom}
        columns = self.tables["trials"] | {name: asked.tables["trials"][name] for name in custom}
        return super().with_added(asked).replace(defaults=defaults, tables=self.tables | {"trials": columns})

    def identity(self, other: Self) -> dict[str, object]:
        # A setting that only one of the two knows, such as a model's that is no longer registered, counts if it is set.
        unshared = (self.defaults.keys() ^ other.defaults.keys()) - self.fixed.keys() - other.fixed.keys()
        known = self.inherited.defaults | self.defaults
        names = [name for name in known if name not in unshared and not name.startswith(_FREE_TO_CHANGE)]
        # With several kinds of model, each has its own defaults, so setting a value differs from leaving it.
        has_several = self.compare or "model.kind" in self.space
        as_many_folds = self.folds == other.folds
        return {
            "the data's fingerprint": self.data.fingerprint,
            "data.folds": self.folds,
            "the folds' fingerprint": self.data.folds.fingerprint if self.data.folds and as_many_folds else None,
            **{f"the preset for {kind}": values for kind, values in self.fixed_by_model.items()},
            **{
                name: f"{known[name]} by default" if has_several and name not in self.fixed else known[name]
                for name in names
            },
        }

    def unlike(self, old: Self) -> str | None:
        if old.data.fingerprint != self.data.fingerprint:
            return "ran on other data"
        if old.data.folds != self.data.folds:
            return "were validated on other folds"
        old_weights, weights = old.data.weights, self.data.weights
        shared = old_weights.keys() & weights.keys()
        is_alike = shared and all(old_weights[name] == weights[name] for name in shared)
        if old_weights and weights and not is_alike:
            return "used another backbone"
        return None

    def allows(self, name: str, span: Range) -> bool:
        try:
            for value in corners(span) if name in DEFAULTS else ():
                parse({name: value})
        except InputError:
            return False
        return True

    def are_rivals(self, first: str, second: str) -> bool:
        """Return whether two configurations are scored under the same intervention protocol, as rivals must be."""
        ours, theirs = (self.defaults | self.compare.get(label, {}) for label in (first, second))
        return all(ours[name] == theirs.get(name) for name in ours if name.startswith("intervention."))

    def sample_noise(self, metric: str, subjects: Mapping[str, np.ndarray]) -> float | None:
        split, _, bare = metric.partition(".")
        if bare not in SAMPLE_CHANGES or split not in self.data.splits:
            return None
        return SAMPLE_CHANGES[bare] / self.effective_samples(metric, subjects)

    def effective_samples(self, metric: str, subjects: Mapping[str, np.ndarray]) -> float:
        """Return how many independent samples a metric rests on, if a subject's samples count as one."""
        split, _, bare = metric.partition(".")
        balance = self.data.balance if bare in CLASS_METRICS else None
        size = sum(self.data.folds.sizes) if self.data.folds and is_folded(metric) else self.data.splits[split]
        samples = balance.effective_samples[split] if balance else size
        if split in subjects:
            samples *= effective_count(subjects[split]) / len(subjects[split])
        return samples
