"""A report before it is rendered. All text in it is plain: each format escapes it for itself."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import pandas as pd

from recem.config.space import Point

ANSWER = "The answer"
FINDINGS = "What matters"
CLAIMS = "Claims"
CONFIRMATION = "Confirmation"
EFFECTS = "Each setting"
FAILURES = "Where trials fail"
TRADE_OFFS = "Trade-offs"
LEARNING = "Learning curves"
SEARCH = "How the search went"
HEALTH = "Health checks"
TRIALS = "Trials"
METHODS = "Methods"
GLOSSARY = "Glossary"

MOST_IN_A_HEADLINE = 2
_FIGURE_FILES = {
    "SVG": ".svg",
    "PDF": ".pdf",
    "one-column SVG": "_column.svg",
    "one-column PDF": "_column.pdf",
    "CSV": ".csv",
}
_NUMBER = re.compile(r"(< )?[-+]?\d[\d,]*(\.\d+)?(e[-+]?\d+)?%?( [±\[].*)?")
MISSING = "–"

Marks = Mapping[str, Point]
"""The ``default`` and the ``recommended`` values of the settings, as far as there are any."""


@dataclass(kw_only=True)
class Block:
    terms: dict[str, str] = field(default_factory=dict)
    """The explanations that follow it; see ``glossary``."""
    kind = ""

    def words(self) -> str:
        """Return all the text that a reader sees of the block."""
        return ""

    def files(self) -> dict[str, str]:
        """Return the block's exports, by the text of their links."""
        return {}


@dataclass
class Text(Block):
    text: str
    see: str = ""
    """The title of the section, or the heading, that has its evidence."""
    kind = "text"

    def words(self) -> str:
        return self.text


class Notice(Text):
    """A warning."""

    kind = "notice"


class Quotable(Text):
    """A paragraph to copy."""

    kind = "quotable"


class Heading(Text):
    kind = "heading"


class Fold(Heading):
    """The heading of details. The page folds away what follows it, up to the next heading."""


class Glossary(Block):
    kind = "glossary"


@dataclass
class Headline(Block):
    """The first line of an answer: what to do, and in a few words how sure that is."""

    text: str
    standing: str
    tone: Literal["sure", "unsure", "none"]
    kind = "verdict"

    @property
    def aside(self) -> str:
        """The standing, for the middle of a sentence."""
        return self.standing[:1].lower() + self.standing[1:]


@dataclass
class Bullets(Block):
    items: list[Text]
    kind = "bullets"

    def words(self) -> str:
        return " ".join(item.text for item in self.items)


@dataclass
class Command(Block):
    purpose: str
    text: str
    kind = "command"


@dataclass
class Table(Block):
    name: str
    caption: str
    data: pd.DataFrame
    """The values for the CSV file: unrounded, and in the page's units."""
    shown: pd.DataFrame
    """The table as people read it."""
    strong: set[tuple[int, int]] = field(default_factory=set)
    """The rows and columns of the cells in bold: the best scores, or the values to set."""
    kind = "table"

    def words(self) -> str:
        return "\n".join([self.caption, *map(str, self.shown.columns), *map(str, self.shown.iloc[:, 0])])

    def files(self) -> dict[str, str]:
        return {"CSV": f"tables/{self.name}.csv", "LaTeX": f"tables/{self.name}.tex"}

    @cached_property
    def numeric(self) -> list[bool]:
        """Whether each column holds only numbers, with or without an interval or a deviation."""
        columns = [[str(cell) for cell in column if cell != MISSING] for _, column in self.shown.items()]
        return [bool(cells) and all(map(_NUMBER.fullmatch, cells)) for cells in columns]


@dataclass
class Listing(Table):
    """A long table, which the page's script filters and sorts. ``shown`` has only the rows for the LaTeX file."""

    content: dict[str, Any] = field(default_factory=dict)
    """The data that ``listing.js`` reads."""
    kind = "listing"


@dataclass
class Figure(Block):
    name: str
    caption: str
    data: pd.DataFrame
    """The values for the CSV file, in the page's units."""
    chart: str
    """The function that draws it, as ``module:name``. A module that begins with a dot is in ``report.figures``.

    It is called with an empty matplotlib figure, the table to draw, and ``options`` as keywords.
    """
    options: dict[str, Any] = field(default_factory=dict)
    drawn: pd.DataFrame | None = None
    """The table that is drawn, where that is not ``data``."""
    title: str = ""
    kind = "figure"

    def words(self) -> str:
        return self.caption

    def files(self) -> dict[str, str]:
        return {text: f"figures/{self.name}{ending}" for text, ending in _FIGURE_FILES.items()}


@dataclass
class Document:
    title: str
    subtitle: str
    sections: dict[str, list[Block]] = field(default_factory=dict)
    summary: dict[str, Any] = field(default_factory=dict)
    headline: list[str] = field(default_factory=list)
    """The lines that the terminal prints."""
    codes: set[str] = field(default_factory=set)
    """The names of the settings and metrics, which the page sets as code."""
    folded: set[str] = field(default_factory=lambda: {SEARCH})
    """The sections that the page folds away as a whole."""

    def add(self, section: str, *blocks: Block) -> None:
        if blocks:
            self.sections.setdefault(section, []).extend(blocks)

    def announce(self, *blocks: Headline | Text | Command) -> None:
        """Add blocks to the answer, and a line for each to what the terminal prints."""
        self.add(ANSWER, *blocks)
        for block in blocks:
            if isinstance(block, Headline):
                self.headline.append(f"{block.text} ({block.aside}).")
            else:
                self.headline.append(f"  {block.text}" if isinstance(block, Command) else block.text)

    def add_methods(self, paragraph: str, facts: dict[str, str]) -> None:
        table = pd.DataFrame(facts.items(), columns=["Item", "Value"])
        self.add(METHODS, Quotable(paragraph), Table("provenance", "What this report rests on.", table, table))

    def blocks(self) -> Iterator[Block]:
        for blocks in self.sections.values():
            yield from blocks

    def parts(self, section: str) -> list[tuple[Fold | None, list[Block]]]:
        """Return a section's blocks in runs, each with the heading under which it is folded away, if any."""
        parts: list[tuple[Fold | None, list[Block]]] = [(None, [])]
        for block in self.sections[section]:
            if isinstance(block, Fold):
                parts.append((block, []))
            elif isinstance(block, Heading):
                parts.append((None, [block]))
            else:
                parts[-1][1].append(block)
        return parts

    def files(self) -> list[str]:
        """Return the names of the figures and tables that are written beside the pages."""
        return sorted(name for block in self.blocks() for name in block.files().values())

    def anchors(self) -> dict[str, str]:
        """Return an anchor for each title and heading, as GitHub makes them, so that page and Markdown share links."""
        titles = [self.title]
        for title, blocks in self.sections.items():
            titles += [title, *(block.text for block in blocks if isinstance(block, Heading))]
        anchors = {}
        seen: Counter[str] = Counter()
        for title in titles:
            slug = re.sub(r"[^\w\- ]", "", " ".join(title.lower().split())).replace(" ", "-")
            anchors[title] = f"{slug}-{seen[slug]}" if seen[slug] else slug
            seen[slug] += 1
        return anchors
