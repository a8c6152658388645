"""A finished trial as the search sees it: its id, and its row of the trials table."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import pandas as pd

from recem.cache.hashing import digest

_ID = re.compile(r"(?P<point>(?P<kind>[a-z]+)(?P<round>\d+)?-(?P<number>\d+)(-c(?P<arm>\d+))?)(-s(?P<seed>\d+))?")


class TrialId(str):
    """A trial's name, such as ``explore-00012-s1`` or ``confirm2-003-s0``, with its parts.

    Attributes:
        kind: The trial's phase, or "carried" for one from another study that has no place in the design.
        round: The confirmation's number, and 0 outside confirm.
        number: The place of the trial's configuration in its phase or round.
        replicate: Which of that configuration's seeds it has, from 0.
        point: What the ids of that configuration's seeds share.
        is_compared: Whether it tunes one of a comparison's configurations.
    """

    def __init__(self, text: str) -> None:
        match = _ID.fullmatch(text)
        parts = match.groupdict("0") if match else {}  # a stray file in the store may have any name
        self.is_compared = bool(match and match["arm"])
        self.kind = parts.get("kind", "")
        self.point = parts.get("point", str(text))
        self.round, self.number, self.replicate = (int(parts.get(name, 0)) for name in ("round", "number", "seed"))

    @classmethod
    def of_search(cls, kind: str, number: int, replicate: int | None = None, arm: int | None = None) -> Self:
        endings = [f"-{letter}{value}" for letter, value in (("c", arm), ("s", replicate)) if value is not None]
        return cls(f"{kind}-{number:05d}{''.join(endings)}")

    @classmethod
    def of_round(cls, round: int, number: int, replicate: int) -> Self:
        return cls(f"confirm{round}-{number:03d}-s{replicate}")


@dataclass(frozen=True)
class TrialRow:
    trial_id: TrialId
    config_id: str
    phase: str
    status: str
    seed: int
    label: str | None
    error: str | None
    seconds: float
    epochs_run: int
    used_cache: bool
    """Whether the trial took a trained stage from the cache."""
    values: Mapping[str, Any]
    """Every column that is not null, among them the settings and the metrics."""

    @staticmethod
    def of(columns: Mapping[Any, Any]) -> "TrialRow":
        values = {name: value for name, value in columns.items() if pd.notna(value)}
        return TrialRow(
            trial_id=TrialId(values["trial_id"]),
            config_id=values["config_id"],
            phase=values["phase"],
            status=values["status"],
            seed=int(values["seed"]),
            label=values.get("label"),
            error=values.get("error"),
            seconds=values.get("seconds", 0.0),
            epochs_run=int(values.get("epochs_run", 0)),
            used_cache=values.get("cached_stages", 0) > 0,
            values=values,
        )


def rows_of(trials: pd.DataFrame) -> list[TrialRow]:
    return [TrialRow.of(columns) for columns in trials.to_dict("records")]


def search_basis(rows: Iterable[TrialRow]) -> str:
    """Return a hash of which search trials have a result."""
    searched = [row for row in rows if row.phase != "confirm" and row.status != "failed"]
    return digest(sorted([row.trial_id, row.config_id, row.status] for row in searched))
