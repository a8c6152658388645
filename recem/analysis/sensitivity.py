"""Which settings matter to one metric, how much, and whether the trials can tell."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Literal

import numpy as np
import pandas as pd
from scipy import stats
from threadpoolctl import threadpool_limits

from recem.analysis.effects import SURE, Effect
from recem.analysis.factors import Factor, encode, sample, switch_off, with_gates
from recem.analysis.indices import Decomposition, decompose, joint_variance
from recem.analysis.noise import Observations, observe
from recem.analysis.posterior import Hyper, sample_hypers
from recem.analysis.surrogate import Surrogate, held_out_r2
from recem.config.space import Range

MOST_CONFIGURATIONS = 1200
MOST_SETTINGS = 60
_MOST_IN_CHAIN = 192
_LEAST_CONFIGURATIONS = 12
# -n log(1 - held-out R²) that pure noise passes about once in a hundred tables.
_EVIDENCE = 9.0
_LEAST_EXPLAINED = 0.25
_PAIRS_AMONG = 5


@dataclass(frozen=True)
class Index:
    first_order: float
    first_order_low: float
    first_order_high: float
    total: float
    total_low: float
    total_high: float
    deviation: float
    """The total effect as a standard deviation, in the metric's units."""


@dataclass
class Sensitivity:
    verdict: Literal["ranked", "no_effect", "inconclusive"]
    reason: str
    configurations: int
    rows: int
    noise_share: float | None = None
    noise_deviation: float | None = None
    fit_r2: float | None = None
    fit_ceiling: float | None = None
    """The R² that seed noise leaves room for."""
    shares: dict[str, float] = field(default_factory=dict)
    """Of one trial's variance: main effects, interactions, seed noise and the unexplained."""
    indices: dict[str, Index] = field(default_factory=dict)
    """Largest total first. Only a ``ranked`` verdict vouches for them."""
    pairs: list[tuple[str, str, float]] = field(default_factory=list)
    effects: dict[str, Effect] = field(default_factory=dict)
    needed: int | None = None
    """If inconclusive: about how many configurations in all would settle it."""
    points: pd.DataFrame = field(default_factory=pd.DataFrame)
    """Each configuration's settings, indexed by its mean."""

    @property
    def fits_well(self) -> bool:
        return (self.fit_r2 or 0) >= 0.6 * (1 if self.fit_ceiling is None else self.fit_ceiling)


def analyse(
    rows: pd.DataFrame,
    values: np.ndarray,
    space: Mapping[str, Range],
    *,
    margin: float,
    minimize: bool = False,
    seeds: np.ndarray | None = None,
    brief: bool = False,
) -> Sensitivity:
    """``rows`` has a column per setting in ``space``. A ``brief`` analysis is rougher and has indices only."""
    if not len(rows):
        return Sensitivity("inconclusive", "no trial has this metric", 0, 0, needed=_enough(len(space)))
    factors = [Factor.of(name, span) for name, span in space.items()]
    levels = encode(factors, rows)
    factors = with_gates(factors, levels)
    data = observe(rows[list(space)], levels, values, seeds)
    found = Sensitivity("inconclusive", "", len(data), len(rows))
    found.points = rows[list(space)].iloc[data.first_rows].set_axis(data.means)
    if data.degrees:
        found.noise_deviation = math.sqrt(data.within / data.degrees + data.shared_noise)
        found.noise_share = min(found.noise_deviation**2 / max(values.var(ddof=1), 1e-300), 1.0)
    whole_grid = data.degrees >= 2 and _covers_grid(factors, data)
    if not whole_grid and len(data) < max(_LEAST_CONFIGURATIONS, len(factors) + 3):
        found.reason = f"{len(data)} configurations are too few for {len(factors)} settings"
        return replace(found, needed=_enough(len(factors)))
    if np.ptp(values) <= 1e-12 * np.abs(values).max():
        return replace(found, verdict="no_effect", reason="every trial gave the same value")
    with threadpool_limits(1):  # the matrices are small, and one thread gives the same bits everywhere
        bound = _fit(found, factors, data, margin, minimize, brief)
    _judge(found, data, len(factors), bound, margin, whole_grid)
    return found


