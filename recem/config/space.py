"""Search ranges, and the ``--set`` and ``--vary`` notations."""

import math
import re
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from recem.errors import InputError

Value = bool | int | float | str
Values = Mapping[str, Value]
Point = dict[str, Value]
"""The values of some settings, by their names."""
MOST_SETTINGS = 60
"""The most settings that one study may search, and one analysis may take."""
LARGEST_GRID = 256
"""The most cells of a space that is treated as a grid, all of which can be tried."""


@dataclass(frozen=True)
class Uniform:
    """A range in which every value is equally likely. An integer setting takes whole numbers only.

    Args:
        low: The least value.
        high: The greatest value.

    Example:
        >>> space = {"dropout": Uniform(0.0, 0.5), "layers": Uniform(1, 4)}
    """

    low: float
    high: float

    def __post_init__(self) -> None:
        if max(abs(self.low), abs(self.high)) > sys.float_info.max / 2:
            raise InputError("An end of a range is too large to store. A range must rise between two finite numbers.")
        if not (math.isfinite(self.high - self.low) and self.low < self.high):
            raise InputError(f"The range {self.low}..{self.high} must rise between two finite numbers.")

    def at(self, unit: float) -> Value:
        """Return the value at ``unit``, from 0 to 1."""
        # An integer owns the half step on either side of it, so that the ends are as likely as the rest.
        pad = 0.5 if self.whole else 0.0
        return self.rounded(self._between(self.low - pad, self.high + pad, unit))

    def rounded(self, value: float) -> float:
        """Round to four digits, or more in a narrow range, so that a command with the exact value stays readable."""
        narrowness = max(abs(self.low), abs(self.high)) / (self.high - self.low)
        digits = 4 + max(int(math.log10(narrowness)), 0)
        nearest = round(value) if self.whole else float(f"{value:.{digits}g}")
        return min(max(nearest, self.low), self.high)

    @property
    def whole(self) -> bool:
        return isinstance(self.low, int) and isinstance(self.high, int)

    def _between(self, low: float, high: float, unit: float) -> float:
        return low + unit * (high - low)

    def __str__(self) -> str:
        return f"{self.low}..{self.high}"


@dataclass(frozen=True)
class Log(Uniform):
    """A range in which every order of magnitude is equally likely.

    Args:
        low: The least value, above 0.
        high: The greatest value.

    Example:
        >>> space = {"lr": Log(1e-4, 0.1)}
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.low <= 0:
            raise InputError(f"The log range {self.low}..{self.high} must start above 0.")

    def _between(self, low: float, high: float, unit: float) -> float:
        return math.exp(super()._between(math.log(low), math.log(high), unit))

    def __str__(self) -> str:
        return f"log:{super().__str__()}"


@dataclass(frozen=True, init=False)
class Choice:
    """One of a few values, each equally likely.

    Args:
        *values: Two or more. For a training function they may be anything, such as None, tuples or classes.

    Example:
        >>> space = {"optimizer": Choice("sgd", "adam"), "hidden": Choice((64,), (64, 64))}
    """

    values: tuple[Any, ...]

    def __init__(self, *values: Any) -> None:
        if len(values) < 2 or any(value in values[:index] for index, value in enumerate(values)):
            raise InputError(f"A choice needs two or more values, all different; got {list(values)}.")
        object.__setattr__(self, "values", values)

    def at(self, unit: float) -> Value:
        return self.values[min(int(unit * len(self.values)), len(self.values) - 1)]

    def __str__(self) -> str:
        return ",".join(map(spell, self.values))


Range = Uniform | Choice


def checked_range(name: str, span: object) -> Range:
    if not isinstance(span, Uniform | Choice):
        raise InputError(f"The range of {name} must be Uniform(...), Log(...) or Choice(...); got {span!r}.")
    return span


def corners(span: Range) -> tuple[Value, ...]:
    """Return the values that, if allowed, make the whole range allowed."""
    return span.values if isinstance(span, Choice) else (span.low, span.high)


def with_corners(span: Range, values: list[Any]) -> Range:
    return Choice(*values) if isinstance(span, Choice) else replace(span, low=values[0], high=values[1])


def holds(span: Range, value: Any) -> bool:
    if isinstance(span, Choice):
        return value in span.values
    return isinstance(value, int | float) and span.low <= value <= span.high and (not span.whole or value % 1 == 0)


def searched_point(row: Mapping[str, Any], space: Mapping[str, Range]) -> Point:
    """Return a row's searched settings, less the inactive ones. pandas reads integers among nulls as floats."""
    point = {}
    for name, span in space.items():
        if (value := row.get(name)) is not None and value == value:
            whole = isinstance(span.at(0), int) and isinstance(value, float) and value.is_integer()
            point[name] = int(value) if whole else value
    return point


def spell(value: Value) -> str:
    """Write a value as ``--set`` reads it."""
    return str(value).lower() if isinstance(value, bool) else str(value)


def parse_assignments(texts: Iterable[str], flag: str = "--set") -> dict[str, str]:
    """Parse ``KEY=VALUE`` pairs. Of two for one key, the later holds."""
    pairs = {}
    for text in texts:
        key, equals, value = text.partition("=")
        if not equals or not key.strip():
            raise InputError(f"{flag} takes KEY=VALUE; got {text!r}.")
        pairs[key.strip()] = value.strip()
    return pairs


def parse_range(text: str) -> Range:
    """Parse ``LOW..HIGH``, ``log:LOW..HIGH`` or ``A,B,C``."""
    log = text.lower().startswith("log:")
    if "," in text and not log and not re.search(r"\.\.(?![/\\])", text):  # a folder's name may have ../
        values = [value.strip() for value in text.split(",")]
        if all(values):
            return Choice(*values)
    try:
        bounds = text.partition(":")[2] if log else text
        low, high = map(float, bounds.split(".."))
        if "..." in text:  # 0...5 could end at 5 or at .5
            raise ValueError(text)
    except ValueError:
        raise InputError(f"A range is LOW..HIGH, log:LOW..HIGH or A,B,C; got {text!r}.") from None
    return Log(low, high) if log else Uniform(low, high)


def to_json(span: Range) -> dict[str, Any]:
    if isinstance(span, Choice):
        return {"values": list(span.values)}
    return {"low": span.low, "high": span.high, "log": isinstance(span, Log)}


def from_json(stored: dict[str, Any]) -> Range:
    if "values" in stored:
        return Choice(*stored["values"])
    return (Log if stored["log"] else Uniform)(stored["low"], stored["high"])
