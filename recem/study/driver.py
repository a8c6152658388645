"""Runs a prepared study to its end."""

from contextlib import closing
from pathlib import Path
from typing import Any

from recem.errors import InputError
from recem.settings import Settings
from recem.space import spell
from recem.store.claim import Heartbeat, claimed
from recem.store.progress import Tally
from recem.store.store import Store
from recem.study.connection import connected, find_cluster
from recem.study.inheritance import kept_defaults
from recem.study.placement import Placement
from recem.study.plan import Plan
from recem.study.preparation import Prepared, fix_precision
from recem.study.suggestions import Suggestions
from recem.study.watcher import Watcher


def run_study(prepared: Prepared, watcher: Watcher) -> Store:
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
        else:
            _run(prepared, store, rows, tally, heartbeat, watcher)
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


def _run(
    prepared: Prepared, store: Store, rows: list[dict[str, Any]], tally: Tally, heartbeat: Heartbeat, watcher: Watcher
) -> None:
    request, study = prepared.request, store.study
    with connected(find_cluster(request.address, watcher.notify), study.name, request.dashboard_host) as dashboard:
        from recem.study.supplies import Supplies  # these import Ray, which `connected` had to configure first
        from recem.study.tuning import Session

        known = prepared.known_settings(study)
        placement, precision = _check_cluster(prepared, known, watcher)
        if dashboard:
            watcher.notify(f"Ray dashboard: {dashboard} (its token: run `ray get-auth-token`)")
        if study.defaults["train.precision"] == "auto":
            fix_precision(study, precision)
        supplies = Supplies(study.name, prepared.dataset, watcher, on_gpu=bool(placement.gpus))
        for settings in known:
            supplies.inputs(settings, final=False)
        if study.data.backbone not in (None, supplies.backbone):
            raise InputError(f"{store.folder.location} holds a different study: the backbone's weights have changed.")
        study.data.backbone = supplies.backbone
        store.save_study()
        with closing(Suggestions(store, rows)) as suggestions:
            plan = Plan(study, prepared.dataset.defaults, rows)
            session = Session(store, plan, tally, suggestions, supplies, placement, heartbeat, watcher)
            session.run()
        store.save_study()
        store.index()
        if tally.statuses["failed"] == tally.statuses.total() > 0:
            raise session.all_failed()


def _check_cluster(prepared: Prepared, known: list[Settings], watcher: Watcher) -> tuple[Placement, str]:
    from recem.study import nodes
    from recem.study.survey import survey

    finetunes, reachable = any(settings.backbone.finetune for settings in known), nodes.potential()
    placement = Placement.choose(prepared.request, reachable, finetunes)
    if not placement.slots(reachable):
        raise InputError(placement.shortfall(reachable))
    if placement.workers > 1 and not finetunes:
        watcher.notify("Workers divide the backbone's work. With frozen features, more than one brings no speed.")
    splits = prepared.dataset.splits.values() if finetunes else ()
    files = [
        file for split in splits if isinstance(split.inputs, list) for file in split.inputs if isinstance(file, Path)
    ]
    precision = survey(placement, files, watcher.notify)
    watcher.notify(f"Trials run {placement.slots(nodes.resources())} at a time, each on {placement}.")
    return placement, precision
