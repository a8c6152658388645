"""Signs that a study's findings, or its set-up, should not be taken at face value."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

from recem.analysis.factors import Factor
from recem.analysis.measures import Measure
from recem.analysis.sensitivity import Sensitivity
from recem.config.space import Range, spell
from recem.errors import listed, some
from recem.store.manifest import StudyManifest

_SAFE_TO_PRUNE = 0.7
_LEAST_TO_CORRELATE = 8


@dataclass(frozen=True)
class Check:
    name: str
    ok: bool
    text: str
    urgent: bool = False
    """Whether it bears on the findings, and so stands beside them too."""


def of_fit(name: str, found: Sensitivity) -> Iterator[Check]:
    if found.fit_r2 is None or found.verdict == "no_effect":
        return
    ceiling = found.fit_ceiling
    room = "" if ceiling is None else f", where seed noise allows {ceiling:.2f}"
    ok = found.verdict == "ranked" and found.fits_well
    advice = "" if ok else " That is poor, so lean on the intervals and not on the estimates."
    yield Check("surrogate", ok, f"For {name}, the surrogate's held-out R² is {found.fit_r2:.2f}{room}.{advice}")


def of_edges(found: Sensitivity) -> Iterator[Check]:
    if found.verdict != "ranked":
        return
    edges = [f"{name} ({'low' if e.best == 0 else 'high'} end)" for name, e in found.effects.items() if e.edge]
    if edges:
        yield Check(
            "edge", False, f"The best value is at the edge of the range for {', '.join(edges)}. Search further out."
        )
    else:
        yield Check("edge", True, "No setting is shown to be still improving at the edge of its range.")


def of_divergence(
    rows: pd.DataFrame, lost: np.ndarray, space: Mapping[str, Range], what: str = "diverged"
) -> Iterator[Check]:
    """How many trials were ``lost``, and the stretch of one setting that best sets them apart."""
    if not lost.any():
        yield Check("divergence", True, f"None of the {len(rows)} trials {what}.")
        return
    regions = [region for name, span in space.items() for region in _regions(Factor.of(name, span), rows[name])]
    tails = [stats.hypergeom.sf(lost[inside].sum() - 1, len(lost), lost.sum(), inside.sum()) for _, inside in regions]
    text = f"{lost.sum()} of {len(rows)} trials {what}, and the indices describe only the others."
    if tails and min(tails) < 0.05:
        where, inside = regions[int(np.argmin(tails))]
        text += (
            f" It happens most where {where}: {lost[inside].mean():.0%} there, {lost[~inside].mean():.0%} elsewhere."
        )
    yield Check("divergence", False, text)


def _regions(factor: Factor, column: pd.Series) -> Iterator[tuple[str, np.ndarray]]:
    levels = factor.levels(column)
    count = len(factor.values)
    if not factor.continuous:
        yield from ((f"{factor.name} is {spell(value)}", levels == level) for level, value in enumerate(factor.values))
        return
    for cut in range(count // 8, count, count // 8):
        edge = float(factor.span.at(cut / count))
        yield f"{factor.name} is below {edge:.3g}", levels < cut
        yield f"{factor.name} is above {edge:.3g}", (levels >= cut) & (levels < count)


def of_pruning(early: pd.Series, final: pd.Series, objective: Measure, monitor: str) -> Iterator[Check]:
    """Whether the monitor at the first rung, on which lower is better, ranks trials as the final objective does."""
    both = pd.DataFrame({"early": early, "final": final}).dropna()
    if len(both) < _LEAST_TO_CORRELATE or both["early"].nunique() < 4 or both["final"].nunique() < 2:
        return
    agreement = -objective.sign * stats.spearmanr(both["early"], both["final"]).statistic
    ok = bool(agreement >= _SAFE_TO_PRUNE)
    text = (
        f"A quarter of the way through training, {monitor} ranks trials with a correlation of {agreement:.2f} "
        f"to the final {objective.name}, so --prune is {'safe' if ok else 'not safe'} here."
    )
    yield Check("pruning", ok, text)


def of_undefined(measure: Measure, values: pd.Series, labels: pd.Series) -> Iterator[Check]:
    """``values`` are those of the complete trials that should have the metric, as they were measured."""
    undefined = ~np.isfinite(values)
    if not undefined.any():
        return
    fate = "are left out" if math.isnan(measure.stand_in) else f"count as {measure.stand_in:g}"
    text = f"{measure.name} is undefined in {undefined.sum()} of {len(values)} complete trials, which {fate}."
    if among := labels[undefined].dropna().unique().tolist():
        text += f" Among them are trials of {some(among, 6, '; ')}."
    yield Check("undefined", False, text, urgent=True)


def of_provenance(trials: pd.DataFrame, study: StudyManifest) -> Iterator[Check]:
    """Whether all trials ran the same code, of the user's and of each package."""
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
        if differing := [f"{name} {listed(list(found))}" for name, found in by_package.items() if len(found) > 1]:
            yield Check(
                "versions", False, f"The trials ran on different versions: {'; '.join(differing)}.", urgent=True
            )
    elif study.resumed_with:
        text = f"An earlier release began this study. Later trials ran on {'; and on '.join(study.resumed_with)}."
        yield Check("versions", False, text, urgent=True)
