"""Signs that a study's concept models were trained too briefly, or kept at the wrong epoch."""

from collections.abc import Iterator

import pandas as pd

from recem.analysis.health import Check
from recem.analysis.learning import still_improving
from recem.class_balance import ClassBalance
from recem.errors import some

BASE_STAGES = ["joint", "concepts"]
_LOSS_STEP = 0.01
_FEW = 0.25
_STAGES = {
    ("base model", "train.epochs"): BASE_STAGES,
    ("label predictor", "train.head_epochs"): ["labels"],
    ("realigner", "realigner.epochs"): ["realigner"],
}


def of_class_balance(balance: ClassBalance, judged_by_accuracy: bool) -> Iterator[Check]:
    if balance.is_unequal and judged_by_accuracy:
        yield Check("classes", False, balance.warning, urgent=True)
    elif balance.is_unequal:
        yield Check("classes", True, f"{balance.inequality} No objective or claim rests on plain accuracy.")


def of_training(epochs: pd.DataFrame, labels: pd.Series) -> Iterator[Check]:
    """Whether the validation loss was still falling when the epochs ran out. ``labels`` is by trial."""
    epochs = epochs.sort_values(["trial_id", "epoch"])
    for (model, setting), stages in _STAGES.items():
        if (rows := epochs[epochs["stage"].isin(stages)]).empty:
            continue
        falling = rows.groupby("trial_id")["monitor"].agg(lambda losses: still_improving(losses.to_numpy())) == 1
        text = f"The {model}'s validation loss was still falling at the end in {falling.mean():.0%} of trials"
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
