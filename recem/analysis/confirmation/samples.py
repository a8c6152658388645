"""The confirm trials' scores sample by sample, and the noise that they show."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from recem.analysis.confirmation.paired import SampleNoise, SeedFolds
from recem.store.folds import fold_name, is_folded
from recem.store.store import Store

BySeed = dict[int, np.ndarray]
"""For each seed, an array with a value for every sample."""


class SampleScores:
    def __init__(self, store: Store, trials: Iterable[str]) -> None:
        self._store = store
        self._folds = store.study.folds
        self._scores = store.sample_scores(trials)

    def of(self, trials: Iterable[tuple[Any, str]], name: str) -> BySeed | None:
        """Return the scores of some (seed, trial id) pairs, or None unless each has one for every sample."""
        scores = {seed: self._scores.get((trial, name), np.empty(0)) for seed, trial in trials}
        sizes = [{len(row) for row in rows} for rows in self._by_fold(scores, name).values()]
        return scores if sizes and all(len(alike) == 1 and 0 not in alike for alike in sizes) else None

    def differences(self, ours: BySeed | None, theirs: BySeed | None) -> BySeed | None:
        if ours is None or theirs is None or any(len(ours[seed]) != len(theirs[seed]) for seed in ours):
            return None
        return {seed: np.subtract(ours[seed], theirs[seed]) for seed in ours}

    def noise(self, scores: BySeed, name: str) -> SampleNoise | None:
        """Return the noise that another sample of data would bring to the mean of these scores."""
        if self._store.lacks_subjects:
            return SampleNoise(math.nan, math.nan, math.nan)
        subjects = self._store.subjects
        by_fold = self._by_fold(scores, name)
        if len(by_fold) > 1:
            parts = [SampleNoise.of_scores(np.array(rows), subjects.get(split)) for split, rows in by_fold.items()]
            return SampleNoise.of_folds(parts, [len(rows) for rows in by_fold.values()])
        ((split, rows),) = by_fold.items()
        return SampleNoise.of_scores(np.array(rows), subjects.get(split))

    def count(self, scores: BySeed, name: str) -> int:
        """Return how many different samples have a score."""
        return sum(int(np.isfinite(rows).all(0).sum()) for rows in self._by_fold(scores, name).values())

    def seed_folds(self, seeds: Iterable[int]) -> SeedFolds | None:
        return SeedFolds(np.array(list(seeds), int) % self._folds, self._folds) if self._folds > 1 else None

    def _by_fold(self, scores: BySeed, name: str) -> dict[str, list[np.ndarray]]:
        """Group the seeds that were scored on the same samples, under the name of those samples' split or fold."""
        has_folds = self._folds > 1 and is_folded(name)
        groups: dict[str, list[np.ndarray]] = {}
        for seed, row in scores.items():
            groups.setdefault(fold_name(seed % self._folds) if has_folds else name.partition(".")[0], []).append(row)
        return groups
