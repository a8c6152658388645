"""The content of ``study.json``: a study's declaration and its history."""

from dataclasses import dataclass
from typing import Any

from recem.store.declaration import Declaration
from recem.store.history import Counts, History, Round
from recem.store.schemas import Tables, floats


@dataclass
class Manifest:
    study: Declaration
    history: History
    packed: bool = False

    def read_as(self, kind: type[Declaration]) -> None:
        """Give the declaration the rules of its kind of workload. A study of another kind stays as it is."""
        if kind.model_fields["workload"].default == self.study.workload:
            self.study = kind.model_validate(self.study.model_dump(exclude_unset=True))

    def record(self, **changes: Any) -> None:
        """Change the history. Saving is left to the store."""
        self.history = self.history.replace(**changes)

    def record_round(self, confirmation: Round) -> None:
        """Add a round, or replace the one with its number."""
        rounds = {round.number: round for round in (*self.history.rounds, confirmation)}
        self.record(rounds=list(rounds.values()))

    def record_counts(self, counts: Counts) -> None:
        self.record(counts=counts)
        if self.open_round:
            self.record_round(self.open_round.replace(seeds=counts.confirm_seeds))

    @property
    def counts(self) -> Counts:
        return self.history.counts

    @property
    def tables(self) -> Tables:
        """The columns and types that every file of each table has."""
        added = self.history.added_columns
        return {name: columns | floats(*added.get(name, ())) for name, columns in self.study.tables.items()}

    @property
    def columns(self) -> dict[str, str]:
        return self.tables["trials"]

    @property
    def explore_trials(self) -> int:
        return self.counts.explore * self.counts.seeds * self.study.arms

    @property
    def optimize_trials(self) -> int:
        return self.counts.optimize + self.study.reruns(self.counts.explore)

    @property
    def searched(self) -> list[int]:
        """The counts that a confirmation round rests on."""
        counts = self.counts
        return [counts.explore, counts.optimize, counts.seeds if counts.explore else 0, counts.confirm]

    @property
    def open_round(self) -> Round | None:
        latest = self.history.rounds[-1] if self.history.rounds else None
        is_open = latest and latest.after == self.searched and latest.require in (None, self.study.require)
        return latest if is_open else None

    @property
    def closed_rounds(self) -> list[Round]:
        return [round for round in self.history.rounds if round is not self.open_round]

    def planned(self) -> dict[str, int]:
        """Return the trials in each phase. Until its round opens, confirm's count is an upper bound."""
        study, counts = self.study, self.counts
        extra = self.history.origin.extra if self.history.origin else {}
        confirm = sum(closed.trials for closed in self.closed_rounds)
        if self.open_round is not None:
            confirm += len(self.open_round.configurations | study.compare) * counts.confirm_seeds
        elif counts.confirm:
            finalists = counts.confirm if counts.explore + counts.optimize + sum(extra.values()) else 0
            confirm += (len(study.compare) + (0 if study.tune_each else 1 + finalists)) * counts.confirm_seeds
        sizes = {"explore": self.explore_trials, "optimize": self.optimize_trials, "confirm": confirm}
        return {phase: size + extra.get(phase, 0) for phase, size in sizes.items()}
