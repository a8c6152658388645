"""The recommended configuration as a clinical paper reports it: on the test split, beside a logistic regression."""

from dataclasses import dataclass, replace

import pandas as pd

from recem.analysis.confirmation.comparison import Confirmation
from recem.analysis.confirmation.levels import Level
from recem.analysis.confirmation.paired import Difference
from recem.concept.declaration import ConceptDeclaration
from recem.concept.metrics.declarations import CLASS_SCORES, FLOOR_SCORES


@dataclass(frozen=True)
class BesideFloor:
    metric: str
    model: Level
    floor: Level | None
    gap: Difference | None
    """The model less the floor, on the same samples."""


def scores_beside_floor(study: ConceptDeclaration, confirmation: Confirmation, label: str) -> list[BesideFloor]:
    """Return a configuration's test scores. A study whose trials have no Brier score gets none."""
    rows = confirmation.of(label)
    measured = set(rows.columns[rows.notna().any()])
    if "test.task_brier_score" not in measured:
        return []
    scores = []
    for bare in FLOOR_SCORES:
        name, floor_name = f"test.{bare}", f"test.floor_{bare}"
        if name not in measured:
            continue
        floor = gap = None
        if floor_name in measured:
            floor = _level(study, confirmation, label, floor_name)
            gap = confirmation.between_metrics(label, name, floor_name)
            if confirmation.measure(name).points:  # two shares differ by no more than the whole
                gap = replace(gap, low=max(gap.low, -1.0), high=min(gap.high, 1.0))
        scores.append(BesideFloor(name, _level(study, confirmation, label, name), floor, gap))
    return scores


def _level(study: ConceptDeclaration, confirmation: Confirmation, label: str, name: str) -> Level:
    as_of_model = name.replace(".floor_", ".")
    if as_of_model.removeprefix("test.") in CLASS_SCORES:  # it is only as sure as a rare class's few subjects make it
        return confirmation.level(label, name, study.effective_samples(as_of_model, confirmation.store.subjects))
    level = confirmation.level(label, name)
    worst_brier_score = 1.0 if study.data.classes == 2 else 2.0
    return replace(level, high=min(level.high, worst_brier_score))


def pooled_calibration(curves: pd.DataFrame) -> pd.DataFrame:
    """Pool the seeds' calibration curves. A bin's ``samples`` are its mean over the seeds."""
    totals = curves[["predicted", "observed"]].mul(curves["samples"], axis=0).assign(samples=curves["samples"])
    totals = totals.groupby([curves["of_floor"], curves["bin"]]).sum()
    pooled = totals.div(totals["samples"], axis=0).assign(samples=totals["samples"] / curves["trial_id"].nunique())
    return pooled.reset_index()
