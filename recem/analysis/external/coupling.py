"""Settings that move together. No analysis can tell their effects apart, so they get one share."""

from collections.abc import Mapping
from itertools import permutations

import numpy as np
import pandas as pd

from recem.analysis.surrogate.factors import Factor, encode
from recem.config.space import Point, Range

_LEAST_CORRELATION = 0.97
_LEAST_TO_CORRELATE = 8
_CHANCE = 1e-4
"""How likely it may be that one setting has followed another by luck."""


def followers(settings: pd.DataFrame, space: Mapping[str, Range]) -> dict[str, str]:
    """Return each setting whose value follows from another's, with that other. Of two alike, the first leads."""
    points = settings[list(space)].drop_duplicates()
    factors = {name: Factor.of(name, span) for name, span in space.items()}
    codes = {name: pd.factorize(points[name], use_na_sentinel=False)[0] for name in space}
    levels = pd.DataFrame(encode(list(factors.values()), points), columns=list(space))
    numeric = [name for name in space if factors[name].ordered and points[name].notna().all()]
    correlations = points[numeric].apply(pd.to_numeric, errors="coerce").corr("spearman").abs()
    leaders: dict[str, str] = {}
    for leader, name in permutations(sorted(space, key=lambda name: -levels[name].nunique()), 2):
        is_conditional = points[leader].isna().any()  # its gaps show its parent's value, which has its own effect
        if is_conditional or {leader, name} & leaders.keys() or name in leaders.values():
            continue
        rise_together = len(points) >= _LEAST_TO_CORRELATE and {leader, name} <= set(numeric)
        rise_together = rise_together and correlations.at[leader, name] >= _LEAST_CORRELATION
        if rise_together or (not factors[leader].continuous and _decides(codes[leader], codes[name], factors[leader])):
            leaders[name] = leader
    return leaders


def _decides(leader: np.ndarray, other: np.ndarray, factor: Factor) -> bool:
    """Tell whether each of the leader's values comes with only one of the other's, and that is no accident."""
    count = leader.max() + 1
    if len(set(zip(leader.tolist(), other.tolist(), strict=True))) > count:
        return False
    repeats = len(leader) - count
    if other.max() + 1 == count and (repeats or not factor.ordered):
        return True
    alike = float(((np.bincount(other) / len(other)) ** 2).sum())
    return alike**repeats < _CHANCE


def with_followers(point: Point, leaders: Mapping[str, str], settings: pd.DataFrame) -> Point:
    """Return a configuration with the followers' values of the trial that is nearest in their leader."""
    full = dict(point)
    for name, leader in leaders.items():
        if leader in point:
            is_same = settings[leader] == point[leader]
            row = is_same.idxmax() if is_same.any() else (settings[leader] - point[leader]).abs().idxmin()
            if pd.notna(value := settings.at[row, name]):
                full[name] = int(value) if isinstance(value, float) and value.is_integer() else value
    return full
