"""A study as it may be shown and published: without its keys, tokens and passwords.

The store itself keeps a setting that is one, since a resumed study must give it to its trials.
"""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from recem.config.space import Point, corners
from recem.files.credentials import (
    HIDDEN,
    command_without_secrets,
    is_secret_name,
    looks_random,
    secrets_in,
    without_secrets,
)
from recem.store.declaration import Declaration
from recem.store.history import History
from recem.store.manifest import Manifest
from recem.store.store import Store

_FREE_TEXT = {"question", "fixed", "defaults", "space", "spaces", "compare", "command"}
"""The general fields that may hold secrets. Every field of a kind's own may too."""


class Redaction:
    def __init__(self, study: Declaration) -> None:
        declared = _declared_values(study)
        # Several plain words, such as the columns to choose among, are no keys.
        hidden = {
            name: values if len(values) == 1 else list(filter(looks_random, values))
            for name, values in declared.items()
            if is_secret_name(name)
        }
        nested = secrets_in([values for name, values in declared.items() if name not in hidden])
        self.secrets = {*nested, *(value for values in hidden.values() for value in values)}
        self._stand_ins: dict[str, dict[str, str]] = {}
        """By setting, what is shown for each of its values. No two are shown alike."""
        for name, values in declared.items():
            shown = [
                HIDDEN if value in hidden.get(name, ()) else without_secrets(value, self.secrets) for value in values
            ]
            if len(set(shown)) < len(shown):
                shown = [text.replace(HIDDEN, f"<hidden {place}>") for place, text in enumerate(shown, start=1)]
            self._stand_ins[name] = dict(zip(values, shown, strict=True))

    def revealed(self, point: Point) -> Point:
        """Return a point with the original values in place of their stand-ins."""
        originals = {
            (name, shown): value for name, stand_ins in self._stand_ins.items() for value, shown in stand_ins.items()
        }
        return {name: originals.get((name, str(value)), value) for name, value in point.items()}

    def of(self, value: Any, setting: str = "") -> Any:
        """Hide the secrets in any JSON value, or in a value of the given setting."""
        if isinstance(value, dict):
            return {key: self.of(inner, key if key in self._stand_ins else setting) for key, inner in value.items()}
        if isinstance(value, list):
            return [self.of(inner, setting) for inner in value]
        if not isinstance(value, str):
            return value
        return self._stand_ins.get(setting, {}).get(value) or without_secrets(value, self.secrets)

    def of_study(self, study: Declaration) -> Declaration:
        fields = study.model_dump(exclude_unset=True)
        for name in fields.keys() - (Declaration.model_fields.keys() - _FREE_TEXT):
            fields[name] = self.of(command_without_secrets(fields[name]) if name.endswith("command") else fields[name])
        return type(study).model_validate(fields)

    def of_history(self, history: History) -> History:
        reads = {
            label: reading
            for label, reading in history.reads.items()
            if self.of(label) == label and not (reading.kind == "variable" and is_secret_name(reading.name))
        }
        shown = self.of(history.model_dump(include={"origin", "rounds", "suggested"}, mode="json"))
        return History.model_validate(history.model_dump() | shown | {"reads": reads})


def _declared_values(study: Declaration) -> dict[str, list[str]]:
    """Return the texts that the study names for each setting."""
    pairs = [pair for point in (study.defaults, study.fixed, *study.compare.values()) for pair in point.items()]
    for label in (None, *study.spaces):
        pairs += [(name, value) for name, span in study.ranges_of(label).items() for value in corners(span)]
    texts: dict[str, list[str]] = {}
    for name, value in dict.fromkeys(pairs):
        if isinstance(value, str) and value not in ("", "None") and not value.startswith("<hidden"):
            texts.setdefault(name, []).append(value)
    return texts


class RedactedStore(Store):
    """A view of another store, with its secrets hidden. It saves no study, which would lose the secrets."""

    def __init__(self, store: Store) -> None:
        self.redaction = Redaction(store.study)
        study, history = self.redaction.of_study(store.study), self.redaction.of_history(store.history)
        super().__init__(store.folder, Manifest(study, history, store.manifest.packed))
        self.damaged = store.damaged
        self.original = store.study

    def trials(self, columns: Sequence[str] | None = None) -> pd.DataFrame:
        trials = super().trials(columns)
        for name in ("error", *self.study.defaults):
            if name in trials and self.manifest.columns[name] == "string":
                shown = {text: self.redaction.of(text, name) for text in trials[name].dropna().unique()}
                trials[name] = trials[name].map(shown).astype(trials[name].dtype)
        return trials

    def save_study(self) -> None:
        raise NotImplementedError("A redacted store is only read.")
