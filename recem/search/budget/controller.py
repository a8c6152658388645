"""Changes a running study's counts: to fit its budget, to stop exploring, and to confirm on enough seeds."""

import math

from recem.analysis.advice.stopping import is_settled, seeds_to_confirm
from recem.analysis.findings import Findings
from recem.config.budget import Budget, at_least
from recem.errors import InputError, Notify
from recem.search.budget.allocation import (
    LEAST_CONFIRM_SEEDS,
    MOST_CONFIRM_SEEDS,
    cost_of,
    fitted,
    least_trials,
    shape_of,
)
from recem.search.budget.timing import Pace
from recem.search.planning.counts import least_counts
from recem.search.planning.plan import Plan
from recem.store.history import Counts, Round
from recem.store.store import Store

_FIRST_LOOK = 24
_PLANNED_SEEDS = (3, 10)
_GRACE = 1.02
"""The share of a time budget within which a seed of the confirmation must be expected to end, to be begun."""


class BudgetController:
    def __init__(self, store: Store, plan: Plan, pace: Pace | None, notify: Notify) -> None:
        self.store = store
        self.study = store.study
        self.manifest = manifest = store.manifest
        self.plan = plan
        self.pace = pace  # None unless the budget is a time
        self._notify = notify
        self._shape = shape_of(manifest)
        self._pinned = store.history.pinned
        self._floor = least_counts(store.history, plan.finished - store.history.carried)
        self._in_closed_rounds = sum(closed.trials for closed in manifest.closed_rounds)
        self._stored_confirm = [trial for trial in plan.finished if trial.kind == "confirm"]
        self._seeds_are_planned = "confirm_seeds" in self._pinned or not self.study.searches

    @property
    def _counts(self) -> Counts:
        return self.manifest.counts

    def adjust(self, slots: int) -> bool:
        """Update the counts before each trial is handed out. Return False if the running ones must end first."""
        if self._is_look_due(self.plan.most_slots):
            if self.plan.running:
                return False
            self._look()
        if self.manifest.open_round is None:
            self._plan_seeds()
        if self.study.budget and self.pace and self.pace.measured:
            self._keep_time(self.study.budget, self.pace, slots)
        return True

    def _is_look_due(self, slots: int) -> bool:
        """Tell whether to look for a settled verdict. Looks are a half or a third apart, and fill the cluster."""
        if not self.study.until_settled or self.store.history.settled or self.plan.phase != "explore":
            return False
        looked_at = self.store.history.looked_at
        step = max(2 ** looked_at.bit_length() // 4, slots // self._counts.seeds)
        due = looked_at + step if looked_at else max(_FIRST_LOOK, 2 * len(self.study.space), step)
        return self.plan.explored_points >= due and self.plan.passed["explore"] % self._counts.seeds == 0

    def _look(self) -> None:
        explored = self.plan.explored_points
        settled = is_settled(Findings(self.store))
        self.manifest.record(looked_at=explored, settled=settled)
        state = "is settled" if settled else "is not settled yet"
        self._notify(f"After {explored} configurations, the verdict on {self.study.objectives[0]} {state}.")
        if settled:
            optimize = self._counts.optimize
            if "optimize" not in self._pinned:
                optimize = max(min(optimize, self._shape.optimize), self._floor["optimize"])
            self.manifest.record_counts(self._counts.replace(explore=explored, optimize=optimize))

    def _plan_seeds(self) -> None:
        """Choose the confirmation's seeds, once, when explore is over."""
        if self._seeds_are_planned or not self.plan.needs_all_explored or not self._counts.confirm:
            return
        if any(trial.kind == "explore" for trial in self.plan.running):
            return
        self._seeds_are_planned = True
        explored = [trial for trial in self.plan.finished if trial.kind != "optimize"]
        needed = seeds_to_confirm(Findings(self.store, among=explored))
        if needed is None:
            return
        self._shape = self._shape.replace(confirm_seeds=min(max(needed, _PLANNED_SEEDS[0]), _PLANNED_SEEDS[1]))
        before = self._counts.confirm_seeds
        if self.study.budget is None:  # the seeds only rise, since there is no other use for the trials
            self.manifest.record_counts(self._counts.replace(confirm_seeds=max(before, self._shape.confirm_seeds)))
        elif self.study.budget.trials:
            self._resize(self.study.budget.trials - self._in_closed_rounds, confirm_cost=1, strictly=True)
        if self._counts.confirm_seeds != before:
            self._notify(f"For the noise seen, the finalists will be confirmed on {self._counts.confirm_seeds} seeds.")

    def _resize(self, trials: float, confirm_cost: float, strictly: bool = False) -> None:
        """Fit the counts to ``trials``. An ended phase keeps its size. If ``strictly``, all fit or none changes."""
        study = self.study
        passed = self.plan.passed
        pinned = set(self._pinned)
        if self.plan.phase != "explore":
            pinned |= {"explore", "seeds"}
        elif passed["explore"] > 1:
            pinned.add("seeds")
        shape = self._shape.replace(**{name: getattr(self._counts, name) for name in pinned})
        counts = fitted(study, shape, pinned, trials, confirm_cost)
        seeds = max(counts.seeds, self._floor["seeds"])
        explore = max(counts.explore, self._floor["explore"], math.ceil(passed["explore"] / study.arms / seeds))
        optimize = min(counts.optimize, self._counts.optimize) if self.store.history.settled else counts.optimize
        optimize = max(optimize, self._floor["optimize"], passed["optimize"])
        counts = counts.replace(seeds=seeds, explore=explore, optimize=optimize)
        if not strictly or cost_of(study, counts) <= trials:
            self.manifest.record_counts(counts)

    def _keep_time(self, budget: Budget, pace: Pace, slots: int) -> None:
        if latest := self.manifest.open_round:
            self._refuse_if_hopeless(budget, pace, slots)
            self._fit_seeds(latest, pace, slots, _GRACE * budget.seconds - pace.clock.seconds)
        elif (phase := self.plan.phase) in ("explore", "optimize"):
            self._refuse_if_hopeless(budget, pace, slots)
            self._fit_search(phase, pace, slots, budget.seconds - pace.clock.seconds)

    def _fit_search(self, phase: str, pace: Pace, slots: int, left: float) -> None:
        cost = pace.cost(phase, slots)
        confirm_cost = pace.cost("confirm", slots) / cost
        # Workers stand idle as the search ends, as the finalists are chosen, and as the confirmation ends.
        idle = (pace.duration(phase) + pace.duration("confirm")) / 2 * (slots > 1)
        idle += pace.choosing(1 + len(self.study.require)) * self.study.searches
        left -= idle * bool(self._counts.confirm)
        ended = self.plan.passed["explore"] + self.plan.passed["optimize"] - len(self.plan.running)
        self._resize(ended + left / cost, confirm_cost)

    def _fit_seeds(self, latest: Round, pace: Pace, slots: int, left: float) -> None:
        """Fit a round's seeds to the seconds ``left``. The last seed is decided on as it begins.

        Their number depends on time alone, so the tests stay valid.
        """
        if "confirm_seeds" in self._pinned:
            return
        size = len(latest.configurations)
        passed = self.plan.passed["confirm"] if self.plan.phase else self._counts.confirm_seeds * size
        left -= pace.duration("confirm") / 2 * (slots > 1)
        affordable = int(passed - len(self.plan.running) + left / pace.cost("confirm", slots)) // size
        most = self._shape.confirm_seeds if self.store.history.settled else MOST_CONFIRM_SEEDS
        # While earlier trials run again, later seeds of the round may be stored already.
        stored = [trial.replicate + 1 for trial in self._stored_confirm if trial.round == latest.number]
        seeds = max(min(affordable, most), math.ceil(passed / size), *stored, LEAST_CONFIRM_SEEDS)
        self.manifest.record_counts(self._counts.replace(confirm_seeds=seeds))

    def _refuse_if_hopeless(self, budget: Budget, pace: Pace, slots: int) -> None:
        if pace.resumes or pace.measured > 2 or math.isinf(pace.quickest):
            return
        trials = least_trials(self.study, self._shape, self._pinned)
        needed = pace.clock.seconds + (trials - pace.measured) * pace.quickest / slots
        # A first trial may be slow for reasons of its own, so on its word alone the budget must be far too small.
        if needed > budget.seconds * (2 if pace.measured == 1 else 1.1):
            starting_again = max(pace.clock.seconds - pace.measured * pace.quickest / slots, 0)
            least = at_least(1.1 * needed + starting_again + pace.choosing(1))
            raise InputError(
                f"--budget {budget} is too small: a trial takes {pace.quickest:.3g} s, and the smallest study "
                f"has {trials:.0f}. The least that would do is about {least}. What has run is stored, and counts."
            )
