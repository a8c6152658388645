"""Cosine similarity of a concept's embeddings (RECEM Figs. 1, 7 and 8). Embeddings are (N, K, d)."""

import torch
from torch import Tensor
from torch.nn import functional as F

BINS = 40


def across_backgrounds(plain: Tensor, shifted: Tensor) -> Tensor:
    """Return the N times K cosines of the same sample and concept on two backgrounds."""
    return F.cosine_similarity(plain, shifted, dim=-1).flatten()


def across_samples(embeddings: Tensor, concepts: Tensor) -> Tensor:
    """Return cosines in random pairs of samples that both have a concept: one per present concept of each sample."""
    order = torch.randperm(len(concepts), generator=torch.Generator().manual_seed(0)).to(concepts.device)
    concept, position = concepts[order].T.nonzero(as_tuple=True)
    present = embeddings[order[position], concept]
    return F.cosine_similarity(present[1:], present[:-1], dim=-1)[concept[1:] == concept[:-1]]


def histogram(cosines: Tensor) -> list[float]:
    """Return the share of cosines in each of ``BINS`` equal bins from -1 to 1."""
    return (cosines.cpu().clamp(-1, 1).histc(BINS, -1, 1) / max(len(cosines), 1)).tolist()
