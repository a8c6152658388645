"""Which of a stored study's trials a resumed one keeps, and which it runs again: the damaged and the failed."""

from collections import Counter
from dataclasses import dataclass

from recem.config.space import searched_point
from recem.errors import Notify
from recem.search.planning.plan import Plan
from recem.search.protocols import Workload
from recem.search.trials import TrialSpec
from recem.store.manifest import Manifest
from recem.store.migrations import add_missing_basis
from recem.store.rows import TrialId, TrialRow, rows_of
from recem.store.store import Store


@dataclass(frozen=True)
class StoredTrials:
    rows: list[TrialRow]
    """The trials that stand, in the order in which they finished."""
    again: list[TrialSpec]
    """Damaged trials, as they were. A trial that the plan comes to by itself is not among them."""


def repair(store: Store, workload: Workload, retry_failed: bool, notify: Notify) -> StoredTrials:
    """Sort the stored trials into those that stand and those that run again.

    A damaged file stays until its trial has run again, so a run that is cut short here loses nothing.
    """
    manifest = store.manifest
    trials = store.trials().sort_values("finished")
    add_missing_basis(manifest, trials)
    retried = trials["status"].eq("failed") & retry_failed
    for trial in trials["trial_id"][retried]:
        store.remove(trial)
    if len(trials) and retried.all():  # its finalists were chosen from nothing
        manifest.record(rounds=[])
    rows = {row.trial_id: row for row in rows_of(trials[~retried])}
    plan = Plan(manifest, workload)
    again = []
    for name, files in sorted(store.verify().items()):
        trial = TrialId(name)
        spec = _confirm_trial(plan, trial) or _search_trial(plan, rows.get(trial))
        if spec is None:
            store.set_aside(files)
        else:
            again.append(spec)
            rows.pop(trial, None)
        runs_again = spec is not None or (trial not in rows and trial.kind != "carried")
        fate = "its trial runs again" if runs_again else "it is moved to damaged/"
        for file in files:
            notify(f"{store.folder.name(file)} is damaged; {fate}.")
    store.damaged.clear()
    _recount(manifest, [*rows.values(), *again])
    return StoredTrials(list(rows.values()), again)


def _recount(manifest: Manifest, trials: list[TrialRow | TrialSpec]) -> None:
    """Record how many trials the closed rounds have, and how many were carried over beside the design."""
    by_round = Counter(trial.trial_id.round for trial in trials)
    for closed in manifest.closed_rounds:
        manifest.record_round(closed.replace(closed_with=by_round[closed.number]))
    if (origin := manifest.history.origin) and origin.complete:
        extra = Counter(trial.phase for trial in trials if trial.trial_id.kind == "carried")
        manifest.record(origin=origin.replace(extra=extra))


def _confirm_trial(plan: Plan, trial: TrialId) -> TrialSpec | None:
    """Make a confirm trial from its id alone, since its row may be the damaged file."""
    for confirmation in plan.manifest.history.rounds:
        if confirmation.number == trial.round and trial.number < len(confirmation.configurations):
            return plan.trial_of_round(confirmation, trial.number, trial.replicate)
    return None


def _search_trial(plan: Plan, row: TrialRow | None) -> TrialSpec | None:
    """Make a search trial from its row. A pruned one would now run to its end, and change the search."""
    if row is None or row.status == "pruned":
        return None
    point = searched_point(row.values, plan.study.ranges_of(row.label)) | plan.study.compare.get(row.label or "", {})
    configuration = plan.configure(point)
    if plan.config_id(configuration) != row.config_id:
        return None
    return TrialSpec(row.trial_id, row.config_id, row.phase, configuration, row.seed, row.label)
