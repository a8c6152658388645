"""Runs a resolved study to its end."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager

from recem.errors import InputError
from recem.search.budget.controller import BudgetController
from recem.search.budget.timing import Pace
from recem.search.coordinator import Coordinator
from recem.search.journal import Journal
from recem.search.planning.plan import Plan
from recem.search.protocols import Executor, Watcher
from recem.search.resolved import ResolvedStudy
from recem.search.resume.inputs import forget_outputs
from recem.search.resume.repair import StoredTrials, repair
from recem.search.resume.warm_start import carry_over
from recem.search.sampler import Sampler
from recem.store.clock import Clock, seconds_spent
from recem.store.lock import Heartbeat, locked
from recem.store.manifest import Manifest
from recem.store.progress import Tally
from recem.store.rows import search_basis
from recem.store.scratch import forget_scratch
from recem.store.store import Store
from recem.user_code.fingerprint import CHANGES_ITSELF, UserCode, versions_text

OpenExecutor = Callable[[], AbstractContextManager[Executor]]


def run_study(resolved: ResolvedStudy, watcher: Watcher, open_executor: OpenExecutor) -> Store:
    """Run the trials that the store lacks. The executor is opened only if there are any."""
    workload, options, folder = resolved.workload, resolved.options, resolved.folder
    workload.check(resolved.known(resolved.start().manifest))  # refuse before anything is written
    with locked(folder) as heartbeat:
        start = resolved.start(watcher.notify)  # again, since another driver may have extended it until now
        manifest = start.manifest
        if not start.resumes and folder.list("trials"):
            raise InputError(f"{folder.location} holds trials but no study.json. Choose another --out.")
        if start.new_columns and (as_stored := resolved.find_store()):
            as_stored.widen("trials", start.new_columns)
        store = Store(folder, manifest)
        if start.resumes:
            store.save_subjects(workload.subjects)
        # Unless it is allowed, a change to the code gets this far only if no trial has succeeded yet.
        is_code_mended = start.code_changed and not options.allow_code_change
        retry_failed = (options.retry_failed or is_code_mended) and not store.study.cannot_grow
        stored = repair(store, workload, retry_failed, watcher.notify)
        progress = Tally(manifest, stored.rows).summary(slots=1)
        if start.resumes:
            watcher.notify(f"Resuming {folder.location}: {progress['done']} of {progress['total']} trials are done.")
            for note in workload.notes_on_resuming(store.study):
                watcher.notify(note)
        if progress["phase"] == "finished" and _is_settled(manifest, stored):
            if not store.study.cannot_grow:  # or the release that can extend it could no longer open it
                store.save_study()
            return store
        _check_can_grow(store)
        if not stored.rows or start.code_changed:  # nothing says that unfinished trials read what the next will
            forget_scratch(folder)
        clock = _clock(store, resolved, heartbeat)
        known = resolved.known(manifest)
        with open_executor() as executor:
            manifest.study = workload.settle(store.study, known, executor.prepare(workload.check(known)))
            store.save_study()
            store.save_subjects(workload.subjects)
            carried = store.history.carried
            own_rows = [row for row in stored.rows if row.trial_id not in carried]
            pace = Pace(clock, own_rows, workload.final_cost(store.study)) if clock else None
            if (origin := store.history.origin) and not origin.complete:
                carry_over(store, origin, options, workload, watcher.notify)
                stored = repair(store, workload, False, watcher.notify)
            with closing(Journal(store, stored.rows)) as journal, _noting_own_changes(store, workload.code, heartbeat):
                plan = Plan(manifest, workload, stored.rows, stored.again)
                coordinator = Coordinator(
                    store=store,
                    plan=plan,
                    tally=Tally(manifest, stored.rows),
                    sampler=Sampler(store.study, stored.rows),
                    journal=journal,
                    controller=BudgetController(store, plan, pace, watcher.notify),
                    heartbeat=heartbeat,
                    watcher=watcher,
                    allow_change=options.allow_code_change,
                )
                coordinator.recall(stored.rows)
                executor.run(coordinator, workload)
            coordinator.finish()
    return store


def _check_can_grow(store: Store) -> None:
    """Refuse new trials that could not be like the stored ones. Note their versions if their rows cannot."""
    study = store.study
    if study.cannot_grow:
        raise InputError(
            f"{store.folder.location} can take no more trials. {study.cannot_grow} Its report and its models still "
            f"open. Choose another --out, or go on with recem {study.versions['recem']}, which began it."
        )
    if "versions" not in store.manifest.columns:
        now = versions_text(study.versions.keys() - {"recem"})
        store.manifest.record(resumed_with=list(dict.fromkeys([*store.history.resumed_with, now])))


def _clock(store: Store, resolved: ResolvedStudy, heartbeat: Heartbeat) -> Clock | None:
    """Start the clock of a time budget, which is saved at each heartbeat. Return None without such a budget."""
    budget = store.study.budget
    if budget is None or not budget.seconds:
        return None
    clock = Clock(store.folder, seconds_spent(store), resolved.options.started)
    heartbeat.also = clock.save
    return clock


def _is_settled(manifest: Manifest, stored: StoredTrials) -> bool:
    """Tell whether a study that has all its trials has nothing to copy, repair or choose again."""
    is_copied = manifest.history.origin is None or manifest.history.origin.complete
    is_chosen = manifest.open_round is None or manifest.open_round.basis == search_basis(stored.rows)
    return is_copied and is_chosen and not stored.again


@contextmanager
def _noting_own_changes(store: Store, code: UserCode, heartbeat: Heartbeat) -> Iterator[None]:
    """Record what trials change, such as the user's logs, caches and files, so that no run takes it for an edit."""
    try:
        yield
    finally:
        changed = code.changed_since_recorded()
        store.manifest.record(code={**(store.history.code or {}), **dict.fromkeys(changed, CHANGES_ITSELF)})
        if (forget_outputs(store.manifest, code.recorded_at) or changed) and not heartbeat.usurped:
            store.save_study()
