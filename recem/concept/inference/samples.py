"""What a user asks a prediction for: images, tables or arrays."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from recem.concept.data.checks import hash_images
from recem.concept.data.images.preprocessing import Pictures
from recem.concept.data.table.loading import read_features, read_images
from recem.errors import InputError
from recem.files.tables import read_table

_TABLES = (".csv", ".tsv", ".txt", ".xlsx", ".xlsm", ".parquet", ".pq", ".json", ".jsonl", ".ndjson")


def read_pictures(inputs: Any, column: str) -> tuple[list[str], Pictures]:
    """Return a name and a picture for each sample. A table stands for the images in its path column."""
    single = isinstance(inputs, str | Path | Image.Image) or (isinstance(inputs, np.ndarray) and inputs.ndim < 4)
    names: list[str] = []
    pictures: list[Any] = []
    loose = []
    for item in [inputs] if single else inputs:
        if not isinstance(item, str | Path):
            if not (isinstance(item, Image.Image) or (isinstance(item, np.ndarray) and item.dtype == np.uint8)):
                raise InputError("This model takes image files, PIL images, uint8 arrays or a table of image paths.")
            names.append(f"image {len(names)}")
            pictures.append(item)
        elif Path(item).suffix.lower() in _TABLES:
            table = read_table(Path(item), [column])
            pictures += read_images(table, column, Path(item).parent)[0]
            names += table.cells[table.require(column)].tolist()
        else:
            loose.append(Path(item))
            names.append(str(item))
            pictures.append(Path(item))
    hash_images(loose, [str(file) for file in loose])
    return names, pictures


def read_rows(inputs: Any, columns: list[str], width: int) -> tuple[list[str], np.ndarray]:
    """Return a name and a row of features for each sample: from tables, a DataFrame or an array."""
    files = [inputs] if isinstance(inputs, str | Path) else inputs
    if isinstance(files, list | tuple) and files and all(isinstance(file, str | Path) for file in files):
        if not columns or any(Path(file).suffix.lower() not in _TABLES for file in files):
            raise InputError(f"This model takes {width} features, not images: give a table with its feature columns.")
        tables = [read_table(Path(file), columns, typed=True) for file in files]
        names = [f"{table.name}, row {row}" for table in tables for row in table.cells.index]
        return names, np.vstack([read_features(table, [table.require(name) for name in columns]) for table in tables])
    try:
        rows = np.atleast_2d(
            np.asarray(inputs[columns] if columns and hasattr(inputs, "columns") else inputs, np.float32)
        )
    except (KeyError, ValueError, TypeError) as error:
        raise InputError(f"This model takes {width} numeric features: {error}") from None
    if rows.shape[1:] != (width,) or not np.isfinite(rows).all():
        raise InputError(f"This model takes rows of {width} finite features; got an array of shape {rows.shape}.")
    return [f"row {row}" for row in range(len(rows))], rows
