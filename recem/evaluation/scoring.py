"""Writes a trained model's metrics, intervention curves and per-sample outcomes into its trial's outcome."""

import numpy as np
import torch

from recem.evaluation.outputs import Evaluation
from recem.evaluation.registry import METRICS
from recem.interventions.realigners import Realigner
from recem.metrics import accuracy, curves, similarity
from recem.models.base import imbalance_weights
from recem.records import Outcome
from recem.training import heatmaps
from recem.training.base_stage import Base
from recem.training.inputs import targets
from recem.training.realigner_stage import Samples


@torch.no_grad()
def evaluate(base: Base, realigner: Realigner | None, final: bool, outcome: Outcome) -> None:
    """Score every split that the trial was given. A ``final`` trial also keeps the details."""
    inputs = base.inputs
    when = base.model.settings.metrics.representation
    with_costly = when == "always" or (when == "confirm" and final)
    weights = imbalance_weights(targets(inputs.splits["train"], base.context.dist.device))
    unshifted: dict[str, Evaluation] = {}
    for split in sorted(inputs.splits.keys() - {"train"}):  # a shifted split sorts after the one that it shifts
        origin = split.partition("_")[0]
        base.context.reseed("evaluation", origin)
        evaluation = Evaluation(split, Samples.of(base, split), realigner, weights, unshifted.get(origin))
        if split == origin and inputs.paired:
            unshifted[split] = evaluation
        outcome.metrics |= _scores(evaluation, with_costly)
        _add_curves(evaluation, outcome)
        if split == "val":
            outcome.facts |= _class_facts(evaluation)
        if final:
            _add_details(evaluation, list(inputs.concepts.names), outcome)
    if final and inputs.probes:
        logits = base.model.encode(base.encode(inputs.probes.inputs)).logits
        heatmaps.record(inputs.probes, logits.cpu().numpy(), inputs.concepts, outcome)


def _scores(evaluation: Evaluation, with_costly: bool) -> dict[str, float]:
    scores = {}
    for name, metric in METRICS.items():
        if not metric.covers(evaluation.split) or (metric.costly and not with_costly):
            continue
        value = metric.definition(evaluation)
        if value is None:
            continue
        try:
            scores[f"{evaluation.split}.{name}"] = float(value)
        except (TypeError, ValueError, RuntimeError):
            raise TypeError(f"the metric {name!r} must return one number or None; got {value!r:.80}") from None
    return scores


def _add_curves(evaluation: Evaluation, outcome: Outcome) -> None:
    for realigned, curve in evaluation.curves.items():
        steps = curve.right.shape[1]
        outcome.add(
            "curves",
            steps,
            split=evaluation.split,
            realigned=realigned,
            step=np.arange(steps),
            accuracy=curve.right.mean(0),
            loss=curve.loss.mean(0) / evaluation.labelled_per_sample,
            weighted_loss=curve.weighted_loss.mean(0) / evaluation.labelled_per_sample,
            worst_error=curve.worst_error.mean(0),
        )


def _add_details(evaluation: Evaluation, concept_names: list[str], outcome: Outcome) -> None:
    split = evaluation.split
    predicted = evaluation.concept_probabilities
    truth = evaluation.concepts
    outcome.add(
        "samples",
        len(truth),
        split=split,
        sample=np.arange(len(truth)),
        task_accuracy=evaluation.plain_correct[:, 0],
        concept_accuracy=accuracy.accuracy(predicted, truth, axis=1),
        corrected_accuracy=evaluation.fully_corrected,
        intervention_accuracy=curves.mean_height(evaluation.correct),
        intervention_loss=curves.mean_height(evaluation.concept_loss),
    )
    outcome.add(
        "concepts",
        len(concept_names),
        split=split,
        concept=concept_names,
        accuracy=accuracy.accuracy(predicted, truth),
        auc=accuracy.auc(predicted, truth),
        f1=accuracy.f1(predicted, truth),
    )
    if cosines := evaluation.cosines:
        shares = [similarity.histogram(values) for values in cosines.values()]
        outcome.add("similarities", len(cosines), split=split, across=list(cosines), shares=shares)


def _class_facts(evaluation: Evaluation) -> dict[str, int | float]:
    """What shows a model that only guesses: how many classes it ever names, and what the commonest would score."""
    predicted = np.unique(evaluation.class_probabilities.argmax(1))
    counts = np.bincount(evaluation.labels)
    return {"classes_predicted": len(predicted), "majority_share": float(counts.max() / counts.sum())}
