"""Which rows of a user's table stay together: those of one subject, such as a patient, and identical ones."""

import re
from collections.abc import Sequence
from functools import cache

import numpy as np
import pandas as pd

from recem.concept.data.patterns import items, matches, named_column
from recem.concept.data.table.columns import categories, require_filled
from recem.files.cells import Table

NO_OTHERS = "none"
"""The word in ``data.subject`` that stops the search for further groups."""


def named(table: Table, setting: str) -> list[str]:
    """Return the subjects in ``data.subject``, each as ``COLUMN`` or ``COLUMN:PATTERN``."""
    subjects = [setting] if table.find(setting) else items(setting)
    return [subject for subject in subjects if subject != NO_OTHERS]


def column_of(table: Table, subject: str) -> str:
    name = subject if table.find(subject) or ":" not in subject else subject.rpartition(":")[0]
    return named_column(table, name, "data.subject")


def names_of(table: Table, subject: str) -> pd.Series:
    """Return each row's subject, which is empty where the row has none."""
    cells = table.text(column_of(table, subject))
    if table.find(subject):
        return cells
    pattern = subject.rpartition(":")[2]
    fits = cache(lambda part: matches(part, pattern))
    # In a file's name, * ends with its word: the whole of plant0_leaf2.png would be a subject of its own.
    pieces = (re.escape(piece) for piece in pattern.split("*"))
    in_name = re.compile(r"(?<![^\W_])" + r"[-_ ]?[^\W_]+".join(pieces) + r"(?![^\W_])", re.IGNORECASE)

    def name(path: str) -> str:
        *folders, file = re.split(r"[/\\]", path)
        if folder := next(filter(fits, folders), ""):
            return folder
        return words[0] if (words := in_name.search(file)) else file if matches(file, pattern) else ""

    return cells.map(name)


def check(table: Table, subjects: Sequence[str], warnings: list[str]) -> None:
    """Refuse rows without the subject that the user named, and warn of one that no two rows share."""
    for subject in subjects:
        column = column_of(table, subject)
        require_filled(table, column)
        names = names_of(table, subject)
        if (names == "").any():
            problem = f"has no part like {subject.rpartition(':')[2]!r}, which data.subject asks for"
            raise table.error(column, (names == "").idxmax(), problem)
        if names.is_unique:
            warnings.append(f"data.subject={subject} groups nothing: each row has its own, such as {names.iloc[0]!r}.")


def units(table: Table, subjects: Sequence[str], digests: list[str]) -> list[str]:
    """Return a name for each row, which is shared by rows with the same subject or the same input."""
    if not subjects:
        return digests
    from scipy.sparse import coo_array, csgraph  # every worker loads this file, and none needs them

    contents = pd.factorize(np.array(digests))[0]
    nodes = contents.max() + 1
    links = []
    for subject in subjects:
        values, codes = categories(names_of(table, subject), [])
        links.append(np.stack([contents, nodes + codes])[:, codes >= 0])
        nodes += len(values)
    ends = np.hstack(links)
    graph = coo_array((np.ones(ends.shape[1]), tuple(ends)), shape=(nodes, nodes))
    component = csgraph.connected_components(graph, directed=False)[1][contents]
    return pd.Series(digests).groupby(component).transform("min").tolist()
