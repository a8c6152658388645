"""The errors that reach a user, and help in wording them."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches


class InputError(ValueError):
    """A mistake in the input. The command line prints the message and exits with 2."""


class UnusableGpu(InputError):
    """A GPU is there, or was granted, and torch cannot compute on it."""


class StudyFailed(RuntimeError):
    """A study cannot go on, through no mistake in its input. What is stored stays readable."""


def unknown(what: str, name: str, known: Iterable[str]) -> InputError:
    """An error for a name that does not exist, with the nearest one that does."""
    names = list(known)
    near = get_close_matches(name, names, n=1)
    hint = f"Did you mean {near[0]!r}?" if near else f"Choose from: {some(names, 12)}."
    return InputError(f"Unknown {what} {name!r}. {hint}")


def some(items: Sequence[object], most: int = 8, separator: str = ", ") -> str:
    """The first few items, and how many more there are."""
    shown = separator.join(str(item) for item in items[:most])
    return shown if len(items) <= most else f"{shown}{separator}and {len(items) - most} more"
