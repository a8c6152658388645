"""Tuning problems made from real random searches: extra trees score the configurations between the runs."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from problems import Problem
from sklearn.ensemble import ExtraTreesRegressor

from recem import Choice, Log, Uniform
from recem.config.metrics import Metric, lower_is_better

_POINTS = 50
"""Each curve is read at this many shares of its run, so that runs of different lengths fit one lookup."""
_MOST_LEVELS = 6
_LENGTH = "epochs"


def of_random_search(path):
    """The metric is the last column. With the columns ``run`` and ``epoch``, a row is one epoch of a learning curve.

    The defaults are the middle of each range, and a run that diverged has the worst score of the table from then on.
    """
    rows = pd.read_csv(path)
    metric = rows.columns[-1]
    minimize = bool(lower_is_better(Metric(metric)))
    rows[metric] = rows[metric].fillna(rows[metric].max() if minimize else rows[metric].min())
    has_curves = "epoch" in rows
    if has_curves:
        by_run = rows.sort_values("epoch").groupby("run")
        runs = by_run.first().drop(columns=["epoch", metric])
        curves = np.array([_resampled(curve.to_numpy(), _POINTS) for _, curve in by_run[metric]])
        lengths = by_run.size()
    else:
        runs, curves = rows.drop(columns=metric), rows[[metric]].to_numpy()
    space = {name: _range_of(runs[name]) for name in runs}
    lookup = _lookup(space, runs, curves)

    def curve(config):
        return _resampled(lookup(config), int(config.get(_LENGTH, lengths.max())))

    return Problem(
        name=Path(path).name.partition(".")[0],
        space=space,
        defaults={name: span.at(0.5) for name, span in space.items()},
        truth=lambda config: float(lookup(config)[-1]),
        best=curves[:, -1].min() if minimize else curves[:, -1].max(),
        median=np.median(curves[:, -1]),
        minimize=minimize,
        curve=curve if has_curves else None,
        steps=int(lengths.max()) if has_curves else 1,
        usual_steps=round(lengths.mean()) if has_curves else 1,
    )


def _resampled(curve, length):
    return np.interp(np.arange(1, length + 1) / length, np.arange(1, len(curve) + 1) / len(curve), curve)


def _range_of(values):
    """A range is logarithmic if the runs' median lies nearer to its geometric middle than to its arithmetic one."""
    levels = sorted(values.unique().tolist())
    if len(levels) <= _MOST_LEVELS:
        return Choice(*levels)
    low, high, median = levels[0], levels[-1], values.median()
    is_log = low > 0 and high > 10 * low and abs(median - (low * high) ** 0.5) < abs(median - (low + high) / 2)
    return Log(low, high) if is_log else Uniform(low, high)


def _lookup(space, runs, curves):
    is_log = np.array([isinstance(span, Log) for span in space.values()])

    def coordinates(values):
        values = np.array(values, float, ndmin=2)
        values[:, is_log] = np.log(values[:, is_log])
        return np.ascontiguousarray(values, np.float32)

    trees = ExtraTreesRegressor(random_state=0).fit(coordinates(runs), curves.squeeze()).estimators_

    @cache
    def predict(values):
        point = coordinates(values)
        return np.mean([tree.tree_.predict(point).ravel() for tree in trees], axis=0)

    return lambda config: predict(tuple(config[name] for name in space))
