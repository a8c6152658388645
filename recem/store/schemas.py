"""The columns that every study has, and the types of a table's columns."""

from collections.abc import Mapping

import pyarrow as pa

Tables = dict[str, dict[str, str]]
"""By table, the type of each column. Every table also begins with ``trial_id``."""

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
COLUMN_TYPES = {bool: "bool", int: "int64", float: "double", str: "string"}


def floats(*names: str) -> dict[str, str]:
    return dict.fromkeys(names, "double")


def schema_of(columns: Mapping[str, str]) -> pa.Schema:
    types = {"doubles": pa.list_(pa.float64())}
    columns = {"trial_id": "string", **columns}
    return pa.schema({name: types.get(kind) or pa.type_for_alias(kind) for name, kind in columns.items()})
