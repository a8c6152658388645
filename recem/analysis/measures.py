"""A metric as the analysis uses it: its declaration, completed from its name and its values."""

import math
from dataclasses import dataclass

import pandas as pd

from recem.config.metrics import DEFAULT_MARGIN, Metric, counted_as, named_like_a_fraction, on_test, sign
from recem.store.manifest import StudyManifest

_SHARE_OF_TYPICAL = 0.01
_SHARE_OF_SPREAD = 0.1


@dataclass(frozen=True)
class Measure:
    declaration: Metric
    points: bool
    """Whether it is a fraction, shown in percent and points."""
    margin: float
    margin_is_chosen: bool = True
    """False if nobody gave a margin, so that it follows from the values."""

    @property
    def name(self) -> str:
        return self.declaration.name

    @property
    def sign(self) -> int:
        return sign(self.declaration)

    @property
    def stand_in(self) -> float:
        """What an undefined value counts as. NaN if it is left out."""
        return counted_as(self.declaration, None)


def measure_of(study: StudyManifest, name: str, values: pd.Series) -> Measure:
    """``values`` are those of the study's complete trials."""
    declaration = study.metric(name)
    values = values.dropna()
    points = declaration.fraction
    if points is None:
        points = named_like_a_fraction(name) and bool(values.between(0, 1).all())
    is_objective = name in (study.objectives[0], on_test(study.objectives[0]))
    if is_objective and study.margin_given:
        return Measure(declaration, points, study.margin)
    if declaration.margin is not None:
        return Measure(declaration, points, declaration.margin)
    if study.workload == "concept":  # the built-in metrics have like scales, and share the study's margin
        return Measure(declaration, points, study.margin)
    if points:
        return Measure(declaration, points, DEFAULT_MARGIN)
    return Measure(declaration, points, _margin_from(values), margin_is_chosen=False)


def _margin_from(values: pd.Series) -> float:
    """Small beside both the values and their spread, so that no scale makes every setting look harmless."""
    spread = values.quantile(0.75) - values.quantile(0.25)
    candidates = [_SHARE_OF_TYPICAL * values.abs().median(), _SHARE_OF_SPREAD * spread]
    usable = [float(f"{margin:.1g}") for margin in candidates if 0 < margin < math.inf]
    return min(usable, default=DEFAULT_MARGIN)
