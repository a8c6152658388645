"""Turns what an earlier release stored into today's form, in memory. No other module asks how old a store is.

The tables here describe the past, so they never change. To change what ``study.json`` means, raise
``FORMAT_VERSION`` and add a step to ``upgraded``. That is also how a stored study keeps a default that changes, or a
way of training for which a new setting's default does not stand: see ``_keep_old_training``.
"""

from dataclasses import asdict, replace
from typing import Any

import pandas as pd

from recem.config.metrics import NEGATIONS, Metric, lower_is_better, words
from recem.store.declaration import Declaration
from recem.store.manifest import Manifest
from recem.store.rows import rows_of, search_basis

FORMAT_VERSION = 6
Fields = dict[str, Any]

_AUGMENT_FROM = "backbone.augment_from"
_BLEND = "realigner.blend"
# Until format version 4, an "edition" counted the changes to the training of concept models.
_SETTINGS_BEFORE = {
    2: {"model.adversary_loss": "reversed", "train.keep": "after_warmup"},
    3: {"realigner.steps": 0, "realigner.window": 0, "backbone.blocks": 0, "backbone.lr": 0.0},
    4: {"model.class_weights": "none"},
}
"""By edition, the settings that it added, at the values that train as earlier editions did."""
_OTHER_DEFAULTS_BEFORE = {
    2: "realigner.lr realigner.epochs realigner.patience realigner.dropout model.adversary_loss train.keep",
    3: "realigner.steps realigner.window",
}
_SET_BY_MODELS = ("train.lr", "train.epochs", "train.clip", "train.head_epochs", "train.head_lr")
_CLASS_SCORES = "balanced_accuracy macro_f1 task_auc"
_CLASS_METRICS = (
    f"{_CLASS_SCORES} intervention_balanced_accuracy intervention_macro_f1 intervention_task_auc "
    "plain_intervention_balanced_accuracy"
)
_CONCEPT_TABLES = {
    "epochs": "stage:string epoch:int64 kept:bool lr beta monitor val_task val_concept seconds loss_total loss_task "
    "loss_concept loss_mixup loss_disentangle loss_reconstruct loss_rollout loss_auxiliary loss_orthogonal loss_kl",
    "curves": "split:string realigned:bool step:int64 accuracy loss weighted_loss worst_error",
    "samples": "split:string sample:int64 task_accuracy concept_accuracy corrected_accuracy intervention_accuracy "
    "intervention_loss",
    "concepts": "split:string concept:string accuracy auc f1",
    "similarities": "split:string across:string shares:doubles",
    "heatmaps": "sample:int64 concept:string drops:doubles thumbnail:binary",
}
_CLASS_TABLES = {
    "curves": f"{_CONCEPT_TABLES['curves']} {_CLASS_SCORES}",
    "samples": f"{_CONCEPT_TABLES['samples']} {_CLASS_METRICS}",
    "classes": "split:string label:string samples:int64 recall precision f1 auc",
    "confusions": "split:string label:string predicted:string samples:int64",
}


def upgraded(fields: Fields) -> Fields:
    """Return the content of a ``study.json`` as today's format version has it."""
    version = fields["format_version"]
    if version < 4:
        fields = _to_version_4(fields)
    if version < 5:
        fields = _to_version_5(fields)
    return _to_version_6(fields) if version < 6 else fields


def upgraded_settings(settings: Fields) -> Fields:
    """Return the settings of a stored or exported model, as today's recem would describe that model."""
    return {_BLEND: False} | _without_retired(settings)


def _without_retired(settings: Fields) -> Fields:
    return {name: value for name, value in settings.items() if name != _AUGMENT_FROM}


def add_missing_basis(manifest: Manifest, trials: pd.DataFrame) -> None:
    """Record which trials the latest round's finalists were chosen from, as format versions 1 and 2 did not.

    They were chosen from what had ended before any of them. This step needs the trials, so it waits for a resume.
    """
    for latest in manifest.history.rounds[-1:]:
        if latest.basis is None:
            first = trials.loc[trials["round"] == latest.number, "finished"].min()
            earlier = rows_of(trials[~(trials["finished"] > first)])
            manifest.record_round(latest.replace(basis=search_basis(earlier)))


def _to_version_4(stored: Fields) -> Fields:
    fields: Fields = {"workload": "concept", "repeats_cells": True}
    fields |= {name: value for name, value in stored.items() if value is not None}
    fields |= fields.pop("function", {})
    edition = fields.pop("edition", 1)
    fields["margin_given"] = fields.get("margin_given") or fields["margin"] != 0.005
    if fields["workload"] == "concept":
        _declare_concept_tables(fields, edition)
        _keep_old_training(fields, edition)
        _retire_file_augmentation(fields)
    else:
        fields["tables"] = {"samples": _columns("metric:string scores:doubles")}
    epochs = fields.pop("epoch_columns", None) or fields["tables"]["epochs"]
    fields["tables"] = {"trials": fields.pop("columns")} | fields["tables"] | {"epochs": epochs}
    if in_file := fields.pop("declared", None):
        fields["in_file"] = in_file["counts"] | {name: in_file[name] for name in ("margin", "prune", "require")}
    else:  # which of the other values the file gave, and which the flags, is not known
        margin = {} if fields["margin_given"] else {"margin": None}
        fields["in_file"] = {"require": fields.get("require", [])} | margin
    fields["metrics"] = _doubtful_directions(Declaration.model_validate(fields)) + fields.get("metrics", [])
    return fields


