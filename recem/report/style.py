"""One look for every figure: Okabe and Ito's colour-blind safe palette, at a paper's text size."""

import math
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

BLUE, ORANGE, GREEN, SKY, GREY = "#0072B2", "#E69F00", "#009E73", "#56B4E9", "#777777"
PALETTE = (BLUE, ORANGE, GREEN, "#D55E00", "#CC79A7", SKY, "#000000")
WIDTH = 7.2
_SETTINGS: Any = {
    "font.size": 8,
    "axes.titlesize": 8.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
    "lines.linewidth": 1.4,
    "text.parse_math": False,  # a user's "$" stays a dollar sign
    "svg.hashsalt": "recem",  # or the ids in an SVG differ from run to run
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
}


def styled() -> Any:
    return matplotlib.rc_context(_SETTINGS)


def panels(count: int, columns: int, height: float, **shared: Any) -> tuple[Figure, list[Axes]]:
    """A grid of ``count`` panels, each ``height`` inches tall."""
    columns = min(columns, count)
    rows = math.ceil(count / columns)
    figure = Figure((WIDTH, rows * height + 0.35), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, **shared).flat)
    for spare in axes[count:]:
        spare.remove()
    return figure, axes[:count]


def line(index: int) -> dict[str, Any]:
    """No two of 28 lines look alike, and neighbours differ in their dashes, so that one never hides the other."""
    return {"color": PALETTE[index % len(PALETTE)], "linestyle": ("-", "--", "-.", ":")[index % 4]}


def legend(figure: Figure, axis: Axes, columns: int = 4) -> None:
    figure.legend(*axis.get_legend_handles_labels(), loc="outside lower center", ncols=columns)


def short(text: object, most: int = 34) -> str:
    return str(text) if len(str(text)) <= most else f"{str(text)[: most - 1]}…"
