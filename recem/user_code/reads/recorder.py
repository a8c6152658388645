"""Decides which of the things that trials touch are their inputs, in the process that runs them."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from importlib.util import source_from_cache
from pathlib import Path

from recem.records import Reading
from recem.user_code.reads.hooks import MOST_FILES, Trace
from recem.user_code.reads.named import SCRIPTS, is_file, is_folder, named_by_script, paths_among
from recem.user_code.reads.places import Places, Surroundings, absolute, is_within, outermost
from recem.user_code.reads.stamps import stamped

_MOST_TREES = 8
"""The most folders that are followed for one type of file. More are followed by the folders above them."""
_SELDOM_OUTPUT = (*SCRIPTS, ".parquet", ".arrow", ".feather")
_MACHINE_VARIABLES = re.compile(
    r"(SLURM|PBS|LSB|SGE|OMPI|RAY|NCCL|CUDA_VISIBLE|MASTER|KUBERNETES|SSH)_.*|.*_NUM_THREADS"
    r"|(LOCAL_)?(RANK|WORLD_SIZE)|HOSTNAME|HOME|USER|PWD|PATH|PYTHONPATH|TMPDIR|TERM|DISPLAY"
)
"""Variables that say where a job runs, and differ whenever it is started again."""


class Recorder:
    def __init__(self, surroundings: Surroundings, scratch: Path) -> None:
        """``scratch`` holds the trials' own folders, whose files are never inputs."""
        self.trace = Trace(surroundings.modules)
        self._places = Places(surroundings, scratch)
        self._stamped = partial(stamped, folder=self._places.working, since=surroundings.since)
        self._stamped_once = cache(self._stamped)
        self._named: set[Path] = set()
        self._opened: set[Path] = set()
        """The input files that are followed one by one."""
        self._trees: dict[str, set[Path]] = defaultdict(set)
        """The folders that stand for too many files, by suffix."""
        self._listed: set[Path] = set()
        self._seen_listed: set[str] = set()
        self._written: dict[tuple[Path, str], set[str]] = {}
        self._counted: dict[tuple[str, str, str], int] = {}

    def add_texts(self, values: Collection[str], literals: Collection[str]) -> None:
        """Follow the paths that some texts name.

        ``values`` are the texts in the function's variables and settings, and ``literals`` those in its code.
        """
        self._add_named(paths_among(values, literals))

    def readings(self) -> list[Reading]:
        """Return the inputs of all trials so far. Files are stamped again after each trial, and a folder only once."""
        self._take_trace()
        variables = [name for name in self.trace.variables if not _MACHINE_VARIABLES.fullmatch(name)]
        readings = [self._stamped(Reading("variable", name)) for name in variables]
        readings += map(self._file_reading, self._opened | set(filter(is_file, self._named)))
        readings += map(self._folder_reading, self._folders_to_follow())
        return [reading for reading in readings if reading.content is not None or reading.is_written]

    def _file_reading(self, path: Path) -> Reading:
        is_certain = path in self._opened or path.suffix in _SELDOM_OUTPUT
        is_written = path.name in self._written.get((path.parent, path.suffix), ())
        reading = Reading("file", self._places.name_of(path), is_certain=is_certain, is_written=is_written)
        reading = reading if is_written else self._stamped(reading)
        if reading.content is None or reading.is_new:  # or each trial's own files would pile up here
            self._named.discard(path)
            self._opened.discard(path)
        return reading

    def _folder_reading(self, reading: Reading) -> Reading:
        root = self._places.working / reading.name
        written = (folder for folder, suffix in self._written if reading.suffix in ("", suffix))
        is_written = any(folder.is_relative_to(root) for folder in written)
        reading = replace(self._stamped_once(reading), is_written=is_written)
        if not reading.is_certain and (reading.content is None or reading.is_new):
            self._named.discard(root)
            self._listed.discard(root)
        return reading

    def _take_trace(self) -> None:
        self._written |= {(folder, suffix): names for folder, suffix, names in self._grown_folders("written")}
        crowded: dict[str, set[Path]] = defaultdict(set)
        opened: dict[str, set[Path]] = defaultdict(set)
        for path in self._opened:
            opened[path.suffix].add(path)
        for folder, suffix, names in self._grown_folders("read"):
            if is_within(folder, self._trees[suffix]):
                continue
            if suffix == ".pyc":  # a module that is imported by a computed name
                self._add_named({_source_of(folder / name) for name in names})
            elif len(names) > MOST_FILES or len(opened[suffix]) > MOST_FILES:
                crowded[suffix].add(folder)
            else:
                opened[suffix].update(filter(self._places.is_input, (folder / name for name in names)))
        for suffix, paths in opened.items():
            if len(paths) > MOST_FILES:
                crowded[suffix].update(path.parent for path in paths)
                paths.clear()
        for suffix, folders in crowded.items():
            self._trees[suffix] = self._places.common_folders(self._trees[suffix] | folders, _MOST_TREES)
        self._opened = set().union(*opened.values())
        listed = {absolute(folder) for folder in self.trace.listed - self._seen_listed}
        self._seen_listed |= self.trace.listed
        listed = {folder for folder in listed if is_folder(folder) and not self._places.is_too_wide(folder)}
        self._listed = outermost(self._listed | listed)
        self._add_named(paths_among(self.trace.named))
        self.trace.named.clear()

    def _grown_folders(self, use: str) -> Iterator[tuple[Path, str, set[str]]]:
        """Yield the folders in which more files of some suffix have been used that way since the last call."""
        for (folder, suffix), names in self.trace.files[use].items():
            if self._counted.get((use, folder, suffix)) != len(names):
                self._counted[use, folder, suffix] = len(names)
                if not self._places.is_ignored(path := absolute(folder or "/")):
                    yield path, suffix, names

    def _add_named(self, paths: set[Path]) -> None:
        """Follow these paths, the paths that scripts among them name, and so on."""
        for path in filter(self._places.is_input, paths):
            if path not in self._named:
                self._named.add(path)
                if path.suffix in SCRIPTS:
                    more, variables = named_by_script(path)
                    self.trace.variables |= variables
                    self._add_named(more)

    def _folders_to_follow(self) -> set[Reading]:
        name_of = self._places.name_of
        readings = {
            Reading("tree", name_of(path), suffix) for suffix, folders in self._trees.items() for path in folders
        }
        # A file that is added beside those of a listed folder would be read too.
        readings |= {
            Reading("listing", name_of(folder), path.suffix)
            for path in self._opened
            for folder in self._listed.intersection(path.parents)
        }
        # Of a folder in which nothing is known to be read, anything may be.
        known = self._opened.union(*self._trees.values(), filter(is_file, self._named))
        explained = {folder for path in known for folder in (path, *path.parents)}
        folders = {path for path in self._named | self._listed if path not in explained and is_folder(path)}
        folders = {path for path in folders if not (self._places.is_too_wide(path) or is_within(path, known))}
        return readings | {Reading("tree", name_of(folder), is_certain=False) for folder in outermost(folders)}


def _source_of(compiled: Path) -> Path:
    with suppress(ValueError):
        return Path(source_from_cache(str(compiled)))
    return compiled
