"""The metrics of concept models by name, and the built-in ones' formulas."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, SupportsFloat

from recem.concept.evaluation.outputs import Evaluation
from recem.concept.metrics import accuracy, curves, representation
from recem.concept.metrics.declarations import CONCEPT_METRICS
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


@register_metric(CONCEPT_METRICS["task_accuracy"])
def _task_accuracy(evaluation: Evaluation) -> float:
    return evaluation.plain_reduced.first_right.mean()


@register_metric(CONCEPT_METRICS["balanced_accuracy"])
def _balanced_accuracy(evaluation: Evaluation) -> float:
    return evaluation.plain_by_class.balanced_accuracy.first.mean


@register_metric(CONCEPT_METRICS["macro_f1"])
def _macro_f1(evaluation: Evaluation) -> float:
    return evaluation.plain_by_class.macro_f1.first.mean


@register_metric(CONCEPT_METRICS["task_auc"])
def _task_auc(evaluation: Evaluation) -> float | None:
    curves = evaluation.plain_by_class
    return curves.task_auc.first.mean if len(curves.scored_states) else None


@register_metric(CONCEPT_METRICS["concept_accuracy"])
def _concept_accuracy(evaluation: Evaluation) -> float:
    return accuracy.defined_mean(evaluation.concept_scores["accuracy"])


@register_metric(CONCEPT_METRICS["concept_auc"])
def _concept_auc(evaluation: Evaluation) -> float:
    return accuracy.defined_mean(evaluation.concept_scores["auc"])


@register_metric(CONCEPT_METRICS["concept_f1"])
def _concept_f1(evaluation: Evaluation) -> float:
    return accuracy.defined_mean(evaluation.concept_scores["f1"])


@register_metric(CONCEPT_METRICS["corrected_accuracy"])
def _corrected_accuracy(evaluation: Evaluation) -> float:
    return evaluation.fully_corrected.mean()


@register_metric(CONCEPT_METRICS["intervention_accuracy"])
def _intervention_accuracy(evaluation: Evaluation) -> float:
    return evaluation.reduced.accuracy_height.mean()


@register_metric(CONCEPT_METRICS["intervention_balanced_accuracy"])
def _intervention_balanced_accuracy(evaluation: Evaluation) -> float:
    return evaluation.by_class.balanced_accuracy.height


@register_metric(CONCEPT_METRICS["intervention_macro_f1"])
def _intervention_macro_f1(evaluation: Evaluation) -> float:
    return evaluation.by_class.macro_f1.height


@register_metric(CONCEPT_METRICS["intervention_task_auc"])
def _intervention_task_auc(evaluation: Evaluation) -> float | None:
    return evaluation.by_class.task_auc.height if len(evaluation.by_class.scored_states) > 1 else None


@register_metric(CONCEPT_METRICS["intervention_loss"])
def _intervention_loss(evaluation: Evaluation) -> float:
    return evaluation.reduced.loss_height.mean()


@register_metric(CONCEPT_METRICS["plain_intervention_accuracy"])
def _plain_intervention_accuracy(evaluation: Evaluation) -> float:
    return evaluation.plain_reduced.accuracy_height.mean()


@register_metric(CONCEPT_METRICS["plain_intervention_balanced_accuracy"])
def _plain_intervention_balanced_accuracy(evaluation: Evaluation) -> float:
    return evaluation.plain_by_class.balanced_accuracy.height


@register_metric(CONCEPT_METRICS["plain_intervention_loss"])
def _plain_intervention_loss(evaluation: Evaluation) -> float:
    return evaluation.plain_reduced.loss_height.mean()


@register_metric(CONCEPT_METRICS["accuracy_area"])
def _accuracy_area(evaluation: Evaluation) -> float:
    return 100 * float(curves.area(evaluation.reduced.mean.right))


@register_metric(CONCEPT_METRICS["loss_area"])
def _loss_area(evaluation: Evaluation) -> float:
    return float(curves.area(evaluation.reduced.mean_weighted_concept_loss))


@register_metric(CONCEPT_METRICS["corrections_needed"])
def _corrections_needed(evaluation: Evaluation) -> float:
    return curves.corrections_needed(evaluation.reduced.mean.right, evaluation.settings.intervention.target)


@register_metric(CONCEPT_METRICS["cas"], costly=True, splits="unshifted")
def _cas(evaluation: Evaluation) -> float:
    most = evaluation.settings.metrics.samples or representation.MOST_SAMPLES
    return representation.cas(*evaluation.embeddings(min(most, representation.MOST_SAMPLES)))


@register_metric(CONCEPT_METRICS["ois"], costly=True, splits="unshifted")
def _ois(evaluation: Evaluation) -> float:
    """More samples than CAS: it holds out only a fifth of them, and its cost does not grow with their square."""
    most = 4 * evaluation.settings.metrics.samples or representation.MOST_SAMPLES
    return representation.ois(*evaluation.embeddings(min(most, representation.MOST_SAMPLES)))


@register_metric(CONCEPT_METRICS["sample_similarity"])
def _sample_similarity(evaluation: Evaluation) -> SupportsFloat | None:
    return evaluation.cosines["sample"].mean() if "sample" in evaluation.cosines else None


@register_metric(CONCEPT_METRICS["background_similarity"], splits="shifted")
def _background_similarity(evaluation: Evaluation) -> SupportsFloat | None:
    return evaluation.cosines["background"].mean() if "background" in evaluation.cosines else None


METRICS.mark_built_in()
