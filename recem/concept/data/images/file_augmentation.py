"""Augmentation by torchvision itself, from the picture at its full size. Every epoch decodes every image again."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from recem.concept.data.images.features import Pictures
from recem.concept.data.images.preprocessing import Preprocessing, open_image


class AugmentedFiles(torch.utils.data.Dataset[Tensor]):
    """Normalised batches. A sample is augmented the same way on whichever worker it lands."""

    def __init__(self, pictures: Pictures, preprocessing: Preprocessing, batches: Sequence[Tensor], seed: int) -> None:
        from torchvision.transforms import v2

        self._pictures = pictures
        self._preprocessing = preprocessing
        self._batches = batches
        self._seed = seed
        steps = [v2.RandomResizedCrop(preprocessing.size, scale=(0.7, 1.0))]
        if preprocessing.transform == "paper":
            steps = [
                v2.ColorJitter(brightness=32 / 255, saturation=(0.5, 1.5)),
                v2.RandomResizedCrop(preprocessing.size),
            ]
        self._transform = v2.Compose([*steps, v2.RandomHorizontalFlip()])

    def __len__(self) -> int:
        return len(self._batches)

    def __getitem__(self, index: int) -> Tensor:
        crops = []
        for row in self._batches[index].tolist():
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(self._seed + row)
                crops.append(np.array(self._transform(open_image(self._pictures[row]))))
        return self._preprocessing.normalise(np.stack(crops))

    def stream(self, device: torch.device, threads: int) -> Iterator[Tensor]:
        """On a GPU the spare cores decode ahead. A generator of its own keeps the loader off the trial's."""
        workers = threads - 1 if device.type == "cuda" else 0
        loader = DataLoader(self, None, num_workers=workers, pin_memory=workers > 0, generator=torch.Generator())
        return (images.to(device, non_blocking=True) for images in loader)
