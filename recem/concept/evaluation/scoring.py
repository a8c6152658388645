"""Writes a trained model's metrics, intervention curves and per-sample outcomes into its trial's outcome."""

import numpy as np
import torch

from recem.concept.data.dataset import Split
from recem.concept.evaluation.floor import Floor, fit_floor
from recem.concept.evaluation.held_out import HeldOut
from recem.concept.evaluation.outputs import Evaluation
from recem.concept.evaluation.registry import METRICS, metric_names
from recem.concept.interventions.realigners import Realigner
from recem.concept.metrics import classes, similarity
from recem.concept.metrics.declarations import CLASS_SCORES, DIAGNOSTIC_SCORES, FLOOR_SCORES
from recem.concept.metrics.probabilities import positive_class
from recem.concept.models.base import imbalance_weights
from recem.concept.training import heatmaps
from recem.concept.training.base_stage import Base
from recem.concept.training.inputs import targets
from recem.records import Outcome


@torch.no_grad()
def evaluate(base: Base, realigner: Realigner | None, final: bool, outcome: Outcome) -> None:
    """Score every split that the trial was given. A ``final`` trial also keeps the details."""
    inputs = base.inputs
    when = base.model.settings.metrics.representation
    with_costly = when == "always" or (when == "confirm" and final)
    weights = imbalance_weights(targets(inputs.splits["train"], base.context.dist.device))
    class_names = inputs.description["classes"]
    # Training and validation together are the same samples in every fold.
    positive = positive_class(class_names, np.concatenate([inputs.splits[name].labels for name in ("train", "val")]))
    regression = fit_floor(inputs, base.model.settings, base.context) if final else None
    floor = Floor(inputs, positive, **regression.parts["floor"]) if regression else None
    unshifted: dict[str, Evaluation] = {}
    thresholds = None
    scores = {}
    # Validation goes first, since it chooses the thresholds. A shifted split sorts after the one that it shifts.
    for split in ["val", *sorted(inputs.splits.keys() - {"train", "val"})]:
        origin = split.partition("_")[0]
        base.context.reseed("evaluation", origin)
        of_floor = floor.on(split) if floor and split == origin else None
        evaluation = Evaluation(
            split, HeldOut(base, split, positive), realigner, weights, unshifted.get(origin), thresholds, of_floor
        )
        if split == origin and inputs.paired:
            unshifted[split] = evaluation
        scores[split] = _scores(evaluation, with_costly)
        _add_curves(evaluation, outcome)
        if split == "val":
            outcome.facts |= _class_facts(evaluation, inputs.splits[split].labels)
            thresholds = evaluation.diagnosis.thresholds if evaluation.diagnosis else None
        if final:
            _add_details(evaluation, list(inputs.concepts.names), outcome)
            _add_classes(evaluation, inputs.splits[split].labels, class_names, outcome)
            _add_calibration(evaluation, class_names, outcome)
        del evaluation  # or two splits would be in memory while the next is encoded
    for split in sorted(scores):
        outcome.metrics |= scores[split]
    if final and inputs.probes:
        unlabelled = np.zeros(len(inputs.probes.inputs))
        logits = base.model.encode(base.encode(Split(inputs.probes.inputs, unlabelled, unlabelled))).logits
        heatmaps.record(inputs.probes, logits.cpu().numpy(), inputs.concepts, outcome)


def _scores(evaluation: Evaluation, with_costly: bool) -> dict[str, float]:
    scores = {}
    # The user's come first: if one reads every sample's curve, the same rollouts then serve the built-in ones too.
    for name, metric in (METRICS.own | METRICS.built_in).items():
        if not metric.covers(evaluation.split) or (metric.costly and not with_costly):
            continue
        value = metric.definition(evaluation)
        if value is None:
            continue
        try:
            scores[f"{evaluation.split}.{name}"] = float(value)
        except (TypeError, ValueError, RuntimeError):
            raise TypeError(f"the metric {name!r} must return one number or None; got {value!r:.80}") from None
    return {name: scores[name] for name in metric_names(evaluation.split) if name in scores}


