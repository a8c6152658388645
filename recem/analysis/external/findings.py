"""What anyone's table of trials has to say."""

from functools import cached_property

import numpy as np

from recem.analysis.external.table import Trials
from recem.analysis.health import checks as health
from recem.analysis.metrics.measures import Measure, completed
from recem.analysis.sensitivity.ranking import Sensitivity, analyse
from recem.config.metrics import Metric
from recem.config.space import Point


class TableFindings:
    def __init__(self, table: Trials, metrics: dict[str, Metric], doubts: list[str]) -> None:
        """Take a table and its declared metrics. ``doubts`` are warnings about the metrics' directions."""
        self.table = table
        self.doubts = doubts
        self.warnings = doubts + table.warnings
        self.trials = table.metrics.join(table.settings)
        self._measures = {
            name: completed(metric, table.metrics[name], table.titles[name]) for name, metric in metrics.items()
        }

    def measure(self, name: str) -> Measure:
        return self._measures[name]

    @cached_property
    def sensitivities(self) -> dict[str, Sensitivity]:
        """Each metric's sensitivity.

        The first metric decides the recommendation, at which the others' safe values must hold.
        """
        first, *others = self._measures
        leading = self._analyse(first, {})
        return {first: leading} | {name: self._analyse(name, _advised_values(leading)) for name in others}

    @property
    def recommendation(self) -> Point:
        """The best values for the first metric, if its settings could be ranked."""
        return _advised_values(next(iter(self.sensitivities.values())))

    def _analyse(self, name: str, recommended: Point) -> Sensitivity:
        table = self.table
        scores = table.folds.get(name, table.metrics[[name]])[~table.unfinished]
        rows = table.settings.loc[scores.index.repeat(scores.shape[1])]
        # A cross-validation's folds are replicates, and each is a seed that all configurations share.
        folds = np.tile(np.arange(scores.shape[1]), len(scores)) if name in table.folds else None
        criterion = self.measure(name).criterion
        return analyse(rows, scores.to_numpy().ravel(), table.space, criterion, seeds=folds, recommended=recommended)

    @cached_property
    def checks(self) -> list[health.Check]:
        checks: list[health.Check] = []
        for name, sensitivity in self.sensitivities.items():
            checks += health.of_edges(name, sensitivity)
            checks += health.of_fit(name, sensitivity)
            checks.append(health.of_failures(name, sensitivity))
        return checks


def _advised_values(sensitivity: Sensitivity) -> Point:
    effects = sensitivity.effects if "ranked" in (sensitivity.verdict, sensitivity.advised.verdict) else {}
    return {name: effect.factor.values[effect.advised] for name, effect in effects.items()}
