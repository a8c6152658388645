"""Conditional settings: ``Study(when=...)`` and ``--when``."""

from collections.abc import Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Any

from recem.config.space import spell
from recem.errors import InputError

Conditions = dict[str, dict[str, list[Any]]]
"""For each conditional setting, the values that each of its parents must have one of."""
ConditionsGiven = Mapping[str, Mapping[str, Any]] | str | Sequence[str]
"""A dict in which a single value may stand for a list, or texts of the form ``SETTING:PARENT=A,B``."""


def checked_conditions(given: ConditionsGiven) -> Conditions:
    if not isinstance(given, Mapping):
        given = _parsed([given] if isinstance(given, str) else given)
    conditions: Conditions = {}
    for name, parents in given.items():
        if not isinstance(parents, Mapping) or not parents:
            raise InputError(f"A condition is like {{'momentum': {{'optimizer': ['sgd']}}}}; {name} has {parents!r}.")
        conditions[name] = {
            parent: list(values) if isinstance(values, list | tuple | set | range) else [values]
            for parent, values in parents.items()
        }
    parents_first(conditions)
    return conditions


def _parsed(texts: Sequence[str]) -> Conditions:
    conditions: Conditions = {}
    for text in texts:
        names, _, listed = str(text).partition("=")
        name, _, parent = (part.strip() for part in names.partition(":"))
        values = [value.strip() for value in listed.split(",")]
        if not all([name, parent, *values]):
            raise InputError(f"--when takes SETTING:PARENT=A,B, as in momentum:optimizer=sgd; got {text!r}.")
        conditions.setdefault(name, {}).setdefault(parent, []).extend(values)
    return conditions


def condition_texts(conditions: Conditions) -> list[str]:
    """Write conditions as ``--when`` reads them."""
    return [
        f"{name}:{parent}={','.join(map(spell, values))}"
        for name, parents in conditions.items()
        for parent, values in parents.items()
    ]


def parents_first(conditions: Conditions) -> list[str]:
    """Return the conditional settings, each after those that it depends on."""
    try:
        return [name for name in TopologicalSorter(conditions).static_order() if name in conditions]
    except CycleError as error:
        cycle = " needs ".join(reversed(error.args[1]))
        raise InputError(f"The conditions form a cycle: {cycle}. Remove one of them.") from None


def inactive_settings(conditions: Conditions, possible: Mapping[str, Sequence[Any]]) -> set[str]:
    """Return the settings that count under none of the others' ``possible`` values.

    A setting counts if every one of its parents counts, and has one of the values that it asks for.
    """
    inactive: set[str] = set()
    for name in parents_first(conditions):
        for parent, wanted in conditions[name].items():
            if parent in inactive or not any(value in possible[parent] for value in wanted):
                inactive.add(name)
    return inactive
