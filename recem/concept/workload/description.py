"""From a study of concept models, its flags and its data to the declaration that the store keeps."""

import csv
from dataclasses import fields, replace
from pathlib import Path

from recem.cache.hashing import digest
from recem.concept.data.dataset import Dataset
from recem.concept.data.folds import Folds
from recem.concept.declaration import ConceptDeclaration, DataFacts, FoldFacts
from recem.concept.evaluation.registry import METRICS, metric_names
from recem.concept.metrics.declarations import (
    DIAGNOSTIC_SCORES,
    FLOOR_METRICS,
    MOST_CLASSES_FOR_AUC,
    MOST_CLASSES_FOR_AUC_CURVE,
    RULED_BY_THE_MAJORITY,
    for_data,
)
from recem.concept.settings import Data, Settings
from recem.concept.training.configuration import typed
from recem.concept.workload.length import EPOCH_SETTINGS, most_epochs
from recem.concept.workload.runner import registering_files
from recem.concept.workload.space import Basis, SpaceCheck, affects
from recem.concept.workload.tables import DETAILS
from recem.config.metrics import Metric
from recem.config.options import RunOptions
from recem.config.requirements import Requirement
from recem.config.space import Point, Range, corners
from recem.config.study import StudySpec, compared_values, is_comparison
from recem.errors import InputError, Notify, some, unknown
from recem.search.planning.counts import over_all_folds
from recem.store.schemas import COLUMN_TYPES, floats
from recem.user_code.fingerprint import package_versions
from recem.workloads.description import (
    check_assignments,
    common_fields,
    declared_metrics,
    flags,
    objective_names,
    own_ranges,
    repeated,
    requirements,
    space_fields,
)

_ALL_CLASSES = {"cub": 200, "awa2": 50}
_CHOOSE_SAMPLES = ("classes", "missing_images", "share", "partition", "folds")


def describe(
    study: StudySpec,
    options: RunOptions,
    *,
    basis: Basis,
    folds: Folds,
    stored: ConceptDeclaration | None,
    packages: list[str],
    notify: Notify,
) -> ConceptDeclaration:
    dataset = folds.dataset
    compare = {label: typed(values) for label, values in compared_values(study).items()}
    check_assignments(study, options)
    metrics = [name for split in dataset.splits if split != "train" for name in metric_names(split)]
    objectives = objective_names(study, options)
    required = [Requirement.parse(text).metric for text in requirements(study, options)]
    _check_metrics(study, objectives, required, metrics)
    _check_aucs([*objectives, *required, *(claim.metric for claim in study.claims)], len(dataset.classes))
    if absent := sorted({claim.metric for claim in study.claims} - set(metrics)):
        notify(f"Warning: this data has no split that gives {some(absent)}. Claims about those cannot be judged.")
    if folds.balance.is_unequal and any(_without_split(name) in RULED_BY_THE_MAJORITY for name in objectives):
        notify(f"Warning: {folds.balance.warning}")
    if any(METRICS[_without_split(name)].costly for name in objectives + required):
        basis = replace(basis, fixed=basis.fixed | {"metrics.representation": "always"})

    check = SpaceCheck(study, options, basis, dataset, stored)
    tune_each, space = _space(check, list(compare.values()), notify)
    own = {label: check.own(ranges, space, compare[label]) for label, ranges in own_ranges(study, options).items()}
    searches = [(space, {}), *((space | own.get(label, {}), values) for label, values in compare.items())]
    trials = [settings for ranges, values in searches for settings in basis.probes(ranges, [values])]
    spaces = space_fields(space, own, compare)
    trained = searches[1:] if tune_each else searches  # a comparison has no trial of the defaults
    used = check.read_by(trials)
    if idle := [name for name in options.fixed if name not in used and not name.startswith("data.")]:
        notify(f"No trial of this study reads {some(idle)}.")

    defaults = basis.settings({})
    data = _data_facts(study, options, folds)
    data_flags = ["--dataset", data.name, *repeated("--data", [data.path] if data.path else [])]
    # The data settings get no columns: they hold paths, and the fingerprint stands for them.
    settings = {
        name: COLUMN_TYPES[type(value)] for name, value in defaults.flat().items() if not name.startswith("data.")
    }
    columns = {**ConceptDeclaration.facts, **settings, **floats(*metrics)}
    options.margins.check_names(columns)
    declared = ConceptDeclaration(
        **common_fields(study, options, tune_each),
        data=data,
        fixed=basis.fixed,
        fixed_by_model=basis.fixed_by_model,
        inherited=basis.inherited,
        defaults=defaults.flat(),
        **spaces,
        steps=max(_most_steps(basis, ranges, values) for ranges, values in trained),
        compare=compare,
        objectives=objectives,
        affects=affects(spaces["space"], trials),
        published=_published(study, data.name, defaults, dataset),
        tables={"trials": columns} | DETAILS,
        command=[*options.command, *data_flags, *flags(options, options.fixed, options.vary)],
        train_command=["recem", "train", *repeated("--import", registering_files(options.script)), *data_flags],
        versions=package_versions(packages),
    )
    if folds.count > 1:  # each choice among a few configurations rests on every fold
        in_file = declared.in_file | {"confirm_seeds": over_all_folds(declared, declared.in_file["confirm_seeds"])}
        declared = declared.replace(in_file=in_file, rerun_seeds=folds.count)
    declarations = [*map(_refined, declared_metrics(study, options)), *(m.declaration for m in METRICS.values())]
    return declared.replace(metrics=for_data(declarations, declared.most_corrections))


