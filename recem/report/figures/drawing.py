"""Turns a document's figures into matplotlib's. Nothing before this step draws, or imports matplotlib."""

from importlib import import_module

from matplotlib.figure import Figure as Drawing

from recem.report.document import Figure
from recem.report.figures.style import PAGE_WIDTH, add_title, labelled_artists, legend, styled


def draw(figure: Figure, width: float = PAGE_WIDTH) -> Drawing:
    """Draw a figure's chart and title. A chart that adds no legend gets one of the artists that it has labelled."""
    module, _, name = figure.chart.partition(":")
    chart = getattr(import_module(module, __package__), name)
    with styled(width):
        drawing = Drawing(layout="constrained")
        chart(drawing, figure.data if figure.drawn is None else figure.drawn, **figure.options)
        if not drawing.legends:
            legend(drawing, labelled_artists(drawing))
        if figure.title:
            add_title(drawing, figure.title)
        return drawing
