"""Drawings of confirmed configurations."""

from collections.abc import Mapping, Sequence

import pandas as pd
from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from recem.report.figures.style import BLUE, GREY, legend, line, panels, row_height, row_labels, short, wrapped
from recem.report.text.labels import in_words
from recem.report.text.wording import Scale


def differences(figure: Figure, table: pd.DataFrame, scales: Sequence[Scale], reference: str) -> None:
    labels = list(table["configuration"].unique())
    height = 0.85 + row_height() * len(labels)
    axes = panels(figure, len(scales), 2 if len(scales) == 4 else 3, height, sharey=True)
    for axis, scale in zip(axes, scales, strict=True):
        rows = table[table["metric"] == scale.name]
        at = rows["configuration"].map(labels.index)
        axis.axvline(0, color=GREY, lw=0.8)
        axis.hlines(at, scale.factor * rows["low"], scale.factor * rows["high"], BLUE)
        axis.plot(scale.factor * rows["mean"], at, "o", color=BLUE, ms=4)
        better = {1: "\n(right is better)", -1: "\n(left is better)", 0: ""}[scale.sign]
        axis.set_title(wrapped(scale.labels.title(scale.name), 1.8) + better)
        axis.set_xlabel(f"Minus {short(reference, 14)}{scale.gap_unit}")
        axis.xaxis.set_major_locator(MaxNLocator(3))
    row_labels(axes[0], labels)


def learning_curves(figure: Figure, table: pd.DataFrame, stages: Mapping[str, str], kept: str) -> None:
    """Draw a panel for each stage and recorded value. ``kept`` names the marked epochs."""
    labels = list(table["configuration"].unique())
    groups = list(table.groupby(["stage", "name"], sort=False))
    axes = panels(figure, len(groups), 2 if len(groups) == 4 else 3, 1.9)
    for axis, ((stage, name), curves) in zip(axes, groups, strict=True):
        for label, rows in curves.sort_values("epoch").groupby("configuration", sort=False):
            look = line(labels.index(label))
            axis.plot(rows["epoch"], rows["mean"], **look)
            axis.fill_between(rows["epoch"], rows["min"], rows["max"], color=look["color"], alpha=0.18, lw=0)
            marked = rows[rows["kept"] > 0]
            axis.plot(marked["epoch"], marked["mean"], "o", color=look["color"], mec="black", mew=0.5, ms=4)
        axis.set(xlabel="Epoch", ylabel=wrapped(in_words(name), 1.4), title=stages.get(stage, stage).capitalize())
        axis.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    dot = {kept: Line2D([], [], ls="", marker="o", color=GREY, mec="black", mew=0.5, ms=4)}
    legend(figure, lines_of(labels) | (dot if table["kept"].any() else {}))


def lines_of(labels: Sequence[str]) -> dict[str, Artist]:
    return {label: Line2D([], [], **line(index)) for index, label in enumerate(labels)}
