"""What a trial trains on: standardised features, or images and a backbone to fine-tune."""

from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from recem.cache.disk import OptionalCache
from recem.cache.hashing import digest
from recem.concept.data.backbones.loading import Backbone, load_backbone
from recem.concept.data.concepts import Concepts
from recem.concept.data.dataset import Dataset, Split
from recem.concept.data.encoding import FeatureEncoding
from recem.concept.data.extent import Extent, colours
from recem.concept.data.images.features import Extractor, cached_colours, cached_features, extract
from recem.concept.data.images.pixels import ASPECT_BYTES, Pixels
from recem.concept.data.images.preprocessing import Preprocessing
from recem.concept.data.images.row_files import RowFiles
from recem.concept.data.registry import load_dataset
from recem.concept.models.base import Batch
from recem.concept.settings import Backbone as BackboneSettings
from recem.concept.settings import Settings, parse
from recem.concept.training import heatmaps
from recem.concept.training.configuration import custom_defaults
from recem.concept.training.finetuning import pixels_of
from recem.config.space import Values
from recem.errors import InputError
from recem.runtime.machine import usable_cpus

_IMAGES_FOR_COLOURS = 256


@dataclass(frozen=True)
class Inputs:
    key: str
    concepts: Concepts
    splits: dict[str, Split]
    paired: bool
    description: dict[str, Any]
    """What a stored model needs to know of its input: names, backbone and preprocessing."""
    backbone: Backbone | None = None
    """The backbone to fine-tune, or None if the splits hold features."""
    scaling: dict[str, np.ndarray] = field(default_factory=dict)
    """The features' ``mean`` and ``spread``, and the arrays of the training data's ``Extent``."""
    probes: heatmaps.Probes | None = None

    def for_search(self) -> "Inputs":
        """Return the inputs without the test splits, so that a search trial cannot see them."""
        splits = {name: split for name, split in self.splits.items() if not name.startswith("test")}
        return replace(self, splits=splits, probes=None)


def read_data(name: str, path: str | Path | None, chosen: Values) -> Dataset:
    """Load a data set under the ``data.*`` settings among those chosen. All of them are checked first."""
    return load_dataset(name, Path(path).expanduser() if path else None, parse(chosen, custom_defaults()).data)


def targets(split: Split, device: torch.device) -> Batch:
    concepts = torch.tensor(split.concepts, device=device)
    return Batch(concepts.nan_to_num(), (~concepts.isnan()).float(), torch.tensor(split.labels, device=device))


def inputs_key(settings: Settings) -> str:
    """Return a key that is the same for the trials of one study that can share their inputs."""
    unread = {"blocks", "lr"} if settings.backbone.finetune else {"blocks", "lr", "augment"}
    return digest(settings.backbone.model_dump(exclude=unread), settings.metrics.heatmaps)


def pixels_needed(
    splits: dict[str, Split], options: BackboneSettings, preprocessing: Preprocessing | None = None
) -> dict[str, Pixels]:
    """Return the sets of images that fine-tuning decodes, by a name for each.

    Their sizes do not depend on the backbone's ``preprocessing``, so planning can do without it.
    """
    needed = {name: pixels_of(split, options, preprocessing) for name, split in splits.items()}
    if options.augment:
        needed["train for augmentation"] = pixels_of(splits["train"], options, preprocessing, augmented=True)
    return needed


