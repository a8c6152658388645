"""Writing and reading a study's tables: one Parquet file per trial in each, or one in all in a packed copy."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

from recem.errors import InputError
from recem.files.folder import Folder
from recem.records import Columns, Outcome
from recem.store.declaration import Declaration
from recem.store.history import History
from recem.store.integrity import (
    READERS,
    UNREADABLE,
    is_whole_model,
    open_parquet,
    read_checked,
    stamps_of,
    unchanged,
    write_checked,
)
from recem.store.manifest import Manifest
from recem.store.schemas import floats, schema_of
from recem.store.study_file import MANIFEST, read_study, write_study

PACKED = "packed.parquet"
_INDEX = "trials-index.parquet"
_SUBJECTS = "subjects.parquet"
_QUICK_TO_READ = 1000  # files
_WORTH_COMPRESSING = 200  # rows
_TIGHT_LEVEL = 15


class Store:
    def __init__(self, folder: Folder, manifest: Manifest) -> None:
        self.folder = folder
        self.manifest = manifest
        self.damaged: set[str] = set()
        """The files that could not be read. Every other row still is."""
        self.schemas = {name: schema_of(columns) for name, columns in manifest.tables.items()}
        self._suspect: dict[str, list[str]] = {}

    @property
    def study(self) -> Declaration:
        return self.manifest.study

    @property
    def history(self) -> History:
        return self.manifest.history

    @staticmethod
    def find(folder: Folder, kind: type[Declaration] = Declaration) -> "Store | None":
        """Open the study in a folder, if there is one. One of that ``kind`` is read with the kind's rules."""
        manifest, is_from_copy = read_study(folder)
        if manifest is None:
            return None
        manifest.read_as(kind)
        store = Store(folder, manifest)
        if is_from_copy:
            store.damaged.add(folder.name(MANIFEST))
        return store

    @staticmethod
    def open(location: str | Path, kind: type[Declaration] = Declaration) -> "Store":
        if (store := Store.find(Folder(location), kind)) is None:
            raise InputError(f"{location} holds no study: study.json is missing.")
        return store

    def save_study(self) -> None:
        if self.folder.local:  # so that it can be read before the first trial ends
            (self.folder.local / "trials").mkdir(parents=True, exist_ok=True)
        write_study(self.folder, self.manifest)

    def add(self, row: Mapping[str, Any], outcome: Outcome) -> None:
        """Store a trial. Its row in the trials table goes last, so a trial that is there has all its details."""
        trial = row["trial_id"]
        before = self.history
        self._make_room(outcome)
        if outcome.samples.keys() - before.samples.keys():
            self.manifest.record(samples={**outcome.samples, **before.samples})
        if self.history is not before:
            self.save_study()
        self.set_aside(self._suspect.pop(trial, ()))  # this run of the trial may not write over each
        for table, parts in outcome.tables.items():
            if table in self.schemas:
                self._write(table, trial, parts)
        if outcome.model is not None:
            self.folder.write(f"models/{trial}.safetensors", outcome.model)
        self._write("trials", trial, [{name: [value] for name, value in row.items()}])

    def _make_room(self, outcome: Outcome) -> None:
        """Add a column for each metric or logged value that no earlier trial had. Only a trial can tell their names."""
        metrics = [name for name in outcome.metrics if not self.study.omits(name)]
        for table, names in (("trials", metrics), ("epochs", outcome.epoch_columns)):
            known = self.manifest.tables[table]
            if new := [name for name in names if name not in known]:
                self.widen(table, floats(*new))
                added = self.history.added_columns
                self.manifest.record(added_columns={**added, table: [*added.get(table, ()), *new]})
                self.schemas[table] = schema_of(self.manifest.tables[table])

    def widen(self, table: str, columns: Mapping[str, str]) -> None:
        """Write the table's files again with empty columns, so that they keep sharing one schema.

        ``study.json`` must be saved afterwards: a file may have more columns than it lists, and never fewer.
        """
        for file in self.folder.list(table):
            rows = self._read(table, [file])
            if self.folder.name(f"{table}/{file}") in self.damaged:
                continue
            for name, kind in columns.items():
                rows = rows.append_column(name, pa.nulls(len(rows), pa.type_for_alias(kind)))
            self.folder.write(f"{table}/{file}", encode(rows))

    def remove(self, trial: str) -> None:
        for table in self.schemas:
            self.folder.delete(f"{table}/{trial}.parquet")

    def model(self, trial: str) -> bytes:
        if self.manifest.packed:
            raise InputError(f"{self.folder.location} is a packed copy, without weights. Its report says how to train.")
        if (content := self.folder.read(file := f"models/{trial}.safetensors")) is None:
            raise InputError(f"{self.folder.name(file)} is missing.")
        if not is_whole_model(content):
            raise InputError(
                f"{self.folder.name(file)} is damaged. Run the study's command again, and that trial is trained anew."
            )
        return content

    def verify(self, quickly: bool = False) -> dict[str, list[str]]:
        """Read every table and model. Return the damaged files by their trial, and add them to ``damaged``.

        With ``quickly``, a large store's files are passed over if unchanged since the driver found them whole.
        """
        self._suspect = defaultdict(list)
        files = self._files(*self.schemas, "models")
        checked = read_checked(self.folder) if quickly and len(files) > _QUICK_TO_READ else {}
        for file in self._damaged_among(files.keys() - self._unchanged(files, checked)):
            self.damaged.add(self.folder.name(file))
            self._suspect[Path(file).stem].append(file)
        return dict(self._suspect)

    def _files(self, *tables: str) -> dict[str, fs.FileInfo]:
        return {
            f"{table}/{name}": file
            for table in tables
            for name, file in self.folder.list(table).items()
            if file.extension in ("parquet", "safetensors")
        }

    def _unchanged(self, files: Mapping[str, fs.FileInfo], earlier: Mapping[str, str]) -> set[str]:
        stamped = {file: info for file, info in files.items() if file in earlier}
        return unchanged(stamps_of(self.folder, stamped, earlier), earlier)

    def _damaged_among(self, names: Iterable[str]) -> list[str]:
        files = sorted(names)
        with ThreadPoolExecutor(READERS) as pool:
            return [file for file, is_whole in zip(files, pool.map(self._is_whole, files), strict=True) if not is_whole]

    def _is_whole(self, file: str) -> bool:
        table, _, name = file.partition("/")
        if table != "models":
            return self._read_file(table, name, self.schemas[table]) is not None
        try:
            content = self.folder.read(file)
        except OSError:
            return False
        return content is None or is_whole_model(content)

    def set_aside(self, files: Iterable[str]) -> None:
        """Move damaged files to ``damaged/``, where no reader looks."""
        for file in files:
            if (content := self.folder.read(file)) is not None:
                self.folder.write(f"damaged/{file}", content)
                self.folder.delete(file)
            self.damaged.discard(self.folder.name(file))

    def trials(self, columns: Sequence[str] | None = None) -> pd.DataFrame:
        """Return one row per finished trial, in the order of their ids."""
        table = self._trials(columns and list(dict.fromkeys(["trial_id", *columns])))
        return table.to_pandas().sort_values("trial_id", ignore_index=True)

    def details(self, table: str, trials: Iterable[str]) -> pd.DataFrame:
        """Return a table's rows for some trials, in the order given."""
        if self.manifest.packed:
            rows = self._read(table, [PACKED]).to_pandas()
            places = rows["trial_id"].map({trial: place for place, trial in enumerate(trials)})
            return rows.loc[places.dropna().sort_values(kind="stable").index].reset_index(drop=True)
        present = self.folder.list(table)
        files = [f"{trial}.parquet" for trial in trials]
        return self._read(table, [file for file in files if file in present]).to_pandas()

    def sample_scores(self, trials: Iterable[str]) -> dict[tuple[str, str], np.ndarray]:
        """Return each sample's score, by trial and metric. Only confirm trials keep them."""
        if "samples" not in self.schemas:
            return {}
        rows = self.details("samples", trials)
        if "scores" in rows:  # a row per metric, for metrics whose samples may differ
            return {(trial, metric): scores for trial, metric, scores in rows.itertuples(index=False)}
        return {
            (trial, f"{split}.{name}"): samples[name].to_numpy()
            for (trial, split), samples in rows.groupby(["trial_id", "split"])
            for name in rows.columns.drop(["trial_id", "split", "sample"])
        }

    @cached_property
    def subjects(self) -> dict[str, np.ndarray]:
        """By split, a number for each sample's subject. Empty if the data names no subjects."""
        if (content := self.folder.read(_SUBJECTS)) is None:
            return {}
        try:
            rows = open_parquet(content).read().to_pandas()
        except UNREADABLE:
            self.damaged.add(self.folder.name(_SUBJECTS))
            return {}
        return {split: samples["subject"].to_numpy() for split, samples in rows.groupby("split")}

    @property
    def lacks_subjects(self) -> bool:
        """Whether the data has subjects, and the store does not say which samples are whose."""
        return self.study.has_subjects and not self.subjects

    def save_subjects(self, subjects: Mapping[str, np.ndarray]) -> None:
        if subjects:
            splits = np.repeat(list(subjects), [len(numbers) for numbers in subjects.values()])
            table = pa.table({"split": splits, "subject": np.hstack(list(subjects.values()))})
            self.folder.write(_SUBJECTS, encode(table))
            self.subjects = dict(subjects)

    def index(self) -> None:
        """Copy all trials into one file, which spares readers from opening thousands.

        It is only a cache: a row is taken from it while its own file is unchanged.
        """
        files = self._files(*self.schemas, "models")
        is_large = len(files) > _QUICK_TO_READ
        checked = read_checked(self.folder)
        stamps = stamps_of(self.folder, files if is_large else self._files("trials"), checked)
        table = self._trials(None)
        column = pa.array([stamps.get(file) for file in _files_of(table)], pa.string())
        self.folder.write(_INDEX, encode(table.append_column("stamp", column)))
        if is_large:
            damaged = self._damaged_among(files.keys() - unchanged(stamps, checked) - set(_files_of(table)))
            write_checked(self.folder, {file: stamps[file] for file in files.keys() - damaged})

    def _trials(self, columns: Sequence[str] | None) -> pa.Table:
        files = self._files("trials")
        names = list(columns or self.manifest.columns)
        empty = self._read("trials", [], names)
        try:
            indexed = open_parquet(self.folder.read(_INDEX) or b"").read([*names, "stamp"])
            stamps = dict(zip(_files_of(indexed), indexed["stamp"].fill_null("").to_pylist(), strict=True))
            fresh = self._unchanged(files, stamps)
            is_fresh = pa.array([file in fresh for file in _files_of(indexed)], pa.bool_())
            # The types may differ if the study was begun anew in this folder.
            indexed = indexed.filter(is_fresh).select(names).cast(empty.schema)
        except UNREADABLE:
            indexed = empty
        rest = sorted(file.removeprefix("trials/") for file in files.keys() - _files_of(indexed))
        return pa.concat_tables([indexed, self._read("trials", rest, names)])

    def _read(self, table: str, files: Sequence[str], columns: Sequence[str] | None = None) -> pa.Table:
        empty = self.schemas[table].empty_table().select(columns or self.schemas[table].names)

        def read(file: str) -> pa.Table:
            if (rows := self._read_file(table, file, empty.schema)) is None:
                self.damaged.add(self.folder.name(f"{table}/{file}"))
                return empty
            return rows

        parts = [empty]
        with ThreadPoolExecutor(READERS) as pool:
            for start in range(0, len(files), 256):  # joined as they come: a one-row table takes 100 times its data
                parts.append(pa.concat_tables(pool.map(read, files[start : start + 256])).combine_chunks())
        return pa.concat_tables(parts)

    def _read_file(self, table: str, file: str, schema: pa.Schema) -> pa.Table | None:
        """Return a file's rows, or None if it is damaged. One that has just been removed has no rows."""
        try:
            if (content := self.folder.read(f"{table}/{file}")) is None:
                return schema.empty_table()
            rows = open_parquet(content).read(schema.names, use_threads=False).select(schema.names)
            return rows if rows.schema == schema else rows.cast(schema)
        except UNREADABLE:
            return None

    def _write(self, table: str, trial: str, parts: Sequence[Columns]) -> None:
        sizes = [len(next(iter(part.values()))) for part in parts]
        arrays = []
        for field in self.schemas[table]:
            absent = trial if field.name == "trial_id" else None
            pieces = [part.get(field.name, [absent] * size) for part, size in zip(parts, sizes, strict=True)]
            arrays.append(pa.array([value for piece in pieces for value in piece], field.type, from_pandas=True))
        self.folder.write(f"{table}/{trial}.parquet", encode(pa.table(arrays, schema=self.schemas[table])))


def _files_of(trials: pa.Table) -> list[str]:
    return [f"trials/{trial}.parquet" for trial in trials["trial_id"].to_pylist()]


def encode(table: pa.Table, tightly: bool = False) -> bytes:
    """Return a table as Parquet. ``tightly`` takes longer, and saves about a quarter of a table of scores."""
    sink = pa.BufferOutputStream()
    is_large = len(table) > _WORTH_COMPRESSING
    pq.write_table(
        table,
        sink,
        compression="zstd" if is_large else "none",
        compression_level=_TIGHT_LEVEL if is_large and tightly else None,
        use_dictionary=is_large and not tightly,
        write_statistics=False,
        write_page_checksum=True,
        store_schema=False,
    )
    return sink.getvalue().to_pybytes()
