"""How a study file declares its question."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path

from recem.errors import InputError, unknown
from recem.records import DEFAULT_MARGIN, metric
from recem.settings import Values
from recem.space import Choice, Range, Uniform

DEFAULTS_LABEL = "defaults"


@dataclass(frozen=True)
class Claim:
    """A paper's statement that one configuration does better than another on a metric."""

    text: str
    better: str
    worse: str
    metric: str = "test.task_accuracy"


@dataclass(frozen=True)
class Study:
    """A question about settings. ``docs/studies.md`` describes each field."""

    name: str
    _: KW_ONLY
    question: str = ""
    space: Mapping[str, Range] = field(default_factory=dict)
    fixed: Values = field(default_factory=dict)
    objective: str | Sequence[str] = "val.intervention_accuracy"
    explore: int | None = None
    optimize: int | None = None
    confirm: int = 3
    seeds: int | None = None
    compare: Mapping[str, Values] = field(default_factory=dict)
    claims: Sequence[Claim] = ()
    show: Sequence[str] = ()
    published: str | Path | None = None
    margin: float = DEFAULT_MARGIN
    prune: bool = False
    dataset: str = "digits"
    data: str | Path | None = None

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[^/\\\0]{1,100}", self.name):
            raise InputError(f"A study's name is a short text with no slash; got {self.name!r}.")
        for name, span in self.space.items():
            if not isinstance(span, Uniform | Choice):
                raise InputError(f"The range of {name} must be Uniform(...), Log(...) or Choice(...); got {span!r}.")
            if name in self.fixed:
                raise InputError(f"{name} is both fixed and searched.")
        for label in self.compare:
            if label == DEFAULTS_LABEL or re.fullmatch(r"finalist \d+", label):
                raise InputError(f"The label {label!r} is taken by the search's own configurations.")
        for claim in self.claims:
            metric(claim.metric)
            if missing := {claim.better, claim.worse} - set(self.compare):
                raise unknown("configuration in a claim", missing.pop(), self.compare)
        for name in self.show:
            metric(name)
