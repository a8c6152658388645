"""How far the training data reaches. A model is most certain on what lies far outside it, and least to be trusted."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

_LEAST_MARGIN = 0.5
_ALLOWANCE = 1.5
_ROWS_AT_ONCE = 4096


class Extent(NamedTuple):
    """The range of each of F features in training, and how far beyond it a sample of the same kind may lie."""

    least: np.ndarray
    most: np.ndarray
    mean: np.ndarray
    spread: np.ndarray
    margin: np.ndarray
    """How far one feature may leave its range, as a share of that range."""
    radius: np.ndarray
    """The most that the features may lie from their means together, in standard deviations."""

    @staticmethod
    def fit(train: np.ndarray, val: np.ndarray) -> "Extent":
        """Measure (N, F) rows. Those of validation show how far new samples stray, which is more with many features."""
        least, most = train.min(0), train.max(0)
        spread = np.where(most > least, train.std(0), np.inf)
        extent = Extent(least, most, train.mean(0), spread, np.zeros(()), np.zeros(()))
        blocks = [
            rows[start : start + _ROWS_AT_ONCE] for rows in (train, val) for start in range(0, len(rows), _ROWS_AT_ONCE)
        ]
        distances = np.concatenate([extent._distance(block) for block in blocks])
        radius = max(_ALLOWANCE * np.quantile(distances, 0.99), 1.01 * distances[: len(train)].max())
        margin = max(
            _ALLOWANCE * np.quantile(extent._excess(val[:_ROWS_AT_ONCE]).max(1), 0.95, method="lower"), _LEAST_MARGIN
        )
        return extent._replace(margin=np.array(margin), radius=np.array(radius))

    @staticmethod
    def among(arrays: Mapping[str, np.ndarray], of: str) -> "Extent | None":
        """Return the extent of the ``features`` or the ``colours`` from a model's arrays, if it has that."""
        names = [f"{of}_{name}" for name in Extent._fields]
        return Extent(*(arrays[name] for name in names)) if names[0] in arrays else None

    def arrays(self, of: str) -> dict[str, np.ndarray]:
        return {f"{of}_{name}": array.astype(np.float32) for name, array in self._asdict().items()}

    def outside(self, rows: np.ndarray) -> np.ndarray:
        """Return an (N, F) mask of the features that lie far outside. Where only a whole row does, its farthest."""
        is_outside = self._excess(rows) > self.margin
        far = np.flatnonzero((self._distance(rows) > self.radius) & ~is_outside.any(1))
        is_outside[far, np.abs((rows[far] - self.mean) / self.spread).argmax(1)] = True
        return is_outside

    def _excess(self, rows: np.ndarray) -> np.ndarray:
        span = np.where(self.most > self.least, self.most - self.least, 1)
        return np.maximum(self.least - rows, rows - self.most) / span

    def _distance(self, rows: np.ndarray) -> np.ndarray:
        return np.linalg.norm((rows.astype(float) - self.mean) / self.spread, axis=1)


def colours(crops: Iterable[np.ndarray]) -> np.ndarray:
    """Return the mean and the deviation of each colour in each (H, W, 3) image.

    They show what a backbone's features hide, such as an image that is too dark. And those of a fine-tuned backbone
    are not known before it is trained.
    """
    return np.array([[*crop.mean((0, 1)), *crop.std((0, 1))] for crop in crops], np.float32)
