"""A study as a few small files that can be published: its report can be built from them, and no more."""

import pyarrow as pa

from recem.errors import InputError, some
from recem.files.folder import Folder
from recem.store.manifest import PACKED_VERSION
from recem.store.redaction import RedactedStore
from recem.store.store import PACKED, Store, encode

_PRIVATE = "heatmaps"  # it holds thumbnails of the data's images


def pack(store: Store, target: Folder) -> Store:
    """Copy every table into one file each, without weights, images, secrets or the names of nodes."""
    store = RedactedStore(store)
    if target.read("study.json") is not None or target.list("trials").keys() - {PACKED}:
        raise InputError(f"{target.location} already holds a study. Choose another folder.")
    trials = store.trials().assign(node=None)
    details = [name for name in store.schemas if name not in ("trials", _PRIVATE)]
    tables = {name: store.details(name, trials["trial_id"]) for name in details}
    if store.damaged:
        raise InputError(f"These files are damaged, so the copy would not be whole: {some(sorted(store.damaged))}.")
    version = max(store.study.format_version, PACKED_VERSION)
    update = {"format_version": version, "packed": True, "working_folder": ""}
    packed = Store(target, store.study.model_copy(update=update))
    for name, rows in (tables | {"trials": trials}).items():
        table = pa.Table.from_pandas(rows, store.schemas[name], preserve_index=False)
        target.write(f"{name}/{PACKED}", encode(table))
    packed.save_subjects(store.subjects)
    packed.save_study()
    return packed
