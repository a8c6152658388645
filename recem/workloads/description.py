"""The parts of a study's declaration that are the same whatever it trains."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from recem.config.conditions import condition_texts
from recem.config.metrics import DEFAULT_MARGIN, DefaultMargin, Metric, is_on_test
from recem.config.options import RunOptions
from recem.config.requirements import checked_requirements, overlaid
from recem.config.space import Range, spell, to_json
from recem.config.study import StudySpec, compared_ranges, declared_objectives, set_by_all
from recem.errors import InputError
from recem.search.planning.counts import declared_counts


def check_assignments(study: StudySpec, options: RunOptions) -> None:
    for name in options.fixed:
        if set_by_all(study, name):
            raise InputError(f"--set {name} has no effect: each configuration of {study.name} sets it.")


def objective_names(study: StudySpec, options: RunOptions) -> list[str]:
    names = _names(options.objectives or declared_objectives(study))
    for name in names:
        if is_on_test(name):
            raise InputError(f"The objective {name} is on test data. Every choice is made on validation.")
    if not names or (_prunes(study, options) and len(names) > 1):
        raise InputError("A study needs an objective, and pruning needs exactly one.")
    return list(dict.fromkeys(names))


def declared_metrics(study: StudySpec, options: RunOptions) -> list[Metric]:
    """Return the metrics that the flags and the study declare. Of two with one name, the earlier holds."""
    given = [*options.objectives, *declared_objectives(study), *study.metrics]
    return [metric for metric in given if isinstance(metric, Metric)]


def own_ranges(study: StudySpec, options: RunOptions) -> dict[str, dict[str, Range]]:
    """Return the compared configurations' own ranges, less those of the settings that a flag fixes or varies."""
    flagged = options.fixed.keys() | options.vary.keys()
    return {
        label: {name: span for name, span in ranges.items() if name not in flagged}
        for label, ranges in compared_ranges(study).items()
    }


def space_fields(
    shared: Mapping[str, Range], own: Mapping[str, Mapping[str, Range]], labels: Iterable[str]
) -> dict[str, Any]:
    """Return a declaration's ``space`` and ``spaces``, from the ranges for all and those of single configurations."""
    space = {name: to_json(span) for name, span in shared.items()}
    added = {label: {name: to_json(span) for name, span in ranges.items()} for label, ranges in own.items()}
    only_own = {name: span for ranges in added.values() for name, span in ranges.items() if name not in space}
    spaces = {label: space | added.get(label, {}) for label in labels} if own else {}
    return {"space": space | only_own, "spaces": spaces}


def requirements(study: StudySpec, options: RunOptions) -> list[str]:
    return overlaid(checked_requirements(study.require), options.require)


def common_fields(study: StudySpec, options: RunOptions, tune_each: bool) -> dict[str, Any]:
    counts = declared_counts(study, tune_each)
    declared_margin = None if isinstance(study.margin, DefaultMargin) else study.margin
    margin = options.margins.general or declared_margin
    declared_require = overlaid([], checked_requirements(study.require))
    return {
        "name": study.name,
        "question": study.question,
        "tune_each": tune_each,
        "claims": [asdict(claim) for claim in study.claims],
        "show": list(study.show),
        "margin": margin or DEFAULT_MARGIN,
        "margin_given": margin is not None,
        "margins": options.margins.by_metric,
        "prune": _prunes(study, options),
        "seed": int(options.seed or 0),
        "require": requirements(study, options),
        "in_file": dict(counts) | {"margin": declared_margin, "prune": study.prune, "require": declared_require},
    }


def flags(options: RunOptions, fixed: Mapping[str, Any], vary: Mapping[str, Range]) -> list[str]:
    """Return the flags with which another run finds the same study. ``fixed`` and ``vary`` come from the options."""
    return [
        *repeated("--preset", [options.preset] if options.preset else []),
        *repeated("--set", [f"{name}={spell(value)}" for name, value in fixed.items()]),
        *repeated("--vary", [f"{name}={span}" for name, span in vary.items()]),
        *repeated("--when", condition_texts(options.when)),
        *repeated("--objective", _names(options.objectives)),
        *repeated("--require", options.require),
        *repeated("--out", [options.out] if options.out else []),
    ]


def _names(objectives: Sequence[str | Metric]) -> list[str]:
    return [objective if isinstance(objective, str) else objective.name for objective in objectives]


def repeated(flag: str, values: Iterable[str]) -> list[str]:
    return [word for value in values for word in (flag, value)]


def _prunes(study: StudySpec, options: RunOptions) -> bool | None:
    return study.prune if options.prune is None else options.prune
