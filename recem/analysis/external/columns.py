"""Finds the settings and metrics among the columns that Optuna, Ray Tune, W&B, MLflow and scikit-learn write."""

import ast
import re
from dataclasses import replace
from fnmatch import fnmatchcase

import pandas as pd

from recem.config.metrics import words
from recem.errors import InputError, some
from recem.files.cells import Table, fold

_SETTING_PREFIXES: tuple[str, ...] = ("params_", "config/", "config.", "param_", "params.", "hparams/", "hparams.")
_SETTING_PREFIXES += ("config_", "param ", "params/", "param/", "param.", "hparams_", "hparam_", "hp_", "hp/")
_METRIC_PREFIXES = ("values_", "value_", "summary.", "metrics.", "user_attrs_", "userattribute ")
_REPLICATE_WORDS = {"seed", "seeds", "fold", "repeat", "replicate", "rep"}
_BOOKKEEPING_WORDS = {"id", "number", "index", "state", "status", "date", "datetime", "timestamp", "duration", "done"}
_DATA_SET_WORDS = {"dataset", "datasets", "benchmark", "corpus", "env", "environment", "task", "problem", "game"}
_MOST_DICT_LENGTH = 20_000
_LEAST_NAMES = 12
_WRAPPED_NUMBER = r"^(?:tensor|array|(?:np|numpy|tf|torch|jnp)\.\w+|Array)\(\[?([-+\w.]+)\]?(?:, ?\w+=.*)?\)$"
"""A number as a library prints it, such as ``tensor(0.8663, device='cuda:0')``."""


def spellings(names: list[str]) -> list[str]:
    """Return the titles that columns of these names may have in the header."""
    return [prefix + name for name in names for prefix in ("", *_SETTING_PREFIXES, *_METRIC_PREFIXES)]


def metric_column(table: Table, name: str) -> str:
    match = _with_prefix(table, name, ("", *_METRIC_PREFIXES, *_SETTING_PREFIXES))
    if match is None and fold(name) in ("value", "values"):  # Optuna adds the metric's own name, if it has one
        match = _only(name, [column for column in table.cells if fold(column).startswith(("value_", "values_"))])
    return match or _by_ending(table, name, list(table.cells))


def setting_column(table: Table, name: str) -> str:
    """Return a setting's column.

    What was searched comes before what was logged under the same name, such as a rate after its decay.
    """
    match = _with_prefix(table, name, (*_SETTING_PREFIXES, "", *_METRIC_PREFIXES))
    return match or _by_ending(table, name, marked_settings(table))


def _with_prefix(table: Table, name: str, prefixes: tuple[str, ...]) -> str | None:
    return next(filter(None, (table.find(prefix + name) for prefix in prefixes)), None)


def _by_ending(table: Table, name: str, columns: list[str]) -> str:
    """Find a column by the last part of its title: ``lr`` finds ``config/optimizer/lr`` and ``param_net__lr``."""
    last_parts = {column: re.split(r"/|\.|__", column)[-1] for column in columns}
    return _only(name, [column for column in columns if fold(last_parts[column]) == fold(name)]) or table.require(name)


def _only(name: str, columns: list[str]) -> str | None:
    if len(columns) > 1:
        raise InputError(f"{name!r} may be any of {some(columns)}. Give the whole name.")
    return columns[0] if columns else None


def short_name(column: str) -> str:
    for prefix in _SETTING_PREFIXES:
        if column.lower().startswith(prefix):
            return column[len(prefix) :]
    return column


def marked_settings(table: Table) -> list[str]:
    return [column for column in table.cells if short_name(column) not in (column, "", "id")]


def evident_metric(table: Table) -> list[str]:
    """Return the metric of a table in which Optuna or scikit-learn has named it, or else ask for one."""
    for title in ("value", "mean_test_score"):
        if table.find(title):
            return [title]
    others = [column for column in table.cells if short_name(column) == column and not is_bookkeeping(column)]
    raise InputError(f"{table.name}: name the column to explain with --metric, from: {some(others, 12)}.")


def refuse_charts(table: Table) -> None:
    if any(re.fullmatch(r".+ - .+__(MIN|MAX)", column) for column in table.cells):
        raise InputError(
            f"{table.name} is the export of a W&B chart, with a column for each run and no settings. Export the table "
            "of runs instead."
        )


def holds_states(column: str) -> bool:
    *leading, last = words(column) or [""]
    return last in ("state", "status") and set(leading) <= {"trial", "run", "job"}


def names_data_sets(column: str) -> bool:
    """Tell whether a title is like ``dataset``, ``config/env_id`` or ``data.name``, and unlike ``dataset_size``."""
    named = [word for word in words(short_name(column)) if word not in ("name", "id", "set")]
    if named == ["data"]:
        return True
    return bool(named) and named[-1] in _DATA_SET_WORDS and not {"num", "n", "per", "use"} & set(named)


