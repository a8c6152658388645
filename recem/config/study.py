"""How a study declares its question."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from numbers import Integral
from pathlib import Path
from typing import Any

from recem.config.command import Command
from recem.config.conditions import checked_conditions
from recem.config.metrics import DEFAULT_MARGIN, Metric, check_margin
from recem.config.requirements import checked_requirements
from recem.config.space import Range, checked_range
from recem.config.storable import check_all_storable
from recem.errors import InputError, unknown

DEFAULTS_LABEL = "defaults"
_CONCEPT_OBJECTIVE = "val.intervention_accuracy"


@dataclass(frozen=True)
class Claim:
    """A statement that one configuration does better than another, for the confirmation to judge.

    Args:
        text: The claim, as the report words it.
        better: The label, in the study's ``compare``, of the configuration that is said to do better.
        worse: The label of the other.
        metric: What they are compared on.

    Example:
        >>> claim = Claim("RECEM is more accurate than CEM", better="RECEM", worse="CEM")
    """

    text: str
    better: str
    worse: str
    metric: str = "test.task_accuracy"


@dataclass(frozen=True)
class StudySpec:
    """What a user declares. ``recem.Study`` documents the fields, and adds ``run``."""

    name: str
    _: KW_ONLY
    question: str = ""
    train: Callable[[dict[str, Any], Any], Mapping[str, Any]] | Command | None = None
    space: Mapping[str, Range] = field(default_factory=dict)
    defaults: Mapping[str, Any] = field(default_factory=dict)
    fixed: Mapping[str, Any] = field(default_factory=dict)
    when: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    objective: str | Metric | Sequence[str | Metric] = _CONCEPT_OBJECTIVE
    metrics: Sequence[Metric] = ()
    require: str | Sequence[str] = ()
    explore: int | None = None
    optimize: int | None = None
    confirm: int = 3
    seeds: int | None = None
    compare: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    claims: Sequence[Claim] = ()
    show: Sequence[str] = ()
    published: str | Path | None = None
    margin: float = DEFAULT_MARGIN
    prune: bool | None = None
    steps: int | None = None
    dataset: str = "digits"
    data: str | Path | None = None

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[^/\\\0]{1,100}", self.name):
            raise InputError(f"A study's name is a short text with no slash; got {self.name!r}.")
        texts = [self.name, self.question, *self.show, *(claim.text for claim in self.claims)]
        check_all_storable([*texts, *self.compare, *self.space, *self.defaults, *self.fixed], "The study")
        for name, span in self.space.items():
            checked_range(name, span)
            if name in self.fixed:
                raise InputError(f"{name} is both fixed and searched.")
        for label, ranges in compared_ranges(self).items():
            if both := ranges.keys() & self.fixed.keys():
                raise InputError(f"{both.pop()} is both fixed and searched for {label}.")
        for label in self.compare:
            if label == DEFAULTS_LABEL or re.fullmatch(r"finalist \d+", label):
                raise InputError(f"The label {label!r} is taken by the search's own configurations.")
        labels = list(self.compare) if is_comparison(self) else [*self.compare, DEFAULTS_LABEL]
        for claim in self.claims:
            if missing := {claim.better, claim.worse} - set(labels):
                raise unknown("configuration in a claim", missing.pop(), labels)
        check_margin(self.margin)
        checked_requirements(self.require)
        checked_conditions(self.when)
        _check_kind(self)


def is_comparison(study: StudySpec) -> bool:
    """Tell whether the compared configurations are the whole study, and not listed beside a search."""
    return bool(compared_ranges(study)) or (bool(study.compare) and not (study.explore or study.optimize))


def compared_values(study: StudySpec) -> dict[str, dict[str, Any]]:
    """Return the settings that each compared configuration fixes."""
    return {
        label: {name: value for name, value in values.items() if not isinstance(value, Range)}
        for label, values in study.compare.items()
    }


def compared_ranges(study: StudySpec) -> dict[str, dict[str, Range]]:
    """Return the ranges that compared configurations have of their own, for those that have any."""
    ranges = {
        label: {name: value for name, value in values.items() if isinstance(value, Range)}
        for label, values in study.compare.items()
    }
    return {label: own for label, own in ranges.items() if own}


def set_by_all(study: StudySpec, name: str) -> bool:
    """Tell whether every compared configuration gives this setting a value."""
    return bool(study.compare) and all(name in values for values in compared_values(study).values())


def declared_objectives(study: StudySpec) -> list[str | Metric]:
    return [study.objective] if isinstance(study.objective, str | Metric) else list(study.objective)


def names_an_objective(study: StudySpec) -> bool:
    return study.objective != _CONCEPT_OBJECTIVE


def workload_name(study: StudySpec) -> str:
    """Return the kind of workload that a study has. What is given as ``train`` may name its own."""
    return "concept" if study.train is None else getattr(study.train, "recem_workload", "function")


def _check_kind(study: StudySpec) -> None:
    """Refuse a field that this kind of study would ignore."""
    if not all(isinstance(objective, str | Metric) for objective in declared_objectives(study)):
        raise InputError(f"An objective is a metric's name or a recem.Metric; got {study.objective!r}.")
    if not isinstance(study.metrics, Sequence) or not all(isinstance(metric, Metric) for metric in study.metrics):
        raise InputError(f"metrics is a list of recem.Metric; got {study.metrics!r}.")
    if study.steps is not None and not (isinstance(study.steps, Integral) and study.steps >= 1):
        raise InputError(f"steps is the number of reports in a full training, from 1; got {study.steps!r}.")
    if study.train is None:
        if study.steps:
            raise InputError("steps needs a train function. A concept model's follow from its epochs.")
        if study.defaults:
            raise InputError("defaults needs a train function. A concept model's settings go in fixed.")
        if study.when:
            raise InputError("when needs a train function or a command. A concept model's conditions are built in.")
    elif workload_name(study) == "function" and not callable(study.train):
        raise InputError(f"train must be a function of (config, trial), or a recem.Command; got {study.train!r}.")
    elif study.data is not None or study.dataset != "digits" or study.published is not None:
        raise InputError("A study with a train function takes no dataset, data or published. It loads its own data.")
