"""Finds the file that a cell names: as it is written, without its ending, in a subfolder, or by a foreign path."""

import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cached_property
from itertools import compress
from pathlib import Path

from PIL import Image

from recem.errors import some
from recem.files.cells import Table

Parts = tuple[str, ...]
"""A path's name and then its folders, from the inside out."""

_NO_PICTURES = frozenset({"BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF"})


def images_below(folder: Path) -> Iterator[Path]:
    """Yield the image files at any depth, in order. Hidden ones are left out, and a linked folder is entered once."""
    endings = {end for end, kind in Image.registered_extensions().items() if kind in Image.OPEN.keys() - _NO_PICTURES}
    entered = set()
    for place, folders, names in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(place)) in entered:
            folders.clear()
            continue
        entered.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        files = (Path(place, name) for name in sorted(names) if not name.startswith("."))
        yield from (file for file in files if file.suffix.lower() in endings)


def as_written(table: Table, column: str, folder: Path) -> list[Path]:
    return [folder / cell.replace("\\", "/") for cell in table.text(table.require(column))]


class ImageFolder:
    """The folder that holds a table's images. It is listed only if a path does not lead to a file as it is written."""

    def __init__(self, table: Table, column: str, home: Path, setting: str) -> None:
        """A relative ``setting`` begins at ``home``, unless the images are found only from the working folder."""
        self.path = home
        self._is_named = bool(setting)
        if setting:
            given = Path(setting).expanduser()
            places = [place for place in ((home / given).resolve(), given.resolve()) if place.is_dir()]
            holding = (place for place in places if any(map(_is_file, as_written(table, column, place))))
            self.path = next(holding, places[0] if places else (home / given).resolve())

    def files(self, table: Table, column: str) -> list[Path]:
        """Return each row's file. One that is not found keeps the path that the row gives."""
        column = table.require(column)
        files = as_written(table, column, self.path)
        is_there = list(map(_is_file, files))
        if all(is_there) or (any(is_there) and not self._is_named):
            return files
        cells = [_parts(cell) for cell in table.text(column)]
        present = set(compress(cells, is_there))
        lost = [row for row, cell in enumerate(cells) if cell and not is_there[row]]
        # A folder that repeats the names of images that are in their place holds their masks or thumbnails.
        copies = {file[1:] for cell in present for file in self._ending_in(cell[:1]) if file[1:] != cell[1:]}
        copies -= {cell[1:] for cell in present}
        ends = Counter(cell[:length] for cell in set(cells) for length in range(1, len(cell) + 1))
        matches = {row: self._match(cells[row], ends, copies) for row in lost}
        some_agree = bool(present) or any(agrees for _, agrees in matches.values())
        for row, (found, agrees) in matches.items():
            if some_agree and not agrees:  # the table's folders are the real ones, so this is another image
                continue
            if len(found) > 1:
                shown = some([str(file.relative_to(self.path)) for file in found], 3)
                problem = f"fits {len(found)} files in {self.path} ({shown}). Name the folder of the right ones"
                raise table.error(column, table.cells.index[row], problem)
            files[row] = found[0] if found else files[row]
        return files

    def _match(self, cell: Parts, ends: Counter[Parts], copies: set[Parts]) -> tuple[list[Path], bool]:
        """Return the files that share the longest end with a cell, and whether no folder of theirs contradicts it."""
        for length in range(len(cell), 0, -1):
            if length < len(cell) and ends[cell[:length]] > 1:  # this end no longer tells the table's images apart
                break
            if files := [file for file in self._ending_in(cell[:length]) if file[1:] not in copies]:
                agreeing = [file for file in files if length in (len(cell), len(file))]
                return [path for file in agreeing or files for path in self._listing[file]], bool(agreeing)
        return [], False

    def _ending_in(self, end: Parts) -> list[Parts]:
        return self._by_end.get(end, [])

    @cached_property
    def _listing(self) -> dict[Parts, list[Path]]:
        listing = defaultdict(list)
        for file in images_below(self.path):
            listing[_parts(str(file.relative_to(self.path)))].append(file)
        return listing

    @cached_property
    def _by_end(self) -> dict[Parts, list[Parts]]:
        by_end = defaultdict(list)
        for file in self._listing:
            for name in (file[0], file[0].rpartition(".")[0]):
                for length in range(1, len(file) + 1):
                    by_end[name, *file[1:length]].append(file)
        return by_end


def _parts(path: str) -> Parts:
    """Split a path of any system. Case is ignored, as it is on Windows and macOS."""
    parts = re.split(r"[/\\]", unicodedata.normalize("NFC", path).casefold())
    return tuple(part for part in reversed(parts) if part not in ("", "."))


def _is_file(file: Path) -> bool:
    return os.path.isfile(file)  # noqa: PTH113 (pathlib raises if the name is too long)