def _enough(settings: int) -> int:
    return max(32, 2 ** math.ceil(math.log2(4 * max(settings, 1))))


def _covers_grid(factors: list[Factor], data: Observations) -> bool:
    if any(factor.continuous for factor in factors) or len(data) > 256:
        return False
    cells = switch_off(factors, sample(factors, 12, np.random.default_rng(0)))
    return {tuple(cell) for cell in cells} <= {tuple(cell) for cell in data.levels}


def _fit(
    found: Sensitivity, factors: list[Factor], data: Observations, margin: float, minimize: bool, brief: bool
) -> float:
    """Fill in the estimates. Returns a bound on the largest effect."""
    rng = np.random.default_rng(0)
    centre = data.means.mean()
    scale = math.sqrt(data.means.var() + data.within / found.rows) or math.sqrt(data.shared_noise)
    unit = replace(data, means=(data.means - centre) / scale, within=data.within / scale**2).subset(MOST_CONFIGURATIONS)
    hypers = sample_hypers(factors, unit.subset(_MOST_IN_CHAIN), 1 if brief else 3, 60 if brief else 80, rng)
    # A large table makes each set of hyperparameters costly, and needs few: it pins the response down.
    every = 1 if len(unit) <= _MOST_IN_CHAIN else 10
    plain = []
    wary = []
    held_out = []
    used = []
    for hyper in hypers[::every]:
        surrogate = Surrogate(factors, unit, hyper)
        held_out.append(surrogate.held_out())
        repeats = 1 if every == 1 else 6
        plain += [decompose(factors, surrogate.draw(rng), sample(factors, 8, rng)) for _ in range(repeats)]
        used += [hyper] * repeats
        if not brief:
            # With few trials, interactions can soak up the noise; the held-out errors still show it.
            wariness = max(hyper.noise + hyper.remainder, float(np.mean(held_out[-1][0] ** 2)))
            surrogate = Surrogate(factors, unit, hyper, wariness)
            wary += [decompose(factors, surrogate.draw(rng), sample(factors, 7, rng)) for _ in range(repeats)]
    found.fit_r2 = held_out_r2(held_out, unit.means) if unit.means.var() > 0 else 0.0
    if data.degrees and data.means.var() > 0:
        found.fit_ceiling = max(
            1 - data.within / data.degrees * float(np.mean(1 / data.counts)) / data.means.var(ddof=1), 0
        )
    _summarise(found, factors, plain, used, scale, data)
    if brief:
        return math.inf
    found.pairs = _pairs(factors, unit, hypers, plain, rng) if found.fits_well else []
    for index, factor in enumerate(factors):
        curves = centre + scale * np.array([part.curves[index] for part in wary])
        found.effects[factor.name] = Effect.of(factor, curves, minimize, margin)
    # 3.29 deviations lie between a normal's 5th and 95th percentiles.
    spreads = [math.hypot(part.spread, 3.29 * math.sqrt(h.remainder)) for part, h in zip(plain, used, strict=True)]
    return max(scale * float(np.quantile(spreads, SURE)), *(effect.at_most for effect in found.effects.values()))


