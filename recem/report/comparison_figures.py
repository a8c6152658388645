"""Drawings of confirmed configurations. Each takes the table that is published beside it."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from recem.report.style import BLUE, GREY, ORANGE, legend, line, panels, short
from recem.report.wording import Scale

_CURVES = {
    "accuracy": ("Class accuracy (%)", 100),
    "loss": ("Concept loss", 1),
    "worst_error": ("Error of the 10 worst", 1),
}


def differences(table: pd.DataFrame, scales: Sequence[Scale], reference: str) -> Figure:
    labels = list(table["configuration"].unique())
    figure, axes = panels(len(scales), 2 if len(scales) == 4 else 3, 0.75 + 0.22 * len(labels), sharey=True)
    for axis, scale in zip(axes, scales, strict=True):
        rows = table[table["metric"] == scale.name]
        at = rows["configuration"].map(labels.index)
        axis.axvline(0, color=GREY, lw=0.8)
        axis.hlines(at, scale.factor * rows["low"], scale.factor * rows["high"], BLUE)
        axis.plot(scale.factor * rows["mean"], at, "o", color=BLUE, ms=4)
        title = scale.name if len(scale.name) < 28 else scale.name.replace(".", ".\n")
        axis.set(title=title, xlabel=f"Minus {short(reference, 18)}" + (" (points)" if scale.points else ""))
        axis.xaxis.set_major_locator(MaxNLocator(4))
    axes[0].set_yticks(range(len(labels)), [short(label) for label in labels])
    axes[0].set_ylim(len(labels) - 0.4, -0.6)
    figure.supylabel("Configuration", fontsize=8)
    return figure


def learning_curves(table: pd.DataFrame) -> Figure:
    """A panel for each reported value."""
    labels = list(table["configuration"].unique())
    groups = list(table.groupby("name", sort=False))
    figure, axes = panels(len(groups), 3, 2.0 + 0.15 * math.ceil(len(labels) / 3))
    for axis, (name, curves) in zip(axes, groups, strict=True):
        for label, rows in curves.sort_values("epoch").groupby("configuration", sort=False):
            look = line(labels.index(label))
            axis.plot(rows["epoch"], rows["mean"], label=f" {short(label)}", **look)
            axis.fill_between(rows["epoch"], rows["min"], rows["max"], color=look["color"], alpha=0.18, lw=0)
        axis.set(xlabel="Epoch", ylabel=short(name))
        axis.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    legend(figure, axes[0], 3)
    return figure


def overlaid_curves(table: pd.DataFrame) -> Figure:
    count = table["configuration"].nunique()
    figure, axes = panels(2, 2, 2.4 + 0.15 * math.ceil(count / 3))
    for axis, column in zip(axes, ("accuracy", "loss"), strict=True):
        for index, (label, rows) in enumerate(table.groupby("configuration", sort=False)):
            axis.plot(rows["step"], _CURVES[column][1] * rows[column], label=f" {short(label)}", **line(index))
        axis.set(xlabel="Corrections", ylabel=_CURVES[column][0])
        axis.xaxis.set_major_locator(MaxNLocator(integer=True))
    legend(figure, axes[0], 3)
    return figure


def realigned_curves(table: pd.DataFrame) -> Figure:
    """A row of panels per configuration."""
    groups = list(table.groupby("configuration", sort=False))
    figure, axes = panels(3 * len(groups), 3, 1.65, sharey="col")
    for index, (label, curves) in enumerate(groups):
        for axis, (column, (title, times)) in zip(axes[3 * index :], _CURVES.items(), strict=False):
            for realigned, rows in curves.groupby("realigned"):
                look = (
                    {"color": BLUE, "label": "realigned"}
                    if realigned
                    else {"color": ORANGE, "ls": "--", "label": "not realigned"}
                )
                axis.plot(rows["step"], times * rows[column], **look)  # type: ignore[arg-type]
                band = (times * rows[f"{column}_{end}"] for end in ("min", "max"))
                axis.fill_between(rows["step"], *band, color=look["color"], alpha=0.18, lw=0)
            axis.set(xlabel="Corrections", ylabel=title)
            axis.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        axes[3 * index].set_title(short(label), loc="left")
    legend(figure, axes[0])
    return figure


def similarities(table: pd.DataFrame) -> Figure:
    groups = list(table.groupby(["across", "split"], sort=False))
    labels = list(table["configuration"].unique())
    figure, axes = panels(len(groups), 2, 1.9)
    for axis, ((across, split), rows) in zip(axes, groups, strict=True):
        for label, own in rows.groupby("configuration", sort=False):
            axis.plot(
                own["cosine"],
                100 * own["share"],
                drawstyle="steps-mid",
                label=f" {short(label)}",
                **line(labels.index(label)),
            )
        axis.set(title=f"Across {across}s, {short(split)}", xlabel="Cosine similarity", ylabel="Embeddings (%)")
        axis.set_yscale("symlog", linthresh=0.1)  # nearly all lie in the last bin
        axis.set_ylim(0, 150)
        axis.yaxis.set_major_formatter("{x:g}")
        axis.set_xlim(rows["cosine"][rows["share"] > 0.001].min() - 0.05, 1)
    legend(figure, axes[0])
    return figure


def heatmaps(table: pd.DataFrame) -> Figure:
    """A column per image and concept; the image on top, then a row per configuration."""
    cases = list(table.groupby(["sample", "concept"], sort=False))
    labels = list(table["configuration"].unique())
    figure, axes = panels(len(cases) * (len(labels) + 1), len(cases), min(7.2 / len(cases), 1.3))
    for column, ((_, concept), rows) in enumerate(cases):
        pixels = np.frombuffer(rows["thumbnail"].iloc[0], np.uint8)
        image = pixels.reshape(math.isqrt(len(pixels) // 3), -1, 3)
        axes[column].imshow(image, interpolation="none")
        axes[column].set_title("\n".join(short(part, 18) for part in str(concept).split("::")), fontsize=7)
        for label, drops in zip(rows["configuration"], rows["drops"], strict=True):
            grid = np.reshape(drops, (math.isqrt(len(drops)), -1)).clip(0)
            axes[(1 + labels.index(label)) * len(cases) + column].imshow(
                grid, cmap="cividis", vmin=0, interpolation="none"
            )
    for index, axis in enumerate(axes):
        axis.set(
            xticks=[],
            yticks=[],
            ylabel="" if index % len(cases) else short(["Image", *labels][index // len(cases)], 16),
        )
    return figure
