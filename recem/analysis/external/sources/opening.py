"""Finds out what holds a sweep, and has it read. No store is changed, and nothing in one is unpickled."""

import sqlite3
import sys
import tempfile
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import pandas as pd

from recem.analysis.external.sources import mlflow_store, ray_folder
from recem.analysis.external.sources.source import Source
from recem.errors import InputError
from recem.files.tables import MOST_BYTES, from_frame, read_table

_SQLITE = b"SQLite format 3\0"
_JOURNAL = b'{"op_code"'


def open_source(given: Any, study: str | None, expected: Sequence[str]) -> Source:
    """Read a frame, an ``optuna.Study``, a file or a folder. A table's header has some of the ``expected`` titles."""
    if isinstance(given, pd.DataFrame):
        return _without_studies(Source(from_frame(given)), study)
    if "optuna" in sys.modules and isinstance(given, sys.modules["optuna"].Study):
        from recem.analysis.external.sources.optuna_store import of_study

        return of_study(given)
    path = _path_of(given)
    if path.is_dir():
        return _read_folder(path, study, expected)
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    with path.open("rb") as file:
        beginning = file.read(len(_SQLITE))
    if beginning.startswith((_SQLITE, _JOURNAL)) and path.stat().st_size > MOST_BYTES:
        raise InputError(f"{path} is larger than the limit of {MOST_BYTES // 2**30} GB.")
    if beginning == _SQLITE:
        return _read_database(path, study, expected)
    if beginning.startswith(_JOURNAL):
        from recem.analysis.external.sources.optuna_store import of_journal

        return of_journal(path, study)
    return _without_studies(Source(read_table(path, expected)), study)


def _path_of(given: Any) -> Path:
    if not isinstance(given, str | Path):
        raise InputError(f"A sweep is a DataFrame, an optuna.Study, a file or a folder; got {type(given).__name__}.")
    text = str(given).removeprefix("sqlite:///").removeprefix("file://")
    if "://" in text:
        raise InputError("Only local files and folders are read. For a database server, export its trials as a table.")
    return Path(text).expanduser()


def _without_studies(source: Source, study: str | None) -> Source:
    if study is not None:
        raise InputError(f"{source.table.name} is a single table, so leave out --study.")
    return source


def _read_folder(folder: Path, study: str | None, expected: Sequence[str]) -> Source:
    if (folder / "study.json").exists():
        raise InputError(f"{folder} is a study of recem's own. Build its report with: recem report {folder}")
    if experiments := mlflow_store.experiments_in(folder):
        return mlflow_store.of_folder(folder, experiments, study, expected)
    if trials := ray_folder.trials_in(folder):
        return ray_folder.of_folder(folder, trials, study, expected)
    if not any(folder.rglob("*.parquet")):
        raise InputError(f"{folder} is no folder of Ray Tune's or MLflow's, and holds no Parquet file.")
    return _without_studies(Source(read_table(folder, expected)), study)


def _read_database(path: Path, study: str | None, expected: Sequence[str]) -> Source:
    """Read a copy, since both libraries write to a database as they open it, and an old one needs upgrading."""
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(scratch, "copy.db")
        try:
            original = sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)
            with closing(original), closing(sqlite3.connect(copy)) as copied:
                original.backup(copied)
                tables = {name for (name,) in copied.execute("select name from sqlite_master")}
        except sqlite3.Error as error:
            raise InputError(f"{path} cannot be read as a database: {error}.") from None
        if {"studies", "trials"} <= tables:
            from recem.analysis.external.sources.optuna_store import of_database

            return of_database(f"sqlite:///{copy}", path.name, study)
        if {"experiments", "runs"} <= tables:
            return mlflow_store.of_database(f"sqlite:///{copy}", path.name, study, expected)
    raise InputError(f"{path} is a database, but neither Optuna's nor MLflow's.")
