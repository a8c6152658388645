"""Which paths may hold a user's data, and which belong to the system, a library or the study itself."""

import os
import sys
import tempfile
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from recem.user_code.files import is_installed

_SYSTEM = ("/proc", "/sys", "/dev", "/etc", "/usr", "/bin", "/sbin", "/lib", "/run", "/var/lib", "/var/cache")


def absolute(path: str | Path) -> Path:
    """Return an absolute path. Links are not followed, so that pointing one at other data shows as a change."""
    return Path(os.path.normpath(Path(path).absolute()))


def is_within(path: Path, folders: Collection[Path]) -> bool:
    return any(candidate in folders for candidate in (path, *path.parents))


def outermost(folders: set[Path]) -> set[Path]:
    return {folder for folder in folders if folders.isdisjoint(folder.parents)}


@dataclass(frozen=True)
class Surroundings:
    """What the driver knows of a run."""

    modules: dict[str, str]
    """The label of each of the user's modules."""
    sources: frozenset[Path]
    """The files of those modules, which are hashed as code."""
    out: Path | None
    """The study's folder, if it is local."""
    since: float
    """When the run began. What was changed later is the trials' own output, unless it was known before."""


class Places:
    def __init__(self, surroundings: Surroundings, scratch: Path | None = None) -> None:
        self._scratch = {scratch} if scratch else set()
        self.working = Path.cwd()
        self._sources = surroundings.sources
        self._out = surroundings.out
        self._system = {Path(folder) for folder in (*_SYSTEM, sys.prefix)}
        busy_folders: list[str | Path] = [self.working, tempfile.gettempdir(), self._out or self.working, *sys.path]
        self._too_wide = {folder for path in map(absolute, busy_folders) for folder in (path, *path.parents)}

    def name_of(self, path: Path) -> str:
        return str(path.relative_to(self.working) if path.is_relative_to(self.working) else path)

    def is_input(self, path: Path) -> bool:
        return not (self.is_ignored(path) or path.resolve() in self._sources)

    def is_too_wide(self, folder: Path) -> bool:
        """Return whether a folder holds much that has nothing to do with the function.

        Python itself lists the folders that it imports from.
        """
        return folder in self._too_wide or self.is_ignored(folder)

    def is_ignored(self, path: Path) -> bool:
        """Return whether a path belongs to the study or its trials, Git, a library or the system.

        Libraries keep their caches and settings in the home's hidden folders.
        """
        is_of_study = self._out not in (None, self.working) and path.is_relative_to(str(self._out))
        if is_of_study or is_within(path, self._scratch) or is_installed(str(path)) or ".git" in path.parts:
            return True
        if path.is_relative_to(self.working) and self.working not in (Path("/"), Path.home()):
            return False
        is_mounted = path.is_relative_to("/dev/shm") or path.is_relative_to("/run/media")
        return (is_within(path, self._system) and not is_mounted) or str(path).startswith(f"{Path.home()}/.")

    def common_folders(self, folders: set[Path], most: int) -> set[Path]:
        """Return at ``most`` so many folders that hold all these, unless that takes one above the working folder."""
        while len(folders := outermost(folders)) > most:
            depth = max(len(folder.parts) for folder in folders)
            above = {folder.parent if len(folder.parts) == depth else folder for folder in folders}
            if not above.isdisjoint(self.working.parents):
                break
            folders = above
        return folders
