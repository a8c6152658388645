"""Intervention curves of a trained model, reduced chunk by chunk as they are computed."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from recem.concept.evaluation.class_curves import ClassCurves, auc_states
from recem.concept.evaluation.held_out import HeldOut
from recem.concept.interventions.policies import POLICIES, Case
from recem.concept.interventions.realigners import Realigner
from recem.concept.interventions.rollout import rollout
from recem.concept.metrics.curves import concept_losses, mean_height, predicted_classes
from recem.concept.models.base import Batch
from recem.concept.settings import Intervention
from recem.concept.training.realigner_stage import samples_at_once

KEPT_EMBEDDINGS = 1024
_WORST = 10


class Curve(NamedTuple):
    """The values after each of 0 to T corrections: (N, T + 1) for single samples, and (T + 1,) for their mean."""

    right: np.ndarray
    loss: np.ndarray
    weighted_loss: np.ndarray
    worst_error: np.ndarray
    """Mean error of the ten concepts that the base model got most wrong (realignment Fig. 9)."""


class ReducedCurve:
    """What the built-in metrics need of the curves of N samples: N + T numbers of each kind, in place of N times T.

    Attributes:
        first_right: (N,), 1 where the class is right before any correction.
        accuracy_height: (N,), the mean height of each sample's curve of accuracy.
        loss_height: (N,), the same of its loss per labelled concept.
    """

    def __init__(self, samples: int, states: int, labelled_per_sample: float) -> None:
        self._labelled_per_sample = labelled_per_sample
        self._totals = [np.zeros(states) for _ in Curve._fields]
        self._weighted_per_concept = np.zeros(states)
        self.first_right = np.empty(samples)
        self.accuracy_height = np.empty(samples)
        self.loss_height = np.empty(samples)

    def add(self, rows: slice, chunk: Curve) -> None:
        self._totals = [_running_sum(total, part) for total, part in zip(self._totals, chunk, strict=True)]
        per_concept = chunk.weighted_loss / self._labelled_per_sample
        self._weighted_per_concept = _running_sum(self._weighted_per_concept, per_concept)
        self.first_right[rows] = chunk.right[:, 0]
        self.accuracy_height[rows] = mean_height(chunk.right)
        self.loss_height[rows] = mean_height(chunk.loss / self._labelled_per_sample)

    @property
    def mean(self) -> Curve:
        return Curve(*(total / len(self.first_right) for total in self._totals))

    @property
    def mean_weighted_concept_loss(self) -> np.ndarray:
        """The (T + 1,) mean weighted loss per labelled concept."""
        return self._weighted_per_concept / len(self.first_right)


def _running_sum(total: np.ndarray, chunk: np.ndarray) -> np.ndarray:
    """Add row after row, so that the last bits do not depend on the size of a chunk."""
    return np.vstack([total, chunk]).sum(0)


class TracedChunk(NamedTuple):
    curve: list[Tensor]
    """The parts of a ``Curve``."""
    predicted: Tensor
    """The (B, T + 1) predicted classes."""
    log_chances: Tensor
    """The (B, scored states, M) log-probabilities of the classes."""


def trace(
    case: Case, truth: Batch, weights: Tensor, options: Intervention, realigner: Realigner | None, scored: Tensor
) -> TracedChunk:
    """Correct a chunk of samples, and measure each state. ``scored`` are the states whose class scores are kept."""
    policy = POLICIES[options.policy]
    updated = options.updated and not (policy.random and policy.independent)  # one order serves as well as new draws
    _, values, corrected, _ = rollout(case, policy, realigner, updated)
    logits = case.predict(values, corrected)
    log_chances = logits[:, scored].float().log_softmax(-1)
    predicted = predicted_classes(logits, truth.labels)
    losses = concept_losses(values, truth.concepts, truth.known, weights, bool(case.model.shape.concepts.soft))
    curve = [predicted == truth.labels[:, None], *losses.unbind(-1), _worst_error(case.probabilities, values, truth)]
    return TracedChunk(curve, predicted, log_chances)


def _worst_error(probabilities: Tensor, values: Tensor, truth: Batch) -> Tensor:
    errors = (probabilities - truth.concepts).abs() * truth.known
    worst = errors.topk(min(_WORST, errors.shape[1])).indices[:, None]  # (B, 1, 10)
    gaps = values.gather(2, worst.expand(-1, values.shape[1], -1)) - truth.concepts[:, None].gather(2, worst)
    return (gaps.abs() * truth.known[:, None].gather(2, worst)).mean(-1)


@dataclass
class Traced:
    """What a split's pass through the model leaves. The curves are keyed by whether they are realigned."""

    reduced: dict[bool, ReducedCurve]
    by_class: dict[bool, ClassCurves]
    whole: dict[bool, Curve]
    """Every sample's curves, if they were asked for."""
    fully_corrected: np.ndarray
    """An (N,) mask, 1 where the class is right once every concept is rightly corrected."""
    probabilities: np.ndarray
    """The (N, K) probabilities of the concepts before any correction."""
    embeddings: Tensor
    """The (n, K, d) uncorrected embeddings of the first ``KEPT_EMBEDDINGS`` samples of the split's subsample."""


