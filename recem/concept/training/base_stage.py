"""Training the base model, or taking it from the stage cache."""

import math
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from recem.cache.hashing import code_digest, digest
from recem.concept.data.dataset import Split
from recem.concept.data.images.row_files import RowFiles
from recem.concept.models.base import Batch, ConceptModel, Progress, Shape, balancing_weights, imbalance_weights
from recem.concept.models.registry import has_fixed_step
from recem.concept.settings import Settings
from recem.concept.training.checkpoints import TensorFile
from recem.concept.training.configuration import active, base_values, engine_name
from recem.concept.training.engines import Optimization
from recem.concept.training.finetuning import FineTuning
from recem.concept.training.inputs import Inputs, targets
from recem.concept.training.loop import Context, Epoch, Record, Task, batch_rows, drop_checkpoint, fit, replay
from recem.concept.training.network import Objective, build_model, for_inference
from recem.concept.training.schedules import beta_at

CHUNK = 1024
_CACHED_BASE = "base model"
_CODE = (
    "concept/data",
    "concept/models",
    "concept/interventions",
    "concept/metrics",
    "concept/training",
    "concept/optimizers.py",
    "concept/settings.py",
    "runtime",
)


@dataclass
class Base:
    """A trial's base model, with its backbone if that is fine-tuned. ``key`` names it in the stage cache."""

    key: str
    model: ConceptModel
    finetuning: FineTuning | None
    inputs: Inputs
    context: Context

    def encode(self, split: Split, rows: np.ndarray | None = None) -> Tensor:
        """Return the (N, F) features that the concept model reads of a split, or of some of its rows."""
        if self.finetuning:
            return self.finetuning.encode(split, rows)
        features = np.asarray(split.inputs)
        return torch.tensor(features if rows is None else features[rows], device=self.context.dist.device)

    def features(self, split: str) -> Tensor:
        """Return a split's features. A fine-tuned backbone's are cached for the other trials over this base model."""
        if self.finetuning is None:
            return self.encode(self.inputs.splits[split])
        return self._cached("features", split, lambda: self.encode(self.inputs.splits[split]))

    def probabilities_of(self, split: str, features: Tensor) -> Tensor:
        """Return a split's (N, K) concept probabilities.

        They are cached once a second trial has taken this base model, since more are then likely to.
        """
        if _CACHED_BASE not in self.context.cached:
            return self.probabilities(features)
        return self._cached("probabilities", split, lambda: self.probabilities(features))

    def _cached(self, part_name: str, split: str, compute: Callable[[], Tensor]) -> Tensor:
        key = f"{part_name}-{digest(self.key, split)}"
        if not (stored := self.context.reserve(key)):
            stored = TensorFile({"split": {part_name: compute()}}, {})
            self.context.keep(key, stored)
        return stored.parts["split"][part_name].to(self.context.dist.device)

    @torch.no_grad()
    def probabilities(self, features: Tensor) -> Tensor:
        return torch.cat([self.model.encode(part).probabilities for part in features.split(CHUNK)])

    def weights(self) -> dict[str, dict[str, Tensor]]:
        backbone = self.finetuning.network.state_dict() if self.finetuning else {}
        return {"model": self.model.state_dict(), "backbone": backbone}


def train_base(
    settings: Settings, inputs: Inputs, context: Context, rows: np.ndarray | None = None
) -> Generator[Epoch, None, Base]:
    """Train the base model on the training split or on ``rows`` of it, or take it from the cache."""
    dist = context.dist
    environment = [engine_name(settings, dist.size), dist.size, dist.device.type, torch.__version__]
    code = [code_digest(*_CODE), context.user_code]
    key = digest(inputs.key, base_values(settings), context.seed, rows, environment, code)
    base = _untrained(key, settings, inputs, context)
    if stored := context.reserve(f"base-{key}"):
        for_inference(base.model).load_state_dict(stored.parts["model"])
        if base.finetuning:
            base.finetuning.network.load_state_dict(stored.parts["backbone"])
        context.cached.append(_CACHED_BASE)
        for stage in base.model.stages:
            records = [record for record in stored.notes["history"] if record["stage"] == stage]
            yield from replay(records, _epochs(settings, stage), context)
        return base

    train = inputs.splits["train"]
    truth = targets(train if rows is None else train.take(rows), dist.device)
    start = len(context.history)
    if "model.imbalance" in active(settings) and settings.model.imbalance:
        base.model.concept_weights.copy_(imbalance_weights(truth))
    if settings.model.class_weights == "balanced":
        base.model.class_weights.copy_(balancing_weights(truth.labels.cpu(), base.model.shape.classes))
    for stage in base.model.stages:
        yield from fit(_task(base, stage, rows, truth), context)
    with torch.no_grad():
        for_inference(base.model).calibrate(lambda: base.encode(train, rows), truth)
    context.keep(f"base-{key}", TensorFile(base.weights(), {"history": context.history[start:]}))
    for stage in base.model.stages:
        drop_checkpoint(f"{key}-{stage}", context)
    return base


