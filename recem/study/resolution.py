"""From a declaration, its flags and its data to the description that the store keeps."""

import csv
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field, replace
from importlib.metadata import version
from pathlib import Path

import recem
from recem.data.dataset import Dataset
from recem.definition import Study
from recem.errors import InputError, some, unknown
from recem.records import metric, metric_names
from recem.settings import Settings, Value
from recem.space import Choice, Range, corners, spell, to_json, with_corners
from recem.store.description import DataFacts, Description, Inherited, Point
from recem.store.editions import EDITION
from recem.store.schemas import trial_columns
from recem.study.continuation import declared_counts
from recem.study.design import sobol_points
from recem.study.request import Request
from recem.training.configuration import active, base_values, resolve, typed

_UNSEARCHABLE = {
    "data.": "every trial must see the same samples",
    "metrics.": "it changes how results are measured, not the model",
    "train.precision": "it is fixed once per study",
    "train.checkpoint_seconds": "it cannot change a result",
}
_PACKAGES = ("torch", "timm", "deepspeed", "ray", "optuna", "numpy", "pyarrow")
_PROBED_POINTS = 64
Notify = Callable[[str], None]


@dataclass(frozen=True)
class Basis:
    """What a study's searched and compared settings are laid over."""

    inherited: Inherited
    fixed: Point
    fixed_by_model: dict[str, Point] = field(default_factory=dict)

    def settings(self, point: Point) -> Settings:
        by_model = self.fixed_by_model.get(self.inherited.kind(self.fixed | point), {})
        return resolve(self.inherited.under(self.fixed | by_model | point))


def describe(study: Study, request: Request, basis: Basis, dataset: Dataset, notify: Notify) -> Description:
    compare = {label: typed(values) for label, values in study.compare.items()}
    tune_each = bool(compare) and not (study.explore or study.optimize)
    objectives = request.objectives or ([study.objective] if isinstance(study.objective, str) else [*study.objective])
    metrics = [name for split in dataset.splits if split != "train" for name in metric_names(split)]
    _check_objectives(objectives, metrics, prune := study.prune if request.prune is None else request.prune)
    if any(name.endswith((".cas", ".ois")) for name in objectives):
        basis = replace(basis, fixed=basis.fixed | {"metrics.representation": "always"})
    for name in request.fixed:
        if compare and all(name in values for values in compare.values()):
            raise InputError(f"--set {name} has no effect: each configuration of {study.name} sets it.")
    space = _space(study, request, basis, list(compare.values()) if tune_each else [{}], dataset, notify)
    defaults = basis.settings({})
    trials = list(_probes(space, basis, [{}, *compare.values()]))
    used = {name for settings in trials for name in active(settings)}
    if idle := [name for name in request.fixed if name not in used and not name.startswith("data.")]:
        notify(f"No trial of this study reads {some(idle)}.")
    name, path = request.dataset or study.dataset, request.data or (study.data and str(study.data))
    data_flags = ["--dataset", name, *(["--data", path] if path else [])]
    return Description(
        edition=EDITION,
        name=study.name,
        question=study.question,
        data=_facts(name, path or None, dataset),
        fixed=basis.fixed,
        fixed_by_model=basis.fixed_by_model,
        inherited=basis.inherited,
        defaults=defaults.flat(),
        space={name: to_json(span) for name, span in space.items()},
        compare=compare,
        tune_each=tune_each,
        objectives=objectives,
        affects=_affects(space, trials),
        claims=[asdict(claim) for claim in study.claims],
        show=list(study.show),
        published=_published(study, name, defaults, dataset),
        margin=study.margin if request.margin is None else request.margin,
        prune=prune,
        counts=declared_counts(study, tune_each),
        columns=trial_columns(defaults.flat(), metrics),
        command=[*request.command, *data_flags, *_flags(request)],
        train_command=["recem", "train", *_repeated("--import", request.imports), *data_flags],
        versions={"recem": recem.__version__} | {package: version(package) for package in _PACKAGES},
    )


def _check_objectives(objectives: list[str], metrics: list[str], prune: bool) -> None:
    for name in objectives:
        if name.startswith("test"):
            raise InputError(f"The objective {name} is on test data. Every choice is made on validation.")
        if name not in metrics:
            raise unknown("objective", name, [other for other in metrics if other.startswith("val")])
    if not objectives or (prune and len(objectives) > 1):
        raise InputError("A study needs an objective, and pruning needs exactly one.")


