"""Tells a cache of data, which may stay for the next trial, from state that must not."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

from recem.user_code.state.scopes import MISSING, CachedCalls, Items, Scope, Values
from recem.user_code.state.usage import Usage
from recem.user_code.state.variables import ATOMS

SEED = "trial.seed"
_MOST_REMEMBERED = 200_000


@dataclass(frozen=True)
class Fill:
    """A value in a place that was empty."""

    scope: Scope
    key: Any
    value: Any
    digest: Hashable


def is_filled(scope: Scope, before: Values, key: Any, value: Any, usage: Usage) -> bool:
    """Return whether a change looks like the filling of a cache."""
    if isinstance(scope, CachedCalls):
        return True
    if isinstance(scope, Items):
        return not before
    if scope.name is not None and usage.is_read_whole(scope.name):
        return False
    return value is not MISSING and (before.get(key) is None or before[key] is False)


class CacheDetector:
    """Lets a fill stay once it is known not to depend on the trial that made it.

    The code may show that. Otherwise, trials that differ in each setting and in their seeds must fill it alike.
    """

    def __init__(self, usage: Usage) -> None:
        self._usage = usage
        self._suspects: dict[Hashable, dict[str, Any]] = {}
        """The settings that were the same whenever a fill was made, for each fill."""

    def may_stay(self, fills: list[Fill], settings: Mapping[str, Any], used_random: bool) -> bool:
        """Return whether a trial's fills may stay: all or none, since one may be the flag that guards the others."""
        if len(self._suspects) > _MOST_REMEMBERED:
            self._suspects.clear()
        data = [fill for fill in fills if not isinstance(fill.value, bool) or isinstance(fill.scope, CachedCalls)]
        suspects = [self._suspects_of(fill, settings, used_random) for fill in data]
        is_data = any(self._is_independent(fill) or type(fill.value) not in ATOMS for fill in data)
        return is_data and not any(suspects)

    def _is_independent(self, fill: Fill) -> bool:
        if self._usage.edits_in_place and type(fill.value) not in ATOMS:
            return False
        return isinstance(fill.scope, CachedCalls) or self._usage.is_independent(fill.scope.name_of(fill.key))

    def _suspects_of(self, fill: Fill, settings: Mapping[str, Any], used_random: bool) -> dict[str, Any]:
        if self._is_independent(fill):
            suspects = {SEED: settings[SEED]} if used_random else {}
        else:  # a setting that is part of the key cannot be mistaken for another
            parts = _key_parts(fill)
            suspects = {name: value for name, value in settings.items() if value not in parts}
        place = fill.scope, fill.key, fill.digest
        earlier = self._suspects.get(place, suspects)
        self._suspects[place] = {name: value for name, value in suspects.items() if earlier.get(name, MISSING) == value}
        return self._suspects[place]


def _key_parts(fill: Fill) -> list[Any]:
    parts = fill.key if isinstance(fill.key, tuple) else [fill.key]
    return [] if isinstance(fill.scope, Items) else [part for part in parts if type(part) in ATOMS]
