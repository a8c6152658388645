"""Data sets by name."""

from collections.abc import Callable
from pathlib import Path

from recem.concept.data.checks import check
from recem.concept.data.dataset import Dataset, realigner_defaults, small_data_defaults
from recem.concept.data.images.shifts import with_shifts
from recem.concept.data.published import awa2, celeba, cub, digits, wbcatt
from recem.concept.data.subsets import is_partial, subset
from recem.concept.data.table import loading
from recem.concept.registry import Registry
from recem.concept.settings import Data
from recem.errors import InputError, listed, unknown

Loader = Callable[[Path | None, Data], Dataset]

_FROM_FILES = {"cub": cub, "wbcatt": wbcatt, "celeba": celeba, "awa2": awa2, "table": loading}
DATASETS: Registry[Loader] = Registry("data set name", reserved=["digits", *_FROM_FILES])

_READ_BY_ALL = {
    "folds",
    "seed",
    "classes",
    "missing_images",
    "intensity",
    "path",
}  # an export takes its image column from the last
_READ_BY = {
    "digits": {"samples"},
    "cub": {"backgrounds"},
    "wbcatt": {"shifted"},
    "celeba": {"variant", "share", "partition"},
}
_READ_BY["table"] = set(Data.model_fields).difference(*_READ_BY.values())
_READ_BY["awa2"] = {"val_share", "test_share"}


def register_dataset(name: str) -> Callable[[Loader], Loader]:
    """Make ``--dataset name`` call the decorated ``load(path, data_settings)``, which returns a ``Dataset``.

    Args:
        name: Its name in flags and studies.

    Example:
        >>> @register_dataset("birds")
        ... def birds(path, options):
        ...     return Dataset(concepts, classes, read_splits(path))
    """
    DATASETS.check_name(name)

    def register(loader: Loader) -> Loader:
        DATASETS.add(name, loader)
        return loader

    return register


def load_dataset(name: str, path: Path | None, options: Data) -> Dataset:
    """Read and check a data set, and give it the defaults that suit it."""
    dataset = _read(name, path, options)
    if name != "table":  # it chooses its rows before it splits them
        dataset = subset(dataset, options)
    dataset = check(dataset, options.intensity)
    if name == "wbcatt" and options.shifted:
        dataset = with_shifts(dataset, wbcatt.CELL_RADIUS, options.seed)
    # The defaults already suit ``digits`` and the whole of a published data set.
    if name in DATASETS or name == "table" or (name in _FROM_FILES and is_partial(options)):
        dataset.defaults = small_data_defaults(len(dataset.splits["train"])) | dataset.defaults
    dataset.defaults = realigner_defaults(dataset) | dataset.defaults
    if unread := _unread_settings(name, options, dataset):
        dataset.warnings.append(f"The data set {name} does not read {listed(unread)}, so that changes nothing.")
    return dataset


def _unread_settings(name: str, options: Data, dataset: Dataset) -> list[str]:
    """Return the settings that were changed but that the loader ignores. A registered loader may read any."""
    if name not in _READ_BY:
        return []
    read = _READ_BY_ALL | _READ_BY[name]
    if dataset.splits.keys() - {"train", "val", "test"}:  # it has shifted sets of its own
        read.add("shifted")
    return [f"data.{setting}" for setting in options.model_dump(exclude_defaults=True) if setting not in read]


def _read(name: str, path: Path | None, options: Data) -> Dataset:
    if name in DATASETS:
        return DATASETS[name](path, options)
    if name == "digits":
        if path is not None:
            raise InputError(f"--data {path} needs --dataset: one of {', '.join(_FROM_FILES)}.")
        return digits.load(options)
    if name not in _FROM_FILES:
        raise unknown("data set", name, ["digits", *_FROM_FILES, *DATASETS])
    if path is None:
        raise InputError(f"--dataset {name} needs --data PATH. {_FROM_FILES[name].LAYOUT}")
    return _FROM_FILES[name].load(path.resolve(), options)
