"""A trained model's metrics, intervention curves and per-sample outcomes."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from recem.interventions.policies import POLICIES, Case
from recem.interventions.realigners import Realigner
from recem.interventions.rollout import rollout
from recem.metrics import accuracy, curves, representation, similarity
from recem.models.base import Batch, imbalance_weights
from recem.records import Outcome
from recem.settings import Intervention
from recem.training import heatmaps
from recem.training.base_stage import CHUNK, Base
from recem.training.inputs import targets
from recem.training.realigner_stage import Samples

_WORST = 10
_COMPARED = 1000


class Curve(NamedTuple):
    """Per sample, after each of 0 to T corrections: (N, T + 1)."""

    right: np.ndarray
    loss: np.ndarray
    weighted_loss: np.ndarray
    worst_error: np.ndarray
    """Mean error of the ten concepts that the base model got most wrong (realignment Fig. 9)."""


@torch.no_grad()
def evaluate(base: Base, realigner: Realigner | None, final: bool, outcome: Outcome) -> None:
    """Score every split that the trial was given. A ``final`` trial also keeps the details."""
    when = base.model.settings.metrics.representation
    weights = imbalance_weights(targets(base.inputs.splits["train"], base.context.team.device))
    plain: dict[str, Tensor] = {}
    for split in sorted(base.inputs.splits.keys() - {"train"}):
        base.context.reseed("evaluation", split.partition("_")[0])
        samples = Samples.of(base, split)
        scores = _predictions(split, samples, realigner, weights, final, outcome)
        if split == "val":
            outcome.facts |= _class_facts(samples)
        scores |= _similarities(split, samples, plain if base.inputs.paired else {}, final, outcome)
        if "_" not in split and (when == "always" or (when == "confirm" and final)):
            scores |= _representation(samples, base.inputs.splits[split].concepts)
        outcome.metrics |= {f"{split}.{name}": float(value) for name, value in scores.items()}
    if final and (probes := base.inputs.probes):
        logits = base.model.encode(base.encode(probes.inputs)).logits
        heatmaps.record(probes, logits.cpu().numpy(), base.inputs.concepts, outcome)


def trace(
    case: Case, truth: Batch, weights: Tensor, options: Intervention, realigner: Realigner | None
) -> list[Tensor]:
    """The parts of a ``Curve`` for one chunk of samples."""
    updated = options.updated and options.policy != "random"  # one random order serves as well as new draws
    _, values, corrected, _ = rollout(case, POLICIES[options.policy], realigner, updated)
    right = curves.is_right(case.predict(values, corrected), truth.labels)
    losses = curves.concept_losses(values, truth.concepts, truth.known, weights)
    errors = (case.probabilities - truth.concepts).abs() * truth.known
    worst = errors.topk(min(_WORST, errors.shape[1])).indices[:, None].expand(-1, values.shape[1], -1)
    gaps = values.gather(2, worst) - truth.concepts[:, None].gather(2, worst[:, :1])
    return [right, *losses.unbind(-1), (gaps.abs() * truth.known[:, None].gather(2, worst[:, :1])).mean(-1)]


def _curves(samples: Samples, realigner: Realigner | None, weights: Tensor) -> tuple[dict[bool, Curve], np.ndarray]:
    """The curves with and without realignment, and who is right once every concept is rightly corrected."""
    options, size = samples.model.settings.intervention, samples.at_once(samples.model.shape.classes)
    # Drawn first, so that neither the expert's mistakes nor a random order depend on the realigner.
    orders = int(torch.randint(2**31, ()))
    mistakes = torch.rand(samples.probabilities.shape, device=weights.device) < options.error
    variants = {False: None} | ({} if realigner is None else {True: realigner})
    chunks: dict[bool, list[list[Tensor]]] = {realigned: [] for realigned in variants}
    fully = []
    for start in range(0, len(samples.features), size):
        case = samples.case(rows := slice(start, start + size))
        truth = case.answers
        case.answers = truth._replace(concepts=(truth.concepts - mistakes[rows] * truth.known).abs())
        for realigned, network in variants.items():
            torch.manual_seed(orders + start)
            chunks[realigned].append(trace(case, truth, weights, options, network))
        values = torch.lerp(case.probabilities, truth.concepts, truth.known)
        fully.append(curves.is_right(case.predict(values[:, None], truth.known[:, None]), truth.labels)[:, 0])
    joined = {k: Curve(*(_joined(part) for part in zip(*found, strict=True))) for k, found in chunks.items()}
    return joined, _joined(fully)


def _joined(parts: tuple[Tensor, ...] | list[Tensor]) -> np.ndarray:
    return torch.cat(parts).double().cpu().numpy()


def _predictions(
    split: str, samples: Samples, realigner: Realigner | None, weights: Tensor, final: bool, outcome: Outcome
) -> dict[str, float | np.ndarray]:
    found, fully = _curves(samples, realigner, weights)
    probabilities, known = samples.probabilities.cpu().numpy(), samples.truth.known.cpu().numpy()
    truth = np.where(known > 0, samples.truth.concepts.cpu().numpy(), np.nan)
    labelled = known.sum(1).mean() or np.nan
    for realigned, curve in found.items():
        outcome.add(
            "curves",
            curve.right.shape[1],
            split=split,
            realigned=realigned,
            step=np.arange(curve.right.shape[1]),
            accuracy=curve.right.mean(0),
            loss=curve.loss.mean(0) / labelled,
            weighted_loss=curve.weighted_loss.mean(0) / labelled,
            worst_error=curve.worst_error.mean(0),
        )
    plain, curve = found[False], found[realigner is not None]
    per_concept = {name: getattr(accuracy, name)(probabilities, truth) for name in ("accuracy", "auc", "f1")}
    per_sample = {
        "task_accuracy": plain.right[:, 0],
        "concept_accuracy": accuracy.accuracy(probabilities, truth, axis=1),
        "corrected_accuracy": fully,
        "intervention_accuracy": curves.mean_height(curve.right),
        "intervention_loss": curves.mean_height(curve.loss) / labelled,
    }
    if final:
        outcome.add("samples", len(truth), split=split, sample=np.arange(len(truth)), **per_sample)
        outcome.add(
            "concepts", truth.shape[1], split=split, concept=list(samples.model.shape.concepts.names), **per_concept
        )
    return {
        **{name: accuracy.defined_mean(values) for name, values in per_sample.items()},
        **{f"concept_{name}": accuracy.defined_mean(values) for name, values in per_concept.items()},
        "plain_intervention_accuracy": curves.mean_height(plain.right).mean(),
        "plain_intervention_loss": (curves.mean_height(plain.loss) / labelled).mean(),
        "accuracy_area": 100 * curves.area(curve.right.mean(0)),
        "loss_area": curves.area(curve.weighted_loss.mean(0)) / labelled,
        "corrections_needed": curves.corrections_needed(
            curve.right.mean(0), samples.model.settings.intervention.target
        ),
    }


def _class_facts(samples: Samples) -> dict[str, int | float]:
    """What shows a model that only guesses: how many classes it ever names, and what the commonest would score."""
    predicted: set[int] = set()
    for start in range(0, len(samples.features), CHUNK):
        case = samples.case(slice(start, start + CHUNK))
        values = case.probabilities[:, None]
        predicted.update(case.predict(values, torch.zeros_like(values)).argmax(-1).flatten().tolist())
    counts = np.bincount(samples.truth.labels.cpu().numpy())
    return {"classes_predicted": len(predicted), "majority_share": float(counts.max() / counts.sum())}


def _subsample(count: int, most: int) -> Tensor:
    """The same rows for every trial."""
    return torch.randperm(count, generator=torch.Generator().manual_seed(0))[:most]


def _embeddings(samples: Samples, rows: Tensor) -> Tensor:
    return samples.model.uncorrected(samples.model.encode(samples.features[rows]))


def _similarities(
    split: str, samples: Samples, plain: dict[str, Tensor], final: bool, outcome: Outcome
) -> dict[str, float]:
    """``plain`` keeps each unshifted split's embeddings for its shifted ones, which sort after it."""
    rows = _subsample(len(samples.features), _COMPARED)
    embeddings, origin = _embeddings(samples, rows), split.partition("_")[0]
    if embeddings.shape[-1] == 1:  # a scalar has no direction
        return {}
    cosines = {"sample": similarity.across_samples(embeddings, samples.truth.concepts[rows])}
    if origin == split:
        plain[split] = embeddings
    elif origin in plain:
        cosines["background"] = similarity.across_backgrounds(plain[origin], embeddings)
    if final:
        shares = [similarity.histogram(values) for values in cosines.values()]
        outcome.add("similarities", len(cosines), split=split, across=list(cosines), shares=shares)
    return {f"{across}_similarity": float(values.mean()) for across, values in cosines.items()}


def _representation(samples: Samples, truth: np.ndarray) -> dict[str, float]:
    """OIS gets more samples: it holds out only a fifth of them, and its cost does not grow with their square."""
    most = samples.model.settings.metrics.samples or len(truth)
    rows = _subsample(len(truth), min(4 * most, representation.MOST_SAMPLES))
    embeddings, truth = _embeddings(samples, rows).cpu().numpy(), truth[rows.numpy()]
    return {"cas": representation.cas(embeddings[:most], truth[:most]), "ois": representation.ois(embeddings, truth)}
