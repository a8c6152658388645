"""Keeps a budget of time: no trial begins that cannot end, and the search leaves room for the confirmation."""

import math

from recem.config.budget import Budget, at_least
from recem.errors import InputError, Notify
from recem.search.budget.allocation import CONFIRM_SHARE, MOST_CONFIRM_SEEDS, least_trials, round_size
from recem.search.budget.resizing import Resizer
from recem.search.budget.timing import Pace, Workers
from recem.store.history import Round

_GRACE = 1.02
"""The share of the budget within which a seed of the confirmation must be expected to end, to be begun."""
_GRACE_FOR_AN_ANSWER = 1.05
"""The same for the first seed, without which a study has no answer."""
_SHORT_SHARE = 0.1
"""The share of the time left below which a trial is too short to put the budget at risk."""
_SHORT_SECONDS = 30
"""Below this, more is lost by a worker that has to start again for want of a waiting trial."""


class Deadline:
    def __init__(self, resizer: Resizer, budget: Budget, pace: Pace, notify: Notify) -> None:
        self.resizer = resizer
        self.plan = resizer.plan
        self.study = resizer.study
        self.manifest = resizer.manifest
        self.budget = budget
        self.pace = pace
        self._notify = notify

    def keep(self, slots: int) -> bool:
        """Fit the counts to the time that is left. Return False if the next trial must wait for a running one."""
        self.pace.note_running(self.plan.running.values(), slots)
        if len(self.plan.running) >= slots and not self._may_queue():
            return False
        if not self.pace.measured:
            return True
        phase = self.plan.phase
        if latest := self.manifest.open_round:
            self._refuse_if_hopeless(slots)
            self._fit_seeds(latest, slots)
        elif phase in ("explore", "optimize"):
            self._refuse_if_hopeless(slots)
            self._fit_search(phase, slots)
            if not self._has_room_to_search(slots):
                self.resizer.end_search()
        if self.plan.phase == "confirm" and not (self.manifest.open_round or self.plan.running):
            self._fit_finalists(slots)
        return True

    def _may_queue(self) -> bool:
        """Tell whether a trial may wait for a worker. It can then not be held back, so it must be short."""
        short = max(_SHORT_SHARE * (self.budget.seconds - self.pace.clock.seconds), _SHORT_SECONDS)
        return self.pace.measured > 0 and self.pace.slow_search() < short

    def _workers(self, slots: int) -> Workers:
        return self.pace.workers(self.plan.running.values(), slots)

    @property
    def _choosing(self) -> float:
        return self.pace.choosing(1 + len(self.study.require)) * self.study.searches

    def _fit_search(self, phase: str, slots: int) -> None:
        """Size the phases by the trials' mean cost."""
        pace, plan = self.pace, self.plan
        cost = pace.cost(phase, slots)
        # Workers stand idle as the search ends, as the finalists are chosen, and as the confirmation ends.
        idle = (pace.duration(phase) + pace.duration("confirm")) / 2 * (slots > 1) + self._choosing
        left = self.budget.seconds - pace.clock.seconds - idle * bool(self.manifest.counts.confirm)
        ended = plan.passed["explore"] + plan.passed["optimize"] - len(plan.running)
        self.resizer.fit(ended + left / cost, pace.cost("confirm", slots) / cost)

    def _has_room_to_search(self, slots: int) -> bool:
        """Tell whether the next point's trials may be slow ones, and still leave room for all that must follow."""
        pace, counts = self.pace, self.manifest.counts
        is_exploring = self.plan.phase == "explore"
        workers = self._workers(slots)
        if not is_exploring:
            workers.add(pace.slow_search())
        else:
            of_a_point = counts.seeds * self.study.arms
            workers.add(pace.slow_search(), of_a_point - self.plan.passed["explore"] % of_a_point)
        if is_exploring and (self.study.tune_each or "optimize" in self.resizer.pinned):
            workers.add(pace.duration("explore"), self.manifest.optimize_trials)
        size = round_size(self.study, counts)
        as_planned = math.ceil(size * counts.confirm_seeds / slots) * pace.duration("confirm")
        one_slow_seed = math.ceil(size / slots) * pace.slow_confirm()
        # A confirm trial has yet to be timed, and may take twice as long. If it does not, the room buys more seeds.
        with_room = min(2 * as_planned, CONFIRM_SHARE[self.study.goal] * self.budget.seconds)
        to_confirm = max(as_planned, one_slow_seed, with_room) + self._choosing * bool(size)
        return workers.end + to_confirm <= self.budget.seconds

    def _fit_finalists(self, slots: int) -> None:
        """Before a round opens, lower its finalists until one seed fits. If even one cannot end, confirm none."""
        if {"confirm", "confirm_seeds"} & set(self.resizer.pinned):
            return

        def ends_at(finalists: int, seconds: float) -> float:
            size = round_size(self.study, self.manifest.counts.replace(confirm=finalists))
            return self.pace.clock.seconds + self._choosing + math.ceil(size / slots) * seconds

        finalists = self.manifest.counts.confirm
        while finalists > 1 and ends_at(finalists, self.pace.slow_confirm()) > _GRACE * self.budget.seconds:
            finalists -= 1
        if ends_at(1, self.pace.usual_search()) > _GRACE_FOR_AN_ANSWER * self.budget.seconds:
            finalists = 0
            self._notify(f"The budget of {self.budget} has no time left to confirm anything. A larger one goes on.")
        self.resizer.change(confirm=finalists)

    def _fit_seeds(self, latest: Round, slots: int) -> None:
        """Give a round the seeds that can end in time. Their number depends on time alone, so the tests stay valid."""
        if "confirm_seeds" in self.resizer.pinned:
            return
        durations = [self.pace.of_confirmed(latest.number, label, slots) for label in latest.configurations]
        seeds = self.resizer.begun_seeds
        workers = self._workers(slots)
        for seconds in durations[self.plan.passed["confirm"] % len(durations) or len(durations) :]:
            workers.add(seconds)
        history = self.manifest.history
        most = self.resizer.shape.confirm_seeds if history.settled or history.seedless else MOST_CONFIRM_SEEDS
        while seeds < most:
            for seconds in durations:
                workers.add(seconds)
            if workers.end > _GRACE * self.budget.seconds:
                break
            seeds += 1
        self.resizer.change(confirm_seeds=max(seeds, 1))

    def _refuse_if_hopeless(self, slots: int) -> None:
        pace = self.pace
        if pace.resumes or pace.measured > 2 or math.isinf(pace.quickest):
            return
        trials = least_trials(self.study, self.resizer.shape, self.resizer.pinned)
        needed = pace.clock.seconds + (trials - pace.measured) * pace.quickest / slots
        # A first trial may be slow for reasons of its own, so on its word alone the budget must be far too small.
        if needed > self.budget.seconds * (2 if pace.measured == 1 else 1.1):
            starting_again = max(pace.clock.seconds - pace.measured * pace.quickest / slots, 0)
            least = at_least(1.1 * needed + starting_again + pace.choosing(1))
            raise InputError(
                f"--budget {self.budget} is too small: a trial takes {pace.quickest:.3g} s, and the smallest study "
                f"has {trials:.0f}. The least that would do is about {least}. What has run is stored, and counts."
            )
