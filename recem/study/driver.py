"""Runs a prepared study to its end."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from typing import Any

from recem.errors import InputError
from recem.space import spell
from recem.store.claim import claimed
from recem.store.progress import Tally
from recem.store.store import Store
from recem.study.connection import connected, find_cluster
from recem.study.coordinator import Coordinator, Executor
from recem.study.inheritance import kept_defaults
from recem.study.local import LocalExecutor
from recem.study.plan import Plan
from recem.study.preparation import Prepared, fix_precision
from recem.study.suggestions import Suggestions
from recem.study.watcher import Watcher


def run_study(prepared: Prepared, watcher: Watcher, executor: Executor | None = None) -> Store:
    """By default on the executor that the request's address names."""
    prepared.known_settings(prepared.study()[0])  # refuse before anything is written
    with claimed(prepared.folder) as heartbeat:
        study, resumed = prepared.study()  # again, since another driver may have extended it until now
        if not resumed and prepared.folder.list("trials"):
            raise InputError(f"{prepared.folder.location} holds trials but no study.json. Choose another --out.")
        store = Store(prepared.folder, study)
        rows = _stored_rows(store, prepared.request.retry_failed, watcher)
        for confirmation in study.rounds:
            if confirmation is not study.open_round:
                confirmation.closed_with = sum(row["round"] == confirmation.number for row in rows)
        tally = Tally(study)
        for row in rows:
            tally.add(row)
        summary = tally.summary(1)
        if resumed:
            watcher.notify(f"Resuming {prepared.folder.location}: {len(rows)} of {summary['total']} trials are done.")
            if kept := kept_defaults(study, prepared.dataset.defaults):
                values = ", ".join(f"{name}={spell(value)}" for name, value in kept.items())
                watcher.notify(f"It keeps the defaults that it began with: {values}. A new --out gets today's.")
        if summary["phase"] == "finished":
            store.save_study()
            return store
        with nullcontext(executor) if executor else _open_executor(prepared, watcher) as opened:
            _settle(store, prepared, opened)
            plan = Plan(study, prepared.dataset.defaults, rows)
            with closing(Suggestions(store, rows)) as suggestions:
                coordinator = Coordinator(store, plan, tally, suggestions, heartbeat, watcher)
                opened.run(coordinator)
            coordinator.finish()
    return store


def _stored_rows(store: Store, retry_failed: bool, watcher: Watcher) -> list[dict[str, Any]]:
    trials = store.trials()
    for file in sorted(store.damaged):
        watcher.notify(f"{file} is damaged; its trial runs again.")
    store.damaged.clear()
    again = trials["status"].eq("failed") & retry_failed
    for trial in trials["trial_id"][again]:
        store.remove(trial)
    return trials[~again].sort_values("finished").to_dict("records")


@contextmanager
def _open_executor(prepared: Prepared, watcher: Watcher) -> Iterator[Executor]:
    request = prepared.request
    if request.in_process:
        yield LocalExecutor(prepared, watcher)
        return
    address = find_cluster(request.address, watcher.notify)
    with connected(address, prepared.asked.name, request.dashboard_host) as dashboard:
        from recem.study.tuning import RayExecutor  # it imports Ray, which `connected` had to configure first

        if dashboard:
            watcher.notify(f"Ray dashboard: {dashboard} (its token: run `ray get-auth-token`)")
        yield RayExecutor(prepared, watcher)


def _settle(store: Store, prepared: Prepared, executor: Executor) -> None:
    """Fix what only the executor can tell, the precision and the backbone's weights, and save the study."""
    study = store.study
    known = prepared.known_settings(study)
    precision = executor.check(known)
    if study.defaults["train.precision"] == "auto":
        fix_precision(study, precision)
    backbone = executor.load(known)
    if study.data.backbone not in (None, backbone):
        raise InputError(f"{store.folder.location} holds a different study: the backbone's weights have changed.")
    study.data.backbone = backbone
    store.save_study()
