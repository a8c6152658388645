"""What a trained model does on one split: all that a metric is computed from."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from recem.concept.data.concepts import rounded
from recem.concept.evaluation.class_curves import ClassCurves
from recem.concept.evaluation.curves import KEPT_EMBEDDINGS, Curve, ReducedCurve, Traced, Tracer
from recem.concept.evaluation.diagnosis import Diagnosis
from recem.concept.evaluation.held_out import HeldOut
from recem.concept.interventions.realigners import Realigner
from recem.concept.metrics import accuracy, similarity

_COMPARED = 1000
_RANKED_AT_ONCE = 2**15
"""The most probabilities that are ranked together. AUC needs about 60 bytes for each."""


class Evaluation:
    """What a metric sees of N samples, with K concepts and curves of T corrections. recem makes it.

    Each array is made when it is first read. The built-in metrics read none of the (N, T + 1) ones, whose memory grows
    with samples times corrections.

    Attributes:
        split: The split's name.
        settings: Every setting, as in ``settings.intervention.target``.
        labels: (N,) true classes.
        concepts: (N, K) true concepts or their scores, NaN where unlabelled.
        concept_probabilities: (N, K), before any correction.
        class_probabilities: (N, classes), before any correction or realignment.
        correct: (N, T + 1), 1 where the class is right after 0 to T corrections, with the realigner if there is one.
        concept_loss: (N, T + 1), the mean cross-entropy of the concepts, likewise.
        weighted_concept_loss: The same, with the concepts' imbalance weights.
        plain_correct: The same as ``correct``, without the realigner.
        plain_concept_loss: The same as ``concept_loss``, without the realigner.

    Example:
        >>> def accuracy_after_one(evaluation):
        ...     return evaluation.correct[:, 1].mean()
    """

    def __init__(
        self,
        split: str,
        samples: HeldOut,
        realigner: Realigner | None,
        weights: Tensor,
        unshifted: "Evaluation | None",
        thresholds: np.ndarray | None,
        floor: Diagnosis | None,
    ) -> None:
        self._thresholds = thresholds
        self.floor = floor
        self._samples = samples
        self._unshifted = unshifted
        self._realigned = realigner is not None
        self._tracer = Tracer(samples, realigner, weights)
        self._traced: Traced | None = None
        self.split = split
        self.settings = samples.model.settings
        self.labelled_per_sample = samples.labelled_per_sample

    # These three are copies, so that a metric which writes into one changes neither the data nor a built-in score.
    @cached_property
    def labels(self) -> np.ndarray:
        return self._samples.labels.copy()

    @cached_property
    def concepts(self) -> np.ndarray:
        return self._samples.concepts.copy()

    @cached_property
    def concept_probabilities(self) -> np.ndarray:
        return self.trace().probabilities.copy()

    @property
    def correct(self) -> np.ndarray:
        return self.curves[self._realigned].right

    @property
    def plain_correct(self) -> np.ndarray:
        return self.curves[False].right

    @cached_property
    def concept_loss(self) -> np.ndarray:
        return self.curves[self._realigned].loss / self.labelled_per_sample

    @cached_property
    def plain_concept_loss(self) -> np.ndarray:
        return self.curves[False].loss / self.labelled_per_sample

    @cached_property
    def weighted_concept_loss(self) -> np.ndarray:
        return self.curves[self._realigned].weighted_loss / self.labelled_per_sample

    @property
    def curves(self) -> dict[bool, Curve]:
        """Every sample's curves, by whether they are realigned."""
        return self.trace(keep_whole=True).whole

    @property
    def reduced(self) -> ReducedCurve:
        """The reduced curves, with the realigner if there is one."""
        return self.trace().reduced[self._realigned]

    @property
    def plain_reduced(self) -> ReducedCurve:
        return self.trace().reduced[False]

    @property
    def by_class(self) -> ClassCurves:
        """The curves of the class scores, with the realigner if there is one."""
        return self.trace().by_class[self._realigned]

    @property
    def plain_by_class(self) -> ClassCurves:
        return self.trace().by_class[False]

    @cached_property
    def diagnosis(self) -> Diagnosis | None:
        """The scores of the class probabilities, unless the classes are too many for the task AUC as well."""
        by_class = self.plain_by_class
        if not len(by_class.scored_states):
            return None
        return Diagnosis(self._samples.labels, by_class.log_chances[0], self._samples.positive, self._thresholds)

    def trace(self, keep_whole: bool = False) -> Traced:
        """Return the split's pass through the model. It runs once, and again if the whole curves are wanted later."""
        if self._traced is None or (keep_whole and not self._traced.whole):
            self._traced = self._tracer.run(keep_whole)
        return self._traced

    @cached_property
    def concept_scores(self) -> dict[str, np.ndarray]:
        """The (K,) ``accuracy``, ``auc`` and ``f1`` of the concepts."""
        return {
            "accuracy": self._by_concept(accuracy.accuracy),
            "auc": self._by_concept(accuracy.auc),
            "f1": self._by_concept(accuracy.f1),
        }

    def _by_concept(self, formula: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> np.ndarray:
        predicted = self.trace().probabilities
        truth = self._samples.concepts
        width = max(_RANKED_AT_ONCE // len(truth), 1)
        blocks = [slice(start, start + width) for start in range(0, truth.shape[1], width)]
        return np.concatenate([formula(predicted[:, block], rounded(truth[:, block])) for block in blocks])

    @property
    def concept_accuracy_by_sample(self) -> np.ndarray:
        """The (N,) shares of each sample's labelled concepts that are predicted rightly."""
        predicted = self.trace().probabilities
        truth = self._samples.concepts
        return self._samples.by_chunk(lambda rows: accuracy.accuracy(predicted[rows], rounded(truth[rows]), axis=1))

    @cached_property
    def class_probabilities(self) -> np.ndarray:
        """The (N, classes) probabilities before any correction or realignment."""
        return self._samples.by_chunk(self._class_probabilities)

    @torch.no_grad()
    def _class_probabilities(self, rows: slice) -> np.ndarray:
        case = self._samples.case(rows)
        values = case.probabilities[:, None]
        return case.predict(values, torch.zeros_like(values))[:, 0].float().softmax(-1).cpu().numpy()

    def embeddings(self, most: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the (n, K, d) embeddings and (n, K) rounded labels of a subsample that is the same in every trial."""
        return self._embed(most).cpu().numpy().copy(), self._labels_of(most)

    @cached_property
    def cosines(self) -> dict[str, Tensor]:
        """The cosines of a concept's embeddings in two samples and, for a shifted split, on two backgrounds."""
        embeddings = self._embed(_COMPARED)
        if embeddings.shape[-1] == 1:  # a scalar has no direction
            return {}
        concepts = torch.tensor(self._labels_of(_COMPARED), device=embeddings.device).nan_to_num()
        cosines = {"sample": similarity.across_samples(embeddings, concepts)}
        if self._unshifted is not None:
            cosines["background"] = similarity.across_backgrounds(self._unshifted._embed(_COMPARED), embeddings)
        return cosines

    def _labels_of(self, most: int) -> np.ndarray:
        return rounded(self._samples.concepts[self._samples.subsample(most).numpy()])

    @torch.no_grad()
    def _embed(self, most: int) -> Tensor:
        samples = self._samples
        if min(most, len(samples)) <= KEPT_EMBEDDINGS:
            return self.trace().embeddings[:most]
        return samples.model.uncorrected(samples.model.encode(samples.features[samples.subsample(most)]))
