"""What every loader returns."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from recem.cache.hashing import digest
from recem.concept.data.class_balance import ClassBalance
from recem.concept.data.concepts import Concepts
from recem.concept.data.images.intensity import Intensity, Levels, rescaling
from recem.concept.settings import DEFAULTS
from recem.config.space import Value
from recem.files.cells import fold

_LEAST_STEPS = 300
_LEAST_REALIGNER_STEPS = 400
_FEW_CONCEPTS = 16
_FEW_GROUPS = 18


@dataclass
class Split:
    """Samples of one split.

    Args:
        inputs: Image files, (N, H, W, 3) uint8 images, or (N, F) float features with NaN for a gap.
        concepts: (N, K) of 0 and 1 or of scores between them, NaN where unlabelled.
        labels: (N,) positions in the class list.

    Example:
        >>> len(Split(np.zeros((2, 5)), concepts=[[0, 1], [1, 0]], labels=[0, 1]))
        2
    """

    inputs: Sequence[Any] | np.ndarray
    concepts: np.ndarray
    labels: np.ndarray
    digests: Sequence[str] = field(default=(), repr=False)
    """A hash of each sample's input; filled in by the checks when left empty."""
    subjects: Sequence[str] = field(default=(), repr=False)
    """The name of each sample's subject, such as a patient. Intervals then count subjects."""

    def __post_init__(self) -> None:
        self.concepts = np.asarray(self.concepts, np.float32)
        self.labels = np.asarray(self.labels, np.int64)

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def has_images(self) -> bool:
        return not isinstance(self.inputs, np.ndarray) or self.inputs.ndim == 4

    def take(self, rows: np.ndarray) -> "Split":
        inputs = self.inputs[rows] if isinstance(self.inputs, np.ndarray) else [self.inputs[i] for i in rows]
        digests = [self.digests[i] for i in rows] if self.digests else ()
        subjects = [self.subjects[i] for i in rows] if len(self.subjects) else ()
        return Split(inputs, self.concepts[rows], self.labels[rows], digests, subjects)


@dataclass
class Dataset:
    """What a loader returns.

    Args:
        concepts: Their names and groups.
        classes: The classes' names.
        splits: ``train``, ``val`` and ``test``, and shifted ones named ``val_*`` or ``test_*``.

    Example:
        >>> split = Split(np.zeros((2, 5)), concepts=[[0], [1]], labels=[0, 1])
        >>> birds = Dataset(Concepts(["long wing"]), ["wren", "gull"], {"train": split, "val": split, "test": split})
    """

    concepts: Concepts
    classes: Sequence[str]
    splits: dict[str, Split]
    defaults: dict[str, Value] = field(default_factory=dict)
    """Settings that suit this data better than the general defaults."""
    paired: bool = False
    """Whether each shifted split shows its plain split's samples, in order, on another background."""
    features: Sequence[str] = ()
    """Names of the feature columns, where features replace images."""
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What was kept of the files, and how they were read."""
    categories: dict[str, list[str]] = field(default_factory=dict)
    """The values of each categorical feature. Its column holds positions in that list."""
    levels: list[Levels] = field(default_factory=list, repr=False)
    """The extent of the values in the images of more than 8 bits; filled in by the checks."""
    intensity: Intensity | None = field(default=None, repr=False)
    """The values that are black and white in those images; filled in by the checks."""

    @cached_property
    def balance(self) -> ClassBalance:
        return ClassBalance.of(self.classes, {name: split.labels for name, split in self.splits.items()})

    @property
    def held_out_subjects(self) -> dict[str, np.ndarray]:
        """For each held-out split, a number for each sample's subject. Their names stay with the data."""
        named = {name: split.subjects for name, split in self.splits.items() if name != "train" and len(split.subjects)}
        return {name: np.unique(subjects, return_inverse=True)[1] for name, subjects in named.items()}

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the parsed content: the same however the files were saved, and wherever they lie."""
        parts: list[object] = [[fold(name) for name in (*self.concepts.names, *self.classes)]]
        for name, split in sorted(self.splits.items()):
            parts += [name, list(split.digests), np.nan_to_num(split.concepts, nan=-1), split.labels]
        readings = (list(self.categories.values()), rescaling(self.levels, self.intensity))
        return digest(*parts, *filter(None, readings))


def small_data_defaults(samples: int) -> dict[str, Value]:
    """Return smaller batches and more epochs for a small data set, which would otherwise see too few steps to learn."""
    batch = 128 if samples >= 2000 else 32
    epochs = math.ceil(_LEAST_STEPS / math.ceil(max(samples, 1) / batch))
    if epochs <= 15 and batch == 128:
        return {}
    epochs = min(max(epochs, 15), 100)
    return {
        "train.batch_size": batch,
        "train.epochs": epochs,
        "train.patience": max(8, epochs // 4),
        "train.decay_patience": max(4, epochs // 8),
        "realigner.batch_size": 32,
    }


def realigner_defaults(
    dataset: Dataset, least_steps: int = _LEAST_REALIGNER_STEPS, least_epochs: int = int(DEFAULTS["realigner.epochs"])
) -> dict[str, Value]:
    """Return the realigner's settings that suit the size of the data set.

    A realigner must first learn to pass its input on, and until it has, it does worse than none. That takes a number
    of steps, however few the samples. With few concepts its layers are too narrow for dropout. With few groups,
    windows of a trajectory save no time.
    """
    batch = int(dataset.defaults.get("realigner.batch_size", DEFAULTS["realigner.batch_size"]))
    steps = math.ceil(len(dataset.splits["train"]) / max(batch, 1))
    epochs = max(math.ceil(least_steps / max(steps, 1)), least_epochs)
    patience = max(int(DEFAULTS["realigner.patience"]), epochs // 4)
    suited: dict[str, Value] = {"realigner.epochs": epochs, "realigner.patience": patience}
    if len(dataset.concepts) < _FEW_CONCEPTS:
        suited["realigner.dropout"] = 0.0
    if len(dataset.concepts.groups) < _FEW_GROUPS:
        suited["realigner.window"] = 0
    return suited
