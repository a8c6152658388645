"""Numbers, ranges and lists as a report words them."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from recem.analysis.effects import Effect
from recem.analysis.measures import Measure
from recem.analysis.paired import Difference
from recem.config.space import Choice, Log, Range, spell

MISSING = "–"


@dataclass(frozen=True)
class Scale:
    """How a metric is shown: a fraction in percent and points, anything else as it is."""

    measure: Measure

    @property
    def name(self) -> str:
        return self.measure.name

    @property
    def points(self) -> bool:
        return self.measure.points

    @property
    def margin(self) -> float:
        return self.measure.margin

    @property
    def margin_text(self) -> str:
        return self.gap(self.margin)

    def gap(self, value: float) -> str:
        """A difference in the terms of the margin."""
        return f"{value:.0%}" if self.measure.relative else self.amount(value)

    @property
    def factor(self) -> int:
        return 100 if self.points else 1

    @property
    def label(self) -> str:
        return f"{self.name} (%)" if self.points else self.name

    @property
    def heading(self) -> str:
        """In words, so that it can wrap."""
        return self.label.replace(".", " ").replace("_", " ")

    def level(self, value: float) -> str:
        if math.isnan(value):
            return MISSING
        return f"{100 * value:.2f}" if self.points else f"{value:.4g}"

    def change(self, value: float) -> str:
        if math.isnan(value):
            return MISSING
        return f"{100 * value:+.2f}" if self.points else f"{value:+.3g}"

    def amount(self, value: float) -> str:
        return f"{100 * value:.2f} points" if self.points else f"{value:.3g}"

    def interval(self, gap: Difference) -> str:
        if math.isnan(gap.low):
            return self.change(gap.mean)
        return f"{self.change(gap.mean)} [{self.change(gap.low)}, {self.change(gap.high)}]"


def value_text(value: Any) -> str:
    if value is None or pd.isna(value):
        return MISSING
    if isinstance(value, float):
        return f"{value:.0f}" if abs(value) >= 1000 and abs(value) < 1e9 else f"{value:.3g}"
    return spell(bool(value) if isinstance(value, np.bool_) else value)


def range_text(span: Range) -> str:
    if isinstance(span, Choice):
        return ", ".join(map(value_text, span.values))
    return f"{value_text(span.low)} to {value_text(span.high)}" + (", log" if isinstance(span, Log) else "")


def safe_text(effect: Effect) -> str:
    if effect.safe.all():
        return "any"
    return stretches_text(effect.safe_range()) or ("none shown" if effect.shown else "no effect shown")


def stretches_text(stretches: list[Any]) -> str:
    parts = [
        " to ".join(dict.fromkeys(map(value_text, p))) if isinstance(p, list) else value_text(p) for p in stretches
    ]
    return ", ".join(parts)


def p_text(p: float) -> str:
    return MISSING if math.isnan(p) else "< 0.001" if p < 0.001 else f"{p:.3f}"
