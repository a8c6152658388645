"""Most tests write a report only to read its words. They draw each figure once, and not in all four forms."""

import pytest


@pytest.fixture(autouse=True)
def _draw_once(request, monkeypatch):
    if request.node.get_closest_marker("every_figure"):
        return
    from recem.report import writing
    from recem.report.document import FIGURE_FILES

    drawn = writing.drawn

    def once(figure, width=writing.PAGE_WIDTH, kinds=()):
        if width != writing.PAGE_WIDTH:
            return {}
        return {figure.files()[form]: b"" for form in FIGURE_FILES} | drawn(figure, kinds=("svg",))

    monkeypatch.setattr(writing, "drawn", once)
