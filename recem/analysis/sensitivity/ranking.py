"""Which settings matter to one metric, how much, and whether the trials can tell."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from recem.analysis.failures.collapse import blown_up, collapsed, outweighs_all
from recem.analysis.failures.regions import Failures, working_ranges
from recem.analysis.failures.risk import Risk
from recem.analysis.metrics.criterion import Criterion
from recem.analysis.metrics.noise import Observations, observe
from recem.analysis.sensitivity import estimates, verdict
from recem.analysis.sensitivity.effects import SURE, Effect, effect_of
from recem.analysis.sensitivity.estimates import Index
from recem.analysis.sensitivity.indices import Decomposition, decompose
from recem.analysis.sensitivity.slices import with_joint_advice
from recem.analysis.sensitivity.verdict import RankingVerdict
from recem.analysis.surrogate.factors import Factor, encode, sample, with_gates
from recem.analysis.surrogate.fit import Fit, SmoothFit
from recem.analysis.surrogate.mixture import MixedFit
from recem.config.space import Point, Range

_MOST_SURROGATE_ERROR = 0.05
_MARGINS_TO_DISAGREE = 2
_LEAST_IN_A_REGION = 2
"""The fewest collapsed runs that mark a region. A single one is an accident, wherever it lies."""


@dataclass(kw_only=True)
class Sensitivity(RankingVerdict):
    """The verdict on one metric, with the estimates behind it."""

    configurations: int
    rows: int
    noise_share: float | None = None
    noise_deviation: float | None = None
    fit_r2: float | None = None
    fit_ceiling: float | None = None
    """The R² that seed noise leaves room for."""
    shares: dict[str, float] = field(default_factory=dict)
    """The shares of one trial's variance: main effects, interactions, seed noise and the unexplained."""
    indices: dict[str, Index] = field(default_factory=dict)
    """The Sobol indices by setting, the largest total first. Only a ``ranked`` verdict vouches for them."""
    pairs: list[tuple[str, str, float]] = field(default_factory=list)
    effects: dict[str, Effect] = field(default_factory=dict)
    """Each setting's effect. A ``working`` part gives the best values, and the safe ones are among its own."""
    points: pd.DataFrame = field(default_factory=pd.DataFrame)
    """Each configuration's settings, indexed by its mean."""
    failures: Failures | None = None
    working: "Sensitivity | None" = None
    """The same analysis among the runs that work, and within the ranges where they do."""
    is_unbounded: bool = False
    """Whether runs blew up, so that the indices have no upper bounds."""
    fit: Fit | None = None
    factors: list[Factor] = field(default_factory=list)
    """The settings, over the ranges that were analysed."""

    @property
    def fits_well(self) -> bool:
        return (self.fit_r2 or 0) >= 0.6 * (1 if self.fit_ceiling is None else self.fit_ceiling)

    @property
    def is_shaky(self) -> bool:
        """Whether the surrogate's held-out errors are large for the few configurations that hold the variance."""
        return self.fit is not None and estimates.surrogate_error(self.fit) > _MOST_SURROGATE_ERROR

    @property
    def trusted(self) -> bool:
        """Whether the indices and their intervals can be taken at face value."""
        return self.verdict == "ranked" and self.fits_well and not self.is_shaky

    @property
    def advised(self) -> "Sensitivity":
        """The part that advice rests on."""
        return self.working if self.working and self.working.effects else self

    def judged(self, verdict: RankingVerdict) -> "Sensitivity":
        return replace(self, **asdict(verdict))


