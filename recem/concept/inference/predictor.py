"""``recem.load``: an exported model, ready to predict and to take corrections."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from recem.cache.hashing import digest
from recem.concept.data.backbones.loading import Backbone
from recem.concept.data.concepts import Concepts
from recem.concept.data.encoding import FeatureEncoding
from recem.concept.data.extent import Extent
from recem.concept.data.images.features import colours_of, extract
from recem.concept.data.images.preprocessing import Pictures, Preprocessing
from recem.concept.inference.batches import Scored, Written, check_target, write_predictions
from recem.concept.inference.corrections import read_corrections
from recem.concept.inference.export import DESCRIPTION, FORMAT_VERSION, WEIGHTS
from recem.concept.inference.samples import SampleReader
from recem.concept.inference.table_corrections import read_table_corrections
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
_MOST_AT_ONCE = 2048
_MOST_NAMED = 5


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
    outside_training: list[str] | None = None
    """The features that lie far outside the training data, or ``["image"]``. If any do, distrust the prediction.

    It is None for a model that was stored without the extent of its training data.
    """


class Request(NamedTuple):
    inputs: Any
    correct: Mapping[str, object]
    correct_from_table: bool
    images: str
    sheet: str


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
        self._extent = Extent.among(self._scaling, "features")
        self._colour_extent = Extent.among(self._scaling, "colours")
        self._encoding = FeatureEncoding(**description["encoding"]) if "encoding" in description else None
        self._backbone = None
        if description["backbone"]:
            preprocessing = Preprocessing.from_json(description["preprocessing"])
            name = description["backbone"]["name"]
            self._backbone = Backbone(name, preprocessing, parts.get("backbone", {}), description.get("architecture"))
        self._unit = settings.intervention.unit
        self._policy = POLICIES.require(settings.intervention.policy)
        if self._policy.needs_answers or self._policy.random:  # neither helps to choose a person's next question
            self._policy = POLICIES["ucp"]

    def predict(
        self,
        inputs: Any,
        correct: Mapping[str, object] | None = None,
        *,
        correct_from_table: bool = False,
        images: str | Path | None = None,
        sheet: str = "",
    ) -> list[Prediction]:
        """Return one prediction per sample.

        Args:
            inputs: Images, folders of them, tables, a DataFrame or an array.
            correct: Concepts with yes or no, or groups with a member, for all samples.
            correct_from_table: Also correct each row by the filled cells of its own concept columns.
            images: The folder that holds a table's images.
            sheet: The worksheet, where a workbook has several.
        """
        request = Request(inputs, correct or {}, correct_from_table, str(images or ""), sheet)
        blocks = self._blocks(request, explain=True)
        return [self._prediction(block, row) for block in blocks for row in range(len(block.names))]

    def write_csv(
        self,
        inputs: Any,
        out: str | Path,
        correct: Mapping[str, object] | None = None,
        *,
        correct_from_table: bool = False,
        images: str | Path | None = None,
        sheet: str = "",
        ids: Sequence[str] = (),
    ) -> Written:
        """Write a row for each sample to the CSV file ``out``, in memory that does not grow with the samples.

        ``ids`` are the table's columns to copy, by default those that look like ids. The rest is as in ``predict``.
        """
        check_target(Path(out), inputs if isinstance(inputs, list | tuple) else [inputs])
        blocks = self._blocks(Request(inputs, correct or {}, correct_from_table, str(images or ""), sheet), False)
        return write_predictions(self._description, blocks, Path(out), ids)

    def _blocks(self, request: Request, explain: bool) -> Iterator[Scored]:
        """Yield the results a block at a time. To ``explain`` them by their contributions takes K times as long."""
        for_all = read_corrections(self._concepts, request.correct)
        widest = max(len(self.concepts), len(self.classes))
        size = min(max(_BLOCK_VALUES // (len(self.concepts) * widest), 1), _MOST_AT_ONCE)
        for samples in SampleReader(self._description, request.images, request.sheet).read(request.inputs):
            corrections = {index: np.full(len(samples.names), value) for index, value in for_all.items()}
            if request.correct_from_table:
                if samples.table is None:
                    raise InputError("To take corrections from a table, each input must be one.")
                own = read_table_corrections(samples.table, self._concepts, self._description.get("reading", {}))
                corrections |= {index: values for index, values in own.items() if index not in for_all}
            features, outside = self._features(samples.inputs)
            for start in range(0, len(features), size):
                rows = slice(start, start + size)
                table = samples.table and replace(samples.table, cells=samples.table.cells.iloc[rows])
                results = self._predict(features[rows], {k: values[rows] for k, values in corrections.items()}, explain)
                yield Scored(samples.names[rows], table, bool(corrections), outside[rows], *results)

    def _features(self, inputs: Pictures) -> tuple[Tensor, list[list[str] | None]]:
        """Return the (N, F) features that the concept model reads, and what lies outside the training data."""
        if self._backbone:
            batches = [np.empty((0, self._description["features"]), np.float32), *extract(self._backbone, inputs)]
            features = np.concatenate(batches)
        else:
            rows = np.asarray(inputs)
            features = self._encoding.encode(rows, self._encoding.categories) if self._encoding else rows
        features = standardise(features, self._scaling)
        return torch.tensor(features).contiguous(), self._outside(inputs, features)

    def _outside(self, inputs: Pictures, features: np.ndarray) -> list[list[str] | None]:
        if self._backbone and (self._extent or self._colour_extent):
            masks = [self._extent.outside(features)] if self._extent else []
            if self._colour_extent:
                masks.append(self._colour_extent.outside(colours_of(self._backbone.preprocessing, inputs)))
            return [["image"] if row.any() else [] for row in np.hstack(masks)]
        if self._extent is None or self._encoding is None:
            return [None] * len(features)
        is_outside = self._encoding.unseen(np.asarray(inputs))
        rows, encoded = np.nonzero(self._extent.outside(features))
        is_outside[rows, np.array(self._encoding.sources)[encoded]] = True
        names = self._encoding.names
        return [[names[index] for index in np.flatnonzero(row)[:_MOST_NAMED]] for row in is_outside]

    @torch.no_grad()
    def _predict(self, features: Tensor, corrections: dict[int, np.ndarray], explain: bool) -> tuple[Any, ...]:
        """Return the fields of ``Scored`` from ``classes`` on. A correction that is NaN is none."""
        encoding = self._model.encode(features)
        membership = torch.tensor(self._concepts.membership(self._unit))
        before = encoding.probabilities
        given = torch.full_like(before, torch.nan)
        for index, column in corrections.items():
            given[:, index] = torch.tensor(column)
        answers, known = given.nan_to_num(), (~given.isnan()).float()
        case = Case(before, Batch(answers, known, torch.zeros(0)), membership, self._model, lambda: encoding)
        values = self._apply(case, list(corrections))
        logits = case.predict(torch.stack([before, values], 1), torch.stack([0 * known, known], 1))
        contributions = self._contributions(case, values, logits[:, 1]) if explain else torch.zeros(0)
        # To the policy, the concepts that can still be asked about are those that have not been corrected.
        open_case = replace(case, answers=Batch(answers, 1 - known, torch.zeros(0)))
        scores = self._policy(PolicyState(open_case, values, known, values))
        best = scores.masked_fill(open_case.sizes < 0.5, -torch.inf).argmax(1).tolist()
        units = self._concepts.units(self._unit)
        corrected = [[self.concepts[index] for index in corrections if row[index]] for row in known.numpy()]
        ask_next = [
            units[unit] if len(names) < len(self.concepts) else None
            for unit, names in zip(best, corrected, strict=True)
        ]
        arrays = (logits[:, 1].softmax(-1), values, before, logits[:, 0].argmax(-1))
        return *(array.numpy() for array in arrays), corrected, ask_next, contributions.numpy()

    def _prediction(self, block: Scored, row: int) -> Prediction:
        before, after = block.concepts_before[row].tolist(), block.concepts[row].tolist()
        return Prediction(
            input=block.names[row],
            label=self.classes[block.classes[row].argmax()],
            classes=dict(zip(self.classes, block.classes[row].tolist(), strict=True)),
            concepts=dict(zip(self.concepts, after, strict=True)),
            contributions=dict(zip(self.concepts, block.contributions[row].tolist(), strict=True)),
            ask_next=block.ask_next[row],
            corrected=block.corrected[row],
            label_before=self.classes[block.label_before[row]],
            changed={
                concept: was
                for concept, was, now in zip(self.concepts, before, after, strict=True)
                if abs(now - was) >= _LEAST_CHANGE
            },
            outside_training=block.outside[row],
        )

    def _apply(self, case: Case, order: list[int]) -> Tensor:
        """Return the (B, K) corrected concepts, from the rollout of training: a group at a time in the order given."""
        if not order:
            return case.probabilities
        units = list(dict.fromkeys(case.membership.argmax(0)[order].tolist()))
        turn = torch.zeros(len(case.probabilities), len(case.membership))
        turn[:, units] = torch.arange(len(units), 0.0, -1)
        states = rollout(case, Policy(lambda state: turn), self._realigner, steps=len(units)).values
        # A row's own groups come first, so it is done after as many steps. Without any, it is the base model's.
        steps = (case.sizes > 0.5).sum(1)
        return torch.where(steps[:, None] > 0, states[torch.arange(len(steps)), steps], case.probabilities)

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
