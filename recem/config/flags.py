"""Flags that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Dataset = Annotated[
    str | None, Option(help="digits (the default), cub, wbcatt, celeba, awa2, table, or one of your own.")
]
Data = Annotated[str | None, Option(metavar="PATH", help="The data set's folder, or the table.")]
Set = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Fix a setting. Repeatable.")]
Preset = Annotated[str | None, Option(help="`paper`: the papers' backbone, optimizer and epochs.")]
Imports = Annotated[
    list[Path] | None, Option("--import", metavar="FILE", help="Run a Python file that registers your own parts.")
]
Json = Annotated[bool, Option("--json", help="Print one JSON object, and nothing else, on stdout.")]
Out = Annotated[str, Argument(metavar="OUT", help="The study's folder or URI.")]
Margin = Annotated[
    list[str] | None,
    Option(
        metavar="[METRIC=]X",
        help="Differences below this do not matter. For an accuracy, half a point by default. Repeatable.",
    ),
]
