"""Several data sets in one table. No setting causes the differences between them, so those are taken out."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from recem.analysis.external.columns import names_data_sets, setting_column
from recem.analysis.surrogate.factors import Factor, encode
from recem.config.space import Range
from recem.files.cells import Table

_LEAST_ROWS_EACH = 3
_PASSES = 3


def data_set_column(table: Table, given: str | None, settings: list[str], metrics: list[str]) -> str | None:
    """Return the column that says which data set a row is of. It is the one ``given``, or else known by its title."""
    if given is not None:
        return None if given.lower() == "none" else setting_column(table, given)
    for column in filter(names_data_sets, table.cells):
        count = table.cells[column].nunique()
        has_other_settings = any(table.cells[other].nunique() > 1 for other in settings if other != column)
        is_switch = table.cells[column].str.lower().isin(("true", "false", "yes", "no", "")).all()  # as multi_task
        if column in metrics or is_switch:
            continue
        if has_other_settings and 1 < count <= len(table.cells) / _LEAST_ROWS_EACH:
            return column
    return None


def levelled(
    scores: pd.Series, data_sets: pd.Series, settings: pd.DataFrame, space: Mapping[str, Range], is_loss: bool
) -> pd.Series:
    """Return the scores as if every data set were as hard as the median one.

    A loss is scaled, and any other score shifted. One data set may have had better settings than another, so what the
    settings explain is allowed for.
    """
    from sklearn.ensemble import ExtraTreesRegressor

    known = scores.dropna()
    sign = np.sign(known.iloc[0])
    is_scaled = is_loss and bool((sign * known > 0).all())
    values = np.log(known.abs()) if is_scaled else known
    groups = data_sets[known.index]
    levels = encode([Factor.of(name, span) for name, span in space.items()], settings.loc[known.index])
    offsets = values.groupby(groups).median()
    for _ in range(_PASSES):
        trees = ExtraTreesRegressor(60, bootstrap=True, oob_score=True, min_samples_leaf=2, random_state=0)
        explained = trees.fit(levels, values - groups.map(offsets)).oob_prediction_
        offsets = (values - explained).groupby(groups).median()
    values = values - groups.map(offsets) + offsets.median()
    return (sign * np.exp(values) if is_scaled else values).reindex(scores.index)
