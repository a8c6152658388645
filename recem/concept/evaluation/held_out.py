"""A split that is to be scored, handed out a chunk at a time."""

from collections.abc import Callable, Iterator

import numpy as np
import torch

from recem.concept.data.dataset import Split
from recem.concept.interventions.policies import Case
from recem.concept.training.base_stage import CHUNK, Base
from recem.concept.training.inputs import targets


class HeldOut:
    """A split of N samples with K concepts. Only their features are on the device all at once.

    ``positive`` is the class that is to be found, if there are two.
    """

    def __init__(self, base: Base, split: str, positive: int | None) -> None:
        self.positive = positive
        self.model = base.model
        self.features = base.features(split)
        self.concepts = base.inputs.splits[split].concepts
        self.labels = base.inputs.splits[split].labels
        membership = base.inputs.concepts.membership(base.model.settings.intervention.unit)
        self.membership = torch.tensor(membership, device=self.features.device)
        counts = self.by_chunk(lambda rows: (~np.isnan(self.concepts[rows])).sum(1, dtype=np.float32))
        self.labelled_per_sample = float(counts.mean()) or np.nan

    def __len__(self) -> int:
        return len(self.labels)

    def chunks(self, size: int = CHUNK) -> Iterator[slice]:
        return (slice(start, start + size) for start in range(0, len(self), size))

    def subsample(self, most: int) -> torch.Tensor:
        """Return the rows of a subsample that is the same in every trial. A smaller one is the start of a larger."""
        return torch.randperm(len(self), generator=torch.Generator().manual_seed(0))[:most]

    def by_chunk(self, compute: Callable[[slice], np.ndarray]) -> np.ndarray:
        """Join the rows that ``compute`` gives for each chunk into one array.

        It is filled as they come. A list of small results would pin the large freed blocks between them, and the
        heap would grow by a chunk's working memory each time.
        """
        joined = np.empty(0)
        for rows in self.chunks():
            part = compute(rows)
            if rows.start == 0:
                joined = np.empty((len(self), *part.shape[1:]), part.dtype)
            joined[rows] = part
        return joined

    def case(self, rows: slice) -> Case:
        truth = targets(Split([], self.concepts[rows], self.labels[rows]), self.features.device)
        encoding = self.model.encode(self.features[rows])
        return Case(encoding.probabilities, truth, self.membership, self.model, lambda: encoding)
