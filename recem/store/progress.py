"""How far a study has come."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from recem.config.metrics import sign
from recem.records import Progress, RunningTrial
from recem.store.lock import driver
from recem.store.manifest import Manifest
from recem.store.rows import TrialRow, rows_of
from recem.store.scratch import LOGS
from recem.store.store import Store

_FAILURES_SHOWN = 5


class Status(Progress):
    running: bool
    damaged: list[str]
    logs: str | None


@dataclass
class _Cost:
    """The seconds of one phase's trials.

    A study that repeats or extends another begins with trials from the cache, which say nothing about the new ones.
    So they count only until the first trial that takes nothing from the cache.
    """

    seconds: float = 0.0
    trials: int = 0
    only_cached: bool = True

    def add(self, row: TrialRow) -> None:
        if self.only_cached and not row.used_cache:
            self.only_cached = False
            self.seconds, self.trials = 0.0, 0
        self.seconds += row.seconds
        self.trials += 1


class Tally:
    """Counts kept up to date a row at a time, at a cost that does not grow with the study."""

    def __init__(self, manifest: Manifest, rows: Iterable[TrialRow]) -> None:
        self.manifest = manifest
        self.objective = manifest.study.objectives[0]
        self.sign = sign(manifest.study.metric(self.objective))
        self.phases: Counter[str] = Counter()
        self.statuses: Counter[str] = Counter()
        self.costs: dict[str, _Cost] = defaultdict(_Cost)
        self.best: dict[str, Any] | None = None
        self.failures: Counter[str | None] = Counter()
        for row in rows:
            self.add(row)

    def add(self, row: TrialRow) -> None:
        self.phases[row.phase] += 1
        self.statuses[row.status] += 1
        self.costs[row.phase].add(row)
        if row.status == "failed":
            self.failures[row.error] += 1
        value = row.values.get(self.objective, math.nan)
        if row.status != "complete" or math.isnan(value):
            return
        if self.best is None or self.sign * value > self.sign * self.best["value"]:
            self.best = {"metric": self.objective, "value": value, "trial_id": row.trial_id}

    def summary(self, slots: int, running: Sequence[RunningTrial] = ()) -> Progress:
        planned = self.manifest.planned()
        done = self.statuses.total()
        left = {phase: max(count - self.phases[phase], 0) for phase, count in planned.items()}
        phase = next((phase for phase, count in left.items() if count), "finished")
        work = sum(count * self._usual_seconds(name) for name, count in left.items())
        is_foreseeable = done and not any(trial["may_hang"] for trial in running)
        return {
            "study": self.manifest.study.name,
            "phase": phase,
            "done": done,
            "total": done + sum(left.values()),
            "phases": {name: {"done": self.phases[name], "planned": count} for name, count in planned.items()},
            "statuses": {name: self.statuses[name] for name in ("complete", "pruned", "diverged", "failed")},
            "best": self.best,
            "seconds_left": work / max(min(slots, sum(left.values())), 1) if is_foreseeable else None,
            "timed_from_cache": all(cost.only_cached for cost in self._measured(phase)) and bool(done),
            "failures": [
                {"error": error, "trials": count} for error, count in self.failures.most_common(_FAILURES_SHOWN)
            ],
            "running_trials": list(running),
        }

    def _measured(self, phase: str) -> list[_Cost]:
        """Return the costs by which a phase is judged: its own or, if it has not begun, those of the others."""
        return [self.costs[phase]] if phase in self.costs else list(self.costs.values())

    def _usual_seconds(self, phase: str) -> float:
        costs = self._measured(phase)
        return sum(cost.seconds for cost in costs) / max(sum(cost.trials for cost in costs), 1)


def status(store: Store) -> Status:
    beat = driver(store.folder)
    facts = [name for name in store.study.facts if name in store.manifest.columns]
    tally = Tally(store.manifest, rows_of(store.trials([*facts, store.study.objectives[0]])))
    store.verify(quickly=True)
    progress = tally.summary(beat.get("slots", 1), beat.get("running", ()))
    logs = store.folder.name(LOGS) if store.folder.list(LOGS) else None
    return {**progress, "running": bool(beat), "damaged": sorted(store.damaged), "logs": logs}
