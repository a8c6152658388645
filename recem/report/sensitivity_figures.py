"""Drawings of indices and effects. Each takes the table that is published beside it."""

import math
from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from recem.analysis.factors import Factor
from recem.report.style import BLUE, GREEN, GREY, ORANGE, SKY, legend, panels, short
from recem.report.wording import Scale, value_text

_MOST_TICKS = 8


def indices(table: pd.DataFrame) -> Figure:
    figure, (axis,) = panels(1, 1, 0.7 + 0.21 * len(table))
    rows = np.arange(len(table))
    axis.barh(rows, 100 * table["total"], color=SKY, height=0.7, label="with its interactions (total index)")
    axis.barh(rows, 100 * table["first_order"], color=BLUE, height=0.7, label="alone (first-order index)")
    axis.hlines(
        rows, 100 * table["total_low"], 100 * table["total_high"], "black", lw=1, label="90% interval of the total"
    )
    axis.set_yticks(rows, [short(name) for name in table["setting"]])
    axis.set(xlabel="Share of the noise-free variance (%)", ylabel="Setting", ylim=(len(table) - 0.4, -0.6))
    legend(figure, axis)
    return figure


def shares(table: pd.DataFrame) -> Figure:
    figure, (axis,) = panels(1, 1, 0.65 + 0.27 * len(table))
    rows = np.arange(len(table))
    left = np.zeros(len(table))
    for part, colour in zip(table.columns[1:], (BLUE, SKY, ORANGE, GREY), strict=True):
        if table[part].any():
            axis.barh(rows, 100 * table[part], left=left, color=colour, height=0.65, label=part)
        left += 100 * table[part].to_numpy()
    axis.set_yticks(rows, [short(name) for name in table["metric"]])
    axis.set(
        xlabel="Share of the variance between trials (%)", ylabel="Metric", xlim=(0, 100), ylim=(len(table) - 0.4, -0.6)
    )
    legend(figure, axis)
    return figure


def effects(table: pd.DataFrame, factors: Mapping[str, Factor], scale: Scale) -> Figure:
    figure, axes = panels(len(factors), 4, 1.55 if len(factors) > 2 else 2.3, sharey=True)
    for axis, (name, factor) in zip(axes, factors.items(), strict=True):
        own = table[table["setting"] == name]
        _effect(axis, own[own["row"] == "curve"], own[own["row"] == "trial"], factor, scale.factor)
        axis.set_xlabel(short(name, 26))
    curves, trials = (scale.factor * table[table["row"] == row][["mean", "low", "high"]] for row in ("curve", "trial"))
    low = min(curves["low"].min(), trials["mean"].quantile(0.02))
    high = max(curves["high"].max(), trials["mean"].quantile(0.98))
    if scale.measure.log:
        axes[0].set(yscale="log", ylim=(low / (high / low) ** 0.12, high * (high / low) ** 0.05))
    else:
        axes[0].set_ylim(low - 0.12 * (high - low) - 1e-12, high + 0.05 * (high - low) + 1e-12)
    figure.supylabel(short(scale.label, 45), fontsize=8)
    return figure


def risks(table: pd.DataFrame, factors: Mapping[str, Factor]) -> Figure:
    figure, axes = panels(len(factors), 4, 1.55, sharey=True)
    for axis, (name, factor) in zip(axes, factors.items(), strict=True):
        own = table[table["setting"] == name]
        at = lay_out(axis, factor)
        axis.plot(at, 100 * own["risk"], "-" if factor.continuous else "o", color=ORANGE, ms=4)
        _mark(axis, factor, at, own["works"].to_numpy(bool))
        axis.set(xlabel=short(name, 26), ylim=(-12, 103))
    figure.supylabel("Goes wrong (%)", fontsize=8)
    return figure


