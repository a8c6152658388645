"""Which of a stored study's trials a resumed one keeps, and which it runs again: the damaged and the failed."""

import re
from collections import Counter
from dataclasses import dataclass

import pandas as pd

from recem.config.space import searched_point
from recem.errors import Notify
from recem.search.planning.plan import Plan, Row, search_basis
from recem.search.protocols import Workload
from recem.search.trials import TrialSpec
from recem.store.manifest import StudyManifest
from recem.store.store import Store


@dataclass(frozen=True)
class Stored:
    rows: list[Row]
    """Those that stand, in the order in which they finished."""
    again: list[TrialSpec]
    """Damaged trials, as they were. A trial that the plan comes to by itself is not among them."""


def mend(store: Store, workload: Workload, retry_failed: bool, notify: Notify) -> Stored:
    """A damaged file stays until its trial has run again, so a run that is cut short here loses nothing."""
    study = store.study
    trials = store.trials().sort_values("finished")
    _note_basis(study, trials)
    retried = trials["status"].eq("failed") & retry_failed
    for trial in trials["trial_id"][retried]:
        store.remove(trial)
    if len(trials) and retried.all():  # its finalists were chosen from nothing
        study.rounds = []
    rows = {row["trial_id"]: row for row in trials[~retried].to_dict("records")}
    plan = Plan(study, workload, [])
    again = []
    for trial, files in sorted(store.verify().items()):
        spec = _confirm_trial(plan, trial) or _search_trial(plan, rows.get(trial))
        if spec is None:
            store.set_aside(files)
        else:
            again.append(spec)
            rows.pop(trial, None)
        runs_again = spec is not None or (trial not in rows and not trial.startswith("carried-"))
        fate = "its trial runs again" if runs_again else "it is moved to damaged/"
        for file in files:
            notify(f"{store.folder.name(file)} is damaged; {fate}.")
    store.damaged.clear()
    if study.origin and study.origin.complete:
        carried = [row["phase"] for row in rows.values() if row["trial_id"].startswith("carried-")]
        study.origin.extra = Counter(carried + [spec.phase for spec in again if spec.trial_id.startswith("carried-")])
    return Stored(list(rows.values()), again)


def _note_basis(study: StudyManifest, trials: pd.DataFrame) -> None:
    """Earlier releases did not record it. The finalists were chosen from what had ended before any of them."""
    latest = study.rounds[-1] if study.rounds else None
    if latest is not None and latest.basis is None:
        first = trials.loc[trials["round"] == latest.number, "finished"].min()
        latest.basis = search_basis(trials[~(trials["finished"] > first)].to_dict("records"))


def _confirm_trial(plan: Plan, trial: str) -> TrialSpec | None:
    """Its id says all, so its row may be the damaged file."""
    if found := re.fullmatch(r"confirm(\d+)-(\d+)-s(\d+)", trial):
        number, index, seed = map(int, found.groups())
        for confirmation in plan.study.rounds:
            if confirmation.number == number and index < len(confirmation.configurations):
                return plan.trial_of_round(confirmation, index, seed)
    return None


def _search_trial(plan: Plan, row: Row | None) -> TrialSpec | None:
    """A pruned trial would now run to its end, and change the search."""
    if row is None or row["status"] == "pruned":
        return None
    label = row["label"] if pd.notna(row["label"]) else None
    configuration = plan.configure(searched_point(row, plan.study.ranges) | plan.study.compare.get(label or "", {}))
    if plan.config_id(configuration) != row["config_id"]:
        return None
    return TrialSpec(row["trial_id"], row["config_id"], row["phase"], configuration, int(row["seed"]), label)
