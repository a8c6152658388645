"""One look for every figure: Okabe and Ito's colour-blind safe palette, at a paper's text size."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

import matplotlib
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

BLUE, ORANGE, GREEN, RED, SKY, GREY = "#0072B2", "#E69F00", "#009E73", "#D55E00", "#56B4E9", "#777777"
LIGHT_GREY = "#b0b0b0"
PALETTE = (BLUE, ORANGE, GREEN, RED, "#CC79A7", SKY, "#000000")
PAGE_WIDTH = 7.2
COLUMN_WIDTH = 3.3
COLUMN_HEIGHT = 8.5
"""The widths of figures, and the most that a paper's column holds above a caption, in inches."""
_CROWDED_WIDTH = 4.4
"""The width at which a crowded one-column figure is drawn. Scaled to the column, its text is 6 points high."""
_CHARACTERS_PER_INCH = 15
_LINE_HEIGHT = 0.15
_SETTINGS: Any = {
    "font.size": 8,
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Helvetica", "Arial"],
    "axes.titlesize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "figure.titlesize": 9,
    "figure.labelsize": 8,
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
    "legend.frameon": False,
    "legend.columnspacing": 1.2,
    "lines.linewidth": 1.4,
    "text.parse_math": False,  # a user's "$" stays a dollar sign
    "svg.fonttype": "none",  # text stays text, which halves the files
    "svg.hashsalt": "recem",  # or the ids in an SVG differ from run to run
}


def styled(width: float = PAGE_WIDTH) -> Any:
    return matplotlib.rc_context(_SETTINGS | {"figure.figsize": (width, width)})


def width() -> float:
    return matplotlib.rcParams["figure.figsize"][0]


def is_narrow() -> bool:
    return width() < PAGE_WIDTH


def panels(figure: Figure, count: int, columns: int, height: float, narrow: int = 1, **shared: Any) -> list[Axes]:
    """Add a grid of ``count`` panels, each ``height`` inches tall.

    At one column's width it has ``narrow`` columns, or one more if it would be too tall.
    """
    columns = min(columns, count)
    if is_narrow():
        is_tall = math.ceil(count / narrow) * height > COLUMN_HEIGHT - 1  # the title and the legend need room
        columns = min(narrow + is_tall, columns)
        if columns > min(narrow, 2):
            figure.set_figwidth(_CROWDED_WIDTH)
    rows = math.ceil(count / columns)
    figure.set_figheight(rows * height + 0.1)
    axes = list(figure.subplots(rows, columns, squeeze=False, **shared).flat)
    for spare in axes[count:]:
        spare.remove()
    return axes[:count]


def line(index: int) -> dict[str, Any]:
    """Return the colour and dashes of a line.

    No two of 28 lines look alike, and neighbours differ in their dashes, so that one never hides the other.
    """
    return {"color": PALETTE[index % len(PALETTE)], "linestyle": ("-", "--", "-.", ":")[index % 4]}


def legend(figure: Figure, entries: dict[str, Artist]) -> None:
    """Add a legend below the panels, in as many columns as fit. The figure grows to hold it."""
    if not entries:
        return
    labels = [f" {short(label, 46)}" for label in entries]  # matplotlib drops a label that starts with "_"
    columns = max(int(figure.get_figwidth() * _CHARACTERS_PER_INCH / (max(map(len, labels)) + 4)), 1)
    figure.legend(list(entries.values()), labels, loc="outside lower center", ncols=columns)
    _grow(figure, math.ceil(len(labels) / columns) + 1)


def labelled_artists(figure: Figure) -> dict[str, Artist]:
    entries: dict[str, Artist] = {}
    for axis in figure.axes:
        handles, labels = axis.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
    return entries


def add_title(figure: Figure, title: str) -> None:
    text = wrapped(title, 0.85 * figure.get_figwidth(), lines=3)
    figure.suptitle(text, x=0.01, ha="left")
    _grow(figure, text.count("\n") + 1.6)


def _grow(figure: Figure, lines: float) -> None:
    figure.set_figheight(figure.get_figheight() + _LINE_HEIGHT * lines)


def wrapped(text: object, inches: float, lines: int = 2) -> str:
    return "\n".join(
        textwrap.wrap(short(text, 200), int(inches * _CHARACTERS_PER_INCH), max_lines=lines, placeholder="…")
    )


def row_labels(axis: Axes, labels: Sequence[str], lines: int = 2) -> None:
    """Name the rows of a chart, from the top down."""
    axis.set_yticks(range(len(labels)), [wrapped(label, 1.25 if is_narrow() else 2.6, lines) for label in labels])
    axis.set_ylim(len(labels) - 0.4, -0.6)


def plain_log_ticks(axis: Axis) -> None:
    """Label a log axis with plain numbers. Its usual labels are mathematics, which these figures do not parse."""
    low, high = sorted(axis.get_view_interval())
    steps = (1,) if high > 30 * low else (1, 2, 5)
    axis.set_major_locator(LogLocator(subs=steps, numticks=5) if high > 4 * low else MaxNLocator(3))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter("{x:g}")


def row_height() -> float:
    return 0.27 if is_narrow() else 0.21


def short(text: object, most: int = 34) -> str:
    """Return the text cut to ``most`` characters, without the control characters that an SVG file may not hold."""
    printable = "".join(character if character.isprintable() else " " for character in str(text))
    return printable if len(printable) <= most else f"{printable[: most - 1]}…"
