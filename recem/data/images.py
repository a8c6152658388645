"""Opening images, and turning them into a backbone's input."""

from dataclasses import dataclass
from functools import cached_property
from io import BytesIO
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps

Picture = Path | bytes | np.ndarray | Image.Image
UNREADABLE = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)


def open_image(source: Picture) -> Image.Image:
    """The picture upright and in 8-bit RGB, with white behind what is transparent."""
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
    """From a picture to a (3, size, size) tensor."""

    size: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    transform: str

    def crop(self, source: Picture) -> np.ndarray:
        """(size, size, 3) uint8."""
        if isinstance(source, np.ndarray) and source.shape == (self.size, self.size, 3):
            return source
        return np.array(self._crop(open_image(source)))

    def normalise(self, pixels: np.ndarray) -> torch.Tensor:
        """(..., H, W, 3) uint8 to (..., 3, H, W) float, laid out channels last."""
        scaled = (torch.tensor(pixels) / 255 - torch.tensor(self.mean)) / torch.tensor(self.std)
        return scaled.movedim(-1, -3)

    @cached_property
    def _crop(self) -> torch.nn.Module:
        from torchvision.transforms import v2

        if self.transform == "paper":
            return v2.CenterCrop(self.size)
        resize = v2.Resize(self.size, v2.InterpolationMode.BICUBIC)
        return v2.Compose([resize, v2.CenterCrop(self.size)])
