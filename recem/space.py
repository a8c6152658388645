"""Search ranges, and the ``--set`` and ``--vary`` notations."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from recem.errors import InputError
from recem.settings import Value


@dataclass(frozen=True)
class Uniform:
    """Every value from ``low`` to ``high`` is equally likely; whole numbers for an integer setting."""

    low: float
    high: float

    def __post_init__(self) -> None:
        if not (math.isfinite(self.high - self.low) and self.low < self.high):
            raise InputError(f"The range {self.low}..{self.high} must rise between two finite numbers.")

    def at(self, unit: float) -> Value:
        """The value at ``unit``, from 0 to 1."""
        # An integer owns the half step on either side of it, so that the ends are as likely as the rest.
        pad = 0.5 if self.whole else 0.0
        return self.rounded(self._between(self.low - pad, self.high + pad, unit))

    def rounded(self, value: float) -> float:
        """To four digits, or more in a narrow range, so that a command with the exact value stays readable."""
        narrowness = max(abs(self.low), abs(self.high)) / (self.high - self.low)
        digits = 4 + max(int(math.log10(narrowness)), 0)
        return min(max(round(value) if self.whole else float(f"{value:.{digits}g}"), self.low), self.high)

    @property
    def whole(self) -> bool:
        return isinstance(self.low, int) and isinstance(self.high, int)

    def _between(self, low: float, high: float, unit: float) -> float:
        return low + unit * (high - low)

    def __str__(self) -> str:
        return f"{self.low}..{self.high}"


@dataclass(frozen=True)
class Log(Uniform):
    """Every order of magnitude from ``low`` to ``high`` is equally likely."""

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
    """One of a few values, each equally likely."""

    values: tuple[Value, ...]

    def __init__(self, *values: Value) -> None:
        if len(set(values)) != len(values) or len(values) < 2:
            raise InputError(f"A choice needs two or more values, all different; got {list(values)}.")
        object.__setattr__(self, "values", values)

    def at(self, unit: float) -> Value:
        return self.values[min(int(unit * len(self.values)), len(self.values) - 1)]

    def __str__(self) -> str:
        return ",".join(map(spell, self.values))


Range = Uniform | Choice


def corners(span: Range) -> tuple[Value, ...]:
    """The values that, if allowed, make the whole range allowed."""
    return span.values if isinstance(span, Choice) else (span.low, span.high)


def with_corners(span: Range, values: list[Any]) -> Range:
    return Choice(*values) if isinstance(span, Choice) else replace(span, low=values[0], high=values[1])


def spell(value: Value) -> str:
    """A value as ``--set`` reads it."""
    return str(value).lower() if isinstance(value, bool) else str(value)


def parse_assignments(texts: Iterable[str], flag: str = "--set") -> dict[str, str]:
    """``KEY=VALUE`` pairs. Of two for one key, the later holds."""
    pairs = {}
    for text in texts:
        key, equals, value = text.partition("=")
        if not equals or not key.strip():
            raise InputError(f"{flag} takes KEY=VALUE; got {text!r}.")
        pairs[key.strip()] = value.strip()
    return pairs


def parse_range(text: str) -> Range:
    """``LOW..HIGH``, ``log:LOW..HIGH`` or ``A,B,C``."""
    log = text.lower().startswith("log:")
    if "," in text and not log and ".." not in text:
        values = [value.strip() for value in text.split(",")]
        if all(values):
            return Choice(*values)
    try:
        low, high = map(float, text[4 * log :].split(".."))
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
