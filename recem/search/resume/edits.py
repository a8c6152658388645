"""Whether a stored study may be continued, and which of the edits made since take effect."""

from typing import Any

from recem.cache.hashing import digest
from recem.config.metrics import sign
from recem.config.options import RunOptions
from recem.errors import InputError, Notify, some, unknown
from recem.search.planning.counts import flagged_counts, idle_phases, least_counts, set_counts
from recem.search.resume.inputs import ADVICE
from recem.store.declaration import Declaration
from recem.store.history import Counts
from recem.store.manifest import Manifest
from recem.store.redaction import Redaction
from recem.store.store import Store
from recem.user_code.fingerprint import CHANGES_ITSELF, UserCode


def resumed(store: Store, asked: Declaration, options: RunOptions, notify: Notify) -> Manifest:
    """Return the stored study, with the flags and the edits to its declaration."""
    stored, location = store.study, store.folder.location
    if store.manifest.packed:
        raise InputError(f"{location} is a packed copy, and takes no trials. Choose another --out.")
    _check_same(stored, asked, location)
    if options.seed not in (None, stored.seed):
        raise InputError(f"{location} was begun with --seed {stored.seed}. Choose another --out.")
    edits = {name: value for name, value in asked.in_file.items() if stored.in_file.get(name, value) != value}
    study = stored.resumed_as(asked).replace(margins=stored.margins | asked.margins)
    if added := [label for label in asked.compare if label not in stored.compare]:
        _check_columns(stored, asked, location)
        study = study.with_added(asked)
        notify(f"Adding {some(added)} to the study. The stored trials stand, and so does the reference.")
    if options.margins.general is not None or "margin" in edits:
        study = study.replace(margin=asked.margin, margin_given=asked.margin_given)
    if options.prune is not None or "prune" in edits:
        study = study.replace(prune=asked.prune)
    if options.require or "require" in edits:
        study = study.replace(require=asked.require)
        _check_required(study, store)
    manifest = Manifest(study, store.history)
    _apply_counts(store, manifest, edits, options, notify)
    return manifest


def _check_required(study: Declaration, store: Store) -> None:
    """Refuse a requirement on a metric that the trials lack. Only a complete trial shows a function's metrics."""
    columns = store.manifest.columns
    for metric in (requirement.metric for requirement in study.requirements):
        if study.omits(metric):
            raise InputError(f"This study began before recem had {metric}. Choose another --out.")
        if metric not in columns and store.trials(["status"])["status"].eq("complete").any():
            raise unknown("metric in a requirement", metric, columns)


def _apply_counts(store: Store, manifest: Manifest, edits: dict[str, Any], options: RunOptions, notify: Notify) -> None:
    """Set the counts. A flag only raises one. An edit may also lower it, as far as the stored trials allow."""
    study, stored = manifest.study, dict(manifest.counts)
    least = least_counts(store.history, [file.removesuffix(".parquet") for file in store.folder.list("trials")])
    flags = flagged_counts(study, options.counts)
    edited_counts = {name: edits[name] for name in stored if name in edits and name not in flags}
    counts = stored | {name: max(count, least[name]) for name, count in edited_counts.items()}
    counts |= {name: max(count, stored[name]) for name, count in flags.items()}
    set_counts(manifest, Counts(**counts))
    for name, count in (edited_counts | (flags if study.tune_each else options.counts)).items():
        if count < counts[name]:
            notify(f"{name} stays at {counts[name]}, since {count} would leave out part of the stored study.")
    # Where the store does not say what the file declared, a larger count there may be no edit.
    unrecorded = counts.keys() - {"confirm_seeds", *store.study.in_file, *options.counts, *idle_phases(study)}
    if larger := [name for name in counts if name in unrecorded and study.in_file[name] > counts[name]]:
        advice = " ".join(f"--{name} {study.in_file[name]}" for name in larger)
        notify(f"The study's file asks for more trials than are stored. To add them, give {advice}.")


def check_code(store: Store, code: UserCode, inputs: list[str], allow_change: bool, notify: Notify) -> bool:
    """Refuse to pool trials across a change to the user's code, or to its ``inputs``. Tell whether there is one."""
    before = store.history.code
    if before is None and code.roots:
        notify("This study has not recorded your code so far, so an earlier edit to it would go unnoticed.")
    edits = code.edited_since(before or {})
    changed = list(dict.fromkeys(edits + inputs))
    if not changed:
        return False
    if allow_change:
        notify(f"Going on with changed code ({some(changed, 6)}). The report will say that the trials differ in it.")
    elif (store.trials(["status"])["status"] != "failed").any():
        what = "Your code" if edits else f"What your {store.study.reader} reads"
        raise InputError(
            f"{what} has changed since the trials in {store.folder.location} ran: {some(changed, 6)}. {ADVICE}"
        )
    return True


def record_code(manifest: Manifest, code: UserCode, changed_inputs: list[str]) -> None:
    """Record the code as it is now, and forget the changed inputs. The next trial records those anew."""
    history = manifest.history
    before = history.code or {}
    code_id = code.digest if not history.code_id or code.edited_since(before) else history.code_id
    if changed_inputs:
        code_id = digest(code_id, changed_inputs)[: len(code.digest)]
    hashes = {label: new for label, new in code.hashes.items() if before.get(label) != CHANGES_ITSELF}
    reads = {label: reading for label, reading in history.reads.items() if label not in changed_inputs}
    manifest.record(code={**before, **hashes}, code_id=code_id, reads=reads)


def _check_same(stored: Declaration, asked: Declaration, location: str) -> None:
    """Refuse to mix trials of two studies in one store. A further compared configuration makes no other study."""
    if stored.workload != asked.workload:
        raise InputError(f"{location} holds a different study, of {stored.subject}. Choose another --out.")
    if asked.spaces and not stored.tune_each:
        raise InputError(f"{location} holds a search, and ranges in compare make a comparison. Choose another --out.")
    asked = asked.replace(compare={label: asked.compare[label] for label in asked.compare if label in stored.compare})
    before, now = _identity(stored, asked), _identity(asked, stored)
    if changed := [name for name in before | now if before.get(name) != now.get(name)]:
        stored, asked = (Redaction(study).of_study(study) for study in (stored, asked))
        before, now = _identity(stored, asked), _identity(asked, stored)
        changes = [f"{name} was {before.get(name, 'absent')}, and is now {now.get(name, 'absent')}" for name in changed]
        raise InputError(f"{location} holds a different study: {some(changes, 6, '; ')}. Choose another --out.")


def _check_columns(stored: Declaration, asked: Declaration, location: str) -> None:
    """Refuse an added configuration whose values the stored columns cannot hold."""
    before, now = stored.tables["trials"], asked.tables["trials"]
    if retyped := [name for name in stored.defaults if name in before and now.get(name, before[name]) != before[name]]:
        raise InputError(
            f"The added configuration gives {some(retyped)} another type than it has in {location}. "
            "Choose another --out."
        )


def _identity(study: Declaration, other: Declaration) -> dict[str, object]:
    objectives = [f"{name} {'maximized' if sign(study.metric(name)) > 0 else 'minimized'}" for name in study.objectives]
    ranges = {f"the range of {name}": span for name, span in study.ranges.items()}
    if study.spaces or other.spaces:
        by_label = {label: study.ranges_of(label) for label in study.compare}
        ranges = {f"{label}'s range of {name}": span for label in by_label for name, span in by_label[label].items()}
    return {
        "the study": study.name,
        "the objective": ", ".join(objectives),
        **ranges,
        **{f"the configuration {label!r}": values for label, values in study.compare.items()},
        **study.identity(other),
    }
