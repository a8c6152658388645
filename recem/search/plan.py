"""Which trial comes next: explore, then optimize, then confirm, less what the store already holds.

It reads the study's counts each time, so they may change while it runs.
"""

from collections.abc import Iterator
from statistics import median_low
from typing import Any, Protocol

from recem.config.settings import Point
from recem.hashing import digest
from recem.search.design import sobol_points
from recem.search.protocols import Workload
from recem.search.trials import Configuration, TrialSpec
from recem.store.manifest import Round, StudyManifest, Suggestion

# Seeds come in blocks. Block 0 is shared, confirmation round r has block r, and each searched point has one of
# its own, the explored ones even and the optimized ones odd. On shared seeds, what one initialisation does
# differently across the space would pass for an effect, so they are used only where they save a base model.
_BLOCK = 1000
_OWN_BLOCKS = 1000

Row = dict[str, Any]


class Chooser(Protocol):
    """Decides what depends on results."""

    def suggest(self, number: int) -> Point: ...

    def open_round(self) -> Round: ...

    def save(self) -> None: ...


class Plan:
    def __init__(self, study: StudyManifest, workload: Workload, rows: list[Row]) -> None:
        self.study = study
        self.workload = workload
        self.finished: set[str] = set()
        self.running: set[str] = set()
        self._searched = 0
        self._epochs: list[int] = []
        for row in rows:
            self.record(row)
        self._arms: list[tuple[Any, Point]] = list(study.compare.items()) if study.tune_each else [(None, {})]
        self._points: list[Point] = []
        self._design: list[tuple[Configuration, str, int]] = []
        """For each explored point and arm so far: its configuration, its id and its first seed."""
        self._on_shared_seeds: set[str] = set()
        self._stored_on_shared_seeds = {row["config_id"] for row in rows if row["seed"] == 0}
        self.passed = {"explore": 0, "optimize": 0, "confirm": 0}
        """How many of each phase's trials, from its first, have been handed out or found in the store."""

    def configure(self, point: Point) -> Configuration:
        return self.workload.configure(self.study, point)

    def config_id(self, configuration: Configuration) -> str:
        """A hash of the active settings. One that was added after the study began is no part of it."""
        known = self.study.defaults.keys() - {"train.checkpoint_seconds"}
        return digest({name: value for name, value in configuration.active.items() if name in known})[:12]

    @property
    def phase(self) -> str | None:
        """Of the next trial. None if all have been handed out."""
        counts = self.study.counts
        confirmation = self.study.open_round
        sizes = {"explore": counts.explore * len(self._arms) * counts.seeds, "optimize": counts.optimize}
        if confirmation and counts.confirm:
            sizes["confirm"] = counts.confirm_seeds * len(confirmation.configurations)
        for phase, size in sizes.items():
            while self.passed[phase] < size and self._trial_id(phase, self.passed[phase]) in self.finished:
                self.passed[phase] += 1
            if self.passed[phase] < size:
                return phase
        return "confirm" if counts.confirm and confirmation is None else None

    @property
    def explored_points(self) -> int:
        """Those whose trials have all been handed out."""
        return self.passed["explore"] // (len(self._arms) * self.study.counts.seeds)

    @property
    def explore(self) -> Iterator[TrialSpec]:
        """Every trial of that phase."""
        counts = self.study.counts
        return map(self._explore_trial, range(counts.explore * len(self._arms) * counts.seeds))

    def next(self, chooser: Chooser, slots: int) -> TrialSpec | None:
        """The next trial, or None if there is none or it depends on trials still running."""
        phase = self.phase
        if phase is None or self._must_wait(phase, slots):
            return None
        if phase == "explore":
            spec = self._explore_trial(self.passed[phase])
        elif phase == "optimize":
            spec = self._optimize_trial(self.passed[phase], chooser)
        else:
            spec = self._confirm_trial(self.passed[phase], chooser)
        self.passed[phase] += 1
        self.running.add(spec.trial_id)
        return spec

    def record(self, row: Row) -> None:
        self.finished.add(row["trial_id"])
        self.running.discard(row["trial_id"])
        self.study.suggested.pop(row["trial_id"], None)
        if row["phase"] != "confirm":
            self._searched += 1
            if row["status"] == "complete" and row.get("epochs_run", 0) > 0:
                self._epochs.append(int(row["epochs_run"]))

    def usual_epochs(self) -> int | None:
        """The median over the complete trials of the search."""
        return median_low(self._epochs) if self._epochs else None

    def _must_wait(self, phase: str, slots: int) -> bool:
        if phase == "optimize":
            # A suggestion made long before a worker is free, or before most of explore is in, knows too little.
            exploring = sum(trial.startswith("explore") for trial in self.running)
            return len(self.running) > slots or exploring > self._searched
        return phase == "confirm" and self.study.open_round is None and bool(self.running)

    def _trial_id(self, phase: str, position: int) -> str:
        if phase == "optimize":
            return f"optimize-{position:05d}"
        if phase == "confirm":  # seed by seed, so that a round stopped halfway is still paired
            latest = self.study.rounds[-1]
            seed, index = divmod(position, len(latest.configurations))
            return f"confirm{latest.number}-{index:03d}-s{seed}"
        place, seed = divmod(position, self.study.counts.seeds)
        index, arm = divmod(place, len(self._arms))
        return f"explore-{index:05d}-c{arm}-s{seed}" if self.study.tune_each else f"explore-{index:05d}-s{seed}"

    def _explore_trial(self, position: int) -> TrialSpec:
        place, seed = divmod(position, self.study.counts.seeds)
        while len(self._design) <= place:
            self._extend_design()
        configuration, config_id, first_seed = self._design[place]
        label = self._arms[place % len(self._arms)][0]
        trial_id = self._trial_id("explore", position)
        return TrialSpec(trial_id, config_id, "explore", configuration, first_seed + seed, label)

    def _extend_design(self) -> None:
        index, arm = divmod(len(self._design), len(self._arms))
        if index >= len(self._points):
            self._points = sobol_points(self.study.ranges, max(self.study.counts.explore, 2 * index), self.study.seed)
        configuration = self.configure(self._points[index] | self._arms[arm][1])
        config_id = self.config_id(configuration)
        self._design.append((configuration, config_id, self._first_seed(config_id, _OWN_BLOCKS + 2 * index)))

    def _first_seed(self, config_id: str, own_block: int) -> int:
        """A configuration that comes up again gets new seeds: a copy would pass for a replicate without noise."""
        if not self.study.shares_base or config_id in self._on_shared_seeds:
            return _BLOCK * own_block
        self._on_shared_seeds.add(config_id)
        return 0

    def _optimize_trial(self, index: int, chooser: Chooser) -> TrialSpec:
        self._on_shared_seeds |= self._stored_on_shared_seeds
        self._stored_on_shared_seeds.clear()
        trial_id = self._trial_id("optimize", index)
        if trial_id not in self.study.suggested:
            point = chooser.suggest(index)
            seed = self._first_seed(self.config_id(self.configure(point)), _OWN_BLOCKS + 2 * index + 1)
            self.study.suggested[trial_id] = Suggestion(point=point, seed=seed)
            chooser.save()
        suggestion = self.study.suggested[trial_id]
        configuration = self.configure(suggestion.point)
        return TrialSpec(trial_id, self.config_id(configuration), "optimize", configuration, suggestion.seed)

    def _confirm_trial(self, position: int, chooser: Chooser) -> TrialSpec:
        latest = self.study.open_round or chooser.open_round()
        if latest.seeds != self.study.counts.confirm_seeds:
            latest.seeds = self.study.counts.confirm_seeds
            chooser.save()
        seed, index = divmod(position, len(latest.configurations))
        label, point = list(latest.configurations.items())[index]
        configuration = self.configure(point)
        return TrialSpec(
            trial_id=self._trial_id("confirm", position),
            config_id=self.config_id(configuration),
            phase="confirm",
            configuration=configuration,
            seed=_BLOCK * latest.number + seed,
            label=label,
            round=latest.number,
        )
