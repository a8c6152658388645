"""What anyone's table of trials has to say."""

from functools import cached_property

import pandas as pd

from recem.analysis import health
from recem.analysis.measures import Measure
from recem.analysis.sensitivity import Sensitivity, analyse
from recem.analysis.trial_table import Trials
from recem.config.metrics import DEFAULT_MARGIN, Metric, check_margin


class TableFindings:
    def __init__(self, table: Trials, minimize: bool, margin: float | None) -> None:
        check_margin(margin)
        self.table = table
        self.minimize = minimize
        self.margin = margin or DEFAULT_MARGIN * (100 if _in_percent(table.metrics) else 1)
        self.trials = table.metrics.join(table.settings)

    def measure(self, name: str) -> Measure:
        return Measure(Metric(name, minimize=self.minimize), points=False, margin=self.margin)

    @cached_property
    def sensitivities(self) -> dict[str, Sensitivity]:
        found = {}
        for name, values in self.table.metrics.items():
            done = values.notna()
            rows = self.table.settings[done]
            found[str(name)] = analyse(
                rows, values[done].to_numpy(), self.table.space, margin=self.margin, minimize=self.minimize
            )
        return found

    @cached_property
    def checks(self) -> list[health.Check]:
        found: list[health.Check] = []
        for name, sensitivity in self.sensitivities.items():
            lost = self.table.metrics[name].isna().to_numpy()
            found += health.of_edges(sensitivity)
            found += health.of_fit(name, sensitivity)
            found += health.of_divergence(self.table.settings, lost, self.table.space, f"ended without {name}")
        return found


def _in_percent(metrics: pd.DataFrame) -> bool:
    """An accuracy that runs past 1 is in percent, and half a point is then 0.5."""
    return all("acc" in str(name).lower() and 1 < values.max() <= 100 for name, values in metrics.items())
