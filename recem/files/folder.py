"""A folder, local or behind a ``pyarrow.fs`` URI, whose files appear whole or not at all."""

import copy
import os
import uuid
from pathlib import Path

import pyarrow as pa
from pyarrow import fs

from recem.errors import InputError
from recem.files.credentials import without_credentials


class Folder:
    def __init__(self, location: str | Path) -> None:
        given = str(location).rstrip("/") or "/"
        self.location = without_credentials(given)
        """The folder's name for messages. It may lack what is needed to open the folder."""
        if "://" in given:
            try:
                self.fs, self.root = fs.FileSystem.from_uri(given)
            except (pa.ArrowException, OSError) as error:
                raise InputError(f"{self.location} cannot be opened: {without_credentials(str(error))}") from None
        else:
            self.fs = fs.LocalFileSystem()
            self.root = str(Path(location).expanduser().resolve())

    @property
    def local(self) -> Path | None:
        return Path(self.root) if isinstance(self.fs, fs.LocalFileSystem) else None

    def inside(self, folder: str) -> "Folder":
        inner = copy.copy(self)
        inner.location = self.name(folder)
        inner.root = f"{self.root}/{folder}"
        return inner

    def name(self, file: str) -> str:
        """Return a file's name as the user would type it."""
        base, mark, query = self.location.partition("?")
        return f"{base}/{file}{mark}{query}"

    def read(self, file: str) -> bytes | None:
        try:
            with self.fs.open_input_file(f"{self.root}/{file}") as stream:
                return stream.read()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def write(self, file: str, content: bytes) -> None:
        try:
            if self.local:
                _write_whole(self.local / file, content)
            else:
                self._upload(f"{self.root}/{file}", content)
        except OSError as error:
            raise OSError(error.errno, error.strerror or str(error), self.name(file)) from error

    def _upload(self, path: str, content: bytes) -> None:
        if self.fs.type_name in ("s3", "gcs", "abfs"):  # an object exists only once it is complete
            with self.fs.open_output_stream(path, compression=None) as stream:
                stream.write(content)
            return
        folder = path.rpartition("/")[0]
        partial = f".{uuid.uuid4().hex}"
        self.fs.create_dir(folder)
        with self.fs.open_output_stream(f"{folder}/{partial}", compression=None) as stream:
            stream.write(content)
        self.fs.move(f"{folder}/{partial}", path)

    def delete(self, file: str) -> None:
        if self.fs.get_file_info(f"{self.root}/{file}").is_file:
            self.fs.delete_file(f"{self.root}/{file}")

    def list(self, folder: str) -> dict[str, fs.FileInfo]:
        """Return the files in a folder by name, less hidden ones."""
        entries = self.fs.get_file_info(fs.FileSelector(f"{self.root}/{folder}", allow_not_found=True))
        return {info.base_name: info for info in entries if info.is_file and not info.base_name.startswith((".", "_"))}


def _write_whole(file: Path, content: bytes) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    partial = file.with_name(f".{uuid.uuid4().hex}")  # Parquet readers pass over hidden files
    try:
        with partial.open("wb") as stream:
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(file)
    finally:
        partial.unlink(missing_ok=True)
