"""What every reader gives: a table in the usual exports' form, and what the store declares beside it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from recem.config.space import Uniform
from recem.errors import InputError, some, unknown
from recem.files.cells import Table
from recem.files.tables import from_frame

MOST_TRIALS = 200_000
CURVE_COLUMNS = ["row", "metric", "epoch", "value"]


def curves_of(points: Sequence[tuple[int, str, float, float]] = ()) -> pd.DataFrame:
    return pd.DataFrame(points, columns=CURVE_COLUMNS).astype({"row": int, "epoch": float, "value": float})


@dataclass(frozen=True)
class Source:
    """A sweep as it was found. Settings and metrics are known by the titles of their columns."""

    table: Table
    kind: str = "table"
    """What a report calls it."""
    objectives: Sequence[str] = ()
    """The metrics to analyse if none is named."""
    minimized: Mapping[str, bool] = field(default_factory=dict)
    ranges: Mapping[str, Uniform] = field(default_factory=dict)
    steps: Mapping[str, float] = field(default_factory=dict)
    """The spacing of the values within a range, where that was declared."""
    choices: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    curves: pd.DataFrame = field(default_factory=curves_of)
    """The values that trials have reported on their way, by their row in the table."""


def table_of(runs: Sequence[Mapping[str, Any]], name: str) -> Table:
    """Return a table with a row for each run, numbered from 1."""
    if not runs:
        raise InputError(f"{name} holds no trials.")
    return from_frame(pd.DataFrame(runs, dtype=object), name)


def check_count(trials: int, name: str) -> None:
    if trials > MOST_TRIALS:
        raise InputError(f"{name} has more than the limit of {MOST_TRIALS:,} trials.")


def chosen_study(names: Collection[str], wanted: str | None, source: str) -> str:
    """Return the study or experiment to read, among those of a store."""
    if not names:
        raise InputError(f"{source} holds no trials.")
    if wanted is not None and wanted not in names:
        raise InputError(f"{source}: {unknown('study', wanted, names)}")
    if wanted is None and len(names) > 1:
        raise InputError(f"{source} holds {len(names)} studies. Choose one with --study: {some(sorted(names), 20)}.")
    return next(iter(names)) if wanted is None else wanted


def flattened(values: Mapping[str, Any], prefix: str, separator: str) -> dict[str, Any]:
    """Return nested values under their whole paths."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        name = f"{prefix}{key}"
        flat |= flattened(value, name + separator, separator) if isinstance(value, dict) else {name: value}
    return flat
