"""An exported model: ``model.safetensors`` with every weight, and ``model.json`` with all the rest."""

import json
import math
from pathlib import Path
from typing import Any

from recem.cache.hashing import digest
from recem.concept.data.backbones.loading import load_backbone
from recem.concept.inference.table_corrections import READING
from recem.concept.settings import Backbone
from recem.concept.training.checkpoints import TensorFile
from recem.errors import InputError, unknown
from recem.files.folder import Folder
from recem.store.migrations import upgraded_settings
from recem.version import __version__

FORMAT_VERSION = 2
DESCRIPTION = "model.json"
WEIGHTS = "model.safetensors"


def check_target(folder: Path) -> None:
    """Refuse a place where an export would fail, or would overwrite something that is not one."""
    if any(place.exists() and not place.is_dir() for place in (folder, *folder.parents)):
        raise InputError(f"{folder} is not a folder.")
    is_export = (folder / DESCRIPTION).is_file() and b'"recem_version"' in (folder / DESCRIPTION).read_bytes()
    if not is_export and any((folder / name).exists() for name in (DESCRIPTION, WEIGHTS)):
        raise InputError(f"{folder} holds a model that recem did not write. Choose another folder.")


def export_study(location: str, folder: Path, label: str | None = None) -> dict[str, Any]:
    """Export the first seed of a confirmed configuration: picking the best seed would flatter its score."""
    from recem.analysis.confirmation.recommendation import recommend
    from recem.analysis.findings import Findings
    from recem.concept.declaration import ConceptDeclaration
    from recem.store.store import Store

    store = Store.open(location, ConceptDeclaration)
    if not isinstance(store.study, ConceptDeclaration):
        raise InputError(f"{store.folder.location} is no study of concept models, so it holds no model.")
    check_target(folder)
    if (confirmation := Findings(store).confirmation) is None:
        raise InputError(f"{store.folder.location} has no confirmed model yet. Run the study with --confirm 1 or more.")
    label = label or recommend(confirmation).label
    if (rows := confirmation.of(label)).empty:
        raise unknown("confirmed configuration", label, confirmation.complete["label"].unique())
    measured = confirmation.as_measured.loc[confirmation.as_measured["trial_id"].isin(rows["trial_id"])]
    metrics = measured.sort_values("seed").filter(regex="^(val|test)").dropna(axis=1, how="all")
    scores = {
        "configuration": label,
        "trial_id": rows["trial_id"].iloc[0],
        "seed": int(rows.index[0]),
        "trial": metrics.iloc[0].to_dict(),
        "seeds": len(rows),
        "mean_over_seeds": metrics.mean().to_dict(),
    }
    write_model(store.model(scores["trial_id"]), scores, folder)
    return scores


def write_model(stored: bytes, scores: dict[str, Any], folder: Path) -> None:
    """Export a final trial's stored model. A frozen backbone is not stored with each trial, so it is added here."""
    file = TensorFile.unpack(stored, "The stored model")
    notes = file.notes
    settings = upgraded_settings(notes["settings"])
    if notes["backbone"] and not settings["backbone.finetune"]:
        options = {
            name.removeprefix("backbone."): value for name, value in settings.items() if name.startswith("backbone.")
        }
        backbone = load_backbone(Backbone(**options))
        if backbone.weights_digest() != notes["backbone"]["weights"]:
            raise InputError(f"The weights of {backbone.name!r} are no longer those that the model was trained on.")
        file.parts["backbone"] = backbone.weights
    weights = TensorFile(file.parts, {}).pack()
    description = {
        "format_version": FORMAT_VERSION,
        "recem_version": __version__,
        "weights_digest": digest(weights),
        **notes,
        "settings": {
            name: value
            for name, value in settings.items()
            if not name.startswith("data.") and name != "backbone.weights"
        },
        "path_column": settings["data.path"],
        "subject": settings.get("data.subject", ""),
        "reading": {name: settings[f"data.{name}"] for name in READING if f"data.{name}" in settings},
        "scores": scores | {"trial": {name: value for name, value in scores["trial"].items() if math.isfinite(value)}},
    }
    target = Folder(folder)
    target.write(WEIGHTS, weights)
    target.write(DESCRIPTION, json.dumps(description, indent=1).encode())
