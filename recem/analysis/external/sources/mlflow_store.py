"""MLflow's runs, in a folder or a database. MLflow is an optional dependency."""

import logging
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from recem.analysis.external.sources.source import Source, check_count, chosen_study, curves_of, table_of
from recem.errors import InputError, first_line
from recem.files.cells import fold
from recem.runtime.isolation import process_preserved

_PARENT = "mlflow.parentRunId"
_PAGE = 10_000
_ENVIRONMENT = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_ALLOW_FILE_STORE": "true"}


def experiments_in(folder: Path) -> list[Path]:
    """Return the experiments' folders in a tracking folder, or the folder itself if it is an experiment's."""
    if (folder / "meta.yaml").is_file():
        return [folder]
    return sorted(file.parent for file in folder.glob("[!.]*/meta.yaml"))


def of_folder(folder: Path, experiments: Sequence[Path], study: str | None, expected: Sequence[str]) -> Source:
    # MLflow adds a trash folder to the one that it opens, so it gets one with links.
    with _mlflow(str(folder)) as mlflow, tempfile.TemporaryDirectory() as links:
        for experiment in map(Path.resolve, experiments):
            Path(links, experiment.name).symlink_to(experiment)
        return _read(mlflow.MlflowClient(Path(links).as_uri()), str(folder), study, expected, "MLflow folder")


def of_database(url: str, name: str, study: str | None, expected: Sequence[str]) -> Source:
    """Read a database that may be written to."""
    with _mlflow(name) as mlflow:
        from mlflow.store.db import utils

        engine = utils.create_sqlalchemy_engine(url)
        utils._upgrade_db(engine)  # what `mlflow db upgrade` does
        engine.dispose()
        return _read(mlflow.MlflowClient(url), name, study, expected, "MLflow database")


@contextmanager
def _mlflow(name: str) -> Iterator[Any]:
    with process_preserved():
        os.environ.update(_ENVIRONMENT)
        logging.disable(logging.INFO)
        try:
            import mlflow
        except ImportError:
            raise InputError(f"{name} is MLflow's. To read it, install that: pip install mlflow-skinny") from None
        try:
            yield mlflow
        except mlflow.MlflowException as error:
            raise InputError(f"MLflow cannot read {name}: {first_line(error)}") from None


def _read(client: Any, name: str, study: str | None, expected: Sequence[str], kind: str) -> Source:
    ids = {experiment.name: experiment.experiment_id for experiment in client.search_experiments(max_results=_PAGE)}
    experiment = chosen_study([key for key in ids if client.search_runs([ids[key]], max_results=1)], study, name)
    runs = sorted(_runs(client, ids[experiment], name), key=lambda run: (run.info.start_time or 0, run.info.run_id))
    logged = list(dict.fromkeys(metric for run in runs for metric in run.data.metrics))
    wanted = set(map(fold, expected))
    curved = [metric for metric in logged if fold(f"metrics.{metric}") in wanted or len(logged) == 1]
    rows = []
    points = []
    for row, run in enumerate(runs, start=1):
        cells = {"run_id": run.info.run_id, "status": run.info.status, f"tags.{_PARENT}": run.data.tags.get(_PARENT)}
        cells |= {f"params.{key}": value for key, value in run.data.params.items()}
        cells |= {f"metrics.{key}": value for key, value in run.data.metrics.items()}
        for metric in (metric for metric in curved if metric in run.data.metrics):
            history = client.get_metric_history(run.info.run_id, metric)
            points += [(row, f"metrics.{metric}", entry.step, entry.value) for entry in history]
            cells.setdefault("step", max(entry.step for entry in history))
        rows.append(cells)
    objectives = logged if len(logged) == 1 else []
    return Source(table_of(rows, f"{experiment} in {Path(name).name}"), kind, objectives, curves=curves_of(points))


def _runs(client: Any, experiment: str, name: str) -> list[Any]:
    page = client.search_runs([experiment], max_results=_PAGE)
    runs = list(page)
    while page.token:
        check_count(len(runs), name)
        page = client.search_runs([experiment], max_results=_PAGE, page_token=page.token)
        runs += page
    return runs
