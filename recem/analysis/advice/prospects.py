"""What the search's trials say that a configuration is worth, and which of its changes it owes that to."""

import numpy as np

from recem.analysis.failures.regions import MOST_RISK
from recem.analysis.surrogate.factors import switch_off, varied
from recem.analysis.surrogate.predictor import Predictor, SearchSpace
from recem.config.requirements import Requirement
from recem.config.space import searched_point

PLAUSIBLE = 0.3
LIKELY = 0.67
EVIDENT = 1.28
CLEAR = 2.0
"""The four degrees of evidence, in standard deviations: such gains are real with chances of 62%, 75%, 90% and 98%."""
_LEAST_INCLUSION = 0.65
"""The chance of having any effect from which a setting is credited with a gain. Without evidence, it is a half."""
_PASSES = 3
_PENALTY = 20.0
"""The cost of missing a requirement, and again of each deviation of the miss, in deviations of the objective."""


class Prospects:
    """Rates configurations by their worth: the predicted gain, less a penalty if one may break a requirement or fail.

    Configurations are given by their levels: one as (factors,), and several as (points, factors).
    """

    def __init__(self, space: SearchSpace, objective: Predictor) -> None:
        self.space = space
        self.objective = objective
        self.sign = objective.criterion.sign
        self.baseline = float(objective(space.defaults[None])[0])
        self.unit = _deviation(objective)
        study = space.findings.study
        predictors = {requirement: space.predictor(requirement.metric) for requirement in study.requirements}
        self.required = {requirement: predictor for requirement, predictor in predictors.items() if predictor}
        self.of_defaults = {
            requirement: float(predictor(space.defaults[None])[0]) for requirement, predictor in self.required.items()
        }
        self.cautions = {requirement: self._caution(requirement) for requirement in self.required}
        """How far inside each requirement's bound a configuration should be predicted to lie."""
        self.most_risk = MOST_RISK
        if objective.risk:
            ranges = study.ranges
            tried = space.levels_of([searched_point(row, ranges) for row in space.rows.to_dict("records")])
            self.most_risk += float(objective.risk(tried).min())

    def gain(self, levels: np.ndarray) -> np.ndarray:
        return self.sign * (self.objective(levels) - self.baseline)

    def worth(self, levels: np.ndarray) -> np.ndarray:
        return self.gain(levels) - self.penalty(levels)

    def least_gain(self, point: np.ndarray) -> float:
        """Return the least gain for which a change to this configuration is worth making."""
        return self.objective.criterion.worth_a_change(float(self.objective(point[None])[0]))

    def penalty(self, levels: np.ndarray, values: dict[Requirement, np.ndarray] | None = None) -> np.ndarray:
        """Return each configuration's penalty for missing requirements and for risking failure.

        ``values`` are those of the required metrics, where they are known better than by prediction.
        """
        missed = self._excess_risk(levels)
        for requirement, predictor in self.required.items():
            missed += self._shortfall(requirement, values[requirement] if values else predictor(levels))
        return self.unit * _PENALTY * (missed + (missed > 0))

    def _shortfall(self, requirement: Requirement, values: np.ndarray) -> np.ndarray:
        """Return how far each value is from safely meeting a requirement, in deviations of the required metric."""
        caution = self.cautions[requirement]
        slack = np.nan_to_num(requirement.slack(values, self.of_defaults[requirement]), nan=-caution - 1)
        return (caution - slack).clip(min=0) / _deviation(self.required[requirement])

    def _caution(self, requirement: Requirement) -> float:
        """Return a distance to keep from the bound. An optimum right on it would miss in half of all confirmations."""
        of_defaults = self.of_defaults[requirement]
        error = self.required[requirement].error(of_defaults)
        room = requirement.slack(of_defaults, of_defaults)
        return min(error, room / 2) if room >= 0 else error

    def _excess_risk(self, levels: np.ndarray) -> np.ndarray:
        risk = self.objective.risk
        if risk is None:
            return np.zeros(len(levels))
        return (risk(switch_off(self.space.factors, levels)) - self.most_risk).clip(min=0)

    def climb(self, start: np.ndarray, among: np.ndarray | None = None) -> np.ndarray:
        """Move one setting at a time to its best level, until none moves. Only the factors ``among`` those move."""
        point = start.copy()
        for _ in range(_PASSES):
            before = point.copy()
            for index in range(len(point)) if among is None else among:
                moved = self.along(point, index)
                if np.ptp(worths := self.worth(moved)):
                    point = moved[worths.argmax()]
            if (point == before).all():
                break
        return point

    def along(self, point: np.ndarray, index: int) -> np.ndarray:
        """Return the point with one factor at each of its levels."""
        return varied(point[None], index, np.arange(len(self.space.factors[index].values)))

    def is_better(self, point: np.ndarray, others: np.ndarray, evidence: float = EVIDENT) -> np.ndarray:
        """Return, for each of the others, whether the point is shown to gain enough over it, or is less likely to fail.

        A gain counts only if a setting that probably has an effect differs. One that is paid for in a required metric
        must be evident.
        """
        lead, deviation = self.objective.lead(point, others)
        needed = np.full(len(others), evidence)
        for requirement, predictor in self.required.items():
            ahead, spread = predictor.lead(point, others)
            needed[requirement.sign * ahead < -EVIDENT * spread] = max(evidence, EVIDENT)
        gains = self.sign * lead > np.maximum(needed * deviation, self.least_gain(point))
        active = switch_off(self.space.factors, np.vstack([point, others]))
        gains &= ((active[1:] != active[0]) & (self.objective.inclusion >= _LEAST_INCLUSION)).any(axis=1)
        return (gains & self.objective.fit.predicts) | (self._excess_risk(others) > self._excess_risk(point[None]))

    def serves(
        self, requirement: Requirement, point: np.ndarray, others: np.ndarray, surely: bool = False
    ) -> np.ndarray:
        """Return, for each of the others, whether it may miss the requirement and the point is shown to do better.

        With ``surely``, it must be evident that the other misses it.
        """
        predictor = self.required[requirement]
        of_defaults = self.of_defaults[requirement]
        values = predictor(others)
        misses = self._shortfall(requirement, values) > 0
        if surely:
            misses &= ~(requirement.slack(values, of_defaults) > -EVIDENT * predictor.error(of_defaults))
        lead, deviation = predictor.lead(point, others)
        return misses & (requirement.sign * lead > EVIDENT * deviation)


def _deviation(predictor: Predictor) -> float:
    return float(np.std(predictor.criterion.in_units(predictor.fit.data.means)))
