"""The metrics of concept models by name, and the built-in ones' formulas."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal, SupportsFloat

from recem.concept.evaluation.outputs import Evaluation
from recem.concept.metrics import accuracy, curves, representation
from recem.concept.metrics.declarations import CONCEPT_METRICS, DIAGNOSTIC_SCORES, FLOOR_METRICS, FLOOR_SCORES
from recem.concept.registry import Registry
from recem.config.metrics import Metric, sign
from recem.errors import InputError

Formula = Callable[[Evaluation], SupportsFloat | None]
Splits = Literal["all", "unshifted", "shifted"]


@dataclass(frozen=True)
class RegisteredMetric:
    declaration: Metric
    definition: Formula
    costly: bool
    splits: Splits

    def covers(self, split: str) -> bool:
        return self.splits in ("all", "shifted" if "_" in split else "unshifted")


METRICS: Registry[RegisteredMetric] = Registry("metric")


def register_metric(
    metric: str | Metric, *, costly: bool = False, splits: Splits = "all"
) -> Callable[[Formula], Formula]:
    """Score every concept model by the decorated function, as ``SPLIT.NAME``.

    It takes an ``Evaluation`` and returns a number, or None where the metric is undefined.

    Args:
        metric: Its declaration, or only a name that says which way is better. The name has no split in front.
        costly: Compute it only when ``metrics.representation`` says so, or when it is an objective.
        splits: ``"all"``, or only the ``"unshifted"`` or the ``"shifted"`` ones.

    Example:
        >>> @register_metric(Metric("accuracy_after_one", label="class accuracy after one correction"))
        ... def accuracy_after_one(evaluation):
        ...     return evaluation.correct[:, 1].mean()
    """
    declaration = metric if isinstance(metric, Metric) else Metric(metric)
    METRICS.check_name(declaration.name)
    if "." in declaration.name:
        raise InputError(f"A registered metric's name has no dot, and no split in front; got {declaration.name!r}.")
    if splits not in ("all", "unshifted", "shifted"):
        raise InputError(f"splits is 'all', 'unshifted' or 'shifted'; got {splits!r}.")
    if costly and declaration.undefined != "missing":
        raise InputError("A costly metric is missing from most trials, so nothing can stand in for an undefined value.")
    sign(declaration)  # refuses an unclear direction

    def register(formula: Formula) -> Formula:
        METRICS.add(declaration.name, RegisteredMetric(declaration, formula, costly, splits))
        return formula

    return register


def metric_names(split: str) -> list[str]:
    return [f"{split}.{name}" for name, metric in METRICS.items() if metric.covers(split)]


def _task_auc(evaluation: Evaluation) -> float | None:
    by_class = evaluation.plain_by_class
    return by_class.task_auc.first.mean if len(by_class.scored_states) else None


def _intervention_task_auc(evaluation: Evaluation) -> float | None:
    return evaluation.by_class.task_auc.height if len(evaluation.by_class.scored_states) > 1 else None


def _diagnostic_score(name: str, evaluation: Evaluation) -> float | None:
    return evaluation.diagnosis.score(name) if evaluation.diagnosis else None


def _floor_score(name: str, evaluation: Evaluation) -> float | None:
    return evaluation.floor.score(name) if evaluation.floor else None


def _corrections_needed(evaluation: Evaluation) -> float:
    return curves.corrections_needed(evaluation.reduced.mean.right, evaluation.settings.intervention.target)


def _cas(evaluation: Evaluation) -> float:
    most = evaluation.settings.metrics.samples or representation.MOST_SAMPLES
    return representation.cas(*evaluation.embeddings(min(most, representation.MOST_SAMPLES)))


def _ois(evaluation: Evaluation) -> float:
    # More samples than CAS: it holds out only a fifth of them, and its cost does not grow with their square.
    most = 4 * evaluation.settings.metrics.samples or representation.MOST_SAMPLES
    return representation.ois(*evaluation.embeddings(min(most, representation.MOST_SAMPLES)))


def _mean_cosine(evaluation: Evaluation, across: str) -> SupportsFloat | None:
    return evaluation.cosines[across].mean() if across in evaluation.cosines else None


_FORMULAS: dict[str, Formula] = {
    "task_accuracy": lambda evaluation: evaluation.plain_reduced.first_right.mean(),
    "balanced_accuracy": lambda evaluation: evaluation.plain_by_class.balanced_accuracy.first.mean,
    "macro_f1": lambda evaluation: evaluation.plain_by_class.macro_f1.first.mean,
    "task_auc": _task_auc,
    "task_threshold": lambda evaluation: evaluation.diagnosis.threshold if evaluation.diagnosis else None,
    **{name: partial(_diagnostic_score, name) for name in DIAGNOSTIC_SCORES},
    **{f"floor_{name}": partial(_floor_score, name) for name in FLOOR_SCORES},
    "concept_accuracy": lambda evaluation: accuracy.defined_mean(evaluation.concept_scores["accuracy"]),
    "concept_auc": lambda evaluation: accuracy.defined_mean(evaluation.concept_scores["auc"]),
    "concept_f1": lambda evaluation: accuracy.defined_mean(evaluation.concept_scores["f1"]),
    "corrected_accuracy": lambda evaluation: evaluation.trace().fully_corrected.mean(),
    "intervention_accuracy": lambda evaluation: evaluation.reduced.accuracy_height.mean(),
    "intervention_balanced_accuracy": lambda evaluation: evaluation.by_class.balanced_accuracy.height,
    "intervention_macro_f1": lambda evaluation: evaluation.by_class.macro_f1.height,
    "intervention_task_auc": _intervention_task_auc,
    "intervention_loss": lambda evaluation: evaluation.reduced.loss_height.mean(),
    "plain_intervention_accuracy": lambda evaluation: evaluation.plain_reduced.accuracy_height.mean(),
    "plain_intervention_balanced_accuracy": lambda evaluation: evaluation.plain_by_class.balanced_accuracy.height,
    "plain_intervention_loss": lambda evaluation: evaluation.plain_reduced.loss_height.mean(),
    "accuracy_area": lambda evaluation: 100 * float(curves.area(evaluation.reduced.mean.right)),
    "loss_area": lambda evaluation: float(curves.area(evaluation.reduced.mean_weighted_concept_loss)),
    "corrections_needed": _corrections_needed,
    "cas": _cas,
    "ois": _ois,
    "sample_similarity": lambda evaluation: _mean_cosine(evaluation, "sample"),
    "background_similarity": lambda evaluation: _mean_cosine(evaluation, "background"),
}
_COSTLY = ("cas", "ois")
_SPLITS: dict[str, Splits] = {"cas": "unshifted", "ois": "unshifted", "background_similarity": "shifted"}
_SPLITS |= dict.fromkeys(("task_threshold", *FLOOR_METRICS), "unshifted")

METRICS.built_in = {
    name: RegisteredMetric(declaration, _FORMULAS[name], costly=name in _COSTLY, splits=_SPLITS.get(name, "all"))
    for name, declaration in CONCEPT_METRICS.items()
}
