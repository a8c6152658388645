"""``recem.load``: an exported model, ready to predict and to take corrections."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from recem.cache.hashing import digest
from recem.concept.data.backbones.loading import Backbone
from recem.concept.data.concepts import Concepts
from recem.concept.data.images.features import extract
from recem.concept.data.images.preprocessing import Preprocessing
from recem.concept.inference.corrections import read_corrections
from recem.concept.inference.export import DESCRIPTION, FORMAT_VERSION, WEIGHTS
from recem.concept.inference.samples import read_pictures, read_rows
from recem.concept.interventions.policies import POLICIES, Case, Policy, PolicyState
from recem.concept.interventions.realigners import build_realigner
from recem.concept.interventions.rollout import rollout
from recem.concept.models.base import Batch, Shape
from recem.concept.settings import parse_complete
from recem.concept.training.checkpoints import TensorFile
from recem.concept.training.configuration import trains_jointly
from recem.concept.training.inputs import standardise
from recem.concept.training.network import build_model, for_inference
from recem.errors import InputError
from recem.store.migrations import upgraded_settings

_LEAST_CHANGE = 0.005
_BLOCK_VALUES = 2**22


@dataclass(frozen=True)
class Prediction:
    """What a model says about one sample."""

    input: str
    label: str
    classes: dict[str, float]
    """Each class's probability."""
    concepts: dict[str, float]
    """Each concept's probability, after the corrections and realignment."""
    contributions: dict[str, float]
    """What each concept adds to the predicted class's centred logit, against leaving it at 0.5."""
    ask_next: str | None
    """The group to ask a person about; None once all are corrected."""
    corrected: list[str]
    label_before: str
    changed: dict[str, float]
    """The earlier probability of each concept that the corrections moved."""


