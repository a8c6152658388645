"""Which trial comes next: explore, then optimize, then confirm, less what the store already holds."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from statistics import median_low
from typing import Any

import numpy as np

from recem.config.metrics import counted_as, sign
from recem.config.settings import Point
from recem.config.study import DEFAULTS_LABEL
from recem.hashing import digest
from recem.records import pareto_front
from recem.search.design import sobol_points
from recem.search.protocols import Workload
from recem.search.sampler import searched_point
from recem.search.trials import Configuration, TrialSpec
from recem.store.manifest import Round, StudyManifest, Suggestion

# Seeds come in blocks. Block 0 is shared, confirmation round r has block r, and each searched point has one of
# its own, the explored ones even and the optimized ones odd. On shared seeds, what one initialisation does
# differently across the space would pass for an effect, so they are used only where they save a base model.
_BLOCK = 1000
_OWN_BLOCKS = 1000

Row = dict[str, Any]


def _optimize_id(index: int) -> str:
    return f"optimize-{index:05d}"


class Plan:
    def __init__(self, study: StudyManifest, workload: Workload, rows: list[Row]) -> None:
        self.study = study
        self.workload = workload
        self.finished: set[str] = set()
        self.running: set[str] = set()
        self._searched: list[Row] = []
        self._on_shared_seeds: set[str] = set()
        for row in rows:
            self.record(row)
        self.explore = deque(spec for spec in self._explore_trials() if spec.trial_id not in self.finished)
        self._on_shared_seeds |= {row["config_id"] for row in rows if row["seed"] == 0}
        self._optimize = deque(i for i in range(study.counts.optimize) if _optimize_id(i) not in self.finished)
        self._confirm: deque[TrialSpec] | None = None

    def configure(self, point: Point) -> Configuration:
        return self.workload.configure(self.study, point)

    def config_id(self, configuration: Configuration) -> str:
        """A hash of the active settings. One that was added after the study began is no part of it."""
        known = self.study.defaults.keys() - {"train.checkpoint_seconds"}
        return digest({name: value for name, value in configuration.active.items() if name in known})[:12]

    @property
    def exhausted(self) -> bool:
        return not (self.explore or self._optimize or self._confirm is None or self._confirm)

    def next(self, ask: Callable[[str], Point], save: Callable[[], None], slots: int) -> TrialSpec | None:
        """The next trial, or None if there is none or it depends on trials still running."""
        spec = None
        if self.explore:
            spec = self.explore.popleft()
        elif self._optimize:
            # A suggestion made long before a worker is free, or before most of explore is in, knows too little.
            exploring = sum(trial.startswith("explore") for trial in self.running)
            if len(self.running) <= slots and exploring <= len(self._searched):
                spec = self._suggest(self._optimize.popleft(), ask, save)
        else:
            if self._confirm is None and not self.running:
                self._confirm = deque(spec for spec in self._confirm_trials(save) if spec.trial_id not in self.finished)
            spec = self._confirm.popleft() if self._confirm else None
        if spec:
            self.running.add(spec.trial_id)
        return spec

    def record(self, row: Row) -> None:
        self.finished.add(row["trial_id"])
        self.running.discard(row["trial_id"])
        self.study.suggested.pop(row["trial_id"], None)
        if row["phase"] != "confirm":
            kept = ("config_id", "label", "status", "epochs_run", *self.study.space, *self.study.objectives)
            self._searched.append({name: row[name] for name in kept if name in row})

    def usual_epochs(self) -> int | None:
        """The median over the complete trials of the search."""
        counts = [row.get("epochs_run", 0) for row in self._searched if row["status"] == "complete"]
        counts = [int(count) for count in counts if count > 0]
        return median_low(counts) if counts else None

    def _explore_trials(self) -> Iterator[TrialSpec]:
        study = self.study
        arms: dict[Any, Point] = study.compare if study.tune_each else {None: {}}
        for index, point in enumerate(sobol_points(study.ranges, study.counts.explore)):
            for arm, (label, values) in enumerate(arms.items()):
                configuration = self.configure(point | values)
                config_id = self.config_id(configuration)
                first_seed = self._first_seed(config_id, _OWN_BLOCKS + 2 * index)
                name = f"explore-{index:05d}-c{arm}" if study.tune_each else f"explore-{index:05d}"
                for seed in range(study.counts.seeds):
                    yield TrialSpec(f"{name}-s{seed}", config_id, "explore", configuration, first_seed + seed, label)

    def _first_seed(self, config_id: str, own_block: int) -> int:
        """A configuration that comes up again gets new seeds: a copy would pass for a replicate without noise."""
        if not self.study.shares_base or config_id in self._on_shared_seeds:
            return _BLOCK * own_block
        self._on_shared_seeds.add(config_id)
        return 0

    def _suggest(self, index: int, ask: Callable[[str], Point], save: Callable[[], None]) -> TrialSpec:
        trial_id = _optimize_id(index)
        if trial_id not in self.study.suggested:
            point = ask(trial_id)
            seed = self._first_seed(self.config_id(self.configure(point)), _OWN_BLOCKS + 2 * index + 1)
            self.study.suggested[trial_id] = Suggestion(point=point, seed=seed)
            save()
        suggestion = self.study.suggested[trial_id]
        configuration = self.configure(suggestion.point)
        return TrialSpec(trial_id, self.config_id(configuration), "optimize", configuration, suggestion.seed)

    def _confirm_trials(self, save: Callable[[], None]) -> Iterator[TrialSpec]:
        study = self.study
        if not study.counts.confirm:
            return
        if study.open_round is None:
            chosen = self._tuned() if study.tune_each else {DEFAULTS_LABEL: {}} | self._finalists() | study.compare
            number = len(study.rounds) + 1
            study.rounds.append(Round(number=number, after=study.searched, configurations=chosen, seeds=0))
        latest = study.rounds[-1]
        latest.seeds = study.counts.confirm_seeds
        save()
        # Seed by seed, so that a round stopped halfway is still paired.
        for seed in range(latest.seeds):
            for index, (label, point) in enumerate(latest.configurations.items()):
                configuration = self.configure(point)
                yield TrialSpec(
                    trial_id=f"confirm{latest.number}-{index:03d}-s{seed}",
                    config_id=self.config_id(configuration),
                    phase="confirm",
                    configuration=configuration,
                    seed=_BLOCK * latest.number + seed,
                    label=label,
                    round=latest.number,
                )

    def _finalists(self) -> dict[str, Point]:
        default = self.config_id(self.configure({}))
        ranked = self._ranked([row for row in self._searched if row["config_id"] != default])
        return {f"finalist {rank}": point for rank, point in enumerate(ranked[: self.study.counts.confirm], start=1)}

    def _tuned(self) -> dict[str, Point]:
        """Each compared configuration at its best explored point."""
        tuned = {}
        for label, values in self.study.compare.items():
            ranked = self._ranked([row for row in self._searched if row["label"] == label])
            best = ranked[0] if ranked else {}
            tuned[label] = best | values
        return tuned

    def _ranked(self, rows: list[Row]) -> list[Point]:
        """Configurations by mean validation score, the Pareto front first. One that ever diverged is left out."""
        objectives = [self.study.metric(name) for name in self.study.objectives]
        signs = [sign(objective) for objective in objectives]
        by_config = defaultdict(list)
        for row in rows:
            by_config[row["config_id"]].append(row)
        points = []
        scores = []
        for _, runs in sorted(by_config.items()):
            complete = [run for run in runs if run["status"] == "complete"]
            values = [[counted_as(metric, run.get(metric.name)) for metric in objectives] for run in complete]
            if values and np.isfinite(values).all() and all(run["status"] != "diverged" for run in runs):
                points.append(searched_point(runs[0], self.study.ranges))
                scores.append(np.mean(values, axis=0) * signs)
        if not points:
            return []
        gains = np.array(scores)
        return [points[index] for index in np.lexsort((-gains[:, 0], ~pareto_front(gains)))]
