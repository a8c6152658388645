"""The choices that depend on results: the next point to try, and the configurations to confirm."""

from contextlib import suppress

from recem.analysis.advice.finalists import Finalist, best_tried, finalists, levels_of_defaults
from recem.analysis.findings import Findings
from recem.config.space import Point, holds
from recem.config.study import DEFAULTS_LABEL
from recem.errors import InputError, Notify
from recem.search.planning.plan import Plan
from recem.search.sampler import Sampler
from recem.store.history import Expectation, Round
from recem.store.rows import TrialId
from recem.store.store import Store

_GROWTH = 1.5
"""The factor by which the search grows before the defaults' metrics are predicted again."""


class Choices:
    def __init__(self, store: Store, plan: Plan, sampler: Sampler, notify: Notify) -> None:
        self.store = store
        self.study = store.study
        self.manifest = store.manifest
        self.plan = plan
        self.sampler = sampler
        self._notify = notify
        self._predicted_at = 0

    def suggest(self, number: int) -> Point:
        """Return the point of an optimize trial. Tuning tries the defaults first, as usually a good guess."""
        study = self.study
        defaults = {name: study.defaults[name] for name in study.space}
        if study.goal == "tune" and not number and all(map(holds, study.ranges.values(), defaults.values())):
            return defaults
        known = self.plan.known_to(number)
        if any(requirement.relative for requirement in study.requirements):
            self._predict_defaults(known)
        running = self.plan.running
        pending = [
            self.sampler.point_of(trial, running[trial].configuration.active)
            if trial in running
            else self.sampler.results[trial].point
            for trial in self.plan.unknown_to(number)
        ]
        return self.sampler.ask(number, known, pending)

    def _predict_defaults(self, known: list[TrialId]) -> None:
        """Predict the defaults' metrics, at fixed sizes of the search so that resuming changes no prediction."""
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
        """Open a new round if the search's results have changed, and with them the finalists. Tell whether so."""
        latest = self.manifest.open_round
        if latest is None or latest.basis == self.plan.basis:
            return False
        chosen = self._next_round()
        differs = chosen.configurations != latest.configurations
        if differs:
            finished = sum(trial.round == latest.number for trial in self.plan.finished)
            self.manifest.record_round(latest.replace(closed_with=finished))
            self._notify("The search's results have changed, so the finalists are chosen and confirmed again.")
        self.manifest.record_round(chosen if differs else latest.replace(basis=chosen.basis))
        return differs

    def _next_round(self) -> Round:
        study = self.study
        findings = Findings(self.store) if self.sampler.results else None
        expected: dict[str, Expectation] = {}
        if study.tune_each:
            tuned = {label: best_tried(findings, label) if findings else {} for label in study.compare}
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
        for finalist in finalists(findings, wanted):
            with suppress(InputError):  # an untried mix of values that are each allowed may not be
                by_id.setdefault(self.plan.config_id(self.plan.configure(finalist.point)), finalist)
        by_id.pop(self.plan.config_id(self.plan.configure({})), None)
        return list(by_id.values())[:wanted]
