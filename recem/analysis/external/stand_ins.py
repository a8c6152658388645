"""Numbers that a script logs in place of a score when a run fails, such as -1, 0 or a penalty of 1e6."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from recem.config.metrics import Metric, lower_is_better, named_like_a_fraction, words
from recem.errors import InputError, counted, some

_LEAST_OTHERS = 3
_PENALTY = 100
"""How many times larger than every real score a penalty is."""
_GAP = 3
"""How far a stand-in lies from the nearest real score, in ranges of the nearest quarter of them."""
_ROUND = re.compile(r"10*|9+|(1|9\.9+)e\+\d+")


def stand_ins_among(values: pd.Series, metric: Metric, title: str, declared: Sequence[float] | None) -> list[float]:
    """Return the values that are no scores. ``declared`` are those that the user names, if they have said."""
    if declared is not None:
        return [value for value in declared if (values == value).any()]
    found: list[float] = []
    scores = values.dropna()
    while (value := next((end for end in _ends(scores) if _stands_in(end, scores, metric, title)), None)) is not None:
        found.append(value)
        scores = scores[scores != value]
    return found


def _ends(scores: pd.Series) -> list[float]:
    return [float(scores.max()), float(scores.min())] if scores.nunique() > _LEAST_OTHERS else []


def _stands_in(value: float, scores: pd.Series, metric: Metric, title: str) -> bool:
    rows = scores.index[scores == value]
    others = scores.drop(rows)
    is_round = bool(_ROUND.fullmatch(f"{abs(value):.15g}"))
    distances = np.sort((others - value).abs())
    is_apart = distances[0] > _GAP * (np.quantile(distances, 0.25) - distances[0])
    if abs(value) > _PENALTY * others.abs().quantile(0.75):
        return is_apart and (is_round or len(rows) > 1) and abs(value) > 3 * others.abs().max()
    is_loss = bool(lower_is_better(Metric(title)))
    if (others * value < 0).all():  # its sign is one that no score has
        return is_round and (is_apart or is_loss or named_like_a_fraction(title))
    is_best = (value < others.min()) == bool(metric.minimize)
    if value != 0 or not (is_best and is_apart):
        return False
    if {"loss", "mse", "rmse", "mae", "nll", "perplexity", "logloss"} & set(words(title)):
        return True
    raise InputError(
        f"{title!r} is exactly 0 in {counted(len(rows), 'row')} ({some(list(rows))}), far from every other score. If "
        "those runs failed, add --stand-in 0. If they really scored 0, add --stand-in none."
    )
