"""Learning curves, and whether training had converged when it ended.

A table of curves has a row per ``trial_id``, ``stage``, ``name`` and ``epoch``, with the ``value`` and whether that
epoch was ``kept``. A training function has one stage, which is named "".
"""

import math

import numpy as np
import pandas as pd

from recem.config.metrics import is_on_test

COLUMNS = ["trial_id", "stage", "name", "epoch", "value", "kept"]
CORRECTIONS = "corrections"
"""The stage of an intervention curve, whose epochs are numbers of corrections."""
_MOST_CURVES = 6
_LEAST_STEP = 0.01
_LAST_SHARE = 0.1


def still_improving(losses: np.ndarray) -> float:
    """Return 1 if the last tenth of the epochs beat all before by over 1%, and else 0. A single epoch gives NaN."""
    late = max(int(_LAST_SHARE * len(losses)), 1)
    if len(losses) <= late:
        return math.nan
    before = losses[:-late].min()
    return float(losses[-late:].min() < before - _LEAST_STEP * abs(before))


def improving_by_trial(curves: pd.DataFrame, monitor: str | None, sign: int) -> pd.Series:
    """Return ``still_improving`` for each trial: 1 if it holds for any stage. The curves are in the epochs' order."""
    watched = curves[curves["name"] == monitor]
    losses = -sign * watched["value"].to_numpy(float)
    stages = watched.groupby(["trial_id", "stage"]).indices
    judged = pd.Series([still_improving(losses[rows]) for rows in stages.values()], dtype=float)
    return judged.groupby(np.array([trial for trial, _ in stages], object)).max()


def of_reported(epochs: pd.DataFrame, monitor: str | None, sign: int) -> pd.DataFrame:
    """Return the curves in an epochs table without stages. Which epoch was kept is unknown, so the best is marked."""
    names = [name for name in epochs.columns[2:] if not is_on_test(name)]
    names = [name for position, name in enumerate(names) if position < _MOST_CURVES or name == monitor]
    best = (sign * epochs[monitor]).dropna().groupby(epochs["trial_id"]).idxmax() if monitor else []
    # The reported names may be those of the added columns.
    values = epochs[names].set_axis([f"value{position}" for position in range(len(names))], axis=1)
    table = epochs[["trial_id", "epoch"]].assign(stage="", kept=epochs.index.isin(best)).join(values)
    return long_form(table, dict(zip(values, names, strict=True)))


def long_form(epochs: pd.DataFrame, names: dict[str, str]) -> pd.DataFrame:
    """Return a table of curves from an epochs table with ``stage`` and ``kept``. ``names`` are by column."""
    keys = ["trial_id", "stage", "epoch", "kept"]
    curves = epochs[[*keys, *names]].set_axis([*keys, *range(len(names))], axis=1).melt(keys, var_name="name")
    curves["name"] = curves["name"].map(dict(enumerate(names.values())))
    return curves.loc[np.isfinite(curves["value"].astype(float)), COLUMNS]


def mean_curves(curves: pd.DataFrame) -> pd.DataFrame:
    """Return, for each ``configuration``, the mean, least and most over seeds, and how many kept each epoch."""
    groups = curves.groupby(["stage", "name", "configuration", "epoch"], sort=False)
    table = groups["value"].agg(["mean", "min", "max"])
    return table.assign(seeds=groups.size(), kept=groups["kept"].sum()).reset_index()


def convergence(curves: pd.DataFrame, monitor: str, sign: int) -> pd.DataFrame:
    """Return how training ended, in a row per configuration and stage. ``sign`` is 1 if higher is better."""
    records = []
    watched = curves[curves["name"] == monitor]
    for (label, stage, _), rows in watched.groupby(["configuration", "stage", "trial_id"], sort=False):
        rows = rows.sort_values("epoch")
        facts = {"epochs": rows["epoch"].max(), "kept": rows["epoch"][rows["kept"]].max()}
        improving = still_improving(-sign * rows["value"].to_numpy())
        records.append({"configuration": label, "stage": stage, "improving": improving} | facts)
    if not records:
        return pd.DataFrame()
    groups = pd.DataFrame(records).groupby(["configuration", "stage"], sort=False)
    return groups.agg(
        seeds=("epochs", "size"),
        last_epoch_least=("epochs", "min"),
        last_epoch_most=("epochs", "max"),
        kept_epoch_least=("kept", "min"),
        kept_epoch_most=("kept", "max"),
        seeds_judged=("improving", "count"),
        seeds_still_improving=("improving", "sum"),
    ).reset_index()
