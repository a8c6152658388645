"""What a column of a user's table means: a binary concept, a score, a group of categories, or an id."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Sequence
from difflib import get_close_matches

import numpy as np
import pandas as pd

from recem.concept.data.concepts import SEPARATOR, Concepts, group_of
from recem.concept.data.patterns import plain
from recem.errors import InputError, some
from recem.files.cells import Table, fold

TRUE = frozenset({"1", "yes", "y", "true"})
FALSE = frozenset({"0", "-1", "no", "n", "false"})
UNLABELLED = frozenset({"na", "n/a", "#n/a", "nan", "null", "?"})
LIKE_A_GAP = UNLABELLED | {"<na>", "n.a.", "-", ".", "missing"}
MOST_CATEGORIES = 200
MOST_GRADES = 12
_MOST_NAMED = 40


def categories(cells: pd.Series, warnings: list[str]) -> tuple[list[str], np.ndarray]:
    """Return a column's sorted values, and each row's position among them (-1 where it is empty).

    Words that differ only in case are one value. Codes of one or two letters, like ``Aa`` and ``aa``, are not.
    """
    counts = cells[cells != ""].value_counts()
    spellings: dict[str, list[str]] = defaultdict(list)
    for text in sorted(counts.index, key=lambda text: (-counts[text], text)):
        spellings[identity(plain(text))].append(text)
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
    """Return the values that occur once and are close to, or contain, a common one."""
    common = [value for value, count in counts.items() if count >= 5 and len(value) > 2]
    once = [value for value, count in counts.items() if count == 1]
    return [
        repr(rare) for rare in once if get_close_matches(rare, common, 1, 0.8) or any(word in rare for word in common)
    ]


def identity(text: str) -> str:
    text = unicodedata.normalize("NFKC", text)
    return text.casefold() if len(text) > 2 or text.casefold() == "no" else text


def word_of(text: str) -> str:
    """Return a cell as it is looked up among the words for yes and no. NumPy saves 1 as ``1.000e+00``."""
    return plain(re.sub(r"(?i)^([-+]?[01])([.,]0*)?e[-+]?0+$", r"\1", text)).casefold()


def one_hot(codes: np.ndarray, count: int) -> np.ndarray:
    return np.where(codes[:, None] < 0, np.nan, codes[:, None] == np.arange(count)).astype(np.float32)


def read_concepts(
    table: Table,
    columns: Sequence[str],
    categorical: Collection[str],
    soft: Collection[str],
    warnings: list[str],
    per_class: bool = False,
) -> tuple[Concepts, np.ndarray]:
    """Return the concepts in ``columns``, and their (rows, K) values. Columns that look like ids are left out."""
    guessed = [column for column in columns if column not in categorical and column not in soft]
    _refuse_unsure_marks(table, guessed)
    _refuse_measurements(table, [column for column in guessed if per_class or not looks_like_id(table, column)])
    _warn_of_ticks(table, guessed, warnings)
    names: list[str] = []
    exclusive = []
    blocks = [np.empty((len(table.cells), 0), np.float32)]
    groups: dict[str, str] = {}
    for column in columns:
        cells = table.cells[column]
        single = None
        if column not in categorical:
            single = _scores(table, column) if column in soft else read_binary(table, column, warnings)
        if single is not None:
            group, separator, member = (part.strip() for part in column.partition(SEPARATOR))
            names.append(groups.setdefault(fold(group), group) + separator + member)
            blocks.append(single[:, None])
            continue
        if column not in categorical and not per_class and looks_like_id(table, column):
            warnings.append(f"Column {column!r} looks like an id, so it is left out (see data.categorical).")
            continue
        values, codes = categories(cells, warnings)
        if len(values) > MOST_CATEGORIES:
            raise InputError(
                f"{table.name}: column {column!r} has {len(values):,} categories, over the limit of {MOST_CATEGORIES}. "
                f"Leave it out with --set 'data.ignore={column}', or name it in data.subject."
            )
        if column not in categorical and not per_class and len(values) > max(MOST_GRADES, len(cells) / 15):
            warnings.append(
                f"Column {column!r} has {len(values)} values and may be an id (see data.ignore and data.subject)."
            )
        warn_of_gaps(column, values, "a concept", warnings)
        names += [f"{column}{SEPARATOR}{value}" for value in values]
        exclusive += [column] if group_of(column) == column else []
        blocks.append(one_hot(codes, len(values)))
    return Concepts(names, exclusive), np.hstack(blocks)


def warn_of_gaps(column: object, values: Sequence[str], read_as: str, warnings: list[str]) -> None:
    for value in values:
        if value.casefold() in LIKE_A_GAP:
            warnings.append(
                f"In column {column!r}, {value!r} is read as {read_as}. If it means unlabelled, "
                f"set 'data.missing={value}'."
            )


def _scores(table: Table, column: str) -> np.ndarray:
    scores = table.numbers(
        column, "data.missing names values that mean unlabelled, and data.soft the columns of scores"
    )
    if (outside := (scores < 0) | (scores > 1)).any():
        advice = "Scale the column, or name a value that means unlabelled in data.missing"
        raise table.error(column, outside.idxmax(), f"is not a score from 0 to 1, as data.soft says. {advice}")
    return scores.to_numpy(np.float32)


def _distinct(table: Table, column: str) -> set[str]:
    return {word_of(text) for text in table.cells[column].unique()}


def _few_words(table: Table, column: str) -> set[str]:
    """Return the column's distinct values, or none if they are too many for a yes-or-no column."""
    return _distinct(table, column) if table.cells[column].nunique() <= MOST_CATEGORIES else set()


