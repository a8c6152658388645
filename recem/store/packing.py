"""A study as a few small files that can be published: its report can be built from them, and no more."""

import pyarrow as pa

from recem.errors import InputError, some
from recem.files.folder import Folder
from recem.store.manifest import Manifest
from recem.store.redaction import RedactedStore
from recem.store.store import PACKED, Store, encode


def pack(store: Store, target: Folder) -> Store:
    """Copy every table into one file each, without weights, images, secrets or the names of nodes."""
    store = RedactedStore(store)
    if target.read("study.json") is not None or target.list("trials").keys() - {PACKED}:
        raise InputError(f"{target.location} already holds a study. Choose another folder.")
    trials = store.trials().assign(node=None)
    details = [name for name in store.schemas if name not in ("trials", *store.study.private_tables)]
    tables = {name: store.details(name, trials["trial_id"]) for name in details}
    subjects = store.subjects  # damage shows only as a file is read
    if store.damaged:
        raise InputError(f"These files are damaged, so the copy would not be whole: {some(sorted(store.damaged))}.")
    packed = Store(target, Manifest(store.study, store.history.replace(working_folder=""), packed=True))
    for name, rows in (tables | {"trials": trials}).items():
        table = pa.Table.from_pandas(rows, store.schemas[name], preserve_index=False)
        target.write(f"{name}/{PACKED}", encode(table, tightly=True))
    packed.save_subjects(subjects)
    packed.save_study()
    return packed
