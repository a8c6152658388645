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
from recem.search.planning.plan import Plan
from recem.search.protocols import Workload
from recem.search.trials import Configuration
from recem.store.declaration import Declaration
from recem.store.history import History, Origin
from recem.store.manifest import Manifest
from recem.store.redaction import Redaction
from recem.store.rows import TrialId, TrialRow, rows_of
from recem.store.store import Store


def note_source(
    manifest: Manifest,
    options: RunOptions,
    folder: Folder,
    is_new: bool,
    changed_inputs: Callable[[History], list[str]],
) -> None:
    assert options.source is not None
    origin = manifest.history.origin
    if origin and origin.complete:
        return
    if not is_new and origin is None:
        raise InputError(f"--from starts a new study, and {folder.location} already holds one. Choose another --out.")
    if not manifest.study.searches:
        raise InputError("--from needs a study that searches. A comparison trains on fresh seeds.")
    old = Store.open(options.source).history
    origin = Origin(location=without_credentials(options.source))
    changed = changed_inputs(old)
    if changed and not options.allow_code_change:
        raise InputError(
            f"What your {manifest.study.reader} reads has changed since the trials in {origin.location} ran: "
            f"{some(changed, 6)}. Leave out --from or, if the change cannot affect any result, add --allow-code-change."
        )
    reads = {label: reading for label, reading in old.reads.items() if label not in changed}
    manifest.record(origin=origin, reads=reads, working_folder=old.working_folder)


def carry_over(store: Store, origin: Origin, options: RunOptions, workload: Workload, notify: Notify) -> None:
    """Copy the trials that fit. The source is only read, and a copy that was cut short is simply made again."""
    source = Store.open(options.source or origin.location, type(store.study))
    plan = Plan(store.manifest, workload)
    matcher = _TrialMatcher(source.manifest, plan, options.allow_code_change)
    left: Counter[str] = Counter()
    kept = []
    for row in rows_of(source.trials()):
        match = matcher.match(row)
        if isinstance(match, str):
            left[match] += 1
        else:
            kept.append(_KeptTrial(row, match, plan.config_id(match)))
    places = _places(kept, plan, source.study)
    ids = [places.get(trial.row.trial_id, TrialId.of_search("carried", number)) for number, trial in enumerate(kept)]
    tables = store.schemas.keys() & source.schemas.keys() - {"trials"}
    details = {table: _by_trial(source, table, kept) for table in tables}
    for trial, trial_id in zip(kept, ids, strict=True):
        _copy(trial, trial_id, source.study, details, store)
    origin = Origin(
        location=origin.location,
        complete=True,
        kept=ids,
        extra=Counter(trial.row.phase for trial in kept if trial.row.trial_id not in places),
        left=dict(left.most_common()),
        assumed=matcher.assumed if kept else {},
    )
    store.manifest.record(origin=origin)
    store.save_study()
    notify(origin.sentence())


@dataclass(frozen=True)
class _KeptTrial:
    row: TrialRow
    configuration: Configuration
    config_id: str


