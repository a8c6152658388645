"""Keeps a study's record of what its function reads, and refuses to pool trials from before and after a change."""

import os
from dataclasses import replace
from pathlib import Path

from recem.errors import InputError, some
from recem.records import Reading
from recem.store.history import History
from recem.store.manifest import Manifest
from recem.user_code.reads.stamps import stamped

ADVICE = (
    "Old and new trials would be pooled. Choose another --out to start afresh or, if the change cannot affect any "
    "result, add --allow-code-change (in Python, allow_code_change=True)."
)


def changed_inputs(history: History) -> list[str]:
    """Return the labels of the inputs that the driver now finds otherwise than the trials did."""
    changed = []
    for label, known in history.reads.items():
        now = _read_again(history, known)
        # A folder of old checkpoints may be named too, and removing that changes nothing.
        is_cleared_away = now.content is None and not known.is_certain
        if now.differs_from(known) and not (known.is_remote or is_cleared_away):
            changed.append(label)
    return changed


def record_inputs(manifest: Manifest, readings: list[Reading], allow_change: bool) -> bool:
    """Add what a trial has read. Tell whether the record has changed."""
    before = manifest.history.reads
    reads = dict(before)
    changed = []
    for reading in readings:
        label = reading.label.encode(errors="backslashreplace").decode()
        known = reads.get(label)
        if reading.is_written or (reading.is_new and not reading.is_certain):
            reads.pop(label, None)
        elif known is not None and _has_changed(known, reading):
            changed.append(label)
            reads[label] = reading if allow_change else known
        elif known is None and not reading.is_new and label == reading.label:
            reads[label] = replace(reading, is_remote=_is_remote(reading))
            manifest.record(working_folder=str(Path.cwd()))
    if changed and not allow_change:
        raise InputError(
            f"What your {manifest.study.reader} reads is no longer as earlier trials found it: {some(changed, 6)}. "
            + ADVICE
        )
    manifest.record(reads=reads)
    return reads != before


def forget_outputs(manifest: Manifest, since: float) -> bool:
    """At the end of a run, drop what was only named and has been written since it began. Tell whether any was."""
    before = manifest.history.reads
    kept = {
        label: reading
        for label, reading in before.items()
        if reading.is_certain or not stamped(reading, Path.cwd(), since).is_new
    }
    manifest.record(reads=kept)
    return kept != before


def _read_again(history: History, known: Reading) -> Reading:
    """Return an input as it is now. The project may have been moved, or the study be resumed from another folder."""
    now = stamped(known, Path.cwd())
    return stamped(known, Path(history.working_folder)) if now.content is None and history.working_folder else now


def _has_changed(known: Reading, now: Reading) -> bool:
    """Tell whether an input has changed. Each node may have its own value of a variable, such as its data's path."""
    return now.differs_from(known) and (now.kind != "variable" or now.host == known.host)


def _is_remote(reading: Reading) -> bool:
    if reading.kind == "variable":
        return stamped(reading, Path.cwd()).differs_from(reading)
    return not os.access(reading.name, os.R_OK)
