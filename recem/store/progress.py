"""How far a study has come."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from recem.config.metrics import sign
from recem.store.lock import driver
from recem.store.manifest import StudyManifest
from recem.store.schemas import used_cache
from recem.store.store import Store

_FAILURES_SHOWN = 5


@dataclass
class _Cost:
    """The seconds of one phase's trials.

    A study that repeats or extends another begins with trials from the cache, which say nothing about the new ones.
    So they count only until the first trial that takes nothing from the cache.
    """

    seconds: float = 0.0
    trials: int = 0
    only_cached: bool = True

    def add(self, row: Mapping[str, Any]) -> None:
        if self.only_cached and not used_cache(row):
            self.only_cached = False
            self.seconds, self.trials = 0.0, 0
        self.seconds += row["seconds"]
        self.trials += 1


class Tally:
    """Counts kept up to date a row at a time, at a cost that does not grow with the study."""

    def __init__(self, study: StudyManifest) -> None:
        self.study = study
        self.sign = sign(study.metric(study.objectives[0]))
        self.phases: Counter[str] = Counter()
        self.statuses: Counter[str] = Counter()
        self.costs: dict[str, _Cost] = defaultdict(_Cost)
        self.best: dict[str, Any] | None = None
        self.failures: Counter[str] = Counter()

    def add(self, row: Mapping[str, Any]) -> None:
        self.phases[row["phase"]] += 1
        self.statuses[row["status"]] += 1
        self.costs[row["phase"]].add(row)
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
        phase = next((phase for phase, count in left.items() if count), "finished")
        work = sum(count * self._usual_seconds(name) for name, count in left.items())
        is_foreseeable = done and not any(trial["may_hang"] for trial in running)
        return {
            "study": self.study.name,
            "phase": phase,
            "done": done,
            "total": done + sum(left.values()),
            "phases": {name: {"done": self.phases[name], "planned": count} for name, count in planned.items()},
            "statuses": {s: self.statuses[s] for s in ("complete", "pruned", "diverged", "failed")},
            "best": self.best,
            "seconds_left": work / max(min(slots, sum(left.values())), 1) if is_foreseeable else None,
            "timed_from_cache": all(cost.only_cached for cost in self._measured(phase)) and bool(done),
            "failures": [{"error": e, "trials": n} for e, n in self.failures.most_common(_FAILURES_SHOWN)],
            "running_trials": list(running),
        }

    def _measured(self, phase: str) -> list[_Cost]:
        """A phase that has not begun is judged by the others."""
        return [self.costs[phase]] if phase in self.costs else list(self.costs.values())

    def _usual_seconds(self, phase: str) -> float:
        costs = self._measured(phase)
        return sum(cost.seconds for cost in costs) / max(sum(cost.trials for cost in costs), 1)


def status(store: Store) -> dict[str, Any]:
    tally = Tally(store.study)
    beat = driver(store.folder)
    columns = ["phase", "status", "error", "seconds", store.study.objectives[0]]
    if "cached_stages" in store.study.columns:
        columns.append("cached_stages")
    for row in store.trials(columns).to_dict("records"):
        tally.add(row)
    store.verify(quickly=True)
    summary = tally.summary(beat.get("slots", 1), beat.get("running", ()))
    return summary | {"running": bool(beat), "damaged": sorted(store.damaged)}
