"""A response with a cliff: the runs that work follow a smooth surface, and the rest collapse to one level.

A smooth surrogate that is made to follow the cliff credits its edge to whichever settings happen to fit.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from recem.analysis.failures.risk import CHAINS, Risk
from recem.analysis.metrics.noise import Observations
from recem.analysis.surrogate.draws import Draw, Points
from recem.analysis.surrogate.fit import Fit, SmoothFit, held_out_weights

_DRAWS_FOR_MEANS = 10


class MixedFit(Fit):
    def __init__(
        self, data: Observations, working: SmoothFit, risk: Risk, collapsed: np.ndarray, rng: np.random.Generator
    ) -> None:
        """Join the fit of the ``working`` runs to the ``collapsed`` ones' values. ``data`` is of all runs."""
        super().__init__(working.factors, data)
        self.working = working
        self.risk = risk
        self.floor = float(collapsed.mean() - self.centre) / self.scale
        self.floor_variance = float(collapsed.var()) / self.scale**2
        self.errors = self._held_out(rng)
        unit = self.unit
        noise = unit.within / unit.degrees if unit.degrees else 0.0
        missed = max(np.mean(self.errors**2 - noise / unit.counts), 1e-12)
        self.seed_shares = np.array(noise / (noise + missed))

    def draws(self, rng: np.random.Generator, count: int | None = None) -> Iterator["MixedDraw"]:
        for draw in self.working.draws(rng, count):
            yield MixedDraw(self, draw, int(rng.integers(CHAINS)))

    def from_working(self, values: np.ndarray) -> np.ndarray:
        return (self.working.centre + self.working.scale * values - self.centre) / self.scale

    def _held_out(self, rng: np.random.Generator) -> np.ndarray:
        levels = self.unit.levels
        working_data = self.working.unit
        if_it_works = np.mean([draw.at(levels).values for draw in self.working.draws(rng, _DRAWS_FOR_MEANS)], axis=0)
        held_out = dict(zip(map(tuple, working_data.levels), working_data.means - self.working.errors, strict=True))
        if_it_works = [held_out.get(tuple(point), value) for point, value in zip(levels, if_it_works, strict=True)]
        working_means = self.from_working(np.array(if_it_works))
        chances = self.risk.by_chain(levels).clip(1e-9, 1 - 1e-9)
        collapsed_share = ((self.unit.means - working_means) / (self.floor - working_means)).clip(0, 1)
        log_losses = -self.unit.counts * (
            collapsed_share * np.log(chances) + (1 - collapsed_share) * np.log(1 - chances)
        )
        chance = np.average(chances, axis=0, weights=held_out_weights(log_losses))
        return self.unit.means - working_means - chance * (self.floor - working_means)


@dataclass(frozen=True)
class MixedDraw:
    fit: MixedFit
    working: Draw
    chain: int
    """The index of the risk's chain that this draw uses."""

    def at(self, levels: np.ndarray) -> "MixedPoints":
        return MixedPoints(self, levels, self.working.at(levels))

    def mean(self, working: np.ndarray, chances: np.ndarray) -> np.ndarray:
        return (1 - chances) * self.fit.from_working(working) + chances * self.fit.floor


@dataclass(frozen=True)
class MixedPoints:
    draw: MixedDraw
    levels: np.ndarray
    working: Points

    @cached_property
    def chances(self) -> np.ndarray:
        return self.draw.fit.risk.by_chain(self.levels, [self.draw.chain])[0]

    @property
    def values(self) -> np.ndarray:
        return self.draw.mean(self.working.values, self.chances)

    @property
    def variances(self) -> np.ndarray:
        fit = self.draw.fit
        drop = fit.from_working(self.working.values) - fit.floor
        if_it_works = self.working.variances * (fit.working.scale / fit.scale) ** 2
        return (1 - self.chances) * (if_it_works + self.chances * drop**2) + self.chances * fit.floor_variance

    def along(self, factor: int) -> np.ndarray:
        return self.draw.mean(
            self.working.along(factor), self.draw.fit.risk.along(self.levels, factor, self.draw.chain)
        )