class _TrialMatcher:
    """What finds an old trial's configuration in the new study, or the reason why it has none."""

    def __init__(self, old: Manifest, plan: Plan, allow_code_change: bool) -> None:
        self.old = old.study
        self.old_history = old.history
        self.old_columns = old.columns
        self.plan = plan
        self.new = plan.study
        self.ranges = self.new.ranges
        self.allow_code_change = allow_code_change
        self._redactions = Redaction(self.old), Redaction(self.new)
        self.assumed: Point = {}
        if not self.new.settings_are_known:
            self.assumed = {name: value for name, value in self.new.defaults.items() if name not in self.old.defaults}
        self.mismatch = self._mismatch()

    def _mismatch(self) -> str | None:
        if self.old.workload != self.new.workload:
            return "trained another kind of model"
        if self.old.cannot_grow:
            return "were trained in a way that recem no longer has"
        if (reason := self.new.unlike(self.old)) or self.allow_code_change:
            return reason
        if changed := self.plan.workload.code.edited_since(self.old_history.code or {}):
            return f"ran other code ({some(changed)}; see --allow-code-change)"
        if self.old_history.code is None and self.plan.workload.code.roots:
            return "ran code that was not recorded (see --allow-code-change)"
        return None

    def match(self, row: TrialRow) -> Configuration | str:
        if self.mismatch:
            return self.mismatch
        if row.phase == "confirm":
            return "were confirm trials, which see the test data"
        if row.status in ("failed", "pruned"):
            return "failed" if row.status == "failed" else "were pruned"
        if row.values.get("code") not in (None, self.old_history.code_id) and not self.allow_code_change:
            return "ran an earlier version of the code"
        for name in self.new.objectives if row.status == "complete" else []:
            if name not in self.old_columns or pd.isna(counted_as(self.new.metric(name), row.values.get(name))):
                return f"lack {name}"
        return self._configuration(row)

    def _configuration(self, row: TrialRow) -> Configuration | str:
        listed = self.old.compare.get(row.label or "", {})
        old_values = self.assumed | self.old.values(searched_point(row.values, self.old.ranges) | listed)
        # The row may know better, as of a model's own defaults.
        old_values |= {name: row.values[name] for name in old_values if name in row.values}
        point = {
            name: old_values[name]
            for name, span in self.ranges.items()
            if name in old_values and holds(span, old_values[name])
        }
        configuration = self.plan.configure(searched_point(point, self.ranges))
        differences = []
        for name, value in configuration.active.items():
            if name in self.ranges and name not in point:
                return f"have {name} outside its range"
            if name not in old_values or old_values[name] == value or name.startswith(self.new.idle_settings):
                continue
            before, now = self._redactions[0].of(old_values[name], name), self._redactions[1].of(value, name)
            if old_values[name] != now:  # a packed copy has no secrets, so its trials may have had any
                differences.append(f"{name}={spell(before)}, not {spell(now)}")
        if differences:
            return f"have {some(differences, 8, '; ')}"
        if not self.new.settings_are_known and (dropped := old_values.keys() - self.new.defaults.keys()):
            return f"have a setting that this study lacks ({some(sorted(dropped))})"
        return configuration


def _places(kept: list[_KeptTrial], plan: Plan, old: Declaration) -> dict[str, str]:
    """Return the new ids of the old explore trials that stand in for this study's own, by their old ids.

    An old point takes the place of the same point, or else of one in the region that the old study covered. So only
    the rest of the space is explored anew, and the whole is covered evenly.
    """
    study = plan.study
    if study.budget and study.budget.seconds:  # its design has no size yet
        return {}
    slots = defaultdict(list)
    for spec in plan.explore:
        slots[spec.trial_id.point].append(spec)
    old_points = defaultdict(list)
    for trial in kept:
        if trial.row.phase == "explore":
            old_points[trial.row.trial_id.point].append(trial)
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
        trial.row.trial_id: spec.trial_id
        for slot, name in pairs.items()
        for spec, trial in zip(slots[slot], old_points[name], strict=False)
    }


def _is_covered(configuration: Configuration, study: Declaration, old: Declaration) -> bool:
    ranges = old.ranges
    values = {name: value for name, value in configuration.active.items() if name in study.space}
    return all(
        holds(ranges[name], value) if name in ranges else old.values({}).get(name) == value
        for name, value in values.items()
    )


def _by_trial(source: Store, table: str, kept: list[_KeptTrial]) -> dict[Any, pd.DataFrame]:
    return dict(list(source.details(table, [trial.row.trial_id for trial in kept]).groupby("trial_id")))


def _copy(trial: _KeptTrial, trial_id: str, old: Declaration, details: Mapping[str, dict], store: Store) -> None:
    row = {name: value for name, value in trial.row.values.items() if name not in old.defaults}
    outcome = Outcome(metrics={name: value for name, value in row.items() if name not in old.facts})
    for table, by_trial in details.items():
        if (rows := by_trial.get(trial.row.trial_id)) is not None:
            rows = rows.drop(columns="trial_id").dropna(axis=1, how="all")
            outcome.add(table, len(rows), **{str(name): column.tolist() for name, column in rows.items()})
    identity = {"trial_id": trial_id, "config_id": trial.config_id, "label": None}
    store.add(row | trial.configuration.active | identity, outcome)