def _to_version_5(stored: Fields) -> Fields:
    """Keep a study that has tuned as it began: without stopping trials unasked, and without running points again."""
    fields = {name: value for name, value in stored.items() if name != "rungs"}
    in_file = fields["in_file"] = dict(fields["in_file"])
    if in_file.get("prune") is False:  # that was the default, and would now pass for an edit
        in_file["prune"] = None
    if not fields["prune"] and fields.get("goal") != "tune":
        fields["prune"] = None
    if fields["tune_each"]:
        if "seeds" in in_file:  # a comparison's seeds no longer multiply its points
            in_file["seeds"] = 1
        if fields["counts"]["explore"]:
            fields["rerun_seeds"] = 0
        else:
            fields["counts"] = fields["counts"] | {"seeds": 1}
    return fields


def _to_version_6(fields: Fields) -> Fields:
    """Keep showing a pretrained backbone the whole central square, and taking a realigner's output as it is."""
    name = "backbone.preprocessing"
    if fields["workload"] != "concept":
        return fields
    ranges = [fields["space"], *fields.get("spaces", {}).values()]
    searched = [value for space in ranges for value in space.get("backbone.name", {}).get("values", ())]
    points: list[Fields] = [{}, *fields["compare"].values()]
    compared = [(fields["defaults"] | point)["backbone.name"] for point in points]
    has_cropped = bool(fields["data"].get("backbone")) and bool({*searched, *compared} - {"pixels", "cnn"})
    defaults = {name: "plain" if has_cropped else "library", _BLEND: False} | fields["inherited"]["defaults"]
    outdated = fields.get("outdated", []) + ([name, _BLEND] if has_cropped else [_BLEND])
    return fields | {"inherited": fields["inherited"] | {"defaults": defaults}, "outdated": outdated}


def _columns(text: str) -> dict[str, str]:
    return {name: kind or "double" for name, _, kind in (word.partition(":") for word in text.split())}


def _declare_concept_tables(fields: Fields, edition: int) -> None:
    tables = _CONCEPT_TABLES | (_CLASS_TABLES if edition >= 4 else {})
    # Format versions 1 and 2 have a loss for each of the user's settings, whether or not it weights one.
    custom = [name.replace("custom.", "loss_", 1) for name in fields["columns"] if name.startswith("custom.")]
    fields["tables"] = {name: _columns(text) for name, text in tables.items()}
    fields["tables"]["epochs"] |= dict.fromkeys(custom, "double")
    fields["omitted_metrics"] = [] if edition >= 4 else _CLASS_METRICS.split()


def _keep_old_training(fields: Fields, edition: int) -> None:
    """Make the study's own declaration say all in which its edition differed from today."""
    inherited = fields.setdefault("inherited", _inherited_from_defaults(fields))
    for later in range(edition + 1, 5):
        inherited["defaults"] = _SETTINGS_BEFORE[later] | inherited["defaults"]
        fields["outdated"] = fields.get("outdated", []) + _OTHER_DEFAULTS_BEFORE.get(later, "").split()
    fields["keeps_space"] = edition < 4 and fields["name"] in ("sensitivity", "background_shift")
    if fields["name"] == "sensitivity":
        fields.setdefault("require", [f"val.{name}_accuracy >= defaults - 0.01" for name in ("task", "concept")])


def _inherited_from_defaults(fields: Fields) -> Fields:
    """Part the general defaults from those of one kind of model, which format versions 1 and 2 hold mixed."""
    kind = fields["defaults"]["model.kind"]
    unchosen = {name: value for name, value in fields["defaults"].items() if name not in fields["fixed"]}
    known = {name: value for name, value in unchosen.items() if not name.startswith(("data.", "custom."))}
    of_model = {} if kind in ("recem", "cem") else {name: known[name] for name in _SET_BY_MODELS if name in known}
    general = {name: value for name, value in known.items() if name not in of_model}
    return {"defaults": {"model.kind": "recem"} | general, "by_model": {kind: of_model}}


def _retire_file_augmentation(fields: Fields) -> None:
    """Drop the setting that chose to augment image files with torchvision, and close a study that did so.

    Before edition 3, torchvision augmented each file. Later that setting chose it, and is part of config_ids.
    """

    def possible(name: str, missing: Any) -> list[Any]:
        points = [fields["defaults"], *(fields["defaults"] | point for point in fields["compare"].values())]
        searched = fields["space"].get(name, {})
        return [point.get(name, missing) for point in points] + list(searched.get("values", searched.values()))

    finetunes = any(possible("backbone.finetune", False)) or any(possible("backbone.blocks", 0))
    if finetunes and any(possible("backbone.augment", False)) and "files" in possible(_AUGMENT_FROM, "files"):
        fields["cannot_grow"] = "This study augmented image files with torchvision, and recem now trains otherwise."
    if _AUGMENT_FROM in fields["defaults"]:
        fields["retired"] = {_AUGMENT_FROM: "backbone.augment"}
    fields["fixed"] = _without_retired(fields["fixed"])
    fields["inherited"]["defaults"] = _without_retired(fields["inherited"]["defaults"])
    for place in reversed(range(len(command := fields["command"]))):
        if command[place].startswith(f"{_AUGMENT_FROM}="):
            del command[place - 1 : place + 1]


def _doubtful_directions(study: Declaration) -> list[Fields]:
    """Declare the directions that were searched: the word "negative" anywhere in a name turned a metric round."""
    declared = []
    for name in (*study.objectives, *(claim["metric"] for claim in study.claims)):
        without_negation = " ".join(word for word in words(name) if word not in NEGATIONS)
        plain = lower_is_better(Metric(without_negation or name))
        if lower_is_better(study.metric(name)) is None and plain is not None:
            declared.append(asdict(replace(study.metric(name), minimize=not plain)))
    return declared
