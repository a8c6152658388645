"""Refuses the texts and numbers that the store could not hold."""

from collections.abc import Mapping
from numbers import Integral

from recem.errors import InputError

_LARGEST = 2**63 - 1


def check_all_storable(value: object, what: str) -> None:
    """Refuse a value that the store could not hold, or any such key or value within it. ``what`` is for the message."""
    if isinstance(value, Mapping):
        for key, inner in value.items():
            check_all_storable(key, what)
            check_all_storable(inner, str(key))
    elif isinstance(value, list | tuple):
        for inner in value:
            check_all_storable(inner, what)
    elif problem := storage_problem(value):
        raise InputError(f"{ascii(what)[1:-1]}: {problem}")


def storage_problem(value: object) -> str | None:
    if isinstance(value, Integral) and abs(int(value)) > _LARGEST:
        return f"the number is too large to store. The limit for a whole number is {_LARGEST:,}."
    if isinstance(value, str):
        try:
            value.encode()
        except UnicodeEncodeError:
            return f"{value!a:.80} cannot be stored, since it is no valid UTF-8 text. Type or rename it anew."
    return None
