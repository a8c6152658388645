"""Drawings of several studies' indices and effects."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from recem.analysis.factors import Factor
from recem.config.space import Choice
from recem.report.sensitivity_figures import lay_out
from recem.report.style import line, panels, short
from recem.report.wording import Scale


def indices(table: pd.DataFrame, order: list[str], studies: list[str]) -> Figure:
    figure, (axis,) = panels(1, 1, 0.7 + (0.08 + 0.1 * len(studies)) * len(order))
    height = 0.8 / len(studies)
    for number, study in enumerate(studies):
        own = table[table["study"] == study]
        rows = own["setting"].map(order.index) + height * (number + 0.5) - 0.4
        axis.barh(rows, 100 * own["total"], height, color=line(number)["color"])
        axis.hlines(rows, 100 * own["total_low"], 100 * own["total_high"], "black", lw=0.8)
    axis.set_yticks(np.arange(len(order)), [short(name) for name in order])
    axis.set(xlabel="Share of the noise-free variance (%)", ylabel="Setting", ylim=(len(order) - 0.4, -0.6))
    _legend(figure, studies)
    return figure


def effects(
    table: pd.DataFrame, factors: Mapping[str, Mapping[str, Factor]], studies: list[str], scale: Scale
) -> Figure:
    figure, axes = panels(len(factors), 4, 1.55 if len(factors) > 2 else 2.3, sharey=True)
    for axis, (name, by_study) in zip(axes, factors.items(), strict=True):
        shared = _covering(list(by_study.values()))
        lay_out(axis, shared)
        for study, factor in by_study.items():
            curve = table[(table["setting"] == name) & (table["study"] == study)]
            _curve(axis, curve, factor, shared, studies.index(study), len(studies), scale.factor)
        axis.set_xlabel(short(name, 26))
    figure.supylabel(short(f"{scale.name} less its best{' (points)' if scale.points else ''}", 60), fontsize=8)
    _legend(figure, studies)
    return figure


def _covering(factors: list[Factor]) -> Factor:
    """A factor on whose axis all of these can be drawn."""
    values = list(dict.fromkeys(value for factor in factors for value in factor.values))
    ordered = all(factor.ordered for factor in factors)
    continuous = [factor for factor in factors if factor.continuous]
    if ordered and continuous:
        linear = [factor for factor in continuous if not factor.log]
        return replace((linear or continuous)[0], values=sorted(values))
    return Factor(factors[0].name, Choice(*values), sorted(values) if ordered else values)


def _curve(
    axis: Axes, curve: pd.DataFrame, factor: Factor, shared: Factor, number: int, count: int, times: int
) -> None:
    mean, low, high = (times * (curve[column] - curve["best"]).to_numpy(float) for column in ("mean", "low", "high"))
    style = line(number)
    if shared.continuous:
        at = np.array(factor.values, float)
    else:
        at = np.array([shared.values.index(value) for value in factor.values]) + 0.5 * ((number + 0.5) / count - 0.5)
    if factor.continuous:
        axis.fill_between(at, low, high, color=style["color"], alpha=0.2, lw=0)
        axis.plot(at, mean, **style)
    else:
        axis.vlines(at, low, high, style["color"])
        axis.plot(at, mean, "o", color=style["color"], ms=3)


def _legend(figure: Figure, studies: list[str]) -> None:
    handles = [Line2D([], [], lw=2, **line(number)) for number in range(len(studies))]
    figure.legend(handles, [short(study) for study in studies], loc="outside lower center", ncols=3)
