"""The choices that depend on results: the next point to try, and the configurations to confirm."""

from recem.analysis.advice.finalists import best_tried, finalists, levels_of_defaults
from recem.analysis.findings import Findings
from recem.config.space import Point, holds
from recem.config.study import DEFAULTS_LABEL
from recem.errors import InputError, Notify
from recem.search.planning.plan import Plan
from recem.search.sampler import Sampler
from recem.store.manifest import Round
from recem.store.store import Store

_GROWTH = 1.5
"""Of the search, before the defaults' metrics are predicted again."""


class Choices:
    def __init__(self, store: Store, plan: Plan, sampler: Sampler, notify: Notify) -> None:
        self.store = store
        self.study = store.study
        self.plan = plan
        self.sampler = sampler
        self._notify = notify
        self._predicted_at = 0

    def save(self) -> None:
        self.store.save_study()

    def suggest(self, number: int) -> Point:
        """Tuning tries the defaults first, since they are usually a good guess."""
        study = self.study
        defaults = {name: study.defaults[name] for name in study.space}
        if study.goal == "tune" and not number and all(map(holds, study.ranges.values(), defaults.values())):
            return defaults
        known = self.plan.known_to(number)
        if any(one.relative for one in study.requirements):
            self._predict_defaults(known)
        running = self.plan.running
        pending = [
            self.sampler.point_of(running[trial].row()) if trial in running else self.sampler.results[trial].point
            for trial in self.plan.unknown_to(number)
        ]
        return self.sampler.ask(number, known, pending)

    def _predict_defaults(self, known: list[str]) -> None:
        """At fixed sizes of the search, so that a resumed study predicts what an uninterrupted one would have."""
        size = len(self.plan.known_to(0))
        while (larger := int(_GROWTH * size) + 1) <= len(known):
            size = larger
        if size != self._predicted_at:
            self._predicted_at = size
            self.sampler.of_defaults = levels_of_defaults(Findings(self.store, among=known[:size]))

    def open_round(self) -> Round:
        self.study.rounds.append(self._next_round())
        return self.study.rounds[-1]

    def choose_again(self) -> bool:
        """If the search's results have changed, and with them the finalists, a new round is opened."""
        latest = self.study.open_round
        if latest is None or latest.basis == self.plan.basis:
            return False
        chosen = self._next_round()
        differs = chosen.configurations != latest.configurations
        if differs:
            latest.closed_with = sum(trial.startswith(f"confirm{latest.number}-") for trial in self.plan.finished)
            chosen.seeds = self.study.counts.confirm_seeds
            self.study.rounds.append(chosen)
            self._notify("The search's results have changed, so the finalists are chosen and confirmed again.")
        else:
            latest.basis = chosen.basis
        self.save()
        return differs

    def _next_round(self) -> Round:
        study = self.study
        opened = Round(
            number=len(study.rounds) + 1, after=study.searched, configurations={}, seeds=0, basis=self.plan.basis
        )
        findings = Findings(self.store) if self.sampler.results else None
        if findings:
            opened.require = study.require
        if study.tune_each:
            tuned = {label: best_tried(findings, label) if findings else {} for label in study.compare}
            opened.configurations = {label: tuned[label] | values for label, values in study.compare.items()}
        else:
            opened.configurations[DEFAULTS_LABEL] = {}
            if findings:
                self._add_finalists(opened, findings)
            opened.configurations |= study.compare
        return opened

    def _add_finalists(self, opened: Round, findings: Findings) -> None:
        wanted = self.study.counts.confirm
        seen = {self.plan.config_id(self.plan.configure({}))}
        for finalist in finalists(findings, wanted):
            try:
                config_id = self.plan.config_id(self.plan.configure(finalist.point))
            except InputError:  # an untried mix of values that are each allowed may not be
                continue
            if config_id not in seen and len(opened.expected) < wanted:
                seen.add(config_id)
                label = f"finalist {len(opened.expected) + 1}"
                opened.configurations[label] = finalist.point
                opened.expected[label] = finalist.expected
