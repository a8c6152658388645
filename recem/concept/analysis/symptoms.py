"""Signs that a trial's training went wrong although it ran to its end. All are read on validation."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from recem.analysis.health.checks import Check
from recem.config.metrics import DEFAULT_MARGIN
from recem.errors import some

_RUNAWAY = 2
"""The multiple of its loss at chance from which an adversary has run away."""
_LOSS_TOLERANCE = 0.02
_ROUNDING = 1e-5
_LEAST_SAMPLES_LOST = 3
_NEARLY_ALL = 0.9

Row = Mapping[str, Any]


@dataclass(frozen=True)
class Symptom:
    name: str
    what: str
    advice: str
    spoils_results: bool = False
    """Whether one such trial is enough to distort a study's findings."""


AT_CHANCE = Symptom(
    "chance",
    "the model ends at chance",
    "It has learnt nothing about the classes: check train.lr, train.epochs and the loss weights.",
    spoils_results=True,
)
ONE_CLASS = Symptom(
    "one class",
    "the model predicts one class for every validation sample",
    "Its accuracy is only that class's share of the samples. If the classes are unequal, set "
    "model.class_weights=balanced.",
    spoils_results=True,
)
RUNAWAY_ADVERSARY = Symptom(
    "adversary",
    "the adversary's loss is far above chance",
    "The residual features then mislead the adversary without hiding the class, which can cost accuracy. "
    "Set model.adversary_loss=bounded if it is not so already, or else lower loss.disentangle or train.lr.",
)
HARMFUL_REALIGNER = Symptom(
    "realigner",
    "the realigner does worse than none",
    "If it is under-trained, raise realigner.epochs or realigner.lr. Otherwise set realigner.kind=none.",
)
IDLE_REALIGNER = Symptom(
    "idle realigner",
    "the realigner has learnt nothing that helps, and so changes no concept",
    HARMFUL_REALIGNER.advice,
)
SYMPTOMS = (AT_CHANCE, ONE_CLASS, RUNAWAY_ADVERSARY, HARMFUL_REALIGNER, IDLE_REALIGNER)


def of_trial(
    trial: Row, adversary_loss: float, classes: int, samples: int, are_unequal: bool = False
) -> dict[Symptom, str]:
    """Return a trial's symptoms, each with its evidence.

    ``trial`` is its row, ``samples`` the size of the validation split, and ``are_unequal`` is said of the classes.
    """
    symptoms = {}
    majority = _number(trial, "majority_share")
    chance = 1 / classes if math.isnan(majority) else majority
    effective_samples = _effective_samples(samples, chance, classes)
    if are_unequal and not math.isnan(_number(trial, "val.balanced_accuracy")):
        evidence = _balanced_at_chance(trial, classes, effective_samples)
    else:
        evidence = _accuracy_at_chance(trial, chance, classes, samples, effective_samples)
    if evidence:
        symptoms[AT_CHANCE] = evidence
    if _number(trial, "classes_predicted") == 1 and chance < 1:
        symptoms[ONE_CLASS] = f"the data has {classes} classes"
    if adversary_loss > _RUNAWAY * math.log(classes):
        symptoms[RUNAWAY_ADVERSARY] = f"{adversary_loss:.3g}, where chance is {math.log(classes):.3g}"
    if evidence := _realigner_harm(trial, samples, effective_samples):
        symptoms[HARMFUL_REALIGNER] = evidence
    loss = _number(trial, "val.intervention_loss")
    has_realigner = trial.get("realigner.kind", "none") != "none"
    if has_realigner and math.isclose(loss, _number(trial, "val.plain_intervention_loss"), rel_tol=_ROUNDING):
        symptoms[IDLE_REALIGNER] = f"a concept loss under corrections of {loss:.3g}, with it and without"
    return symptoms


def _balanced_at_chance(trial: Row, classes: int, effective_samples: float) -> str | None:
    """Judge by the scores that count every class equally.

    A model that never names a rare class may still rank its samples first, and then only needs another threshold.
    """
    balanced_accuracy = _number(trial, "val.balanced_accuracy")
    auc = _number(trial, "val.task_auc")
    auc_error = classes / (classes - 1) / math.sqrt(12 * effective_samples)  # of the Mann-Whitney statistic, at chance
    if _beats(balanced_accuracy, 1 / classes, effective_samples) or auc > 0.5 + 2 * auc_error:
        return None
    evidence = f"a validation balanced accuracy of {balanced_accuracy:.1%}, where guessing gives {1 / classes:.1%}"
    return evidence if math.isnan(auc) else f"{evidence}, and a task AUC of {auc:.1%}"


def _accuracy_at_chance(trial: Row, chance: float, classes: int, samples: int, effective_samples: float) -> str | None:
    accuracy = _number(trial, "val.task_accuracy")
    # Under class weights or beside one large class, a good model may be no more accurate than naming that class.
    judged_by_class = _has_class_weights(trial) or chance > 0.5
    balanced_accuracy = _number(trial, "val.balanced_accuracy")
    finds_rare_classes = judged_by_class and _beats(balanced_accuracy, 1 / classes, effective_samples)
    if math.isnan(accuracy) or _beats(accuracy, chance, samples) or finds_rare_classes:
        return None
    return f"a validation accuracy of {accuracy:.1%}, where guessing gives {chance:.1%}"


