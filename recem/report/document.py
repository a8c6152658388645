"""A report before it is rendered. All text in it is plain: each format escapes it for itself."""

from dataclasses import dataclass, field
from typing import Any

import pandas as pd
from matplotlib.figure import Figure as Drawing

SUMMARY_VERSION = 1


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
    shown: pd.DataFrame | None = None
    """As people read it, where that differs."""
    interactive: bool = False
    kind = "table"


@dataclass
class Figure:
    name: str
    caption: str
    drawing: Drawing
    data: pd.DataFrame
    kind = "figure"


Block = Text | Heading | Bullets | Command | Table | Figure


@dataclass
class Document:
    title: str
    subtitle: str
    sections: dict[str, list[Block]] = field(default_factory=dict)
    summary: dict[str, Any] = field(default_factory=lambda: {"format_version": SUMMARY_VERSION})
    headline: list[str] = field(default_factory=list)
    """What the terminal prints."""

    def add(self, section: str, *blocks: Block) -> None:
        self.sections.setdefault(section, []).extend(blocks)

    def add_provenance(self, facts: dict[str, str]) -> None:
        table = pd.DataFrame(facts.items(), columns=["Item", "Value"])
        self.add("Provenance", Table("provenance", "What this report rests on.", table))
