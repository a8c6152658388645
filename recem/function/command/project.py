"""The user's files behind a command: which are its code, and how they reach a node that lacks them."""

import os
import socket
import time
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from recem.cache.hashing import digest
from recem.records import Reading
from recem.user_code.fingerprint import UserCode
from recem.user_code.reads.hooks import parts_of_command
from recem.user_code.reads.named import SCRIPTS, is_file, named_by_script, paths_among
from recem.user_code.reads.places import Places
from recem.user_code.reads.stamps import NOT_DATA, stamped

MOST_SHIPPED_BYTES = 50 * 2**20
_MOST_ENTRIES_SEEN = 20_000
_LARGEST_UNNAMED = 2**20
_CODE_AND_SETTINGS = (*SCRIPTS, ".yaml", ".yml", ".toml", ".json", ".ini", ".cfg", ".gin")


def texts_of(commands: Iterable[Sequence[str]]) -> list[str]:
    """Return whatever may be a path in some commands. An interpreter is no file of the user's, wherever it lies."""
    words = {word for command in commands for word in command[Path(command[0]).name.startswith("python") :]}
    return sorted({part for word in words for part in parts_of_command(word)})


def named_files(texts: Collection[str], places: Places) -> list[Path]:
    """Return the files that some texts name, those that the scripts among them import or name, and so on."""
    files: dict[Path, None] = {}
    waiting = deque(sorted(paths_among(texts)))
    while waiting:
        path = waiting.popleft()
        if path not in files and is_file(path) and not places.is_ignored(path):
            files[path] = None
            waiting += sorted(named_by_script(path)[0]) if path.suffix in SCRIPTS else ()
    return list(files)


class CommandCode(UserCode):
    """A command's words and scripts. Nothing that this process has loaded bears on its trials."""

    def __init__(self, words: Sequence[str], scripts: Iterable[Path], places: Places) -> None:
        self.recorded_at = time.time()
        self.roots = {}
        self.files = {}
        self.functions = []
        self._values = {}
        self._imports = set()
        readings = [stamped(Reading("file", places.name_of(script)), places.working) for script in scripts]
        self.hashes = {"the command": digest(list(words))} | {
            reading.label: str(reading.content) for reading in readings
        }


class _File(NamedTuple):
    content: bytes
    mode: int
    changed: float


@dataclass(frozen=True)
class Project:
    """The driver's working folder, with the files that travel to other nodes."""

    working: Path
    host: str
    files: Mapping[Path, _File]

    @staticmethod
    def in_place() -> "Project":
        """Return the project of trials that run in this process, to which nothing needs to travel."""
        return Project(Path.cwd(), socket.gethostname(), {})

    @staticmethod
    def of(named: Sequence[Path]) -> "Project":
        """Pack the scripts, then the code and settings around them, then the other named files, as far as they fit."""
        scripts = [file for file in named if file.suffix in SCRIPTS]
        folders = dict.fromkeys([*(script.parent for script in scripts), Path.cwd()])
        around = (file for file in _files_below(folders) if file.suffix in _CODE_AND_SETTINGS)
        files: dict[Path, _File] = {}
        room = MOST_SHIPPED_BYTES
        for file in dict.fromkeys(chain(scripts, around, named)):
            with suppress(OSError):
                status = file.stat()
                if status.st_size <= min(room, MOST_SHIPPED_BYTES if file in named else _LARGEST_UNNAMED):
                    files[file] = _File(file.read_bytes(), status.st_mode, status.st_mtime)
                    room -= status.st_size
        return Project(Path.cwd(), socket.gethostname(), files)

    def root_on_node(self, spare: Path) -> Path:
        """Return the folder below which this node has the project at its usual paths.

        That is the root if the node has the driver's files. Otherwise they are written below ``spare``, with links to
        whatever else the node has in their folders, such as data.
        """
        is_driver = self.host == socket.gethostname()
        if os.path.isdir(self.working) and (is_driver or all(map(self._is_here, self.files))):  # noqa: PTH112
            return Path("/")
        folders = {folder for path in (*self.files, self.working / "any") for folder in path.parents}
        for folder in sorted(folders):
            below(spare, folder).mkdir(parents=True, exist_ok=True)
        for path, file in self.files.items():
            copy = below(spare, path)
            copy.write_bytes(file.content)
            copy.chmod(file.mode)
            os.utime(copy, (file.changed, file.changed))  # or it would pass for the output of a trial
        for entry in chain.from_iterable(map(_entries_of, folders)):
            with suppress(FileExistsError):
                below(spare, Path(entry)).symlink_to(entry.path)
        return spare

    def relocated(self, words: Sequence[str], root: Path) -> list[str]:
        """Return a command in which the absolute paths of the project's files lead to those below ``root``."""
        relocated = []
        for word in words:
            flag, equals, value = word.rpartition("=")
            relocated.append(f"{flag}{equals}{below(root, Path(value))}" if Path(value) in self.files else word)
        return relocated

    def _is_here(self, path: Path) -> bool:
        with suppress(OSError):
            return path.read_bytes() == self.files[path].content
        return False


def below(root: Path, path: Path) -> Path:
    return root / path.relative_to("/")


def _files_below(folders: Iterable[Path]) -> Iterator[Path]:
    """Yield the files in and below some folders, the nearest first. Environments and studies are passed over."""
    waiting = deque(folders)
    seen = set(waiting)
    room = _MOST_ENTRIES_SEEN
    while waiting and room > 0:
        entries = [entry for entry in _entries_of(waiting.popleft()) if not entry.name.startswith(".")]
        room -= len(entries)
        for entry in entries:
            path = Path(entry)
            if entry.is_file():
                yield path
            elif entry.is_dir() and path not in seen and not any(is_file(path / mark) for mark in NOT_DATA):
                waiting.append(path)


def _entries_of(folder: Path) -> list[os.DirEntry]:
    """Return what a folder holds, less Python's caches. Of a folder of data, that is only a part."""
    with suppress(OSError), os.scandir(folder) as entries:
        return [entry for entry in islice(entries, _MOST_ENTRIES_SEEN // 4) if entry.name != "__pycache__"]
    return []
