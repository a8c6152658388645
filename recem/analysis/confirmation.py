"""What the confirm phase shows: the differences between configurations, and the verdict on each claim."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from recem.analysis.measures import Measure
from recem.analysis.paired import Difference, difference, holm, seeds_to_resolve
from recem.config.settings import Point
from recem.store.manifest import Round
from recem.store.store import Store

_LEAST_SEEDS_IF_EXACT = 3
"""On two seeds, equal differences in an accuracy are too often chance."""
_SEEDS_TO_SEE_NOISE = 5


@dataclass
class Verdict:
    text: str
    better: str
    worse: str
    metric: str
    verdict: str
    difference: Difference
    below_margin: bool
    """Whether it is undecided, but its interval leaves no room for a gain as large as the margin."""
    seeds_needed: int | None = None
    """If it is undecided: about how many seeds in all would decide it, should the difference stay as it is."""
    sample_too_small: bool = False
    """Whether no number of seeds would."""


@dataclass
class Confirmation:
    """One round. Its first configuration is the reference: the defaults, in a search."""

    store: Store
    round: Round
    as_measured: pd.DataFrame
    """The round's trials, as they are stored."""
    complete: pd.DataFrame
    """Its complete ones, with the declared stand-ins for undefined values."""
    measure: Callable[[str], Measure]
    _against: dict[str, dict[str, Difference]] = field(default_factory=dict)

    @property
    def reference(self) -> str:
        return next(iter(self.round.configurations))

    @property
    def labels(self) -> list[str]:
        """Of the configurations that have results."""
        return [label for label in self.round.configurations if len(self.of(label))]

    def of(self, label: str) -> pd.DataFrame:
        return self.complete[self.complete["label"] == label].set_index("seed").sort_index()

    def between(self, first: str, second: str, name: str) -> Difference:
        """``first`` less ``second``, on the seeds where both have the metric."""
        if name not in self.complete:
            return difference(np.array([]))
        minuend = self.of(first)
        subtrahend = self.of(second)
        gaps = (minuend[name] - subtrahend[name]).dropna()
        if "samples" not in self.store.schemas:
            return difference(gaps.to_numpy(), may_be_exact=len(gaps) >= _LEAST_SEEDS_IF_EXACT)
        by_sample = []
        for seed in gaps.index:
            ours, theirs = (self._per_sample(rows.at[seed, "trial_id"], name) for rows in (minuend, subtrahend))
            if ours is None or theirs is None:
                return difference(gaps.to_numpy())
            by_sample.append(ours - theirs)
        return difference(gaps.to_numpy(), np.array(by_sample) if by_sample else None)

    def against_reference(self, name: str) -> dict[str, Difference]:
        if name not in self._against:
            self._against[name] = {label: self.between(label, self.reference, name) for label in self.rivals}
            holm(list(self._against[name].values()))
        return self._against[name]

    @cached_property
    def reference_lacks_score(self) -> str | None:
        """If the reference has run and never got a value of the objective, why: a trial's status, or "undefined"."""
        rows = self.as_measured[self.as_measured["label"] == self.reference]
        if rows.empty or np.isfinite(rows[self.store.study.objectives[0]]).any():
            return None
        status = str(rows["status"].mode().iloc[0])
        return "undefined" if status == "complete" else status

    @cached_property
    def verdicts(self) -> list[Verdict]:
        """Holm's correction runs over all of the study's claims that can be tested."""
        claims = [claim for claim in self.store.study.claims if claim["metric"] in self.complete]
        gaps = [self.between(claim["better"], claim["worse"], claim["metric"]) for claim in claims]
        holm(gaps)
        return [self._verdict(claim, gap, len(claims)) for claim, gap in zip(claims, gaps, strict=True)]

    def _verdict(self, claim: dict[str, Any], gap: Difference, family: int) -> Verdict:
        measure = self.measure(claim["metric"])
        if gap.shown:
            word = "supported" if measure.sign * gap.mean > 0 else "contradicted"
            return Verdict(**claim, verdict=word, difference=gap, below_margin=False)
        largest_gain = gap.high if measure.sign > 0 else -gap.low
        has_own_scale = measure.points or measure.declaration.margin is not None
        below_margin = has_own_scale and largest_gain < measure.margin
        found = Verdict(**claim, verdict="undecided", difference=gap, below_margin=below_margin)
        if gap.seeds == 1:
            found.seeds_needed = _SEEDS_TO_SEE_NOISE
        elif gap.seeds and not below_margin:
            # A difference near 0 is decided by ruling out the margin.
            size = max(abs(gap.mean), has_own_scale * (measure.margin - measure.sign * gap.mean))
            needed = seeds_to_resolve(size, gap.seed_deviation, gap.sample_error, family)
            found.seeds_needed = needed and max(needed, gap.seeds + 1)
            found.sample_too_small = needed is None and gap.over_samples
        return found

    @property
    def rivals(self) -> list[str]:
        """A listed configuration that is scored under another intervention protocol is no rival."""
        study = self.store.study

        def protocol(label: str) -> Point:
            values = study.defaults | study.compare.get(label, {})
            return {name: value for name, value in values.items() if name.startswith("intervention.")}

        others = list(self.round.configurations)[1:]
        if study.workload != "concept":
            return others
        return [label for label in others if protocol(label) == protocol(self.reference)]

    def _per_sample(self, trial_id: str, name: str) -> np.ndarray | None:
        split, _, bare = name.partition(".")
        rows = self._samples.get((trial_id, split))
        return rows[bare].to_numpy() if rows is not None and bare in rows and bare not in ("split", "sample") else None

    @cached_property
    def _samples(self) -> dict[tuple[str, str], pd.DataFrame]:
        return dict(list(self.store.details("samples", self.complete["trial_id"]).groupby(["trial_id", "split"])))