class Model:
    """An exported model that predicts and takes corrections. ``recem.load`` makes one."""

    def __init__(self, description: dict[str, Any], parts: dict[str, dict[str, Tensor]]) -> None:
        self._description = description
        self._concepts = Concepts(description["concepts"], description["exclusive"], description.get("soft", ()))
        self.concepts = list(self._concepts.names)
        self.groups = self._concepts.groups
        self.classes: list[str] = description["classes"]
        self.settings: dict[str, Any] = upgraded_settings(description["settings"])
        self.scores: dict[str, Any] = description["scores"]
        settings = parse_complete(self.settings)
        self._model = for_inference(
            build_model(Shape(description["features"], self._concepts, len(self.classes)), settings)
        )
        self._model.load_state_dict(parts["model"])
        self._realigner: Any = self._model.realigner if trains_jointly(settings) else None
        if "realigner" in parts:
            self._realigner = build_realigner(len(self.concepts), settings).eval()
            self._realigner.load_state_dict(parts["realigner"])
        self._scaling = {name: tensor.numpy() for name, tensor in parts.get("scaling", {}).items()}
        self._backbone = None
        if description["backbone"]:
            preprocessing = Preprocessing(**description["preprocessing"])
            name = description["backbone"]["name"]
            self._backbone = Backbone(name, preprocessing, parts.get("backbone", {}), description.get("architecture"))
        self._unit = settings.intervention.unit
        self._policy = POLICIES.require(settings.intervention.policy)
        if self._policy.needs_answers or self._policy.random:  # neither helps to choose a person's next question
            self._policy = POLICIES["ucp"]

    @torch.no_grad()
    def predict(self, inputs: Any, correct: Mapping[str, object] | None = None) -> list[Prediction]:
        """Return one prediction per sample. ``correct`` maps concepts to yes or no, or groups to a member, for all."""
        corrections = read_corrections(self._concepts, correct or {})
        names, features = self._features(inputs)
        size = max(_BLOCK_VALUES // (len(self.concepts) * max(len(self.concepts), len(self.classes))), 1)
        chunks = (slice(start, start + size) for start in range(0, len(names), size))
        return [prediction for rows in chunks for prediction in self._predict(names[rows], features[rows], corrections)]

    def _features(self, inputs: Any) -> tuple[list[str], Tensor]:
        if self._backbone is None:
            names, features = read_rows(inputs, self._description["feature_names"], self._description["features"])
        else:
            names, pictures = read_pictures(inputs, self._description["path_column"])
            features = np.concatenate(
                [np.empty((0, self._description["features"]), np.float32), *extract(self._backbone, pictures)]
            )
        return names, torch.tensor(standardise(features, self._scaling)).contiguous()

    def _predict(self, names: list[str], features: Tensor, corrections: dict[int, float]) -> list[Prediction]:
        encoding = self._model.encode(features)
        membership = torch.tensor(self._concepts.membership(self._unit))
        before = encoding.probabilities
        answers = torch.zeros_like(before)
        known = torch.zeros_like(before)
        answers[:, list(corrections)] = torch.tensor(list(corrections.values()))
        known[:, list(corrections)] = 1.0
        case = Case(before, Batch(answers, known, torch.zeros(0)), membership, self._model, lambda: encoding)
        values = self._apply(case, list(corrections))
        logits = case.predict(torch.stack([before, values], 1), torch.stack([0 * known, known], 1))
        labels = logits.argmax(-1)
        contributions = self._contributions(case, values, logits[:, 1])
        # To the policy, the concepts that can still be asked about are those that have not been corrected.
        open_case = replace(case, answers=Batch(answers, 1 - known, torch.zeros(0)))
        scores = self._policy(PolicyState(open_case, values, known, values))
        scores = scores.masked_fill(open_case.sizes < 0.5, -torch.inf)
        units = self._concepts.units(self._unit)
        corrected = [self.concepts[index] for index in corrections]
        return [
            Prediction(
                input=name,
                label=self.classes[labels[row, 1]],
                classes=dict(zip(self.classes, logits[row, 1].softmax(-1).tolist(), strict=True)),
                concepts=dict(zip(self.concepts, values[row].tolist(), strict=True)),
                contributions=dict(zip(self.concepts, contributions[row].tolist(), strict=True)),
                ask_next=units[int(scores[row].argmax())] if len(corrections) < len(self.concepts) else None,
                corrected=corrected,
                label_before=self.classes[labels[row, 0]],
                changed={
                    concept: was
                    for concept, was, now in zip(self.concepts, before[row].tolist(), values[row].tolist(), strict=True)
                    if abs(now - was) >= _LEAST_CHANGE
                },
            )
            for row, name in enumerate(names)
        ]

    def _apply(self, case: Case, order: list[int]) -> Tensor:
        """Return the (B, K) corrected concepts, from the rollout of training: a group at a time in the order given."""
        if not order:
            return case.probabilities
        units = list(dict.fromkeys(case.membership.argmax(0)[order].tolist()))
        turn = torch.zeros(len(case.probabilities), len(case.membership))
        turn[:, units] = torch.arange(len(units), 0.0, -1)
        return rollout(case, Policy(lambda state: turn), self._realigner, steps=len(units)).values[:, -1]

    def _contributions(self, case: Case, values: Tensor, logits: Tensor) -> Tensor:
        each = torch.eye(values.shape[1])
        neutral = case.predict(
            torch.lerp(values[:, None], torch.tensor(0.5), each), case.answers.known[:, None] * (1 - each)
        )
        gains = logits[:, None] - neutral
        return (gains - gains.mean(-1, keepdim=True))[torch.arange(len(values)), :, logits.argmax(-1)]


def load(folder: str | Path) -> Model:
    """Open an exported model. No code in it is run, so import your own model, realigner or policy first.

    Args:
        folder: Written by ``recem export`` or ``recem train --out``.

    Example:
        >>> (prediction,) = load("runs/model").predict("bird.jpg", correct={"wing": "long"})  # doctest: +SKIP
    """
    folder = Path(folder)
    for name in (DESCRIPTION, WEIGHTS):
        if not (folder / name).is_file():
            raise InputError(f"{folder} is not an exported model: {name} is missing. `recem export` writes one.")
    try:
        description = json.loads((folder / DESCRIPTION).read_bytes())
        weights = (folder / WEIGHTS).read_bytes()
        if description["format_version"] > FORMAT_VERSION:
            raise InputError(f"{folder} has format version {description['format_version']}, which needs a newer recem.")
        if digest(weights) != description["weights_digest"]:
            raise InputError(f"{folder / WEIGHTS} is damaged, or belongs to another {DESCRIPTION}.")
        with torch.random.fork_rng(devices=[]):
            return Model(description, TensorFile.unpack(weights, str(folder / WEIGHTS)).parts)
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, RuntimeError) as error:
        raise InputError(f"{folder / DESCRIPTION} is damaged, or does not fit the model's class: {error!r}") from None
