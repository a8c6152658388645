"""What the confirm phase shows: the recommendation, and the verdict on each claim."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from recem.analysis.paired import Difference, difference, holm
from recem.records import PER_SAMPLE, metric
from recem.store.description import Point, Round
from recem.store.store import Store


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


@dataclass
class Confirmation:
    """The latest round that has results. Its first configuration is the reference: the defaults, in a search."""

    store: Store
    round: Round
    rows: pd.DataFrame

    @staticmethod
    def latest(store: Store, trials: pd.DataFrame) -> "Confirmation | None":
        for candidate in reversed(store.study.rounds):
            rows = trials[trials["round"] == candidate.number]
            if (rows["status"] == "complete").any():
                return Confirmation(store, candidate, rows)
        return None

    @property
    def reference(self) -> str:
        return next(iter(self.round.configurations))

    @property
    def complete(self) -> pd.DataFrame:
        return self.rows[self.rows["status"] == "complete"]

    def of(self, label: str) -> pd.DataFrame:
        return self.complete[self.complete["label"] == label].set_index("seed").sort_index()

    def between(self, first: str, second: str, name: str) -> Difference:
        """``first`` less ``second``, on the seeds where both have the metric."""
        if name not in self.rows:
            return difference(np.array([]))
        a, b = self.of(first), self.of(second)
        gaps = (a[name] - b[name]).dropna()
        split, _, bare = name.partition(".")
        pairs = [((a.at[seed, "trial_id"], split), (b.at[seed, "trial_id"], split)) for seed in gaps.index]
        by_sample = None
        if bare in PER_SAMPLE and pairs and all(key in self._samples for pair in pairs for key in pair):
            by_sample = np.array(
                [self._samples[x][bare].to_numpy() - self._samples[y][bare].to_numpy() for x, y in pairs]
            )
        return difference(gaps.to_numpy(), by_sample)

    def against_reference(self, name: str) -> dict[str, Difference]:
        found = {label: self.between(label, self.reference, name) for label in self._rivals}
        holm(list(found.values()))
        return found

    @cached_property
    def recommended(self) -> str:
        """The best on validation of those shown to beat the reference; failing that, the reference."""
        objective = self.store.study.objectives[0]
        sign = metric(objective).sign
        unstable = set(self.rows["label"][self.rows["status"] == "diverged"])
        if self.of(self.reference).empty and self.reference in unstable:  # anything that trains beats it
            means = self.complete[~self.complete["label"].isin(unstable)].groupby("label")[objective].mean().dropna()
            return str((sign * means).idxmax()) if len(means) else self.reference
        gains = self.against_reference(objective)
        winners = {k: sign * d.mean for k, d in gains.items() if d.shown and sign * d.mean > 0 and k not in unstable}
        return max(winners, key=winners.__getitem__, default=self.reference)

    def verdicts(self, margin: float) -> list[Verdict]:
        """Holm's correction runs over all of the study's claims that this data can test."""
        claims = [claim for claim in self.store.study.claims if claim["metric"] in self.rows]
        found = [self.between(claim["better"], claim["worse"], claim["metric"]) for claim in claims]
        holm(found)
        verdicts = []
        for claim, gap in zip(claims, found, strict=True):
            measure = metric(claim["metric"])
            word = "undecided" if not gap.shown else "supported" if measure.sign * gap.mean > 0 else "contradicted"
            small = not gap.shown and measure.points and (-gap.low if measure.minimize else gap.high) < margin
            verdicts.append(Verdict(**claim, verdict=word, difference=gap, below_margin=small))
        return verdicts

    @property
    def _rivals(self) -> list[str]:
        """A listed configuration that is scored under another intervention protocol is no rival."""

        def protocol(label: str) -> Point:
            values = self.store.study.defaults | self.store.study.compare.get(label, {})
            return {name: value for name, value in values.items() if name.startswith("intervention.")}

        return [label for label in list(self.round.configurations)[1:] if protocol(label) == protocol(self.reference)]

    @cached_property
    def _samples(self) -> dict[tuple[str, str], pd.DataFrame]:
        return dict(list(self.store.details("samples", self.complete["trial_id"]).groupby(["trial_id", "split"])))