def analyse(
    rows: pd.DataFrame,
    values: np.ndarray,
    space: Mapping[str, Range],
    criterion: Criterion,
    *,
    seeds: np.ndarray | None = None,
    brief: bool = False,
    recommended: Point | None = None,
) -> Sensitivity:
    """Return one metric's sensitivity to the settings in ``space``.

    ``rows`` has a column per setting, and a value of NaN marks a trial that failed.

    A ``brief`` analysis is rougher, and has only the whole response's indices. Safe values are also safe at the
    ``recommended`` configuration, which is by default the one that this analysis advises.
    """
    lost = np.isnan(values)
    if lost.all():
        needed = verdict.enough_configurations(len(space))
        return Sensitivity("inconclusive", "no trial has this metric", needed, configurations=0, rows=0)
    factors = [Factor.of(name, span) for name, span in space.items()]
    levels = encode(factors, rows)
    trials = _Trials(rows[list(space)], with_gates(factors, levels), levels, values, seeds, criterion)

    def with_advice(part: Sensitivity) -> Sensitivity:
        if part.fit is None or not part.effects:
            return part
        return replace(part, effects=with_joint_advice(part.effects, part.fit, criterion, recommended or {}))

    apart = np.zeros(len(values), bool)
    apart[~lost] = collapsed(values[~lost], criterion)
    with threadpool_limits(1):  # the matrices are small, and one thread gives the same bits everywhere
        if not (lost | apart).any():
            return with_advice(trials.sensitivity(~lost, brief=brief))
        failures, left_out = trials.failures(lost, apart)
        used = ~lost & ~left_out
        stays_in = (apart & used).any()
        is_unbounded = not criterion.log and outweighs_all(values[~lost], apart[~lost])
        if brief or not (failures.restricted or stays_in):
            rest = with_advice(trials.sensitivity(used, brief=brief))
            whole = replace(rest, failures=failures)
            return _without_upper_bounds(replace(whole, working=rest)) if is_unbounded and not brief else whole
        working = with_advice(trials.sensitivity(~lost & ~apart, failures.factors))
        fit = trials.fit_with_cliff(used, apart, working.fit) if stays_in else working.fit
        whole = replace(trials.sensitivity(used, fit=fit), failures=failures, working=working)
    whole.effects = {
        factor.name: _with_working_advice(whole, factor, criterion)
        for factor in failures.factors
        if factor.name in whole.effects
    }
    return _without_upper_bounds(whole) if is_unbounded else whole


def _without_upper_bounds(whole: Sensitivity) -> Sensitivity:
    """Let any setting have a part in all of the variance.

    Where runs blow up, nearly all of it lies in the worst corner of the space, which the trials have probably missed.
    Every setting that shapes that corner has a large total index, and a few runs cannot say which those are.
    """
    indices = {name: replace(index, total_high=1.0) for name, index in whole.indices.items()}
    return replace(whole, indices=indices, is_unbounded=True)


def _with_working_advice(whole: Sensitivity, factor: Factor, criterion: Criterion) -> Effect:
    """Return the whole response's effect, with the advice of the runs that work.

    Where the two curves differ, a value is safe only if it is so on both.
    """
    effect = whole.effects[factor.name]
    working = whole.advised.effects[factor.name]
    if working is not effect:
        safe = working.safe & effect.safe if _curves_differ(whole, working, criterion) else working.safe
        return replace(
            effect, factor=factor, safe=safe, best=working.best, advised=working.advised, at_edge=working.at_edge
        )
    nearest = factor.kept[np.abs(effect.mean[factor.kept] - effect.mean[effect.best]).argmin()]
    is_flat = whole.working is not None and whole.working.verdict == "no_effect"
    safe = np.isin(np.arange(len(effect.safe)), factor.kept) & is_flat
    return replace(effect, factor=factor, safe=safe, best=int(nearest), advised=int(nearest), at_edge="undecided")


def _curves_differ(whole: Sensitivity, working: Effect, criterion: Criterion) -> bool:
    """Return whether a setting acts otherwise where other settings make runs collapse than among the runs that work."""
    failures = whole.failures
    assert failures is not None
    factor = working.factor
    if failures.left_out == failures.collapsed or all(other.name == factor.name for other in failures.restricted):
        return False
    if factor.continuous and factor.works is not None:  # beside its own cliff, the whole curve is too steep to judge by
        return False
    effect = whole.effects[factor.name]
    curve = criterion.analysed(effect.mean)
    shortfall = criterion.gap(curve[working.safe], curve[effect.best]).max(initial=0)
    return failures.depends_on(factor) or shortfall > _MARGINS_TO_DISAGREE * criterion.margin


