"""An axis over one setting's values, with its safe, default and recommended values marked."""

import math
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.lines import Line2D
from matplotlib.ticker import FixedLocator, FuncFormatter, MaxNLocator, NullLocator

from recem.analysis.surrogate.factors import Factor
from recem.config.space import holds
from recem.report.document import Marks
from recem.report.figures.style import GREEN, RED, short
from recem.report.text.wording import exact_text, value_text

PANEL_WIDTH = 1.35
_LOOKS: dict[str, dict[str, Any]] = {
    "default": {"color": "black", "linestyle": (0, (2, 2)), "linewidth": 1.1, "zorder": 5},
    "recommended": {"color": RED, "linewidth": 1.3, "zorder": 4},
}
_MOST_TICKS = 8


def lay_out(axis: Axes, factor: Factor) -> np.ndarray:
    """Give the horizontal axis the factor's scale, and return the place of each level."""
    if factor.log:
        axis.set_xscale("log")
    at = tick(axis.xaxis, factor)
    if not factor.continuous:
        axis.set_xlim(-0.5, len(at) - 0.5)
    return at


def tick(axis: Axis, factor: Factor, most: int = 3) -> np.ndarray:
    """Set the ticks of a factor's axis, and return the place of each level. A numeric range gets about ``most``."""
    if not factor.continuous:
        at = np.arange(len(factor.values), dtype=float)
        every = math.ceil(len(at) / _MOST_TICKS) if factor.ordered else 1
        labels = [short(value_text(value), 12) for value in factor.values][::every]
        is_crowded = axis.axis_name == "x" and len(labels) * (max(map(len, labels)) + 1) > 21  # type: ignore[attr-defined]
        axis.set_ticks(at[::every], labels, rotation=60 if is_crowded else 0)
        return at
    at = np.array(factor.values, float)
    decades = range(math.ceil(math.log10(at[0]) - 0.1), math.floor(math.log10(at[-1]) + 1.1)) if factor.log else ()
    if len(decades) > 1:
        every = math.ceil(len(decades) / most)
        axis.set_major_locator(FixedLocator([10.0**power for power in decades[::every]]))
    else:
        has_long_labels = not 0.1 <= np.abs(at).max() < 1e4
        axis.set_major_locator(MaxNLocator(most - 1 if has_long_labels else most, min_n_ticks=2))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    return at


def place_of(factor: Factor, value: Any) -> float | None:
    """Return a value's place on the factor's axis, or None if it lies outside the factor's range."""
    if not holds(factor.span, value):
        return None
    return float(value) if factor.continuous else factor.values.index(value)


def mark_values(axis: Axes, factor: Factor, marks: Marks) -> None:
    """Mark the default and the recommended value. The title gives them too, since one may lie outside the range."""
    values = {kind: point[factor.name] for kind, point in marks.items() if point.get(factor.name) is not None}
    for kind, value in values.items():
        if (at := place_of(factor, value)) is not None:
            axis.axvline(at, **_LOOKS[kind])
    texts = [f"{kind} {short(exact_text(value), 12)}" for kind, value in values.items()]
    if len(values) > 1 and values["default"] == values["recommended"]:
        texts = [f"{texts[0]}, kept"]
    axis.set_title("\n".join(texts), fontsize=7, pad=3)


def mark_levels(axis: Axes, factor: Factor, at: np.ndarray, chosen: np.ndarray) -> None:
    if factor.continuous:
        edges = np.diff(np.r_[0, chosen, 0].astype(int))
        stretches = zip(at[edges[:-1] > 0], at[edges[1:] < 0], strict=True)
    else:
        stretches = zip(at[chosen] - 0.25, at[chosen] + 0.25, strict=True)
    for ends in stretches:
        mark_stretch(axis, ends)


def mark_stretch(axis: Axes, ends: Any) -> None:
    """Draw a green bar at the foot. The markers show a stretch of a single point, which a line would not."""
    axis.plot(ends, [0.03, 0.03], "s-", color=GREEN, lw=4, ms=4, mew=0, transform=axis.get_xaxis_transform())


def key(marks: Marks, bar: str) -> dict[str, Artist]:
    """Return the legend's entries for the marks, and for the green ``bar``."""
    lines: dict[str, Artist] = {kind: Line2D([], [], **_LOOKS[kind]) for kind, point in marks.items() if point}
    return lines | {bar: Line2D([], [], color=GREEN, lw=4)}