def _untrained(key: str, settings: Settings, inputs: Inputs, context: Context) -> Base:
    device = context.dist.device
    samples = inputs.splits["train"].inputs
    finetuning = None
    if inputs.backbone is None:
        width = np.shape(samples)[1]
    else:
        files = RowFiles(copy=context.copy_images, on_progress=context.on_step)
        finetuning = FineTuning(inputs.backbone, settings.backbone, context.dist, files)
        width = finetuning.width
    context.reseed("initial weights")
    model = build_model(Shape(width, inputs.concepts, len(inputs.description["classes"])), settings)
    return Base(key, model.to(device), finetuning, inputs, context)


def _epochs(settings: Settings, stage: str) -> int:
    return settings.train.head_epochs if stage == "labels" else settings.train.epochs


def _task(base: Base, stage: str, subset: np.ndarray | None, truth: Batch) -> Task:
    """Describe a stage for ``fit``. ``truth`` is that of the training split, or of the ``subset`` of its rows."""
    model = base.model
    dist = base.context.dist
    settings = model.settings
    options = settings.train
    active_values = active(settings)
    labels_only = stage == "labels"
    for name, parameter in model.named_parameters():
        parameter.requires_grad_(stage == "joint" or name.startswith("head.") == labels_only)
    finetuning = None if labels_only else base.finetuning
    epochs = _epochs(settings, stage)
    train = base.inputs.splits["train"]
    val = base.inputs.splits["val"]
    fixed_features = {} if finetuning else {"train": base.encode(train, subset), "val": base.encode(val)}
    val_truth = targets(val, dist.device)

    engine = engine_name(settings, dist.size)
    if engine == "torch" and dist.device.type == "cuda" and not finetuning and has_fixed_step(model):
        engine = "graph"

    def beta(epochs_done: float) -> float:
        return beta_at(settings.beta, epochs_done / epochs) if "beta.max" in active_values else 0.0

    def batches(epoch: int) -> Iterator[tuple[Any, ...]]:
        order = batch_rows(len(truth.labels), options.batch_size)
        in_split = order if subset is None else [torch.tensor(subset)[rows] for rows in order]
        images = finetuning.batches(train, in_split, options.accumulation) if finetuning else None
        for step, rows in enumerate(order):
            rows = rows.to(dist.device, non_blocking=True)
            current_beta = beta(epoch + step / len(order))
            if engine == "graph":  # it would be recorded anew for each number, and these models ignore the step
                progress = Progress(stage, beta=torch.full((), current_beta, device=dist.device))
            else:
                progress = Progress(stage, epoch * len(order) + step, current_beta)
            inputs = fixed_features["train"][rows] if images is None else next(images)
            yield inputs, truth.take(rows), progress

    def validate(epoch: int) -> Record:
        features = finetuning.encode(val, precision=options.precision) if finetuning else fixed_features["val"]
        record = _monitor(model, features, val_truth, stage)
        return record | ({"beta": beta(epoch)} if "beta.max" in active_values else {})

    optimization = Optimization(
        optimizer=options.optimizer,
        lr=options.head_lr if labels_only else options.lr,
        weight_decay=options.weight_decay,
        momentum=options.momentum,
        clip=options.clip,
        engine=engine,
        zero=options.zero,
        backbone_lr=settings.backbone.lr,
    )
    backbone, cut = (finetuning.network, finetuning.cut) if finetuning else (None, None)
    first_kept = 1
    if active_values.get("train.keep") == "after_warmup":
        first_kept = math.ceil(round(settings.beta.warmup * epochs, 6))
    return Task(
        stage=stage,
        key=f"{base.key}-{stage}",
        module=Objective(model, backbone, dist, cut),
        batches=batches,
        validate=validate,
        optimization=optimization,
        epochs=epochs,
        patience=options.patience,
        decay_patience=options.decay_patience,
        to_save_memory=_to_save_memory(settings, finetuned=finetuning is not None),
        first_kept=first_kept,
    )


def _to_save_memory(settings: Settings, finetuned: bool) -> str:
    options = settings.train
    if not finetuned:
        return f"Lower train.batch_size (now {options.batch_size})."
    return (
        f"Raise train.accumulation (now {options.accumulation}), which keeps the batch's size, "
        "or lower backbone.image_size, or train fewer blocks with backbone.blocks."
    )


def _monitor(model: ConceptModel, features: Tensor, truth: Batch, stage: str) -> Record:
    task = concept = 0.0
    for start in range(0, len(features), CHUNK):
        rows = slice(start, start + CHUNK)
        losses = model.monitor(features[rows], truth.take(rows), stage)
        task += float(losses[0]) * len(features[rows]) / len(features)
        concept += float(losses[1] * truth.known[rows].sum() / truth.known.sum())
    return {"val_task": task, "val_concept": concept, "monitor": task + concept}
