"""A training function's settings may have any names and values. The store takes columns of one plain type."""

import ast
import copy
import math
import sys
from collections.abc import Iterable
from contextlib import suppress
from numbers import Real
from pathlib import PurePath
from typing import Any

import numpy as np

from recem.config.space import Range, Uniform, Value, corners, spell, with_corners
from recem.errors import InputError
from recem.files.credentials import without_credentials
from recem.store.schemas import COLUMN_TYPES, TRIAL_FACTS

RESERVED = {*TRIAL_FACTS, "stamp", "pareto", "configuration", "seeds", "train.checkpoint_seconds"}
"""Columns of the store and of the report's tables."""
_LONGEST_TEXT = 200


class Setting:
    """One setting, which translates between what the function is given, and what is stored.

    ``values`` are all that the study names for it: its default, its range's ends or choices, and compared ones.
    """

    def __init__(self, name: str, values: Iterable[Any], span: Range | None) -> None:
        if not isinstance(name, str) or not name:
            raise InputError(f"A setting's name is text; got {name!r}.")
        self.name = name
        self.column = f"config.{name}" if name in RESERVED else name
        values = list(values)
        self._continuous = isinstance(span, Uniform)
        self.kind = self._kind_of([_native(value) for value in values], span)
        self._originals: dict[Value, Any] = {}
        for value in values:
            self._add(value)
        if isinstance(span, Uniform):  # the search comes to the ends as it does to any other value
            self._originals |= {self.stored(end): self.kind(end) for end in corners(span)}

    def _add(self, value: Any) -> None:
        first, second = _native(self._originals.setdefault(self.stored(value), value)), _native(value)
        if first is not second and not (_is_literal(second) and first == second):
            raise InputError(f"Two values of {self.name} are both written {self.stored(value)!r}. Use names for them.")
        # To scikit-learn, 1 is one feature and 1.0 is all of them. The store could not tell them apart.
        if type(first) is not type(second) and first and not self._continuous:
            raise InputError(
                f"{self.name} is given both as {first!r} and as {second!r}, which your function may take differently. "
                "Write the two alike if they mean the same, or use names for them."
            )

    def _kind_of(self, values: list[Any], span: Range | None) -> type:
        if isinstance(span, Uniform):
            numbers = [value for value in values if _is_number(value)]
            # Nobody means only the two ends by a range from 0 to 1.
            is_whole = all(isinstance(value, int) for value in numbers) and corners(span) != (0, 1)
            return int if is_whole else float
        if all(isinstance(value, bool) for value in values):
            return bool
        if all(map(_is_number, values)):
            return int if all(isinstance(value, int) for value in values) else float
        return str

    @property
    def column_type(self) -> str:
        return COLUMN_TYPES[self.kind]

    @property
    def literals(self) -> list[str]:
        """The stored texts that stand for a Python literal."""
        texts = {text: _native(value) for text, value in self._originals.items() if isinstance(text, str)}
        return [text for text, value in texts.items() if _is_literal(value) and text == repr(value)]

    @property
    def objects(self) -> list[Any]:
        """The values that their stored text may not describe in full."""
        values = map(_native, self._originals.values())
        return [value for value in values if not _is_literal(value) or len(repr(value)) > _LONGEST_TEXT]

    @property
    def declared(self) -> list[Any]:
        return list(self._originals.values())

    def stored(self, value: Any) -> Value:
        value = _native(value)
        if self.kind is bool or (self.kind is not str and _is_number(value)):
            return self.kind(value)
        return _text(value)

    def stored_range(self, span: Range) -> Range:
        return with_corners(span, [self.stored(value) for value in corners(span)])

    def fits_column(self, stored: Value) -> bool:
        """Tell whether a value has its column's type. A None beside a range of numbers has not, and is left empty."""
        return isinstance(stored, self.kind)

    def given(self, stored: Value) -> Any:
        """Return the value as the user wrote it. It is the study's own, so a trial gets a copy."""
        if self._continuous and stored not in self._originals and not isinstance(stored, str):
            return self.kind(stored)
        return self._originals.get(stored, stored)


def own_copy(value: Any) -> Any:
    """Return a deep copy. A mapped file stays on its disk, and what cannot be copied, like a connection, is shared."""
    if type(value) in (list, tuple):
        return type(value)(map(own_copy, value))
    if type(value) is dict:
        return {key: own_copy(inner) for key, inner in value.items()}
    with suppress(Exception):
        return value if isinstance(value, np.memmap) else copy.deepcopy(value)
    return value


def taken_columns(settings: Iterable[Setting]) -> set[str]:
    """Return the names that a metric's column cannot have."""
    return RESERVED | {setting.column for setting in settings}


def read_text(name: str, text: Any, declared: list[Any]) -> Any:
    """Return what ``--set`` or ``--vary`` means by a text, going by the values that the study declares for it."""
    if not isinstance(text, str):
        return text
    for value in map(_native, declared):
        if text in (_text(value), spell(value) if isinstance(value, bool) else None):
            return value
    if all(isinstance(value, bool) for value in declared):
        if text.lower() not in ("true", "false"):
            raise InputError(f"{name}={text!r} is not allowed: it is true or false.")
        return text.lower() == "true"
    if all(isinstance(value, PurePath) for value in declared):
        return type(declared[0])(text)
    if all(isinstance(value, str) for value in declared):
        return text
    with suppress(ValueError, SyntaxError, TypeError):
        return ast.literal_eval(text)
    if not any(isinstance(value, str) for value in declared):
        raise InputError(f"{name}={text!r} is not allowed: it should be a value like {_text(declared[0])}.")
    return text


def _native(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def _is_number(value: Any) -> bool:
    size: Any = abs(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    return size <= sys.float_info.max


def _is_literal(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return all(map(_is_literal, value))
    if isinstance(value, dict):
        return _is_literal(list(value.items()))
    return value is None or type(value) in (bool, str) or (type(value) in (int, float) and _is_number(value))


def _text(value: Any) -> str:
    if isinstance(value, str | PurePath | float):
        return without_credentials(str(value))
    if _is_literal(value):
        return without_credentials(repr(value))[:_LONGEST_TEXT]
    if hasattr(value, "__name__"):
        return str(value.__name__)
    text = " ".join(repr(value).split())
    return text if len(text) <= _LONGEST_TEXT and " at 0x" not in text else type(value).__name__
