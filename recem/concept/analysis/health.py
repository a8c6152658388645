"""Signs that a study's concept models were trained too briefly, kept at the wrong epoch, or judged wrongly."""

import math
from collections.abc import Iterator

import pandas as pd

from recem.analysis.health import checks
from recem.analysis.health.checks import Check
from recem.analysis.health.learning import still_improving
from recem.analysis.metrics.folds import levelled
from recem.analysis.metrics.measures import Measure
from recem.concept.declaration import ConceptDeclaration
from recem.concept.metrics.declarations import RULED_BY_THE_MAJORITY
from recem.errors import some

_BASE_STAGES = ["joint", "concepts"]
_LOSS_STEP = 0.01
_FEW = 0.25
_STAGES = {
    ("base model", "train.epochs"): _BASE_STAGES,
    ("label predictor", "train.head_epochs"): ["labels"],
    ("realigner", "realigner.epochs"): ["realigner"],
}


def of_class_balance(study: ConceptDeclaration) -> Iterator[Check]:
    """Check whether plain accuracy decides anything although the classes are unequal."""
    balance = study.data.balance
    if balance is None or not balance.is_unequal:
        return
    required = [requirement.metric for requirement in study.requirements if _is_plain_accuracy(requirement.metric)]
    varied = [*study.space, *(name for point in study.compare.values() for name in point)]
    if any(map(_is_plain_accuracy, [*study.objectives, *(claim["metric"] for claim in study.claims)])):
        yield Check("classes", False, balance.warning, urgent=True)
    elif required and "model.class_weights" in varied:
        text = (
            f"{balance.inequality} Class weights give up accuracy to find a rare class, so the requirement on "
            f"{required[0]} may rule them out. To lift it, give --require none, then any requirement that you keep."
        )
        yield Check("classes", False, text, urgent=True)
    else:
        yield Check("classes", True, f"{balance.inequality} No objective or claim rests on plain accuracy.")


def _is_plain_accuracy(metric: str) -> bool:
    return metric.partition(".")[2] in RULED_BY_THE_MAJORITY


def of_training(epochs: pd.DataFrame, labels: pd.Series) -> Iterator[Check]:
    """Check whether the validation loss was still falling when the epochs ran out. ``labels`` is by trial."""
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


def of_pruning(
    study: ConceptDeclaration, trials: pd.DataFrame, epochs: pd.DataFrame, objective: Measure
) -> Iterator[Check]:
    """Judge the stage in which trials would be stopped: the last that bears on the objective."""
    stages, length, monitor = _BASE_STAGES, "train.epochs", "the validation loss"
    if objective.declaration.stage == "realigner" and (epochs["stage"] == "realigner").any():
        stages, length, monitor = ["realigner"], "realigner.epochs", "the realigner's validation loss"
    judged = epochs[epochs["stage"].isin(stages)]
    first_rung = judged["trial_id"].map((trials[length].dropna() * checks.RUNGS[0]).map(math.ceil))
    early = judged[judged["epoch"] == first_rung].set_index("trial_id")["monitor"]
    early = levelled(early, trials, study.folds, study.metric("val.intervention_loss"))
    return checks.of_pruning(early, trials[objective.name], objective, monitor)


def of_kept_epochs(study: ConceptDeclaration, trials: pd.DataFrame, epochs: pd.DataFrame) -> Iterator[Check]:
    """Check the epochs that were kept against β's warm-up. ``trials`` is indexed by their ids."""
    keep = trials.get("train.keep", pd.Series(study.values({})["train.keep"], trials.index))
    waited = epochs["trial_id"].map(keep) == "after_warmup"
    yield from of_warm_up(epochs[waited])
    yield from of_early_keep(epochs[~waited], trials["beta.max"])


def of_early_keep(epochs: pd.DataFrame, beta_max: pd.Series) -> Iterator[Check]:
    """Check for models that were kept within β's warm-up, and so never trained at ``beta_max``, which is by trial."""
    if (kept := epochs[epochs["beta"].notna() & epochs["kept"]]).empty:
        return
    early = (kept["beta"] < (1 - _LOSS_STEP) * kept["trial_id"].map(beta_max)).mean()
    text = f"In {early:.0%} of the trials with a β, the kept epoch came before its warm-up ended."
    advice = " Those models never trained at beta.max, so β may matter more than it seems. Try a lower beta.warmup."
    ok = not early > _FEW
    yield Check("warm-up", ok, text + ("" if ok else advice))


def of_warm_up(epochs: pd.DataFrame) -> Iterator[Check]:
    """Check for models that overfit within β's warm-up, which ``train.keep=after_warmup`` keeps past their best."""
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
