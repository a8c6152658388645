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
    """A limit on time, trials or steps, for all phases together and over every run of the study. Two of them are 0."""

    seconds: float = 0.0
    trials: int = 0
    steps: int = 0

    @staticmethod
    def parse(given: object) -> "Budget":
        text = "".join(str(given).lower().split())
        count = re.fullmatch(r"(\d{1,9})(trial|step)s?", text)
        budget = Budget(**{f"{count[2]}s": int(count[1])}) if count else Budget(seconds=_seconds(text))
        if not budget.seconds + budget.trials + budget.steps > 0:
            raise InputError(
                f"--budget takes a time such as 8h or 1h30m, or a count such as 200trials or 600steps; got {given!r}."
            )
        return budget

    def trainings(self, length: int) -> int:
        """Return how many full trainings of ``length`` steps it pays for. For a time that is not known, and 0."""
        return self.steps // length if self.steps else self.trials

    def resized(self, trainings: float, length: int) -> "Budget":
        """Return the budget, in this one's unit of trials or steps, for so many full trainings."""
        return Budget(steps=math.ceil(trainings * length)) if self.steps else Budget(trials=math.ceil(trainings))

    def __str__(self) -> str:
        if self.trials or self.steps:
            return f"{self.trials}trials" if self.trials else f"{self.steps}steps"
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
