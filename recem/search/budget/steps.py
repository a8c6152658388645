"""Keeps a budget of steps. What trials save by stopping early buys further suggestions."""

from recem.config.options import MOST_TRIALS
from recem.search.budget.resizing import Resizer
from recem.store.rows import TrialRow


def steps_charged(status: str, reports: int, full: int) -> int:
    """Return what a trial costs. One that ends well without a report has cost a full training, and none is free."""
    return reports or (full if status == "complete" else 1)


class StepLimit:
    """Each trial that has yet to end is reckoned as a full training.

    So a suggestion that fits while others are running fits however they end, and their order decides nothing.
    """

    def __init__(self, resizer: Resizer, budget: int, full: int) -> None:
        self.resizer = resizer
        self.manifest = resizer.manifest
        self._left = budget
        self._declared = self._full = full
        self._carried = self.manifest.history.carried
        self._ended = 0

    def add(self, row: TrialRow, reports: int) -> None:
        self._ended += 1
        self._full = max(self._full, reports)
        if row.trial_id not in self._carried:
            self._left -= steps_charged(row.status, reports, self._declared)

    def keep(self) -> None:
        resizer, manifest = self.resizer, self.manifest
        counts = manifest.counts
        spare = self._left // self._full - (sum(manifest.planned().values()) - self._ended)
        if latest := manifest.open_round:
            if spare < 0 and "confirm_seeds" not in resizer.pinned:  # trials have been longer than declared
                seeds = counts.confirm_seeds + spare // len(latest.configurations)
                resizer.change(confirm_seeds=max(seeds, resizer.begun_seeds, 1))
        elif spare < 0 and resizer.plan.phase == "explore":
            resizer.fit(self._ended - len(self._carried) + self._left // self._full)
        elif resizer.study.searches and resizer.shape.optimize and "optimize" not in resizer.pinned:
            gained = min(spare, 0) if manifest.history.settled else spare
            resizer.change(optimize=min(max(counts.optimize + gained, resizer.least_optimize), MOST_TRIALS))
