"""Drawings of several studies' indices and effects."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from recem.analysis.surrogate.factors import Factor
from recem.config.space import Choice
from recem.report.document import Marks
from recem.report.figures import setting_axes
from recem.report.figures.comparison import lines_of
from recem.report.figures.style import GREEN, GREY, legend, line, panels, row_labels, wrapped
from recem.report.text.labels import Labels
from recem.report.text.wording import Scale

_MARKERS: dict[str, dict[str, Any]] = {
    "default": {"marker": "v", "mfc": "white", "ms": 7},
    "recommended": {"marker": "v", "ms": 3.5},
}


def indices(figure: Figure, table: pd.DataFrame, order: list[str], studies: list[str], labels: Labels) -> None:
    (axis,) = panels(figure, 1, 1, 0.5 + (0.08 + 0.1 * len(studies)) * len(order))
    height = 0.8 / len(studies)
    for number, study in enumerate(studies):
        study_indices = table[table["study"] == study]
        rows = np.array([order.index(name) for name in study_indices["setting"]]) + height * (number + 0.5) - 0.4
        axis.barh(rows, 100 * study_indices["total"], height, color=line(number)["color"])
        axis.hlines(rows, 100 * study_indices["total_low"], 100 * study_indices["total_high"], "black", lw=0.8)
    row_labels(axis, [labels.title(name) for name in order])
    axis.set_xlabel("Total index (%)")
    legend(figure, {study: Line2D([], [], lw=5, color=line(number)["color"]) for number, study in enumerate(studies)})


def effects(
    figure: Figure,
    table: pd.DataFrame,
    factors: Mapping[str, Mapping[str, Factor]],
    marks: Mapping[str, Marks],
    safe: Mapping[str, list[Any]],
    scale: Scale,
) -> None:
    """Draw a panel for each setting, with a curve for each study.

    ``factors`` are by setting and study, ``marks`` by study, and ``safe`` has what is safe in all.
    """
    studies = list(marks)
    axes = panels(figure, len(factors), 4, 1.7 if len(factors) > 2 else 2.3, narrow=2, sharey=True)
    for axis, (name, by_study) in zip(axes, factors.items(), strict=True):
        shared = _covering(list(by_study.values()))
        setting_axes.lay_out(axis, shared)
        for study, factor in by_study.items():
            curve = table[(table["setting"] == name) & (table["study"] == study)]
            _curve(axis, curve, factor, shared, studies.index(study), len(studies), scale.factor)
            _mark_values(axis, factor, shared, marks[study], studies.index(study), len(studies))
        for stretch in safe.get(name, []):
            ends = stretch if isinstance(stretch, list) else [stretch, stretch]
            at = ends if shared.continuous else shared.values.index(stretch) + np.array([-0.25, 0.25])
            setting_axes.mark_stretch(axis, at)
        axis.set_xlabel(wrapped(scale.labels.title(name), setting_axes.PANEL_WIDTH))
    low, high = axes[0].get_ylim()
    axes[0].set_ylim(low - 0.06 * (high - low), high + 0.08 * len(studies) * (high - low))
    figure.supylabel(wrapped(f"Difference from the best value{scale.gap_unit}", figure.get_figheight()))
    key: dict[str, Artist] = {kind: Line2D([], [], ls="", color=GREY, **look) for kind, look in _MARKERS.items()}
    legend(figure, lines_of(studies) | key | {"safe in all": Line2D([], [], color=GREEN, lw=4)})


def _mark_values(axis: Axes, factor: Factor, shared: Factor, marks: Marks, number: int, count: int) -> None:
    """Mark a study's default and recommended value, in a row of its own at the top of the panel."""
    height = 0.96 - min(0.07, 0.4 / count) * number
    for kind, point in marks.items():
        value = point.get(factor.name)
        if setting_axes.place_of(factor, value) is not None:
            at: Any = value if shared.continuous else shared.values.index(value)
            axis.plot(at, height, color=line(number)["color"], transform=axis.get_xaxis_transform(), **_MARKERS[kind])


def _covering(factors: list[Factor]) -> Factor:
    """Return a factor on whose axis all of these can be drawn."""
    values = list(dict.fromkeys(value for factor in factors for value in factor.values))
    ordered = all(factor.ordered for factor in factors)
    continuous = [factor for factor in factors if factor.continuous]
    if ordered and continuous:
        linear = [factor for factor in continuous if not factor.log]
        return replace((linear or continuous)[0], values=sorted(values))
    return Factor(factors[0].name, Choice(*values), sorted(values) if ordered else values)


def _curve(
    axis: Axes, curve: pd.DataFrame, factor: Factor, shared: Factor, number: int, count: int, multiplier: int
) -> None:
    mean, low, high = (
        multiplier * (curve[column] - curve["best"]).to_numpy(float) for column in ("mean", "low", "high")
    )
    look = line(number)
    if shared.continuous:
        at = np.array(factor.values, float)
    else:
        at = np.array([shared.values.index(value) for value in factor.values]) + 0.5 * ((number + 0.5) / count - 0.5)
    if factor.continuous:
        axis.fill_between(at, low, high, color=look["color"], alpha=0.2, lw=0)
        axis.plot(at, mean, **look)
    else:
        axis.vlines(at, low, high, look["color"])
        axis.plot(at, mean, "o", color=look["color"], ms=3)
