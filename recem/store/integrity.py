"""Whether a stored file is whole, and a record of those that were, so that a large store need not be read each time."""

import hashlib
import json
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

from recem.files import checksums
from recem.files.folder import Folder

UNREADABLE = (pa.ArrowException, OSError, ValueError, KeyError)
READERS = 8
_CHECKED = "checked.json"
_VERSION = 1
_HEADER_LENGTH = 8
"""The bytes with which a safetensors file says how long its header is."""


def open_parquet(content: bytes) -> pq.ParquetFile:
    """Open a Parquet file, whose reads raise one of ``UNREADABLE`` if a page does not match its checksum."""
    return pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True)


def is_whole_model(content: bytes) -> bool:
    """Tell whether a model matches its checksum, and its header its length. An earlier release's has no checksum."""
    end = _HEADER_LENGTH + int.from_bytes(content[:_HEADER_LENGTH], "little")
    try:
        entries = json.loads(content[_HEADER_LENGTH:end]).values()
        size = max(entry["data_offsets"][1] for entry in entries if "data_offsets" in entry)
    except (ValueError, AttributeError, TypeError, LookupError):
        return False
    return end + size == len(content) and not checksums.is_damaged(content)


def stamps_of(folder: Folder, files: Mapping[str, fs.FileInfo], earlier: Mapping[str, str]) -> dict[str, str]:
    """Return each file's size and time, then a space and its digest. It is read only if the first two are new."""

    def digest(file: str) -> str:
        try:
            return hashlib.sha256(folder.read(file) or b"").hexdigest()[:16]
        except OSError:
            return "unreadable"

    written = {file: f"{info.size}-{info.mtime_ns}" for file, info in files.items()}
    kept = {file: earlier[file] for file in files if earlier.get(file, "").partition(" ")[0] == written[file]}
    new = [file for file in files if file not in kept]
    with ThreadPoolExecutor(READERS) as pool:
        digests = map(digest, new) if folder.local else pool.map(digest, new)  # threads would slow a disk's reads
        return kept | {file: f"{written[file]} {text}" for file, text in zip(new, digests, strict=True)}


def unchanged(stamps: Mapping[str, str], earlier: Mapping[str, str]) -> set[str]:
    """Return the files that hold what they held. A copy of a study has new times, and the same digests."""
    both = stamps.keys() & earlier.keys()
    return {file for file in both if stamps[file].partition(" ")[2] == earlier[file].partition(" ")[2]}


def read_checked(folder: Folder) -> dict[str, str]:
    """Return the stamp that each file had when it was found whole."""
    try:
        record = json.loads(folder.read(_CHECKED) or b"")
        return dict(record["files"]) if record["format_version"] == _VERSION else {}
    except (*UNREADABLE, TypeError):
        return {}


def write_checked(folder: Folder, stamps: dict[str, str]) -> None:
    folder.write(_CHECKED, json.dumps({"format_version": _VERSION, "files": stamps}).encode())
