"""A metric as the analysis uses it: its declaration, completed from its name and its values."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from recem.analysis.failures.collapse import blown_up, collapsed
from recem.analysis.metrics.criterion import Criterion
from recem.config.metrics import (
    DEFAULT_MARGIN,
    NEGATIONS,
    Metric,
    counted_as,
    lower_is_better,
    named_like_a_fraction,
    on_test,
    sign,
    words,
)
from recem.store.manifest import Manifest

ACCURACY_CHANGE = 0.5
"""The variance over samples of the difference between two accuracies, per unit of its mean."""
_SHARE_OF_TYPICAL = 0.01
_SHARE_OF_A_LOSS = 0.05
_SHARE_OF_SPREAD = 0.1
_DECADES = 50
"""The ratio of the largest value to the smallest from which a loss is analysed by its logarithm."""
_MOST_LOPSIDED = 3


@dataclass(frozen=True)
class Measure:
    declaration: Metric
    points: bool
    """Whether the metric is a fraction, shown in percent and points."""
    margin: float
    margin_is_chosen: bool = True
    """Whether somebody gave the margin. Otherwise it follows from the values."""
    log: bool = False
    sample_noise: float = 0.0
    median: float = math.nan
    whole: float | None = None
    """The value at which a share of the samples has them all: 1, or 100 in percent. None if the metric is no share."""
    negative: bool = False
    """Whether the values lie below zero, as a negated loss does."""

    @property
    def log_axis(self) -> bool:
        return self.log and not self.negative

    @property
    def samples(self) -> int | None:
        return self.declaration.samples

    @property
    def name(self) -> str:
        return self.declaration.name

    @property
    def sign(self) -> int:
        return sign(self.declaration)

    @property
    def relative(self) -> bool:
        """Whether the margin is a share of the value."""
        return self.log and not self.margin_is_chosen

    @property
    def margin_in_units(self) -> float:
        """The margin in the metric's units. A relative margin is taken at the median."""
        return self.margin * abs(self.median) if self.relative else self.margin

    @property
    def criterion(self) -> Criterion:
        return Criterion(self.margin, self.sign < 0, self.log, self.relative, self.sample_noise, self.negative)

    @property
    def stand_in(self) -> float:
        """The number that an undefined value counts as, or NaN if such a value is left out."""
        return counted_as(self.declaration, None)


def measure_of(manifest: Manifest, name: str, values: pd.Series, subjects: Mapping[str, np.ndarray]) -> Measure:
    """Return a study's measure of a metric, with the margin and the sample noise that the study gives it.

    ``values`` are those of the study's trials, and ``subjects`` has the subject of each sample, by split.
    """
    study = manifest.study
    declaration = study.metric(name)
    declaration = replace(declaration, samples=manifest.history.samples.get(name, declaration.samples))
    is_objective = name in (study.objectives[0], on_test(study.objectives[0]))
    given_margins = [margin for metric, margin in study.margins.items() if name in (metric, on_test(metric))]
    if given_margins:
        declaration = replace(declaration, margin=given_margins[0])
    measure = completed(declaration, values, name)
    is_covered = is_objective or (study.margin_covers_all and declaration.margin is None)
    if study.margin_given and is_covered and not given_margins:
        measure = replace(measure, margin=study.margin, margin_is_chosen=True)
    return replace(measure, sample_noise=study.sample_noise(name, subjects) or measure.sample_noise)


def completed(declaration: Metric, values: pd.Series, title: str) -> Measure:
    """Return a metric's measure, with what its declaration leaves open inferred from its title and values.

    ``title`` is that of its column, which may say more than the name that it was asked for by.
    """
    values = values[np.isfinite(values)]
    if len(values) and values.max() <= 0 and values.min() < 0:
        return _of_negated(declaration, values, title)
    points = declaration.fraction
    if points is None:
        points = named_like_a_fraction(title) and bool(values.between(0, 1).all())
    in_percent = not points and named_like_a_fraction(title) and 1 < values.max() <= 100
    is_lower = bool(lower_is_better(declaration))
    is_error_rate = bool({"error", "err"} & set(words(title))) and bool(values.between(0.001, 1).all())
    log = declaration.log
    if log is None:
        log = is_lower and not points and not is_error_rate and _spans_decades(values)
    log = log and bool((values > 0).all()) and not counted_as(declaration, None) <= 0
    whole = 100 if in_percent else 1
    noise = whole * ACCURACY_CHANGE / declaration.samples if declaration.samples else 0.0
    margin = declaration.margin or whole * DEFAULT_MARGIN
    is_share = values.between(0, whole).all()
    measure = Measure(declaration, points, margin, log=log, sample_noise=noise, whole=whole if is_share else None)
    if declaration.margin is not None or points or in_percent:
        return measure
    if log:
        margin = _SHARE_OF_A_LOSS
    elif (is_error_rate or not is_lower) and values.between(0, 1).all() and values.median() >= 0.1:
        margin = DEFAULT_MARGIN
    else:
        margin = _margin_from(_without_blown_up(values, is_lower), is_loss=bool(lower_is_better(Metric(title))))
    return replace(measure, margin=margin, margin_is_chosen=False, median=float(values.median()))


def _of_negated(declaration: Metric, values: pd.Series, title: str) -> Measure:
    """Return the measure of a score that is never above zero. It is that of its negative, which says the same."""
    is_lower = lower_is_better(declaration)
    undefined = declaration.undefined if isinstance(declaration.undefined, str) else -declaration.undefined
    mirrored = replace(declaration, minimize=None if is_lower is None else not is_lower, undefined=undefined)
    plain_title = " ".join(word for word in words(title) if word not in NEGATIONS) or title
    measure = completed(mirrored, -values, plain_title)
    return replace(measure, declaration=declaration, median=-measure.median, whole=None, negative=True)


def _without_blown_up(values: pd.Series, is_lower: bool) -> pd.Series:
    if values.empty:
        return values
    numbers = values.to_numpy(float)
    return values[~blown_up(numbers, collapsed(numbers, Criterion(1, minimize=is_lower)))]


def _spans_decades(values: pd.Series) -> bool:
    """Return whether the values span enough orders of magnitude to be analysed by their logarithm.

    Neither a few runs that blew up count, nor a thin tail towards zero, such as any squared distance has.
    """
    if len(values) < 2 or values.min() <= 0:
        return False
    rest = values[~collapsed(values.to_numpy(), Criterion(_SHARE_OF_A_LOSS, minimize=True, log=True))]
    least, low, median, high, most = np.log(rest).quantile([0, 0.1, 0.5, 0.9, 1])
    is_wide = most - least >= math.log(_DECADES) and high - low >= math.log(_DECADES) / 2
    return bool(is_wide and median - least <= _MOST_LOPSIDED * (most - median))


def _margin_from(values: pd.Series, is_loss: bool) -> float:
    """Return a margin small beside the values and their spread, so that no scale makes every setting look harmless.

    A loss has a true zero, so a hundredth of it is small whatever the spread.
    """
    typical = values.abs().median()
    spread_margin = _SHARE_OF_SPREAD * (values.quantile(0.75) - values.quantile(0.25))
    candidates = [_SHARE_OF_TYPICAL * typical, spread_margin]
    if is_loss:
        candidates = [_SHARE_OF_A_LOSS * typical, max(candidates)]
    usable = [float(f"{margin:.1g}") for margin in candidates if 0 < margin < math.inf]
    return min(usable, default=DEFAULT_MARGIN)
