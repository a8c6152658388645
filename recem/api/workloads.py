"""Joins a study, declared or stored, to its kind of workload."""

from dataclasses import replace
from pathlib import Path

from recem.analysis.findings import Findings
from recem.config.metrics import MarginsGiven
from recem.config.options import RunOptions
from recem.config.study import StudySpec, workload_name
from recem.errors import InputError, Notify
from recem.files.folder import Folder
from recem.kinds import kind_named
from recem.search.protocols import Request
from recem.search.resolved import ResolvedStudy
from recem.store.redaction import RedactedStore
from recem.store.store import Store


def open_store(location: str | Path) -> Store:
    store = Store.open(location)
    store.manifest.read_as(kind_named(store.study.workload).declaration)
    return store


def findings_of(store: Store, margin: MarginsGiven = None) -> Findings:
    """Return the findings of a store from ``open_store`` or from a run, with its secrets hidden."""
    return kind_named(store.study.workload).findings(RedactedStore(store), margin)


def resolve_study(study: StudySpec, options: RunOptions, notify: Notify) -> ResolvedStudy:
    """Read the data and check the declaration."""
    kind = kind_named(workload_name(study))
    if options.when and "when" not in kind.declaration.model_fields:
        raise InputError(f"--when has no use in a study of {kind.declaration.subject}. Leave it out.")
    folder = Folder(options.out or kind.default_out(study, options))
    store = Store.find(folder, kind.declaration)
    stored = store.study if store and isinstance(store.study, kind.declaration) else None
    if stored and study.compare:  # trials' ids count the stored configurations, so added ones go last
        labels = [label for label in stored.compare if label in study.compare]
        study = replace(study, compare={label: study.compare[label] for label in labels} | dict(study.compare))
    return ResolvedStudy(options, folder, kind.workload(Request(study, options, stored, folder.local, notify)))
