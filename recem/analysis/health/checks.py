"""Signs that a study's findings, or its set-up, should not be taken at face value."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

from recem.analysis.metrics.measures import Measure
from recem.analysis.sensitivity.ranking import Sensitivity
from recem.errors import listed, some
from recem.store.history import History

RUNGS = (0.25, 0.5)
"""The shares of its length at which a trial may be stopped."""
LEAST_AGREEMENT_TO_STOP = 0.5
"""The rank correlation between an early monitor and the final score below which no trial is stopped."""
_LEAST_TO_CORRELATE = 8


@dataclass(frozen=True)
class Check:
    name: str
    ok: bool
    text: str
    urgent: bool = False
    """Whether the check bears on the findings, and so stands beside them too."""
    undecided: bool = False
    """Whether the check is not ``ok`` only because the trials cannot tell."""


LACKS_SUBJECTS = Check(
    "subjects",
    False,
    "The store does not say which rows belong to one subject, so there are no intervals over the samples. "
    "Run the study's command again: it adds that, and trains nothing.",
    urgent=True,
)


def of_folds(folds: int, confirm_seeds: int) -> Iterator[Check]:
    if confirm_seeds < folds:
        text = (
            f"The confirmation reaches only {confirm_seeds} of the {folds} validation folds, so the choice rests on "
            f"part of the samples. Run the study's command again with --confirm-seeds {2 * folds}."
        )
        yield Check("folds", False, text, urgent=True)


def of_fit(name: str, sensitivity: Sensitivity) -> Iterator[Check]:
    if sensitivity.fit_r2 is None or sensitivity.verdict == "no_effect":
        return
    ceiling = sensitivity.fit_ceiling
    room = "" if ceiling is None else f", where seed noise allows {ceiling:.2f}"
    text = f"For {name}, the surrogate's held-out R² is {sensitivity.fit_r2:.2f}{room}."
    if sensitivity.verdict != "ranked" or not sensitivity.fits_well:
        yield Check("surrogate", False, f"{text} That is poor, so lean on the intervals and not on the estimates.")
    elif sensitivity.fit and sensitivity.is_shaky:
        text += (
            f" But the variance rests on about {sensitivity.fit.effective_configurations:.0f} of the "
            f"{sensitivity.configurations} configurations, too few to average out its errors. "
            "More trials may move an index beyond its interval."
        )
        yield Check("surrogate", False, text)
    else:
        yield Check("surrogate", True, text)


def of_edges(metric: str, sensitivity: Sensitivity) -> Iterator[Check]:
    effects = {name: effect for name, effect in sensitivity.effects.items() if effect.factor.ordered}
    if sensitivity.advised.verdict != "ranked" or not effects:
        return
    edges = [f"{name} ({'low' if e.best == 0 else 'high'} end)" for name, e in effects.items() if e.edge]
    undecided = [name for name, effect in effects.items() if effect.at_edge == "undecided"]
    sentences = []
    if edges:
        sentences.append(f"The best {metric} is at the edge of the range for {', '.join(edges)}. Search further out.")
    if undecided:
        sentences.append(f"It is undecided whether {metric} still improves beyond the range of {listed(undecided)}.")
    fine = f"No setting's range ends where {metric} could still be improving."
    yield Check("edge", not sentences, " ".join(sentences) or fine, undecided=bool(undecided and not edges))


def of_failures(metric: str, sensitivity: Sensitivity) -> Check:
    failures = sensitivity.failures
    if failures is None:
        return Check("divergence", True, f"None of the {sensitivity.rows} trials failed or collapsed in {metric}.")
    count = len(failures.lost) + len(failures.collapsed)
    text = f"{count} of {failures.trials} trials failed, diverged or collapsed in {metric}."
    if restricted := [factor.name for factor in failures.restricted]:
        text += f" Values of {listed(restricted)} that risk it are never called best or safe."
    return Check("divergence", False, text)


def of_divergence(statuses: pd.Series) -> Check:
    count = int((statuses == "diverged").sum())
    return Check("divergence", not count, f"{count or 'None'} of the {len(statuses)} trials diverged.")


def of_pruning(early: pd.Series, final: pd.Series, objective: Measure, monitor: str) -> Iterator[Check]:
    """Check whether the monitor at the first rung ranks trials as the final objective does.

    Lower is better in ``early``, which has the monitor's values.
    """
    both = pd.DataFrame({"early": early, "final": final}).dropna()
    if len(both) < _LEAST_TO_CORRELATE or both["early"].nunique() < 4 or both["final"].nunique() < 2:
        return
    agreement = -objective.sign * stats.spearmanr(both["early"], both["final"]).statistic
    ok = bool(agreement >= LEAST_AGREEMENT_TO_STOP)
    text = (
        f"A quarter of the way through training, {monitor} ranks trials with a correlation of {agreement:.2f} "
        f"to the final {objective.name}, which is {'enough' if ok else 'too little'} to stop trials there."
    )
    yield Check("pruning", ok, text)


def of_undefined(measure: Measure, values: pd.Series, labels: pd.Series) -> Iterator[Check]:
    """Warn where a metric is undefined. ``values`` are as measured, in the complete trials that should have it."""
    undefined = ~np.isfinite(values)
    if not undefined.any():
        return
    treatment = "are left out" if math.isnan(measure.stand_in) else f"count as {measure.stand_in:g}"
    text = f"{measure.name} is undefined in {undefined.sum()} of {len(values)} complete trials, which {treatment}."
    if affected := labels[undefined].dropna().unique().tolist():
        text += f" Among them are trials of {some(affected, 6, '; ')}."
    yield Check("undefined", False, text, urgent=True)


def of_provenance(trials: pd.DataFrame, history: History) -> Iterator[Check]:
    """Check that all trials ran the same code, of the user's and of each package."""
    if "code" in trials and len(counts := trials["code"].dropna().value_counts(sort=False)) > 1:
        text = (
            f"The trials ran {len(counts)} versions of your code ({listed([str(count) for count in counts])} trials). "
            "They are pooled, which is right only if the change cannot affect a result."
        )
        yield Check("code", False, text, urgent=True)
    if "versions" in trials:
        texts = trials["versions"].dropna().unique()
        entries = [entry.rpartition(" ") for text in texts for entry in text.split(", ")]
        by_package = pd.DataFrame(entries, columns=["package", "", "version"]).groupby("package")["version"].unique()
        differing = [f"{name} {listed(list(versions))}" for name, versions in by_package.items() if len(versions) > 1]
        if differing:
            text = f"The trials ran on different versions: {'; '.join(differing)}."
            yield Check("versions", False, text, urgent=True)
    elif history.resumed_with:
        text = f"An earlier release began this study. Later trials ran on {'; and on '.join(history.resumed_with)}."
        yield Check("versions", False, text, urgent=True)
