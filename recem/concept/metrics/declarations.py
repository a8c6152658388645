"""The built-in metrics of concept models. They are declared here so that reports need no torch to know them."""

from collections.abc import Iterable
from dataclasses import replace

from recem.config.metrics import Metric, Stage


def _fraction(name: str, label: str, stage: Stage = "base", minimize: bool = False) -> Metric:
    return Metric(name, label=label, stage=stage, minimize=minimize, fraction=True)


def _number(name: str, label: str, stage: Stage = "base", minimize: bool = False) -> Metric:
    return Metric(name, label=label, stage=stage, minimize=minimize, fraction=False)


_DECLARED = [
    _fraction("task_accuracy", "class accuracy with no corrections"),
    _fraction("balanced_accuracy", "mean over the classes of their accuracy, with no corrections"),
    _fraction("macro_f1", "mean F1 of the classes, with no corrections"),
    _fraction("task_auc", "mean area under each class's ROC curve against the rest, with no corrections"),
    _number("task_brier_score", "mean squared error of the class probabilities, with no corrections", minimize=True),
    _fraction("task_sensitivity", "share of the positive class that is found, at the threshold chosen on validation"),
    _fraction("task_specificity", "share of the other samples that stay below that threshold"),
    Metric(
        "task_threshold",
        label="probability from which a sample is positive, for two classes",
        stage="base",
        fraction=False,
    ),
    _fraction("concept_accuracy", "concept accuracy at a threshold of 0.5"),
    _fraction("concept_auc", "mean area under each concept's ROC curve"),
    _fraction("concept_f1", "mean F1 of the concepts"),
    _fraction("corrected_accuracy", "class accuracy with every concept corrected"),
    _fraction("intervention_accuracy", "mean class accuracy along the intervention curve", "realigner"),
    _fraction("intervention_balanced_accuracy", "mean balanced accuracy along the intervention curve", "realigner"),
    _fraction("intervention_macro_f1", "mean macro-F1 along the intervention curve", "realigner"),
    _fraction("intervention_task_auc", "mean task AUC along the intervention curve", "realigner"),
    _number("intervention_loss", "mean concept loss along the intervention curve", "realigner", minimize=True),
    _fraction("plain_intervention_accuracy", "intervention_accuracy without the realigner", "policy"),
    _fraction("plain_intervention_balanced_accuracy", "intervention_balanced_accuracy without the realigner", "policy"),
    _number("plain_intervention_loss", "intervention_loss without the realigner", "policy", minimize=True),
    _number("accuracy_area", "area under the accuracy curve in percent, unnormalised", "realigner"),
    _number("loss_area", "area under the imbalance-weighted concept loss, unnormalised", "realigner", minimize=True),
    Metric(
        "corrections_needed",
        label="corrections until the accuracy reaches the target",
        minimize=True,
        fraction=False,
        undefined="unreached",
    ),
    _fraction("cas", "concept alignment score"),
    _fraction("ois", "oracle impurity score", minimize=True),
    _number("sample_similarity", "mean cosine of a present concept's embeddings in two samples"),
    _number("background_similarity", "mean cosine of embeddings before and after the shift"),
]
CONCEPT_METRICS = {metric.name: metric for metric in _DECLARED}
DIAGNOSTIC_SCORES = ("task_brier_score", "task_sensitivity", "task_specificity")
FLOOR_SCORES = ("task_accuracy", "balanced_accuracy", "task_auc", *DIAGNOSTIC_SCORES)
"""The scores that confirm trials also give for a logistic regression on their features, as ``floor_NAME``."""
FLOOR_METRICS = tuple(f"floor_{name}" for name in FLOOR_SCORES)
CONCEPT_METRICS |= {
    floor: replace(CONCEPT_METRICS[name], name=floor, label=f"{name} of a logistic regression on the same features")
    for floor, name in zip(FLOOR_METRICS, FLOOR_SCORES, strict=True)
}

_BY_CLASS = ("task_accuracy", "corrected_accuracy", "intervention_accuracy", "plain_intervention_accuracy")
CLASS_SCORES = ("balanced_accuracy", "macro_f1", "task_auc")
"""The scores that count every class equally."""
CLASS_METRICS = (
    *CLASS_SCORES,
    *(f"intervention_{name}" for name in CLASS_SCORES),
    "plain_intervention_balanced_accuracy",
)
RULED_BY_THE_MAJORITY = (*_BY_CLASS, "accuracy_area", "corrections_needed")
MOST_CLASSES_FOR_AUC = 1000
MOST_CLASSES_FOR_AUC_CURVE = 10
_BY_CONCEPT = ("concept_accuracy", "intervention_loss", "plain_intervention_loss")
SAMPLE_CHANGES = dict.fromkeys((*_BY_CLASS, *CLASS_METRICS), 0.5) | dict.fromkeys(_BY_CONCEPT, 0.05)
"""The variance over samples of the difference between two configurations, per unit of its mean.

These are typical of the reference studies' confirmations. A mean over concepts changes in smaller steps than a class.
"""


def for_data(metrics: Iterable[Metric], most_corrections: int) -> list[Metric]:
    """Return the same declarations, with a number in place of ``"unreached"``."""
    return [
        replace(metric, undefined=most_corrections + 1) if metric.undefined == "unreached" else metric
        for metric in metrics
    ]