def prepare(dataset: Dataset, settings: Settings, extractor: Extractor = extract, download: bool = True) -> Inputs:
    """Extract and standardise a data set's features or, for fine-tuning, decode its images into the cache.

    Without ``download`` a pretrained backbone keeps random weights, which is enough to time it.
    """
    description: dict[str, Any] = {
        "concepts": list(dataset.concepts.names),
        "exclusive": list(dataset.concepts.exclusive),
        "soft": list(dataset.concepts.soft),
        "classes": list(dataset.classes),
        "feature_names": list(dataset.features),
        "backbone": None,
    }
    splits = dict(dataset.splits)
    backbone = None
    probes = None
    if splits["train"].has_images:
        backbone = load_backbone(settings.backbone, download)
        backbone = replace(backbone, preprocessing=replace(backbone.preprocessing, intensity=dataset.intensity))
        description["backbone"] = {"name": backbone.name, "weights": backbone.weights_digest()}
        description["architecture"] = backbone.architecture
        description["preprocessing"] = asdict(backbone.preprocessing)
        if settings.metrics.heatmaps:
            probes = heatmaps.occlude(splits["val"], settings.metrics.heatmaps, backbone.preprocessing)
    elif settings.backbone.finetune:
        raise InputError("backbone.finetune needs images, and this data set holds features.")
    else:
        rows = {name: np.asarray(split.inputs, np.float32) for name, split in splits.items()}
        encoding = FeatureEncoding.fit(rows["train"], dataset.features, dataset.categories)
        description["encoding"] = asdict(encoding)
        for name, split in splits.items():
            splits[name] = replace(split, inputs=encoding.encode(rows[name], dataset.categories))
    key = digest(dataset.fingerprint, description["backbone"], description.get("preprocessing"))
    inputs = Inputs(key, dataset.concepts, splits, dataset.paired, description, backbone, probes=probes)
    if backbone is None or not settings.backbone.finetune:
        return _with_frozen_features(inputs, extractor)
    files = RowFiles()
    seen = {}
    for name, pixels in pixels_needed(splits, settings.backbone, backbone.preprocessing).items():
        stored = pixels.cached(files, usable_cpus(), name)
        if name in ("train", "val"):
            seen[name] = _colours(pixels, stored)
    return replace(inputs, scaling=Extent.fit(seen["train"], seen["val"]).arrays("colours"))


def _spread_over(count: int) -> np.ndarray:
    """Return the rows of a split whose colours are measured."""
    return np.linspace(0, count - 1, min(count, _IMAGES_FOR_COLOURS)).astype(int)


def _colours(pixels: Pixels, stored: np.ndarray | None) -> np.ndarray:
    rows = _spread_over(len(pixels.pictures))
    contents = (pixels.decode([row])[0] if stored is None else stored[row] for row in rows)
    return colours(content[:-ASPECT_BYTES].reshape(pixels.side, pixels.side, 3) for content in contents)


def _with_frozen_features(inputs: Inputs, extractor: Extractor) -> Inputs:
    backbone = inputs.backbone
    probes = inputs.probes
    cache = OptionalCache.of("features")
    features = {
        name: cached_features(backbone, split, name, extractor, cache)
        if backbone
        else np.asarray(split.inputs, np.float32)
        for name, split in inputs.splits.items()
    }
    mean = features["train"].mean(0, dtype=np.float64)
    spread = features["train"].std(0, dtype=np.float64)
    # A feature that is constant in training would blow up wherever it does vary.
    spread = np.where(spread > 1e-6 * np.abs(mean) + 1e-30, spread, 1)
    scaling = {"mean": mean.astype(np.float32), "spread": spread.astype(np.float32)}
    splits = {
        name: Split(standardise(features[name], scaling), split.concepts, split.labels)
        for name, split in inputs.splits.items()
    }
    scaling |= Extent.fit(np.asarray(splits["train"].inputs), np.asarray(splits["val"].inputs)).arrays("features")
    if backbone and backbone.name != "pixels":
        samples = (inputs.splits[name].take(_spread_over(len(splits[name]))) for name in ("train", "val"))
        train, val = (cached_colours(backbone.preprocessing, sample, cache) for sample in samples)
        scaling |= Extent.fit(train, val).arrays("colours")
    if backbone and probes:
        probed = np.concatenate(list(extractor(backbone, probes.inputs)))
        probes = replace(probes, inputs=standardise(probed, scaling))
    return replace(inputs, splits=splits, backbone=None, scaling=scaling, probes=probes)


def standardise(features: np.ndarray, scaling: dict[str, np.ndarray]) -> np.ndarray:
    return (features - scaling["mean"]) / scaling["spread"] if "mean" in scaling else features
