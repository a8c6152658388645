"""After each trial, finds what it has changed among the user's variables, and puts that back."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from recem.errors import InputError, first_line, some
from recem.user_code.state.arrays import CopyBudget
from recem.user_code.state.caches import CacheDetector, Fill, is_filled
from recem.user_code.state.scopes import MISSING, CachedCalls, Scope, Values
from recem.user_code.state.snapshots import Snapshot
from recem.user_code.state.variables import ATOMS, Variables

MOST_COPIED = 512 * 2**20
"""The most bytes that the copies of the user's values may take."""
_ALWAYS_CHECKED = 2
"""The number of first trials after which every value is checked.

Later checks share ``_SECONDS_TO_CHECK`` for each trial, and ``_SHARE_TO_CHECK`` of its time.
"""
_SECONDS_TO_CHECK = 0.015
_SHARE_TO_CHECK = 0.02
_TRIALS_TO_SHOW_A_CACHE = 8
_ADVICE = "Create or copy it within the function."


@dataclass(eq=False)
class _Watched:
    label: str
    snapshot: Snapshot
    seconds: float = 0.0
    """The time that its last check took."""
    was_skipped: bool = False
    is_volatile: bool = False


@dataclass
class StateChanges:
    undone: list[str] = field(default_factory=list)
    """The variables that were put back."""
    is_tainted: bool = False
    """Whether the trial started from something that an earlier one had left, and so must run again."""