def _summarise(
    found: Sensitivity,
    factors: list[Factor],
    parts: list[Decomposition],
    hypers: list[Hyper],
    scale: float,
    data: Observations,
) -> None:
    remainder, noise = np.array([(hyper.remainder, hyper.noise) for hyper in hypers]).T
    modelled = np.array([part.variance for part in parts])
    first = np.array([part.first for part in parts])
    total = np.array([part.total for part in parts])
    response = (modelled + remainder)[:, None]
    firsts = first / response
    totals = (total / response).clip(max=1)
    # What the surrogate misses may be owed to any setting, so it counts towards every upper bound.
    uppers = np.quantile((total + remainder[:, None]) / response, 0.95, axis=0).clip(max=1)
    for i in np.argsort(-totals.mean(0), kind="stable"):
        low, high = np.quantile(firsts[:, i], [0.05, 0.95])
        numbers = firsts[:, i].mean(), low, high, totals[:, i].mean(), np.quantile(totals[:, i], 0.05), uppers[i]
        found.indices[factors[i].name] = Index(*map(float, (*numbers, scale * np.sqrt(total[:, i].mean()))))
    noise = noise + data.shared_noise / scale**2
    seed, unexplained = (noise, remainder) if data.degrees else (0 * noise, noise)
    pieces = {
        "main effects": first.sum(1),
        "interactions": modelled - first.sum(1),
        "seed noise": seed,
        "unexplained": unexplained,
    }
    found.shares = {name: float((piece / (modelled + remainder + noise)).mean()) for name, piece in pieces.items()}
    if data.degrees:
        found.noise_share = found.shares["seed noise"]
    # Only what also predicts held-out configurations counts as explained. Interactions are the first to go.
    earned = max(found.fit_r2 or 0, 0) * data.means.var() / (scale**2 + data.shared_noise)
    excess = max(found.shares["main effects"] + found.shares["interactions"] - earned, 0)
    from_interactions = min(excess, found.shares["interactions"])
    found.shares["interactions"] -= from_interactions
    found.shares["main effects"] -= excess - from_interactions
    found.shares["unexplained"] += excess


def _pairs(
    factors: list[Factor], data: Observations, hypers: list[Hyper], parts: list[Decomposition], rng: np.random.Generator
) -> list[tuple[str, str, float]]:
    """The strongest interactions, as shares of the response's variance."""
    involved = np.argsort(-np.mean([part.total - part.first for part in parts], axis=0), kind="stable")
    pairs = list(combinations(sorted(map(int, involved[:_PAIRS_AMONG])), 2))
    draws = [Surrogate(factors, data, hyper).draw(rng) for hyper in hypers[:: len(hypers) // 6]]
    points = [sample(factors * 2, 8, rng).reshape(-1, 2, len(factors)) for _ in draws]
    variance = np.mean([part.variance for part in parts])
    found = []
    for pair in pairs:
        joint = [
            joint_variance(factors, draw, at[:, 0], at[:, 1], pair) for draw, at in zip(draws, points, strict=True)
        ]
        found.append((factors[pair[0]].name, factors[pair[1]].name, float(np.median(joint) / variance)))
    return [pair for pair in sorted(found, key=lambda pair: -pair[2])[:3] if pair[2] >= 0.01]


def _judge(
    found: Sensitivity, data: Observations, settings: int, bound: float, margin: float, whole_grid: bool
) -> None:
    count = min(len(data), MOST_CONFIGURATIONS)
    r2 = found.fit_r2 or 0.0
    # Replicates can show that configurations differ, even where no surrogate can say how.
    between = (
        np.average((data.means - np.average(data.means, weights=data.counts)) ** 2, weights=data.counts) * found.rows
    )
    ratio = between / max(len(data) - 1, 1) / max(data.within / max(data.degrees, 1), 1e-300)
    differ = bool(data.degrees) and stats.f.sf(ratio, len(data) - 1, data.degrees) < 0.01
    evidence = -count * math.log(max(1 - r2, 1e-12))
    if whole_grid:  # every cell was measured, so nothing needs predicting
        found.fit_r2 = found.fit_ceiling
        detected = differ
        fits = True
    else:
        detected = evidence > _EVIDENCE and (count >= 24 or r2 > 0.7)
        fits = r2 >= _LEAST_EXPLAINED * (0.4 if found.fit_ceiling is None else found.fit_ceiling)
    if bound < margin:
        found.verdict = "no_effect"
        found.reason = "every effect is shown to be smaller than the margin"
    elif detected and fits:
        found.verdict = "ranked"
        found.reason = "the settings predict configurations that were held out"
    else:
        found.reason = "an effect as large as the margin is neither shown nor ruled out"
        if detected or differ:
            found.reason = "the configurations differ, but the surrogate cannot yet say which settings cause it"
        # Evidence grows with the trials, and a bound shrinks with their root; whichever is reached first.
        growth = min(
            1.5 * _EVIDENCE / evidence if evidence > 2 else math.inf, (bound / margin) ** 2, 4 if differ else 16
        )
        found.needed = max(2 ** math.ceil(math.log2(len(data) * max(growth, 2))), _enough(settings))
