"""Where running trials keep their files and their output, and what the study keeps of them."""

import os
import shutil
import tempfile
import uuid
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pyarrow import fs

from recem.cache.disk import cache_root
from recem.files.folder import Folder
from recem.store.store import Store

FOLDERS = "folders"
LOGS = "logs"
_SCRATCH = "scratch"
_KEY = f"{_SCRATCH}/key"


@dataclass(frozen=True)
class TrialScratch:
    """One trial's place on one node. Nothing is there until the trial makes it."""

    path: Path

    @staticmethod
    def temporary() -> "TrialScratch":
        """Return a place for a trial that belongs to no study."""
        return TrialScratch(Path(tempfile.gettempdir(), f"recem-{uuid.uuid4().hex}", "trials", "only"))

    @property
    def node_folder(self) -> Path:
        """The folder that the study has on this node, for as long as it runs."""
        return self.path.parents[1]

    @property
    def folder(self) -> Path:
        """The folder that the user's code gets."""
        return self.path / "folder"

    @property
    def output(self) -> Path:
        return self.path / "output.log"

    @property
    def reports(self) -> Path:
        return self.path / "reports.jsonl"

    @property
    def has_files(self) -> bool:
        return self.folder.is_dir() and any(self.folder.iterdir())

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)


@dataclass(frozen=True)
class ScratchPlaces:
    """Where a study's trials have their places: with the driver's if a node sees that, and else in the node's cache."""

    on_driver: Path
    """A folder whose name is unique to the study."""
    code_id: str
    """The hash of the user's code, so that edited code never goes on from the files of the old."""

    @property
    def is_shared(self) -> bool:
        return self.here == self.on_driver

    @property
    def here(self) -> Path:
        return self.on_driver if os.path.isdir(self.on_driver) else _in_cache(self.on_driver.name)  # noqa: PTH112

    def of_trial(self, key: str, on_driver: bool = False) -> TrialScratch:
        return TrialScratch((self.on_driver if on_driver else self.here) / "trials" / f"{key}.{self.code_id}")

    def clear_node(self) -> dict[str, bytes]:
        """Remove what this node holds apart from the driver. Return the output that was left, by trial."""
        if self.is_shared:
            return {}
        left = [TrialScratch(path) for path in self.here.glob("trials/*")]
        outputs = {trial.path.name.split(".")[0]: trial.output.read_bytes() for trial in left if trial.output.exists()}
        shutil.rmtree(self.here, ignore_errors=True)
        return outputs


@dataclass(frozen=True)
class Scratch:
    """The driver's side of the trials' places. They outlast a run that is cut short, so that its trials can go on."""

    study_folder: Folder
    places: ScratchPlaces
    is_resumed: bool

    @staticmethod
    def open(store: Store) -> "Scratch":
        folder = store.folder
        key = _key_in(folder)
        is_resumed = key is not None
        if key is None:
            key = uuid.uuid4().hex
            folder.write(_KEY, key.encode())
        on_driver = folder.local / _SCRATCH / key if folder.local else _in_cache(key)
        on_driver.mkdir(parents=True, exist_ok=True)
        return Scratch(folder, ScratchPlaces(on_driver, store.history.code_id), is_resumed)

    def collect(self, trial_id: str, key: str, keeps_folder: bool) -> None:
        """Move an ended trial's output into the study, and its folder too if that is kept. Remove the rest."""
        trial = self.places.of_trial(key, on_driver=True)
        if not trial.path.exists():
            return
        if trial.output.exists():
            self._move(trial.output, f"{LOGS}/{trial_id}.log")
        if keeps_folder and trial.has_files:
            _make_links_relative(trial.folder)
            self._move(trial.folder, f"{FOLDERS}/{trial_id}")
        trial.remove()

    def add_output(self, trial_id: str, output: bytes) -> None:
        """Store the output of a trial whose last attempt was lost with its worker."""
        if f"{trial_id}.log" not in self.study_folder.list(LOGS):
            self.study_folder.write(f"{LOGS}/{trial_id}.log", output)

    def remove(self) -> None:
        forget_scratch(self.study_folder)

    def _move(self, source: Path, name: str) -> None:
        folder = self.study_folder
        target = f"{folder.root}/{name}"
        if source.is_dir() and folder.fs.get_file_info(target).type == fs.FileType.Directory:  # its trial ran before
            folder.fs.delete_dir(target)
        if folder.local:
            Path(target).parent.mkdir(exist_ok=True)
            shutil.move(source, target)
            return
        for file in files_in(source) if source.is_dir() else [source]:
            inner = f"{target}/{file.relative_to(source)}" if source.is_dir() else target
            folder.fs.create_dir(inner.rpartition("/")[0])
            fs.copy_files(str(file), inner, destination_filesystem=folder.fs)


def forget_scratch(folder: Folder) -> None:
    """Remove what unfinished trials have left for a study. No later trial finds it, even on another node."""
    if (key := _key_in(folder)) is None:
        return
    shutil.rmtree(folder.local / _SCRATCH / key if folder.local else _in_cache(key), ignore_errors=True)
    folder.delete(_KEY)
    if folder.local:
        with suppress(OSError):  # the user may have files of their own there
            (folder.local / _SCRATCH).rmdir()


def kept_folders(folder: Folder) -> set[str]:
    """Return the ids of the trials whose folders a study has."""
    entries = folder.fs.get_file_info(fs.FileSelector(f"{folder.root}/{FOLDERS}", allow_not_found=True))
    return {entry.base_name for entry in entries}


def files_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file())


def _key_in(folder: Folder) -> str | None:
    """Return the name of a study's scratch folders. It is checked, since they are removed by that name."""
    with suppress(ValueError):
        return uuid.UUID((folder.read(_KEY) or b"").decode()).hex
    return None


def _in_cache(key: str) -> Path:
    return cache_root() / _SCRATCH / key


def _make_links_relative(folder: Path) -> None:
    """Keep links such as ``last.ckpt`` whole when their folder moves."""
    for link in [path for path in folder.rglob("*") if path.is_symlink()]:
        target = link.readlink()
        if target.is_relative_to(folder):
            link.unlink()
            link.symlink_to(os.path.relpath(target, link.parent))
