"""Runs a resolved study to its end."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager

from recem.errors import InputError
from recem.search.budget.controller import Steering
from recem.search.budget.timing import Pace
from recem.search.coordinator import Coordinator
from recem.search.journal import Journal
from recem.search.planning.plan import Plan, search_basis
from recem.search.protocols import Executor, Watcher
from recem.search.resolved import ResolvedStudy
from recem.search.resume.inputs import forget_outputs
from recem.search.resume.repair import Stored, mend
from recem.search.resume.warm_start import carry_over
from recem.search.sampler import Sampler
from recem.store.clock import Clock, seconds_spent
from recem.store.lock import Heartbeat, locked
from recem.store.manifest import StudyManifest
from recem.store.progress import Tally
from recem.store.store import Store
from recem.user_code.fingerprint import CHANGES_ITSELF, UserCode, versions_text

OpenExecutor = Callable[[], AbstractContextManager[Executor]]


def run_study(resolved: ResolvedStudy, watcher: Watcher, open_executor: OpenExecutor) -> Store:
    """The executor is opened only if there is a trial to run."""
    workload = resolved.workload
    workload.check(resolved.known(resolved.start().study))  # refuse before anything is written
    with locked(resolved.folder) as heartbeat:
        start = resolved.start(watcher.notify)  # again, since another driver may have extended it until now
        study = start.study
        if not start.resumes and resolved.folder.list("trials"):
            raise InputError(f"{resolved.folder.location} holds trials but no study.json. Choose another --out.")
        store = Store(resolved.folder, study)
        if start.resumes:
            store.save_subjects(workload.subjects)
        mended = start.code_changed and not resolved.options.allow_code_change  # so no trial has succeeded yet
        stored = mend(store, workload, resolved.options.retry_failed or mended, watcher.notify)
        rows = stored.rows
        tally = _tally(store, stored)
        progress = tally.summary(slots=1)
        if start.resumes:
            watcher.notify(f"Resuming {resolved.folder.location}: {len(rows)} of {progress['total']} trials are done.")
            for note in workload.notes_on_resuming(study):
                watcher.notify(note)
        if progress["phase"] == "finished" and _is_settled(study, stored):
            store.save_study()
            return store
        if "versions" not in study.columns:
            now = versions_text(study.versions.keys() - {"recem"})
            study.resumed_with = list(dict.fromkeys([*study.resumed_with, now]))
        clock = _clock(store, resolved, heartbeat)
        known = resolved.known(study)
        with open_executor() as executor:
            workload.settle(study, known, executor.prepare(workload.check(known)))
            store.save_study()
            store.save_subjects(workload.subjects)
            own = [row for row in rows if not study.origin or row["trial_id"] not in study.origin.kept]
            pace = Pace(clock, own, workload.final_cost(study)) if clock else None
            if study.origin and not study.origin.complete:
                source = Store.open(resolved.options.source or study.origin.location)
                carry_over(store, source, workload, resolved.options.allow_code_change, watcher.notify)
                stored = mend(store, workload, False, watcher.notify)
                rows = stored.rows
                tally = _tally(store, stored)
            with closing(Journal(store, rows)) as journal, _noting_own_changes(store, workload.code, heartbeat):
                plan = Plan(study, workload, rows, stored.again)
                steering = Steering(store, plan, pace, watcher.notify)
                sampler = Sampler(study, rows)
                allow_change = resolved.options.allow_code_change
                coordinator = Coordinator(
                    store, plan, tally, sampler, journal, steering, heartbeat, watcher, allow_change
                )
                executor.run(coordinator, workload)
            coordinator.finish()
    return store


def _clock(store: Store, resolved: ResolvedStudy, heartbeat: Heartbeat) -> Clock | None:
    """Only a time budget needs one."""
    budget = store.study.budget
    if budget is None or not budget.seconds:
        return None
    clock = Clock(store.folder, seconds_spent(store), resolved.options.started)
    heartbeat.also = clock.save
    return clock


def _is_settled(study: StudyManifest, stored: Stored) -> bool:
    """Whether a study that has all its trials has nothing to copy, mend or choose again."""
    is_copied = study.origin is None or study.origin.complete
    is_chosen = study.open_round is None or study.open_round.basis == search_basis(stored.rows)
    return is_copied and is_chosen and not stored.again


def _tally(store: Store, stored: Stored) -> Tally:
    study = store.study
    rounds = [row["round"] for row in stored.rows] + [spec.round for spec in stored.again]
    for confirmation in study.rounds:
        if confirmation is not study.open_round:
            confirmation.closed_with = rounds.count(confirmation.number)
    tally = Tally(study)
    for row in stored.rows:
        tally.add(row)
    return tally


@contextmanager
def _noting_own_changes(store: Store, code: UserCode, heartbeat: Heartbeat) -> Iterator[None]:
    """Trials fill the user's logs and caches, and write files. The next run must not take that for an edit."""
    try:
        yield
    finally:
        changed = code.changed_since_recorded()
        store.study.code = (store.study.code or {}) | dict.fromkeys(changed, CHANGES_ITSELF)
        if (forget_outputs(store.study, code.recorded_at) or changed) and not heartbeat.usurped:
            store.save_study()
