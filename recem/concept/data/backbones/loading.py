"""From the settings to a backbone with its weights, checked against the size of its images."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import torch
from torch import Tensor, nn

from recem.cache.hashing import digest
from recem.concept import settings
from recem.concept.data.backbones.sources import Architecture, Source, find_source, stored_source
from recem.concept.data.backbones.weights import Misfit, read_weights
from recem.concept.data.images.preprocessing import Preprocessing
from recem.errors import InputError, first_line

MOST_FEATURES = 50_000
_PAPER_DEVIATIONS = {"paper": 2.0, "paper_celeba": 0.5}


@dataclass(frozen=True)
class Backbone:
    """A backbone as data, which can travel to a worker or into an exported model."""

    name: str
    preprocessing: Preprocessing
    weights: dict[str, Tensor]
    architecture: Architecture | None = None

    def build(self) -> nn.Module:
        network = stored_source(self.name, self.architecture).restored(self.preprocessing.size, self.weights)
        return network.to(memory_format=torch.channels_last).eval()

    def weights_digest(self) -> str:
        return digest(self.name, *(tensor.numpy() for _, tensor in sorted(self.weights.items())))


def load_backbone(options: settings.Backbone, download: bool = True) -> Backbone:
    """Return the backbone that the settings name, with its downloaded, local or seeded weights."""
    name = _name(options)
    if name == "pixels" and 3 * options.image_size**2 > MOST_FEATURES:
        raise InputError(f"backbone.name=pixels gives over {MOST_FEATURES:,} features; lower backbone.image_size.")
    source = find_source(name)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        network = _network(source, options, download)
    return Backbone(name, _preprocessing(source, network, options), network.state_dict(), source.architecture)


def _preprocessing(source: Source, network: nn.Module, options: settings.Backbone) -> Preprocessing:
    size = options.image_size
    if options.transform in _PAPER_DEVIATIONS:
        return Preprocessing(size, (0.5,) * 3, (_PAPER_DEVIATIONS[options.transform],) * 3, options.transform)
    if options.preprocessing == "plain":
        return Preprocessing(size, *source.statistics(network), options.transform)
    return source.preprocessing(network, size)


def _name(options: settings.Backbone) -> str:
    return "cnn" if options.name == "pixels" and options.finetune else options.name


def _network(source: Source, options: settings.Backbone, download: bool) -> nn.Module:
    size = options.image_size
    untrained = partial(source.untrained, size)
    weights = read_weights(Path(options.weights)) if options.weights else None
    if weights is None and not download:
        return _probed(untrained, options)
    try:
        network = source.pretrained(size) if weights is None else source.from_file(size, weights)
    except Exception as error:  # the hub's clients share no base class
        _probed(untrained, options)  # the size may be the cause
        if isinstance(error, Misfit):
            raise InputError(f"{options.weights or 'Its checkpoint'} does not fit {options.name!r}: {error}.") from None
        advice = "" if options.weights else " Without a network, give a local file with --set backbone.weights=FILE."
        raise InputError(f"The backbone {options.name!r} could not be loaded: {first_line(error)}{advice}") from None
    return _probed(lambda: network, options)


@torch.no_grad()
def _probed(make: Callable[[], nn.Module], options: settings.Backbone) -> nn.Module:
    """Make the network, and return it once it has turned a blank image into features."""
    size = options.image_size
    try:
        network = make().eval()
        network(torch.zeros(1, 3, size, size))
    except Exception as error:  # models assert, divide by zero or fail in an operation
        raise InputError(
            f"The backbone {options.name!r} cannot take images of {size} pixels: {first_line(error)} "
            "Set backbone.image_size to a size that it was made for, most often 224."
        ) from None
    return network


def last_frozen_module(network: nn.Module, name: str, blocks: int) -> str | None:
    """Return the name of the module after which the last ``blocks`` blocks begin, or None if no part is frozen.

    A block is what timm takes features from: a stage of a convolutional network, or a layer of a transformer.
    """
    if not blocks:
        return None
    modules = dict(network.named_modules())
    ends = [block["module"] for block in getattr(network, "feature_info", ())]
    ends = [end for end in dict.fromkeys(ends) if end and end in modules]
    if blocks > len(ends):
        raise InputError(
            f"backbone.blocks={blocks} is more than the {len(ends)} blocks that {name} has. "
            "backbone.finetune=true with backbone.blocks=0 trains all of it."
        )
    return ends[-blocks - 1] if blocks < len(ends) else None


def check_blocks(options: settings.Backbone) -> None:
    """Refuse more blocks than the backbone has. No weights are downloaded."""
    _check_blocks(settings.Backbone(name=_name(options), image_size=options.image_size, blocks=options.blocks))


@cache
def _check_blocks(options: settings.Backbone) -> None:
    with torch.random.fork_rng(devices=[]):
        network = _probed(partial(find_source(options.name).untrained, options.image_size), options)
    last_frozen_module(network, options.name, options.blocks)
