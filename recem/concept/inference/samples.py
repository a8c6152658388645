"""What a user asks a prediction for: images, folders, tables or arrays. They are read a block at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, groupby, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from PIL import Image

from recem.concept.data.images.intensity import Levels, common_range, deep_values, levels_of, rescaling
from recem.concept.data.images.preprocessing import Pictures
from recem.concept.data.images.survey import survey
from recem.concept.data.table.features import column_of_feature, read_features
from recem.concept.data.table.loading import read_images
from recem.concept.data.table.paths import ImageFolder, images_below
from recem.errors import InputError
from recem.files.cells import Table
from recem.files.tables import from_arrow, read_blocks

_TABLES = (".csv", ".tsv", ".txt", ".xlsx", ".xlsm", ".parquet", ".pq", ".json", ".jsonl", ".ndjson")
_IMAGES_AT_ONCE = 1024
_CHANNELS = (1, 3, 4)
_NO_GAPS = "and this model was stored without values for gaps. Train it again, or fill them."


class Samples(NamedTuple):
    names: list[str]
    inputs: Pictures
    """Pictures, or (N, F) features with NaN for a gap."""
    table: Table | None = None
    """The rows that they come from, if any."""


@dataclass(frozen=True)
class SampleReader:
    description: dict[str, Any]
    """The model's."""
    images: str = ""
    """The folder that holds a table's images."""
    sheet: str = ""

    def read(self, inputs: Any) -> Iterator[Samples]:
        if self.description["backbone"]:
            return self._pictures(inputs)
        if self.images:
            raise InputError("This model takes features, so it has no use for a folder of images.")
        return self._rows(inputs)

    def _pictures(self, inputs: Any) -> Iterator[Samples]:
        if isinstance(inputs, pd.DataFrame):
            yield from self._listed_images(iter([_as_table(inputs)]), Path())
            return
        is_single = isinstance(inputs, str | Path | Image.Image) or _is_one_image(inputs)
        done = 0
        for are_tables, group in groupby([inputs] if is_single else inputs, _is_table):
            if are_tables:
                for file in map(Path, group):
                    blocks = read_blocks(file, [self.description["path_column"]], self.sheet)
                    yield from self._listed_images(blocks, file.parent)
                continue
            loose = chain.from_iterable(map(_with_folder_listed, group))
            while block := list(islice(loose, _IMAGES_AT_ONCE)):
                yield self._loose_images(block, done)
                done += len(block)

    def _listed_images(self, blocks: Iterator[Table], home: Path) -> Iterator[Samples]:
        column = self.description["path_column"]
        folder = None
        for table in blocks:
            folder = folder or ImageFolder(table, column, home, self.images)
            files, _, levels = read_images(table, column, folder, "--images names another folder.")
            self._check_depth(levels)
            yield Samples(table.text(table.require(column)).tolist(), files, table)

    def _loose_images(self, items: list[Any], done: int) -> Samples:
        names = [str(item) if isinstance(item, str | Path) else f"image {done + row}" for row, item in enumerate(items)]
        pictures = list(map(self._picture, items))
        files = [picture for picture in pictures if isinstance(picture, Path)]
        deep = (deep_values(picture) for picture in pictures if isinstance(picture, Image.Image))
        levels = [levels_of(values) for values in deep if values is not None]
        self._check_depth(levels + survey(files, list(map(str, files)))[1])
        return Samples(names, pictures)

    def _picture(self, item: Any) -> Any:
        if isinstance(item, str | Path | Image.Image):
            return item if isinstance(item, Image.Image) else Path(item)
        takes_deep = bool(self.description["preprocessing"].get("intensity"))
        if not isinstance(item, np.ndarray) or not (
            item.dtype == np.uint8 or (takes_deep and item.dtype.kind in "uif")
        ):
            raise InputError("This model takes image files, PIL images, uint8 arrays or a table of image paths.")
        if not (_is_one_image(item) and item.size):
            raise InputError(f"An image is an array of (H, W), (H, W, C) or (C, H, W); got the shape {item.shape}.")
        if item.ndim == 3 and item.shape[0] in _CHANNELS and item.shape[-1] not in _CHANNELS:
            item = np.moveaxis(item, 0, -1)
        return item[..., 0] if item.shape[2:] == (1,) else item

    def _check_depth(self, levels: list[Levels]) -> None:
        """Refuse images that need a scale, if the model has recorded that its own needed none."""
        had_eight_bits = self.description["preprocessing"].get("intensity", "unknown") is None
        if had_eight_bits and rescaling(levels, common_range(levels)):
            raise InputError(
                f"This model was trained on 8-bit images, so it has no scale for values from {levels[0].least:g} to "
                f"{levels[0].most:g}. Save these images as its training images were saved."
            )

    def _rows(self, inputs: Any) -> Iterator[Samples]:
        names = self.description["feature_names"]
        files = [inputs] if isinstance(inputs, str | Path) else inputs
        if isinstance(files, list | tuple) and files and all(isinstance(file, str | Path) for file in files):
            if not names or not all(_is_table(file) or any(Path(file).glob("*.parquet")) for file in files):
                raise InputError(
                    f"This model takes {self._width} features, not images: give a table with its feature columns."
                )
            expected = list(dict.fromkeys([*names, *map(column_of_feature, names)]))
            for file in files:
                for table in read_blocks(Path(file), expected, self.sheet, typed=True):
                    yield self._table_rows(table, [f"{table.name}, row {row}" for row in table.cells.index])
        elif names and isinstance(inputs, pd.DataFrame):
            yield self._table_rows(_as_table(inputs), [f"row {row}" for row in range(len(inputs))])
        else:
            rows = self._array(inputs)
            yield Samples([f"row {row}" for row in range(len(rows))], rows)

    def _table_rows(self, table: Table, names: list[str]) -> Samples:
        rows = read_features(table, self.description["feature_names"], self._encoding.get("categories", {}))
        if not self._encoding and (gaps := np.argwhere(np.isnan(rows))).size:
            row, feature = gaps[0]
            raise InputError(f"{names[row]}: {self.description['feature_names'][feature]!r} is empty, {_NO_GAPS}")
        return Samples(names, rows, table)

    def _array(self, inputs: Any) -> np.ndarray:
        if self._encoding.get("categories"):
            raise InputError("This model has categorical features, so it takes a table or a DataFrame, and no array.")
        try:
            rows = np.atleast_2d(np.asarray(inputs, np.float32))
        except (ValueError, TypeError) as error:
            raise InputError(f"This model takes {self._width} numeric features: {error}") from None
        if rows.shape[1:] != (self._width,) or np.isinf(rows).any():
            raise InputError(f"This model takes rows of {self._width} finite features; got the shape {rows.shape}.")
        if not self._encoding and np.isnan(rows).any():
            raise InputError(f"A feature is NaN, {_NO_GAPS}")
        return rows

    @property
    def _encoding(self) -> dict[str, Any]:
        return self.description.get("encoding", {})

    @property
    def _width(self) -> int:
        return len(self._encoding["names"]) if self._encoding else self.description["features"]


