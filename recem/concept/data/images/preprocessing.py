"""Opening images, and turning them into a backbone's input."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from io import BytesIO
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageOps

UNREADABLE = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)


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


Picture = Path | bytes | np.ndarray | Image.Image | Composite
Pictures = Sequence[Picture] | np.ndarray


def self_contained(source: Picture) -> Picture:
    """Return the picture with its files' bytes in place of their paths, so that another machine can open it."""
    if isinstance(source, Composite):
        return replace(source, centre=self_contained(source.centre), background=self_contained(source.background))
    return source.read_bytes() if isinstance(source, Path) else source


def open_image(source: Picture) -> Image.Image:
    """Return the picture upright and in 8-bit RGB, with white behind what is transparent."""
    if isinstance(source, Composite):
        return source.draw()
    if isinstance(source, np.ndarray):
        return _rgb(Image.fromarray(source))
    if isinstance(source, Image.Image):
        return _rgb(ImageOps.exif_transpose(source))
    with Image.open(BytesIO(source) if isinstance(source, bytes) else source) as image:
        return _rgb(ImageOps.exif_transpose(image))


def _rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # convert() would clip 16 bits at 255
        image = Image.fromarray((np.asarray(image) / 257).round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


@dataclass(frozen=True)
class Preprocessing:
    """The steps from a picture to a (3, size, size) tensor."""

    size: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    transform: str

    def crop(self, source: Picture) -> np.ndarray:
        """Return the picture's central square as a (size, size, 3) uint8 array."""
        if isinstance(source, np.ndarray) and source.shape == (self.size, self.size, 3):
            return source
        return np.array(self._crop(open_image(source)))

    def normalise(self, pixels: np.ndarray) -> torch.Tensor:
        """Turn (..., H, W, 3) uint8 pixels into (..., 3, H, W) floats, laid out channels last."""
        scaled = (torch.tensor(pixels) / 255 - torch.tensor(self.mean)) / torch.tensor(self.std)
        return scaled.movedim(-1, -3)

    @cached_property
    def _crop(self) -> torch.nn.Module:
        from torchvision.transforms import v2

        if self.transform == "paper":
            return v2.CenterCrop(self.size)
        resize = v2.Resize(self.size, v2.InterpolationMode.BICUBIC)
        return v2.Compose([resize, v2.CenterCrop(self.size)])
