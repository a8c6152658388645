"""Concept heat maps by occlusion, which works for any backbone, frozen or not (RECEM Fig. 6)."""

from dataclasses import dataclass
from itertools import pairwise, product

import numpy as np
from PIL import Image

from recem.concept.data.concepts import Concepts
from recem.concept.data.dataset import Split
from recem.concept.data.images.preprocessing import Cropped, Preprocessing
from recem.records import Outcome

_THUMBNAIL = 64
_CONCEPTS_SHOWN = 3


@dataclass(frozen=True)
class Probes:
    inputs: list[Cropped] | np.ndarray
    """Each image whole, then with each cell of a grid painted over in its mean colour; or their features."""
    concepts: np.ndarray
    thumbnails: np.ndarray


def occlude(split: Split, count: int, preprocessing: Preprocessing) -> Probes:
    rows = np.linspace(0, len(split) - 1, min(count, len(split))).astype(int)
    crops = [preprocessing.crop(picture) for picture in split.take(rows).inputs]
    cells_per_side = 4 if preprocessing.size < 64 else 7
    edges = np.linspace(0, preprocessing.size, cells_per_side + 1).astype(int)
    pictures = []
    for crop in crops:
        pictures.append(crop)
        for (top, bottom), (left, right) in product(pairwise(edges), repeat=2):
            pictures.append(crop.copy())
            pictures[-1][top:bottom, left:right] = crop.mean((0, 1))
    side = min(preprocessing.size, _THUMBNAIL)
    thumbnails = np.stack([np.asarray(Image.fromarray(crop).resize((side, side))) for crop in crops])
    return Probes(list(map(Cropped, pictures)), split.concepts[rows], thumbnails)


def record(probes: Probes, logits: np.ndarray, concepts: Concepts, outcome: Outcome) -> None:
    """Record, for a few concepts that each image has, how far the concept's logit falls when a cell is hidden."""
    by_image = logits.reshape(len(probes.concepts), -1, len(concepts))
    for sample, (image_logits, truth) in enumerate(zip(by_image, probes.concepts, strict=True)):
        present = np.flatnonzero(truth > 0.5)
        shown = present[:: max(1, len(present) // _CONCEPTS_SHOWN)][:_CONCEPTS_SHOWN]
        outcome.add(
            "heatmaps",
            len(shown),
            sample=sample,
            concept=[concepts.names[k] for k in shown],
            drops=[(image_logits[0, k] - image_logits[1:, k]).tolist() for k in shown],
            thumbnail=[probes.thumbnails[sample].tobytes()] * len(shown),
        )
