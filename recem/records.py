"""What a trial produces, and what each metric means."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from recem.errors import InputError, unknown

Status = Literal["complete", "pruned", "diverged", "failed"]
Columns = dict[str, Any]
"""Part of a table: a list or array per column."""
DEFAULT_MARGIN = 0.005


@dataclass(frozen=True)
class Metric:
    meaning: str
    minimize: bool = False
    points: bool = True
    """A fraction, shown in percentage points."""
    stage: Literal["base", "policy", "realigner"] = "base"
    """The last stage whose settings bear on it."""

    @property
    def sign(self) -> int:
        """Times a value, it gives a score on which higher is better."""
        return -1 if self.minimize else 1


METRICS = {
    "task_accuracy": Metric("class accuracy with no corrections"),
    "concept_accuracy": Metric("concept accuracy at a threshold of 0.5"),
    "concept_auc": Metric("mean area under each concept's ROC curve"),
    "concept_f1": Metric("mean F1 of the concepts"),
    "corrected_accuracy": Metric("class accuracy with every concept corrected"),
    "intervention_accuracy": Metric("mean class accuracy along the intervention curve", stage="realigner"),
    "intervention_loss": Metric("mean concept loss along the intervention curve", True, False, "realigner"),
    "plain_intervention_accuracy": Metric("intervention_accuracy without the realigner", stage="policy"),
    "plain_intervention_loss": Metric("intervention_loss without the realigner", True, False, "policy"),
    "accuracy_area": Metric("area under the accuracy curve in percent, unnormalised", False, False, "realigner"),
    "loss_area": Metric("area under the imbalance-weighted concept loss, unnormalised", True, False, "realigner"),
    "corrections_needed": Metric("corrections until the accuracy reaches the target", True, False, "realigner"),
    "cas": Metric("concept alignment score"),
    "ois": Metric("oracle impurity score", minimize=True),
    "sample_similarity": Metric("mean cosine of a present concept's embeddings in two samples", points=False),
    "background_similarity": Metric("mean cosine of embeddings before and after the shift", points=False),
}
PER_SAMPLE = ("task_accuracy", "concept_accuracy", "corrected_accuracy", "intervention_accuracy", "intervention_loss")


def metric(name: str) -> Metric:
    """The metric behind ``NAME`` or ``SPLIT.NAME``."""
    bare = name.rpartition(".")[2]
    if bare not in METRICS:
        raise unknown("metric", bare, METRICS)
    return METRICS[bare]


def check_margin(margin: float | None) -> None:
    """The margin is the smallest difference in a metric that matters."""
    if margin is not None and not 0 < margin < np.inf:
        raise InputError(f"The margin must be above 0; got {margin}.")


def metric_names(split: str) -> list[str]:
    """Shifted splits get all but the representation scores; only they have a background to compare."""
    left_out = ("cas", "ois") if "_" in split else ("background_similarity",)
    return [f"{split}.{name}" for name in METRICS if name not in left_out]


@dataclass
class Outcome:
    status: Status = "complete"
    error: str | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    tables: dict[str, list[Columns]] = field(default_factory=dict)
    """Learning curves, intervention curves and the like, by the name of their table in the store."""
    facts: dict[str, Any] = field(default_factory=dict)
    """Where and how it ran: the remaining columns of the trials table."""
    model: bytes | None = None

    def add(self, table: str, count: int, **columns: Any) -> None:
        """Add ``count`` rows to a table. A scalar stands for the whole column."""
        whole = {k: [v] * count if v is None or isinstance(v, str | int | float) else v for k, v in columns.items()}
        self.tables.setdefault(table, []).append(whole)


def strict_json(value: Any) -> Any:
    """The same value in Python's own types, with None for what is not finite."""
    if isinstance(value, dict):
        return {str(key): strict_json(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [strict_json(inner) for inner in value]
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and not math.isfinite(value) else value


def pareto_front(gains: np.ndarray) -> np.ndarray:
    """Which rows of (configurations, objectives) no other row beats on every objective. Higher is better."""
    front: list[int] = []
    for row in np.lexsort(-gains.T[::-1]):  # a row can only be beaten by one that sorts before it
        if not ((gains[front] >= gains[row]).all(1) & (gains[front] > gains[row]).any(1)).any():
            front.append(row)
    return np.isin(np.arange(len(gains)), front)
