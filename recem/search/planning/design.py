"""The explore phase's points."""

import math
from collections.abc import Iterator, Mapping
from itertools import islice

from scipy.stats import qmc

from recem.config.space import LARGEST_GRID, Choice, Point, Range, Uniform

_BATCH = 256


def sobol_points(space: Mapping[str, Range], count: int, seed: int = 0, may_repeat: bool = False) -> list[Point]:
    """Return the first points of one scrambled Sobol sequence, so that a larger count keeps the earlier ones.

    In a small grid, no cell comes up again before all have had their turn, unless cells ``may_repeat``.
    """
    if not space:
        return [{} for _ in range(count)]
    points = _sequence(space, seed)
    cells = math.prod(map(_size, space.values()))
    if cells <= LARGEST_GRID and not may_repeat:
        points = _in_turns(points, cells)
    return list(islice(points, count))


def _sequence(space: Mapping[str, Range], seed: int) -> Iterator[Point]:
    names = sorted(space)
    sobol = qmc.Sobol(len(names), rng=seed)
    while True:
        for row in sobol.random(_BATCH).tolist():
            yield {name: space[name].at(unit) for name, unit in zip(names, row, strict=True)}


def _size(span: Range) -> float:
    if isinstance(span, Choice):
        return len(span.values)
    return span.high - span.low + 1 if type(span) is Uniform and span.whole else math.inf


def _in_turns(points: Iterator[Point], cells: float) -> Iterator[Point]:
    seen: set[tuple] = set()
    for point in points:
        if (cell := tuple(point.values())) not in seen:
            seen.add(cell)
            yield point
        if len(seen) == cells:
            seen.clear()
