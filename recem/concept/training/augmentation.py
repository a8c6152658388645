"""Random crops, flips and colour changes of a whole batch, on its device and without waiting for it.

They are drawn as torchvision's ``RandomResizedCrop``, ``RandomHorizontalFlip`` and ``ColorJitter`` draw them. Each
sample's random numbers are given, so it is augmented the same way on whichever worker it lands.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

_TRIES = 10
_WIDEST = 4 / 3
DRAWS = 2 * _TRIES + 5
"""The number of uniform random values that each sample needs."""


def augment(images: Tensor, aspects: Tensor, draws: Tensor, size: int, transform: str) -> Tensor:
    """Turn (B, 3, S, S) images between 0 and 1 into random (B, 3, size, size) crops.

    ``aspects`` are the widths over heights that the pictures had.
    """
    least_area = 0.08 if transform == "paper" else 0.7
    width, height, fitted = _crop_sides(aspects, draws[:, :_TRIES], draws[:, _TRIES : 2 * _TRIES], least_area)
    across, down, flip, brightness, saturation = (2 * draws[:, 2 * _TRIES :] - 1).unbind(1)
    zero = torch.zeros_like(width)
    rows = [width.copysign(flip), zero, fitted * across * (1 - width), zero, height, fitted * down * (1 - height)]
    grid = F.affine_grid(torch.stack(rows, 1).view(-1, 2, 3), [len(images), 3, size, size], align_corners=False)
    crops = F.grid_sample(images, grid, padding_mode="border", align_corners=False)
    if transform == "paper":
        return _jitter(crops, 1 + brightness * 32 / 255, 1 + saturation / 2)
    return crops


def _crop_sides(aspects: Tensor, areas: Tensor, ratios: Tensor, least_area: float) -> tuple[Tensor, Tensor, Tensor]:
    """Return the first crop that fits, as shares of the picture's sides, and whether any did.

    Where none did, it is the largest crop.
    """
    area = least_area + (1 - least_area) * areas
    stretch = torch.exp((2 * ratios - 1) * math.log(_WIDEST)) / aspects[:, None]
    widths = (area * stretch).sqrt()
    heights = (area / stretch).sqrt()
    fits = (widths <= 1) & (heights <= 1)
    first = fits.float().argmax(1, keepdim=True)
    fitted = fits.any(1)
    largest = aspects.clamp(1 / _WIDEST, _WIDEST) / aspects
    width = torch.where(fitted, widths.gather(1, first)[:, 0], largest.clamp(max=1))
    height = torch.where(fitted, heights.gather(1, first)[:, 0], largest.reciprocal().clamp(max=1))
    return width, height, fitted


def _jitter(images: Tensor, brightness: Tensor, saturation: Tensor) -> Tensor:
    brighter = (images * brightness.view(-1, 1, 1, 1)).clamp(max=1)
    red, green, blue = brighter.split(1, dim=1)
    grey = 0.2989 * red + 0.587 * green + 0.114 * blue
    return torch.lerp(grey, brighter, saturation.view(-1, 1, 1, 1)).clamp(0, 1)
