"""Columns that bear on the scores, but are not among the settings that were named."""

import pandas as pd
from scipy import stats

from recem.analysis.external import columns
from recem.analysis.external.rows import is_from_recem
from recem.errors import some
from recem.files.cells import Table

_MOST_LEVELS_OF_A_SETTING = 12
_MOST_OF_THE_VARIANCE = 0.5


def hidden_settings(
    table: Table, others: list[str], settings: pd.DataFrame, values: pd.Series, warnings: list[str]
) -> list[str]:
    """Return the other columns that seem to be settings, and whose effects would be taken for noise.

    A marked setting need only vary between rows that pass for replicates. Any other column must also explain the
    differences between those or, if it holds names, most of the differences between all rows.
    """
    configuration = settings.groupby(list(settings), dropna=False).ngroup()
    others = [name for name in others if not columns.marks_replicates(name) and not columns.is_bookkeeping(name)]
    marked = [name for name in columns.marked_settings(table) if name in others and table.cells[name].nunique() > 1]
    unmarked = [] if is_from_recem(table) else [name for name in others if name not in marked]
    hidden = [name for name in marked if table.cells[name].groupby(configuration).nunique().max() > 1]
    replicated = values.notna() & (values.groupby(configuration).transform("count") > 1)
    if replicated.any():
        residuals = (values - values.groupby(configuration).transform("mean"))[replicated]
        hidden += [name for name in unmarked if _explains(table.cells[name][replicated], residuals, len(unmarked))]
    if hidden:
        warnings.append(
            f"{some(hidden)} varies between rows that have the same --params. Those rows are no replicates, and what "
            "it causes is taken for noise. Add it to --params."
        )
    if rest := [name for name in marked if name not in hidden]:
        warnings.append(f"Also searched, but not in --params: {some(rest)}. Their effects count as unexplained.")
    scores = values.dropna()
    for name in (name for name in unmarked if name not in hidden and _holds_names(table.cells[name], settings)):
        if _explains(table.cells[name][scores.index], scores - scores.mean(), len(unmarked), _MOST_OF_THE_VARIANCE):
            warnings.append(
                f"{name} accounts for most of the differences between the scores. If it is a setting, add it to "
                f"--params. If it names data sets, add --group {name}."
            )
    return hidden


def _holds_names(column: pd.Series, settings: pd.DataFrame) -> bool:
    """Tell whether a column holds a few names that no setting decides. Numbers and truths are likelier outcomes."""
    if column.nunique() > _MOST_LEVELS_OF_A_SETTING or column.str.fullmatch(r"(?i)true|false|[-+\d.,e]*").all():
        return False
    few_valued = [values for _, values in settings.items() if values.nunique() <= _MOST_LEVELS_OF_A_SETTING]
    return not any(column.groupby(values).nunique().max() == 1 for values in few_valued)


def _explains(column: pd.Series, residuals: pd.Series, columns_tested: int, least_share: float = 0.0) -> bool:
    if not 1 < column.nunique() <= min(_MOST_LEVELS_OF_A_SETTING, len(column) // 3):
        return False
    total = float((residuals**2).sum())
    between = float((residuals.groupby(column).transform("mean") ** 2).sum())
    levels = column.nunique()
    degrees = len(column) / 2 - levels + 1  # at least half are left when the configurations' means are taken out
    ratio = between / (levels - 1) / max((total - between) / degrees, 1e-300)
    return bool(stats.f.sf(ratio, levels - 1, degrees) < 0.01 / columns_tested) and between >= least_share * total
