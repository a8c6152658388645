"""What the search's trials predict for configurations that they may not have tried."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
import pandas as pd

from recem.analysis.confirmation.cost import is_notably_slower
from recem.analysis.failures.collapse import collapsed
from recem.analysis.failures.risk import Risk
from recem.analysis.findings import Findings, without_copies
from recem.analysis.metrics.criterion import Criterion
from recem.analysis.metrics.noise import observe
from recem.analysis.surrogate.draws import Draw, Surrogate
from recem.analysis.surrogate.factors import Factor, encode, switch_off, with_gates
from recem.analysis.surrogate.fit import SmoothFit
from recem.config.space import Point, holds

_LEAST_CONFIGURATIONS = 10
_MEANS = 15
_EVIDENCE_OF_TIME = 12.0
_TRUST_WITHOUT_REPLICATES = 0.5


class SearchSpace:
    """The searched settings as factors, and the search's trials as their levels."""

    def __init__(self, findings: Findings) -> None:
        trials = findings.trials
        self.findings = findings
        self.rows = trials[(trials["phase"] != "confirm") & (trials["status"] != "pruned")]
        factors = [Factor.of(name, span) for name, span in findings.study.ranges.items()]
        self.factors = with_gates(factors, encode(factors, self.rows))
        self.names = [factor.name for factor in factors]
        self.default_values = {name: findings.study.defaults[name] for name in self.names}
        self.defaults = self.levels_of([{}])[0]
        self.outside = np.array([not holds(factor.span, self.default_values[factor.name]) for factor in factors])
        """Whether each default lies outside its range, so that no trial says what it does."""

    def levels_of(self, points: list[Point]) -> np.ndarray:
        """Return the points' levels, as (points, factors).

        A value outside its range counts as the nearest inside. An unknown category counts as an average one.
        """
        values = pd.DataFrame([self.default_values | point for point in points], dtype=object)
        for factor in self.factors:
            if factor.ordered:
                values[factor.name] = [_nearest(factor, value) for value in values[factor.name]]
        return encode(self.factors, values)

    def point_of(self, levels: np.ndarray) -> Point:
        """Return the values at these levels, of only the active settings that differ from the defaults."""
        active = switch_off(self.factors, levels[None])[0]
        differs = (active != self.defaults) | self.outside
        return {
            factor.name: factor.values[level]
            for factor, level, is_change in zip(self.factors, active, differs, strict=True)
            if is_change and level < len(factor.values)
        }

    def predictor(
        self, name: str, brief: bool = True, projected: Mapping[str, float] | None = None
    ) -> "Predictor | None":
        """Return a predictor of the metric, or None if the trials are too few, or all alike.

        ``projected`` has the values that stopped trials were heading for, by trial.
        """
        space = self.findings.space_of(name)
        if name not in self.rows or not space:
            return None
        values = self.findings.complete[name].reindex(self.rows.index)
        rows = without_copies(self.rows, values, list(space))
        values = values[rows.index].to_numpy(float)
        works = ~np.isnan(values)
        if works.any() and name == self.findings.objective.name:
            works[works] = ~collapsed(values[works], self.findings.objective.criterion)
        if len(rows[works].drop_duplicates(list(space))) < _LEAST_CONFIGURATIONS or not np.ptp(values[works]):
            return None
        if projected:
            trials = self.findings.trials
            stopped = trials[trials["trial_id"].isin(projected) & ~trials["config_id"].isin(rows["config_id"])]
            heading_for = stopped.drop_duplicates("config_id")["trial_id"].map(projected)
            # One that was heading for a collapse says nothing of the runs that work.
            heading_for = heading_for[heading_for.between(values[works].min(), values[works].max())]
            rows = pd.concat([rows, trials.loc[heading_for.index]])
            values = np.r_[values, heading_for]
            works = np.r_[works, np.ones(len(heading_for), bool)]
        measure = self.findings.measure(name)
        if name in self.findings.study.objectives:
            criterion = measure.criterion
        else:  # a required metric need not have a direction
            criterion = Criterion(1, log=measure.log, negative=measure.negative)
        # A search carries idle settings along with those that gain. With no design to tell them apart, a surrogate
        # in which every setting has some effect would share the gain among them all.
        sparse = self.findings.study.goal == "tune" and name == self.findings.objective.name
        return Predictor(self, list(space), criterion, rows, values, works, brief, sparse)

    def time_predictor(self) -> "Predictor | None":
        """Return a predictor of a trial's seconds, or None unless the settings clearly make some trials slower."""
        used_cache = self.rows.filter(["cached_stages"]).sum(axis=1) > 0
        rows = self.rows[(self.rows["status"] == "complete") & ~used_cache]
        seconds = rows["seconds"].to_numpy(float)
        if len(rows.drop_duplicates(self.names)) < _LEAST_CONFIGURATIONS or not seconds.min() > 0:
            return None
        if not is_notably_slower(*np.quantile(seconds, [0.9, 0.1])):
            return None
        criterion = Criterion(margin=1, minimize=True, log=True)
        predictor = Predictor(self, self.names, criterion, rows, seconds, works=np.ones(len(rows), bool), brief=True)
        return predictor if predictor.fit.evidence > _EVIDENCE_OF_TIME else None


