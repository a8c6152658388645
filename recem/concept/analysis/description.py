"""What a study of concept models was run on, in words: its data, its models and its backbone."""

import pandas as pd

from recem.concept.declaration import ConceptDeclaration
from recem.concept.report.labels import DATA_NAMES, MODEL_NAMES
from recem.errors import listed


def subject(study: ConceptDeclaration, trials: pd.DataFrame) -> str:
    """Return what was studied, as a paper would put it."""
    data = study.data
    models = [MODEL_NAMES.get(kind, kind) for kind in trials["model.kind"].dropna().unique()]
    train, val, test = (data.splits[split] for split in ("train", "val", "test"))
    return (
        f"{listed(models or ['concept models'])} on {DATA_NAMES.get(data.name, data.name)} "
        f"with {_backbone(study, trials)}. "
        f"The data had {data.classes} classes and {data.concepts} concepts, with {train:,} training, {val:,} "
        f"validation and {test:,} test samples"
    )


def setting(study: ConceptDeclaration, trials: pd.DataFrame) -> str:
    """Return the conditions under which the findings hold."""
    return f"{study.data.name} with {_backbone(study, trials)}"


def facts(study: ConceptDeclaration, trials: pd.DataFrame) -> dict[str, str]:
    """Return the first rows of the table of what the report rests on."""
    data = study.data
    rows = {
        "Data": f"{data.name}: {data.classes} classes, {data.concepts} concepts in {data.groups} groups",
        "Splits": ", ".join(f"{name} {count:,}" for name, count in data.splits.items()),
        "Fingerprint": data.fingerprint,
        "Setting": setting(study, trials),
    }
    if data.balance:
        rows["Majority class"] = str(data.balance)
    if data.soft_concepts:
        rows["Soft concepts"] = f"{data.soft_concepts} of the concepts are scores from 0 to 1"
    if data.notes:
        rows["Notes on the data"] = " ".join(data.notes)
    return rows


def backbone_training(study: ConceptDeclaration, trials: pd.DataFrame) -> str:
    """Return whether the study's backbones are frozen or fine-tuned, as an adjective."""
    points = [*study.compare.values()] or [{}]
    finetunes = {study.values(point)["backbone.finetune"] for point in points}
    if "backbone.finetune" in trials:
        finetunes |= set(trials["backbone.finetune"].dropna())
    if "backbone.finetune" in study.space or len(finetunes) > 1:
        return "frozen or fine-tuned"
    if not any(finetunes):
        return "frozen"
    in_part = "backbone.blocks" in study.space or any(study.values(point)["backbone.blocks"] for point in points)
    return "partly fine-tuned" if in_part else "fine-tuned"


def _backbone(study: ConceptDeclaration, trials: pd.DataFrame) -> str:
    data = study.data
    training = backbone_training(study, trials)
    if data.backbone is None:
        return "given features and no backbone"
    if len(data.backbones) > 1:
        return f"{training} backbones ({listed(sorted(data.backbones))})"
    if data.backbone["name"] != "pixels":
        return f"a {training} {data.backbone['name']}"
    return "raw pixels and no backbone" if training == "frozen" else f"a {training} backbone"