def read_binary(table: Table, column: str, warnings: list[str]) -> np.ndarray | None:
    """Return the column as 0, 1 and NaN, or None where it holds categories."""
    cells = table.cells[column]
    words = cells.map({text: word_of(text) for text in cells.unique()})
    yes = words.isin(TRUE)
    no = words.isin(FALSE)
    gap = words.isin(UNLABELLED)
    other = ~(yes | no | gap | (words == ""))
    if other.any():
        if yes.any() and no.any() and other.sum() <= max(1, 0.02 * len(words)) < (yes | no).sum() / 4:
            advice = (
                f"Mend it, read it as unlabelled with --set 'data.missing={cells[other].iloc[0]}', or read the column "
                f"as categories with --set 'data.categorical={column}'"
            )
            raise table.error(column, other.idxmax(), f"is not a binary value like the others. {advice}")
        return None
    if gap.any() and not (yes.any() and no.any()):
        return None
    if gap.any():
        warnings.append(f"In binary column {column!r}, {cells[gap].iloc[0]!r} is read as unlabelled.")
    return np.select([yes, no], [1.0, 0.0], np.nan).astype(np.float32)


def _refuse_unsure_marks(table: Table, columns: Sequence[str]) -> None:
    binary = TRUE | FALSE | UNLABELLED | {""}
    if unsure := [column for column in columns if {"-1", "0"} <= _few_words(table, column) <= binary]:
        row = table.cells[unsure[0]].map(plain).eq("-1").idxmax()
        raise InputError(
            f"{table.name}: -1 may mean no or unknown, since 0 occurs too, in {_columns(unsure)} (first in row {row}). "
            "--set data.missing=-1 reads it as unlabelled, and data.categorical as a category of its own."
        )


def _refuse_measurements(table: Table, columns: Sequence[str]) -> None:
    measurements = {}
    for column in columns:
        values = sorted(_distinct(table, column) - {""})
        numbers = [value for value in values if value not in LIKE_A_GAP]
        # Few whole numbers are grades. Beside a word such as NA, so are few fractions.
        is_graded = len(numbers) <= MOST_GRADES and (numbers != values or not has_fractions(numbers))
        if not is_graded and is_numeric(numbers):
            measurements[column] = numbers
    if names := list(measurements):
        scores = [name for name in names if _are_scores(table, name)]
        advice = f"For scores from 0 to 1, give --set 'data.soft={','.join(scores[:_MOST_NAMED])}'. " if scores else ""
        raise InputError(
            f"{table.name}: {_columns(names)} holds measurements ({some(measurements[names[0]], 3)}), and a "
            f"concept is binary or categorical. {advice}Name any other such column in data.ignore, in data.features "
            "if the model should read it, or in data.subject if it numbers patients or the like."
        )


def _are_scores(table: Table, column: str) -> bool:
    """Return whether ``data.soft`` would take the column, once ``data.missing`` names its marks for a gap."""
    try:
        numbers = table.numbers(column).dropna()
    except InputError:
        return False
    return bool(numbers[numbers != -1].between(0, 1).all())


def _warn_of_ticks(table: Table, columns: Sequence[str], warnings: list[str]) -> None:
    distinct = {column: _few_words(table, column) - UNLABELLED for column in columns}
    if ticked := [
        column for column, words in distinct.items() if len(words) == 2 and "" in words and not words & FALSE
    ]:
        warnings.append(
            f"There is one mark or nothing in {_columns(ticked)}, and an empty cell is read as unlabelled. If it means "
            "no, set data.blank=no."
        )


def _columns(names: Sequence[str]) -> str:
    shown = some(list(map(repr, names)), _MOST_NAMED)
    return f"column {shown}" if len(names) == 1 else f"each of the columns {shown}"


def looks_like_id(table: Table, column: str) -> bool:
    filled = table.cells[column][table.cells[column] != ""]
    distinct = filled.unique()
    if has_fractions(distinct[:1000]):
        return False
    return is_named_as_id(column) or (len(distinct) > 10 and len(distinct) > 0.8 * len(filled))


def is_named_as_id(column: str) -> bool:
    return re.search(r"(^|_)(id|uid|uuid|index)$", fold(column)) is not None


def require_filled(table: Table, column: str) -> None:
    if empty := table.cells.index[table.cells[column] == ""].tolist():
        raise InputError(
            f"{table.name}: column {column!r} is empty in row {some(empty)}. "
            f"--set 'data.drop={column}=' leaves such rows out."
        )


def has_fractions(values: Sequence[str]) -> bool:
    return any(re.fullmatch(r"[+-]?\d*[.,]\d+(e[+-]?\d+|%)?", plain(value).lower()) for value in values)


def is_numeric(values: Sequence[str]) -> bool:
    return all(re.fullmatch(r"[-+.,\deE]+%?", value) for value in values)
