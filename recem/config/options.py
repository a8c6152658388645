"""What the flags, or the keywords of ``Study.run``, add to a study's declaration."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from numbers import Integral
from pathlib import Path
from typing import Any, Literal, TypedDict, get_args

from recem.config.budget import Budget, parse_timeout
from recem.config.conditions import Conditions, ConditionsGiven, checked_conditions
from recem.config.metrics import Margins, MarginsGiven, Metric
from recem.config.requirements import checked_requirements
from recem.config.space import Range, checked_range, parse_assignments, parse_range
from recem.config.storable import check_all_storable
from recem.errors import InputError, unknown

MOST_TRIALS = 200_000
_MOST = {"explore": MOST_TRIALS, "optimize": MOST_TRIALS, "confirm": 1000, "seeds": 1000, "confirm_seeds": 1000}

Goal = Literal["understand", "tune"]
Assignments = Mapping[str, Any] | Sequence[str]
"""A dict, or texts of the form ``KEY=VALUE``."""


class RunKeywords(TypedDict, total=False):
    address: str | None
    dataset: str | None
    data: str | Path | None
    out: str | Path | None
    explore: int | None
    optimize: int | None
    confirm: int | None
    seeds: int | None
    confirm_seeds: int | None
    seed: int | None
    goal: str | None
    budget: str | None
    until_settled: bool
    require: str | Sequence[str] | None
    from_: str | Path | None
    set: Assignments | None
    vary: Assignments | None
    when: ConditionsGiven | None
    preset: str | None
    objective: str | Metric | Sequence[str | Metric] | None
    margin: MarginsGiven
    prune: bool | None
    workers_per_trial: int
    cpus_per_worker: int | None
    gpus_per_worker: float | None
    dashboard_host: str
    timeout: str | timedelta | None
    callbacks: Sequence[Any] | None
    retry_failed: bool
    allow_code_change: bool


@dataclass(frozen=True)
class RunOptions:
    """The options of one run. A field that is None leaves the choice to the stored study, or to the declaration."""

    command: list[str]
    """How the study was started, without flags. Empty if it was started from Python."""
    script: str | None = None
    """The file that declares the study, if it was started by a command."""
    trailing_words: list[str] = field(default_factory=list)
    """What followed the flags: ``--`` and the command that is studied."""
    address: str | None = None
    dashboard_host: str = "127.0.0.1"
    dataset: str | None = None
    data: str | None = None
    out: str | None = None
    counts: dict[str, int] = field(default_factory=dict)
    seed: int | None = None
    goal: Goal | None = None
    budget: Budget | None = None
    until_settled: bool = False
    require: list[str] = field(default_factory=list)
    source: str | None = None
    """The study that ``--from`` names."""
    fixed: dict[str, Any] = field(default_factory=dict)
    vary: dict[str, Range] = field(default_factory=dict)
    when: Conditions = field(default_factory=dict)
    preset: str | None = None
    objectives: list[str | Metric] = field(default_factory=list)
    margins: Margins = field(default_factory=Margins)
    prune: bool | None = None
    workers: int = 1
    cpus: int | None = None
    gpus: float | None = None
    retry_failed: bool = False
    allow_code_change: bool = False
    timeout: float | None = None
    """The seconds without progress after which a trial is ended."""
    callbacks: list[Any] = field(default_factory=list)
    """Tune's logger callbacks."""
    started: float = field(default_factory=time.monotonic)
    """The monotonic time at which the run began. A time budget runs from here."""

    @property
    def in_process(self) -> bool:
        return self.address == "none"

    def __post_init__(self) -> None:
        check_counts(self.counts)
        check_all_storable({"--out": self.out, "--data": self.data, "--from": self.source, **self.fixed}, "--set")
        if self.seed is not None and not (isinstance(self.seed, Integral) and 0 <= self.seed < 2**31):
            raise InputError(f"--seed takes a whole number from 0 to {2**31 - 1}; got {self.seed!r}.")
        if self.goal not in (None, *get_args(Goal)):
            raise unknown("goal", str(self.goal), get_args(Goal))
        if self.callbacks and self.in_process:
            raise InputError("Tune's callbacks need Ray. Leave out either them or address='none'.")
        if both := self.fixed.keys() & self.vary.keys():
            raise InputError(f"{both.pop()} is given to both --set and --vary.")
        for flag, count in (("--workers-per-trial", self.workers), ("--cpus-per-worker", self.cpus)):
            if count is not None and not (isinstance(count, Integral) and count >= 1):
                raise InputError(f"{flag} takes a whole number from 1; got {count!r}.")

    @staticmethod
    def from_keywords(keywords: RunKeywords, command: list[str], script: str | None = None) -> "RunOptions":
        named: dict[str, Any] = {"from_" if name == "from" else name: value for name, value in keywords.items()}
        for name in named:
            if name not in RunKeywords.__annotations__:
                raise unknown("keyword", name, RunKeywords.__annotations__)
        given = {name: value for name, value in named.items() if value is not None}
        objectives = given.get("objective", [])
        callbacks = given.get("callbacks", [])
        return RunOptions(
            command=command,
            script=script,
            address=given.get("address"),
            dashboard_host=given.get("dashboard_host", "127.0.0.1"),
            dataset=given.get("dataset"),
            data=str(given["data"]) if "data" in given else None,
            out=str(given["out"]) if "out" in given else None,
            counts={name: given[name] for name in _MOST if name in given},
            seed=given.get("seed"),
            goal=given.get("goal"),
            budget=Budget.parse(given["budget"]) if "budget" in given else None,
            until_settled=given.get("until_settled", False),
            require=checked_requirements(given.get("require", [])),
            source=str(given["from_"]) if "from_" in given else None,
            fixed=assignments(given.get("set"), "--set"),
            vary={name: _range(name, span) for name, span in assignments(given.get("vary"), "--vary").items()},
            when=checked_conditions(given.get("when", {})),
            preset=given.get("preset"),
            objectives=[objectives] if isinstance(objectives, str | Metric) else list(objectives),
            margins=Margins.of(given.get("margin")),
            prune=given.get("prune"),
            workers=given.get("workers_per_trial", 1),
            cpus=given.get("cpus_per_worker"),
            gpus=given.get("gpus_per_worker"),
            retry_failed=given.get("retry_failed", False),
            allow_code_change=given.get("allow_code_change", False),
            timeout=parse_timeout(given["timeout"]) if "timeout" in given else None,
            callbacks=list(callbacks) if isinstance(callbacks, list | tuple) else [callbacks],
        )


def assignments(given: Assignments | None, flag: str) -> dict[str, Any]:
    if isinstance(given, Mapping):
        return dict(given)
    return parse_assignments([given] if isinstance(given, str) else given or [], flag)


def check_counts(counts: dict[str, int]) -> None:
    for name, count in counts.items():
        least = 1 if "seeds" in name else 0
        if not (isinstance(count, Integral) and least <= count <= _MOST[name]):
            raise InputError(f"--{name.replace('_', '-')} takes {least} to {_MOST[name]:,}; got {count!r}.")


def _range(name: str, span: object) -> Range:
    return parse_range(span) if isinstance(span, str) else checked_range(name, span)
