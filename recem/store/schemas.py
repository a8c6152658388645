"""The columns of every table."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from recem.config.space import Values
from recem.store.manifest import StudyManifest

TRIAL_FACTS = {
    "trial_id": "string",
    "config_id": "string",
    "seed": "int64",
    "phase": "string",
    "status": "string",
    "error": "string",
    "seconds": "double",
    "node": "string",
    "world_size": "int64",
    "label": "string",
    "round": "int64",
    "hardware": "string",
    "threads": "int64",
    "epochs_run": "int64",
    "attempts": "int64",
    "finished": "double",
    "code": "string",
    "versions": "string",
}
CONCEPT_FACTS = {
    "engine": "string",
    "resumed_epochs": "int64",
    "cached_stages": "int64",
    "classes_predicted": "int64",
    "majority_share": "double",
}
# Columns are spelled out, not taken from the settings or metrics: a new one of those must not change stored tables.
_LOSSES = (
    "total",
    "task",
    "concept",
    "mixup",
    "disentangle",
    "reconstruct",
    "rollout",
    "auxiliary",
    "orthogonal",
    "kl",
)
COLUMN_TYPES = {bool: "bool", int: "int64", float: "double", str: "string"}


def floats(*names: str) -> dict[str, str]:
    return dict.fromkeys(names, "double")


CONCEPT_EPOCHS = {"stage": "string", "epoch": "int64", "kept": "bool"} | floats(
    "lr", "beta", "monitor", "val_task", "val_concept", "seconds", *(f"loss_{name}" for name in _LOSSES)
)
FUNCTION_EPOCHS = {"epoch": "int64"}
_FUNCTION_DETAILS = {"samples": {"metric": "string", "scores": "doubles"}}
_CONCEPT_DETAILS = {
    "curves": {"split": "string", "realigned": "bool", "step": "int64"}
    | floats("accuracy", "loss", "weighted_loss", "worst_error"),
    "samples": {"split": "string", "sample": "int64"}
    | floats("task_accuracy", "concept_accuracy", "corrected_accuracy", "intervention_accuracy", "intervention_loss"),
    "concepts": {"split": "string", "concept": "string"} | floats("accuracy", "auc", "f1"),
    "similarities": {"split": "string", "across": "string", "shares": "doubles"},
    "heatmaps": {"sample": "int64", "concept": "string", "drops": "doubles", "thumbnail": "binary"},
}
_CLASS_EDITION = 4
_CLASS_DETAILS = {
    "curves": floats("balanced_accuracy", "macro_f1", "task_auc"),
    "samples": floats("balanced_accuracy", "macro_f1", "task_auc")
    | floats("intervention_balanced_accuracy", "intervention_macro_f1", "intervention_task_auc")
    | floats("plain_intervention_balanced_accuracy"),
    "classes": {"split": "string", "label": "string", "samples": "int64"} | floats("recall", "precision", "f1", "auc"),
    "confusions": {"split": "string", "label": "string", "predicted": "string", "samples": "int64"},
}
"""What studies have besides, from that edition on."""


def used_cache(row: Mapping[str, Any]) -> bool:
    """Whether a trial took a trained stage from the cache. A row may lack the count, or hold None or NaN."""
    return bool((row.get("cached_stages") or 0) > 0)


def setting_columns(settings: Values) -> dict[str, str]:
    return {name: COLUMN_TYPES[type(value)] for name, value in settings.items()}


def schemas(study: StudyManifest) -> dict[str, pa.Schema]:
    """Of each table that a study has."""
    details = {"epochs": epoch_columns(study)}
    details |= _CONCEPT_DETAILS if study.workload == "concept" else _FUNCTION_DETAILS
    if study.workload == "concept" and study.edition >= _CLASS_EDITION:
        details |= {name: details.get(name, {}) | columns for name, columns in _CLASS_DETAILS.items()}
    tables = {name: {"trial_id": "string"} | columns for name, columns in details.items()}
    return {name: _schema(columns) for name, columns in ({"trials": study.columns} | tables).items()}


def epoch_columns(study: StudyManifest) -> dict[str, str]:
    if study.epoch_columns is not None:
        return study.epoch_columns
    # Format versions 1 and 2 have a loss for each of the user's settings, whether or not it weights one.
    own = [name.removeprefix("custom.") for name in study.columns if name.startswith("custom.")]
    return CONCEPT_EPOCHS | floats(*(f"loss_{name}" for name in own))


def _schema(columns: Mapping[str, str]) -> pa.Schema:
    types = {"doubles": pa.list_(pa.float64())}
    return pa.schema({name: types.get(kind) or pa.type_for_alias(kind) for name, kind in columns.items()})