def _space(
    study: Study, request: Request, basis: Basis, arms: list[Point], dataset: Dataset, notify: Notify
) -> dict[str, Range]:
    declared = {name: span for name, span in study.space.items() if name not in request.fixed}
    space = {name: _typed_range(name, span) for name, span in (declared | request.vary).items()}
    used = {name for settings in _probes(space, basis, arms) for name in active(settings)}
    if not dataset.splits["train"].has_images:
        used -= {name for name in used if name.startswith("backbone.")}
    used -= {name for name in space if all(name in arm for arm in arms)}
    if idle := [name for name in space if name not in used]:
        # A flag may switch off part of the declared space; a study that itself asks for the impossible is refused.
        as_declared = {name: _typed_range(name, span) for name, span in study.space.items()}
        unflagged = Basis(basis.inherited, typed(study.fixed))
        meant = {name for settings in _probes(as_declared, unflagged, arms) for name in active(settings)}
        if refused := [name for name in idle if name in request.vary or name not in meant]:
            kind = basis.inherited.kind(basis.fixed)
            raise InputError(
                f"{some(refused)} cannot be searched: with these settings (model.kind={kind}) every trial ignores it."
            )
        notify(f"Not searched, because these settings ignore them: {some(idle, 12)}.")
    return {name: span for name, span in space.items() if name in used}


def _typed_range(name: str, span: Range) -> Range:
    values: list[Value] = [typed({name: value})[name] for value in corners(span)]
    for prefix, reason in _UNSEARCHABLE.items():
        if name.startswith(prefix):
            raise InputError(f"{name} cannot be searched: {reason}.")
    if not isinstance(span, Choice) and isinstance(values[0], str | bool):
        raise InputError(f"{name} is not a number, so give its values as A,B,C.")
    return with_corners(span, values)


def _probes(space: dict[str, Range], basis: Basis, arms: list[Point]) -> Iterator[Settings]:
    """Settings from all over the space."""
    for point in sobol_points(space, _PROBED_POINTS if space else 1):
        for arm in arms:
            yield basis.settings(point | arm)


def _affects(space: dict[str, Range], trials: list[Settings]) -> dict[str, list[str]]:
    base = {name for settings in trials for name in base_values(settings)}
    if "realigner.fit_on" in base:  # a realigner trained jointly shapes the base model
        base.add("realigner.kind")
    policy = base | {name for name in space if name.startswith("intervention.")}
    return {
        stage: [n for n in space if n in names]
        for stage, names in (("base", base), ("policy", policy), ("realigner", space))
    }


def _facts(name: str, path: str | None, dataset: Dataset) -> DataFacts:
    return DataFacts(
        name=name,
        path=path,
        fingerprint=dataset.fingerprint,
        splits={split: len(samples) for split, samples in dataset.splits.items()},
        concepts=len(dataset.concepts),
        groups=len(dataset.concepts.groups),
        classes=len(dataset.classes),
        warnings=dataset.warnings,
    )


def _published(study: Study, name: str, settings: Settings, dataset: Dataset) -> list[dict[str, object]]:
    """The published figures for this very data set: a subset of CUB's or AwA2's classes has none."""
    whole = len(dataset.classes) == {"cub": 200, "awa2": 50}.get(name, len(dataset.classes))
    if study.published is None or not whole:
        return []
    key = f"celeba:{settings.data.variant}" if name == "celeba" else name
    with Path(study.published).open(encoding="utf-8-sig", newline="") as file:
        rows = [row for row in csv.DictReader(file) if row.pop("data") == key]
    return [
        {"configuration": row["configuration"], "source": row["source"], "metric": column, "value": float(value)}
        for row in rows
        for column, value in row.items()
        if "." in column and value and metric(column)
    ]


def _flags(request: Request) -> list[str]:
    return [
        *_repeated("--preset", [request.preset] if request.preset else []),
        *_repeated("--set", [f"{name}={spell(value)}" for name, value in request.fixed.items()]),
        *_repeated("--vary", [f"{name}={span}" for name, span in request.vary.items()]),
        *_repeated("--objective", request.objectives),
        *_repeated("--out", [request.out] if request.out else []),
    ]


def _repeated(flag: str, values: list[str]) -> list[str]:
    return [word for value in values for word in (flag, value)]
