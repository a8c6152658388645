"""How much a study may spend: ``--budget``."""

import math
import re
from dataclasses import dataclass
from datetime import timedelta

from recem.errors import InputError

_UNITS = {
    86400: ("d", "day", "days"),
    3600: ("h", "hr", "hour", "hours"),
    60: ("m", "min", "minute", "minutes"),
    1: ("s", "sec", "second", "seconds"),
}
_SECONDS = {name: seconds for seconds, names in _UNITS.items() for name in names}
_PART = r"(\d{1,9}(?:\.\d+)?|\.\d+)([a-z]+)"


@dataclass(frozen=True)
class Budget:
    """A limit on time or on trials, for all phases together and over every run of the study. One of the two is 0."""

    seconds: float = 0.0
    trials: int = 0

    @staticmethod
    def parse(given: object) -> "Budget":
        text = "".join(str(given).lower().split())
        trials = re.fullmatch(r"(\d{1,9})trials?", text)
        budget = Budget(trials=int(trials[1])) if trials else Budget(seconds=_seconds(text))
        if not budget.seconds + budget.trials > 0:
            raise InputError(f"--budget takes a time such as 8h or 1h30m, or a count such as 200trials; got {given!r}.")
        return budget

    def __str__(self) -> str:
        if self.trials:
            return f"{self.trials}trials"
        unit = next((unit for unit in (3600, 60) if self.seconds % unit == 0), 1)
        return f"{self.seconds / unit:.12g}{_UNITS[unit][0]}"


def parse_timeout(given: object) -> float:
    """Return a timeout in seconds. A bare number is refused, since its unit would be a guess."""
    seconds = given.total_seconds() if isinstance(given, timedelta) else _seconds("".join(str(given).lower().split()))
    if not seconds >= 1:
        raise InputError(f"--timeout takes a time of a second or more, such as 90s, 30m or 1h30m; got {given!r}.")
    return seconds


def _seconds(text: str) -> float:
    """Return the seconds in a text such as ``1h30m``, and 0 or NaN for a text that is no time."""
    parts = re.findall(_PART, text) if re.fullmatch(f"({_PART})+", text) else []
    return sum(float(number) * _SECONDS.get(unit, math.nan) for number, unit in parts)


def at_least(seconds: float) -> Budget:
    """Return a time budget, rounded up to what a person would type."""
    step = 5 if seconds < 120 else 60 if seconds < 3600 else 900
    return Budget(seconds=math.ceil(seconds / step) * step)
