"""What a configuration costs in training time."""

import numpy as np
import pandas as pd
from scipy import stats

_NOTABLY_SLOWER = 1.5
_LEAST_SECONDS = 0.05
_SIGNIFICANCE = 0.01
_SKIPPED_WORK = ["cached_stages", "resumed_epochs"]


def is_notably_slower(seconds: float, others: float) -> bool:
    return bool(seconds > max(_NOTABLY_SLOWER * others, others + _LEAST_SECONDS))


def training_seconds(*configurations: pd.DataFrame) -> list[np.ndarray]:
    """Return, for each configuration, the times of the trials that trained from the start on the commonest hardware."""
    from_scratch = [rows[~rows.filter(_SKIPPED_WORK).fillna(0).any(axis=1)] for rows in configurations]
    hardware = pd.concat([rows["hardware"] for rows in from_scratch]).mode()[:1]
    return [
        rows["seconds"][rows["hardware"].isin(hardware) & (rows["seconds"] > 0)].to_numpy() for rows in from_scratch
    ]


def is_clearly_cheaper(ours: pd.DataFrame, theirs: pd.DataFrame) -> bool:
    """Return whether the first configuration's trials are clearly quicker than the second's.

    Times vary with the machine's load, so a lead must be large and steady.
    """
    fast, slow = training_seconds(ours, theirs)
    if min(len(fast), len(slow)) < 2 or not is_notably_slower(np.median(slow), np.median(fast)):
        return False
    fast, slow = np.log(fast), np.log(slow)
    error = np.hypot(stats.sem(fast), stats.sem(slow))
    return bool(slow.mean() - fast.mean() > error * stats.t.isf(_SIGNIFICANCE / 2, len(fast) + len(slow) - 2))
