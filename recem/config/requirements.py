"""What a recommended configuration must keep: ``--require``."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from recem.config.metrics import is_on_test
from recem.errors import InputError

_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d{1,2})?"
_BOUND = re.compile(rf"(?P<relative>defaults?)(?P<offset>[-+]{_NUMBER})?|(?P<level>[-+]?{_NUMBER})", re.IGNORECASE)
_ROUNDING = 1e-12
_NONE = "none"


@dataclass(frozen=True)
class Requirement:
    metric: str
    sign: int
    """The direction: 1 for "at least", and -1 for "at most"."""
    bound: float
    relative: bool
    """Whether the bound is added to the defaults' value."""

    @staticmethod
    def parse(text: object) -> "Requirement":
        parts = re.fullmatch(r"\s*([^<>]*[^<>\s])\s*([<>])=?(.*)", text) if isinstance(text, str) else None
        bound = _BOUND.fullmatch("".join(parts[3].split())) if parts else None
        if not parts or not bound:
            raise InputError(
                f'A requirement reads "METRIC >= 0.9" or "METRIC >= defaults - 0.01", or has <=; got {text!r}.'
            )
        if is_on_test(parts[1]):
            raise InputError(f"The requirement {text!r} is on test data. Every choice is made on validation.")
        number = float(bound["level"] or bound["offset"] or 0)
        return Requirement(parts[1], 1 if parts[2] == ">" else -1, number, bool(bound["relative"]))

    def slack(self, value: Any, of_defaults: float) -> Any:
        """Return how far a value, or each of an array, is inside the bound. It is negative outside."""
        limit = self.bound + (of_defaults if self.relative else 0)
        return self.sign * (value - limit) + _ROUNDING

    def __str__(self) -> str:
        bound = f"{self.bound:.12g}"
        if self.relative:
            bound = f"defaults {'-' if self.bound < 0 else '+'} {abs(self.bound):.12g}" if self.bound else "defaults"
        return f"{self.metric} {'>=' if self.sign > 0 else '<='} {bound}"


def checked_requirements(given: str | Sequence[str]) -> list[str]:
    texts = list(given) if isinstance(given, list | tuple) else [given]
    return [_NONE if str(text).lower() == _NONE else str(Requirement.parse(text)) for text in texts]


def overlaid(standing: Iterable[str], flags: Sequence[str]) -> list[str]:
    """Lay flags over requirements. One replaces that of its form on its metric, and ``none`` drops all before it."""
    by_form: dict[tuple[str, int, bool], str] = {}
    for text in (*standing, *flags):
        if text == _NONE:
            by_form.clear()
        else:
            requirement = Requirement.parse(text)
            by_form[requirement.metric, requirement.sign, requirement.relative] = text
    return list(by_form.values())
