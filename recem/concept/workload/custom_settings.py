"""Finds the ``custom.*`` settings that nothing reads. A study of one would answer that it does not matter."""

from collections.abc import Collection, Iterator
from types import FunctionType
from typing import Any

from recem.errors import listed
from recem.records import Outcome
from recem.user_code.bytecode import names_in, strings_in
from recem.user_code.fingerprint import UserCode


class WatchedSettings(dict):
    """Stands in for ``settings.custom``, and notes what is read from it."""

    def __init__(self, values: Any = ()) -> None:
        super().__init__(values)
        self.read: set[str] = set()

    def __getitem__(self, name: str) -> Any:
        self.read.add(name)
        return super().__getitem__(name)

    def get(self, name: str, default: Any = None) -> Any:
        self.read.add(name)
        return super().get(name, default)

    def __iter__(self) -> Iterator[str]:
        # With this defined, unpacking and copying go through __getitem__.
        return super().__iter__()

    def items(self) -> Any:
        self.read.update(self)
        return super().items()

    def values(self) -> Any:
        self.read.update(self)
        return super().values()


class CustomSettingsCheck:
    """Tells whether a trial has left unread any of the ``chosen`` settings: those that its study sets or varies.

    A setting is read if a trial looks it up or has a loss of its name, or if code that can run names it. The last
    allows for a setting that is read only under some values of another.
    """

    def __init__(self, code: UserCode, chosen: Collection[str]) -> None:
        self._chosen = [name for name in chosen if name.startswith("custom.")]  # no other can mislead
        library_bases = [base for cls in code.classes for base in cls.__mro__ if base not in code.classes]
        called = {name for function in code.functions for name in names_in(function.__code__)}
        called |= {name for base in library_bases for name in dir(base)}
        called -= {"uses"}
        methods = {member for cls in code.classes for member in vars(cls).values() if isinstance(member, FunctionType)}
        live = [function for function in code.functions if function not in methods or function.__name__ in called]
        self._named = {text.removeprefix("custom.") for function in live for text in strings_in(function.__code__)}
        self._looks_up = any("custom" in names_in(function.__code__) for function in live)

    def refusal(self, active: list[str], watched: WatchedSettings, outcome: Outcome) -> str | None:
        """Return why the study must stop, or None. ``active`` are the settings that bear on the trial."""
        is_partly_run = outcome.facts["cached_stages"] or outcome.facts["resumed_epochs"]
        if outcome.status != "complete" or (is_partly_run and self._looks_up):
            return None
        losses = [name.removeprefix("loss_") for name in outcome.epoch_columns if name.startswith("loss_")]
        read = {f"custom.{name}" for name in (*self._named, *watched.read, *losses)}
        unread = [name for name in self._chosen if name in active and name not in read]
        if not unread:
            return None
        bare = unread[0].removeprefix("custom.")
        return (
            f"Nothing read {listed(unread)}, so no value of it can change a result. Read it as "
            f"settings.custom[{bare!r}], or name the loss that it weights {bare!r}. The losses are now "
            f"{listed([repr(name) for name in losses if name != 'total'])}."
        )
