"""Hugging Face's vision models, through the optional ``transformers`` package. No code of a repository is run."""

import inspect
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from recem.concept.data.backbones.weights import check_fit
from recem.concept.data.images.library_steps import runner
from recem.concept.data.images.preprocessing import Preprocessing
from recem.errors import InputError, first_line

_UNSAFE_IN_A_KEY = ("implementation", "auto_map", "quantization", "transformers_weights")
"""Parts of the configuration keys whose entries can name code or files to fetch."""
_PROBE_SIDE = 64


class _Pooled(nn.Module):
    """A model that gives an image one vector: its pooled output, else its class token, else the mean over positions."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        can_resample = "interpolate_pos_encoding" in inspect.signature(model.forward).parameters
        self._options = {"interpolate_pos_encoding": True} if can_resample else {}
        self._has_class_token = any("cls_token" in name for name, _ in model.named_parameters())
        for name, parameter in model.named_parameters():
            parameter.requires_grad_("mask_token" not in name)  # only pretraining reads it
        stacks = [(name, module) for name, module in self.named_modules() if isinstance(module, nn.ModuleList)]
        name, blocks = max(stacks, key=lambda stack: sum(p.numel() for p in stack[1].parameters()), default=("", ()))
        self.feature_info = [{"module": f"{name}.{index}"} for index in range(len(blocks))]
        """The ends of its blocks, in timm's form."""

    def forward(self, images: Tensor) -> Tensor:
        output = self.model(pixel_values=images, **self._options)
        if (pooled := output.get("pooler_output")) is not None:
            return pooled.flatten(1)
        hidden = output["last_hidden_state"]
        if hidden.dim() == 4:
            return hidden.mean((2, 3))
        return hidden[:, 0] if self._has_class_token else hidden.mean(1)


class TransformersModel:
    """The source of a Hugging Face model. Of one for images and text, such as CLIP, it takes the part for images."""

    def __init__(self, config: dict[str, Any], place: str = "", revision: str | None = None) -> None:
        if not find_spec("transformers"):
            raise InputError("Hugging Face's models need the transformers package: pip install transformers")
        from transformers import CONFIG_MAPPING, MODEL_MAPPING

        self._place = place
        self._revision = revision
        self._stored = _sanitised(config)
        kind = self._stored.get("model_type", "")
        self._class: Any = None
        # One with a backbone of its own, such as a detector, would fetch that by name.
        if kind in CONFIG_MAPPING and not any("backbone" in key or "timm" in key for key in (kind, *self._stored)):
            whole = CONFIG_MAPPING[kind].from_dict(dict(self._stored))
            self._config = getattr(whole, "vision_config", whole)
            self._class = MODEL_MAPPING.get(type(self._config), None)
        if getattr(self._class, "main_input_name", "") != "pixel_values":
            raise InputError(
                f"The backbone {place!r} is a {kind!r} model, which transformers has no image encoder for."
            )
        if hasattr(self._config, "mask_ratio"):  # a masked autoencoder would hide patches at random
            self._config.mask_ratio = 0.0

    @property
    def architecture(self) -> dict[str, Any]:
        return {"transformers": self._stored}

    def untrained(self, size: int) -> nn.Module:
        return _Pooled(self._class(self._config).float())

    def pretrained(self, size: int) -> nn.Module:
        return self._load(self._place, revision=self._revision)

    def from_file(self, size: int, weights: Mapping[str, Tensor]) -> nn.Module:
        return self._load(None, state_dict={name: tensor.clone() for name, tensor in weights.items()})

    def restored(self, size: int, weights: Mapping[str, Tensor]) -> nn.Module:
        """Load stored weights through the library too, since its releases rename tensors."""
        return self.from_file(size, {name.removeprefix("model."): tensor for name, tensor in weights.items()})

    def statistics(self, network: nn.Module) -> tuple[tuple[float, ...], tuple[float, ...]]:
        with self._processor() as processor:
            if not processor.do_normalize:
                return (0,) * 3, (1,) * 3
            return tuple(processor.image_mean), tuple(processor.image_std)

    def preprocessing(self, network: nn.Module, size: int) -> Preprocessing:
        with self._processor() as processor:
            config = _resized(_sanitised(json.loads(processor.to_json_string())), size)
            mean, std, bgr = _measured_colours(config)
        return Preprocessing(size, mean, std, "standard", {"transformers": config}, bgr)

    @contextmanager
    def _processor(self) -> Iterator[Any]:
        from transformers import AutoImageProcessor

        try:
            with _quiet():
                yield AutoImageProcessor.from_pretrained(self._place, revision=self._revision, trust_remote_code=False)
        except (OSError, ValueError, AttributeError, TypeError, LookupError) as error:
            raise InputError(
                f"The backbone {self._place!r} has no preprocessor_config.json that says how to prepare its images: "
                f"{first_line(error)}"
            ) from None

    def _load(self, place: str | None, **options: Any) -> nn.Module:
        with _quiet():
            model, report = self._class.from_pretrained(
                place,
                config=self._config,
                dtype=torch.float32,
                output_loading_info=True,
                ignore_mismatched_sizes=True,  # they are refused below, by name
                **options,
            )
        missing = {name for name in report["missing_keys"] if "mask_token" not in name}
        if untrained_pooler := {name for name in missing if name.startswith("pooler.")}:
            model.pooler = None  # a classifier's checkpoint has none, and the library would make up its weights
        unused = [name.removeprefix(f"{model.base_model_prefix}.") for name in report["unexpected_keys"]]
        check_fit(model.state_dict(), missing - untrained_pooler, unused, report["mismatched_keys"])
        return _Pooled(model)


