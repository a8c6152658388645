"""What a confirmed configuration gains and costs against the reference, metric by metric."""

from dataclasses import dataclass

import numpy as np

from recem.analysis.confirmation.cost import training_seconds
from recem.analysis.confirmation.paired import Difference
from recem.analysis.findings import Findings
from recem.analysis.metrics.measures import Measure
from recem.config.metrics import lower_is_better, on_test


@dataclass(frozen=True)
class Result:
    measure: Measure
    before: float
    after: float
    """The means of the reference and of the rival, on the seeds that they share."""
    gap: Difference

    @property
    def sign(self) -> int:
        """1 if higher is better, -1 if lower is, and 0 for a metric without a known direction."""
        return 0 if lower_is_better(self.measure.declaration) is None else self.measure.sign

    @property
    def in_margins(self) -> float:
        """The gain, in margins. It is 0 for a metric without a known direction."""
        margin = self.measure.criterion.margin_at(self.before) if self.sign else 0.0
        return self.sign * self.gap.mean / margin if margin else 0.0

    @property
    def excludes_zero(self) -> bool:
        """Whether the interval excludes 0. One without width does not count: a few seeds just happened to agree."""
        return self.gap.low * self.gap.high > 0 and self.gap.low != self.gap.high

    @property
    def is_cost(self) -> bool:
        return self.in_margins < -1

    @property
    def is_shown_worse(self) -> bool:
        return self.gap.shown and self.sign * self.gap.mean < 0


def results_against_reference(findings: Findings, label: str) -> list[Result]:
    """Return a configuration's result in each metric: the objective first, then its test twin.

    Holm's correction runs over the rivals, as in the confirmation.
    """
    confirmation = findings.confirmation
    assert confirmation is not None
    study = findings.study
    objectives = [name for objective in study.objectives for name in (objective, on_test(objective))]
    required = [requirement.metric for requirement in study.requirements]
    results = []
    for name in dict.fromkeys([*objectives, *required, *findings.sensitivities, *findings.shown_metrics]):
        gap = confirmation.against_reference(name).get(label)
        if gap and gap.seeds:
            rival, reference = (confirmation.of(side)[name].dropna() for side in (label, confirmation.reference))
            before = float(reference[reference.index.isin(rival.index)].mean())
            results.append(Result(findings.measure(name), before, before + gap.mean, gap))
    return results


def trial_seconds(findings: Findings) -> tuple[float | None, float | None]:
    """Return the median time of a trial of the recommended configuration, and of the reference.

    Either is None if none of its trials was timed.
    """
    confirmation = findings.confirmation
    assert confirmation is not None
    times = training_seconds(confirmation.of(findings.recommended), confirmation.of(confirmation.reference))
    ours, theirs = (float(np.median(seconds)) if len(seconds) else None for seconds in times)
    return ours, theirs
