"""Drawings of intervention curves, classes and embeddings."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from recem.report.figures.comparison import lines_of
from recem.report.figures.style import BLUE, ORANGE, is_narrow, legend, line, panels, short, width, wrapped

_MOST_NUMBERED = 10
_CURVES = {
    "accuracy": ("Class accuracy (%)", 100),
    "balanced_accuracy": ("Balanced accuracy (%)", 100),
    "macro_f1": ("Macro-F1 (%)", 100),
    "task_auc": ("Task AUC (%)", 100),
    "loss": ("Concept loss", 1),
    "worst_error": ("Error of the 10 worst", 1),
}


def overlaid_curves(figure: Figure, table: pd.DataFrame, score: str = "accuracy") -> None:
    axes = panels(figure, 2, 2, 2.0 if is_narrow() else 2.5)
    groups = dict(list(table.groupby("configuration", sort=False)))
    for axis, column in zip(axes, (score, "loss"), strict=True):
        for index, rows in enumerate(groups.values()):
            _intervention_curve(axis, rows, column, line(index))
    legend(figure, lines_of(list(groups)))


def realigned_curves(figure: Figure, table: pd.DataFrame, score: str = "accuracy") -> None:
    """Draw a row of panels per configuration."""
    groups = list(table.groupby("configuration", sort=False))
    columns = [score, "loss", "worst_error"]
    axes = panels(figure, len(columns) * len(groups), 3, 1.45 if is_narrow() else 1.65, narrow=3, sharey="col")
    looks = {
        True: {"color": BLUE, "label": "realigned"},
        False: {"color": ORANGE, "ls": "--", "label": "not realigned"},
    }
    for index, (label, curves) in enumerate(groups):
        row_axes = axes[len(columns) * index :]
        for axis, column in zip(row_axes, columns, strict=False):
            for realigned, rows in curves.groupby("realigned"):
                _intervention_curve(axis, rows, column, looks[realigned])
        row_axes[0].set_title(wrapped(label, 1.2 if is_narrow() else 2.0), loc="left")


def _intervention_curve(axis: Axes, rows: pd.DataFrame, column: str, look: dict) -> None:
    title, multiplier = _CURVES[column]
    axis.plot(rows["step"], multiplier * rows[column], **look)
    if f"{column}_min" in rows:
        band = (multiplier * rows[f"{column}_{end}"] for end in ("min", "max"))
        axis.fill_between(rows["step"], *band, color=look["color"], alpha=0.18, lw=0)
    axis.set(xlabel="Corrections", ylabel=title)
    axis.xaxis.set_major_locator(MaxNLocator(4, integer=True))


def confusions(figure: Figure, table: pd.DataFrame, classes: Sequence[str]) -> None:
    """Draw the confusion matrix: a row for each true class, in percent of its samples."""
    shares = table.pivot(index="label", columns="predicted", values="share")
    grid = 100 * shares.reindex(index=classes, columns=classes).fillna(0).to_numpy()
    (axis,) = panels(figure, 1, 1, min(1.5 + 0.3 * len(classes), width()))
    image = axis.imshow(grid, cmap="Blues", vmin=0, vmax=100, interpolation="none")
    names = [short(name, 14 if is_narrow() else 24) for name in classes]
    size = 5 if is_narrow() and len(classes) > _MOST_NUMBERED else 7
    axis.set_xticks(range(len(names)), names, rotation=90 if len(names) > 3 else 0, fontsize=size)
    axis.set_yticks(range(len(names)), names, fontsize=size)
    axis.set(xlabel="Predicted class", ylabel="True class")
    if len(classes) > _MOST_NUMBERED:
        figure.colorbar(image, label="Samples of the true class (%)", shrink=0.6)
    else:
        for (row, column), share in np.ndenumerate(grid):
            axis.text(column, row, f"{share:.0f}", ha="center", va="center", color="white" if share > 60 else "black")


def calibration(figure: Figure, table: pd.DataFrame) -> None:
    (axis,) = panels(figure, 1, 1, 3.0)
    axis.plot([0, 100], [0, 100], color="0.6", lw=0.6)
    groups = dict(list(table.groupby("model", sort=False)))
    for index, rows in enumerate(groups.values()):
        predicted, observed = 100 * rows["predicted"], 100 * rows["observed"]
        axis.plot(predicted, observed, **line(index))
        areas = 4 + 60 * rows["samples"] / table["samples"].max()
        axis.scatter(predicted, observed, areas, color=line(index)["color"], linewidths=0)
    axis.set(xlabel="Predicted probability (%)", ylabel="Observed share (%)", aspect="equal")
    legend(figure, lines_of(list(groups)))


def similarities(figure: Figure, table: pd.DataFrame) -> None:
    groups = list(table.groupby(["across", "split"], sort=False))
    labels = list(table["configuration"].unique())
    axes = panels(figure, len(groups), 2, 1.9)
    for axis, ((across, split), rows) in zip(axes, groups, strict=True):
        for label, histogram in rows.groupby("configuration", sort=False):
            axis.plot(histogram["cosine"], 100 * histogram["share"], drawstyle="steps-mid", **line(labels.index(label)))
        axis.set(title=f"Across {across}s, {short(split)}", xlabel="Cosine similarity", ylabel="Embeddings (%)")
        axis.set_yscale("symlog", linthresh=0.1)  # nearly all lie in the last bin
        axis.set_ylim(0, 150)
        axis.yaxis.set_major_formatter("{x:g}")
        axis.set_xlim(rows["cosine"][rows["share"] > 0.001].min() - 0.05, 1)
    legend(figure, lines_of(labels))


def heatmaps(figure: Figure, table: pd.DataFrame) -> None:
    """Draw a column per image and concept: the image on top, then a row per configuration."""
    cases = list(table.groupby(["sample", "concept"], sort=False))
    labels = list(table["configuration"].unique())
    height = min(width() / len(cases) + 0.3 * is_narrow(), 1.3)
    axes = panels(figure, len(cases) * (len(labels) + 1), len(cases), height, narrow=len(cases))
    for column, ((_, concept), rows) in enumerate(cases):
        pixels = np.frombuffer(rows["thumbnail"].iloc[0], np.uint8)
        image = pixels.reshape(math.isqrt(len(pixels) // 3), -1, 3)
        axes[column].imshow(image, interpolation="none")
        parts = str(concept).split("::")
        axes[column].set_title("\n".join(short(part, 18) for part in parts), fontsize=5 if is_narrow() else 7)
        for label, drops in zip(rows["configuration"], rows["drops"], strict=True):
            grid = np.reshape(drops, (math.isqrt(len(drops)), -1)).clip(0)
            axes[(1 + labels.index(label)) * len(cases) + column].imshow(
                grid, cmap="cividis", vmin=0, interpolation="none"
            )
    for index, axis in enumerate(axes):
        row, column = divmod(index, len(cases))
        axis.set(xticks=[], yticks=[], ylabel="" if column else wrapped(["Image", *labels][row], height))
