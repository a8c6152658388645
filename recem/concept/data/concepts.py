"""Concept names and their groups, which travel together."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

SEPARATOR = "::"


@dataclass(frozen=True)
class Concepts:
    """Yes-or-no concepts. Names that share a ``group::`` prefix form a group, which a person corrects whole.

    Args:
        names: One for each concept.
        exclusive: The groups in which exactly one concept holds, such as a categorical column's.
        soft: Those whose labels are scores from 0 to 1. recem finds them by itself in a registered data set.

    Example:
        >>> Concepts(["wing::long", "wing::short", "crest"], exclusive=["wing"]).groups
        ['wing', 'crest']
    """

    names: Sequence[str]
    exclusive: Sequence[str] = ()
    soft: Sequence[str] = ()

    def __len__(self) -> int:
        return len(self.names)

    @property
    def groups(self) -> list[str]:
        return list(dict.fromkeys(group_of(name) for name in self.names))

    def units(self, unit: str) -> list[str]:
        """Return what one correction covers: each ``group``, or each ``concept``."""
        return self.groups if unit == "group" else list(self.names)

    def membership(self, unit: str) -> np.ndarray:
        """Return a (units, K) matrix that is 1 where the concept belongs to the unit."""
        owners = [group_of(name) for name in self.names] if unit == "group" else self.names
        return np.equal.outer(np.array(self.units(unit)), np.array(owners)).astype(np.float32)


def group_of(name: str) -> str:
    return name.partition(SEPARATOR)[0]


def rounded(scores: np.ndarray) -> np.ndarray:
    """Round scores to 0 and 1. A score of exactly 0.5 says neither, so it becomes NaN, as an unlabelled concept is."""
    return np.where(scores == 0.5, np.float32(np.nan), scores.round())
