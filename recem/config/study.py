"""How a study declares its question."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Unpack, overload

from recem.config.metrics import DEFAULT_MARGIN, Metric, check_margin
from recem.config.options import RunKeywords
from recem.config.requirements import checked_requirements
from recem.config.space import Range, checked_range
from recem.config.storable import check_all_storable
from recem.errors import InputError, unknown
from recem.runtime.isolation import process_preserved

if TYPE_CHECKING:
    from recem.api.results import Results
    from recem.function.trial import Trial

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
class Study:
    """A question about settings: those of a concept model, or with ``train``, those of your own function.

    Args:
        name: For the folder and the report's title.
        question: For the report's subtitle.
        train: A function ``train(config, trial)`` that returns a dict of metrics; see ``recem.Trial``.
        space: A ``Log``, ``Uniform`` or ``Choice`` for each searched setting.
        defaults: With ``train``, the configuration to beat: a value for each searched setting.
        fixed: Settings for every trial.
        objective: The validation metric to optimize, or several.
        metrics: With ``train``, declarations of other metrics that it returns.
        require: What a recommended configuration must keep, such as ``"val.recall >= defaults - 0.01"``.
        explore: Configurations in the Sobol design. By default 48.
        optimize: Configurations that Optuna suggests. By default 16.
        confirm: Finalists to test against the defaults.
        seeds: Seeds for each explored configuration, by default 2; or for each compared one, by default 5.
        compare: Named configurations. Without ``explore`` or ``optimize``, the first is the reference.
        claims: Statements about the compared configurations.
        show: More metrics for the confirmation's table.
        published: A CSV file of published figures.
        margin: The smallest difference that matters.
        prune: Whether poor optimize trials are stopped early.
        dataset: The data set of a concept model.
        data: That data set's folder or file.

    Example:
        >>> def train(config, trial):
        ...     return {"val.loss": (config["x"] - 1) ** 2}
        >>> study = Study("mine", train=train, space={"x": Uniform(-2.0, 2.0)}, defaults={"x": 0}, objective="val.loss")
    """

    name: str
    _: KW_ONLY
    question: str = ""
    train: "Callable[[dict[str, Any], Trial], Mapping[str, Any]] | None" = None
    space: Mapping[str, Range] = field(default_factory=dict)
    defaults: Mapping[str, Any] = field(default_factory=dict)
    fixed: Mapping[str, Any] = field(default_factory=dict)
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
    prune: bool = False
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
        for label in self.compare:
            if label == DEFAULTS_LABEL or re.fullmatch(r"finalist \d+", label):
                raise InputError(f"The label {label!r} is taken by the search's own configurations.")
        labels = [*self.compare, DEFAULTS_LABEL] if not is_comparison(self) else list(self.compare)
        for claim in self.claims:
            if missing := {claim.better, claim.worse} - set(labels):
                raise unknown("configuration in a claim", missing.pop(), labels)
        check_margin(self.margin)
        checked_requirements(self.require)
        _check_kind(self)

    @overload
    def run(self, *, dry_run: Literal[False] = False, **keywords: Unpack[RunKeywords]) -> "Results": ...

    @overload
    def run(self, *, dry_run: Literal[True], **keywords: Unpack[RunKeywords]) -> dict[str, Any]: ...

    def run(self, *, dry_run: bool = False, **keywords: Unpack[RunKeywords]) -> "Results | dict[str, Any]":
        """Run the study, write its report, and return its results. The same ``out`` resumes or extends it.

        Args:
            dry_run: Run nothing, and return the plan as a dict.
            **keywords: The flags of ``recem run``, with underscores for hyphens. ``set`` and ``vary`` take dicts,
                and ``--from`` is ``from_``. ``callbacks`` takes a list of Tune's logger callbacks.
                ``address="none"`` runs the trials in this process. By default they run on Ray: on your own session
                if one is open, which stays open.

        Raises:
            InputError: For a mistake in the input.
            StudyFailed: If the first trials all fail. What is stored stays readable.

        Example:
            >>> results = study.run(out="runs/mine", explore=32, address="none")  # doctest: +SKIP
            >>> results.recommendation  # doctest: +SKIP
            {'x': 0.9981}
        """
        with process_preserved():  # around the import too, since some libraries set variables as they load
            from recem.api.studies import run_with_keywords

            return run_with_keywords(self, dry_run, keywords)


def is_comparison(study: Study) -> bool:
    """Whether the compared configurations are the whole study, and not listed beside a search."""
    return bool(study.compare) and not (study.explore or study.optimize)


def set_by_all(study: Study, name: str) -> bool:
    """Whether every compared configuration gives this setting a value."""
    return bool(study.compare) and all(name in values for values in study.compare.values())


def declared_objectives(study: Study) -> list[str | Metric]:
    return [study.objective] if isinstance(study.objective, str | Metric) else list(study.objective)


def names_an_objective(study: Study) -> bool:
    return study.objective != _CONCEPT_OBJECTIVE


def _check_kind(study: Study) -> None:
    """Refuse a field that this kind of study would ignore."""
    if not all(isinstance(objective, str | Metric) for objective in declared_objectives(study)):
        raise InputError(f"An objective is a metric's name or a recem.Metric; got {study.objective!r}.")
    if not isinstance(study.metrics, Sequence) or not all(isinstance(metric, Metric) for metric in study.metrics):
        raise InputError(f"metrics is a list of recem.Metric; got {study.metrics!r}.")
    if study.train is None:
        if study.defaults:
            raise InputError("defaults needs a train function. A concept model's settings go in fixed.")
    elif not callable(study.train):
        raise InputError(f"train must be a function of (config, trial); got {study.train!r}.")
    elif study.data is not None or study.dataset != "digits" or study.published is not None:
        raise InputError("A study with a train function takes no dataset, data or published. It loads its own data.")
