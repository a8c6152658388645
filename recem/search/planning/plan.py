"""Which trial comes next: explore, then optimize, then confirm, less what the store already holds.

It reads the study's counts each time, so they may change while it runs. What it hands out never depends on the order
in which trials finish: each suggestion rests on a fixed set of earlier ones, and waits for them.
"""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from recem.config.space import Point
from recem.search.planning.design import sobol_points
from recem.search.protocols import Workload
from recem.search.trials import Configuration, StopRule, TrialSpec
from recem.store.declaration import MOST_SHORTLISTED
from recem.store.history import Round, Suggestion
from recem.store.manifest import Manifest
from recem.store.rows import TrialId, TrialRow, search_basis

# Seeds come in blocks. Block 0 is shared, confirmation round r has block r, and each searched point has one of
# its own, the explored ones even and the optimized ones odd. On shared seeds, what one initialisation does
# differently across the space would pass for an effect, so they are used only where they save a base model.
# With K validation folds, a seed's remainder is its fold, so any K seeds in a row go through them all.
_BLOCK = 1000
_OWN_BLOCKS = 1000
_RERUN_SEED = _BLOCK * (_OWN_BLOCKS + 1)


class Chooser(Protocol):
    """What makes the choices that depend on results."""

    def suggest(self, number: int) -> Point: ...

    def stop_rule(self, number: int, configuration: Configuration) -> StopRule | None: ...

    def shortlist(self, label: str) -> list[Point]:
        """Return a compared configuration's defaults, and then its explored points from the best on."""

    def open_round(self) -> Round: ...

    def choose_again(self) -> bool:
        """Choose the finalists again if the search has changed. Tell whether the round now has other trials."""


