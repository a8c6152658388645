"""Networks that turn an image into features: timm's, a small CNN, or the pixels themselves."""

import logging
import pickle
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from recem.config import settings
from recem.data.images import Preprocessing
from recem.errors import InputError, unknown
from recem.hashing import digest

MOST_FEATURES = 50_000
_SMALL_CNN_BLOCKS = ["2", "5", "8"]
_PAPER_DEVIATIONS = {"paper": 2.0, "paper_celeba": 0.5}


@dataclass(frozen=True)
class Backbone:
    """A backbone as data, which can travel to a worker or into an exported model."""

    name: str
    preprocessing: Preprocessing
    weights: dict[str, Tensor]

    def build(self) -> nn.Module:
        network = _network(self.name, self.preprocessing.size)
        network.load_state_dict(self.weights)
        return network.to(memory_format=torch.channels_last).eval()

    def weights_digest(self) -> str:
        return digest(self.name, *(tensor.numpy() for _, tensor in sorted(self.weights.items())))


def load_backbone(options: settings.Backbone, download: bool = True) -> Backbone:
    """The backbone that the settings name, with its downloaded, local or seeded weights."""
    name = "cnn" if options.name == "pixels" and options.finetune else options.name
    if name == "pixels" and 3 * options.image_size**2 > MOST_FEATURES:
        raise InputError(f"backbone.name=pixels gives over {MOST_FEATURES:,} features; lower backbone.image_size.")
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        network = _network(name, options.image_size, pretrained=download and not options.weights)
    if options.weights:
        _load_file(network, name, Path(options.weights))
    statistics = getattr(network, "pretrained_cfg", {"mean": (0.5,) * 3, "std": (0.5,) * 3})
    if options.transform in _PAPER_DEVIATIONS:
        statistics = {"mean": (0.5,) * 3, "std": (_PAPER_DEVIATIONS[options.transform],) * 3}
    mean = tuple(statistics["mean"])
    std = tuple(statistics["std"])
    return Backbone(name, Preprocessing(options.image_size, mean, std, options.transform), network.state_dict())


def last_frozen_module(network: nn.Module, name: str, blocks: int) -> str | None:
    """The name of the module after which the last ``blocks`` blocks begin. None if they are the whole network.

    A block is what timm takes features from: a stage of a convolutional network, or a layer of a transformer.
    """
    if not blocks:
        return None
    ends = _SMALL_CNN_BLOCKS if name == "cnn" else [block["module"] for block in getattr(network, "feature_info", ())]
    modules = dict(network.named_modules())
    ends = [end for end in dict.fromkeys(ends) if end and end in modules]
    if blocks > len(ends):
        raise InputError(
            f"backbone.blocks={blocks} is more than the {len(ends)} blocks that {name} has. "
            "backbone.finetune=true with backbone.blocks=0 trains all of it."
        )
    return ends[-blocks - 1] if blocks < len(ends) else None


@cache
def check_blocks(name: str, size: int, blocks: int) -> None:
    """Refuse more blocks than the backbone has. Nothing is downloaded."""
    name = "cnn" if name == "pixels" else name
    with torch.random.fork_rng(devices=[]):
        last_frozen_module(_network(name, size), name, blocks)


def _network(name: str, size: int, pretrained: bool = False) -> nn.Module:
    if name == "pixels":
        return nn.Flatten()
    if name == "cnn":
        return _small_cnn()
    import timm

    # Only registered names: a hub or folder prefix would let a stored model choose what is fetched.
    if ":" in name or not timm.is_model(name):
        raise unknown("backbone", name, ["pixels", "cnn", *timm.list_pretrained()])
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        fixed = getattr(timm.get_pretrained_cfg(name), "fixed_input_size", False)
        sized = {"img_size": size} if fixed else {}
        return timm.create_model(name, pretrained=pretrained, num_classes=0, **sized)  # type: ignore[arg-type]
    except Exception as error:  # the hub's clients share no base class
        raise InputError(
            f"The backbone {name!r} could not be loaded: {str(error).strip().splitlines()[0]} "
            "Without a network, give a local file with --set backbone.weights=FILE."
        ) from None


def _small_cnn() -> nn.Module:
    layers: list[nn.Module] = []
    for before, after, stride in ((3, 16, 1), (16, 32, 2), (32, 32, 2)):
        layers += [nn.Conv2d(before, after, 3, stride, 1, bias=False), nn.BatchNorm2d(after), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(4), nn.Flatten())


def _load_file(network: nn.Module, name: str, file: Path) -> None:
    from timm.models import load_state_dict

    if not file.is_file():
        raise InputError(f"backbone.weights: {file} does not exist.")
    try:
        weights = load_state_dict(str(file), weights_only=True)
        missing = network.load_state_dict(weights, strict=False).missing_keys
    except (RuntimeError, pickle.UnpicklingError, SafetensorError, EOFError, TypeError, AttributeError) as error:
        reason = str(error).strip().splitlines()[0] if str(error) else type(error).__name__
        raise InputError(f"{file} does not hold plain weights for {name!r}: {reason}") from None
    if missing:
        raise InputError(f"{file} does not fit {name!r}: it lacks {len(missing)} tensors, such as {missing[0]}.")
