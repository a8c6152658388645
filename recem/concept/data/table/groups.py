"""Finds the subjects that nobody named: columns, or parts of a path, that group alike rows of one class."""

import re
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from recem.concept.data.images.intensity import Intensity
from recem.concept.data.images.preprocessing import open_image
from recem.concept.data.table import subjects
from recem.concept.data.table.columns import LIKE_A_GAP, MOST_GRADES, has_fractions, is_named_as_id
from recem.concept.data.table.resemblance import likeness, purity
from recem.files.cells import Table, fold
from recem.runtime.machine import usable_cpus

_SUBJECT_NAMES = r"(patient|participant)(_?(id|no|nr|number))?|(subject|lesion)_?id"
_NO_VALUE = ["", "unknown", *LIKE_A_GAP]
_LEAST_GROUPS = 6
_LEAST_UNNAMED_GROUPS = 8
_MANY_GROUPS = 30
_LARGEST_SHARE = 0.15
_SAMPLED_OF_A_GROUP = 12
_SAMPLED_ROWS = 3000
_SAMPLED_IMAGES = 600
_THUMBNAIL = (8, 8)


@dataclass
class GroupSearch:
    """A table's rows, with what the model will read of them. The result does not depend on their order."""

    table: Table
    labels: np.ndarray
    inputs: Sequence[Path] | np.ndarray
    digests: list[str]
    features: Sequence[str] = ()
    intensity: Intensity | None = None
    _thumbnails: dict[int, np.ndarray] = field(default_factory=dict)

    def find(self, candidates: Iterable[str], known: Sequence[str]) -> list[str]:
        """Return the candidates that group rows beyond what the ``known`` subjects do."""
        numbered = {name: groups for name in candidates if (groups := self._numbered(name)) is not None}
        found: list[str] = []
        while numbered:
            rows = self._independent_rows([*known, *found])
            evidence = {name: self._evidence(name, groups, rows) for name, groups in numbered.items()}
            numbered = {name: groups for name, groups in numbered.items() if evidence[name]}
            if numbered:
                found.append(max(sorted(numbered), key=evidence.__getitem__))
                del numbered[found[-1]]
        return found

    def _numbered(self, subject: str) -> np.ndarray | None:
        """Return the number of each row's group, in order of value and -1 for none, or None if it can be no id."""
        names = subjects.names_of(self.table, subject)
        distinct = names.unique()
        if not _LEAST_GROUPS <= len(distinct) < len(names) or has_fractions(distinct[:1000]):
            return None
        names = names.str.casefold()
        return pd.factorize(names.str.zfill(20).mask(names.isin(_NO_VALUE)), sort=True)[0]

    def _independent_rows(self, known: Sequence[str]) -> np.ndarray:
        """Return one row of each known subject, in an order that follows from the content alone."""
        order = np.lexsort((self.labels, np.array(self.digests)))
        if not known:
            return order
        units = pd.Series(subjects.units(self.table, known, self.digests))
        return order[~units.iloc[order].duplicated().to_numpy()]

    def _evidence(self, subject: str, groups: np.ndarray, rows: np.ndarray) -> float:
        """Return how strongly the groups look like subjects, or 0 if they may be an ordinary category.

        A concept is meant to tell the class and to show in the inputs. So the fewer the groups, the more alike their
        rows must be.
        """
        rows = rows[groups[rows] >= 0]
        sizes = np.bincount(groups[rows])
        count = np.count_nonzero(sizes)
        repeated = rows[sizes[groups[rows]] > 1]
        if count < _LEAST_GROUPS or not len(repeated):
            return 0.0
        name = subject if self.table.find(subject) else subject.rpartition(":")[2].strip("*")
        if re.fullmatch(_SUBJECT_NAMES, fold(name)):
            return 4.0
        if count < max(_LEAST_UNNAMED_GROUPS, 2 * len(np.unique(self.labels[rows]))):
            return 0.0
        is_many = count >= _MANY_GROUPS or (count > MOST_GRADES and sizes.max() <= _LARGEST_SHARE * len(rows))
        one_class = purity(groups[repeated], self.labels[repeated])
        if one_class < (0.3 if count >= _MANY_GROUPS else 0.8):
            return 0.0
        if is_many and is_named_as_id(name):
            return 2 + one_class
        sample = self._sample(groups, repeated)
        overall, best = likeness(groups[sample], self.labels[sample], self._appearance(sample, subject))
        is_alike = (overall >= 0.1 or best >= 0.5) if is_many else (overall >= 0.5 or best >= 0.9)
        return one_class + overall if is_alike else 0.0

    def _sample(self, groups: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return a few rows each of as many groups as are quick to compare."""
        rows = rows[pd.Series(rows).groupby(groups[rows]).cumcount().to_numpy() < _SAMPLED_OF_A_GROUP]
        by_group = np.argsort(pd.factorize(groups[rows])[0], kind="stable")
        return rows[by_group][: _SAMPLED_ROWS if isinstance(self.inputs, np.ndarray) else _SAMPLED_IMAGES]

    def _appearance(self, rows: np.ndarray, subject: str) -> np.ndarray:
        """Return the rows' features other than the subject itself, or thumbnails of their images."""
        if isinstance(self.inputs, np.ndarray):
            return self.inputs[rows][:, [name != subject for name in self.features]]
        new = [row for row in rows if row not in self._thumbnails]
        with ThreadPoolExecutor(usable_cpus()) as pool:
            self._thumbnails |= zip(new, pool.map(self._thumbnail, new), strict=True)
        return np.stack([self._thumbnails[row] for row in rows])

    def _thumbnail(self, row: int) -> np.ndarray:
        return np.asarray(open_image(self.inputs[row], self.intensity).resize(_THUMBNAIL, reducing_gap=2)).ravel()


def path_patterns(table: Table, column: str) -> Iterator[str]:
    """Yield ``COLUMN:WORD*`` for each numbered word, such as ``patient12``, that all paths have and some share."""
    paths = table.cells[column]
    for word in dict.fromkeys(re.findall(r"(?<![^\W_])([^\W\d_]+)[-_ ]?\d+(?![^\W_])", paths.min())):
        numbers = paths.str.extract(rf"(?<![^\W_]){re.escape(word)}[-_ ]?(\d+)", expand=False)
        if numbers.notna().all() and _LEAST_GROUPS <= numbers.nunique() < len(paths):
            yield f"{column}:{word}*"
