"""What a configuration costs in training time."""

import numpy as np
import pandas as pd
from scipy import stats

_NOTABLY_SLOWER = 1.5
_LEAST_SECONDS = 0.05
_CHANCE = 0.01


def is_notably_slower(seconds: float, others: float) -> bool:
    return bool(seconds > max(_NOTABLY_SLOWER * others, others + _LEAST_SECONDS))


def training_seconds(*configurations: pd.DataFrame) -> list[np.ndarray]:
    """For each configuration's trials, the times of those that trained from the start on the commonest hardware."""
    whole = [rows[~rows.filter(["cached_stages", "resumed_epochs"]).fillna(0).any(axis=1)] for rows in configurations]
    hardware = pd.concat([rows["hardware"] for rows in whole]).mode()[:1]
    return [rows["seconds"][rows["hardware"].isin(hardware) & (rows["seconds"] > 0)].to_numpy() for rows in whole]


def is_clearly_cheaper(ours: pd.DataFrame, theirs: pd.DataFrame) -> bool:
    """From two configurations' trials. Times vary with the machine's load, so a lead must be large and steady."""
    cheap, dear = training_seconds(ours, theirs)
    if min(len(cheap), len(dear)) < 2 or not is_notably_slower(np.median(dear), np.median(cheap)):
        return False
    cheap, dear = np.log(cheap), np.log(dear)
    error = np.hypot(stats.sem(cheap), stats.sem(dear))
    return bool(dear.mean() - cheap.mean() > error * stats.t.isf(_CHANCE / 2, len(cheap) + len(dear) - 2))
