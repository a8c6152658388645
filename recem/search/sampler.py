"""The Optuna study: rebuilt from the store at each start, and told each trial's true state."""

import math
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import TrialState

from recem.config.metrics import counted_as, sign
from recem.config.settings import Point
from recem.config.space import Choice, Log, Range
from recem.store.store import Store

JOURNAL = "optuna.log"
_STATES = {"complete": TrialState.COMPLETE, "pruned": TrialState.PRUNED}


@contextmanager
def _quietly() -> Iterator[None]:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
            yield
    finally:
        optuna.logging.set_verbosity(verbosity)


class Sampler:
    """It never hears of confirm trials: even without parameters, their scores would move TPE's choices."""

    @_quietly()
    def __init__(self, store: Store, rows: list[dict[str, Any]]) -> None:
        self.store = store
        self.objectives = [store.study.metric(name) for name in store.study.objectives]
        self.distributions = {name: distribution(span) for name, span in store.study.ranges.items()}
        self._scratch = tempfile.TemporaryDirectory(prefix="recem-")
        self.journal = (store.folder.local or Path(self._scratch.name)) / JOURNAL
        for stale in (self.journal, self.journal.with_name(f"{JOURNAL}.lock")):
            stale.unlink(missing_ok=True)
        searched = sum(row["phase"] != "confirm" for row in rows)
        self.study = optuna.create_study(
            study_name=store.study.name,
            storage=JournalStorage(JournalFileBackend(str(self.journal))),
            sampler=optuna.samplers.TPESampler(seed=searched, multivariate=True, constant_liar=True),
            directions=["maximize" if sign(objective) > 0 else "minimize" for objective in self.objectives],
        )
        self.study.set_metric_names(store.study.objectives)
        self._asked: dict[str, optuna.Trial] = {}
        for row in rows:
            self.tell(row)

    @_quietly()
    def ask(self, trial_id: str) -> Point:
        trial = self.study.ask(self.distributions)
        self._asked[trial_id] = trial
        point = {}
        for name, span in self.store.study.ranges.items():
            point[name] = trial.params[name] if isinstance(span, Choice) else span.rounded(trial.params[name])
        return point

    @_quietly()
    def tell(self, row: Mapping[str, Any]) -> None:
        """Optuna has no state for a diverged trial, so it is FAIL there, with ``status`` among its attributes."""
        if row["phase"] == "confirm":
            return
        values = [counted_as(objective, row.get(objective.name)) for objective in self.objectives]
        state = _STATES.get(row["status"], TrialState.FAIL)
        if state == TrialState.COMPLETE and not all(map(math.isfinite, values)):
            state = TrialState.FAIL
        told = values if state == TrialState.COMPLETE else None
        notes = {name: row[name] for name in ("trial_id", "phase", "status", "seed")}
        if trial := self._asked.pop(row["trial_id"], None):
            for name, value in notes.items():
                trial.set_user_attr(name, value)
            self.study.tell(trial, told, state)
            return
        point = searched_point(row, self.store.study.ranges)
        params = {name: value for name, value in point.items() if _within(self.distributions[name], value)}
        distributions = {name: self.distributions[name] for name in params}
        frozen = optuna.trial.create_trial(
            state=state, values=told, params=params, distributions=distributions, user_attrs=notes
        )
        self.study.add_trial(frozen)

    def close(self) -> None:
        if not self.store.folder.local:
            self.store.folder.write(JOURNAL, self.journal.read_bytes())
        self._scratch.cleanup()


def searched_point(row: Mapping[str, Any], space: Mapping[str, Range]) -> Point:
    """A row's searched settings, less the inactive ones. pandas reads integers among nulls as floats."""
    point = {}
    for name, span in space.items():
        if (value := row.get(name)) is not None and value == value:
            whole = isinstance(span.at(0), int) and isinstance(value, float)
            point[name] = int(value) if whole else value
    return point


def distribution(span: Range) -> BaseDistribution:
    if isinstance(span, Choice):
        return CategoricalDistribution(span.values)
    if span.whole:
        return IntDistribution(int(span.low), int(span.high), log=isinstance(span, Log))
    return FloatDistribution(span.low, span.high, log=isinstance(span, Log))


def _within(allowed: Any, value: Any) -> bool:
    if isinstance(allowed, CategoricalDistribution):
        return value in allowed.choices
    return bool(allowed.low <= value <= allowed.high)
