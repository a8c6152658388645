"""timm's models, by their registered names or from a repository."""

import logging
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor, nn

from recem.concept.data.backbones.weights import fits_as_it_is, load_checked
from recem.concept.data.images.preprocessing import Preprocessing
from recem.errors import unknown

_NOT_ARCHITECTURE = ("pretrained", "checkpoint_path", "cache_dir")
"""The prefixes of the arguments with which timm would open a file or a URL."""
_TRANSFORM_KEYS = ("mean", "std", "interpolation", "crop_pct", "crop_mode")


@dataclass(frozen=True)
class TimmModel:
    name: str
    """The name under which timm has registered the architecture."""
    arguments: dict[str, Any] = field(default_factory=dict)
    takes_size: bool = False
    """Whether it is built for one size of image."""
    place: str = ""
    """Its repository or folder, as timm names them."""
    transform: dict[str, Any] = field(default_factory=dict)
    """What the repository says of its images, in place of the architecture's usual values."""

    def __post_init__(self) -> None:
        import timm

        if ":" in self.name or not timm.is_model(self.name):
            raise unknown("backbone", self.name, ["pixels", "cnn", *timm.list_pretrained()])

    @staticmethod
    def of_name(name: str) -> "TimmModel":
        import timm

        try:
            return TimmModel(name, takes_size=getattr(timm.get_pretrained_cfg(name), "fixed_input_size", False))
        except RuntimeError:  # the architecture has no such weights
            raise unknown("backbone", name, timm.list_pretrained()) from None

    @staticmethod
    def of_config(config: dict[str, Any], place: str) -> "TimmModel":
        details = config.get("pretrained_cfg", config)
        return TimmModel(
            name=config["architecture"],
            arguments=(config.get("model_args") or {}) | {"in_chans": 3},
            takes_size=bool(details.get("fixed_input_size")),
            place=place,
            transform={key: details[key] for key in _TRANSFORM_KEYS if key in details},
        )

    @property
    def architecture(self) -> dict[str, Any] | None:
        return {"timm": self.name, "arguments": self.arguments, "takes_size": self.takes_size} if self.place else None

    def untrained(self, size: int) -> nn.Module:
        return self._create(self.name, size, pretrained=False)

    def pretrained(self, size: int) -> nn.Module:
        logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
        return self._create(self.place or self.name, size, pretrained=True)

    def from_file(self, size: int, weights: Mapping[str, Tensor]) -> nn.Module:
        """Load weights through the family's filter, which renames its authors' tensors and resamples positions.

        The positions need that when the images have another size than those that the weights were trained on.
        """
        network = self.untrained(size)
        adapt = getattr(sys.modules[type(network).__module__], "checkpoint_filter_fn", None)
        if adapt and not fits_as_it_is(network, weights):
            with suppress(Exception):  # they are another family's, which the check then says
                weights = adapt(dict(weights), network)
        return load_checked(network, weights)

    def restored(self, size: int, weights: Mapping[str, Tensor]) -> nn.Module:
        return load_checked(self.untrained(size), weights)

    def statistics(self, network: nn.Module) -> tuple[tuple[float, ...], tuple[float, ...]]:
        given = getattr(network, "pretrained_cfg", {}) | self.transform
        return tuple(given["mean"]), tuple(given["std"])

    def preprocessing(self, network: nn.Module, size: int) -> Preprocessing:
        from timm.data import resolve_data_config

        config = resolve_data_config(pretrained_cfg=getattr(network, "pretrained_cfg", {}) | self.transform)
        steps = {key: config[key] for key in _TRANSFORM_KEYS} | {"input_size": size}
        return Preprocessing(size, *self.statistics(network), "standard", {"timm": steps})

    def _create(self, name: str, size: int, pretrained: bool) -> nn.Module:
        import timm

        arguments = {key: value for key, value in self.arguments.items() if not key.startswith(_NOT_ARCHITECTURE)}
        arguments |= {"num_classes": 0} | ({"img_size": size} if self.takes_size else {})
        return timm.create_model(name, pretrained=pretrained, **arguments)
