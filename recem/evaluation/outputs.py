"""What a trained model does on one split: all that a metric is computed from."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from recem.evaluation.curves import curves_of
from recem.interventions.realigners import Realigner
from recem.metrics import similarity
from recem.training.base_stage import CHUNK
from recem.training.realigner_stage import Samples

_COMPARED = 1000


class Evaluation:
    """What a metric sees of N samples, with K concepts and curves of T corrections. recem makes it.

    Attributes:
        split: The split's name.
        settings: Every setting, as in ``settings.intervention.target``.
        labels: (N,) true classes.
        concepts: (N, K) true concepts, NaN where unlabelled.
        concept_probabilities: (N, K), before any correction.
        correct: (N, T + 1), 1 where the class is right after 0 to T corrections, with the realigner if there is one.
        concept_loss: (N, T + 1), the mean cross-entropy of the concepts, likewise.
        plain_correct: The same as ``correct``, without the realigner.
        plain_concept_loss: The same as ``concept_loss``, without the realigner.

    Example:
        >>> def accuracy_after_one(evaluation):
        ...     return evaluation.correct[:, 1].mean()
    """

    def __init__(
        self, split: str, samples: Samples, realigner: Realigner | None, weights: Tensor, unshifted: "Evaluation | None"
    ) -> None:
        self._samples = samples
        self._unshifted = unshifted
        self.split = split
        self.settings = samples.model.settings
        self.curves, self.fully_corrected = curves_of(samples, realigner, weights)

        known = samples.truth.known.cpu().numpy()
        self.labels: np.ndarray = samples.truth.labels.cpu().numpy()
        self.concepts: np.ndarray = np.where(known > 0, samples.truth.concepts.cpu().numpy(), np.nan)
        self.concept_probabilities: np.ndarray = samples.probabilities.cpu().numpy()
        self.labelled_per_sample = float(known.sum(1).mean()) or np.nan

        plain = self.curves[False]
        final = self.curves[realigner is not None]
        self.correct = final.right
        self.plain_correct = plain.right
        self.concept_loss = final.loss / self.labelled_per_sample
        self.plain_concept_loss = plain.loss / self.labelled_per_sample
        self.weighted_concept_loss = final.weighted_loss / self.labelled_per_sample

    @cached_property
    def class_probabilities(self) -> np.ndarray:
        """(N, classes), before any correction or realignment."""
        parts = []
        for start in range(0, len(self.labels), CHUNK):
            case = self._samples.case(slice(start, start + CHUNK))
            values = case.probabilities[:, None]
            parts.append(case.predict(values, torch.zeros_like(values))[:, 0].float().softmax(-1))
        return torch.cat(parts).cpu().numpy()

    def embeddings(self, most: int) -> tuple[np.ndarray, np.ndarray]:
        """The (n, K, d) embeddings of a subsample that is the same in every trial, and its (n, K) true concepts."""
        rows = self._subsample(most)
        return self._embed(rows).cpu().numpy(), self.concepts[rows.numpy()]

    @cached_property
    def cosines(self) -> dict[str, Tensor]:
        """Of a concept's embeddings in two samples and, for a shifted split, on two backgrounds."""
        embeddings = self._compared
        if embeddings.shape[-1] == 1:  # a scalar has no direction
            return {}
        concepts = self._samples.truth.concepts[self._subsample(_COMPARED)]
        found = {"sample": similarity.across_samples(embeddings, concepts)}
        if self._unshifted is not None:
            found["background"] = similarity.across_backgrounds(self._unshifted._compared, embeddings)
        return found

    @cached_property
    def _compared(self) -> Tensor:
        return self._embed(self._subsample(_COMPARED))

    def _subsample(self, most: int) -> Tensor:
        return torch.randperm(len(self.labels), generator=torch.Generator().manual_seed(0))[:most]

    def _embed(self, rows: Tensor) -> Tensor:
        model = self._samples.model
        return model.uncorrected(model.encode(self._samples.features[rows]))
