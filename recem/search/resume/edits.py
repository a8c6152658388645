"""Whether a stored study may be continued, and which of the edits made since take effect."""

from recem.cache.hashing import digest
from recem.config.metrics import sign
from recem.config.options import RunOptions
from recem.errors import InputError, Notify, some, unknown
from recem.search.planning.counts import flagged_counts, idle_phases, least_counts, set_counts
from recem.search.resume.inputs import ADVICE
from recem.store.editions import changes_since
from recem.store.manifest import FORMAT_VERSION, Declared, StudyManifest
from recem.store.redaction import Redaction
from recem.store.store import Store
from recem.user_code.fingerprint import CHANGES_ITSELF, UserCode, edited

_FREE_TO_CHANGE = ("data.", "train.checkpoint_seconds")  # the data's fingerprint stands for the first
_ALWAYS_AS_ASKED = ("inherited", "question", "claims", "show", "published", "metrics", "function", "declared")


def resumed(store: Store, asked: StudyManifest, options: RunOptions, notify: Notify) -> StudyManifest:
    """The stored study, with the flags and the edits to its declaration."""
    stored = store.study
    if stored.packed:
        raise InputError(f"{store.folder.location} is a packed copy, and takes no trials. Choose another --out.")
    _check_same(stored, asked, store.folder.location)
    update = {name: getattr(asked, name) for name in _ALWAYS_AS_ASKED}
    study = stored.model_copy(update=update | {"format_version": FORMAT_VERSION}, deep=True)
    if "train.checkpoint_seconds" in asked.fixed:
        study.fixed["train.checkpoint_seconds"] = asked.fixed["train.checkpoint_seconds"]

    now = asked.declared
    assert now is not None
    before = _declared_before(stored, now)
    study.margins |= asked.margins
    if options.margins.general is not None or now.margin != before.margin:
        study.margin = asked.margin
        study.margin_given = asked.margin_given
    if options.prune is not None or now.prune != before.prune:
        study.prune = asked.prune
    if options.require or now.require != before.require:
        study.require = asked.require
        if absent := [one.metric for one in study.requirements if one.metric not in study.columns]:
            if study.lacks(absent[0]):
                raise InputError(f"This study began before recem had {absent[0]}. Choose another --out.")
            raise unknown("metric in a requirement", absent[0], study.columns)
    if options.seed not in (None, stored.seed):
        raise InputError(f"{store.folder.location} was begun with --seed {stored.seed}. Choose another --out.")
    _apply_counts(store, study, _differing(now, before), options, notify)
    if stored.declared is None:
        _note_unrecorded_counts(study, now, options, notify)
    return study


def _declared_before(stored: StudyManifest, now: Declared) -> Declared:
    if stored.declared is None:  # format versions 1 and 2 do not say what the file declared, and what the flags did
        margin = None if now.margin is None else stored.margin
        return now.model_copy(update={"margin": margin, "require": stored.require})
    if any(stored.name in change.redeclared for change in changes_since(stored.declared.edition)):
        return now
    return stored.declared


def _differing(now: Declared, before: Declared) -> dict[str, int]:
    return {name: count for name, count in now.counts if count != getattr(before.counts, name)}


def _apply_counts(
    store: Store, study: StudyManifest, edits: dict[str, int], options: RunOptions, notify: Notify
) -> None:
    """A flag only raises a count. An edit may also lower it, as far as the stored trials allow."""
    stored = study.counts.model_dump()
    least = least_counts(study, [file.removesuffix(".parquet") for file in store.folder.list("trials")])
    flags = flagged_counts(study, options.counts)
    counts = stored | {name: max(count, least[name]) for name, count in edits.items()}
    counts |= {name: max(count, stored[name]) for name, count in flags.items()}
    set_counts(study, counts)
    wanted = {name: count for name, count in edits.items() if name not in flags} | options.counts
    for name, count in wanted.items():
        if count < counts[name]:
            notify(f"{name} stays at {counts[name]}, since {count} would leave out part of the stored study.")