class StateGuard:
    """Gives every trial the state that the first one started from. Where it cannot, it raises ``InputError``."""

    def __init__(self, variables: Variables) -> None:
        self._variables = variables
        self._first = {scope: variables.read(scope) for scope in variables.scopes}
        self._accepted = dict(self._first)
        """The first state, with the caches that may stay."""
        self._detector: CacheDetector | None = CacheDetector(variables.usage)
        self._cached: dict[tuple[Scope, Any], _Watched] = {}
        self._trials = 0
        self._credit = 0.0
        self._budget = CopyBudget(MOST_COPIED)
        labelled = {
            id(value): (scope.label_of(key), value)
            for scope, values in self._first.items()
            for key, value in values.items()
            if variables.is_value(value)
        }
        self._shared = variables.owners | labelled.keys()
        self._watched = [
            _Watched(label, Snapshot(value, self._shared, self._budget)) for label, value in labelled.values()
        ]
        for watched in self._watched:
            if watched.snapshot.is_stream:
                raise InputError(f"Each trial would go on in {watched.label} where the last one stopped. {_ADVICE}")

    def after_trial(self, settings: Mapping[str, Any], seconds: float, used_random: bool, ended: bool) -> StateChanges:
        """Undo what a trial has changed, except for the caches that may stay.

        ``settings`` are those that vary, with the seed. A trial that has not ``ended`` well fills no cache.
        """
        self._trials += 1
        self._credit += _SECONDS_TO_CHECK + _SHARE_TO_CHECK * seconds
        changed = self._changed_values()
        now = {scope: self._variables.read(scope) for scope in self._first}
        rebound = [(scope, key) for scope, values in now.items() for key in _differing(self._accepted[scope], values)]
        if not (changed or rebound):
            return StateChanges()
        is_tainted = any(watched not in self._watched for watched in changed)
        is_tainted |= any(self._undoes_a_fill(scope, key, now[scope]) for scope, key in rebound)
        only_filled = all(self._is_filled(scope, key, now[scope]) for scope, key in rebound)
        only_filled &= not (changed or is_tainted)
        if only_filled and ended and self._keep_as_cache(rebound, now, settings, used_random):
            return StateChanges()
        if is_tainted:
            self._detector = None
        labels = [*(watched.label for watched in changed), *(scope.label_of(key) for scope, key in rebound)]
        may_be_cache = only_filled and self._trials < _TRIALS_TO_SHOW_A_CACHE
        self._restore([watched for watched in changed if watched in self._watched], now)
        return StateChanges([] if may_be_cache else list(dict.fromkeys(labels)), is_tainted)

    def _changed_values(self) -> list[_Watched]:
        changed = []
        for watched in sorted([*self._watched, *self._cached.values()], key=lambda watched: watched.seconds):
            is_due = self._trials <= _ALWAYS_CHECKED or watched.is_volatile
            if not is_due and watched.seconds > self._credit:
                watched.was_skipped = True
                continue
            started = time.thread_time()
            has_changed = watched.snapshot.has_changed()
            watched.seconds = time.thread_time() - started
            self._credit -= 0 if is_due else watched.seconds
            if has_changed and watched.was_skipped:
                raise InputError(
                    f"A recent trial has changed {watched.label}, and later ones may have started from that. "
                    f"{_ADVICE} Then choose another --out."
                )
            watched.was_skipped = False
            watched.is_volatile |= has_changed
            if has_changed:
                changed.append(watched)
        return changed

    def _undoes_a_fill(self, scope: Scope, key: Any, now: Values) -> bool:
        accepted = self._accepted[scope]
        if isinstance(scope, CachedCalls) or accepted is self._first[scope]:
            return False
        was_filled = accepted.get(key, MISSING) is not self._first[scope].get(key, MISSING)
        return was_filled or not self._is_filled(scope, key, now)

    def _is_filled(self, scope: Scope, key: Any, now: Values) -> bool:
        return is_filled(scope, self._accepted[scope], key, now.get(key, MISSING), self._variables.usage)

    def _keep_as_cache(
        self, rebound: list[tuple[Scope, Any]], now: dict[Scope, Values], settings: Mapping[str, Any], used_random: bool
    ) -> bool:
        if self._detector is None:
            return False
        filled = [(scope, key) for scope, key in rebound if key in now[scope]]
        snapshots = {(scope, key): Snapshot(now[scope][key], self._shared, CopyBudget(0)) for scope, key in filled}
        fills = [Fill(scope, key, snapshot.value, snapshot.digest) for (scope, key), snapshot in snapshots.items()]
        has_stream = any(snapshot.is_stream for snapshot in snapshots.values())
        if has_stream or not self._detector.may_stay(fills, settings, used_random):
            return False
        for scope, key in rebound:
            self._accepted[scope] = now[scope]
            self._cached.pop((scope, key), None)
        for (scope, key), snapshot in snapshots.items():
            if self._variables.is_value(snapshot.value):
                self._cached[scope, key] = _Watched(scope.label_of(key), snapshot)
        return True

    def _restore(self, changed: list[_Watched], now: dict[Scope, Values]) -> None:
        """Put the first state back. Caches go too, since they may have been filled from what is put back."""
        replaced = self._rebuild(changed)
        for scope, first in self._first.items():
            if isinstance(scope, CachedCalls):
                if _differing(first, now[scope]) or any(id(value) in replaced for value in first.values()):
                    scope.write({})
                    self._first[scope] = {}
                continue
            self._first[scope] = first = {key: replaced.get(id(value), value) for key, value in first.items()}
            if changes := {key: first.get(key, MISSING) for key in _differing(first, now[scope])}:
                scope.write(changes)
        self._accepted = dict(self._first)
        self._cached.clear()

    def _rebuild(self, changed: list[_Watched]) -> dict[int, Any]:
        """Return new values for the changed ones, and for those that hold them, by the old ones' ids."""
        for watched in changed:
            if not watched.snapshot.put_arrays_back():
                raise _carry_over_error(watched, f"it is too large to put back (over {MOST_COPIED // 2**20} MB in all)")
        stale = {id(watched.snapshot.value): watched for watched in changed if watched.snapshot.has_changed()}
        while holders := self._holders_of(stale):
            stale |= {id(watched.snapshot.value): watched for watched in holders}
        # The old values are kept alive, so that no new object gets the id of one meanwhile.
        old_values = [watched.snapshot.value for watched in stale.values()]
        replaced: dict[int, Any] = {}

        def current(value: Any) -> Any:
            if id(value) in stale and id(value) not in replaced:
                replaced[id(value)] = value  # for now, in case two of them hold each other
                replaced[id(value)] = _rebuilt(stale[id(value)], current)
            return replaced.get(id(value), value)

        for value in old_values:
            current(value)
        self._shared -= replaced.keys()
        self._shared |= {id(value) for value in replaced.values()}
        for watched in stale.values():
            self._budget.left += watched.snapshot.size
            watched.snapshot = Snapshot(watched.snapshot.value, self._shared, self._budget)
        return replaced

    def _holders_of(self, stale: Mapping[int, _Watched]) -> list[_Watched]:
        others = [watched for watched in self._watched if id(watched.snapshot.value) not in stale]
        return [watched for watched in others if _holds_any(watched.snapshot, stale)]


def _rebuilt(watched: _Watched, current: Any) -> Any:
    try:
        watched.snapshot.rebuild(current)
    except InputError:
        raise
    except Exception as error:
        raise _carry_over_error(watched, f"it cannot be put back: {first_line(error).rstrip('.')}") from None
    return watched.snapshot.value


def _holds_any(snapshot: Snapshot, ids: Mapping[int, object]) -> bool:
    return not snapshot.is_opaque and any(id(value) in ids for value in snapshot.references)


def _differing(before: Values, now: Values) -> list[Any]:
    return [key for key in before | now if not _is_same(before.get(key, MISSING), now.get(key, MISSING))]


def _is_same(old: object, new: object) -> bool:
    return old is new or (type(old) is type(new) and type(old) in ATOMS and old == new)


def _carry_over_error(watched: _Watched, reason: str) -> InputError:
    return InputError(
        f"A trial has changed {watched.label}, so the next would start from that, and {reason}. {_ADVICE}"
    )


def undone_note(labels: list[str]) -> str:
    return (
        f"Trials change {some(labels, 4)}. That is undone after each trial, so that all start alike. "
        "To load data only once, return it from a function under @functools.cache, and do not change it."
    )
