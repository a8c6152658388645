"""Settings as the analysis sees them: a few levels each, equally likely, in the search space's own scale."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import qmc

from recem.config.space import Choice, Log, Range, Uniform, holds

CELLS = 64
_LEAST_EVIDENCE = 3


@dataclass(frozen=True)
class Gate:
    """The levels of a parent at which a factor is active. The last entry of ``open`` is for an inactive parent."""

    parent: int
    open: np.ndarray


@dataclass(frozen=True)
class Factor:
    """One setting, cut into L levels. Level L, which is ``len(values)``, stands for "inactive"."""

    name: str
    span: Range
    values: list[Any]
    """The choices, or the centres of equal cells of a numeric range."""
    gates: tuple[Gate, ...] = ()
    works: np.ndarray | None = None
    """Whether training works at each level, if there are any at which it does not."""

    @staticmethod
    def of(name: str, span: Range) -> "Factor":
        if isinstance(span, Uniform) and span.whole and not isinstance(span, Log) and span.high - span.low < CELLS // 2:
            span = Choice(*range(int(span.low), int(span.high) + 1))
        if isinstance(span, Uniform):
            return Factor(name, span, [span.at((cell + 0.5) / CELLS) for cell in range(CELLS)])
        numeric = all(isinstance(value, int | float) and not isinstance(value, bool) for value in span.values)
        return Factor(name, span, sorted(span.values) if numeric else list(span.values))

    @property
    def continuous(self) -> bool:
        return isinstance(self.span, Uniform)

    @property
    def ordered(self) -> bool:
        return not isinstance(self.values[0], str | bool)

    @property
    def log(self) -> bool:
        return isinstance(self.span, Log)

    @property
    def kept(self) -> np.ndarray:
        """The levels that are averaged over."""
        return np.arange(len(self.values)) if self.works is None else np.flatnonzero(self.works)

    def stretches(self, chosen: np.ndarray) -> list[Any]:
        """Return the values of the chosen levels; or, for a numeric range, their stretches as [low, high]."""
        if not isinstance(self.span, Uniform):
            return [value for value, is_chosen in zip(self.values, chosen, strict=True) if is_chosen]
        starts = [self.span.low, *self.values[1:]]
        ends = [*self.values[:-1], self.span.high]
        runs = [list(run) for is_chosen, run in groupby(range(len(chosen)), key=chosen.__getitem__) if is_chosen]
        return [[starts[run[0]], ends[run[-1]]] for run in runs]

    def working_range(self) -> list[Any]:
        return self.stretches(np.isin(np.arange(len(self.values)), self.kept))

    def levels(self, column: pd.Series) -> np.ndarray:
        if isinstance(self.span, Choice):
            position = {value: level for level, value in enumerate(self.values)}
            return np.array([position.get(value, len(self.values)) for value in column], np.intp)
        scale = np.log if self.log else np.asarray
        pad = 0.5 * self.span.whole
        low, high = scale([self.span.low - pad, self.span.high + pad])
        unit = (scale(column.to_numpy(float, na_value=np.nan)) - low) / (high - low)
        return np.nan_to_num((unit * CELLS).clip(0, CELLS - 1), nan=CELLS).astype(np.intp)

    def level_of(self, value: object) -> int:
        """Return the level of one value, or -1 if the range does not hold it."""
        return int(self.levels(pd.Series([value], dtype=object))[0]) if holds(self.span, value) else -1


def encode(factors: Sequence[Factor], rows: pd.DataFrame) -> np.ndarray:
    """Return the rows' levels, as (rows, factors)."""
    return np.stack([factor.levels(rows[factor.name]) for factor in factors], axis=1)


def with_gates(factors: Sequence[Factor], levels: np.ndarray) -> list[Factor]:
    """Find, for each factor with empty cells, the settings that switch it off."""
    empty = levels == [len(factor.values) for factor in factors]
    gated = list(factors)
    for child in np.flatnonzero(empty.any(0)).tolist():
        # A parent is empty less often than its child, which rules out cycles.
        parents = np.flatnonzero(empty.sum(0) < empty[:, child].sum()).tolist()
        candidates = [Gate(p, _open_levels(factors[p], levels[:, p], empty[:, child])) for p in parents]
        gates = []
        explained = np.zeros(len(levels), bool)
        for gate in sorted(candidates, key=lambda gate: gate.open[levels[:, gate.parent]].sum()):
            closed = ~gate.open[levels[:, gate.parent]]
            if (closed & ~explained).any():
                gates.append(gate)
                explained |= closed
        if (explained == empty[:, child]).all():
            gated[child] = replace(factors[child], gates=tuple(gates))
    return gated


def _open_levels(parent: Factor, levels: np.ndarray, off: np.ndarray) -> np.ndarray:
    count = len(parent.values) + 1
    seen = np.bincount(levels, minlength=count)
    on = np.bincount(levels[~off], minlength=count)
    if not parent.continuous:
        return (on > 0) | (seen < min(_LEAST_EVIDENCE, off.sum()))
    opened = np.ones(count, bool)
    opened[-1] = on[-1] > 0 or not seen[-1]
    cells = np.arange(CELLS)
    on_at = levels[~off & (levels < CELLS)]
    off_at = levels[off & (levels < CELLS)]
    if min(len(on_at), len(off_at)) >= _LEAST_EVIDENCE:  # a threshold, perhaps
        if on_at.max() < off_at.min():
            opened[:-1] = cells <= (on_at.max() + off_at.min() - 1) / 2
        elif off_at.max() < on_at.min():
            opened[:-1] = cells >= (off_at.max() + on_at.min() + 1) / 2
    return opened


def switch_off(factors: Sequence[Factor], levels: np.ndarray) -> np.ndarray:
    """Return the same points, with every factor whose gate is closed made inactive."""
    levels = levels.copy()
    changed = True
    while changed:
        changed = False
        for index, factor in enumerate(factors):
            for gate in factor.gates:
                closing = ~gate.open[levels[:, gate.parent]] & (levels[:, index] < len(factor.values))
                levels[closing, index] = len(factor.values)
                changed |= bool(closing.any())
    return levels


def varied(points: np.ndarray, index: int, levels: np.ndarray) -> np.ndarray:
    """Return (points * levels, factors): each of the (points, factors), with one factor at each of these levels."""
    moved = np.repeat(points, len(levels), axis=0)
    moved[:, index] = np.tile(levels, len(points))
    return moved


def sample(factors: Sequence[Factor], power: int, rng: np.random.Generator) -> np.ndarray:
    """Return 2^power quasi-random points of the space, before any factor is switched off."""
    unit = qmc.Sobol(len(factors), rng=rng).random_base2(power)
    kept = [factor.kept for factor in factors]
    return np.stack([levels[(u * len(levels)).astype(np.intp)] for levels, u in zip(kept, unit.T, strict=True)], axis=1)