def _note_unrecorded_counts(study: StudyManifest, now: Declared, options: RunOptions, notify: Notify) -> None:
    names = [name for name in ("explore", "optimize", "confirm", "seeds") if name not in idle_phases(study)]
    larger = [name for name in names if getattr(now.counts, name) > getattr(study.counts, name)]
    if flags := [f"--{name} {getattr(now.counts, name)}" for name in larger if name not in options.counts]:
        notify(f"The study's file asks for more trials than are stored. To add them, give {' '.join(flags)}.")


def check_code(store: Store, code: UserCode, inputs: list[str], allow_change: bool, notify: Notify) -> bool:
    """Refuse to pool trials across a change to the user's code, or to its ``inputs``. Returns whether there is one."""
    before = store.study.code
    if before is None and code.roots:
        notify("This study has not recorded your code so far, so an earlier edit to it would go unnoticed.")
    edits = edited(before or {}, code.hashes)
    changed = edits + inputs
    if not changed:
        return False
    if allow_change:
        notify(f"Going on with changed code ({some(changed, 6)}). The report will say that the trials differ in it.")
    elif (store.trials(["status"])["status"] != "failed").any():
        what = "Your code" if edits else "What your function reads"
        raise InputError(
            f"{what} has changed since the trials in {store.folder.location} ran: {some(changed, 6)}. {ADVICE}"
        )
    return True


def record_code(study: StudyManifest, code: UserCode, changed_inputs: list[str]) -> None:
    """The next trial records those inputs anew."""
    before = study.code or {}
    if not study.code_id or edited(before, code.hashes):
        study.code_id = code.digest
    if changed_inputs:
        study.code_id = digest(study.code_id, changed_inputs)[: len(code.digest)]
        study.reads = {label: reading for label, reading in study.reads.items() if label not in changed_inputs}
    study.code = before | {label: new for label, new in code.hashes.items() if before.get(label) != CHANGES_ITSELF}


def _check_same(stored: StudyManifest, asked: StudyManifest, location: str) -> None:
    """Refuse to mix trials of two studies in one store."""
    if stored.workload != asked.workload:
        kind = "concept models" if stored.workload == "concept" else "a training function"
        raise InputError(f"{location} holds a different study, of {kind}. Choose another --out.")
    before = _identity(stored)
    now = _identity(asked)
    ignored: set[str] = set()
    if stored.workload == "concept":
        added_since = asked.defaults.keys() - stored.defaults.keys() - asked.fixed.keys()
        no_longer_registered = stored.defaults.keys() - asked.defaults.keys() - stored.fixed.keys()
        ignored = added_since | no_longer_registered
    changed = [name for name in before | now if name not in ignored and before.get(name) != now.get(name)]
    if changed:
        before, now = (_identity(Redaction(study).of_study(study)) for study in (stored, asked))
        changes = [f"{name} was {before.get(name, 'absent')}, and is now {now.get(name, 'absent')}" for name in changed]
        raise InputError(f"{location} holds a different study: {some(changes, 6, '; ')}. Choose another --out.")


def _identity(study: StudyManifest) -> dict[str, object]:
    settings: dict[str, object] = {**study.old_behaviour, **study.defaults}
    if study.workload == "concept":
        settings = {name: value for name, value in settings.items() if not name.startswith(_FREE_TO_CHANGE)}
        # With several kinds of model, each has its own defaults, so setting a value differs from leaving it.
        if study.compare or "model.kind" in study.space:
            settings |= {name: f"{value} by default" for name, value in settings.items() if name not in study.fixed}
    directions = ["maximized" if sign(study.metric(name)) > 0 else "minimized" for name in study.objectives]
    return {
        "the study": study.name,
        "the data's fingerprint": study.data.fingerprint if study.data else None,
        "the objective": ", ".join(map(" ".join, zip(study.objectives, directions, strict=True))),
        **{f"the range of {name}": span for name, span in study.ranges.items()},
        **{f"the configuration {label!r}": values for label, values in study.compare.items()},
        **{f"the preset for {kind}": values for kind, values in study.fixed_by_model.items()},
        **settings,
    }
