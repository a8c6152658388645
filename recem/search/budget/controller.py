"""Changes a running study's counts: to fit its budget, to stop exploring, and to confirm on enough seeds."""

from recem.analysis.advice.stopping import is_settled, seeds_to_confirm
from recem.analysis.findings import Findings
from recem.errors import Notify
from recem.search.budget.allocation import cost_of, shape_of
from recem.search.budget.deadline import Deadline
from recem.search.budget.resizing import Resizer
from recem.search.budget.steps import StepLimit
from recem.search.budget.timing import Pace
from recem.search.planning.counts import over_all_folds
from recem.search.planning.plan import Plan
from recem.store.history import Counts
from recem.store.store import Store

_FIRST_LOOK = 24
_PLANNED_SEEDS = (3, 10)


class BudgetController:
    def __init__(self, store: Store, plan: Plan, pace: Pace | None, notify: Notify) -> None:
        self.store = store
        self.study = study = store.study
        self.manifest = manifest = store.manifest
        self.plan = plan
        self.pace = pace  # None unless the budget is a time
        self._notify = notify
        self._resizer = resizer = Resizer(plan)
        budget = study.budget
        self._deadline = Deadline(resizer, budget, pace, notify) if budget and pace else None
        self.step_limit = StepLimit(resizer, budget.steps, study.steps) if budget and budget.steps else None
        self._in_closed_rounds = sum(closed.trials for closed in manifest.closed_rounds)
        self._seeds_are_planned = "confirm_seeds" in resizer.pinned or store.history.seedless or not study.searches

    @property
    def _counts(self) -> Counts:
        return self.manifest.counts

    @property
    def follows_costs(self) -> bool:
        """Whether the counts may grow until the last trial has ended."""
        return bool(self._deadline or self.step_limit)

    def adjust(self, slots: int) -> bool:
        """Update the counts before each trial is handed out. Return False if a running one must end first."""
        if self._is_look_due(self.plan.most_slots):
            if self.plan.running:
                return False
            self._look()
        if self.manifest.open_round is None:
            self._plan_seeds()
        if self.step_limit:
            self.step_limit.keep()
        return self._deadline.keep(slots) if self._deadline else True

    def note_seedless(self) -> None:
        """Give the search the confirmation's further seeds, which would only repeat the first."""
        if self.store.history.seedless or self.manifest.open_round:
            return
        self.manifest.record(seedless=True)
        before = self._counts
        shape = self._resizer.shape = shape_of(self.manifest)
        after = before.replace(confirm_seeds=shape.confirm_seeds, confirm=shape.confirm)
        freed = int(cost_of(self.study, before) - cost_of(self.study, after))
        if freed <= 0:
            return
        self.manifest.record_counts(after.replace(optimize=before.optimize + freed))
        self._notify("Another seed gave the very same scores, so the budget goes to the search and not to more seeds.")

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
            resizer = self._resizer
            optimize = self._counts.optimize
            if "optimize" not in resizer.pinned:
                optimize = max(min(optimize, resizer.shape.optimize), resizer.least_optimize)
            resizer.change(explore=explored, optimize=optimize)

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
        resizer = self._resizer
        seeds = over_all_folds(self.study, min(max(needed, _PLANNED_SEEDS[0]), _PLANNED_SEEDS[1]))
        resizer.shape = resizer.shape.replace(confirm_seeds=seeds)
        before = self._counts.confirm_seeds
        if self.study.budget is None:  # the seeds only rise, since there is no other use for the trials
            resizer.change(confirm_seeds=max(before, seeds))
        elif trainings := self.study.budget.trainings(self.study.steps):
            resizer.fit(trainings - self._in_closed_rounds, strictly=True)
        if self._counts.confirm_seeds != before:
            self._notify(f"For the noise seen, the finalists will be confirmed on {self._counts.confirm_seeds} seeds.")
