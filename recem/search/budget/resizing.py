"""Changes the counts of a study that is under way, without leaving out a trial that it has begun."""

import math

from recem.search.budget.allocation import cost_of, fitted, shape_of
from recem.search.planning.counts import least_counts
from recem.search.planning.plan import Plan


class Resizer:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.study = plan.study
        self.manifest = manifest = plan.manifest
        self.shape = shape_of(manifest)
        """The counts whose proportions are kept."""
        self.pinned = manifest.history.pinned
        self._floor = least_counts(manifest.history, plan.finished - manifest.history.carried)
        self._stored_confirm = [trial for trial in plan.finished if trial.kind == "confirm"]

    def change(self, **counts: int) -> None:
        self.manifest.record_counts(self.manifest.counts.replace(**counts))

    @property
    def least_optimize(self) -> int:
        return max(self._floor["optimize"], self.plan.passed["optimize"]) if self.study.searches else 0

    def least_explore(self, seeds: int) -> int:
        return max(self._floor["explore"], math.ceil(self.plan.passed["explore"] / self.study.arms / seeds))

    @property
    def begun_seeds(self) -> int:
        """How many seeds of the open round have a trial that is stored or handed out."""
        latest = self.manifest.history.rounds[-1]
        # While earlier trials run again, later seeds of the round may be stored already.
        stored = [trial.replicate + 1 for trial in self._stored_confirm if trial.round == latest.number]
        return max([math.ceil(self.plan.passed["confirm"] / len(latest.configurations)), *stored])

    def fit(self, trials: float, confirm_cost: float = 1.0, strictly: bool = False) -> None:
        """Fit the counts to ``trials``. An ended phase keeps its size. If ``strictly``, all fit or none changes."""
        before = self.manifest.counts
        pinned = set(self.pinned)
        if self.plan.phase != "explore":
            pinned |= {"explore", "seeds"}
        elif self.plan.passed["explore"] > 1:
            pinned.add("seeds")
        shape = self.shape.replace(**{name: getattr(before, name) for name in pinned})
        counts = fitted(self.study, shape, pinned, trials, confirm_cost)
        seeds = max(counts.seeds, self._floor["seeds"])
        explore = max(counts.explore, self.least_explore(seeds))
        optimize = min(counts.optimize, before.optimize) if self.manifest.history.settled else counts.optimize
        counts = counts.replace(seeds=seeds, explore=explore, optimize=max(optimize, self.least_optimize))
        if not strictly or cost_of(self.study, counts) <= trials:
            self.manifest.record_counts(counts)

    def end_search(self) -> None:
        """Add no further point to the search, unless a flag has asked for it."""
        counts = self.manifest.counts
        least = {"explore": min(self.least_explore(counts.seeds), counts.explore), "optimize": self.least_optimize}
        self.change(**{name: count for name, count in least.items() if name not in self.pinned})