def _nearest(factor: Factor, value: object) -> object:
    if not isinstance(value, int | float):
        return factor.values[len(factor.values) // 2] if factor.continuous else value
    nearest = min(factor.values, key=lambda candidate: abs(candidate - value))
    return value if factor.continuous and factor.values[0] <= value <= factor.values[-1] else nearest


class Predictor:
    """Predicts one metric among the runs that work, in its own units, from the settings ``names`` that bear on it."""

    def __init__(
        self,
        space: SearchSpace,
        names: list[str],
        criterion: Criterion,
        rows: pd.DataFrame,
        values: np.ndarray,
        works: np.ndarray,
        brief: bool,
        sparse: bool = False,
    ) -> None:
        self.space = space
        self.criterion = criterion
        self._columns = [space.names.index(setting) for setting in names]
        levels = encode(space.factors, rows)
        has_ended = (rows["status"] != "pruned").to_numpy()  # a stopped trial might yet have gone wrong
        self._levels = levels[has_ended]
        self._works = works[has_ended]
        factors = [space.factors[index] for index in self._columns]
        settings = rows.loc[works, names]
        analysed = self.criterion.analysed(values[works])
        data = observe(settings, levels[works][:, self._columns], analysed, rows["seed"].to_numpy()[works])
        self.fit = SmoothFit(factors, data, np.random.default_rng(0), brief, sparse)
        self.inclusion = np.zeros(len(space.names))
        """Each searched setting's chance of having any effect on the metric."""
        self.inclusion[self._columns] = self.fit.inclusion
        hypers = self.fit.hypers[:: max(len(self.fit.hypers) // _MEANS, 1)]
        self._means = [Surrogate(factors, self.fit.unit, hyper).mean() for hyper in hypers]

    def __call__(self, levels: np.ndarray) -> np.ndarray:
        """Return the predictions at these (points, factors) levels."""
        active = switch_off(self.space.factors, levels)[:, self._columns]
        return self._in_units(np.mean([mean.at(active).values for mean in self._means], axis=0))

    def lead(self, levels: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Predict how much higher the metric is at one point than at each of (points, factors) others.

        Returns the expected differences and their standard deviations.
        """
        points = np.vstack([levels, others])
        means = self(points)
        active = switch_off(self.space.factors, points)[:, self._columns]
        drawn = self._in_units(np.array([draw.at(active).values for draw in self._draws]))
        return means[0] - means[1:], np.std(drawn[:, :1] - drawn[:, 1:], axis=0)

    @cached_property
    def _draws(self) -> list[Draw]:
        return self.fit.kept_draws()

    def shrunk(self, levels: np.ndarray, means: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Return tried configurations' means, moved towards the prediction as far as luck with seeds may explain."""
        trust = np.full(len(means), _TRUST_WITHOUT_REPLICATES)
        if self.fit.unit.degrees:
            noise = self.fit.unit.within / self.fit.unit.degrees
            missed = max(np.mean(self.fit.errors**2 - noise / self.fit.unit.counts), 1e-12)
            trust = missed / (missed + noise / counts)
        return trust * means + (1 - trust) * self(levels)

    def error(self, level: float) -> float:
        """Return a typical held-out error, near this value of the metric."""
        error = self.fit.scale * float(np.median(np.abs(self.fit.errors))) / 0.675  # a normal's median deviation
        return error * abs(level) if self.criterion.log else error

    @cached_property
    def risk(self) -> Risk | None:
        """The risk of a trial going wrong, or None unless that depends on the settings."""
        if self._works.all():
            return None
        risk = Risk(self.space.factors, self._levels, ~self._works, np.random.default_rng(0))
        return risk if risk.depends_on_settings else None

    def _in_units(self, values: np.ndarray) -> np.ndarray:
        return self.criterion.in_units(self.fit.centre + self.fit.scale * values)
