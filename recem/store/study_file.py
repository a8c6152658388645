"""Reading and writing ``study.json``. It has a checksum, and a copy that stands in for it if it is damaged."""

import json
from contextlib import suppress
from typing import Any

from pydantic_core import to_json

from recem.errors import InputError
from recem.files import checksums
from recem.files.folder import Folder
from recem.store.declaration import Declaration
from recem.store.history import History
from recem.store.manifest import Manifest
from recem.store.migrations import FORMAT_VERSION, upgraded

MANIFEST = "study.json"
COPY = "study-copy.json"


class _Damaged(Exception):
    """A file does not match its checksum, or cannot be parsed."""


def write_study(folder: Folder, manifest: Manifest) -> None:
    head = {"format_version": FORMAT_VERSION, "packed": manifest.packed}
    whole = head | manifest.study.model_dump(mode="json") | manifest.history.model_dump(mode="json")
    fields = to_json(whole, indent=1, inf_nan_mode="null").removeprefix(b"{")
    content = checksums.seal(b"{" + checksums.BLANK_ENTRY + b"," + fields)
    if not manifest.packed:
        folder.write(COPY, content)
    folder.write(MANIFEST, content)


def read_study(folder: Folder) -> tuple[Manifest | None, bool]:
    """Return the study, if the folder holds one, and whether it had to be taken from the copy."""
    try:
        manifest = _read(folder, MANIFEST)
        if manifest or not folder.list("trials"):
            return manifest, False
        problem = None
    except _Damaged as error:
        problem = str(error)
    except OSError as error:
        raise InputError(f"{folder.name(MANIFEST)} cannot be read: {error}") from None
    with suppress(_Damaged, OSError):
        if manifest := _read(folder, COPY):
            return manifest, True
    if problem is not None:
        raise InputError(
            f"{folder.name(MANIFEST)} is damaged ({problem}), and there is no intact {COPY}. Restore one of them. "
            f"The trials themselves can still be read, and analysed by `recem analyze {folder.name('trials')}`."
        )
    return None, False


def _read(folder: Folder, file: str) -> Manifest | None:
    if (content := folder.read(file)) is None:
        return None
    if checksums.is_damaged(content):
        raise _Damaged("it does not match its checksum")
    try:
        fields = json.loads(content)
        if (version := fields["format_version"]) <= FORMAT_VERSION:
            return _parsed(upgraded(fields))
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise _Damaged(str(error).splitlines()[0]) from None
    raise InputError(f"{folder.name(file)} has format version {version}, which needs a newer recem.")


def _parsed(fields: dict[str, Any]) -> Manifest:
    not_declared = {"checksum", "format_version", "packed", *History.model_fields}
    study = Declaration.model_validate({name: value for name, value in fields.items() if name not in not_declared})
    return Manifest(study, History.model_validate(fields), fields.get("packed", False))
