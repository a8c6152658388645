"""Reading and writing ``study.json``. It has a checksum, and a copy that stands in for it if it is damaged."""

import json

from recem.errors import InputError
from recem.files import checksums
from recem.files.folder import Folder
from recem.store.editions import EDITION
from recem.store.manifest import FORMAT_VERSION, StudyManifest

MANIFEST = "study.json"
COPY = "study-copy.json"


class _Damaged(Exception):
    pass


def write_study(folder: Folder, study: StudyManifest) -> None:
    fields = study.model_dump_json(indent=1).encode().removeprefix(b"{")
    content = checksums.seal(b"{" + checksums.BLANK_ENTRY + b"," + fields)
    if not study.packed:
        folder.write(COPY, content)
    folder.write(MANIFEST, content)


def read_study(folder: Folder) -> tuple[StudyManifest | None, bool]:
    """The study, if the folder holds one, and whether it had to be taken from the copy."""
    try:
        study = _read(folder, MANIFEST)
        if study is not None or not folder.list("trials"):
            return study, False
        problem = None
    except _Damaged as error:
        problem = str(error)
    except OSError as error:
        raise InputError(f"{folder.name(MANIFEST)} cannot be read: {error}") from None
    try:
        study = _read(folder, COPY)
    except (_Damaged, OSError):
        study = None
    if study is None and problem is not None:
        raise InputError(
            f"{folder.name(MANIFEST)} is damaged ({problem}), and there is no intact {COPY}. Restore one of them. "
            f"The trials themselves can still be read, and analysed by `recem analyze {folder.name('trials')}`."
        )
    return study, study is not None


def _read(folder: Folder, file: str) -> StudyManifest | None:
    if (content := folder.read(file)) is None:
        return None
    if checksums.is_damaged(content):
        raise _Damaged("it does not match its checksum")
    try:
        version = json.loads(content)["format_version"]
        study = StudyManifest.model_validate_json(content) if version <= FORMAT_VERSION else None
    except (ValueError, KeyError, TypeError) as error:
        raise _Damaged(str(error).splitlines()[0]) from None
    if study is None:
        raise InputError(f"{folder.name(file)} has format version {version}, which needs a newer recem.")
    if study.edition > EDITION:
        raise InputError(f"{folder.name(file)} has settings of edition {study.edition}, which needs a newer recem.")
    return study
