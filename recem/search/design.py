"""The explore phase's points."""

from collections.abc import Mapping

from scipy.stats import qmc

from recem.config.settings import Point
from recem.config.space import Range


def sobol_points(space: Mapping[str, Range], count: int, seed: int = 0) -> list[Point]:
    """The first points of one scrambled Sobol sequence, so that a larger count keeps the earlier ones."""
    if not space or not count:
        return [{} for _ in range(count)]
    names = sorted(space)
    units = qmc.Sobol(len(names), rng=seed).random_base2((count - 1).bit_length())[:count]
    return [{name: space[name].at(unit) for name, unit in zip(names, row, strict=True)} for row in units.tolist()]
