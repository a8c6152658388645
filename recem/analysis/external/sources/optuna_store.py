"""Optuna's studies: in memory, in a database, or in a journal."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.storages import BaseStorage, JournalStorage, RDBStorage
from optuna.storages.journal import JournalFileBackend
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial

from recem.analysis.external.sources.source import Source, check_count, chosen_study, curves_of, flattened, table_of
from recem.config.space import Log, Uniform
from recem.errors import InputError, first_line


def of_database(url: str, name: str, study: str | None) -> Source:
    """Read a database that may be written to."""
    try:
        storage = RDBStorage(url, skip_compatibility_check=True, skip_table_creation=True)
        if storage.get_current_version() != storage.get_head_version():
            storage.upgrade()
    except Exception as error:  # of SQLAlchemy or Alembic, such as for a later release's schema
        raise InputError(f"Optuna {optuna.__version__} cannot open {name}: {first_line(error)}") from None
    try:
        return _of_storage(storage, name, study, "Optuna database")
    finally:
        storage.engine.dispose()


def of_journal(path: Path, study: str | None) -> Source:
    try:
        storage = JournalStorage(JournalFileBackend(str(path)))
    except (ValueError, KeyError, TypeError, AssertionError) as error:
        raise InputError(f"{path} is a damaged Optuna journal: {first_line(error)}") from None
    return _of_storage(storage, path.name, study, "Optuna journal")


def _of_storage(storage: BaseStorage, name: str, wanted: str | None, kind: str) -> Source:
    names = optuna.get_all_study_names(storage)
    study = chosen_study(names, wanted, name)
    label = name if len(names) == 1 else f"{study} in {name}"
    return of_study(optuna.load_study(study_name=study, storage=storage), label, kind)


def of_study(study: optuna.Study, name: str | None = None, kind: str = "Optuna study") -> Source:
    name = name or study.study_name
    trials = study.get_trials(deepcopy=False)
    check_count(len(trials), name)
    single = ["value"] if len(study.directions) == 1 else [f"values_{place}" for place in range(len(study.directions))]
    titles = [f"value_{metric}" for metric in study.metric_names] if study.metric_names else single
    declared: dict[str, set[BaseDistribution]] = defaultdict(set)
    choices: dict[str, list[Any]] = defaultdict(list)
    for trial in trials:
        for setting, distribution in trial.distributions.items():
            if isinstance(distribution, CategoricalDistribution):
                choices[f"params_{setting}"] += [
                    c for c in distribution.choices if c not in choices[f"params_{setting}"]
                ]
            else:
                declared[f"params_{setting}"].add(distribution)
    points = [
        (row, titles[0], step, value)
        for row, trial in enumerate(trials, start=1)
        for step, value in trial.intermediate_values.items()
    ]
    numeric = {
        title: [d for d in ds if isinstance(d, FloatDistribution | IntDistribution)] for title, ds in declared.items()
    }
    return Source(
        table=table_of([_row(trial, titles) for trial in trials], name),
        kind=kind,
        objectives=study.metric_names or titles,
        minimized={title: way == StudyDirection.MINIMIZE for title, way in zip(titles, study.directions, strict=True)},
        ranges={title: span for title, ranges in numeric.items() if (span := _covering(ranges))},
        steps={title: ranges[0].step for title, ranges in numeric.items() if len(ranges) == 1 and ranges[0].step},
        choices=choices,
        curves=curves_of(points),
    )


def _row(trial: FrozenTrial, titles: Sequence[str]) -> dict[str, Any]:
    return {
        "number": trial.number,
        "state": trial.state.name,
        **dict(zip(titles, trial.values or [None] * len(titles), strict=True)),
        **{f"params_{name}": str(value) for name, value in trial.params.items()},
        **flattened(trial.user_attrs, "user_attrs_", "."),
    }


def _covering(ranges: Sequence[FloatDistribution | IntDistribution]) -> Uniform | None:
    """Return the range that holds all of a setting's, which may differ from trial to trial."""
    low, high = min(span.low for span in ranges), max(span.high for span in ranges)
    if low == high:
        return None
    return (Log if all(span.log for span in ranges) else Uniform)(low, high)
