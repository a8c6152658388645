"""Turns a document's figures into matplotlib's. Nothing before this step draws, or imports matplotlib."""

from collections.abc import Callable

from matplotlib.figure import Figure as Drawing

from recem.report.document import Figure
from recem.report.figures import comparison, search, sensitivity, side_by_side
from recem.report.figures.style import PAGE_WIDTH, add_title, styled

_CHARTS: dict[str, Callable[..., Drawing]] = {
    "indices": sensitivity.indices,
    "shares": sensitivity.shares,
    "effects": sensitivity.effects,
    "risks": sensitivity.risks,
    "along_curve": sensitivity.along_curve,
    "sizes": sensitivity.sizes,
    "interaction": sensitivity.interaction,
    "pareto": search.pareto,
    "progress": search.progress,
    "held_out": search.held_out,
    "indices_by_study": side_by_side.indices,
    "effects_by_study": side_by_side.effects,
    "differences": comparison.differences,
    "learning_curves": comparison.learning_curves,
    "overlaid_curves": comparison.overlaid_curves,
    "realigned_curves": comparison.realigned_curves,
    "confusions": comparison.confusions,
    "similarities": comparison.similarities,
    "heatmaps": comparison.heatmaps,
}


def draw(figure: Figure, width: float = PAGE_WIDTH) -> Drawing:
    with styled(width):
        drawing = _CHARTS[figure.chart](figure.data if figure.drawn is None else figure.drawn, **figure.options)
        if figure.title:
            add_title(drawing, figure.title)
        return drawing
