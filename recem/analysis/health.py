"""Signs that a study's findings, or its set-up, should not be taken at face value."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

from recem.analysis.factors import Factor
from recem.analysis.sensitivity import Sensitivity
from recem.errors import some
from recem.space import Range, spell

_SAFE_TO_PRUNE = 0.7
_LOSS_STEP = 0.01
_FEW = 0.25
_BASE_STAGES = ["joint", "concepts"]
_STAGES = {
    ("base model", "train.epochs"): _BASE_STAGES,
    ("label predictor", "train.head_epochs"): ["labels"],
    ("realigner", "realigner.epochs"): ["realigner"],
}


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
    levels, count = factor.levels(column), len(factor.values)
    if not factor.continuous:
        yield from ((f"{factor.name} is {spell(value)}", levels == level) for level, value in enumerate(factor.values))
        return
    for cut in range(count // 8, count, count // 8):
        edge = float(factor.span.at(cut / count))
        yield f"{factor.name} is below {edge:.3g}", levels < cut
        yield f"{factor.name} is above {edge:.3g}", (levels >= cut) & (levels < count)


def of_training(epochs: pd.DataFrame, labels: pd.Series) -> Iterator[Check]:
    """Whether the validation loss was still falling when the epochs ran out. ``labels`` is by trial."""
    epochs = epochs.sort_values(["trial_id", "epoch"])
    for (model, setting), stages in _STAGES.items():
        if (rows := epochs[epochs["stage"].isin(stages)]).empty:
            continue
        before = rows.groupby("trial_id")["monitor"].shift()
        falling = (rows["kept"] & (rows["monitor"] < (1 - _LOSS_STEP) * before)).groupby(rows["trial_id"]).last()
        text = f"The {model}'s validation loss was still falling at the last epoch in {falling.mean():.0%} of trials"
        by_label = falling.groupby(labels, sort=False).mean()
        if behind := by_label.index[by_label > 0.5].tolist():
            text += f", and in most of those of {some(behind, 6, '; ')}"
        ok = bool(falling.mean() <= _FEW) and not behind
        advice = f" The findings hold for this budget; a higher {setting} may change them."
        yield Check("convergence", ok, f"{text}.{'' if ok else advice}")


def of_early_keep(epochs: pd.DataFrame, beta_max: pd.Series) -> Iterator[Check]:
    """A model that is kept within β's warm-up has never trained at ``beta_max``, which is by trial."""
    if (kept := epochs[epochs["beta"].notna() & epochs["kept"]]).empty:
        return
    early = (kept["beta"] < (1 - _LOSS_STEP) * kept["trial_id"].map(beta_max)).mean()
    text = f"In {early:.0%} of the trials with a β, the kept epoch came before its warm-up ended."
    advice = " Those models never trained at beta.max, so β may matter more than it seems. Try a lower beta.warmup."
    ok = not early > _FEW
    yield Check("warm-up", ok, text + ("" if ok else advice))


def of_warm_up(epochs: pd.DataFrame) -> Iterator[Check]:
    """Under ``train.keep=after_warmup``, a model that overfits within the warm-up is kept past its best."""
    if (rows := epochs[epochs["beta"].notna()]).empty:
        return
    kept = rows[rows["kept"]].set_index("trial_id")["monitor"]
    late = (kept > (1 + _LOSS_STEP) * rows.groupby("trial_id")["monitor"].min()[kept.index]).mean()
    text = f"In {late:.0%} of the trials with a β, the validation loss was lowest before its warm-up ended."
    advice = (
        " They keep a later epoch, so what looks like an effect of beta.warmup, or of RECEM's losses against a model"
        " without β, may be one of training longer. With train.keep=best every model keeps its best epoch."
    )
    ok = not late > _FEW
    yield Check("warm-up", ok, text + ("" if ok else advice))


def of_pruning(epochs: pd.DataFrame, trials: pd.DataFrame, objective: str, minimize: bool) -> Iterator[Check]:
    """Whether the monitor at ASHA's first rung ranks trials as the final objective does."""
    rows = epochs[epochs["stage"].isin(_BASE_STAGES)].merge(trials, on="trial_id").dropna(subset=objective)
    early = rows[rows["epoch"] == (rows["train.epochs"] / 4).map(math.ceil)]
    if len(early) < 8 or early["monitor"].nunique() < 4 or early[objective].nunique() < 2:
        return
    agreement = stats.spearmanr(early["monitor"], early[objective]).statistic * (1 if minimize else -1)
    ok = bool(agreement >= _SAFE_TO_PRUNE)
    text = (
        f"A quarter of the way through training, the validation loss ranks trials with a correlation of {agreement:.2f}"
    )
    yield Check("pruning", ok, f"{text} to the final {objective}, so --prune is {'safe' if ok else 'not safe'} here.")
