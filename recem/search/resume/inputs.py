"""Keeps a study's record of what its function reads, and refuses to pool trials from before and after a change."""

import os
from dataclasses import replace
from pathlib import Path

from recem.errors import InputError, some
from recem.records import Reading
from recem.store.manifest import StudyManifest
from recem.user_code.reads.stamps import stamped

ADVICE = (
    "Old and new trials would be pooled. Choose another --out to start afresh or, if the change cannot affect any "
    "result, add --allow-code-change (in Python, allow_code_change=True)."
)


def changed_inputs(study: StudyManifest) -> list[str]:
    """The labels of those that the driver now finds otherwise than the trials did."""
    changed = []
    for label, known in study.reads.items():
        now = _as_it_is(study, known)
        # A folder of old checkpoints may be named too, and removing that changes nothing.
        is_cleared_away = now.content is None and not known.is_certain
        if now.differs_from(known) and not (known.is_remote or is_cleared_away):
            changed.append(label)
    return changed


def record_inputs(study: StudyManifest, readings: list[Reading], allow_change: bool) -> bool:
    """Add what a trial has read. Returns whether the record has changed."""
    before = dict(study.reads)
    changed = []
    for reading in readings:
        label = reading.label.encode(errors="backslashreplace").decode()
        known = study.reads.get(label)
        if reading.is_written or (reading.is_new and not reading.is_certain):
            study.reads.pop(label, None)
        elif known is not None and _has_changed(known, reading):
            changed.append(label)
            study.reads[label] = reading if allow_change else known
        elif known is None and not reading.is_new and label == reading.label:
            study.reads[label] = replace(reading, is_remote=_is_remote(reading))
            study.working_folder = str(Path.cwd())
    if changed and not allow_change:
        raise InputError(
            f"What your function reads is no longer as earlier trials found it: {some(changed, 6)}. {ADVICE}"
        )
    return study.reads != before


def forget_outputs(study: StudyManifest, since: float) -> bool:
    """At the end of a run, drop what was only named and has been written since it began. Returns whether any was."""
    doubtful = {label: one for label, one in study.reads.items() if not one.is_certain}
    outputs = [label for label, one in doubtful.items() if stamped(one, Path.cwd(), since).is_new]
    for label in outputs:
        del study.reads[label]
    return bool(outputs)


def _as_it_is(study: StudyManifest, known: Reading) -> Reading:
    """A project may have been moved, or the study be resumed from another folder."""
    now = stamped(known, Path.cwd())
    return stamped(known, Path(study.working_folder)) if now.content is None and study.working_folder else now


def _has_changed(known: Reading, now: Reading) -> bool:
    """Each node may have a value of its own for a variable, such as where it keeps the data."""
    return now.differs_from(known) and (now.kind != "variable" or now.host == known.host)


def _is_remote(reading: Reading) -> bool:
    if reading.kind == "variable":
        return stamped(reading, Path.cwd()).differs_from(reading)
    return not os.access(reading.name, os.R_OK)
