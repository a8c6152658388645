"""``optuna.log``: the search's trials as an Optuna study, for its dashboard. It is rebuilt from the store."""

import math
import tempfile
from pathlib import Path
from typing import Any, cast

import optuna
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import TrialState

from recem.config.metrics import counted_as, sign
from recem.config.space import holds, searched_point
from recem.search.sampler import distribution, quietly
from recem.store.rows import TrialRow
from recem.store.store import Store

JOURNAL = "optuna.log"
_STATES = {"complete": TrialState.COMPLETE, "pruned": TrialState.PRUNED}


class _NoLock:
    """The store's own lock leaves the journal one writer. Optuna's is a symbolic link, which some folders refuse."""

    def acquire(self) -> bool:
        return True

    def release(self) -> None:
        pass


class Journal:
    @quietly()
    def __init__(self, store: Store, rows: list[TrialRow]) -> None:
        self.folder = store.folder
        self.objectives = [store.study.metric(name) for name in store.study.objectives]
        self.ranges = store.study.ranges
        self._scratch = tempfile.TemporaryDirectory(prefix="recem-")
        self.file = (store.folder.local or Path(self._scratch.name)) / JOURNAL
        self.file.unlink(missing_ok=True)
        self.study = optuna.create_study(
            study_name=store.study.name,
            storage=JournalStorage(JournalFileBackend(str(self.file), cast(Any, _NoLock()))),
            directions=["maximize" if sign(objective) > 0 else "minimize" for objective in self.objectives],
        )
        self.study.set_metric_names(store.study.objectives)
        for row in rows:
            self.add(row)

    @quietly()
    def add(self, row: TrialRow) -> None:
        """Add a search trial. Optuna has no state for a diverged one, so that is FAIL, with a ``status`` attribute."""
        if row.phase == "confirm":
            return
        values = [counted_as(objective, row.values.get(objective.name)) for objective in self.objectives]
        state = _STATES.get(row.status, TrialState.FAIL)
        if state == TrialState.COMPLETE and not all(map(math.isfinite, values)):
            state = TrialState.FAIL
        point = searched_point(row.values, self.ranges)
        params = {name: value for name, value in point.items() if holds(self.ranges[name], value)}
        frozen = optuna.trial.create_trial(
            state=state,
            values=values if state == TrialState.COMPLETE else None,
            params=params,
            distributions={name: distribution(self.ranges[name]) for name in params},
            user_attrs={name: getattr(row, name) for name in ("trial_id", "phase", "status", "seed")},
        )
        self.study.add_trial(frozen)

    def close(self) -> None:
        if not self.folder.local:
            self.folder.write(JOURNAL, self.file.read_bytes())
        self._scratch.cleanup()
