"""How faithful embeddings are to their concepts: CAS (Espinosa Zarlenga et al., 2022) and OIS (2023).

``embeddings`` is (N, K, d); ``truth`` is (N, K) with NaN where unlabelled. Scores are fractions.
"""

import math

import numpy as np
import torch
from scipy.special import xlogy
from torch.nn import functional as F

from recem.concept.metrics.accuracy import auc, defined_mean, ratio
from recem.concept.optimizers import FusedOptimizer

MOST_SAMPLES = 20_000
_CLUSTERINGS = 50
_PROBE_WIDTH = 32
_PROBE_STEPS = 80
_PROBE_BATCH = 128
_PROBE_RATE = 0.03


def cas(embeddings: np.ndarray, truth: np.ndarray) -> float:
    """Measure how purely each concept's embeddings cluster by its value, over cluster counts from 2 to N.

    Chance is about 0.5, since N clusters are always pure. Constant concepts are left out.
    """
    known = ~np.isnan(truth)
    scores = [_alignment(embeddings[known[:, k], k], truth[known[:, k], k]) for k in range(truth.shape[1])]
    return defined_mean(np.array(scores))


def _alignment(points: np.ndarray, values: np.ndarray) -> float:
    import kmedoids  # it loads scikit-learn, and most trials never come here

    if len(np.unique(values)) < 2:
        return np.nan
    exact = torch.from_numpy(points).double()
    distances = torch.cdist(exact, exact).fill_diagonal_(0).float().numpy()
    # The most central points start, as in the authors' library. Copies come last, or
    # all of a Bool CBM's medoids would be the same point.
    copies = np.tril(distances < 1e-6, -1).any(1)
    central = np.lexsort((distances.sum(1), copies))
    whole = _entropy(np.zeros(len(values), np.int64), values)
    homogeneity = []
    for count in np.linspace(2, len(points), _CLUSTERINGS).astype(int):
        clusters = kmedoids.alternating(distances, central[:count].copy(), max_iter=300).labels
        homogeneity.append(1 - _entropy(clusters.astype(np.int64), values) / whole)
    return float(np.trapezoid(homogeneity) / (_CLUSTERINGS - 1))


def _entropy(clusters: np.ndarray, values: np.ndarray) -> float:
    """Return N times the entropy of the binary values within their clusters."""
    sizes = np.bincount(clusters)
    ones = np.bincount(clusters, values)
    return float((xlogy(sizes, sizes) - xlogy(ones, ones) - xlogy(sizes - ones, sizes - ones)).sum())


def ois(embeddings: np.ndarray, truth: np.ndarray) -> float:
    """Measure how much more, or less, each embedding tells of every concept than its own true value does.

    It is twice the root-mean-square difference of two K by K matrices of held-out AUCs, which share one split.
    """
    generator = torch.Generator().manual_seed(0)
    order = torch.randperm(len(truth), generator=generator).numpy()
    fit = order[len(order) // 5 :]
    held = order[: len(order) // 5]
    if len(held) < 2:
        return np.nan
    differences = []
    for sources in np.array_split(np.arange(truth.shape[1]), math.ceil(truth.shape[1] / 16)):
        learnt = _probe(embeddings[:, sources], truth, fit, held, generator)
        ideal = _oracle(truth[:, sources], truth, fit, held)
        differences.append(auc(learnt, truth[held]) - auc(ideal, truth[held]))
    return 2 * float(np.sqrt(defined_mean(np.concatenate(differences) ** 2)))


def _oracle(sources: np.ndarray, truth: np.ndarray, fit: np.ndarray, held: np.ndarray) -> np.ndarray:
    """Return the ideal (sources, held, K) scores. From one bit, the best probe is each target's rate given that bit."""
    present = (truth[fit] == 1).astype(float)
    known = (~np.isnan(truth[fit])).astype(float)
    scores = np.broadcast_to(ratio(present.sum(0), known.sum(0)), (sources.shape[1], len(held), truth.shape[1]))
    for value in (0, 1):
        given = (sources[fit] == value).T
        rates = ratio(given @ present, given @ known)[:, None]
        scores = np.where((sources[held] == value).T[:, :, None] & ~np.isnan(rates), rates, scores)
    return np.nan_to_num(scores)


def _probe(
    embeddings: np.ndarray, truth: np.ndarray, fit: np.ndarray, held: np.ndarray, generator: torch.Generator
) -> np.ndarray:
    """Return the (sources, held, K) logits of one small network per source concept, all trained in one batch."""
    inputs = torch.from_numpy(embeddings).transpose(0, 1)
    inputs = (inputs - inputs[:, fit].mean(1, keepdim=True)) / (inputs[:, fit].std(1, keepdim=True) + 1e-6)
    targets = torch.from_numpy(np.nan_to_num(truth))
    known = torch.from_numpy(~np.isnan(truth))
    sources, _, entries = inputs.shape
    shapes = [(entries, _PROBE_WIDTH), (1, _PROBE_WIDTH), (_PROBE_WIDTH, truth.shape[1]), (1, truth.shape[1])]
    scales = [entries**-0.5, 0.1, 0.01, 0.0]
    layers = [
        (scale * torch.randn(sources, *shape, generator=generator)).requires_grad_()
        for shape, scale in zip(shapes, scales, strict=True)
    ]

    def predict(rows: np.ndarray) -> torch.Tensor:
        hidden = F.relu(torch.baddbmm(layers[1], inputs[:, rows], layers[0]))
        return torch.baddbmm(layers[3], hidden, layers[2])

    optimizer = FusedOptimizer("adam", [{"params": layers}], weight_decay=0.0, momentum=0.0)
    for step in range(_PROBE_STEPS):
        optimizer.param_groups[0]["lr"] = _PROBE_RATE * (1 - step / _PROBE_STEPS)
        rows = fit[torch.randperm(len(fit), generator=generator)[: max(_PROBE_BATCH, len(fit) // 8)].numpy()]
        optimizer.zero_grad()
        with torch.enable_grad():
            logits = predict(rows)
            gradient = logits.detach().sigmoid().sub_(targets[rows]).mul_(known[rows])  # that of cross-entropy
            logits.flatten().dot(gradient.flatten()).backward()
        optimizer.step()
    return predict(held).detach().numpy()
