"""``--from``: a new study starts with those of another's trials that it could have run itself."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from recem.config.metrics import counted_as
from recem.config.options import RunOptions
from recem.config.space import Point, holds, searched_point, spell
from recem.errors import InputError, Notify, some
from recem.files.credentials import without_credentials
from recem.files.folder import Folder
from recem.records import Outcome
from recem.search.planning.plan import Plan, Row
from recem.search.protocols import Workload
from recem.search.trials import Configuration
from recem.store.manifest import Origin, StudyManifest
from recem.store.redaction import Redaction
from recem.store.schemas import CONCEPT_FACTS, TRIAL_FACTS
from recem.store.store import Store
from recem.user_code.fingerprint import edited

_DETAILS = ("epochs", "curves")
"""The tables in which a search trial has rows."""


def note_source(
    study: StudyManifest,
    options: RunOptions,
    folder: Folder,
    is_new: bool,
    changed_inputs: Callable[[StudyManifest], list[str]],
) -> None:
    assert options.source is not None
    if study.origin and study.origin.complete:
        return
    if not is_new and study.origin is None:
        raise InputError(f"--from starts a new study, and {folder.location} already holds one. Choose another --out.")
    if study.tune_each or not study.space:
        raise InputError("--from needs a study that searches. A comparison trains on fresh seeds.")
    old = Store.open(options.source).study
    study.origin = Origin(location=without_credentials(options.source))
    changed = changed_inputs(old)
    if changed and not options.allow_code_change:
        raise InputError(
            f"What your function reads has changed since the trials in {study.origin.location} ran: "
            f"{some(changed, 6)}. Leave out --from or, if the change cannot affect any result, add --allow-code-change."
        )
    study.reads = {label: reading for label, reading in old.reads.items() if label not in changed}
    study.working_folder = old.working_folder


def carry_over(store: Store, source: Store, workload: Workload, allow_code_change: bool, notify: Notify) -> None:
    """Copy the trials that fit. The source is only read, and a copy that was cut short is simply made again."""
    study = store.study
    origin = study.origin
    assert origin is not None
    plan = Plan(study, workload, [])
    judge = _Judge(source.study, plan, allow_code_change)
    left: Counter[str] = Counter()
    kept = []
    for row in source.trials().to_dict("records"):
        outcome = judge(row)
        if isinstance(outcome, str):
            left[outcome] += 1
        else:
            kept.append(_Kept(row, outcome, plan.config_id(outcome)))
    places = _places(kept, plan, source.study)
    details = {table: _by_trial(source, table, kept) for table in _DETAILS if table in store.schemas}
    origin.kept = []
    for number, trial in enumerate(kept):
        origin.kept.append(places.get(trial.row["trial_id"], f"carried-{number:05d}"))
        _copy(trial, origin.kept[-1], source.study, details, store)
    origin.extra = Counter(trial.row["phase"] for trial in kept if trial.row["trial_id"] not in places)
    origin.left = dict(left.most_common())
    origin.assumed = judge.assumed if kept else {}
    origin.complete = True
    store.save_study()
    notify(origin.sentence())


@dataclass(frozen=True)
class _Kept:
    row: Row
    configuration: Configuration
    config_id: str


class _Judge:
    """Gives an old trial's configuration in the new study, or the reason why it has none."""

    def __init__(self, old: StudyManifest, plan: Plan, allow_code_change: bool) -> None:
        self.old = old
        self.plan = plan
        self.new = plan.study
        self.ranges = self.new.ranges
        self.allow_code_change = allow_code_change
        self._redactions = Redaction(old), Redaction(self.new)
        self.assumed: Point = {}
        if old.workload == "function":
            self.assumed = {name: value for name, value in self.new.defaults.items() if name not in old.defaults}
        self.mismatch = self._mismatch()

    def _mismatch(self) -> str | None:
        old, new = self.old, self.new
        if old.workload != new.workload:
            return "trained another kind of model"
        if old.data and new.data and old.data.fingerprint != new.data.fingerprint:
            return "ran on other data"
        if old.data and new.data and _weights_differ(old.data.weights, new.data.weights):
            return "used another backbone"
        changed = edited(old.code or {}, self.plan.workload.code.hashes)
        if changed and not self.allow_code_change:
            return f"ran other code ({some(changed)}; see --allow-code-change)"
        if old.code is None and self.plan.workload.code.roots and not self.allow_code_change:
            return "ran code that was not recorded (see --allow-code-change)"
        return None

    def __call__(self, row: Row) -> Configuration | str:
        if self.mismatch:
            return self.mismatch
        if row["phase"] == "confirm":
            return "were confirm trials, which see the test data"
        if row["status"] in ("failed", "pruned"):
            return "failed" if row["status"] == "failed" else "were pruned"
        if pd.notna(row.get("code")) and row["code"] != self.old.code_id and not self.allow_code_change:
            return "ran an earlier version of the code"
        for name in self.new.objectives if row["status"] == "complete" else []:
            if name not in row or pd.isna(counted_as(self.new.metric(name), row[name])):
                return f"lack {name}"
        return self._configuration(row)

    def _configuration(self, row: Row) -> Configuration | str:
        listed = self.old.compare.get(row["label"], {}) if pd.notna(row["label"]) else {}
        then = self.assumed | self.old.values(searched_point(row, self.old.ranges) | listed)
        then |= {name: row[name] for name in then if pd.notna(row.get(name))}  # a model's own defaults, for one
        point = {name: then[name] for name, span in self.ranges.items() if name in then and holds(span, then[name])}
        configuration = self.plan.configure(searched_point(point, self.ranges))
        idle = self.plan.workload.idle_settings()
        differences = []
        for name, value in configuration.active.items():
            if name in self.ranges and name not in point:
                return f"have {name} outside its range"
            if name not in then or then[name] == value or name.startswith(idle):
                continue
            before, now = self._redactions[0].of(then[name], name), self._redactions[1].of(value, name)
            if then[name] != now:  # a packed copy has no secrets, so its trials may have had any
                differences.append(f"{name}={spell(before)}, not {spell(now)}")
        if differences:
            return f"have {some(differences, 8, '; ')}"
        if self.new.workload == "function" and (dropped := then.keys() - self.new.defaults.keys()):
            return f"have a setting that this study lacks ({some(sorted(dropped))})"
        return configuration


