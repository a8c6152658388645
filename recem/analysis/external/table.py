"""The one table of trials that every source becomes: Optuna's, Ray Tune's, MLflow's, an export or a spreadsheet."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from recem.analysis.external import columns, coupling
from recem.analysis.external.data_sets import data_set_column, levelled
from recem.analysis.external.hidden import hidden_settings
from recem.analysis.external.metrics import Named, declarations
from recem.analysis.external.rows import Rows, fold_scores, read_rows
from recem.analysis.external.settings import read_settings, sampling_warnings
from recem.analysis.external.sources.opening import open_source
from recem.analysis.external.sources.source import Source
from recem.analysis.external.stand_ins import stand_ins_among
from recem.cache.hashing import digest
from recem.config.metrics import Margins, Metric, named_like_a_fraction
from recem.config.space import Range
from recem.errors import InputError, counted, listed, some


@dataclass(frozen=True)
class Flags:
    """What the user has said of a sweep, beside its metrics and settings. None leaves a matter to recem."""

    minimize: Named = False
    maximize: Named = False
    margins: Margins = field(default_factory=Margins)
    study: str | None = None
    stand_ins: Sequence[float] | None = None
    group: str | None = None


@dataclass
class Trials:
    """A sweep's trials, ready for analysis. They are indexed by their rows' numbers in the source."""

    source: Source
    rows: Rows
    settings: pd.DataFrame
    space: dict[str, Range]
    columns: dict[str, str]
    """The title of each setting's column."""
    leaders: dict[str, str]
    """For each setting that only follows another, and so is not in ``space``, that other."""
    declared: dict[str, Metric]
    titles: dict[str, str]
    """The title of each metric's column."""
    metrics: pd.DataFrame
    """The metrics' values as they are analysed. They are NaN where a trial failed or did not finish."""
    folds: dict[str, pd.DataFrame]
    """The scores of each metric that is a mean over folds, with a column per fold."""
    data_sets: pd.Series | None
    """Each trial's data set, if there are several. Their levels have been taken out of ``metrics``."""
    hidden_settings: list[str]
    """Columns that are not among the settings, but bear on the scores."""
    doubts: list[str]
    """Warnings about the metrics' directions."""
    warnings: list[str]

    @property
    def name(self) -> str:
        return self.source.table.name

    @property
    def unfinished(self) -> pd.Series:
        return self.rows.unfinished

    @property
    def counts(self) -> dict[str, int]:
        """How many rows the source has, how many trials those are, and how these ended by the first metric."""
        scored = int(self.metrics.iloc[:, 0].count())
        unfinished = int(self.unfinished.sum())
        failed = len(self.metrics) - scored - unfinished
        return {
            "rows": self.rows.read,
            "trials": len(self.metrics),
            "scored": scored,
            "failed": failed,
            "unfinished": unfinished,
        }

    @property
    def fingerprint(self) -> str:
        return digest(self.settings.to_json(orient="values"), self.metrics.to_numpy())


