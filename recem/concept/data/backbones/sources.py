"""What a backbone's name stands for, and how to make that network again without a download."""

import json
import logging
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

from torch import Tensor, nn

from recem.concept.data.backbones.built_in import BuiltIn
from recem.concept.data.backbones.timm_models import TimmModel
from recem.concept.data.backbones.transformers_models import TransformersModel
from recem.concept.data.images.preprocessing import Preprocessing
from recem.errors import InputError, first_line

Architecture = dict[str, Any]
"""The description from which a network is built again, in plain JSON values."""
Statistics = tuple[tuple[float, ...], tuple[float, ...]]
"""The mean and the deviation of each colour."""


class Source(Protocol):
    """A maker of one backbone's network: built in, timm's or Hugging Face's."""

    @property
    def architecture(self) -> Architecture | None:
        """The description that ``stored_source`` needs, or None if the name says it all."""

    def untrained(self, size: int) -> nn.Module:
        """Return a network with random weights, from (B, 3, size, size) images to (B, F) features."""

    def pretrained(self, size: int) -> nn.Module: ...

    def from_file(self, size: int, weights: Mapping[str, Tensor]) -> nn.Module:
        """Return the network with a user's weights, under any names that the library knows, or raise ``Misfit``."""

    def restored(self, size: int, weights: Mapping[str, Tensor]) -> nn.Module:
        """Return the network with the ``state_dict`` of another from this source."""

    def statistics(self, network: nn.Module) -> Statistics: ...

    def preprocessing(self, network: nn.Module, size: int) -> Preprocessing:
        """Return the preprocessing that the network's own library gives it, for images of this size."""


def find_source(name: str) -> Source:
    """Return the source that a name stands for. A repository's or a folder's ``config.json`` tells its library."""
    if not re.search(r"[/\\:]", name):
        return stored_source(name, None)
    place = re.sub(r"^(hf[-_]hub|local-dir):", "", name)
    is_folder = not name.startswith(("hf-hub:", "hf_hub:")) and Path(place).expanduser().is_dir()
    if is_folder:
        place, revision = str(Path(place).expanduser()), ""
    else:
        place, _, revision = place.partition("@")
    config = _read_config(name, place, revision or None, is_folder)
    if "architecture" in config:
        return TimmModel.of_config(config, f"local-dir:{place}" if is_folder else f"hf-hub:{name.split(':')[-1]}")
    if "model_type" in config:
        return TransformersModel(config, place, revision or None)
    raise InputError(f"The config.json of the backbone {name!r} is neither timm's nor that of Hugging Face's models.")


def stored_source(name: str, architecture: Architecture | None) -> Source:
    """Return the source of a stored backbone. It fetches nothing, whatever a stored model says."""
    if architecture is None:
        return BuiltIn(name) if name in BuiltIn.NAMES else TimmModel.of_name(name)
    if "transformers" in architecture:
        return TransformersModel(architecture["transformers"])
    return TimmModel(architecture["timm"], architecture["arguments"], architecture["takes_size"])


def _read_config(name: str, place: str, revision: str | None, is_folder: bool) -> dict[str, Any]:
    from huggingface_hub import hf_hub_download

    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        file = f"{place}/config.json" if is_folder else hf_hub_download(place, "config.json", revision=revision)
        return dict(json.loads(Path(file).read_bytes()))
    except Exception as error:  # the hub's clients share no base class
        raise InputError(
            f"The backbone {name!r} could not be found: {first_line(error)} backbone.name takes a timm model, a "
            "repository on the Hugging Face Hub, or a folder that holds a copy of one."
        ) from None
