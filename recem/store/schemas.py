"""The columns of every table."""

from collections.abc import Iterable, Mapping

import pyarrow as pa

from recem.settings import Values

TRIAL_FACTS = {
    "trial_id": "string",
    "config_id": "string",
    "seed": "int64",
    "phase": "string",
    "status": "string",
    "error": "string",
    "seconds": "double",
    "node": "string",
    "engine": "string",
    "world_size": "int64",
    "label": "string",
    "round": "int64",
    "hardware": "string",
    "threads": "int64",
    "epochs_run": "int64",
    "resumed_epochs": "int64",
    "classes_predicted": "int64",
    "majority_share": "double",
    "attempts": "int64",
    "finished": "double",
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
_TYPES = {bool: "bool", int: "int64", float: "double", str: "string"}


def _floats(*names: str) -> dict[str, str]:
    return dict.fromkeys(names, "double")


_DETAILS = {
    "epochs": {"stage": "string", "epoch": "int64", "kept": "bool"}
    | _floats("lr", "beta", "monitor", "val_task", "val_concept", "seconds", *(f"loss_{name}" for name in _LOSSES)),
    "curves": {"split": "string", "realigned": "bool", "step": "int64"}
    | _floats("accuracy", "loss", "weighted_loss", "worst_error"),
    "samples": {"split": "string", "sample": "int64"}
    | _floats("task_accuracy", "concept_accuracy", "corrected_accuracy", "intervention_accuracy", "intervention_loss"),
    "concepts": {"split": "string", "concept": "string"} | _floats("accuracy", "auc", "f1"),
    "similarities": {"split": "string", "across": "string", "shares": "doubles"},
    "heatmaps": {"sample": "int64", "concept": "string", "drops": "doubles", "thumbnail": "binary"},
}
DETAIL_TABLES = tuple(_DETAILS)


def trial_columns(settings: Values, metrics: Iterable[str]) -> dict[str, str]:
    # The data settings are left out: they hold paths, and the fingerprint stands for them.
    typed = {name: _TYPES[type(value)] for name, value in settings.items() if not name.startswith("data.")}
    return TRIAL_FACTS | typed | _floats(*metrics)


def schema(table: str, columns: Mapping[str, str]) -> pa.Schema:
    """The schema of a table, in a store whose trials have ``columns``."""
    if table == "epochs":  # a user's model weights its loss NAME by custom.NAME
        own = (f"loss_{name.removeprefix('custom.')}" for name in columns if name.startswith("custom."))
        columns = {"trial_id": "string"} | _DETAILS[table] | _floats(*own)
    elif table != "trials":
        columns = {"trial_id": "string"} | _DETAILS[table]
    return pa.schema(
        {k: pa.list_(pa.float64()) if v == "doubles" else pa.type_for_alias(v) for k, v in columns.items()}
    )