@dataclass
class _Trials:
    settings: pd.DataFrame
    factors: list[Factor]
    levels: np.ndarray
    values: np.ndarray
    seeds: np.ndarray | None
    criterion: Criterion

    def failures(self, lost: np.ndarray, apart: np.ndarray) -> tuple[Failures, np.ndarray]:
        """Return the failures, and a mask of the collapsed rows that the whole response leaves out.

        Those are accidents, and values that blew up.
        """
        rng = np.random.default_rng(0)
        failed = lost | apart
        risk = Risk(self.factors, self.levels, failed, rng)
        factors, risks = working_ranges(self.factors, risk, rng)
        inside = np.ones(len(failed), bool)
        for factor, column in zip(factors, self.levels.T, strict=True):
            inside &= np.isin(column, [*factor.kept, len(factor.values)])
        left_out = apart.copy()
        if risk.depends_on_settings and (apart & ~inside).sum() >= _LEAST_IN_A_REGION:
            left_out[~lost] = blown_up(self.values[~lost], apart[~lost])
        labels = self.settings.index
        failures = Failures(
            trials=len(failed),
            lost=labels[lost].tolist(),
            collapsed=labels[apart].tolist(),
            left_out=labels[left_out].tolist(),
            depends_on_settings=risk.depends_on_settings,
            factors=factors,
            risks=risks,
            levels=self.levels,
            failed=failed,
            failed_inside=int(failed[inside].sum()),
            trials_inside=int(inside.sum()),
        )
        return failures, left_out

    def observed(self, used: np.ndarray) -> Observations:
        values = self.criterion.analysed(self.values[used])
        return observe(self.settings[used], self.levels[used], values, None if self.seeds is None else self.seeds[used])

    def fit_with_cliff(self, used: np.ndarray, apart: np.ndarray, working: Fit | None) -> Fit | None:
        """Return the mixture or the smooth surrogate, whichever predicts the ``used`` rows better."""
        if not isinstance(working, SmoothFit):
            return None
        rng = np.random.default_rng(0)
        data = self.observed(used)
        risk = Risk(self.factors, self.levels[used], apart[used], rng)
        mixed = MixedFit(data, working, risk, self.criterion.analysed(self.values[used & apart]), rng)
        return max(mixed, SmoothFit(self.factors, data, rng), key=lambda fit: fit.r2)

    def sensitivity(
        self, used: np.ndarray, within: list[Factor] | None = None, fit: Fit | None = None, brief: bool = False
    ) -> Sensitivity:
        """Analyse the ``used`` rows, over the ranges ``within``. A ``fit`` to the same rows is used again."""
        criterion = self.criterion
        values = criterion.analysed(self.values[used])
        data = self.observed(used)
        result = _describe_noise(data, values)
        result.points = self.settings[used].iloc[data.first_rows].set_axis(criterion.in_units(data.means))
        if too_few := verdict.too_few(within or self.factors, data):
            return result.judged(too_few)
        if np.ptp(values) <= 1e-12 * np.abs(values).max():
            return result.judged(RankingVerdict("no_effect", "every trial gave the same value"))
        rng = np.random.default_rng(0)
        fit = fit or SmoothFit(self.factors, data, rng, brief)
        factors = within or self.factors
        parts = [decompose(factors, draw, sample(factors, 8, rng)) for draw in fit.draws(rng)]
        result.fit = fit
        result.factors = factors
        result.fit_ceiling = fit.ceiling
        result.fit_r2 = fit.ceiling if verdict.is_replicated_grid(self.factors, data) else fit.r2
        result.indices = estimates.indices(fit, parts)
        result.shares = estimates.variance_shares(fit, parts)
        if data.degrees:
            result.noise_share = result.shares["seed noise"]
        if brief:
            return result.judged(verdict.judge(fit, math.inf))
        result.pairs = estimates.pairs(fit, factors, parts, rng) if result.fits_well else []
        for index, factor in enumerate(factors):
            curves = np.array([part.curves[index] for part in parts])
            result.effects[factor.name] = effect_of(fit, index, factor, curves, criterion)
        return result.judged(verdict.judge(fit, _largest_effect(result, fit, parts, criterion)))


def _describe_noise(data: Observations, values: np.ndarray) -> Sensitivity:
    result = Sensitivity("inconclusive", "", configurations=len(data), rows=len(values))
    if data.degrees:
        result.noise_deviation = math.sqrt(data.within / data.degrees + data.shared_noise)
        result.noise_share = min(result.noise_deviation**2 / max(values.var(ddof=1), 1e-300), 1.0)
    return result


def _largest_effect(sensitivity: Sensitivity, fit: Fit, parts: list[Decomposition], criterion: Criterion) -> float:
    """Return an upper bound on the largest effect, in margins."""
    missed = np.array([part.residual for part in parts]) * (1 - fit.seed_shares) * bool(fit.unit.degrees)
    # 3.29 deviations lie between a normal's 5th and 95th percentiles.
    spread = fit.scale * np.quantile(np.hypot([part.spread for part in parts], 3.29 * np.sqrt(missed)), SURE)
    overall = float(criterion.gap(fit.centre + spread / 2, fit.centre - spread / 2)) / criterion.margin
    return max(overall, *(effect.bound for effect in sensitivity.effects.values()))
