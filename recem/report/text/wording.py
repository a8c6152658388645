"""Numbers, ranges and units as a report words them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from recem.analysis.confirmation.paired import Difference
from recem.analysis.metrics.measures import Measure
from recem.analysis.sensitivity.effects import Effect
from recem.analysis.sensitivity.estimates import Index
from recem.config.metrics import lower_is_better
from recem.config.space import Choice, Log, Range, spell
from recem.report.document import MISSING
from recem.report.text.labels import Labels

GAP_COLUMNS = ["mean", "low", "high", "seed_deviation", "sample_error"]
"""The fields of a ``Difference`` that are in the metric's units."""


@dataclass(frozen=True)
class Scale:
    """A metric as a report names and shows it: a fraction in percent and points, anything else as it is."""

    measure: Measure
    labels: Labels

    @staticmethod
    def of(labels: Labels, name: str) -> "Scale":
        return Scale(labels.measure(name), labels)

    @property
    def name(self) -> str:
        return self.measure.name

    @property
    def words(self) -> str:
        return self.labels[self.name]

    def say(self, *, title: bool = False) -> str:
        return self.labels.say(self.name, title=title)

    @property
    def label(self) -> str:
        """The metric's name and unit, for an axis."""
        return self.labels.title(self.name) + self.level_unit

    def heading(self) -> str:
        """Return the metric's name and unit, for a column's heading."""
        return self.labels.say(self.name, title=True, unit=self.level_unit)

    @property
    def definition(self) -> str:
        """The definition of a built-in metric. A user's own label already serves as its name."""
        metric = self.measure.declaration
        return metric.label if self.labels.vocabulary.metric(metric) else ""

    @property
    def points(self) -> bool:
        return self.measure.points

    @property
    def factor(self) -> int:
        return 100 if self.points else 1

    @property
    def level_unit(self) -> str:
        return " (%)" if self.points else ""

    @property
    def gap_unit(self) -> str:
        return " (points)" if self.points else ""

    @property
    def sign(self) -> int:
        """The measure's direction, but 0 for a metric that is only shown, and whose name does not tell."""
        return 0 if lower_is_better(self.measure.declaration) is None else self.measure.sign

    @property
    def margin_text(self) -> str:
        return self.gap(self.measure.margin)

    def gap(self, value: float) -> str:
        """Format a difference in the terms of the margin."""
        return f"{value:.0%}" if self.measure.relative else self.amount(value)

    def level(self, value: float) -> str:
        if math.isnan(value):
            return MISSING
        return f"{100 * value:.2f}" if self.points else significant(value, 4)

    def score(self, value: float) -> str:
        """Format a level with its unit."""
        return self.level(value) + ("%" if self.points and not math.isnan(value) else "")

    def change(self, value: float) -> str:
        if math.isnan(value):
            return MISSING
        return f"{100 * value:+.2f}" if self.points else ("+" if value >= 0 else "") + significant(value)

    def size(self, value: float) -> str:
        return f"{100 * value:.2f}" if self.points else significant(value)

    def amount(self, value: float) -> str:
        return self.size(value) + (" points" if self.points else "")

    def interval(self, gap: Difference) -> str:
        if math.isnan(gap.low):
            return self.change(gap.mean)
        return f"{self.change(gap.mean)} [{self.change(gap.low)}, {self.change(gap.high)}]"

    def effect_size(self, effect: Effect) -> str:
        return f"{self.size(effect.size)} [{self.size(effect.at_least)}, {self.size(effect.at_most)}]"

    def best_of(self, values: Sequence[float]) -> list[int]:
        """Return the places of the best values, as they are shown. There are none without a direction or a rival."""
        known = [value for value in values if not math.isnan(value)]
        if not self.sign or len(known) < 2:
            return []
        best = self.level(max(known, key=lambda value: self.sign * value))
        return [place for place, value in enumerate(values) if self.level(value) == best]

    def in_units(self, table: pd.DataFrame, levels: Sequence[str] = (), gaps: Sequence[str] = ()) -> pd.DataFrame:
        """Return the table with those columns in the page's units, which their names then give."""
        return _hundredfold(_hundredfold(table, levels, "%"), gaps, "points") if self.points else table


def in_percent(table: pd.DataFrame, shares: Sequence[str]) -> pd.DataFrame:
    return _hundredfold(table, shares, "%")


def _hundredfold(table: pd.DataFrame, columns: Sequence[str], unit: str) -> pd.DataFrame:
    present = [name for name in columns if name in table]
    scaled = table.assign(**{name: 100 * table[name].astype(float) for name in present})
    return scaled.rename(columns={name: f"{name} ({unit})" for name in present})


def with_unit_column(table: pd.DataFrame, labels: Labels, columns: Sequence[str], unit: str) -> pd.DataFrame:
    """Scale a table whose rows are of different metrics, and add a column of units. ``unit`` is that of a fraction."""
    points = table["metric"].map(lambda name: labels.measure(name).points).to_numpy(bool)
    scaled = {name: table[name] * np.where(points, 100, 1) for name in columns}
    return table.assign(**scaled, unit=np.where(points, unit, ""))


def significant(value: float, digits: int = 3) -> str:
    return f"{value:.0f}" if 10**digits - 0.5 <= abs(value) < 1e9 else f"{value:.{digits}g}"


def value_text(value: Any) -> str:
    if value is None or pd.isna(value):
        return MISSING
    if isinstance(value, float):
        return significant(value)
    return spell(bool(value) if isinstance(value, np.bool_) else value)


def exact_text(value: Any) -> str:
    """Format a value to set, with all the digits that its command has."""
    return f"{value:.12g}" if isinstance(value, float) and not math.isnan(value) else value_text(value)


def range_text(span: Range) -> str:
    if isinstance(span, Choice):
        return ", ".join(map(exact_text, span.values))
    return f"{value_text(span.low)} to {value_text(span.high)}" + (", log" if isinstance(span, Log) else "")


def safe_text(effect: Effect) -> str:
    if effect.safe.all():
        return "any"
    return stretches_text(effect.safe_range()) or ("none shown" if effect.shown else "no effect shown")


def stretches_text(stretches: list[Any]) -> str:
    return ", ".join(map(_stretch_text, stretches))


def _stretch_text(stretch: Any) -> str:
    if not isinstance(stretch, list):
        return exact_text(stretch)
    return " to ".join(dict.fromkeys(map(value_text, stretch)))  # ends that read the same are given once


def share_text(share: float | None) -> str:
    return MISSING if share is None or math.isnan(share) else f"{100 * share:z.0f}"


def total_index_text(index: Index) -> str:
    return f"{share_text(index.total)} [{share_text(index.total_low)}, {share_text(index.total_high)}]"


def p_text(p: float) -> str:
    return MISSING if math.isnan(p) else "< 0.001" if p < 0.001 else f"{p:.3f}"
