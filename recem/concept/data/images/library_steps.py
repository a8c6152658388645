"""How timm and transformers prepare a backbone's images, described in JSON and carried out by those libraries."""

import json
import threading
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
from PIL import Image

from recem.errors import InputError

Steps = dict[str, Any]
"""The arguments of timm's transform under ``timm``, or an image processor's configuration under ``transformers``."""
_IMPORTING = threading.Lock()  # images are decoded in threads, and the lazy imports of transformers are not safe there


def framed(image: Image.Image, steps: Steps, mean: Sequence[float], std: Sequence[float], bgr: bool) -> Image.Image:
    """Return the part of the image that the library shows the network, as it has resampled it."""
    with _IMPORTING:
        run = runner(json.dumps(steps))
    output = run(image)
    if "transformers" in steps:  # each processor scales in a way of its own, so that is undone and not switched off
        output = ((output * std + mean) * 255).round().clip(0, 255).astype(np.uint8)
        output = output[..., ::-1] if bgr else output
    return Image.fromarray(output)


@cache
def runner(description: str) -> Callable[[Image.Image], np.ndarray]:
    """Return the function that the steps describe. It gives an (H, W, 3) array: timm's bytes, or a network's input."""
    steps = json.loads(description)
    if "timm" in steps:
        from timm.data import create_transform

        transform = create_transform(**steps["timm"], normalize=False)
        return lambda image: transform(image).movedim(0, -1).numpy()

    import transformers

    name = steps["transformers"]["image_processor_type"]
    kind = getattr(transformers, name, None)
    if not (isinstance(kind, type) and issubclass(kind, transformers.BaseImageProcessor)) or "Timm" in name:
        raise InputError(f"The installed transformers has no image processor {name!r}.")
    processor = kind.from_dict(steps["transformers"])  # type: ignore[attr-defined]
    return lambda image: processor(image, return_tensors="pt")["pixel_values"][0].movedim(0, -1).numpy()
