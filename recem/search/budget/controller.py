"""Changes a running study's counts: to fit its budget, to stop exploring, and to confirm on enough seeds."""

import math

from recem.analysis.advice.stopping import is_settled, seeds_to_confirm
from recem.analysis.findings import Findings
from recem.config.budget import at_least
from recem.errors import InputError, Notify
from recem.search.budget.allocation import (
    LEAST_CONFIRM_SEEDS,
    MOST_CONFIRM_SEEDS,
    cost_of,
    fitted,
    least_trials,
    searches,
    shape_of,
)
from recem.search.budget.timing import Pace
from recem.search.planning.counts import least_counts
from recem.search.planning.plan import Plan
from recem.store.store import Store

_FIRST_LOOK = 24
_PLANNED_SEEDS = (3, 10)
_GRACE = 1.02
"""A seed of the confirmation is begun if it should end within this share of a time budget."""


class Steering:
    def __init__(self, store: Store, plan: Plan, pace: Pace | None, notify: Notify) -> None:
        """There is a ``pace`` if the budget is a time."""
        self.store = store
        self.study = store.study
        self.plan = plan
        self.pace = pace
        self._notify = notify
        self._shape = shape_of(self.study)
        kept = set(self.study.origin.kept if self.study.origin else [])
        self._floor = least_counts(self.study, plan.finished - kept)
        self._closed = sum(one.trials for one in self.study.rounds if one is not self.study.open_round)
        self._stored = [trial for trial in plan.finished if trial.startswith("confirm")]
        self._seeds_are_planned = "confirm_seeds" in self.study.pinned or not searches(self.study)

    def adjust(self, slots: int) -> bool:
        """Call it before each trial is handed out. Returns False if the running ones must end first."""
        study = self.study
        before = study.counts.model_copy()
        if self._is_look_due(slots):
            if self.plan.running:
                return False
            self._look()
        if study.open_round is None:
            self._plan_seeds()
        if self.pace and self.pace.measured:
            self._keep_time(self.pace, slots)
        if study.counts != before:
            if study.open_round:
                study.open_round.seeds = study.counts.confirm_seeds
            self.store.save_study()
        return True

    def _is_look_due(self, slots: int) -> bool:
        """The looks are a half or a third apart, and far enough to fill the cluster."""
        study = self.study
        if not study.until_settled or study.settled or self.plan.phase != "explore":
            return False
        step = max(2 ** study.looked_at.bit_length() // 4, slots // study.counts.seeds)
        due = study.looked_at + step if study.looked_at else max(_FIRST_LOOK, 2 * len(study.space), step)
        return self.plan.explored_points >= due and self.plan.passed["explore"] % study.counts.seeds == 0

    def _look(self) -> None:
        study = self.study
        study.looked_at = self.plan.explored_points
        study.settled = is_settled(Findings(self.store))
        state = "is settled" if study.settled else "is not settled yet"
        self._notify(f"After {study.looked_at} configurations, the verdict on {study.objectives[0]} {state}.")
        if study.settled:
            study.counts.explore = study.looked_at
            if "optimize" not in study.pinned:
                study.counts.optimize = max(min(study.counts.optimize, self._shape.optimize), self._floor["optimize"])
        self.store.save_study()

    def _plan_seeds(self) -> None:
        """Once, when explore is over. Without a budget the seeds only rise: there is no other use for the trials."""
        study = self.study
        if self._seeds_are_planned or not self.plan.needs_all_explored or not study.counts.confirm:
            return
        if any(trial.startswith("explore") for trial in self.plan.running):
            return
        self._seeds_are_planned = True
        explored = [trial for trial in self.plan.finished if not trial.startswith("optimize")]
        needed = seeds_to_confirm(Findings(self.store, among=explored))
        if needed is None:
            return
        self._shape.confirm_seeds = min(max(needed, _PLANNED_SEEDS[0]), _PLANNED_SEEDS[1])
        before = study.counts.confirm_seeds
        if study.budget is None:
            study.counts.confirm_seeds = max(before, self._shape.confirm_seeds)
        elif study.budget.trials:
            self._resize(study.budget.trials - self._closed, confirm_cost=1, strictly=True)
        if study.counts.confirm_seeds != before:
            self._notify(f"For the noise seen, the finalists will be confirmed on {study.counts.confirm_seeds} seeds.")

    def _resize(self, trials: float, confirm_cost: float, strictly: bool = False) -> None:
        """A phase that has ended keeps its size. ``strictly``, nothing changes unless all fits."""
        study = self.study
        passed = self.plan.passed
        pinned = set(study.pinned)
        if self.plan.phase != "explore":
            pinned |= {"explore", "seeds"}
        elif passed["explore"] > 1:
            pinned.add("seeds")
        shape = self._shape.model_copy(update={name: getattr(study.counts, name) for name in pinned})
        counts = fitted(study, shape, pinned, trials, confirm_cost)
        counts.seeds = max(counts.seeds, self._floor["seeds"])
        arms = len(study.compare) if study.tune_each else 1
        counts.explore = max(counts.explore, self._floor["explore"], math.ceil(passed["explore"] / arms / counts.seeds))
        if study.settled:
            counts.optimize = min(counts.optimize, study.counts.optimize)
        counts.optimize = max(counts.optimize, self._floor["optimize"], passed["optimize"])
        if not strictly or cost_of(study, counts) <= trials:
            study.counts = counts

    def _keep_time(self, pace: Pace, slots: int) -> None:
        study = self.study
        assert study.budget is not None
        if study.open_round is not None:
            self._fit_seeds(pace, slots, _GRACE * study.budget.seconds - pace.clock.seconds)
            return
        phase = self.plan.phase
        if phase in ("confirm", None):
            return
        cost = pace.cost(phase, slots)
        confirm_cost = pace.cost("confirm", slots) / cost
        # Workers stand idle as the search ends, as the finalists are chosen, and as the confirmation ends.
        idle = (pace.duration(phase) + pace.duration("confirm")) / 2 * (slots > 1)
        idle += pace.choosing(1 + len(study.require)) * searches(study)
        left = study.budget.seconds - pace.clock.seconds - idle * bool(study.counts.confirm)
        ended = self.plan.passed["explore"] + self.plan.passed["optimize"] - len(self.plan.running)
        self._refuse_if_hopeless(pace, slots)
        self._resize(ended + left / cost, confirm_cost)

    def _fit_seeds(self, pace: Pace, slots: int, left: float) -> None:
        """The last seed is decided on as it begins. Their number depends on time alone, so the tests stay valid."""
        study = self.study
        assert study.open_round is not None
        self._refuse_if_hopeless(pace, slots)
        if "confirm_seeds" in study.pinned:
            return
        size = len(study.open_round.configurations)
        passed = self.plan.passed["confirm"] if self.plan.phase else study.counts.confirm_seeds * size
        left -= pace.duration("confirm") / 2 * (slots > 1)
        affordable = int(passed - len(self.plan.running) + left / pace.cost("confirm", slots)) // size
        most = self._shape.confirm_seeds if study.settled else MOST_CONFIRM_SEEDS
        # While earlier trials run again, later seeds of the round may be stored already.
        own = f"confirm{study.open_round.number}-"
        stored = max((int(trial.rpartition("-s")[2]) + 1 for trial in self._stored if trial.startswith(own)), default=0)
        study.counts.confirm_seeds = max(min(affordable, most), math.ceil(passed / size), stored, LEAST_CONFIRM_SEEDS)

    def _refuse_if_hopeless(self, pace: Pace, slots: int) -> None:
        """A first trial may be slow for reasons of its own, so on its word alone the budget must be far too small."""
        study = self.study
        assert study.budget is not None
        if pace.resumes or pace.measured > 2 or math.isinf(pace.quickest):
            return
        trials = least_trials(study, self._shape, set(study.pinned))
        needed = pace.clock.seconds + (trials - pace.measured) * pace.quickest / slots
        if needed > study.budget.seconds * (2 if pace.measured == 1 else 1.1):
            starting_again = max(pace.clock.seconds - pace.measured * pace.quickest / slots, 0)
            least = at_least(1.1 * needed + starting_again + pace.choosing(1))
            raise InputError(
                f"--budget {study.budget} is too small: a trial takes {pace.quickest:.3g} s, and the smallest study "
                f"has {trials:.0f}. The least that would do is about {least}. What has run is stored, and counts."
            )
