"""Turns a document's figures into matplotlib's. Nothing before this step draws, or imports matplotlib."""

from collections.abc import Callable

from matplotlib.figure import Figure as Drawing

from recem.report import comparison_figures, search_figures, sensitivity_figures, side_by_side_figures
from recem.report.document import Figure
from recem.report.style import PAGE_WIDTH, add_title, styled

_CHARTS: dict[str, Callable[..., Drawing]] = {
    "indices": sensitivity_figures.indices,
    "shares": sensitivity_figures.shares,
    "effects": sensitivity_figures.effects,
    "risks": sensitivity_figures.risks,
    "along_curve": sensitivity_figures.along_curve,
    "sizes": sensitivity_figures.sizes,
    "interaction": sensitivity_figures.interaction,
    "pareto": search_figures.pareto,
    "progress": search_figures.progress,
    "held_out": search_figures.held_out,
    "indices_by_study": side_by_side_figures.indices,
    "effects_by_study": side_by_side_figures.effects,
    "differences": comparison_figures.differences,
    "learning_curves": comparison_figures.learning_curves,
    "overlaid_curves": comparison_figures.overlaid_curves,
    "realigned_curves": comparison_figures.realigned_curves,
    "confusions": comparison_figures.confusions,
    "similarities": comparison_figures.similarities,
    "heatmaps": comparison_figures.heatmaps,
}


def draw(figure: Figure, width: float = PAGE_WIDTH) -> Drawing:
    with styled(width):
        drawing = _CHARTS[figure.chart](figure.data if figure.drawn is None else figure.drawn, **figure.options)
        if figure.title:
            add_title(drawing, figure.title)
        return drawing
