"""Turns a document's figures into matplotlib's. Nothing before this step draws, or imports matplotlib."""

from importlib import import_module

from matplotlib.figure import Figure as Drawing

from recem.report.document import Figure
from recem.report.figures.style import PAGE_WIDTH, add_title, styled


def draw(figure: Figure, width: float = PAGE_WIDTH) -> Drawing:
    module, _, name = figure.chart.partition(":")
    chart = getattr(import_module(module, __package__), name)
    with styled(width):
        drawing = chart(figure.data if figure.drawn is None else figure.drawn, **figure.options)
        if figure.title:
            add_title(drawing, figure.title)
        return drawing
