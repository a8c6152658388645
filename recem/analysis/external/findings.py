"""What anyone's table of trials has to say."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from recem.analysis.external.coupling import with_followers
from recem.analysis.external.next_step import NextStep, next_step
from recem.analysis.external.settings import EMPTY
from recem.analysis.external.table import Trials
from recem.analysis.health import checks as health
from recem.analysis.metrics.measures import Measure, completed
from recem.analysis.sensitivity.ranking import Sensitivity, analyse
from recem.config.space import Point, Value


class TableFindings:
    def __init__(self, table: Trials) -> None:
        self.table = table
        self.warnings = table.doubts + table.warnings
        self.trials = table.rows.values.join(table.settings)
        if table.data_sets is not None and table.data_sets.name not in self.trials:
            self.trials = self.trials.join(table.data_sets)
        self._measures = {
            name: completed(metric, table.metrics[name], table.titles[name]) for name, metric in table.declared.items()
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

    @cached_property
    def next_step(self) -> NextStep | None:
        name, sensitivity = next(iter(self.sensitivities.items()))
        table = self.table
        return next_step(sensitivity, self.measure(name).criterion, table.settings[~table.unfinished], table.space)

    def as_given(self, point: Point) -> dict[str, Any]:
        """Return a configuration with the settings that follow its own, in values that its search could have had."""
        table = self.table
        full = with_followers(point, table.leaders, table.settings)
        return {name: self.value_as_given(name, value) for name, value in full.items()}

    def value_as_given(self, name: str, value: Value) -> Any:
        source, column = self.table.source, self.table.columns[name]
        if choices := source.choices.get(column):
            text = "None" if value == EMPTY else str(value)
            return next((choice for choice in choices if str(choice) == text), value)
        if column in source.steps and not isinstance(value, str):
            step, span = source.steps[column], source.ranges[column]
            return round(span.low + round((value - span.low) / step) * step, 12)
        return value

    @property
    def curves(self) -> pd.DataFrame:
        """A row for each trial and epoch that the source has, with the analysed metrics."""
        table = self.table
        curves = table.rows.curves.pivot_table("value", ["row", "epoch"], "metric", aggfunc="last")
        names = {title: name for name, title in table.titles.items() if title in curves}
        return curves[list(names)].rename(columns=names).rename_axis(columns=None).reset_index()

    def _analyse(self, name: str, recommended: Point) -> Sensitivity:
        table = self.table
        scores = table.folds.get(name, table.metrics[[name]])[~table.unfinished]
        rows = table.settings.loc[scores.index.repeat(scores.shape[1]), list(table.space)]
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
