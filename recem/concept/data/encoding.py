"""Fills a table's gaps and spells out its categories, as fitted on the training rows. It is stored as plain JSON."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

_FEATURES_AT_ONCE = 32


@dataclass(frozen=True)
class FeatureEncoding:
    names: list[str]
    means: list[float]
    """What stands in for a gap in each feature."""
    gaps: list[int]
    """The features that have gaps in training. Each gets a further one that says where, since that may matter."""
    categories: dict[str, list[str]]
    """The values that each categorical feature has in training. Each becomes a feature of 0 and 1."""

    @staticmethod
    def fit(rows: np.ndarray, names: Sequence[str], values: Mapping[str, Sequence[str]]) -> "FeatureEncoding":
        """Fit on (N, F) rows, in which a categorical feature is a position in its ``values``."""
        names = list(names) or [f"feature {index}" for index in range(rows.shape[1])]
        gaps = np.flatnonzero(np.isnan(rows).any(0)).tolist()
        if not (gaps or values):  # scikit-learn takes a second to load
            return FeatureEncoding(names, rows.mean(0, dtype=float).tolist(), [], {})

        from sklearn.impute import SimpleImputer
        from sklearn.preprocessing import OneHotEncoder

        parts = (rows[:, start : start + _FEATURES_AT_ONCE] for start in range(0, len(names), _FEATURES_AT_ONCE))
        imputers = (SimpleImputer(keep_empty_features=True).fit(part.astype(float)) for part in parts)
        means = [float(mean) for imputer in imputers for mean in imputer.statistics_]
        seen = OneHotEncoder().fit(rows[:, list(map(names.index, values))]).categories_ if values else []
        categories = {
            name: [values[name][int(code)] for code in codes] for name, codes in zip(values, seen, strict=True)
        }
        return FeatureEncoding(names, means, gaps, categories)

    def encode(self, rows: np.ndarray, values: Mapping[str, Sequence[str]]) -> np.ndarray:
        """Return the numbers, then the marks of gaps, then the categories. One that training lacks is all zeros."""
        is_gap = np.isnan(rows)
        filled = np.where(is_gap, np.array(self.means, np.float32), rows) if is_gap.any() else rows
        if not (self.gaps or self.categories):
            return filled
        blocks = [filled[:, [name not in self.categories for name in self.names]], is_gap[:, self.gaps]]
        for name, seen in self.categories.items():
            blocks.append(rows[:, [self.names.index(name)]] == list(map(values[name].index, seen)))
        return np.ascontiguousarray(np.hstack(blocks, dtype=np.float32))

    @property
    def sources(self) -> list[int]:
        """For each encoded feature, the position of the one that it comes from."""
        numbers = [index for index, name in enumerate(self.names) if name not in self.categories]
        return numbers + self.gaps + [self.names.index(name) for name, seen in self.categories.items() for _ in seen]

    def unseen(self, rows: np.ndarray) -> np.ndarray:
        """Return an (N, F) mask of the gaps and the categories (at -1) that training never had."""
        is_unseen = np.isnan(rows)
        is_unseen[:, self.gaps] &= is_unseen.all(1, keepdims=True)  # a row of nothing but gaps says nothing
        return is_unseen | ((rows < 0) & [name in self.categories for name in self.names])
