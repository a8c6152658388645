"""``clock.json``: how long drivers have run a study under a time budget. It outlives a kill."""

import json
import time
from contextlib import suppress

import pandas as pd

from recem.files.folder import Folder
from recem.store.store import Store

_FILE = "clock.json"
_VERSION = 1


class Clock:
    def __init__(self, folder: Folder, before: float, started: float) -> None:
        self._folder = folder
        # ``before`` are the seconds of earlier runs, and ``started`` is this one's monotonic time.
        self._zero = started - before

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._zero

    def save(self) -> None:
        self._folder.write(_FILE, json.dumps({"format_version": _VERSION, "seconds": self.seconds}).encode())


def own_rows(store: Store) -> pd.DataFrame:
    """Return the phases, lengths and times of the trials that this study ran itself."""
    rows = store.trials(["phase", "status", "epochs_run", "seconds", "finished"])
    return rows[~rows["trial_id"].isin(store.history.carried)]


def seconds_spent(store: Store) -> float:
    """Return the seconds that the clock recorded, and at least the time during which some trial was running."""
    rows = own_rows(store)
    spans = pd.DataFrame({"start": rows["finished"] - rows["seconds"], "end": rows["finished"]}).sort_values("start")
    covered_until = spans["end"].cummax().shift().fillna(0)
    busy = float((spans["end"] - spans["start"].clip(lower=covered_until)).clip(lower=0).sum())
    with suppress(ValueError, KeyError, TypeError):
        return max(busy, float(json.loads(store.folder.read(_FILE) or b"")["seconds"]))
    return busy
