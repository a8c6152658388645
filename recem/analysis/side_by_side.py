"""Several studies set side by side, on one metric."""

from collections.abc import Mapping
from functools import cached_property, reduce
from itertools import product
from typing import Any

import pandas as pd

from recem.analysis.findings import Findings
from recem.analysis.sensitivity import tables
from recem.analysis.sensitivity.effects import Effect
from recem.analysis.sensitivity.ranking import Sensitivity
from recem.analysis.summary import SUMMARY_VERSION, metric_summary
from recem.config.metrics import is_on_test, on_test
from recem.errors import InputError, some
from recem.records import strict_json

MOST_STUDIES = 12


class SideBySide:
    def __init__(self, studies: Mapping[str, Findings], metric: str | None) -> None:
        """Compare the ``studies``, given by label, on a metric that is by default the first one's objective."""
        self.studies = studies
        self.metric = metric or next(iter(studies.values())).objective.name
        if is_on_test(self.metric):
            raise InputError(f"Only confirm trials have {self.metric}. Give --metric a validation metric.")
        self._shared = set.intersection(*(set(findings.metric_columns) for findings in studies.values()))
        for label, findings in studies.items():
            if self.metric not in findings.metric_columns:
                shared = [name for name in findings.metric_columns if name in self._shared and not is_on_test(name)]
                advice = f"Give --metric one of {some(shared, 8)}." if shared else "The studies share no metric."
                raise InputError(f"{label} has no metric {self.metric!r}. {advice}")
        self.measures = {label: findings.measure(self.metric) for label, findings in studies.items()}
        if len({measure.sign for measure in self.measures.values()}) > 1:
            raise InputError(f"{self.metric} is minimized in some of these studies, and maximized in others.")

    @cached_property
    def sensitivities(self) -> dict[str, Sensitivity]:
        """The metric's sensitivity in each study that searches settings which bear on it."""
        return {
            label: findings.sensitivity_of(self.metric)
            for label, findings in self.studies.items()
            if not findings.study.tune_each and findings.space_of(self.metric)
        }

    @cached_property
    def effects(self) -> dict[str, dict[str, Effect]]:
        """The effects among the runs that work, by setting and then by study. Those that matter most come first."""
        by_setting: dict[str, dict[str, Effect]] = {}
        for label, sensitivity in self.sensitivities.items():
            for name, effect in sensitivity.advised.effects.items():
                by_setting.setdefault(name, {})[label] = effect
        largest = self.indices.groupby("setting")["total"].max()
        return dict(sorted(by_setting.items(), key=lambda item: -largest.get(item[0], 0)))

    @cached_property
    def indices(self) -> pd.DataFrame:
        return tables.indices(self.sensitivities).rename(columns={"metric": "study"})

    @cached_property
    def safe_in_all(self) -> dict[str, list[Any]]:
        """The values, or stretches as [low, high], that are safe in every study, by setting.

        A setting is left out unless every study has its effect curve.
        """
        return {
            name: reduce(overlap, [effect.safe_range() for effect in effects.values()])
            for name, effects in self.effects.items()
            if len(effects) == len(self.studies)
        }

    @property
    def curves(self) -> pd.DataFrame:
        """The effect curves as a table, with each curve's best value, since the studies' levels differ."""
        advised = {label: sensitivity.advised for label, sensitivity in self.sensitivities.items()}
        table = tables.effects(advised).rename(columns={"metric": "study"})
        effects = [self.effects[name][label] for label, name in zip(table["study"], table["setting"], strict=True)]
        return table.assign(best=[effect.mean[effect.best] for effect in effects])

    @cached_property
    def scores(self) -> pd.DataFrame:
        """The means over seeds of each study's reference and recommended configuration, or of all that it compares."""
        shown = [name for findings in self.studies.values() for name in findings.shown_metrics]
        names = [name for name in dict.fromkeys([self.metric, on_test(self.metric), *shown]) if name in self._shared]
        records = []
        for study, findings in self.studies.items():
            if confirmation := findings.confirmation:
                labels = [confirmation.reference, findings.recommended]
                for label in dict.fromkeys(confirmation.labels if findings.study.tune_each else labels):
                    rows = confirmation.of(label)
                    facts = {"configuration": label, "recommended": label == findings.recommended, "seeds": len(rows)}
                    records.append({"study": study} | facts | {name: rows[name].mean() for name in names})
        return pd.DataFrame(records)

    def summary(self) -> dict[str, Any]:
        studies: dict[str, Any] = {
            label: {
                "study": findings.study.name,
                "state": findings.state,
                "recommendation": findings.recommended_settings(),
            }
            for label, findings in self.studies.items()
        }
        for label, sensitivity in self.sensitivities.items():
            studies[label] |= metric_summary(sensitivity, self.measures[label])
        scores = self.scores.to_dict("records")
        summary = {"metric": self.metric, "studies": studies, "safe_in_all": self.safe_in_all, "scores": scores}
        return strict_json({"format_version": SUMMARY_VERSION} | summary)


def overlap(first: list[Any], second: list[Any]) -> list[Any]:
    """Return what two safe ranges share. One study may have listed values where another has stretches."""
    common = []
    for left, right in product(first, second):
        if isinstance(left, list) and isinstance(right, list):
            low, high = max(left[0], right[0]), min(left[1], right[1])
            common += [[low, high]] if low <= high else []
        elif _contains(right, left):
            common.append(left)
        elif _contains(left, right):
            common.append(right)
    return common


def _contains(safe: Any, value: Any) -> bool:
    if isinstance(safe, list):
        return isinstance(value, int | float) and safe[0] <= value <= safe[1]
    return bool(safe == value)
