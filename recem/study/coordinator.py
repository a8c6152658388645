"""Hands out a study's trials and records their results. It knows nothing of where they run."""

import time
from dataclasses import dataclass
from typing import Any, Protocol

from recem.errors import StudyFailed
from recem.records import Outcome
from recem.settings import Settings
from recem.store.claim import Heartbeat
from recem.store.progress import Tally
from recem.store.store import Store
from recem.study.plan import Job, Plan
from recem.study.suggestions import Suggestions
from recem.study.watcher import Watcher

_HOPELESS_AFTER = 4
_INDEX_EVERY = 500


@dataclass(frozen=True)
class TrialResult:
    job: Job
    outcome: Outcome
    attempts: int = 1


@dataclass
class Coordinator:
    store: Store
    plan: Plan
    tally: Tally
    suggestions: Suggestions
    heartbeat: Heartbeat
    watcher: Watcher

    def __post_init__(self) -> None:
        self._told = 0

    @property
    def exhausted(self) -> bool:
        """Whether every trial has been handed out. Some may still be running."""
        return self.plan.exhausted

    @property
    def slots(self) -> int:
        """How many trials the executor can run at once. It keeps this up to date."""
        return self.heartbeat.slots

    @slots.setter
    def slots(self, count: int) -> None:
        self.heartbeat.slots = count

    def ask(self) -> Job | None:
        """The next trial, or None if there is none or it depends on trials still running."""
        return self.plan.next(self.suggestions.ask, self.store.save_study, self.slots)

    def may_prune(self, job: Job) -> bool:
        return job.phase == "optimize" and self.store.study.prune

    def tell(self, result: TrialResult) -> None:
        """Store an ended trial. Raises ``StudyFailed`` if the study must not go on."""
        if self.heartbeat.usurped:
            raise StudyFailed(f"Another driver has taken over {self.store.folder.location}.")
        row = _row(result)
        self.store.add(row, result.outcome)
        self.plan.record(row)
        self.tally.add(row)
        self.suggestions.tell(row)
        self._told += 1
        if self._told % _INDEX_EVERY == 0:
            self.store.index()
        self.watcher.progress(self.progress())
        if self._told >= _HOPELESS_AFTER:
            self._stop_if_all_failed()

    def progress(self) -> dict[str, Any]:
        return self.tally.summary(self.slots)

    def finish(self) -> None:
        self.store.save_study()
        self.store.index()
        self._stop_if_all_failed()

    def _stop_if_all_failed(self) -> None:
        failed = self.tally.statuses["failed"]
        if failed and failed == self.tally.statuses.total():
            ((error, _),) = self.tally.failures.most_common(1)
            raise StudyFailed(
                f"The first {failed} trials all failed: {error}\nOnce that is mended, add --retry-failed."
            )


def _row(result: TrialResult) -> dict[str, Any]:
    outcome = result.outcome
    return {
        **result.job.row(),
        "seconds": 0.0,  # a trial whose worker was lost has no facts
        **outcome.facts,
        **outcome.metrics,
        "status": outcome.status,
        "error": outcome.error,
        "attempts": result.attempts,
        "finished": time.time(),
    }


class Executor(Protocol):
    """Runs a coordinator's trials somewhere. Its methods are called once each, in this order.

    ``known`` are the settings of the defaults, and of every trial that no search result decides.
    """

    def check(self, known: list[Settings]) -> str:
        """Refuse what cannot run here, and return the precision that is fast here."""

    def load(self, known: list[Settings]) -> dict[str, str] | None:
        """Prepare the trials' inputs, and return the name and weights hash of the defaults' backbone, if any."""

    def run(self, coordinator: Coordinator) -> None:
        """Ask for trials and tell their results, until the coordinator is exhausted."""
