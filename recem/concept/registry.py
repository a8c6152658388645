"""Things that are chosen by name: models, realigners, policies, metrics and data sets."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar

from recem.errors import InputError, unknown

T = TypeVar("T")
_REGISTRIES: "list[Registry[Any]]" = []


def own_entries() -> list[Any]:
    """Return all that the user has registered, of every kind."""
    return [entry for registry in _REGISTRIES for entry in registry.own.values()]


class Registry(Mapping[str, T]):
    """The built-in and the user's entries of one kind. ``reserved`` words mean something else in the same setting."""

    def __init__(self, what: str, reserved: Sequence[str] = ()) -> None:
        self.what = what
        self.reserved = reserved
        self.built_in: dict[str, T] = {}
        """The entries that come with recem, which cannot be replaced."""
        self.own: dict[str, T] = {}
        """The user's entries. One may replace another of its name, as when a notebook's cell runs again."""
        _REGISTRIES.append(self)

    def check_name(self, name: str) -> None:
        if not isinstance(name, str) or not name:
            raise InputError(f"Give the {self.what} a name, in brackets after the decorator; got {name!r}.")
        if name in self.built_in or name in self.reserved:
            raise InputError(f"The {self.what} {name!r} is taken.")

    def add(self, name: str, entry: T) -> None:
        self.check_name(name)
        self.own[name] = entry

    def require(self, name: str) -> T:
        if name not in self:
            raise InputError(
                f"{unknown(self.what, name, [*self, *self.reserved])} Import one of your own first (--import FILE)."
            )
        return self[name]

    def __getitem__(self, name: str) -> T:
        return self.own[name] if name in self.own else self.built_in[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.built_in | self.own)

    def __len__(self) -> int:
        return len(self.built_in) + len(self.own)