def _space(check: SpaceCheck, compared: list[Point], notify: Notify) -> tuple[bool, dict[str, Range]]:
    """Return whether each compared configuration is tuned, and over which space.

    With counts in its file, a study searches its defaults and lists the compared configurations beside them. If the
    space fits only the compared ones, the counts are meant for those.
    """
    stored = check.stored
    if compared and (stored.tune_each if stored else is_comparison(check.study)):
        return True, check.searched(compared, notify)
    try:
        space = check.searched([{}], notify)
    except InputError:
        if stored or not compared:
            raise
        return True, check.searched(compared, notify)
    searched_kind = check.basis.inherited.kind(check.basis.fixed)
    kinds = {str(values.get("model.kind", searched_kind)) for values in compared}
    if space and len(kinds) > 1 and searched_kind not in kinds and "model.kind" not in space:
        notify(
            f"The search runs on model.kind={searched_kind}, which no compared configuration has. To tune each of "
            "those instead, leave explore and optimize out of the study, and give --explore N."
        )
    return False, space


def _most_steps(basis: Basis, ranges: dict[str, Range], values: Point) -> int:
    longest: Point = {name: max(map(int, corners(span))) for name, span in ranges.items() if name in EPOCH_SETTINGS}
    return max(map(most_epochs, basis.probes(ranges, [longest | values])))


def _without_split(name: str) -> str:
    return name.rpartition(".")[2]


def _check_metrics(study: StudySpec, objectives: list[str], required: list[str], metrics: list[str]) -> None:
    for name in objectives + required:
        if _without_split(name) in (*FLOOR_METRICS, "task_threshold"):
            raise InputError(f"{name} is no score of a concept model, so no choice can rest on it.")
        if name not in metrics:
            kind = "objective" if name in objectives else "metric in a requirement"
            raise unknown(kind, name, [other for other in metrics if other.startswith("val")])
    for name in (*study.show, *(claim.metric for claim in study.claims)):
        METRICS.require(_without_split(name))


def _check_aucs(names: list[str], classes: int) -> None:
    limits = dict.fromkeys(("task_auc", *DIAGNOSTIC_SCORES), MOST_CLASSES_FOR_AUC)
    limits["intervention_task_auc"] = MOST_CLASSES_FOR_AUC_CURVE
    for name in names:
        most = limits.get(_without_split(name), classes)
        if classes > most:
            raise InputError(
                f"{name} is computed for at most {most:,} classes, and the data has {classes:,}. "
                "Balanced accuracy and macro-F1 have no such limit."
            )


def _refined(declared: Metric) -> Metric:
    """Return a registered metric's declaration, with what the study says otherwise."""
    plain = Metric(declared.name)
    names = [field.name for field in fields(Metric)]
    given = {name: getattr(declared, name) for name in names if getattr(declared, name) != getattr(plain, name)}
    return replace(METRICS.require(_without_split(declared.name)).declaration, name=declared.name, **given)


def _data_facts(study: StudySpec, options: RunOptions, folds: Folds) -> DataFacts:
    dataset = folds.dataset
    path = options.data or study.data
    facts = DataFacts(
        name=options.dataset or study.dataset,
        path=str(path) if path else None,
        fingerprint=dataset.fingerprint,
        splits=folds.split_sizes,
        concepts=len(dataset.concepts),
        groups=len(dataset.concepts.groups),
        classes=len(dataset.classes),
        warnings=dataset.warnings,
        balance=folds.balance,
        notes=dataset.notes,
        soft_concepts=len(dataset.concepts.soft),
    )
    if folds.count == 1:
        return facts
    return facts.replace(folds=FoldFacts(sizes=folds.sizes, fingerprint=digest(folds.fold_of_row)))


def _published(study: StudySpec, name: str, settings: Settings, dataset: Dataset) -> list[dict[str, object]]:
    """Return the published figures for this very data set: a part of it, or another split, has none."""
    is_whole = len(dataset.classes) == _ALL_CLASSES.get(name, len(dataset.classes))
    is_whole &= all(getattr(settings.data, key) == getattr(Data(), key) for key in _CHOOSE_SAMPLES)
    if study.published is None or not is_whole:
        return []
    key = f"celeba:{settings.data.variant}" if name == "celeba" else name
    with Path(study.published).open(encoding="utf-8-sig", newline="") as file:
        rows = [row for row in csv.DictReader(file) if row.pop("data") == key]
    return [
        {"configuration": row["configuration"], "source": row["source"], "metric": column, "value": float(value)}
        for row in rows
        for column, value in row.items()
        if "." in column and value and METRICS.require(_without_split(column))
    ]
