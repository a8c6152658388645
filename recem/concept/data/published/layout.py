"""Finding and reading the files of a published data set, with errors that say what was expected."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from pickle import UnpicklingError

from recem.errors import InputError


@dataclass(frozen=True)
class Layout:
    """The files that a data set is expected to have, and the address at which it is published."""

    expected: str
    source: str

    def __str__(self) -> str:
        return f"Expected {self.expected}. It is published at {self.source}"

    def find(self, root: Path, *places: str) -> Path:
        """Return the first of ``places`` that exists under ``root``."""
        if path := self.look(root, *places):
            return path
        raise InputError(f"{root / places[0]} is missing. {self}")

    def look(self, root: Path, *places: str) -> Path | None:
        return next(((root / place).resolve() for place in places if (root / place).exists()), None)

    @contextmanager
    def reading(self, file: Path) -> Iterator[None]:
        """Turn a failure to parse ``file`` into an error that names it."""
        try:
            yield
        except (ValueError, LookupError, TypeError, EOFError, OSError, UnpicklingError) as error:
            raise InputError(f"{file} is not the expected file ({error}). {self}") from None

    def numbered(self, file: Path) -> dict[int, str]:
        """Read a file of ``id text`` lines."""
        with self.reading(file):
            lines = [line.split(None, 1) for line in file.read_text("utf-8-sig").splitlines() if line.strip()]
            if not lines:
                raise ValueError("it is empty")
            return {int(number): text.strip() for number, text in lines}
