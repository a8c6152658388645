"""The choices that depend on results: the next point to try, and the configurations to confirm."""

from contextlib import suppress
from dataclasses import replace

import pandas as pd

from recem.analysis.advice.finalists import Finalist, best_tried, finalists, levels_of_defaults
from recem.analysis.findings import Findings
from recem.analysis.metrics.folds import levelled
from recem.config.space import Point, holds
from recem.config.study import DEFAULTS_LABEL
from recem.errors import InputError, Notify
from recem.search.planning.plan import Plan
from recem.search.planning.pruning import Curves
from recem.search.sampler import Sampler
from recem.search.trials import Configuration, StopRule
from recem.store.folds import is_folded
from recem.store.history import Expectation, Round
from recem.store.rows import TrialId
from recem.store.store import Store

_GROWTH = 1.5
"""The factor by which the search grows before the defaults' metrics are predicted again."""
_AUDIT_EVERY = 5
"""Every fifth suggestion runs to its end, so that it shows if the trials that start slowly are the better ones."""
_REPEAT = 2 * _AUDIT_EVERY
"""The suggestion that runs the best trial again, to learn whether the confirmation needs several seeds."""


class Choices:
    def __init__(self, store: Store, plan: Plan, sampler: Sampler, curves: Curves, notify: Notify) -> None:
        self.store = store
        self.study = store.study
        self.manifest = store.manifest
        self.plan = plan
        self.sampler = sampler
        self.curves = curves
        self._notify = notify
        self._shortlists: dict[str, list[Point]] = {}
        self._predicted_at = 0

    def suggest(self, number: int) -> Point:
        """Return the point of an optimize trial. Tuning tries the defaults first, as usually a good guess."""
        study = self.study
        defaults = {name: study.defaults[name] for name in study.space}
        if study.goal == "tune" and not number and all(map(holds, study.ranges.values(), defaults.values())):
            return defaults
        known = self.plan.known_to(number)
        self._predict_defaults(known)
        if number == _REPEAT and self._may_save_seeds and (scores := self.sampler.allowed_scores(known)):
            return self.sampler.results[max(scores, key=scores.__getitem__)].point
        running = self.plan.running
        pending = [
            self.sampler.point_of(trial, running[trial].configuration.active)
            if trial in running
            else self.sampler.results[trial].point
            for trial in self.plan.unknown_to(number)
        ]
        return self._levelled_sampler(known).ask(number, known, pending, self.curves.standings(known))

    def _levelled_sampler(self, known: list[TrialId]) -> Sampler:
        """Return a sampler to which a trial on an easy fold does not look better than one on a hard fold."""
        if self.plan.folds == 1 or not known:
            return self.sampler
        study = self.study
        rows = [self.plan.results[trial] for trial in known]
        trials = pd.DataFrame([{"seed": row.seed, "config_id": row.config_id} for row in rows])
        for name in filter(is_folded, {*study.objectives, *(requirement.metric for requirement in study.requirements)}):
            measured = pd.Series(
                [row.values.get(name) if row.status == "complete" else None for row in rows], dtype=float
            )
            for place, value in levelled(measured, trials, self.plan.folds, study.metric(name)).dropna().items():
                rows[place] = replace(rows[place], values={**rows[place].values, name: value})
        sampler = Sampler(study, rows)
        sampler.of_defaults = self.sampler.of_defaults
        return sampler

    @property
    def _may_save_seeds(self) -> bool:
        """Whether a budget has the search give up trials for the confirmation's further seeds."""
        is_free = not {"optimize", "confirm_seeds"} & set(self.manifest.history.pinned)
        counts = self.manifest.counts
        has_further_seeds = counts.confirm > 0 and counts.confirm_seeds > 1 and self.plan.folds == 1
        return self.study.goal == "tune" and self.study.budget is not None and is_free and has_further_seeds

    def shows_seedless(self, trial: TrialId) -> bool:
        """Tell whether a trial that has ended is the repeated one, and has given exactly what the first did."""
        is_repeat = trial == TrialId.of_search("optimize", _REPEAT) and self._may_save_seeds
        return is_repeat and self.sampler.is_copy(trial, self.plan.known_to(_REPEAT))

    def stop_rule(self, number: int, configuration: Configuration) -> StopRule | None:
        if not self.study.prunes or number % _AUDIT_EVERY == 0:
            return None
        known = self.plan.known_to(number)
        self._predict_defaults(known)
        # Losses on other folds are of other samples, and say nothing of how this trial is doing.
        seed = self.manifest.history.suggested[TrialId.of_search("optimize", number)].seed
        known = [trial for trial in known if (self.plan.results[trial].seed - seed) % self.plan.folds == 0]
        return self.curves.rule_for(configuration.active, known, self.sampler.allowed_scores(known))

    def shortlist(self, label: str) -> list[Point]:
        if not self._shortlists:
            findings = Findings(self.store)
            for compared, values in self.study.compare.items():
                points = [{}, *best_tried(findings, compared, "explore")]
                by_id = {self.plan.config_id(self.plan.configure(point | values)): point for point in points}
                self._shortlists[compared] = list(by_id.values())
        return self._shortlists[label]

    def _predict_defaults(self, known: list[TrialId]) -> None:
        """Predict the defaults' metrics, at fixed sizes of the search so that resuming changes no prediction."""
        if not any(requirement.relative for requirement in self.study.requirements):
            return
        size = len(self.plan.known_to(0))
        while (larger := int(_GROWTH * size) + 1) <= len(known):
            size = larger
        if size != self._predicted_at:
            self._predicted_at = size
            self.sampler.of_defaults = levels_of_defaults(Findings(self.store, among=known[:size]))

    def open_round(self) -> Round:
        opened = self._next_round()
        self.manifest.record_round(opened)
        return opened

    def choose_again(self) -> bool:
        """Bring the open round up to date with the search and the compared configurations. Tell whether it changed.

        One that was added joins the round, on the same seeds. Other finalists open a new round.
        """
        latest = self.manifest.open_round
        if latest is None:
            return False
        if latest.basis == self.plan.basis:
            chosen = latest.replace(configurations=self.study.compare | latest.configurations)
        else:
            chosen = self._next_round()
        added = {
            label: chosen.configurations[label] for label in self.study.compare if label not in latest.configurations
        }
        grown = latest.configurations | added
        if grown == chosen.configurations:
            self.manifest.record_round(latest.replace(configurations=grown, basis=chosen.basis))
            return bool(added)
        finished = sum(trial.round == latest.number for trial in self.plan.finished)
        self.manifest.record_round(latest.replace(closed_with=finished))
        self.manifest.record_round(chosen)
        self._notify("The search's results have changed, so the finalists are chosen and confirmed again.")
        return True

    def _next_round(self) -> Round:
        study = self.study
        findings = Findings(self.store) if self.sampler.results else None
        expected: dict[str, Expectation] = {}
        if study.tune_each:
            tuned = {label: _tuned(findings, label) if findings else {} for label in study.compare}
            configurations = {label: tuned[label] | values for label, values in study.compare.items()}
        else:
            configurations = {DEFAULTS_LABEL: {}}
            for number, finalist in enumerate(self._distinct_finalists(findings) if findings else (), start=1):
                configurations[f"finalist {number}"] = finalist.point
                expected[f"finalist {number}"] = finalist.expected
            configurations |= study.compare
        return Round(
            number=len(self.manifest.history.rounds) + 1,
            after=self.manifest.searched,
            configurations=configurations,
            seeds=self.manifest.counts.confirm_seeds,
            expected=expected,
            require=study.require if findings else None,
            basis=self.plan.basis,
        )

    def _distinct_finalists(self, findings: Findings) -> list[Finalist]:
        wanted = self.manifest.counts.confirm
        by_id: dict[str, Finalist] = {}
        projected = self.curves.projections() if self.plan.folds == 1 else {}  # losses on other folds do not compare
        for finalist in finalists(findings, wanted, projected):
            with suppress(InputError):  # an untried mix of values that are each allowed may not be
                by_id.setdefault(self.plan.config_id(self.plan.configure(finalist.point)), finalist)
        by_id.pop(self.plan.config_id(self.plan.configure({})), None)
        return list(by_id.values())[:wanted]


def _tuned(findings: Findings, label: str) -> Point:
    """Return a compared configuration's best point. The seeds that shortlisted it have no say, unless they are all."""
    points = best_tried(findings, label, "optimize") or best_tried(findings, label, "explore")
    return points[0] if points else {}
