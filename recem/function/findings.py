"""What a study of a training function has to say beyond any other: which metrics to watch, and checks."""

import math
from collections.abc import Iterable, Iterator

from recem.analysis.confirmation.paired import is_constant
from recem.analysis.findings import Findings
from recem.analysis.health import checks
from recem.analysis.vocabulary import Vocabulary
from recem.config.metrics import is_on_test, lower_is_better
from recem.config.space import Point
from recem.errors import listed
from recem.function.declaration import FunctionDeclaration

_MOST_WATCHED = 3
_MOST_SHOWN = 4


class FunctionFindings(Findings):
    vocabulary = Vocabulary(
        curves_source="What the function gave to trial.report.", to_train="To train it, give your function this"
    )
    study: FunctionDeclaration
    to_use_the_seed = "pass trial.seed to it"
    how_to_report = "give trial.report"

    def values_of(self, label: str, names: Iterable[str] | None = None) -> Point:
        inactive = self.study.inactive(self.confirmation.round.configurations[label] if self.confirmation else {})
        return {name: value for name, value in super().values_of(label, names).items() if name not in inactive}

    def watched_metrics(self) -> list[str]:
        """Return the other metrics to analyse: those declared or shown, or else a few. Each needs a clear direction."""
        named = [*(metric.name for metric in self.study.metrics), *self.study.show]
        returned = [name for name in self.metric_columns if name not in self.study.objectives and not is_on_test(name)]
        usable = [name for name in returned if lower_is_better(self.study.metric(name)) is not None]
        usable = [name for name in usable if self.explored[name].notna().any()]
        return [name for name in usable if name in named] or usable[:_MOST_WATCHED]

    def usually_shown(self) -> list[str]:
        return sorted(self.metric_columns, key=lambda name: not is_on_test(name))[:_MOST_SHOWN]

    @property
    def setting(self) -> str:
        return "the given training function and its data"

    def limits(self) -> list[str]:
        limits = []
        if by_seed := [measure.name for measure in self.confirmed_measures if not measure.samples]:
            limits.append(
                f"For {listed(by_seed)}, intervals reflect only the variation between seeds, and not that between "
                "samples of data."
            )
        if absent := [name for name in (*self.study.show, *self.study.margins) if name not in self.columns]:
            limits.append(f"No trial has returned {listed(absent)}.")
        return limits

    def workload_checks(self) -> Iterator[checks.Check]:
        yield from self._seed_check()
        if self.explored.empty or self.study.tune_each:
            return
        sampled = self.sampled
        epochs = self.store.details("epochs", sampled.index)
        monitor, sign = self.monitor
        if monitor is None or epochs.empty:
            if self.study.prune or (self.study.prunes and self.study.steps > 1):
                text = f"No trial can be pruned: {self.how_to_report} the objective, or a value named like a loss."
                yield checks.Check("pruning", False, text)
            return
        position = epochs.groupby("trial_id").cumcount() + 1
        first_rung = math.ceil(sampled["epochs_run"].median() * checks.RUNGS[0])
        early = epochs[position == first_rung].set_index("trial_id")[monitor]
        yield from checks.of_pruning(-sign * early, sampled[self.objective.name], self.objective, monitor)

    def _seed_check(self) -> Iterator[checks.Check]:
        by_configuration = self.complete.groupby("config_id")[self.objective.name]
        repeated = [is_constant(scores.to_numpy()) for _, scores in by_configuration if len(scores) > 1]
        if len(repeated) > 1 and all(repeated):
            text = (
                f"Every seed gave the same {self.objective.name}, so further seeds add no evidence. If training is "
                f"random, {self.to_use_the_seed}."
            )
            if not self.objective.samples:
                text += " For an interval, return one score per sample, or declare an accuracy's samples."
            yield checks.Check("seeds", False, text, urgent=not self.objective.samples)
