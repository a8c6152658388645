"""The errors that reach a user, and help in wording them."""

from collections.abc import Callable, Iterable, Sequence
from difflib import get_close_matches

Notify = Callable[[str], None]
"""A function that tells the user something that is no error."""


class InputError(ValueError):
    """A mistake in the input. The command line prints the message and exits with 2."""


class UnusableGpu(InputError):
    """A GPU is there, or was granted, and torch cannot compute on it."""


class StudyFailed(RuntimeError):
    """A study cannot go on, through no mistake in its input. What is stored stays readable."""


class ClusterFault(BaseException):
    """The cluster has failed a running trial. It is no ``Exception``, so that no trial takes it for its own error."""


class TrainingFailed(RuntimeError):
    """``recem.train`` ended without results. Its ``status`` is ``"failed"`` or ``"diverged"``."""

    def __init__(self, status: str, error: str | None) -> None:
        super().__init__(status, error)
        self.status = status
        self.error = error

    def __str__(self) -> str:
        return f"The trial {self.status}: {self.error}"


def first_line(error: BaseException) -> str:
    """Return the first line of a library's message, as a sentence."""
    line = next(iter(str(error).strip().splitlines()), type(error).__name__)
    return line if line.endswith((".", "!", "?")) else f"{line}."


def unknown(what: str, name: str, known: Iterable[str]) -> InputError:
    """Return an error for a name that does not exist, with the nearest one that does."""
    names = list(known)
    near = get_close_matches(name, names, n=1)
    hint = f"Did you mean {near[0]!r}?" if near else f"Choose from: {some(names, 12)}."
    return InputError(f"Unknown {what} {name!r}. {hint}")


def some(items: Sequence[object], most: int = 8, separator: str = ", ") -> str:
    """Join the first few items, and say how many more there are."""
    shown = separator.join(str(item) for item in items[:most])
    return shown if len(items) <= most else f"{shown}{separator}and {len(items) - most} more"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 90 * 60 else f"{seconds / 3600:.1f} h"


def listed(items: Sequence[str]) -> str:
    return items[0] if len(items) == 1 else f"{', '.join(items[:-1])} and {items[-1]}"
