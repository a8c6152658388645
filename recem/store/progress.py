"""How far a study has come."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from recem.config.metrics import sign
from recem.store.lock import driver
from recem.store.manifest import StudyManifest
from recem.store.store import Store

_FAILURES_SHOWN = 5


class Tally:
    """Counts kept up to date a row at a time, at a cost that does not grow with the study."""

    def __init__(self, study: StudyManifest) -> None:
        self.study = study
        self.sign = sign(study.metric(study.objectives[0]))
        self.phases: Counter[str] = Counter()
        self.statuses: Counter[str] = Counter()
        self.seconds: dict[str, float] = defaultdict(float)
        self.best: dict[str, Any] | None = None
        self.failures: Counter[str] = Counter()

    def add(self, row: Mapping[str, Any]) -> None:
        self.phases[row["phase"]] += 1
        self.statuses[row["status"]] += 1
        self.seconds[row["phase"]] += row["seconds"]
        objective = self.study.objectives[0]
        if row["status"] == "failed":
            self.failures[row["error"]] += 1
        value = row.get(objective, math.nan)
        if row["status"] != "complete" or math.isnan(value):
            return
        if self.best is None or self.sign * value > self.sign * self.best["value"]:
            self.best = {"metric": objective, "value": value, "trial_id": row["trial_id"]}

    def summary(self, slots: int, running: Sequence[dict[str, Any]] = ()) -> dict[str, Any]:
        planned = self.study.planned()
        done = self.statuses.total()
        left = {phase: max(count - self.phases[phase], 0) for phase, count in planned.items()}
        typical = sum(self.seconds.values()) / max(done, 1)
        work = sum(n * (self.seconds[p] / self.phases[p] if self.phases[p] else typical) for p, n in left.items())
        is_foreseeable = done and not any(trial["may_hang"] for trial in running)
        return {
            "study": self.study.name,
            "phase": next((phase for phase, count in left.items() if count), "finished"),
            "done": done,
            "total": done + sum(left.values()),
            "phases": {phase: {"done": self.phases[phase], "planned": count} for phase, count in planned.items()},
            "statuses": {s: self.statuses[s] for s in ("complete", "pruned", "diverged", "failed")},
            "best": self.best,
            "seconds_left": work / max(min(slots, sum(left.values())), 1) if is_foreseeable else None,
            "failures": [{"error": e, "trials": n} for e, n in self.failures.most_common(_FAILURES_SHOWN)],
            "running_trials": list(running),
        }


def status(store: Store) -> dict[str, Any]:
    tally = Tally(store.study)
    beat = driver(store.folder)
    for row in store.trials(["phase", "status", "error", "seconds", store.study.objectives[0]]).to_dict("records"):
        tally.add(row)
    store.verify(quickly=True)
    summary = tally.summary(beat.get("slots", 1), beat.get("running", ()))
    return summary | {"running": bool(beat), "damaged": sorted(store.damaged)}
