"""Indices and effects as tables."""

import math
from collections.abc import Mapping
from dataclasses import asdict, fields

import numpy as np
import pandas as pd

from recem.analysis.failures.regions import Failures
from recem.analysis.metrics.criterion import Criterion
from recem.analysis.sensitivity.effects import Effect
from recem.analysis.sensitivity.estimates import Index
from recem.analysis.sensitivity.ranking import Sensitivity

_LEAST_TOTAL = 0.05
_LEAST_LOWER_BOUND = 0.02
_MOST_DOTS = 300


def matters(index: Index) -> bool:
    return index.total >= _LEAST_TOTAL and index.total_low >= _LEAST_LOWER_BOUND


def overview(results: Mapping[str, Sensitivity]) -> pd.DataFrame:
    keys = ("verdict", "configurations", "rows", "noise_share", "fit_r2", "fit_ceiling")
    return pd.DataFrame(
        {"metric": name} | {key: getattr(result, key) for key in keys} for name, result in results.items()
    )


def variance_shares(results: Mapping[str, Sensitivity]) -> pd.DataFrame:
    return pd.DataFrame({"metric": name} | result.shares for name, result in results.items() if result.shares)


def indices(results: Mapping[str, Sensitivity]) -> pd.DataFrame:
    """Return a row per metric and setting. A metric without a ``ranked`` verdict has none."""
    rows = [
        {"metric": name, "setting": setting} | asdict(index)
        for name, result in results.items()
        if result.verdict == "ranked"
        for setting, index in result.indices.items()
    ]
    return pd.DataFrame(rows, columns=["metric", "setting", *(field.name for field in fields(Index))])


def effects(results: Mapping[str, Sensitivity]) -> pd.DataFrame:
    """Return a row per metric, setting and value."""
    parts = [
        pd.DataFrame({"metric": name, "setting": setting, **_curve(effect)})
        for name, result in results.items()
        for setting, effect in result.effects.items()
    ]
    columns = ["metric", "setting", "value", "mean", "low", "high", "safe"]
    return pd.concat(parts, ignore_index=True) if parts else pd.DataFrame(columns=columns)


def effects_with_trials(sensitivity: Sensitivity, order: list[str], criterion: Criterion) -> pd.DataFrame:
    """Return each setting's curve, then its partial residuals: the configurations less the others' main effects."""
    points = sensitivity.points.iloc[:: math.ceil(len(sensitivity.points) / _MOST_DOTS)]
    main_effects = {}
    for name, effect in sensitivity.effects.items():
        mean = criterion.analysed(effect.mean)
        by_level = np.append(mean - np.nanmean(mean), 0)  # an inactive setting has no effect
        main_effects[name] = by_level[effect.factor.levels(points[name])]
    residuals = criterion.analysed(points.index.to_numpy()) - sum(main_effects.values())
    parts = []
    for name in order:
        active = points[name].notna().to_numpy()
        means = criterion.in_units(residuals + main_effects[name])
        trials = {"value": points[name].to_numpy(object)[active], "mean": means[active]}
        parts.append(pd.DataFrame({"setting": name, "row": "curve", **_curve(sensitivity.effects[name])}))
        parts.append(pd.DataFrame({"setting": name, "row": "trial", **trials}))
    return pd.concat(parts, ignore_index=True)


def risks(failures: Failures) -> pd.DataFrame:
    """Return a row per value of each setting: the chance of going wrong there, and how the trials there fared."""
    parts = []
    for factor, levels in zip(failures.factors, failures.levels.T, strict=True):
        count = len(factor.values)
        columns = {
            "setting": factor.name,
            "value": np.array(factor.values, object),
            "risk": failures.risks[factor.name],
            "works": np.isin(np.arange(count), factor.kept),
            "trials": np.bincount(levels, minlength=count)[:count],
            "went_wrong": np.bincount(levels[failures.failed], minlength=count)[:count],
        }
        parts.append(pd.DataFrame(columns))
    return pd.concat(parts, ignore_index=True)


def held_out(sensitivity: Sensitivity, criterion: Criterion) -> pd.DataFrame:
    """Return a row per configuration: its mean score, and what the surrogate predicts for it from the others alone."""
    fit = sensitivity.fit
    assert fit is not None
    measured = fit.centre + fit.scale * fit.unit.means
    predicted = measured - fit.scale * fit.errors
    return pd.DataFrame({"measured": criterion.in_units(measured), "predicted": criterion.in_units(predicted)})


def cost_of_advice(effect: Effect, other: Sensitivity, criterion: Criterion) -> float:
    """Return how far from its own best, beyond its band, another metric is at the values that ``effect`` advises.

    That is in the terms of its margin.
    """
    name = effect.factor.name
    if other.verdict != "ranked" or name not in other.indices or not matters(other.indices[name]):
        return 0.0
    advised = np.union1d(np.flatnonzero(effect.safe), [effect.best])
    other_effect = other.effects[name]
    mean = criterion.analysed(other_effect.mean)
    best = other_effect.best
    apart = (other_effect.high < other_effect.low[best]) | (other_effect.low > other_effect.high[best])
    return float(np.where(apart, criterion.gap(mean, mean[best]), 0)[advised].max())


def _curve(effect: Effect) -> dict[str, np.ndarray]:
    values = np.array(effect.factor.values, object)
    return {"value": values, "mean": effect.mean, "low": effect.low, "high": effect.high, "safe": effect.safe}
