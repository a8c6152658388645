"""What a person says about concepts, as values."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from recem.concept.data.concepts import SEPARATOR, Concepts, group_of
from recem.concept.data.patterns import plain
from recem.concept.data.table.columns import FALSE, TRUE
from recem.errors import InputError, unknown
from recem.files.cells import fold


def read_corrections(concepts: Concepts, corrections: Mapping[str, object]) -> dict[int, float]:
    """Return the corrected values by concept position, in the order given. ``GROUP=MEMBER`` sets a whole group."""
    values: dict[int, float] = {}
    for name, value in corrections.items():
        for index, truth in _read_correction(concepts, name, plain(str(value))).items():
            if values.setdefault(index, truth) != truth:
                raise InputError(f"The corrections disagree on {concepts.names[index]!r}.")
    return values


def _read_correction(concepts: Concepts, name: str, value: str) -> dict[int, float]:
    names = concepts.names
    if (index := _find(name, names)) is None:
        index = _find_member(concepts, name, value)
    elif value.casefold() not in TRUE | FALSE:
        if names[index] in concepts.soft:
            return {index: _score(names[index], value)}
        raise InputError(f"The concept {names[index]!r} takes yes or no (or 1 or 0); got {value!r}.")
    elif value.casefold() in FALSE or group_of(names[index]) not in concepts.exclusive:
        return {index: float(value.casefold() in TRUE)}
    # This member of the group holds, so the others do not.
    return {k: float(k == index) for k, other in enumerate(names) if group_of(other) == group_of(names[index])}


def _find_member(concepts: Concepts, name: str, member: str) -> int:
    if (position := _find(name, concepts.groups)) is None:
        raise unknown("concept or group", name, dict.fromkeys([*concepts.groups, *concepts.names]))
    group = concepts.groups[position]
    if (index := _find(f"{group}{SEPARATOR}{member}", concepts.names)) is None:
        members = [other.partition(SEPARATOR)[2] for other in concepts.names if group_of(other) == group]
        raise unknown(f"value of {name}", member, members)
    return index


def _score(name: str, value: str) -> float:
    with suppress(ValueError):
        if 0 <= float(value) <= 1:
            return float(value)
    raise InputError(f"The concept {name!r} takes yes, no or a score from 0 to 1; got {value!r}.")


def _find(name: str, names: Sequence[str]) -> int | None:
    if name in names:
        return names.index(name)
    alike = [index for index, other in enumerate(names) if fold(other) == fold(name)]
    return alike[0] if len(alike) == 1 else None