def _add_curves(evaluation: Evaluation, outcome: Outcome) -> None:
    for realigned, reduced in evaluation.trace().reduced.items():
        curve = reduced.mean
        steps = len(curve.right)
        outcome.add(
            "curves",
            steps,
            split=evaluation.split,
            realigned=realigned,
            step=np.arange(steps),
            accuracy=curve.right,
            loss=curve.loss / evaluation.labelled_per_sample,
            weighted_loss=curve.weighted_loss / evaluation.labelled_per_sample,
            worst_error=curve.worst_error,
            **{name: getattr(evaluation.trace().by_class[realigned], name).values for name in CLASS_SCORES},
        )


def _add_details(evaluation: Evaluation, concept_names: list[str], outcome: Outcome) -> None:
    split = evaluation.split
    fully_corrected = evaluation.trace().fully_corrected
    diagnosis, floor = evaluation.diagnosis, evaluation.floor
    outcome.add(
        "samples",
        len(fully_corrected),
        split=split,
        sample=np.arange(len(fully_corrected)),
        task_accuracy=evaluation.plain_reduced.first_right,
        concept_accuracy=evaluation.concept_accuracy_by_sample,
        corrected_accuracy=fully_corrected,
        intervention_accuracy=evaluation.reduced.accuracy_height,
        intervention_loss=evaluation.reduced.loss_height,
        **{name: getattr(evaluation.plain_by_class, name).first.per_sample for name in CLASS_SCORES},
        **{f"intervention_{name}": getattr(evaluation.by_class, name).height_per_sample for name in CLASS_SCORES},
        plain_intervention_balanced_accuracy=evaluation.plain_by_class.balanced_accuracy.height_per_sample,
        **({name: diagnosis.per_sample(name) for name in DIAGNOSTIC_SCORES} if diagnosis else {}),
        **({f"floor_{name}": floor.per_sample(name) for name in FLOOR_SCORES} if floor else {}),
    )
    outcome.add("concepts", len(concept_names), split=split, concept=concept_names, **evaluation.concept_scores)
    if cosines := evaluation.cosines:
        shares = [similarity.histogram(values) for values in cosines.values()]
        outcome.add("similarities", len(cosines), split=split, across=list(cosines), shares=shares)


def _add_classes(evaluation: Evaluation, labels: np.ndarray, names: list[str], outcome: Outcome) -> None:
    """Add each class's scores, and the confusions, before any correction."""
    curves = evaluation.plain_by_class
    predicted = curves.predicted[0].astype(np.int64)
    at_thresholds = {}
    if diagnosis := evaluation.diagnosis:
        at_thresholds = {
            "threshold": diagnosis.thresholds,
            "sensitivity": diagnosis.sensitivity.per_class,
            "specificity": diagnosis.specificity.per_class,
        }
    outcome.add(
        "classes",
        len(names),
        split=evaluation.split,
        label=names,
        samples=np.bincount(labels, minlength=len(names)),
        recall=curves.balanced_accuracy.first.per_class,
        precision=classes.precision(labels, predicted, len(names)),
        f1=curves.macro_f1.first.per_class,
        auc=curves.task_auc.first.per_class,
        **at_thresholds,
    )
    true_classes, predicted_classes, counts = classes.confusions(labels, predicted)
    outcome.add(
        "confusions",
        len(counts),
        split=evaluation.split,
        samples=counts,
        label=[names[index] for index in true_classes],
        predicted=[names[index] for index in predicted_classes],
    )


def _add_calibration(evaluation: Evaluation, names: list[str], outcome: Outcome) -> None:
    for of_floor, diagnosis in ((False, evaluation.diagnosis), (True, evaluation.floor)):
        if diagnosis:
            curve = diagnosis.calibration
            label = None if diagnosis.positive is None else names[diagnosis.positive]
            outcome.add(
                "calibration", len(curve.bin), split=evaluation.split, of_floor=of_floor, label=label, **curve._asdict()
            )


def _class_facts(evaluation: Evaluation, labels: np.ndarray) -> dict[str, int | float]:
    """Return what exposes a guessing model: how many classes it ever names, and what the commonest would score."""
    predicted = np.unique(evaluation.plain_by_class.predicted[0])
    counts = np.bincount(labels)
    return {"classes_predicted": len(predicted), "majority_share": float(counts.max() / counts.sum())}