def _is_table(item: Any) -> bool:
    return isinstance(item, str | Path) and Path(item).suffix.lower() in _TABLES


def _is_one_image(item: Any) -> bool:
    """Return whether it is an array of one image. One of three axes without a channel's is several grey images."""
    if not isinstance(item, np.ndarray):
        return False
    return item.ndim == 2 or (item.ndim == 3 and (item.shape[0] in _CHANNELS or item.shape[-1] <= max(_CHANNELS)))


def _with_folder_listed(item: Any) -> Iterator[Any]:
    if not (isinstance(item, str | Path) and Path(item).is_dir()):
        return iter([item])
    files = images_below(Path(item))
    if (first := next(files, None)) is None:
        raise InputError(f"{item} holds no images.")
    return chain([first], files)


def _as_table(frame: pd.DataFrame) -> Table:
    """Return a frame with its numbers and lists as they are, and with every row, even an empty one."""
    columns = {}
    for name, cells in frame.items():
        try:
            columns[str(name)] = pa.array(cells, from_pandas=True)
        except pa.ArrowException:  # it holds values of several types
            columns[str(name)] = pa.array(cells.map(str, na_action="ignore"), from_pandas=True)
    return from_arrow("the DataFrame", pa.table(columns), range(len(frame)), keep_empty=True)
