"""Each setting's effect at one configuration. Where settings interact, it is not the effect on average."""

from dataclasses import replace

import numpy as np

from recem.analysis.metrics.criterion import Criterion
from recem.analysis.sensitivity.effects import Effect
from recem.analysis.sensitivity.indices import sweep_of
from recem.analysis.surrogate.factors import Factor, switch_off
from recem.analysis.surrogate.fit import Fit
from recem.config.space import Point

_WORTH_A_MOVE = 0.5
"""How many margins short the best value on average must fall to be given up, since it is the better estimate."""
_MOST_MOVES = 12


def with_joint_advice(
    effects: dict[str, Effect], fit: Fit, criterion: Criterion, recommended: Point
) -> dict[str, Effect]:
    """Return the effects with advised values that are best together, and safe ones that are safe where they are used.

    That is at the ``recommended`` values, and at the advised ones for the settings that it leaves out.
    """
    factors = [effect.factor for effect in effects.values()]
    slices = _Slices(factors, fit, criterion)
    on_average = np.array([effect.best for effect in effects.values()])
    best_tried = fit.data.levels[(criterion.sign * fit.data.means).argmax()]
    advised = slices.climb(on_average)
    rival = slices.climb(_where_usable(factors, best_tried, on_average))
    if slices.shortfall(np.array([slices.value_at(advised), slices.value_at(rival)]))[0] > _WORTH_A_MOVE:
        advised = rival
    given = [factor.level_of(recommended.get(factor.name)) for factor in factors]
    curves = slices.through(_where_usable(factors, np.array(given), advised))
    updated = {}
    for (name, effect), level, curve in zip(effects.items(), advised, curves, strict=True):
        safe = effect.safe.copy()
        safe[effect.factor.kept] &= slices.shortfall(curve[effect.factor.kept]) <= 1
        updated[name] = replace(effect, safe=safe, advised=int(level))
    return updated


def _where_usable(factors: list[Factor], levels: np.ndarray, otherwise: np.ndarray) -> np.ndarray:
    return np.where([level in factor.kept for factor, level in zip(factors, levels, strict=True)], levels, otherwise)


class _Slices:
    """Slices through the mean response, in the analysed metric."""

    def __init__(self, factors: list[Factor], fit: Fit, criterion: Criterion) -> None:
        self._factors = factors
        self._fit = fit
        self._criterion = criterion
        self._draws = fit.kept_draws()

    def value_at(self, point: np.ndarray) -> float:
        levels = switch_off(self._factors, point[None])
        return self._fit.centre + self._fit.scale * float(np.mean([draw.at(levels).values for draw in self._draws]))

    def through(self, point: np.ndarray) -> list[np.ndarray]:
        """Return, for each factor, the response at its levels while the others stay."""
        evaluated = [draw.at(switch_off(self._factors, point[None])) for draw in self._draws]
        sweeps = (
            [sweep_of(self._factors, of_draw, point[None], index)[0] for of_draw in evaluated]
            for index in range(len(point))
        )
        return [self._fit.centre + self._fit.scale * np.mean(sweep, axis=0) for sweep in sweeps]

    def shortfall(self, values: np.ndarray) -> np.ndarray:
        """Return how far each value falls short of the best of them, in margins."""
        criterion = self._criterion
        return criterion.gap(values[(criterion.sign * values).argmax()], values) / criterion.margin

    def climb(self, start: np.ndarray) -> np.ndarray:
        """Make the move of one setting that gains most, while any is worth it."""
        point = start.copy()
        for _ in range(_MOST_MOVES):
            moves = []
            for index, (factor, curve) in enumerate(zip(self._factors, self.through(point), strict=True)):
                shortfalls = self.shortfall(curve[factor.kept])
                moves.append((shortfalls[factor.kept == point[index]][0], index, factor.kept[shortfalls.argmin()]))
            gain, index, level = max(moves)
            if not gain > _WORTH_A_MOVE:
                break
            point[index] = level
        return point
