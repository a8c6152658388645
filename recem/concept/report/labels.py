"""What a report calls the settings and metrics of concept models."""

from recem.analysis.vocabulary import Vocabulary
from recem.concept.metrics.declarations import CONCEPT_METRICS
from recem.concept.settings import LABELS
from recem.config.metrics import Metric
from recem.report.text.labels import in_words

_METRICS = {
    "macro_f1": "macro-F1",
    "task_brier_score": "Brier score",
    "task_sensitivity": "sensitivity",
    "task_specificity": "specificity",
    "task_threshold": "threshold",
    "intervention_balanced_accuracy": "balanced accuracy under corrections",
    "intervention_macro_f1": "macro-F1 under corrections",
    "intervention_task_auc": "task AUC under corrections",
    "plain_intervention_balanced_accuracy": "balanced accuracy under corrections without realignment",
    "concept_auc": "concept AUC",
    "concept_f1": "concept F1",
    "corrected_accuracy": "fully corrected accuracy",
    "intervention_accuracy": "accuracy under corrections",
    "intervention_loss": "concept loss under corrections",
    "plain_intervention_accuracy": "accuracy under corrections without realignment",
    "plain_intervention_loss": "concept loss under corrections without realignment",
    "accuracy_area": "area under the accuracy curve",
    "loss_area": "area under the loss curve",
    "cas": "concept alignment score",
    "ois": "oracle impurity score",
}

MODEL_NAMES = {
    "recem": "RECEM",
    "cem": "CEM",
    "intcem": "IntCEM",
    "cbm_fuzzy": "a fuzzy CBM",
    "cbm_bool": "a Boolean CBM",
    "cbm_sequential": "a sequential CBM",
    "cbm_independent": "an independent CBM",
    "probcbm": "ProbCBM",
    "coop_cbm": "Coop-CBM",
}

DATA_NAMES = {
    "cub": "CUB",
    "wbcatt": "WBCAtt",
    "celeba": "CelebA",
    "awa2": "AwA2",
    "digits": "generated images of digits",
    "table": "our data",
}

CURVE_SCORES = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "macro_f1": "macro-F1",
    "task_auc": "task AUC",
}

_STAGES = {
    "joint": "base model",
    "concepts": "concept predictor",
    "labels": "label predictor",
    "realigner": "realigner",
    "corrections": "under corrections",
}

POLICIES = {
    "ucp": "most uncertain first",
    "learned": "in the model's learned order",
    "expected_change": "largest expected change first",
    "oracle": "most helpful first, by an oracle",
}

_TERMS = {
    "Under corrections": (r"\bunder corrections\b", "averaged as a person corrects ever more predicted concepts."),
    "Balanced accuracy": (r"\bbalanced accuracy\b", "the mean of the classes' accuracies, however rare each is."),
    "Brier score": (r"\bBrier score\b", "the mean squared error of the predicted probabilities. 0 is perfect."),
    "Realigner": (r"\brealign(er|ment)\b", "a network that updates the other concepts after one is corrected."),
    "Adversary": (r"\badversary\b", "a classifier that RECEM trains against, to keep the class out of its residual."),
}


def _setting_label(name: str) -> str:
    return LABELS.get(name) or in_words(name.removeprefix("custom."))


def _metric_label(metric: Metric) -> str:
    split, _, bare = metric.name.partition(".")
    if bare not in CONCEPT_METRICS or metric.label != CONCEPT_METRICS[bare].label:
        return ""
    score = bare.removeprefix("floor_")
    words = (_METRICS.get(score) or in_words(score)) + ("" if score == bare else " of a logistic regression")
    base_split, _, shift = split.partition("_")
    return f"{words} on the {in_words(base_split)} set “{shift}”" if shift else f"{in_words(split)} {words}"


VOCABULARY = Vocabulary(_setting_label, _metric_label, _STAGES, _TERMS, kept_epoch="kept epoch")
