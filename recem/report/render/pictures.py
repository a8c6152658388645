"""A figure's picture files. It is drawn once at each width, as SVG, and its PDFs are converted from those."""

import re
import warnings
from collections.abc import Callable
from functools import cache
from io import StringIO

import matplotlib

from recem.report.document import Figure
from recem.report.figures.drawing import draw
from recem.report.figures.style import COLUMN_HEIGHT, COLUMN_WIDTH, PAGE_WIDTH, styled

_SIZE = re.compile(r'width="[\d.]+pt" height="[\d.]+pt"')
_RESOURCES = re.compile(rb"(^ +/[a-z]+\d+ \d+ 0 R\n)+", re.MULTILINE)
_POINTS_PER_INCH = 72


def files_of(figure: Figure) -> dict[str, bytes]:
    """Return a figure's pictures, by their names in a report."""
    names = figure.files()
    files = {}
    for kind, width in (("", PAGE_WIDTH), ("one-column ", COLUMN_WIDTH)):
        picture = svg(figure, width)
        files[names[f"{kind}SVG"]] = picture.encode()
        files[names[f"{kind}PDF"]] = _pdf(picture)
    return files


def svg(figure: Figure, width: float = PAGE_WIDTH) -> str:
    """Draw a figure. One that needs more room than a paper's column has is scaled down to fit it."""
    content = StringIO()
    with styled(width), warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # a glyph that the font lacks
        drawing = draw(figure, width)
        # A figure that still has its layout engine is drawn twice when it is saved.
        drawing.get_layout_engine().execute(drawing)  # type: ignore[union-attr]
        drawing.set_layout_engine(None)
        drawing.savefig(content, format="svg", metadata={"Date": None, "Creator": None})
    across, down = drawing.get_size_inches()
    scale = min(width / across, COLUMN_HEIGHT / down) if width == COLUMN_WIDTH else 1
    across, down = (f"{_POINTS_PER_INCH * scale * inches:.2f}pt" for inches in (across, down))
    return _SIZE.sub(f'width="{across}" height="{down}"', content.getvalue(), count=1)


def _pdf(picture: str) -> bytes:
    """Convert an SVG picture. That takes a tenth of the time in which matplotlib draws a PDF and embeds its font."""
    # The converter makes a point of each of the picture's pixels.
    content = _converter()(_SIZE.sub(lambda size: size[0].replace("pt", "px"), picture, count=1))
    # It lists a page's resources in a random order, and the same store must give the same files.
    return _RESOURCES.sub(lambda lines: b"".join(sorted(lines[0].splitlines(keepends=True))), content)


@cache
def _converter() -> Callable[[str], bytes]:
    import vl_convert

    vl_convert.register_font_directory(f"{matplotlib.get_data_path()}/fonts/ttf")
    return vl_convert.svg_to_pdf
