"""Drawings of how a search went."""

from collections.abc import Mapping, Sequence

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from recem.report.figures.style import BLUE, GREY, LIGHT_GREY, RED, SKY, panels, plain_log_ticks, wrapped
from recem.report.text.wording import Scale

_MOST_DOTS = 1000
_PHASES = {
    "explore": (LIGHT_GREY, "exploring trials"),
    "optimize": (SKY, "optimizing trials"),
    "": (LIGHT_GREY, "trials"),
}


def progress(figure: Figure, table: pd.DataFrame, scale: Scale, cost: str, confirmed: Mapping[str, float]) -> None:
    """Draw the best score so far. ``confirmed`` has the ``default`` and ``recommended`` configurations' mean scores."""
    (axis,) = panels(figure, 1, 1, 2.3)
    dots = table.iloc[:: len(table) // _MOST_DOTS + 1]
    for phase, rows in dots.groupby("phase", sort=False) if "phase" in dots else [("", dots)]:
        colour, label = _PHASES[phase]
        axis.plot(rows["spent"], scale.factor * rows["score"], "o", color=colour, ms=3, mew=0, label=label)
    axis.plot(table["spent"], scale.factor * table["best"], drawstyle="steps-post", color=BLUE, label="best so far")
    for kind, score in confirmed.items():
        look = {"color": "black", "ls": (0, (2, 2)), "zorder": 3} if kind == "default" else {"color": RED}
        axis.axhline(scale.factor * score, lw=1.1, label=f"{kind}, confirmed", **look)
    if scale.measure.log_axis:
        axis.set_yscale("log")
        plain_log_ticks(axis.yaxis)
    else:  # the worst trials would flatten the rest
        worst = scale.sign * (scale.sign * table["score"]).quantile(0.1)
        levels = [scale.factor * level for level in (worst, table["best"].iloc[-1], *confirmed.values())]
        if padding := 0.08 * (max(levels) - min(levels)):
            axis.set_ylim(min(levels) - padding, max(levels) + padding)
    axis.set(xlabel=cost, ylabel=wrapped(scale.label, 1.9), xlim=(0, None))


def held_out(figure: Figure, table: pd.DataFrame, scales: Sequence[Scale]) -> None:
    axes = panels(figure, len(scales), 4, 2.1 if len(scales) > 1 else 2.6, narrow=2)
    for axis, scale in zip(axes, scales, strict=True):
        scores = scale.factor * table[table["metric"] == scale.name][["predicted", "measured"]]
        ends = [scores.min(axis=None), scores.max(axis=None)]
        axis.plot(ends, ends, color=GREY, lw=0.8)
        axis.plot(scores["predicted"], scores["measured"], "o", color=BLUE, ms=2.5, mew=0)
        axis.set_title(wrapped(scale.label, 1.35 if len(scales) > 1 else 2.5, lines=3))
        axis.set_box_aspect(1)
        if scale.measure.log_axis:
            axis.set(xscale="log", yscale="log")
        for side in (axis.xaxis, axis.yaxis):
            if scale.measure.log_axis:
                plain_log_ticks(side)
            else:
                side.set_major_locator(MaxNLocator(3))
        axis.set(xlabel="Predicted", ylabel="Measured")


def pareto(figure: Figure, table: pd.DataFrame, first: Scale, second: Scale) -> None:
    (axis,) = panels(figure, 1, 1, 2.6)
    for chosen, colour, size, label in ((False, GREY, 3, "other configurations"), (True, BLUE, 5, "Pareto front")):
        rows = table[table["pareto"] == chosen]
        axis.plot(
            first.factor * rows[first.name], second.factor * rows[second.name], "o", c=colour, ms=size, label=label
        )
    axis.set(xlabel=wrapped(first.label, 2.6), ylabel=wrapped(second.label, 2.1))
