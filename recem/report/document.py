"""A report before it is rendered. All text in it is plain: each format escapes it for itself."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

FINDINGS = "Findings"


@dataclass
class Text:
    text: str
    kind = "text"


@dataclass
class Heading:
    text: str
    kind = "heading"


@dataclass
class Bullets:
    items: list[str]
    kind = "bullets"


@dataclass
class Command:
    text: str
    kind = "command"


@dataclass
class Table:
    name: str
    caption: str
    data: pd.DataFrame
    """Unrounded, for the CSV file."""
    shown: pd.DataFrame
    """As people read it."""
    interactive: bool = False
    kind = "table"


@dataclass
class Figure:
    name: str
    caption: str
    data: pd.DataFrame
    """For the CSV file."""
    chart: str
    """The kind of drawing; see ``drawing``."""
    options: dict[str, Any] = field(default_factory=dict)
    drawn: pd.DataFrame | None = None
    """What is drawn, where that is not ``data``."""
    kind = "figure"


Block = Text | Heading | Bullets | Command | Table | Figure


@dataclass
class Document:
    title: str
    subtitle: str
    sections: dict[str, list[Block]] = field(default_factory=dict)
    summary: dict[str, Any] = field(default_factory=dict)
    headline: list[str] = field(default_factory=list)
    """What the terminal prints."""

    def add(self, section: str, *blocks: Block) -> None:
        self.sections.setdefault(section, []).extend(blocks)

    def add_provenance(self, facts: dict[str, str]) -> None:
        table = pd.DataFrame(facts.items(), columns=["Item", "Value"])
        self.add("Provenance", Table("provenance", "What this report rests on.", table, table))

    def blocks(self) -> Iterator[Block]:
        for blocks in self.sections.values():
            yield from blocks

    def files(self) -> list[str]:
        """The figures and tables that are written beside the pages."""
        names = []
        for block in self.blocks():
            if isinstance(block, Figure):
                names += [f"figures/{block.name}.{kind}" for kind in ("csv", "pdf", "svg")]
            elif isinstance(block, Table):
                names += [f"tables/{block.name}.{kind}" for kind in ("csv", "tex")]
        return sorted(names)