def _has_class_weights(trial: Row) -> bool:
    return trial.get("model.class_weights") == "balanced"


def _beats(accuracy: float, chance: float, samples: float) -> bool:
    noise = 2 * math.sqrt(chance * (1 - chance) / samples)
    return accuracy > chance + noise or accuracy >= (1 + chance) / 2


def _effective_samples(samples: int, majority: float, classes: int) -> float:
    """Return how many samples in equal classes say as much about balanced accuracy as these do.

    The classes other than the ``majority`` are taken to share the rest equally.
    """
    rest = max(1 - majority, 1 / samples)
    return samples * classes**2 / (1 / majority + (classes - 1) ** 2 / rest)


def _realigner_harm(trial: Row, samples: int, effective_samples: float) -> str | None:
    loss = _number(trial, "val.intervention_loss")
    plain_loss = _number(trial, "val.plain_intervention_loss")
    if loss > (1 + _LOSS_TOLERANCE) * plain_loss:
        return f"a concept loss under corrections of {loss:.3g} with it, and {plain_loss:.3g} without"
    is_balanced = _has_class_weights(trial)
    name, words = ("balanced_accuracy", "a balanced accuracy") if is_balanced else ("accuracy", "an accuracy")
    accuracy = _number(trial, f"val.intervention_{name}")
    plain_accuracy = _number(trial, f"val.plain_intervention_{name}")
    least_drop = max(DEFAULT_MARGIN, _LEAST_SAMPLES_LOST / (effective_samples if is_balanced else samples))
    if plain_accuracy - accuracy > least_drop:
        return f"{words} under corrections of {accuracy:.1%} with it, and {plain_accuracy:.1%} without"
    return None


def _number(trial: Row, column: str) -> float:
    value = trial.get(column)
    return math.nan if value is None else float(value)


def adversary_losses(epochs: pd.DataFrame) -> pd.Series:
    """Return, by trial, the adversary's loss in the kept epoch or in the last, whichever is higher."""
    rows = epochs[epochs["loss_disentangle"].notna()]
    is_last = rows["epoch"] == rows.groupby("trial_id")["epoch"].transform("max")
    return rows[rows["kept"] | is_last].groupby("trial_id")["loss_disentangle"].max()


def warnings_of_trial(
    trial: Row, history: list[dict[str, Any]], classes: int, samples: int, are_unequal: bool
) -> list[str]:
    """Return a warning for each symptom of a single trial. ``history`` has the record of each of its epochs."""
    epochs = pd.DataFrame(history, columns=["epoch", "kept", "loss_disentangle"]).assign(trial_id="")
    symptoms = of_trial(trial, adversary_losses(epochs).get("", math.nan), classes, samples, are_unequal)
    return [f"{symptom.what} ({evidence}). {symptom.advice}" for symptom, evidence in symptoms.items()]


def of_study(
    trials: pd.DataFrame,
    epochs: pd.DataFrame,
    classes: int,
    samples: int,
    answer_trials: list[pd.Index],
    are_unequal: bool,
) -> Iterator[Check]:
    """Yield a check for each symptom that some complete trial has. ``epochs`` may cover only a sample of the trials.

    ``answer_trials`` has the trials of each configuration that the study's answer is about. Only their symptoms are
    urgent.
    """
    losses = adversary_losses(epochs)
    facts = r"^(trial_id|majority_|classes_|model\.class_|realigner\.kind)"
    inputs = trials.filter(regex=rf"^val\..*(task|intervention|balanced)_|{facts}")
    by_trial = [
        of_trial(row, losses.get(row["trial_id"], math.nan), classes, samples, are_unequal)
        for row in inputs.to_dict("records")
    ]
    with_realigner = (trials["realigner.kind"] != "none", "trials with a realigner")
    relevant = {
        RUNAWAY_ADVERSARY: (trials["trial_id"].isin(losses.index), "trials whose adversary was checked"),
        HARMFUL_REALIGNER: with_realigner,
        IDLE_REALIGNER: with_realigner,
    }
    for symptom in SYMPTOMS:
        evidence = pd.Series([symptoms.get(symptom) for symptoms in by_trial], trials.index, dtype=object).dropna()
        if evidence.empty:
            continue
        is_relevant, noun = relevant.get(symptom, (slice(None), "complete trials"))
        rows = trials[is_relevant]
        affected = pd.Series(rows.index.isin(evidence.index), rows.index)
        by_label = affected.groupby(rows["label"], sort=False).mean()
        labels = by_label.index[by_label >= 0.5].tolist()
        example = f"{rows['trial_id'][evidence.index[0]]}: {evidence.iloc[0]}"
        text = f"In {len(evidence)} of {len(rows)} {noun}, {symptom.what} ({example})."
        if labels:
            text += f" That holds for at least half of the trials of {some(labels, 6, '; ')}."
        elif len(by_label) and not by_label.any():
            text += " No confirmed or compared configuration is among them."
        shares = [group.isin(rows.index[affected]).mean() for group in answer_trials if len(group)]
        urgent = any(share > 0 if symptom.spoils_results else share >= 0.5 for share in shares)
        urgent |= len(evidence) >= _NEARLY_ALL * len(trials)
        yield Check(symptom.name, False, f"{text} {symptom.advice}", urgent=bool(urgent))