def read_trials(
    given: Any,
    metrics: Sequence[str | Metric],
    params: list[str],
    logs: list[str],
    keep_stopped: bool = False,
    flags: Flags | None = None,
) -> Trials:
    flags = flags or Flags()
    asked = [Metric(metric) if isinstance(metric, str) else metric for metric in metrics]
    source = open_source(given, flags.study, columns.spellings([*(metric.name for metric in asked), *params]))
    columns.refuse_charts(source.table)
    source = replace(source, table=columns.with_numbers_unwrapped(columns.with_dicts_expanded(source.table)))
    asked = asked or list(map(Metric, source.objectives or columns.evident_metric(source.table)))
    titles = {metric.name: columns.metric_column(source.table, metric.name) for metric in asked}
    searched = columns.setting_columns(source.table, params, set(titles.values()))
    logged = _logged_columns(source, titles, searched, logs)
    declared, doubts = declarations(source, titles, asked, flags.minimize, flags.maximize, flags.margins, logs)

    rows = read_rows(source, titles, list(searched.values()), keep_stopped)
    warnings = list(rows.warnings)
    for name, metric in declared.items():
        rows.values[name] = _scores(rows, metric, titles[name], flags.stand_ins, warnings)
    table, used = rows.table, ~rows.unfinished
    group = data_set_column(table, flags.group, list(searched.values()), list(titles.values()))
    searched = {name: column for name, column in searched.items() if column != group}
    settings, space = read_settings(replace(source, table=table), searched, logged, used, warnings)
    leaders = coupling.followers(settings[used], space)
    space = {name: span for name, span in space.items() if name not in leaders}
    warnings += _coupling_warnings(leaders)

    values = rows.values
    data_sets = None if group is None else table.cells[group]
    if data_sets is not None:
        values = values.apply(
            lambda scores: levelled(scores, data_sets, settings, space, _is_loss(declared[scores.name], scores))
        )
        warnings.append(
            f"{group!r} names {data_sets.nunique()} data sets. None is recommended: their scores are brought to the "
            "median one's level, and the answer is for all. If it is a setting to choose, add --group none."
        )
    folds = {name: scores for name in titles if (scores := fold_scores(table, values[name])) is not None}
    others = [column for column in table.cells if column not in {*searched.values(), *titles.values(), group}]
    hidden = hidden_settings(table, others, settings, values.iloc[:, 0], warnings)
    warnings += sampling_warnings(settings.loc[used, list(space)], space)
    return Trials(
        source,
        rows,
        settings,
        space,
        searched,
        leaders,
        declared,
        titles,
        values,
        folds,
        data_sets,
        hidden,
        doubts,
        warnings,
    )


def _logged_columns(source: Source, titles: dict[str, str], searched: dict[str, str], logs: list[str]) -> set[str]:
    """Return the columns of the settings in ``--log``."""
    for name, title in titles.items():
        if title in searched.values():
            raise InputError(f"{name!r} is both the metric and one of --params.")
    logged = {name: columns.setting_column(source.table, name) for name in logs if name not in titles}
    if stray := [name for name, column in logged.items() if column not in searched.values()]:
        raise InputError(f"--log names {some(stray)}, which neither --params nor --metric does.")
    return set(logged.values())


def _scores(rows: Rows, metric: Metric, title: str, declared: Sequence[float] | None, warnings: list[str]) -> pd.Series:
    """Return a metric's values without their stand-ins, or refuse them if they are no measurements."""
    values = rows.values[metric.name]
    if lost := int((values.isna() & ~rows.unfinished).sum()):
        warnings.append(f"{lost} of {len(values)} rows failed or lack {title!r}, and count as failures.")
    for value in stand_ins_among(values, metric, title, declared):
        held = values.index[values == value]
        warnings.append(
            f"{title!r} is {value:g} in {counted(len(held), 'row')} ({some(list(held))}). That is taken for a "
            "stand-in, so those runs count as failures. If it is a real score, add --stand-in none."
        )
        values = values.mask(values == value)
    if values.isna().all():
        raise InputError(f"{rows.table.name}: column {title!r} holds no number from a finished trial.")
    if values.count() > 1 and values.nunique() == 1:
        raise InputError(
            f"{rows.table.name}: all {values.count()} scores in {title!r} are the same, {values.max():g}, so they were "
            "probably never measured. Check what the trials log there, or name another --metric."
        )
    if metric.log and not ((values.dropna() > 0).all() or (values.dropna() < 0).all()):
        raise InputError(f"{metric.name} is not above 0 in row {(values <= 0).idxmax()}, so it has no log.")
    return values


def _is_loss(metric: Metric, scores: pd.Series) -> bool:
    """Tell whether a metric is best towards zero, as a loss and its negative are."""
    return bool(metric.minimize) == (scores.median() > 0) and not named_like_a_fraction(metric.name)


def _coupling_warnings(leaders: dict[str, str]) -> list[str]:
    groups = {leader: [name for name in leaders if leaders[name] == leader] for leader in leaders.values()}
    return [
        f"{listed([leader, *names])} move together, so the trials cannot tell their effects apart. They have one "
        f"share, under {leader}. To part them, vary each by itself."
        for leader, names in groups.items()
    ]
