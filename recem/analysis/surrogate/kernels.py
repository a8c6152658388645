"""Covariances over one factor's levels.

Each is centred, so that its functions average to zero over the factor, and scaled to variance 1. Sums and
products of such kernels are then the terms of a Sobol decomposition (Durrande et al., 2013).
"""

from functools import cache

import numpy as np

# (smoothness, length scale on a range of 1, prior weight). The first is the plain, smooth one.
_SHAPES = (
    (2.5, 0.6, 2.0),
    (2.5, 2.0, 2.0),
    (np.inf, 0.5, 1.5),
    (np.inf, 0.25, 1.0),
    (np.inf, 0.14, 0.5),
    (2.5, 0.3, 1.0),
    (2.5, 0.15, 0.5),
    (1.5, 1.0, 1.0),
    (1.5, 0.35, 1.0),
    (1.5, 0.1, 0.25),
    (0.5, 0.7, 0.5),
)
_ROUNDING = 1e-9


@cache
def shapes(count: int, ordered: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return kernels (S, L + 1, L + 1), their square roots and their prior weights.

    The inactive level has no variance.
    """
    positions = (np.arange(count) + 0.5) / count
    gaps = np.abs(positions[:, None] - positions)
    several = ordered and count > 2
    raw = [_matern(gaps / length, smoothness) for smoothness, length, _ in _SHAPES] if several else [np.eye(count)]
    centring = np.eye(count + 1, count) - np.r_[np.full(count, 1 / count), 0][:, None]
    kernels = centring @ np.array(raw) @ centring.T
    kernels /= np.trace(kernels, axis1=1, axis2=2)[:, None, None] / count
    sizes, directions = np.linalg.eigh(kernels)
    weights = np.array([shape[2] for shape in _SHAPES[: len(raw)]])
    # The symmetric root, because eigenvectors' signs, and so the draws, would differ between processors.
    roots = (directions * np.sqrt(sizes * (sizes > _ROUNDING))[:, None]) @ directions.transpose(0, 2, 1)
    return kernels, roots, weights / weights.sum()


def _matern(distance: np.ndarray, smoothness: float) -> np.ndarray:
    if smoothness == np.inf:
        return np.exp(-(distance**2) / 2)
    scaled = np.sqrt(2 * smoothness) * distance
    return np.exp(-scaled) * (1 + (smoothness > 1) * scaled + (smoothness > 2) * scaled**2 / 3)
