"""Stratified, seeded splits that do not depend on the order of the rows."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from recem.cache.hashing import digest


def stratified(labels: np.ndarray, units: Sequence[str], shares: Mapping[str, float], seed: int) -> np.ndarray:
    """Return the split of each row. Rows of one unit stay together; ``train`` gets what ``shares`` leaves.

    Units are dealt, largest first, each to the split that is furthest behind in the unit's classes.
    """
    names = ["train", *shares]
    wanted = np.array([1 - sum(shares.values()), *shares.values()])
    rows = defaultdict(list)
    for row, unit in enumerate(units):
        rows[unit].append(row)
    held = np.zeros((len(names), labels.max() + 1))
    sizes = np.zeros(len(names))
    chosen = np.empty(len(labels), dtype=object)
    for unit in sorted(rows, key=lambda unit: (-len(rows[unit]), digest(seed, unit))):
        classes, counts = np.unique(labels[rows[unit]], return_counts=True)
        behind = np.outer(wanted, held[:, classes].sum(axis=0) + counts) - held[:, classes]
        # The second term evens out the rounding over classes, which matters when classes are small.
        overall = wanted * (sizes.sum() + counts.sum()) - sizes
        score = behind @ counts / counts.sum() + 0.25 * overall
        best = int(score.argmax()) if held[0, classes].all() else 0
        held[best, classes] += counts
        sizes[best] += counts.sum()
        chosen[rows[unit]] = names[best]
    return chosen
