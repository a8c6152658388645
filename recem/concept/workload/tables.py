"""The tables of a new study of concept models, beside its trials. A stored study keeps those that it declares."""

from recem.concept.metrics.declarations import CLASS_METRICS, CLASS_SCORES, DIAGNOSTIC_SCORES, FLOOR_METRICS
from recem.store.schemas import Tables, floats

_LOSSES = "total task concept mixup disentangle reconstruct rollout auxiliary orthogonal kl"
DETAILS: Tables = {
    "epochs": {"stage": "string", "epoch": "int64", "kept": "bool"}
    | floats("lr", "beta", "monitor", "val_task", "val_concept", "seconds")
    | floats(*(f"loss_{name}" for name in _LOSSES.split())),
    "curves": {"split": "string", "realigned": "bool", "step": "int64"}
    | floats("accuracy", "loss", "weighted_loss", "worst_error", *CLASS_SCORES),
    "samples": {"split": "string", "sample": "int64"}
    | floats("task_accuracy", "concept_accuracy", "corrected_accuracy", "intervention_accuracy", "intervention_loss")
    | floats(*CLASS_METRICS, *DIAGNOSTIC_SCORES, *FLOOR_METRICS),
    "concepts": {"split": "string", "concept": "string"} | floats("accuracy", "auc", "f1"),
    "similarities": {"split": "string", "across": "string", "shares": "doubles"},
    "heatmaps": {"sample": "int64", "concept": "string", "drops": "doubles", "thumbnail": "binary"},
    "classes": {"split": "string", "label": "string", "samples": "int64"}
    | floats("recall", "precision", "f1", "auc", "threshold", "sensitivity", "specificity"),
    "calibration": {"split": "string", "of_floor": "bool", "label": "string", "bin": "int64", "samples": "int64"}
    | floats("predicted", "observed"),
    "confusions": {"split": "string", "label": "string", "predicted": "string", "samples": "int64"},
}