def _known(study: StudyManifest) -> Point:
    return study.old_behaviour | study.defaults


def _weights_differ(first: Mapping[str, str], second: Mapping[str, str]) -> bool:
    """Both are hashes by a backbone's name."""
    shared = first.keys() & second.keys()
    return bool(first and second) and (not shared or any(first[name] != second[name] for name in shared))


def _places(kept: list[_Kept], plan: Plan, old: StudyManifest) -> dict[str, str]:
    """The new ids of the old explore trials that stand in for this study's own, by their old ids.

    An old point takes the place of the same point, or else of one in the region that the old study covered. So only
    the rest of the space is explored anew, and the whole is covered evenly.
    """
    study = plan.study
    if study.budget and study.budget.seconds:  # its design has no size yet
        return {}
    slots = defaultdict(list)
    for spec in plan.explore:
        slots[spec.trial_id.rpartition("-")[0]].append(spec)
    old_points = defaultdict(list)
    for trial in kept:
        if trial.row["phase"] == "explore":
            old_points[trial.row["trial_id"].rpartition("-s")[0] or trial.row["trial_id"]].append(trial)
    pairs = {
        name: name
        for name, specs in slots.items()
        if name in old_points and old_points[name][0].config_id == specs[0].config_id
    }
    free = [
        name for name, specs in slots.items() if name not in pairs and _is_covered(specs[0].configuration, study, old)
    ]
    pairs |= dict(zip(free, [name for name in old_points if name not in pairs], strict=False))
    return {
        trial.row["trial_id"]: spec.trial_id
        for slot, name in pairs.items()
        for spec, trial in zip(slots[slot], old_points[name], strict=False)
    }


def _is_covered(configuration: Configuration, study: StudyManifest, old: StudyManifest) -> bool:
    ranges = old.ranges
    values = {name: value for name, value in configuration.active.items() if name in study.space}
    return all(
        holds(ranges[name], value) if name in ranges else _known(old).get(name) == value
        for name, value in values.items()
    )


def _by_trial(source: Store, table: str, kept: list[_Kept]) -> dict[Any, pd.DataFrame]:
    if table not in source.schemas:
        return {}
    return dict(list(source.details(table, [trial.row["trial_id"] for trial in kept]).groupby("trial_id")))


def _copy(trial: _Kept, trial_id: str, old: StudyManifest, details: Mapping[str, dict], store: Store) -> None:
    row = {name: value for name, value in trial.row.items() if name not in old.defaults and pd.notna(value)}
    facts = TRIAL_FACTS | (CONCEPT_FACTS if old.workload == "concept" else {})
    outcome = Outcome(metrics={name: value for name, value in row.items() if name not in facts})
    for table, by_trial in details.items():
        if (rows := by_trial.get(trial.row["trial_id"])) is not None:
            rows = rows.drop(columns="trial_id").dropna(axis=1, how="all")
            outcome.add(table, len(rows), **{str(name): column.tolist() for name, column in rows.items()})
    own = {"trial_id": trial_id, "config_id": trial.config_id, "label": None}
    store.add(row | trial.configuration.active | own, outcome)
