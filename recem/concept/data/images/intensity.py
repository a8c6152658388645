"""Images of more than 8 bits: their values, and the one range of a data set that is shown from black to white."""

import math
from collections.abc import Iterable
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from recem.errors import InputError

Intensity = tuple[float, float]
"""The values that become black and white."""

_ALL_16_BITS = (0.0, 65535.0)
_BYTE = (0.0, 255.0)
_USUAL_FOR_FLOATS = ((0.0, 1.0), _BYTE)
_LEAST_FILL = {False: 1 / 4, True: 1 / 8}
"""For whole numbers and for floats, the share of a usual range that the values must span for it to be kept."""
_STRAY_SHARE = 1 / 2000
_LEAST_BULK = 1 / 8


class Levels(NamedTuple):
    """The extent of the values in some images."""

    is_float: bool
    least: float
    low: float
    """The least value of the bulk, which is all but the few darkest and brightest pixels of each image."""
    high: float
    most: float


def open_upright(source: Path | bytes) -> tuple[Image.Image, np.ndarray | None]:
    """Return a file's image as Pillow decodes it, and its values if they have more than 8 bits."""
    with _opened(source) as image:
        has_deep_colour = _raw_mode(image).startswith(("RGB;16", "RGBA;16", "RGBX;16"))
        upright = ImageOps.exif_transpose(image)
    if not has_deep_colour:
        return upright, deep_values(upright)
    return upright, np.asarray(upright)[..., :3].astype(np.uint16) << 8 | _low_bytes(source)[..., :3]


def deep_values(image: Image.Image) -> np.ndarray | None:
    return np.asarray(image) if image.mode.startswith(("I", "F")) else None


def _opened(source: Path | bytes) -> Image.Image:
    return Image.open(BytesIO(source) if isinstance(source, bytes) else source)


def _raw_mode(image: Image.Image) -> str:
    arguments = next((tile.args for tile in getattr(image, "tile", ())), "")
    return str(arguments[0] if isinstance(arguments, tuple) and arguments else arguments)


def _low_bytes(source: Path | bytes) -> np.ndarray:
    """Return the low bytes of 16-bit colours. Pillow keeps only the high ones, so it is told the other byte order."""
    with _opened(source) as image:
        mode = _raw_mode(image)
        swapped = mode[:-1] + ("L" if mode.endswith("B") else "B")
        image.tile = [  # type: ignore[attr-defined]
            tile._replace(args=(swapped, *tile.args[1:]) if isinstance(tile.args, tuple) else swapped)
            for tile in image.tile  # type: ignore[attr-defined]
        ]
        return np.asarray(ImageOps.exif_transpose(image))


def levels_of(values: np.ndarray) -> Levels:
    finite = values[np.isfinite(values)]
    if not finite.size:
        raise ValueError("The image has no finite value.")
    strays = int(finite.size * _STRAY_SHARE)
    ranks = [0, strays, finite.size - 1 - strays, finite.size - 1]
    return Levels(values.dtype.kind == "f", *map(float, np.partition(finite, ranks)[ranks]))


def merged(levels: Iterable[Levels]) -> list[Levels]:
    """Return the extent of all the images of whole numbers, and that of all the images of floats, if there are any."""
    by_kind: dict[bool, Levels] = {}
    for one in levels:
        rest = by_kind.get(one.is_float, one)
        by_kind[one.is_float] = _spanning(one, rest)
    return sorted(by_kind.values())


def _spanning(first: Levels, second: Levels) -> Levels:
    least, low = min(first.least, second.least), min(first.low, second.low)
    return Levels(first.is_float, least, low, max(first.high, second.high), max(first.most, second.most))


def format_range(is_float: bool) -> Intensity:
    """Return the range of an image that is read by itself: a byte's for floats, as in Pillow, or else 16 bits."""
    return _BYTE if is_float else _ALL_16_BITS


def rescaling(levels: list[Levels], intensity: Intensity | None) -> Intensity | None:
    """Return the range, or None if the images' formats imply it."""
    return None if all(intensity == format_range(kind.is_float) for kind in levels) else intensity


def chosen_range(levels: list[Levels], setting: str) -> Intensity | None:
    """Return the range in ``data.intensity``, or else the images' own. It is None if none has more than 8 bits."""
    if not setting:
        return common_range(levels)
    with suppress(ValueError):
        black, white = map(float, setting.split(".."))
        if -math.inf < black < white < math.inf:
            return (black, white) if levels else None
    raise InputError(f"data.intensity takes BLACK..WHITE, the lower number first, as in -160..240; got {setting!r}.")


def common_range(levels: Iterable[Levels]) -> Intensity | None:
    """Return the range that keeps the contrast of all the images, or None if none has more than 8 bits."""
    kinds = merged(levels)
    if len(kinds) < 2:
        return _range_of(kinds[0]) if kinds else None
    whole, floats = map(_range_of, kinds)
    black, white = _range_of(_spanning(*kinds))
    if min(whole[1] - whole[0], floats[1] - floats[0]) < _LEAST_FILL[False] * (white - black):
        raise InputError(
            f"Some images hold whole numbers from {kinds[0].least:g} to {kinds[0].most:g}, and others floats from "
            f"{kinds[1].least:g} to {kinds[1].most:g}, so no one scale suits them all. Save them in the same units."
        )
    return black, white


def _range_of(levels: Levels) -> Intensity:
    is_float, least, low, high, most = levels
    if 0 < high - low < _LEAST_BULK * (most - least):  # a hot pixel or a marker would take all the contrast
        least, most = max(least, 2 * low - high), min(most, 2 * high - low)
    for black, white in _USUAL_FOR_FLOATS if is_float else (_ALL_16_BITS,):
        fill = (most - least) / white
        if black <= least and most <= white and (fill == 0 or fill >= _LEAST_FILL[is_float]):
            return black, white
    return least, most if most > least else least + 1


def eight_bits(values: np.ndarray, intensity: Intensity) -> np.ndarray:
    """Return the values as bytes. What lies outside the range is black or white, and NaN is black."""
    black, white = intensity
    scaled = (values.astype(np.float64) - black) / ((white - black) / 255)
    return np.nan_to_num(scaled).round().clip(0, 255).astype(np.uint8)
