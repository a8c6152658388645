"""Hands out a study's trials and records their results. It knows nothing of what they train, or where."""

import time
from dataclasses import dataclass
from typing import Any

import pandas as pd

from recem.errors import InputError, StudyFailed, unknown
from recem.records import Progress, RunningTrial
from recem.search.budget.controller import BudgetController
from recem.search.journal import Journal
from recem.search.planning.choices import Choices
from recem.search.planning.plan import Plan
from recem.search.planning.pruning import Curves
from recem.search.protocols import Watcher
from recem.search.resume.inputs import record_inputs
from recem.search.sampler import Sampler
from recem.search.trials import TrialResult, TrialSpec
from recem.store.lock import Heartbeat
from recem.store.progress import Tally
from recem.store.rows import TrialRow
from recem.store.store import Store

MOST_COLUMNS = 500
_HOPELESS_AFTER = 4
_INDEX_EVERY = 500


@dataclass
class Coordinator:
    store: Store
    plan: Plan
    tally: Tally
    sampler: Sampler
    journal: Journal
    controller: BudgetController
    heartbeat: Heartbeat
    watcher: Watcher
    allow_change: bool = False
    """Whether the study goes on after a change to what the function reads."""
    width: int | None = None
    """How many trials at once the plan makes room for, if the executor's slots come and go. Results depend on it."""

    def __post_init__(self) -> None:
        self._curves = Curves(self.store.study, self.plan.workload)
        self._choices = Choices(self.store, self.plan, self.sampler, self._curves, self.watcher.notify)
        self._requirements = self.store.study.requirements
        self._has_ended = False
        self._shown_notes: set[str] = set()
        self._stored_trials = 0  # in this run, like the next two
        self._from_cache = 0
        self._configurations: set[str] = set()

    def recall(self, rows: list[TrialRow]) -> None:
        """Learn from the stored trials what their rows alone do not say."""
        if self._reads_epochs:
            epochs = self.store.details("epochs", [row.trial_id for row in rows])
            by_trial = dict(list(epochs.groupby("trial_id")))
            for row in rows:
                self._add_epochs(row, by_trial.get(row.trial_id, epochs.iloc[:0]))
        if any(self._choices.shows_seedless(row.trial_id) for row in rows):
            self.controller.note_seedless()

    @property
    def _reads_epochs(self) -> bool:
        return self.store.study.prunes or self.controller.step_limit is not None

    def _add_epochs(self, row: TrialRow, epochs: pd.DataFrame) -> None:
        self._curves.add(row, epochs)
        if self.controller.step_limit:
            self.controller.step_limit.add(row, max(len(epochs), row.epochs_run))

    @property
    def exhausted(self) -> bool:
        """Whether every trial has been handed out. Some may still be running."""
        return self._has_ended if self.controller.follows_costs else self.plan.phase is None

    @property
    def slots(self) -> int:
        """How many trials the executor can run at once. It keeps this up to date."""
        return self.heartbeat.slots

    @slots.setter
    def slots(self, count: int) -> None:
        self.heartbeat.slots = count

    def ask(self) -> TrialSpec | None:
        """Return the next trial, or None if there is none or it depends on trials still running."""
        self.plan.make_room_for(self.width or self.slots)
        before = self.store.history
        if self._has_ended or not self.controller.adjust(self.slots):
            return None
        spec = self.plan.next(self._choices)
        if self.store.history != before:  # new counts, a suggestion or a round are stored before a trial rests on them
            self.store.save_study()
        may_grow = self.controller.follows_costs and bool(self.plan.running)
        self._has_ended = spec is None and self.plan.phase is None and not may_grow
        return spec

    def tell(self, result: TrialResult) -> None:
        """Store an ended trial. Raises ``StudyFailed`` or ``InputError`` if the study must not go on."""
        outcome = result.outcome
        if self.heartbeat.usurped:
            raise StudyFailed(f"Another driver has taken over {self.store.folder.location}.")
        if outcome.misused and not self.tally.statuses["complete"]:
            raise InputError(str(outcome.error))
        if outcome.refusal:
            raise InputError(outcome.refusal)
        if record_inputs(self.store.manifest, outcome.reads, self.allow_change):
            self.store.save_study()
        for note in outcome.notes:
            if note not in self._shown_notes:
                self._shown_notes.add(note)
                self.watcher.notify(note)
        self._check_width(result)
        self._check_required(result)
        columns = _columns(result)
        self.store.add(columns, outcome)
        row = TrialRow.of(columns)
        self.publish([trial for trial in self.heartbeat.running if trial["trial_id"] != row.trial_id])
        self.plan.record(row)
        self.tally.add(row)
        self.sampler.tell(row)
        self.journal.add(row)
        if self._reads_epochs:
            parts = [pd.DataFrame(part) for part in outcome.tables.get("epochs", ())]
            self._add_epochs(row, pd.concat(parts, ignore_index=True) if parts else pd.DataFrame())
        if self._choices.shows_seedless(row.trial_id):
            self.controller.note_seedless()
            self.store.save_study()
        if self.controller.pace:
            self.controller.pace.add(row)
        if self.controller.follows_costs and not self.plan.running and self.plan.phase is None:
            self.controller.adjust(self.slots)  # the last trial may have left room for another
            self.store.save_study()
            self._has_ended = self.plan.phase is None
        self._stored_trials += 1
        self._configurations.add(result.spec.config_id)
        self._from_cache += row.used_cache
        if self._stored_trials % _INDEX_EVERY == 0:
            self.store.index()
        self.watcher.progress(self.progress())
        # One configuration alone may just be a bad one.
        if self._stored_trials >= _HOPELESS_AFTER and len(self._configurations) > 1:
            self._stop_if_all_failed()

    def progress(self) -> Progress:
        return self.tally.summary(self.slots, self.heartbeat.running)

    def publish(self, running: list[RunningTrial]) -> None:
        """Publish what the running trials are doing, for the terminal and for ``recem status``."""
        self.heartbeat.running = running

    def finish(self) -> None:
        self.store.save_study()
        self.store.index()
        if self._from_cache:
            self.watcher.notify(
                f"{self._from_cache} of {self._stored_trials} trials took a trained stage from the cache."
            )
        self._stop_if_all_failed()

    def _check_width(self, result: TrialResult) -> None:
        for table, names in (("trials", result.outcome.metrics), ("epochs", result.outcome.epoch_columns)):
            known = set(self.store.schemas[table].names)
            if len(known.union(names)) > max(MOST_COLUMNS, len(known)):
                raise InputError(
                    f"With trial {result.spec.trial_id}, the {table} table would pass its limit of {MOST_COLUMNS} "
                    "columns. Give a metric the same name in every trial and epoch."
                )

    def _check_required(self, result: TrialResult) -> None:
        """Refuse a requirement on an unknown metric. A function's metrics are known only once it has run."""
        metrics = result.outcome.metrics
        for requirement in self._requirements if result.outcome.status == "complete" else []:
            if requirement.metric not in metrics and requirement.metric not in self.store.manifest.columns:
                raise unknown("metric in a requirement", requirement.metric, metrics)

    def _stop_if_all_failed(self) -> None:
        failed = self.tally.statuses["failed"]
        if failed and failed == self.tally.statuses.total():
            ((error, _),) = self.tally.failures.most_common(1)
            raise StudyFailed(
                f"The first {failed} trials all failed: {error}\nOnce that is mended, add --retry-failed."
            )


def _columns(result: TrialResult) -> dict[str, Any]:
    outcome = result.outcome
    return {
        **result.spec.row(),
        "seconds": 0.0,  # a trial whose worker was lost has no facts
        **outcome.facts,
        **outcome.metrics,
        "status": outcome.status,
        "error": outcome.error,
        "attempts": result.attempts,
        "finished": time.time(),
    }