def _effect(axis: Axes, curve: pd.DataFrame, trials: pd.DataFrame, factor: Factor, times: int) -> None:
    mean, low, high = (times * curve[column].to_numpy(float) for column in ("mean", "low", "high"))
    at = lay_out(axis, factor)
    if factor.continuous:
        dots = trials["value"].to_numpy(float)
        axis.fill_between(at, low, high, color=BLUE, alpha=0.25, lw=0, zorder=2)
        axis.plot(at, mean, color=BLUE, zorder=3)
    else:
        dots = factor.levels(trials["value"]) + np.random.default_rng(0).uniform(-0.25, 0.25, len(trials))
        axis.vlines(at, low, high, BLUE, zorder=3)
        axis.plot(at, mean, "o", color=BLUE, ms=4, zorder=3)
    _mark(axis, factor, at, curve["safe"].to_numpy(bool))
    axis.plot(dots, times * trials["mean"], "o", color=GREY, ms=2, mew=0, alpha=0.55, zorder=1)


def lay_out(axis: Axes, factor: Factor) -> np.ndarray:
    """Give the axis the factor's scale. Returns the place of each level."""
    if not factor.continuous:
        at = np.arange(len(factor.values), dtype=float)
        labels = [short(value_text(value), 12) for value in factor.values]
        every = math.ceil(len(at) / _MOST_TICKS) if factor.ordered else 1
        axis.set_xticks(at[::every], labels[::every], rotation=60 if sum(map(len, labels[::every])) > 21 else 0)
        axis.set_xlim(-0.5, len(at) - 0.5)
        return at
    at = np.array(factor.values, float)
    if factor.log:
        axis.set_xscale("log")
        narrow = at[-1] / at[0] < 30
        axis.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if narrow else (1,), numticks=4))
        axis.xaxis.set_minor_formatter(NullFormatter())
    else:
        axis.xaxis.set_major_locator(MaxNLocator(4))
    axis.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    return at


def _mark(axis: Axes, factor: Factor, at: np.ndarray, chosen: np.ndarray) -> None:
    """A green bar under the chosen levels. The marker shows a stretch of a single cell, which a line would not."""
    foot = axis.get_xaxis_transform()
    if factor.continuous:
        axis.plot(at, np.where(chosen, 0.03, np.nan), "s-", color=GREEN, lw=4, ms=4, mew=0, transform=foot)
    else:
        axis.hlines(np.full(chosen.sum(), 0.03), at[chosen] - 0.3, at[chosen] + 0.3, GREEN, lw=4, transform=foot)


def along_curve(table: pd.DataFrame) -> Figure:
    grid = 100 * table.pivot(index="setting", columns="corrections", values="deviation")
    grid = grid.loc[grid.max(axis=1).sort_values(ascending=False, kind="stable").index]
    figure, (axis,) = panels(1, 1, 0.5 + 0.21 * len(grid))
    top = grid.max(axis=None)
    cells = axis.pcolormesh(grid, cmap="Blues", vmin=0, vmax=top, edgecolors="white", lw=0.5)
    shown = table.pivot(index="setting", columns="corrections", values="total_low").loc[grid.index].to_numpy() >= 0.01
    for (row, column), value in np.ndenumerate(grid.to_numpy()):
        colour = "white" if value > 0.6 * top else "black" if shown[row, column] else GREY
        text = "" if np.isnan(value) else f"{value:.2f}"
        axis.text(column + 0.5, row + 0.5, text, ha="center", va="center", color=colour)
    axis.set_xticks(np.arange(grid.shape[1]) + 0.5, grid.columns)
    axis.set_yticks(np.arange(len(grid)) + 0.5, [short(name) for name in grid.index])
    axis.set(xlabel="Corrections", ylabel="Setting", ylim=(len(grid), 0))
    figure.colorbar(cells, label="Total effect (points)")
    return figure


def pareto(table: pd.DataFrame, first: Scale, second: Scale) -> Figure:
    figure, (axis,) = panels(1, 1, 2.8)
    for chosen, colour, label in ((False, GREY, "other configurations"), (True, BLUE, "Pareto front")):
        rows = table[table["pareto"] == chosen]
        axis.plot(
            first.factor * rows[first.name],
            second.factor * rows[second.name],
            "o",
            color=colour,
            ms=3 + 2 * chosen,
            label=label,
        )
    axis.set(xlabel=first.label, ylabel=second.label)
    legend(figure, axis)
    return figure