def _output(config: dict[str, Any], colour: str) -> np.ndarray:
    """Return the (H, W, 3) input that an image processor makes of a square of one colour."""
    return runner(json.dumps({"transformers": config}))(Image.new("RGB", (_PROBE_SIDE, _PROBE_SIDE), colour))


def _resized(config: dict[str, Any], size: int) -> dict[str, Any]:
    """Return a processor's configuration for images of another size, of which it crops the same share."""
    factor = size / min(_output(config, "black").shape[:2])
    sizes = {key: config[key] for key in ("size", "crop_size", "pad_size") if isinstance(config.get(key), dict)}
    return config | {
        key: {name: round(side * factor) for name, side in sides.items() if side} for key, sides in sizes.items()
    }


def _measured_colours(config: dict[str, Any]) -> tuple[tuple[float, ...], tuple[float, ...], bool]:
    """Return the mean, the deviation and whether blue comes first, from what a processor does to plain colours.

    Its configuration does not tell: some processors ignore the mean in it, and others scale twice.
    """
    outputs = (_output(config, colour).astype(float) for colour in ("black", "white", "red"))
    black, white, red = (output[len(output) // 2, output.shape[1] // 2] for output in outputs)
    if not (white > black).all():
        raise ValueError("It scales each image by itself.")
    std = 1 / (white - black)
    mean, deviation = (tuple(float(f"{value:.6g}") + 0.0 for value in values) for values in (-black * std, std))
    return mean, deviation, bool((red - black).argmax() == 2)


def _sanitised(config: Any) -> Any:
    """Return the configuration without unsafe or private entries, and without the names of a classifier's classes."""
    if not isinstance(config, dict):
        return config
    unwanted = (*_UNSAFE_IN_A_KEY, "id2label", "label2id")
    return {
        key: _sanitised(value)
        for key, value in config.items()
        if not key.startswith("_") and not any(part in key for part in unwanted)
    }


@contextmanager
def _quiet() -> Iterator[None]:
    from transformers.utils import logging

    verbosity = logging.get_verbosity()
    shows_progress = logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if shows_progress:
            logging.enable_progress_bar()
