"""What the confirm phase shows: the differences between configurations, and the verdict on each claim."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from recem.analysis.confirmation.levels import Level, level
from recem.analysis.confirmation.paired import Difference, SampleNoise, difference, holm, seeds_to_resolve
from recem.analysis.confirmation.samples import SampleScores
from recem.analysis.metrics.measures import Measure
from recem.config.metrics import is_on_test
from recem.store.history import Round
from recem.store.store import Store

_SEEDS_TO_SEE_NOISE = 5
_SEEDS_TO_STAND_ALONE = 3
_ROOM_FOR_LUCK = 1.5
"""How much narrower than needed an interval is planned. It then decides five claims in six, and not just half."""


@dataclass
class ClaimVerdict:
    text: str
    better: str
    worse: str
    metric: str
    verdict: str
    difference: Difference
    below_margin: bool
    """Whether the claim is undecided, but its interval leaves no room for a gain as large as the margin."""
    seeds_needed: int | None = None
    """About how many seeds in all should decide an undecided claim, if its true size is the measured one."""
    sample_too_small: bool = False
    """Whether no number of seeds would decide the claim."""


@dataclass
class Confirmation:
    """The results of one round of confirmation. Its first configuration is the reference: the defaults, in a search."""

    store: Store
    round: Round
    as_measured: pd.DataFrame
    """The round's trials, as they are stored."""
    complete: pd.DataFrame
    """The round's complete trials, with the declared stand-ins for undefined values."""
    measure: Callable[[str], Measure]
    searched: int
    """How many configurations the search tried."""
    every_run: pd.DataFrame
    """The complete trials of the round's configurations, also those of the search."""
    _against: dict[str, dict[str, Difference]] = field(default_factory=dict)
    _rows: dict[str, pd.DataFrame] = field(default_factory=dict)

    @property
    def reference(self) -> str:
        return next(iter(self.round.configurations))

    @property
    def labels(self) -> list[str]:
        """The labels of the configurations that have results."""
        return [label for label in self.round.configurations if len(self.of(label))]

    def of(self, label: str) -> pd.DataFrame:
        """Return a configuration's complete trials, by seed."""
        if label not in self._rows:
            self._rows[label] = self.complete[self.complete["label"] == label].set_index("seed").sort_index()
        return self._rows[label]

    def changed(self, label: str) -> list[str]:
        """Return the settings in which a configuration differs from the reference."""
        point, reference = (self.round.configurations[key] for key in (label, self.reference))
        after, before = map(self.store.study.values, (point, reference))
        return [name for name in point | reference if before.get(name) != after.get(name)]

    def between(self, first: str, second: str, name: str) -> Difference:
        """Return ``first`` less ``second`` in a metric, on the seeds where both have it."""
        if name not in self.complete:
            return difference(np.array([]), np.array([]))
        ours, theirs = self._paired(first, second, name)
        return self._difference(ours, name, theirs, name)

    def between_metrics(self, label: str, first: str, second: str) -> Difference:
        """Return one metric less another of the same split, in a configuration's trials that have both."""
        rows = self.of(label).dropna(subset=[first, second])
        return self._difference(rows, first, rows, second)

    def level(self, label: str, name: str, most_samples: float = math.inf) -> Level:
        """Return a configuration's mean share or loss. It has an interval if its trials kept per-sample scores.

        ``most_samples`` is what those are worth at best, for a share that rests mainly on a few of them.
        """
        rows = self.of(label).dropna(subset=name)
        by_sample = self._samples.of(rows["trial_id"].items(), name)
        if by_sample is None:
            return Level(float(rows[name].mean()), math.nan, math.nan)
        noise = self._samples.noise(by_sample, name)
        samples = min(self._samples.count(by_sample, name), most_samples) if self.measure(name).points else None
        return level(rows[name].to_numpy(float), noise, self._samples.seed_folds(rows.index), samples)

    def seed_noise(self, first: str, second: str, gap: Difference) -> tuple[float, int]:
        """Return the standard error that seeds give a gap in the objective, and its degrees of freedom.

        One or two seeds say next to nothing about their noise. It is then pooled over every run of the round's
        configurations, since the search has often tried them too.
        """
        measure = self.measure(self.store.study.objectives[0])
        ours, theirs = self._paired(first, second, measure.name)
        if gap.seeds > 1 and (folds := self._samples.seed_folds(ours.index)):
            gaps = (ours[measure.name] - theirs[measure.name]).to_numpy(float)
            return folds.seed_noise(gaps, self._sample_noise(ours, measure.name, theirs, measure.name))
        runs = self.every_run.dropna(subset=measure.name).drop_duplicates(["config_id", "seed"])
        scores = pd.Series(measure.criterion.analysed(runs[measure.name].to_numpy(float)), runs.index)
        degrees = len(runs) - runs["config_id"].nunique()
        if not 0 < gap.seeds < _SEEDS_TO_STAND_ALONE or degrees < gap.seeds or gap.seedless:
            return gap.seed_error, gap.seeds - 1
        residuals = scores - scores.groupby(runs["config_id"]).transform("mean")
        error = math.sqrt((residuals**2).sum() / degrees * 2 / gap.seeds)
        if measure.log:
            error *= math.sqrt(self.of(first)[measure.name].mean() * self.of(second)[measure.name].mean())
        return error, degrees

    def _paired(self, first: str, second: str, name: str) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Return two configurations' trials on the seeds, and so the folds, where both have a metric."""
        ours, theirs = (self.of(label).dropna(subset=name) for label in (first, second))
        return ours.align(theirs, join="inner", axis=0)

    def _difference(self, ours: pd.DataFrame, name: str, theirs: pd.DataFrame, their_name: str) -> Difference:
        noise = self._sample_noise(ours, name, theirs, their_name)
        folds = self._samples.seed_folds(ours.index)
        return difference(ours[name].to_numpy(float), theirs[their_name].to_numpy(float), noise, folds)

    def _sample_noise(self, ours: pd.DataFrame, name: str, theirs: pd.DataFrame, their_name: str) -> SampleNoise | None:
        """Estimate the sample's noise from per-sample scores if the trials kept those, else from its declared size."""
        samples = self._samples
        by_sample = samples.differences(
            samples.of(ours["trial_id"].items(), name), samples.of(theirs["trial_id"].items(), their_name)
        )
        if by_sample is not None:
            return samples.noise(by_sample, name)
        measure = self.measure(name)
        if len(ours) and measure.samples and measure.whole:
            return SampleNoise.of_size([ours[name].mean(), theirs[their_name].mean()], measure.samples, measure.whole)
        return None

    def against_reference(self, name: str) -> dict[str, Difference]:
        if name not in self._against:
            gaps = self._test_family([(label, self.reference, name) for label in self.rivals])
            self._against[name] = dict(zip(self.rivals, gaps, strict=True))
        return self._against[name]

    def _test_family(self, comparisons: list[tuple[str, str, str]]) -> list[Difference]:
        """Return the difference for each (first label, second label, metric), with Holm's correction over them all."""
        gaps = [self.between(*comparison) for comparison in comparisons]
        holm(gaps)
        for (*labels, name), gap in zip(comparisons, gaps, strict=True):
            # Where seeds change nothing, confirming a winner only repeats the measurement that chose it among many.
            was_searched = self.store.study.tune_each or any(label.startswith("finalist ") for label in labels)
            if gap.seedless and was_searched and not is_on_test(name):
                gap.p_holm = min(max(gap.p_holm, gap.p * self.searched), 1.0)
        return gaps

    def seeds_to_decide(self, gap: Difference, size: float, family: int) -> int | None:
        """Return the seeds in all for an interval that reaches less than ``size``, or None if more would not help."""
        if gap.seeds == 1:
            return _SEEDS_TO_SEE_NOISE
        if gap.seedless or not gap.seeds:
            return None
        deviation = _ROOM_FOR_LUCK * gap.seed_deviation
        needed = seeds_to_resolve(size, deviation, gap.sample_error, family, gap.sample_degrees)
        return needed and max(needed, gap.seeds + 1)

    @cached_property
    def reference_lacks_score(self) -> str | None:
        """The reason, if the reference has run and never got a value of the objective: a status, or "undefined"."""
        rows = self.as_measured[self.as_measured["label"] == self.reference]
        if rows.empty or np.isfinite(rows[self.store.study.objectives[0]]).any():
            return None
        status = str(rows["status"].mode().iloc[0])
        return "undefined" if status == "complete" else status

    @cached_property
    def verdicts(self) -> list[ClaimVerdict]:
        """The verdict on each of the study's claims that can be tested. Holm's correction runs over them all."""
        claims = [claim for claim in self.store.study.claims if claim["metric"] in self.complete]
        gaps = self._test_family([(claim["better"], claim["worse"], claim["metric"]) for claim in claims])
        return [self._verdict(claim, gap, len(claims)) for claim, gap in zip(claims, gaps, strict=True)]

    def _verdict(self, claim: dict[str, Any], gap: Difference, family: int) -> ClaimVerdict:
        measure = self.measure(claim["metric"])
        if gap.shown:
            outcome = "supported" if measure.sign * gap.mean > 0 else "contradicted"
            return ClaimVerdict(**claim, verdict=outcome, difference=gap, below_margin=False)
        largest_gain = gap.high if measure.sign > 0 else -gap.low
        has_own_scale = measure.points or measure.declaration.margin is not None
        below_margin = has_own_scale and largest_gain < measure.margin
        verdict = ClaimVerdict(**claim, verdict="undecided", difference=gap, below_margin=below_margin)
        if not below_margin:
            # A difference near 0 is decided by ruling out the margin.
            size = max(abs(gap.mean), has_own_scale * (measure.margin - measure.sign * gap.mean))
            verdict.seeds_needed = self.seeds_to_decide(gap, size, family)
            verdict.sample_too_small = verdict.seeds_needed is None and gap.over_samples
        return verdict

    @property
    def rivals(self) -> list[str]:
        others = list(self.round.configurations)[1:]
        return [label for label in others if self.store.study.are_rivals(label, self.reference)]

    @cached_property
    def _samples(self) -> SampleScores:
        return SampleScores(self.store, self.complete["trial_id"])
