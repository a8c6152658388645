"""What a column of a user's table means: a binary concept, a group of categories, or an id."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from difflib import get_close_matches

import numpy as np
import pandas as pd

from recem.concepts import SEPARATOR, Concepts, group_of
from recem.errors import InputError, some
from recem.tables import Table, fold

TRUE = frozenset({"1", "yes", "y", "true"})
FALSE = frozenset({"0", "-1", "no", "n", "false"})
_UNLABELLED = frozenset({"na", "n/a", "#n/a", "nan", "null", "?"})
MOST_CATEGORIES = 200


def plain(text: str) -> str:
    """A cell with single spaces, and a whole number however it was written: ``1.0`` and ``1,00`` are ``1``."""
    text = " ".join(unicodedata.normalize("NFC", text).split())
    whole = re.fullmatch(r"\+?([-−]?\d+)([.,]0{1,2}|\.0{4,})?", text)
    return whole[1].replace("−", "-") if whole else text


def categories(cells: pd.Series, warnings: list[str]) -> tuple[list[str], np.ndarray]:
    """A column's sorted values, and each row's position among them (-1 where it is empty).

    Words that differ only in case are one value. Codes of one or two letters, like ``Aa`` and ``aa``, are not.
    """
    counts = cells[cells != ""].value_counts()
    spellings: dict[str, list[str]] = defaultdict(list)
    for text in sorted(counts.index, key=lambda text: (-counts[text], text)):
        spellings[_identity(plain(text))].append(text)
    keys = sorted(spellings, key=lambda key: (key.casefold(), key))
    if mixed := ["/".join(same) for same in spellings.values() if len({plain(text) for text in same}) > 1]:
        warnings.append(f"In column {cells.name!r}, these spellings are read as one value: {some(mixed)}.")
    if len({key.casefold() for key in keys}) < len(keys):
        warnings.append(f"In column {cells.name!r}, short codes that differ only in case are kept apart.")
    if len(keys) <= MOST_CATEGORIES and (strays := _strays({key: counts[spellings[key]].sum() for key in keys})):
        warnings.append(f"In column {cells.name!r}, these occur once and may be slips: {some(strays)}.")
    position = {text: index for index, key in enumerate(keys) for text in spellings[key]}
    return [plain(spellings[key][0]) for key in keys], cells.map(position).fillna(-1).to_numpy(np.int64)


def _strays(counts: dict[str, int]) -> list[str]:
    """Values that occur once and are close to, or contain, a common one."""
    common = [value for value, count in counts.items() if count >= 5 and len(value) > 2]
    once = [value for value, count in counts.items() if count == 1]
    return [repr(v) for v in once if get_close_matches(v, common, 1, 0.8) or any(other in v for other in common)]


def _identity(text: str) -> str:
    text = unicodedata.normalize("NFKC", text)
    return text.casefold() if len(text) > 2 or text.casefold() == "no" else text


def one_hot(codes: np.ndarray, count: int) -> np.ndarray:
    return np.where(codes[:, None] < 0, np.nan, codes[:, None] == np.arange(count)).astype(np.float32)


def read_concepts(
    table: Table, columns: Sequence[str], categorical: Sequence[str], warnings: list[str], per_class: bool = False
) -> tuple[Concepts, np.ndarray]:
    """The concepts in ``columns``, and their (rows, K) values. Columns that look like ids are left out."""
    names: list[str] = []
    exclusive = []
    blocks = [np.empty((len(table.cells), 0), np.float32)]
    groups: dict[str, str] = {}
    for column in columns:
        cells = table.cells[column]
        binary = None if column in categorical else _binary(table, column, warnings)
        if binary is not None:
            group, separator, member = (part.strip() for part in column.partition(SEPARATOR))
            names.append(groups.setdefault(fold(group), group) + separator + member)
            blocks.append(binary[:, None])
            continue
        if column not in categorical and not per_class and _looks_like_id(table, column):
            warnings.append(f"Column {column!r} looks like an id, so it is left out (see data.categorical).")
            continue
        values, codes = categories(cells, warnings)
        _check_categories(table, column, values, column in categorical)
        if column not in categorical and not per_class and len(values) > max(12, len(cells) / 15):
            warnings.append(
                f"Column {column!r} has {len(values)} values and may be an id (see data.ignore and data.subject)."
            )
        names += [f"{column}{SEPARATOR}{value}" for value in values]
        exclusive += [column] if group_of(column) == column else []
        blocks.append(one_hot(codes, len(values)))
    return Concepts(names, exclusive), np.hstack(blocks)


def _binary(table: Table, column: str, warnings: list[str]) -> np.ndarray | None:
    """The column as 0, 1 and NaN, or None where it holds categories."""
    cells = table.cells[column]
    words = cells.map({text: plain(text).casefold() for text in cells.unique()})
    yes = words.isin(TRUE)
    no = words.isin(FALSE)
    gap = words.isin(_UNLABELLED)
    other = ~(yes | no | gap | (words == ""))
    fix = f"Mend or empty it, or read the column as categories with --set 'data.categorical={column}'"
    if other.any():
        if yes.any() and no.any() and other.sum() <= max(1, 0.02 * len(words)) < (yes | no).sum() / 4:
            raise table.error(column, other.idxmax(), f"is not a binary value like the others. {fix}")
        return None
    if gap.any() and not (yes.any() and no.any()):
        return None
    if (words == "-1").any() and (words == "0").any():
        raise table.error(column, (words == "-1").idxmax(), f"may mean no or unknown, since 0 occurs too. {fix}")
    if gap.any():
        warnings.append(f"In binary column {column!r}, {cells[gap].iloc[0]!r} is read as unlabelled.")
    return np.select([yes, no], [1.0, 0.0], np.nan).astype(np.float32)


def _looks_like_id(table: Table, column: str) -> bool:
    filled = table.cells[column][table.cells[column] != ""]
    distinct = filled.unique()
    if _fractions(distinct[:1000]):
        return False
    named = re.search(r"(^|_)(id|uid|uuid|index)$", fold(column)) is not None
    return named or (len(distinct) > 10 and len(distinct) > 0.8 * len(filled))


def _fractions(values: Sequence[str]) -> bool:
    return any(re.fullmatch(r"[+-]?\d*[.,]\d+(e[+-]?\d+)?", plain(value).lower()) for value in values)


def _check_categories(table: Table, column: str, values: list[str], asked: bool) -> None:
    numeric = all(re.fullmatch(r"[-+.,\deE]+", value) for value in values)
    if not asked and numeric and (len(values) > 12 or _fractions(values)):
        problem = f"holds measurements ({some(values, 3)}), and a concept is binary or categorical"
    elif len(values) > MOST_CATEGORIES:
        problem = f"has {len(values):,} categories, over the limit of {MOST_CATEGORIES}"
    else:
        return
    raise InputError(
        f"{table.name}: column {column!r} {problem}. Leave it out with --set 'data.ignore={column}', "
        "or name it in data.features, data.subject or data.categorical."
    )
