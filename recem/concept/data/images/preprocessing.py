"""Opening images, and turning them into a backbone's input."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageOps

from recem.concept.data.images.intensity import Intensity, deep_values, eight_bits, format_range, open_upright
from recem.concept.data.images.library_steps import Steps, framed

UNREADABLE = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)
CODE = tuple(f"concept/data/images/{name}.py" for name in ("preprocessing", "intensity", "library_steps"))
"""The files on which a prepared image depends, for the keys of caches."""


@dataclass(frozen=True, eq=False)
class Composite:
    """A picture's central disc on another background. It is put together only when it is opened."""

    centre: "Picture"
    background: "Picture"
    radius: float
    """The disc's radius, as a share of the shorter side."""

    def draw(self) -> Image.Image:
        centre = open_image(self.centre)
        disc = Image.new("1", centre.size)
        middle = ((centre.width - 1) / 2, (centre.height - 1) / 2)
        radius = self.radius * min(centre.size)
        ImageDraw.Draw(disc).circle(middle, radius, fill=1)
        return Image.composite(centre, open_image(self.background).resize(centre.size), disc)


@dataclass(frozen=True, eq=False)
class Cropped:
    """The (size, size, 3) bytes that ``Preprocessing.crop`` gave, which must not be cropped a second time."""

    pixels: np.ndarray


Picture = Path | bytes | np.ndarray | Image.Image | Composite | Cropped
Pictures = Sequence[Picture] | np.ndarray


def self_contained(source: Picture) -> Picture:
    """Return the picture with its files' bytes in place of their paths, so that another machine can open it."""
    if isinstance(source, Composite):
        return replace(source, centre=self_contained(source.centre), background=self_contained(source.background))
    return source.read_bytes() if isinstance(source, Path) else source


def open_image(source: Picture, intensity: Intensity | None = None) -> Image.Image:
    """Return the picture upright and in 8-bit RGB, with white behind what is transparent.

    Values of more than 8 bits are scaled by ``intensity``, or else by the range of their format.
    """
    image, values = decoded(source)
    if values is not None:
        own_range = format_range(values.dtype.kind == "f")
        if intensity not in (None, own_range) or image.mode.startswith("I"):  # convert() would clip 16 bits at 255
            image = Image.fromarray(eight_bits(values, intensity or own_range))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def decoded(source: Picture) -> tuple[Image.Image, np.ndarray | None]:
    """Return the picture upright, and its values if they have more than 8 bits."""
    if isinstance(source, Path | bytes):
        return open_upright(source)
    if isinstance(source, Composite):
        return source.draw(), None
    if isinstance(source, Image.Image):
        image = ImageOps.exif_transpose(source)
        return image, deep_values(image)
    pixels = source.pixels if isinstance(source, Cropped) else source
    if pixels.dtype == np.uint8:
        return Image.fromarray(pixels), None
    return Image.fromarray(eight_bits(pixels, format_range(pixels.dtype.kind == "f"))), pixels


@dataclass(frozen=True)
class Preprocessing:
    """The steps from a picture to a (3, size, size) tensor."""

    size: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    transform: str
    steps: Steps | None = None
    """How the backbone's library resizes and crops. Without them, the network sees the whole central square."""
    bgr: bool = False
    """Whether the network takes blue first. ``mean`` and ``std`` are in its order."""
    intensity: Intensity | None = None

    @staticmethod
    def from_json(fields: dict[str, Any]) -> "Preprocessing":
        tuples: dict[str, Any] = {name: tuple(value) for name, value in fields.items() if isinstance(value, list)}
        return Preprocessing(**fields | tuples)

    def crop(self, source: Picture) -> np.ndarray:
        """Return what the network sees of the picture, as (size, size, 3) bytes in RGB."""
        if isinstance(source, Cropped):
            return source.pixels
        ready = ((self.size, self.size, 3), np.uint8)
        if isinstance(source, np.ndarray) and (source.shape, source.dtype) == ready and not self.steps:
            return source
        image = open_image(source, self.intensity)
        if self.steps:
            image = framed(image, self.steps, self.mean, self.std, self.bgr)
        return np.array(self._central_square(image))  # some processors leave an image of another shape

    def normalise(self, pixels: np.ndarray) -> torch.Tensor:
        """Turn (..., H, W, 3) uint8 pixels into (..., 3, H, W) floats, laid out channels last."""
        colours = torch.tensor(pixels).flip(-1) if self.bgr else torch.tensor(pixels)
        scaled = (colours / 255 - torch.tensor(self.mean)) / torch.tensor(self.std)
        return scaled.movedim(-1, -3)

    @cached_property
    def _central_square(self) -> torch.nn.Module:
        from torchvision.transforms import v2

        if self.transform == "paper":
            return v2.CenterCrop(self.size)
        resize = v2.Resize(self.size, v2.InterpolationMode.BICUBIC)
        return v2.Compose([resize, v2.CenterCrop(self.size)])
