"""A split's images for fine-tuning: decoded once, to rows of bytes that all have one length."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import astuple, dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np
from PIL import Image
from tqdm import tqdm

from recem.cache.hashing import code_digest, digest
from recem.concept.data.images.preprocessing import CODE, Picture, Pictures, Preprocessing, open_image
from recem.concept.data.images.row_files import RowFiles

T = TypeVar("T")
R = TypeVar("R")
ASPECT_BYTES = 4
_CODE = (*CODE, "concept/data/images/pixels.py")
_ROWS_AT_ONCE = 32


@dataclass(frozen=True)
class Pixels:
    """Pictures as rows of bytes: a square RGB image, and then its source's width over its height as a float32.

    The image is the crop that evaluation sees. If ``whole``, it is the whole picture squeezed into a larger square,
    from which augmentation takes its crops.
    """

    pictures: Pictures
    digests: Sequence[str]
    size: int
    transform: str
    whole: bool = False
    preprocessing: Preprocessing | None = None
    """The backbone's own, of this size and transform. Without it, the crop is the central square."""

    @cached_property
    def key(self) -> str:
        steps = (self.size, self.transform, self._cropping.intensity) if self.whole else astuple(self._cropping)
        return digest(code_digest(*_CODE), list(self.digests), steps, self.whole)

    @property
    def side(self) -> int:
        """The side of the stored square.

        A whole picture gets enough for the standard transform's smallest crop to have ``size`` pixels a side. The
        papers' crops go far smaller.
        """
        return math.ceil(self.size * (1.5 if self.transform == "paper" else 1.2)) if self.whole else self.size

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.pictures), 3 * self.side**2 + ASPECT_BYTES

    def decode(self, rows: Sequence[int] | np.ndarray) -> np.ndarray:
        decoded = np.empty((len(rows), self.shape[1]), np.uint8)
        for target, row in zip(decoded, rows, strict=True):
            square, aspect = self._square(self.pictures[row])
            target[:-ASPECT_BYTES] = square.ravel()
            target[-ASPECT_BYTES:] = np.array([aspect], np.float32).view(np.uint8)
        return decoded

    def cached(self, files: RowFiles, threads: int, name: str = "") -> np.ndarray | None:
        """Return every row, or None if they cannot be cached. With a ``name``, decoding shows its progress."""

        def chunks() -> Iterator[bytes]:
            rows = range(len(self.pictures))
            parts = (rows[start : start + _ROWS_AT_ONCE] for start in rows[::_ROWS_AT_ONCE])
            bar = tqdm(total=len(rows), desc=f"Decoding {name}", unit="image", delay=1, mininterval=1, disable=not name)
            with bar, ThreadPoolExecutor(threads) as pool:
                for decoded in map_ahead(pool, self.decode, parts, 2 * threads):
                    bar.update(len(decoded))
                    yield decoded.tobytes()

        return files.open(self.key, self.shape, chunks) if self.digests else None

    @cached_property
    def _cropping(self) -> Preprocessing:
        return self.preprocessing or Preprocessing(self.size, mean=(), std=(), transform=self.transform)

    def _square(self, picture: Picture) -> tuple[np.ndarray, float]:
        if not self.whole:
            return self._cropping.crop(picture), 1.0
        image = open_image(picture, self._cropping.intensity)
        return np.asarray(image.resize((self.side, self.side), Image.Resampling.BICUBIC)), image.width / image.height


def map_ahead(pool: Executor, work: Callable[[T], R], items: Iterable[T], ahead: int) -> Iterator[R]:
    """Yield results in order, working at most ``ahead`` items ahead. ``pool.map`` would hold every result."""
    pending: deque[Future[R]] = deque()
    for item in items:
        pending.append(pool.submit(work, item))
        if len(pending) > ahead:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()
