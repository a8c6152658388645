"""Indices with their intervals, the split of the variance, and the strongest pairs: all from a fit's draws."""

import math
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from recem.analysis.sensitivity.indices import Decomposition, joint_variance
from recem.analysis.surrogate.factors import Factor, sample
from recem.analysis.surrogate.fit import Fit

_NORMAL_95 = 1.645
_PAIRS_AMONG = 5
_DRAWS_FOR_PAIRS = 6


@dataclass(frozen=True)
class Index:
    first_order: float
    first_order_low: float
    first_order_high: float
    total: float
    total_low: float
    total_high: float
    deviation: float
    """The total effect as a standard deviation, in the units of the analysed values."""


def indices(fit: Fit, parts: list[Decomposition]) -> dict[str, Index]:
    """Return each setting's Sobol indices, the largest total first."""
    modelled = np.array([part.variance for part in parts])[:, None]
    first = np.array([part.first for part in parts])
    total = np.array([part.total for part in parts])
    # What the surrogate misses may be owed to any setting, so it counts towards every upper bound.
    missed = (np.array([part.residual for part in parts]) * (1 - fit.seed_shares))[:, None]
    # Without replicates, most of it may as well be noise, which is no part of the response.
    response = np.maximum(modelled + missed * bool(fit.unit.degrees), 1e-300)
    firsts = (first / response).clip(max=1)
    totals = (total / response).clip(max=1)
    uppers = ((total + missed) / (modelled + missed)).clip(max=1)
    reach = _NORMAL_95 * surrogate_error(fit)
    by_setting = {}
    for i in np.argsort(-totals.mean(0), kind="stable"):
        deviation = fit.scale * math.sqrt(total[:, i].mean())
        numbers = *_interval(firsts[:, i], firsts[:, i], reach), *_interval(totals[:, i], uppers[:, i], reach)
        by_setting[fit.factors[i].name] = Index(*numbers, deviation)
    return by_setting


def surrogate_error(fit: Fit) -> float:
    """Return the standard error that the surrogate's mistakes add to the arcsine of a share's root.

    The posterior is right only if the response is of the kind that the surrogate expects. The held-out errors show how
    far it is not, and they average out only over the configurations that hold the variance.
    """
    beyond_seed_noise = max((1 if fit.ceiling is None else fit.ceiling) - fit.r2, 0)
    return math.sqrt(beyond_seed_noise / fit.effective_configurations) / 2


def _interval(shares: np.ndarray, uppers: np.ndarray, reach: float) -> tuple[float, float, float]:
    """Return a share's mean and its 90% interval, widened by ``reach``."""
    mean = float(shares.mean())
    centre, low, high = np.arcsin(np.sqrt([mean, np.quantile(shares, 0.05), np.quantile(uppers, 0.95)]))
    low = max(centre - math.hypot(centre - low, reach), 0)
    high = min(centre + math.hypot(high - centre, reach), math.pi / 2)
    return mean, math.sin(low) ** 2, math.sin(high) ** 2


def variance_shares(fit: Fit, parts: list[Decomposition]) -> dict[str, float]:
    """Split one trial's variance into main effects, interactions, seed noise and the unexplained."""
    modelled = np.array([part.variance for part in parts])
    main = np.array([part.first.sum() for part in parts])
    residual = np.array([part.residual for part in parts])
    shared = fit.data.shared_noise / fit.scale**2
    pieces = {
        "main effects": main,
        "interactions": modelled - main,
        "seed noise": residual * fit.seed_shares + shared,
        "unexplained": residual * (1 - fit.seed_shares),
    }
    shares = {name: float((piece / (modelled + residual + shared)).mean()) for name, piece in pieces.items()}
    # Only what also predicts held-out configurations counts as explained. Interactions are the first to go.
    validated = max(fit.r2, 0) * fit.unit.means.var() / (1 + shared)
    excess = max(shares["main effects"] + shares["interactions"] - validated, 0)
    from_interactions = min(excess, shares["interactions"])
    shares["interactions"] -= from_interactions
    shares["main effects"] -= excess - from_interactions
    shares["unexplained"] += excess
    return shares


def pairs(
    fit: Fit, factors: list[Factor], parts: list[Decomposition], rng: np.random.Generator
) -> list[tuple[str, str, float]]:
    """Return the strongest interactions, as shares of the response's variance."""
    involved = np.argsort(-np.mean([part.total - part.first for part in parts], axis=0), kind="stable")
    candidates = list(combinations(sorted(map(int, involved[:_PAIRS_AMONG])), 2))
    joint = []
    for draw in fit.draws(rng, _DRAWS_FOR_PAIRS):
        points, others = np.hsplit(sample(factors * 2, 8, rng), 2)
        joint.append([joint_variance(factors, draw, points, others, pair) for pair in candidates])
    shares = np.median(joint, axis=0) / np.mean([part.variance for part in parts])
    named = [(factors[a].name, factors[b].name, float(share)) for (a, b), share in zip(candidates, shares, strict=True)]
    return [pair for pair in sorted(named, key=lambda pair: -pair[2])[:3] if pair[2] >= 0.01]