class Plan:
    def __init__(
        self, manifest: Manifest, workload: Workload, rows: Sequence[TrialRow] = (), again: Sequence[TrialSpec] = ()
    ) -> None:
        self.manifest = manifest
        self.study = study = manifest.study
        self.workload = workload
        self.folds = study.folds
        self.finished: set[TrialId] = {spec.trial_id for spec in again}
        self.running: dict[TrialId, TrialSpec] = {}
        self._again = deque(again)  # these come first: they are stored, but their files are damaged
        self._is_round_in_doubt = self.manifest.open_round is not None
        """Whether the search may have changed since the finalists were chosen, as by a retried trial."""
        self.results: dict[TrialId, TrialRow] = {}
        """The search trials that have ended. Only with folds do they keep their values, which must be levelled."""
        self.most_slots = 1
        for row in rows:
            self.record(row)
        self._arms: list[tuple[Any, Point]] = list(study.compare.items()) if study.tune_each else [(None, {})]
        self._points: list[list[Point]] = [[] for _ in self._arms]
        self._design: list[tuple[Configuration, str, int, int]] = []
        """For each explored point and arm so far: its configuration, its id, its block of seeds and its first fold."""
        self._on_shared_seeds: set[str] = set()
        self._stored_on_shared_seeds = {row.config_id for row in rows if row.seed < self.folds}
        self.passed = {"explore": 0, "optimize": 0, "confirm": 0}
        """How many of each phase's trials, from its first, have been handed out or found in the store."""

    def configure(self, point: Point) -> Configuration:
        return self.workload.configure(self.study, point)

    def config_id(self, configuration: Configuration) -> str:
        return self.study.config_id(configuration.active)

    @property
    def phase(self) -> str | None:
        """The phase of the next trial, or None if all have been handed out."""
        if self._again:
            return self._again[0].phase
        counts = self.manifest.counts
        confirmation = self.manifest.open_round
        sizes = {"explore": self.manifest.explore_trials, "optimize": self.manifest.optimize_trials}
        if confirmation and counts.confirm:
            sizes["confirm"] = counts.confirm_seeds * len(confirmation.configurations)
        for phase, size in sizes.items():
            while self.passed[phase] < size and self._trial_id(phase, self.passed[phase]) in self.finished:
                self.passed[phase] += 1
            if self.passed[phase] < size:
                return phase
        return "confirm" if counts.confirm and (confirmation is None or self._is_round_in_doubt) else None

    @property
    def basis(self) -> str:
        return search_basis(self.results.values())

    @property
    def explored_points(self) -> int:
        """The number of explored points whose trials have all been handed out."""
        return self.passed["explore"] // (len(self._arms) * self.manifest.counts.seeds)

    @property
    def explore(self) -> Iterator[TrialSpec]:
        """Every trial of the explore phase."""
        return map(self._explore_trial, range(self.manifest.explore_trials))

    def unknown_to(self, number: int) -> list[TrialId]:
        """Return the earlier trials that a suggestion does not wait for, and so is not told of even if they have ended.

        One for each other worker and a third more keep them busy while trials' lengths vary twofold. Each further one
        makes the suggestion worse. At least half of the explore trials are known.
        """
        explore = self.manifest.explore_trials
        first = max(explore + number - math.ceil(4 * (self.most_slots - 1) / 3), (explore + 1) // 2)
        explored = [self._trial_id("explore", position) for position in range(first, explore)]
        return explored + [self._trial_id("optimize", index) for index in range(max(first - explore, 0), number)]

    def known_to(self, number: int) -> list[TrialId]:
        """Return the trials that a suggestion rests on, in a fixed order."""
        unknown = set(self.unknown_to(number))
        suggested = self._trial_id("optimize", number)
        return sorted(trial for trial in self.results if trial < suggested and trial not in unknown)

    @property
    def needs_all_explored(self) -> bool:
        """Whether the next trial waits for every explore trial."""
        if self.phase == "optimize":
            return not any(trial.kind == "explore" for trial in self.unknown_to(self.passed["optimize"]))
        return self.phase == "confirm"

    def make_room_for(self, slots: int) -> None:
        """Note how many trials can run at once. The most so far count, so that losing a node changes no suggestion."""
        self.most_slots = max(self.most_slots, slots)

    def next(self, chooser: Chooser) -> TrialSpec | None:
        """Return the next trial, or None if there is none or it depends on trials still running."""
        if self._is_round_in_doubt and self.phase == "confirm" and not (self._again or self.running):
            self._is_round_in_doubt = False
            if chooser.choose_again():
                self.passed["confirm"] = 0
        phase = self.phase
        if self._again:
            spec = self._again.popleft()
            self.running[spec.trial_id] = spec
            return spec
        if phase is None or self._must_wait(phase):
            return None
        if phase == "explore":
            spec = self._explore_trial(self.passed[phase])
        elif phase == "optimize" and self.study.tune_each:
            spec = self._rerun_trial(self.passed[phase], chooser)
        elif phase == "optimize":
            spec = self._optimize_trial(self.passed[phase], chooser)
        else:
            spec = self._confirm_trial(self.passed[phase], chooser)
        self.passed[phase] += 1
        self.running[spec.trial_id] = spec
        return spec

    def record(self, row: TrialRow) -> None:
        self.finished.add(row.trial_id)
        self.running.pop(row.trial_id, None)
        if row.trial_id in (suggested := self.manifest.history.suggested):
            self.manifest.record(suggested={trial: suggested[trial] for trial in suggested if trial != row.trial_id})
        if row.phase != "confirm":
            self.results[row.trial_id] = row if self.folds > 1 else replace(row, values={})

    def seeds_in_use(self) -> set[int]:
        """Return the seeds of the running trials, and of planned ones that may share an earlier trial's base model."""
        phase = self.phase
        seeds = {spec.seed for spec in (*self.running.values(), *self._again)}
        of_a_block = math.ceil(self.manifest.counts.seeds / self.folds) * self.folds
        if phase in ("explore", "optimize") and self.study.shares_base:
            seeds.update(range(of_a_block))
        if phase == "explore" and self.study.tune_each:
            first = _BLOCK * (_OWN_BLOCKS + 2 * self.explored_points)
            seeds.update(range(first, first + of_a_block))
        if phase == "optimize" and self.study.tune_each:
            seeds.update(range(_RERUN_SEED, _RERUN_SEED + self.study.rerun_seeds))
        if phase == "confirm" and (latest := self.manifest.open_round):
            seeds.add(_BLOCK * latest.number + self.passed["confirm"] // len(latest.configurations))
        return seeds

    def _must_wait(self, phase: str) -> bool:
        if phase == "optimize" and self.study.tune_each:
            return any(trial.kind == "explore" for trial in self.running)
        if phase == "optimize":
            return not self.running.keys() <= set(self.unknown_to(self.passed[phase]))
        has_finalists = self.manifest.open_round is not None and not self._is_round_in_doubt
        return phase == "confirm" and not has_finalists and bool(self.running)

    def _trial_id(self, phase: str, position: int) -> TrialId:
        if phase == "optimize" and self.study.tune_each:
            rank, seed, arm = self._rerun_at(position)
            # A larger design has another shortlist, so its trials get other numbers.
            return TrialId.of_search(phase, MOST_SHORTLISTED * self.manifest.counts.explore + rank, seed, arm)
        if phase == "optimize":
            return TrialId.of_search(phase, position)
        if phase == "confirm":  # seed by seed, so that a round stopped halfway is still paired
            latest = self.manifest.history.rounds[-1]
            seed, index = divmod(position, len(latest.configurations))
            return TrialId.of_round(latest.number, index, seed)
        place, seed = divmod(position, self.manifest.counts.seeds)
        index, arm = divmod(place, len(self._arms))
        return TrialId.of_search(phase, index, seed, arm if self.study.tune_each else None)

    def _explore_trial(self, position: int) -> TrialSpec:
        place, seed = divmod(position, self.manifest.counts.seeds)
        while len(self._design) <= place:
            self._extend_design()
        configuration, config_id, block, first_fold = self._design[place]
        label = self._arms[place % len(self._arms)][0]
        trial_id = self._trial_id("explore", position)
        return TrialSpec(trial_id, config_id, "explore", configuration, self._seed(block, first_fold, seed), label)

    def _extend_design(self) -> None:
        index, arm = divmod(len(self._design), len(self._arms))
        label, values = self._arms[arm]
        if index >= len(self._points[arm]):
            count = max(self.manifest.counts.explore, 2 * index)
            ranges = self.study.ranges_of(label)
            self._points[arm] = sobol_points(ranges, count, self.study.seed, may_repeat=self.study.repeats_cells)
        configuration = self.configure(self._points[arm][index] | values)
        config_id = self.config_id(configuration)
        block = self._block(config_id, _OWN_BLOCKS + 2 * index)
        self._design.append((configuration, config_id, block, self._first_fold(index)))

    def _first_fold(self, index: int) -> int:
        """Return the fold that a phase's point begins with. Each K points in a row get all K, in a random order.

        In a fixed order, the folds would follow the pattern of the Sobol points, and pass for a setting's effect.
        """
        turn, place = divmod(index, self.folds)
        return int(np.random.default_rng([self.study.seed, turn]).permutation(self.folds)[place])

    def _seed(self, block: int, first_fold: int, replicate: int) -> int:
        """Return the seed of a point's replicate: one of its block, on the fold after its last replicate's."""
        start = _BLOCK * block + replicate // self.folds * self.folds
        return start + (first_fold + replicate - start) % self.folds

    def _block(self, config_id: str, own_block: int) -> int:
        # A configuration that comes up again gets new seeds: a copy would pass for a replicate without noise.
        if not self.study.shares_base or config_id in self._on_shared_seeds:
            return own_block
        self._on_shared_seeds.add(config_id)
        return 0

    def _optimize_trial(self, index: int, chooser: Chooser) -> TrialSpec:
        self._on_shared_seeds |= self._stored_on_shared_seeds
        self._stored_on_shared_seeds.clear()
        trial_id = self._trial_id("optimize", index)
        if trial_id not in self.manifest.history.suggested:
            point = chooser.suggest(index)
            block = self._block(self.config_id(self.configure(point)), _OWN_BLOCKS + 2 * index + 1)
            seed = self._seed(block, self._first_fold(index), replicate=0)
            self.manifest.record(
                suggested={**self.manifest.history.suggested, trial_id: Suggestion(point=point, seed=seed)}
            )
        suggestion = self.manifest.history.suggested[trial_id]
        configuration = self.configure(suggestion.point)
        config_id = self.config_id(configuration)
        stop_rule = chooser.stop_rule(index, configuration)
        return TrialSpec(trial_id, config_id, "optimize", configuration, suggestion.seed, stop_rule=stop_rule)

    def _rerun_at(self, position: int) -> tuple[int, int, int]:
        """Return a rerun's place in its shortlist, which of the seeds it has, and its compared configuration."""
        place, arm = divmod(position, len(self._arms))
        return *divmod(place, self.study.rerun_seeds), arm

    def _rerun_trial(self, position: int, chooser: Chooser) -> TrialSpec:
        rank, seed, arm = self._rerun_at(position)
        label, values = self._arms[arm]
        shortlist = chooser.shortlist(label)
        turn, rank = divmod(rank, len(shortlist))  # a list that is too short is gone through again, on other seeds
        configuration = self.configure(shortlist[rank] | values)
        seed += _RERUN_SEED + turn * self.study.rerun_seeds
        trial_id = self._trial_id("optimize", position)
        return TrialSpec(trial_id, self.config_id(configuration), "optimize", configuration, seed, label)

    def _confirm_trial(self, position: int, chooser: Chooser) -> TrialSpec:
        latest = self.manifest.open_round or chooser.open_round()
        seed, index = divmod(position, len(latest.configurations))
        return self.trial_of_round(latest, index, seed)

    def trial_of_round(self, confirmation: Round, index: int, seed: int) -> TrialSpec:
        """Return the trial of a round's configuration at ``index``, on its ``seed``-th seed."""
        label, point = list(confirmation.configurations.items())[index]
        configuration = self.configure(point)
        return TrialSpec(
            trial_id=TrialId.of_round(confirmation.number, index, seed),
            config_id=self.config_id(configuration),
            phase="confirm",
            configuration=configuration,
            seed=_BLOCK * confirmation.number + seed,
            label=label,
            round=confirmation.number,
        )
