"""Drawings of indices and effects."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from recem.analysis.surrogate.factors import Factor
from recem.report.document import Marks
from recem.report.figures import setting_axes
from recem.report.figures.style import (
    BLUE,
    GREY,
    LIGHT_GREY,
    ORANGE,
    RED,
    SKY,
    is_narrow,
    legend,
    panels,
    plain_log_ticks,
    row_height,
    row_labels,
    wrapped,
)
from recem.report.text.labels import Labels
from recem.report.text.wording import Scale


def indices(figure: Figure, table: pd.DataFrame, labels: Labels) -> None:
    (axis,) = panels(figure, 1, 1, 0.5 + row_height() * len(table))
    rows = np.arange(len(table))
    axis.barh(rows, 100 * table["total"], color=SKY, height=0.7, label="with others (total index)")
    axis.barh(rows, 100 * table["first_order"], color=BLUE, height=0.7, label="alone (first-order index)")
    axis.hlines(rows, 100 * table["total_low"], 100 * table["total_high"], "black", lw=1, label="90% interval")
    row_labels(axis, [labels.title(name) for name in table["setting"]])
    axis.set_xlabel("Share of the variation (%)")


def sizes(figure: Figure, table: pd.DataFrame, scale: Scale) -> None:
    (axis,) = panels(figure, 1, 1, 0.5 + row_height() * len(table))
    rows = np.arange(len(table))
    low, high = (scale.factor * table[end] for end in ("effect_at_least", "effect_at_most"))
    axis.hlines(rows, low, high, BLUE, label="90% interval")
    axis.plot(scale.factor * table["effect"], rows, "o", color=BLUE, ms=4, label="estimate")
    axis.axvline(scale.factor * scale.measure.margin_in_units, color="black", ls="--", lw=1, label="margin")
    row_labels(axis, [scale.labels.title(name) for name in table["setting"]])
    axis.set(xlabel=f"Worst to best value{scale.gap_unit}", xlim=(0, None))


def shares(figure: Figure, table: pd.DataFrame, labels: Labels) -> None:
    (axis,) = panels(figure, 1, 1, 0.5 + (0.42 if is_narrow() else 0.32) * len(table))
    rows = np.arange(len(table))
    left = np.zeros(len(table))
    for part, colour in zip(table.columns[1:], (BLUE, SKY, ORANGE, GREY), strict=True):
        if table[part].any():
            axis.barh(rows, 100 * table[part], left=left, color=colour, height=0.65, label=part)
        left += 100 * table[part].to_numpy()
    row_labels(axis, [labels.title(name) for name in table["metric"]], lines=3)
    axis.set(xlabel="Share of the variance (%)", xlim=(0, 100))


def effects(figure: Figure, table: pd.DataFrame, factors: Mapping[str, Factor], scale: Scale, marks: Marks) -> None:
    axes = _setting_panels(figure, factors)
    for axis, (name, factor) in zip(axes, factors.items(), strict=True):
        rows = table[table["setting"] == name]
        _effect(axis, rows[rows["row"] == "curve"], rows[rows["row"] == "trial"], factor, scale.factor)
        _name_panel(axis, factor, scale.labels, marks)
    curves, trials = (scale.factor * table[table["row"] == row][["mean", "low", "high"]] for row in ("curve", "trial"))
    low = min(curves["low"].min(), trials["mean"].quantile(0.02))
    high = max(curves["high"].max(), trials["mean"].quantile(0.98))
    if scale.measure.log_axis:
        axes[0].set(yscale="log", ylim=(low / (high / low) ** 0.12, high * (high / low) ** 0.05))
        plain_log_ticks(axes[0].yaxis)
    else:
        axes[0].set_ylim(low - 0.12 * (high - low) - 1e-12, high + 0.05 * (high - low) + 1e-12)
    figure.supylabel(wrapped(scale.label, figure.get_figheight()))
    legend(figure, setting_axes.key(marks, "safe"))


def _effect(axis: Axes, curve: pd.DataFrame, trials: pd.DataFrame, factor: Factor, multiplier: int) -> None:
    mean, low, high = (multiplier * curve[column].to_numpy(float) for column in ("mean", "low", "high"))
    at = setting_axes.lay_out(axis, factor)
    if factor.continuous:
        dots = trials["value"].to_numpy(float)
        axis.fill_between(at, low, high, color=BLUE, alpha=0.25, lw=0, zorder=2)
        axis.plot(at, mean, color=BLUE, zorder=6)
    else:
        dots = factor.levels(trials["value"]) + np.random.default_rng(0).uniform(-0.25, 0.25, len(trials))
        axis.vlines(at, low, high, BLUE, lw=2.2, zorder=6)
        axis.plot(at, mean, "o", color=BLUE, ms=4.5, zorder=6)
    setting_axes.mark_levels(axis, factor, at, curve["safe"].to_numpy(bool))
    axis.plot(dots, multiplier * trials["mean"], "o", color=LIGHT_GREY, ms=2, mew=0, zorder=1)


def risks(figure: Figure, table: pd.DataFrame, factors: Mapping[str, Factor], labels: Labels, marks: Marks) -> None:
    axes = _setting_panels(figure, factors)
    for axis, (name, factor) in zip(axes, factors.items(), strict=True):
        rows = table[table["setting"] == name]
        at = setting_axes.lay_out(axis, factor)
        failed = rows["went_wrong"].to_numpy()
        axis.plot(at, 100 * rows["risk"], "-" if factor.continuous else "o", color=ORANGE, ms=4, zorder=6)
        if factor.continuous:
            axis.plot(at[failed > 0], np.full((failed > 0).sum(), 108), "x", color="black", ms=3, mew=0.7)
        else:
            for place, count, trials in zip(at, failed, rows["trials"], strict=True):
                axis.text(place, 106, f"{count}/{trials}" if count else "", ha="center", fontsize=6)
        setting_axes.mark_levels(axis, factor, at, rows["works"].to_numpy(bool))
        _name_panel(axis, factor, labels, marks)
        axis.set(ylim=(-12, 118), yticks=[0, 50, 100])
    figure.supylabel("Chance of going wrong (%)")
    crosses = {"a trial went wrong": Line2D([], [], ls="", marker="x", color="black", ms=3, mew=0.7)}
    has_crosses = any(factor.continuous for factor in factors.values())
    legend(figure, setting_axes.key(marks, "working range") | (crosses if has_crosses else {}))


def _setting_panels(figure: Figure, factors: Mapping[str, Factor]) -> list[Axes]:
    is_large = len(factors) <= 2 and not is_narrow()
    return panels(figure, len(factors), 4, 2.4 if is_large else 1.8, narrow=2, sharey=True, gridspec_kw={"hspace": 0.1})


def _name_panel(axis: Axes, factor: Factor, labels: Labels, marks: Marks) -> None:
    axis.set_xlabel(wrapped(labels.title(factor.name), setting_axes.PANEL_WIDTH))
    setting_axes.mark_values(axis, factor, marks)


def interaction(figure: Figure, table: pd.DataFrame, pair: tuple[Factor, Factor], scale: Scale, marks: Marks) -> None:
    (axis,) = panels(figure, 1, 1, 2.7)
    columns, x_edges = _cells(pair[0], table["first"].drop_duplicates())
    rows, y_edges = _cells(pair[1], table["second"].drop_duplicates())
    grid = np.full((len(x_edges) - 1, len(y_edges) - 1), np.nan)
    grid[np.ix_(columns, rows)] = scale.factor * table["mean"].to_numpy().reshape(len(columns), -1)
    colours = "viridis" if scale.sign > 0 else "viridis_r"
    mesh = axis.pcolormesh(
        x_edges, y_edges, grid.T, cmap=colours, norm=LogNorm() if scale.measure.log_axis else None, antialiased=False
    )
    axis.set(xscale="log" if pair[0].log else "linear", yscale="log" if pair[1].log else "linear")
    for side, factor in zip((axis.xaxis, axis.yaxis), pair, strict=True):
        setting_axes.tick(side, factor, most=3 if is_narrow() else 6)
        side.set_label_text(wrapped(scale.labels.title(factor.name), 2.0))
    looks = {"default": ("o", "white", 9), "recommended": ("*", RED, 11)}
    for kind, point in marks.items():
        x, y = (setting_axes.place_of(factor, point.get(factor.name)) for factor in pair)
        if x is not None and y is not None:
            marker, colour, size = looks[kind]
            axis.plot(x, y, marker, mfc=colour, mec="black", mew=0.6, ms=size, label=kind, clip_on=False)
    bar = figure.colorbar(mesh, label=wrapped(scale.label, 2.1))
    if scale.measure.log_axis:
        plain_log_ticks(bar.ax.yaxis)


def _cells(factor: Factor, values: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Return the cell of each value along one side of the interaction map, and the edges of all cells there."""
    if not factor.continuous:
        return factor.levels(values), np.arange(len(factor.values) + 1) - 0.5
    at = values.to_numpy(float)
    stretches = factor.working_range()
    between = np.sqrt(at[1:] * at[:-1]) if factor.log else (at[1:] + at[:-1]) / 2
    return np.arange(len(at)), np.r_[stretches[0][0], between, stretches[-1][1]]


def along_curve(figure: Figure, table: pd.DataFrame, labels: Labels) -> None:
    grid = 100 * table.pivot(index="setting", columns="corrections", values="deviation")
    grid = grid.loc[grid.max(axis=1).sort_values(ascending=False, kind="stable").index]
    (axis,) = panels(figure, 1, 1, 0.6 + row_height() * len(grid))
    top = grid.max(axis=None)
    edges = (np.arange(count + 1) - 0.5 for count in reversed(grid.shape))
    axis.pcolormesh(*edges, grid, cmap="Blues", vmin=0, vmax=top, edgecolors="white", lw=0.5)
    is_above_zero = (
        table.pivot(index="setting", columns="corrections", values="total_low").loc[grid.index].to_numpy() >= 0.01
    )
    for (row, column), value in np.ndenumerate(grid.to_numpy()):
        on_light_cell = "black" if is_above_zero[row, column] else GREY
        colour = "white" if value > 0.6 * top else on_light_cell
        axis.text(column, row, "" if np.isnan(value) else f"{value:.2f}", ha="center", va="center", color=colour)
    axis.set_xticks(np.arange(grid.shape[1]), grid.columns)
    row_labels(axis, [labels.title(name) for name in grid.index])
    axis.set_xlabel("Corrections")
