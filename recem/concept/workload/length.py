"""How long a concept model trains, and where its trial may be stopped."""

import math
from collections.abc import Mapping
from typing import Any

from recem.concept.models.registry import MODELS
from recem.concept.settings import Settings
from recem.concept.training.configuration import trains_jointly
from recem.config.metrics import Metric
from recem.search.trials import Stretch

EPOCH_SETTINGS = ("train.epochs", "train.head_epochs", "realigner.epochs")


def most_epochs(settings: Settings) -> int:
    """Return the epochs of all of a trial's stages, if none ends early."""
    train = settings.train
    base = sum(train.head_epochs if stage == "labels" else train.epochs for stage in MODELS[settings.model.kind].stages)
    has_own_stage = settings.realigner.kind != "none" and not trains_jointly(settings)
    return base + settings.realigner.epochs * has_own_stage


def stretch_of(active: Mapping[str, Any], objective: Metric) -> Stretch:
    """Return the last stage that bears on the objective, less β's warm-up.

    The base model's loss says nothing of a realigner that is yet to be trained, nor of a β that is yet to rise.
    """
    if objective.stage == "realigner" and "realigner.epochs" in active:
        return Stretch("realigner", int(active["realigner.epochs"]))
    epochs = int(active["train.epochs"])
    warm_up = math.ceil(round(active.get("beta.warmup", 0) * epochs, 6))
    return Stretch(MODELS[active["model.kind"]].stages[0], epochs, first=max(warm_up, 1))
