"""Which trial comes next: explore, then optimize, then confirm, less what the store already holds."""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from recem.definition import DEFAULTS_LABEL
from recem.hashing import digest
from recem.records import metric, pareto_front
from recem.settings import Settings, Values
from recem.store.description import Description, Point, Round, Suggestion
from recem.study.design import sobol_points
from recem.study.suggestions import searched_point
from recem.training.configuration import active, resolve

# Seeds come in blocks. Block 0 is shared, confirmation round r has block r, and each searched point has one of
# its own, the explored ones even and the optimized ones odd. On shared seeds, what one initialisation does
# differently across the space would pass for an effect, so they are used only where they save a base model.
_BLOCK = 1000
_OWN_BLOCKS = 1000


@dataclass(frozen=True)
class Job:
    trial_id: str
    config_id: str
    phase: str
    settings: Settings
    seed: int
    label: str | None = None
    round: int | None = None

    @property
    def final(self) -> bool:
        """Whether it sees the test data, and keeps its model."""
        return self.phase == "confirm"

    def row(self) -> dict[str, Any]:
        facts = {name: getattr(self, name) for name in ("trial_id", "config_id", "phase", "seed", "label", "round")}
        return facts | active(self.settings)


def _optimize_id(index: int) -> str:
    return f"optimize-{index:05d}"


class Plan:
    def __init__(self, study: Description, suited: Values, rows: list[dict[str, Any]]) -> None:
        self.study, self.suited = study, suited
        self.finished: set[str] = set()
        self.running: set[str] = set()
        self._searched: list[dict[str, Any]] = []
        self._on_shared_seeds: set[str] = set()
        for row in rows:
            self.record(row)
        self.explore = deque(job for job in self._explore_jobs() if job.trial_id not in self.finished)
        self._on_shared_seeds |= {row["config_id"] for row in rows if row["seed"] == 0}
        self._optimize = deque(i for i in range(study.counts.optimize) if _optimize_id(i) not in self.finished)
        self._confirm: deque[Job] | None = None

    def settings(self, point: Point) -> Settings:
        return resolve(self.study.values(point), self.suited)

    def config_id(self, settings: Settings) -> str:
        """A hash of the active settings. One that was added after the study began is no part of it."""
        known = self.study.defaults.keys() - {"train.checkpoint_seconds"}
        return digest({name: value for name, value in active(settings).items() if name in known})[:12]

    @property
    def exhausted(self) -> bool:
        return not (self.explore or self._optimize or self._confirm is None or self._confirm)

    def next(self, ask: Callable[[str], Point], save: Callable[[], None], slots: int) -> Job | None:
        """The next trial, or None if there is none or it depends on trials still running."""
        job = None
        if self.explore:
            job = self.explore.popleft()
        elif self._optimize:
            # A suggestion made long before a worker is free, or before most of explore is in, knows too little.
            exploring = sum(trial.startswith("explore") for trial in self.running)
            if len(self.running) <= slots and exploring <= len(self._searched):
                job = self._suggest(self._optimize.popleft(), ask, save)
        else:
            if self._confirm is None and not self.running:
                self._confirm = deque(job for job in self._confirm_jobs(save) if job.trial_id not in self.finished)
            job = self._confirm.popleft() if self._confirm else None
        if job:
            self.running.add(job.trial_id)
        return job

    def record(self, row: dict[str, Any]) -> None:
        self.finished.add(row["trial_id"])
        self.running.discard(row["trial_id"])
        self.study.suggested.pop(row["trial_id"], None)
        if row["phase"] != "confirm":
            kept = ("config_id", "label", "status", *self.study.space, *self.study.objectives)
            self._searched.append({name: row[name] for name in kept if name in row})

    def _explore_jobs(self) -> Iterator[Job]:
        study = self.study
        arms: dict[Any, Point] = study.compare if study.tune_each else {None: {}}
        for index, point in enumerate(sobol_points(study.ranges, study.counts.explore)):
            for arm, (label, values) in enumerate(arms.items()):
                settings = self.settings(point | values)
                config = self.config_id(settings)
                first = self._first_seed(config, _OWN_BLOCKS + 2 * index)
                name = f"explore-{index:05d}" + (f"-c{arm}" if study.tune_each else "")
                for seed in range(study.counts.seeds):
                    yield Job(f"{name}-s{seed}", config, "explore", settings, first + seed, label)

    def _first_seed(self, config: str, own_block: int) -> int:
        """A configuration that comes up again gets new seeds: a copy would pass for a replicate without noise."""
        if not self.study.shares_base or config in self._on_shared_seeds:
            return _BLOCK * own_block
        self._on_shared_seeds.add(config)
        return 0

    def _suggest(self, index: int, ask: Callable[[str], Point], save: Callable[[], None]) -> Job:
        if (trial_id := _optimize_id(index)) not in self.study.suggested:
            point = ask(trial_id)
            seed = self._first_seed(self.config_id(self.settings(point)), _OWN_BLOCKS + 2 * index + 1)
            self.study.suggested[trial_id] = Suggestion(point=point, seed=seed)
            save()
        suggestion = self.study.suggested[trial_id]
        settings = self.settings(suggestion.point)
        return Job(trial_id, self.config_id(settings), "optimize", settings, suggestion.seed)

    def _confirm_jobs(self, save: Callable[[], None]) -> Iterator[Job]:
        study = self.study
        if not study.counts.confirm:
            return
        if study.open_round is None:
            chosen = self._tuned() if study.tune_each else {DEFAULTS_LABEL: {}} | self._finalists() | study.compare
            study.rounds.append(
                Round(number=len(study.rounds) + 1, after=study.searched, configurations=chosen, seeds=0)
            )
        latest = study.rounds[-1]
        latest.seeds = study.counts.confirm_seeds
        save()
        # Seed by seed, so that a round stopped halfway is still paired.
        for seed in range(latest.seeds):
            for index, (label, point) in enumerate(latest.configurations.items()):
                name = f"confirm{latest.number}-{index:03d}-s{seed}"
                settings, fresh = self.settings(point), _BLOCK * latest.number + seed
                yield Job(name, self.config_id(settings), "confirm", settings, fresh, label, latest.number)

    def _finalists(self) -> dict[str, Point]:
        default = self.config_id(self.settings({}))
        ranked = self._ranked([row for row in self._searched if row["config_id"] != default])
        return {f"finalist {rank}": point for rank, point in enumerate(ranked[: self.study.counts.confirm], start=1)}

    def _tuned(self) -> dict[str, Point]:
        """Each compared configuration at its best explored point."""
        best = {label: self._ranked([r for r in self._searched if r["label"] == label]) for label in self.study.compare}
        return {label: (best[label][0] if best[label] else {}) | values for label, values in self.study.compare.items()}

    def _ranked(self, rows: list[dict[str, Any]]) -> list[Point]:
        """Configurations by mean validation score, the Pareto front first. One that ever diverged is left out."""
        by_config, objectives = defaultdict(list), self.study.objectives
        for row in rows:
            by_config[row["config_id"]].append(row)
        points, scores = [], []
        for _, runs in sorted(by_config.items()):
            values = [[run.get(name, math.nan) for name in objectives] for run in runs if run["status"] == "complete"]
            if values and np.isfinite(values).all() and all(run["status"] != "diverged" for run in runs):
                points.append(searched_point(runs[0], self.study.ranges))
                scores.append(np.mean(values, axis=0) * [metric(name).sign for name in objectives])
        if not points:
            return []
        gains = np.array(scores)
        return [points[index] for index in np.lexsort((-gains[:, 0], ~pareto_front(gains)))]