class Tracer:
    """Corrects a split's samples. Its random draws are made here, so every ``run`` gives the same curves.

    A run is the one pass of the split through the model, so it keeps what the other metrics need too.
    """

    def __init__(self, samples: HeldOut, realigner: Realigner | None, weights: Tensor) -> None:
        self._samples = samples
        self._weights = weights
        self._realigners = {False: None} if realigner is None else {False: None, True: realigner}
        self._options = samples.model.settings.intervention
        # Drawn first, so that neither the expert's mistakes nor a random order depend on the realigner.
        self._order_seed = int(torch.randint(2**31, ()))
        self._mistakes = None
        if self._options.error:
            self._mistakes = torch.rand(samples.concepts.shape, device=weights.device) < self._options.error

    @torch.no_grad()
    def run(self, keep_whole: bool) -> Traced:
        samples = self._samples
        groups, concepts = samples.membership.shape
        shape = (len(samples), groups + 1)
        reduced = {realigned: ReducedCurve(*shape, samples.labelled_per_sample) for realigned in self._realigners}
        whole = {}
        if keep_whole:
            whole = {realigned: Curve(*np.empty((len(Curve._fields), *shape))) for realigned in self._realigners}
        by_class = {realigned: self._class_curves(realigned) for realigned in self._realigners}
        fully_corrected = np.empty(len(samples))
        probabilities = np.empty(samples.concepts.shape, np.float32)
        subsample = samples.subsample(KEPT_EMBEDDINGS)
        embeddings = None

        for rows in samples.chunks(samples_at_once(concepts, max(groups + 1, samples.model.shape.classes))):
            case = samples.case(rows)
            probabilities[rows] = case.probabilities.cpu().numpy()
            uncorrected = samples.model.uncorrected(case.encoding)
            if embeddings is None:
                embeddings = uncorrected.new_empty(len(subsample), *uncorrected.shape[1:])
            inside = ((subsample >= rows.start) & (subsample < rows.stop)).nonzero()[:, 0]
            embeddings[inside] = uncorrected[subsample[inside] - rows.start]
            truth = case.answers
            if self._mistakes is not None:
                case.answers = truth._replace(concepts=(truth.concepts - self._mistakes[rows] * truth.known).abs())
            for realigned, realigner in self._realigners.items():
                torch.manual_seed(self._order_seed + rows.start)
                scored = torch.tensor(by_class[realigned].scored_states, device=self._weights.device)
                traced = trace(case, truth, self._weights, self._options, realigner, scored)
                chunk = Curve(*map(_on_host, traced.curve))
                reduced[realigned].add(rows, chunk)
                by_class[realigned].add(rows, traced.predicted.cpu().numpy(), traced.log_chances.cpu().numpy())
                if keep_whole:
                    for kept, part in zip(whole[realigned], chunk, strict=True):
                        kept[rows] = part
            values = torch.lerp(case.probabilities, truth.concepts, truth.known)
            predicted = predicted_classes(case.predict(values[:, None], truth.known[:, None]), truth.labels)
            fully_corrected[rows] = _on_host(predicted[:, 0] == truth.labels)
        assert embeddings is not None
        return Traced(reduced, by_class, whole, fully_corrected, probabilities, embeddings)

    def _class_curves(self, realigned: bool) -> ClassCurves:
        classes = self._samples.model.shape.classes
        states = len(self._samples.membership) + 1
        scored = auc_states(classes, states, at_start=not realigned, along_curve=realigned == max(self._realigners))
        return ClassCurves(self._samples.labels, classes, states, scored)


def _on_host(values: Tensor) -> np.ndarray:
    return values.double().contiguous().cpu().numpy()
