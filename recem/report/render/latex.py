"""A table as LaTeX, for ``booktabs``. A user's text stays text."""

import re
import textwrap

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
_LONGEST_UNWRAPPED = 40
_HEADING_WIDTH = 14


def escaped(value: object) -> str:
    printable = "".join(character if character.isprintable() else " " for character in str(value))
    text = "".join(_ESCAPES.get(character, character) for character in " ".join(printable.split()))
    return _BEYOND_PDFLATEX.sub(_for_any_engine, text)


def _for_any_engine(match: re.Match[str]) -> str:
    """Wrap characters so that XeLaTeX and LuaLaTeX set them. pdfLaTeX would stop at them, and gets their numbers."""
    numbers = " ".join(f"U+{ord(character):04X}" for character in match[0])
    return rf"{{\ifdefined\Umathcode {match[0]}\else({numbers})\fi}}"


def tabular(table: Table) -> str:
    """Return the table as LaTeX. Numbers line up on their decimal points, and the strong cells are bold."""
    columns = []
    specification = ""
    for place, (_, column) in enumerate(table.shown.items()):
        texts = [str(cell) for cell in column]
        is_numeric = table.numeric[place]
        cells = list(map(_number if is_numeric else escaped, texts))
        cells = [rf"\textbf{{{cell}}}" if (row, place) in table.strong else cell for row, cell in enumerate(cells)]
        if is_numeric:
            cells = [cell + padding for cell, padding in zip(cells, _paddings(texts), strict=True)]
        for_text = r"p{0.3\linewidth}" if max(map(len, texts), default=0) > _LONGEST_UNWRAPPED else "l"
        specification += "r" if is_numeric else for_text
        columns.append(cells)
    headings = [_heading(title, numeric) for title, numeric in zip(table.shown.columns, table.numeric, strict=True)]
    rows = [" & ".join(cells) + r" \\" for cells in [headings, *zip(*columns, strict=True)]]
    is_long = len(table.shown) > _MOST_ROWS_ON_A_PAGE
    kind = "longtable" if is_long else "tabular"
    lines = [
        rf"% Needs \usepackage{{booktabs{',longtable' if is_long else ''}}}",
        rf"\begin{{{kind}}}{{{specification}}}",
        r"\toprule",
        rows[0],
        r"\midrule" + (r"\endhead" if is_long else ""),
        *rows[1:],
        r"\bottomrule",
        rf"\end{{{kind}}}",
    ]
    return "\n".join(lines) + "\n"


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


def _heading(title: object, is_numeric: bool) -> str:
    lines = [escaped(line) for line in textwrap.wrap(str(title), _HEADING_WIDTH, break_long_words=False)]
    if len(lines) < 2:
        return "".join(lines)
    stacked = r"\\".join(lines)
    return rf"\begin{{tabular}}[b]{{@{{}}{'r' if is_numeric else 'l'}@{{}}}}{stacked}\end{{tabular}}"