def marks_trials_apart(column: str) -> bool:
    """Tell whether rows with the same settings are of different trials if they differ in this column."""
    return marks_replicates(column) or names_data_sets(column)


def marks_replicates(column: str) -> bool:
    return bool(_REPLICATE_WORDS & set(words(column))) or "random_state" in fold(column)


def is_bookkeeping(column: str) -> bool:
    return short_name(column) == column and set(words(column)) - {"trial", "run"} <= _BOOKKEEPING_WORDS


def setting_columns(table: Table, params: list[str], metrics: set[str]) -> dict[str, str]:
    """Return the settings' columns, by the names that the report gives them.

    A name in ``params`` may hold ``*``; no name at all means every marked setting.
    """
    marked = marked_settings(table)
    if not params and not marked:
        raise InputError(
            f"{table.name}: no column's name marks it as a setting. Name them with --params, "
            f"from: {some([column for column in table.cells if column not in metrics], 12)}."
        )
    by_name = {}
    for name in params or ["*"]:
        if "*" not in name or table.find(name):
            by_name[name] = setting_column(table, name)
            continue
        pattern = name.lower().replace("[", "[[]")
        candidates = marked if marked and name == "*" else list(table.cells)
        matching = [c for c in candidates if any(fnmatchcase(title.lower(), pattern) for title in (c, short_name(c)))]
        matching = [c for c in matching if c not in metrics and not marks_replicates(c) and not is_bookkeeping(c)]
        if not params:  # each run's own folder or name may have been logged among its settings
            matching = [column for column in matching if not _names_each_row(table.cells[column])]
        if not matching:
            raise InputError(f"{table.name}: no setting's column matches {name!r}.")
        # Marked columns come last, so that they replace a logged one of the same name.
        by_name |= {short_name(column): column for column in sorted(matching, key=marked.__contains__)}
    names = {column: name for name, column in reversed(by_name.items())}
    return {name: column for name, column in by_name.items() if names[column] == name}


def _names_each_row(cells: pd.Series) -> bool:
    return len(cells) >= _LEAST_NAMES and cells.is_unique and not cells.str.match(r"[-+.\d\[(]|\w+[.(]\w*[(\d]").any()


def with_numbers_unwrapped(table: Table) -> Table:
    wrapped = [column for column, cells in table.cells.items() if cells.str.endswith(")").any()]
    plain = {column: table.cells[column].str.replace(_WRAPPED_NUMBER, r"\1", regex=True) for column in wrapped}
    return replace(table, cells=table.cells.assign(**plain))


def with_dicts_expanded(table: Table) -> Table:
    """Turn a column of dicts into a column per key, unless the table has that setting already. Nothing is evaluated."""
    cells = table.cells
    known = {fold(short_name(column)) for column in marked_settings(table)}
    for column in cells:
        filled = cells[column][cells[column] != ""]
        if filled.empty or not (filled.iloc[0].startswith("{") and filled.str.endswith("}").all()):
            continue
        parsed = {text: _parsed(text) for text in filled.unique()}
        if None in parsed.values():
            continue
        keys = pd.DataFrame([parsed[text] for text in filled], index=filled.index).reindex(cells.index)
        holds_settings = bool({"params", "config", "hparams", "hyperparameters", "parameters"} & set(words(column)))
        prefix = "params." if holds_settings else f"{column}."
        new = [key for key in keys if fold(key) not in known and prefix + key not in cells]
        cells = cells.join(keys[new].fillna("").astype(filled.dtype).add_prefix(prefix))
    return replace(table, cells=cells)


def _parsed(text: str) -> dict[str, str] | None:
    """Return the flattened entries of a dict's text, or None if it is no dict. Python's syntax covers JSON's too."""
    try:
        tree = ast.parse(text, mode="eval").body if len(text) <= _MOST_DICT_LENGTH else None
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    return _flattened(tree) if isinstance(tree, ast.Dict) else None


def _flattened(tree: ast.Dict, prefix: str = "") -> dict[str, str]:
    flat: dict[str, str] = {}
    for key, value in zip(tree.keys, tree.values, strict=True):
        name = prefix + _text(key or value)
        flat |= _flattened(value, f"{name}.") if isinstance(value, ast.Dict) else {name: _text(value)}
    return flat


def _text(node: ast.expr) -> str:
    if isinstance(node, ast.Call) and len(node.args) == 1 and ast.unparse(node.func).startswith("np."):
        return _text(node.args[0])  # np.float64(0.1)
    text = str(node.value) if isinstance(node, ast.Constant) else ast.unparse(node)
    return "" if text in ("None", "null") else text
