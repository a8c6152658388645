"""A table as LaTeX, for ``booktabs``. A user's text stays text."""

import re
import textwrap
from dataclasses import dataclass

from recem.report.document import Table

_GREEK = {"α": "alpha", "β": "beta", "γ": "gamma", "δ": "delta", "ε": "epsilon", "η": "eta", "θ": "theta"}
_GREEK |= {"κ": "kappa", "λ": "lambda", "μ": "mu", "π": "pi", "ρ": "rho", "σ": "sigma", "τ": "tau", "ω": "omega"}
_SYMBOLS = _GREEK | {"Δ": "Delta", "±": "pm", "≤": "leq", "≥": "geq", "→": "to", "★": "star"}
_ESCAPES = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # after the end of a row, a bracket or a star would be read as its argument
    "]": "{]}",
    "*": "{*}",
    "²": r"$^2$",
    "–": "--",
}
_ESCAPES |= {symbol: f"$\\{name}$" for symbol, name in _SYMBOLS.items()}
_ESCAPES |= {special: f"\\{special}" for special in "&%$#_{}"}
_BEYOND_PDFLATEX = re.compile("[^ -~À-ÏÑ-Ýß-ïñ-ýÿ“”‘’…—°×]+")
_MOST_ROWS_ON_A_PAGE = 45
_TEXT_WIDTH = 40
"""That of LaTeX's ``article`` on A4, in ems of the tables' font."""
_WIDEST_CELL = 14
_LONGEST_UNBROKEN = 16
_HEADING_WIDTH = 16
_NARROW = " .,:;'[]()-ijlft"
_WIDE = "mw+<>=%&#@"
_AS_WIDE = str.maketrans(dict.fromkeys(_SYMBOLS, "M") | {"–": "0", "²": "0"})


def escaped(value: object) -> str:
    printable = "".join(character if character.isprintable() else " " for character in str(value))
    text = "".join(_ESCAPES.get(character, character) for character in " ".join(printable.split()))
    return _BEYOND_PDFLATEX.sub(_for_any_engine, text)


def _for_any_engine(match: re.Match[str]) -> str:
    """Wrap characters so that XeLaTeX and LuaLaTeX set them. pdfLaTeX would stop at them, and gets their numbers."""
    numbers = " ".join(f"U+{ord(character):04X}" for character in match[0])
    return rf"{{\ifdefined\Umathcode {match[0]}\else({numbers})\fi}}"


@dataclass(frozen=True)
class _Column:
    specification: str
    cells: list[str]
    """The heading, and then a cell for each row."""
    width: float
    """In ems, with its padding."""


def tabular(table: Table) -> str:
    """Return the table as LaTeX. Numbers line up on their decimal points, and the strong cells are bold.

    A table that is wider than a page's text is cut into several, each of which repeats the first column.
    """
    first, *others = (_column(table, place) for place in range(table.shown.shape[1]))
    parts = [[first]]
    for column in others:
        if sum(earlier.width for earlier in parts[-1]) + column.width > _TEXT_WIDTH:
            parts.append([first])
        parts[-1].append(column)
    is_long = len(table.shown) > _MOST_ROWS_ON_A_PAGE
    lines = [
        rf"% Needs \usepackage{{booktabs{',longtable' if is_long else ''}}}",
        r"{\footnotesize\setlength{\tabcolsep}{0.5em}",
        "\\par\\medskip\n".join(_environment(columns, is_long) for columns in parts) + "}",
    ]
    return "\n".join(lines) + "\n"


def _environment(columns: list[_Column], is_long: bool) -> str:
    heading, *rows = (" & ".join(cells) + r" \\" for cells in zip(*(column.cells for column in columns), strict=True))
    kind = "longtable" if is_long else "tabular"
    lines = [
        rf"\noindent\begin{{{kind}}}{{{''.join(column.specification for column in columns)}}}",
        r"\toprule",
        heading,
        r"\midrule" + (r"\endhead" if is_long else ""),
        *rows,
        r"\bottomrule",
        rf"\end{{{kind}}}",
    ]
    return "\n".join(lines)


def _column(table: Table, place: int) -> _Column:
    texts = [str(cell) for cell in table.shown.iloc[:, place]]
    is_numeric = table.numeric[place]
    title = textwrap.wrap(str(table.shown.columns[place]), _HEADING_WIDTH)
    width = max(map(_width, [*texts, *title]), default=0)
    most_width = _WIDEST_CELL if place == 0 or table.shown.shape[1] > 2 else _TEXT_WIDTH - _WIDEST_CELL - 2
    is_wrapped = not is_numeric and width > most_width
    cells = list(map(_number if is_numeric else _ragged if is_wrapped else escaped, texts))
    cells = [rf"\textbf{{{cell}}}" if (row, place) in table.strong else cell for row, cell in enumerate(cells)]
    if is_numeric:
        cells = [cell + padding for cell, padding in zip(cells, _paddings(texts), strict=True)]
    heading = _heading(title, is_numeric)
    if is_wrapped:
        cells = [rf"\parbox[t]{{{most_width}em}}{{\raggedright {cell}\strut}}" for cell in cells]
        return _Column("l", [heading, *cells], most_width + 1)
    return _Column("r" if is_numeric else "l", [heading, *cells], width + 1)


def _width(text: str) -> float:
    """Return an upper estimate of a text's width in ems, which also holds in bold."""
    as_set = _BEYOND_PDFLATEX.sub(lambda match: "(U+0000)" * len(match[0]), text.translate(_AS_WIDE))
    narrow = sum(character in _NARROW for character in as_set)
    wide = sum(character.isupper() or character in _WIDE for character in as_set)
    return 0.33 * narrow + 0.85 * wide + 0.55 * (len(as_set) - narrow - wide)


def _ragged(text: str) -> str:
    """Escape a text so that its lines may also break within a very long word, such as a hash."""
    words = (textwrap.wrap(word, _LONGEST_UNBROKEN) for word in text.split())
    return " ".join(r"\allowbreak{}".join(map(escaped, pieces)) for pieces in words)


def _number(text: str) -> str:
    return re.sub(r"(?<![e-])-(?=\d)", "$-$", escaped(text))


def _paddings(texts: list[str]) -> list[str]:
    """Return the blank space that makes each cell equally wide from the end of its first whole number on."""
    tails = [re.sub(r"^\D*[\d,]*", "", text) for text in texts]
    longest = max(tails, key=len)
    paddings = []
    for tail in tails:
        lacking = longest[len(tail) :] if re.fullmatch(r"[.\d]*", tail) else "0" * (len(longest) - len(tail))
        paddings.append(rf"\phantom{{{escaped(lacking)}}}" if lacking else "")
    return paddings


def _heading(title: list[str], is_numeric: bool) -> str:
    lines = list(map(escaped, title))
    if len(lines) < 2:
        return "".join(lines)
    stacked = r"\\".join(lines)
    return rf"\begin{{tabular}}[b]{{@{{}}{'r' if is_numeric else 'l'}@{{}}}}{stacked}\end{{tabular}}"
