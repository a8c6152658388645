"""Training a realigner after its base model (the realignment paper's Algorithm 2)."""

import math
from collections.abc import Generator, Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from recem.cache.hashing import digest
from recem.concept.interventions.policies import POLICIES, Case, at_random, ucp
from recem.concept.interventions.realigners import REALIGNERS, Memory, Realigner, blend, build_realigner
from recem.concept.interventions.rollout import Trajectory, rollout
from recem.concept.metrics.curves import concept_losses
from recem.concept.models.base import Batch, ConceptModel
from recem.concept.settings import Realigner as RealignerSettings
from recem.concept.settings import Settings
from recem.concept.training.base_stage import Base, train_base
from recem.concept.training.checkpoints import TensorFile
from recem.concept.training.configuration import realigner_values, training_policy, trains_jointly
from recem.concept.training.engines import Optimization
from recem.concept.training.graphs import Graphed
from recem.concept.training.hardware import autocast
from recem.concept.training.inputs import targets
from recem.concept.training.loop import Context, Epoch, Record, Task, batch_rows, drop_checkpoint, fit, replay, to_end

_FEWEST_AT_ONCE = 8
_MOST_AT_ONCE = 512
_BLOCK_VALUES = 2**21
_INPUT_SHARES = (0.0, 0.25, 0.5, 0.75, 1.0)
_WINDOWS = 3
"""The windows that an epoch takes of each trajectory.

A rollout costs about as much as training on that many, and each is a step.
"""


@dataclass
class Samples:
    """A split as the base model sees it."""

    model: ConceptModel
    features: Tensor
    probabilities: Tensor
    truth: Batch
    membership: Tensor

    @staticmethod
    def of(base: Base, split: str) -> "Samples":
        features = base.features(split)
        device = base.context.dist.device
        membership = torch.tensor(base.inputs.concepts.membership(base.model.settings.intervention.unit), device=device)
        truth = targets(base.inputs.splits[split], device)
        return Samples(base.model, features, base.probabilities_of(split, features), truth, membership)

    def case(self, rows: Tensor | slice) -> Case:
        return Case(
            self.probabilities[rows],
            self.truth.take(rows),
            self.membership,
            self.model,
            encode=lambda: self.model.encode(self.features[rows]),
        )

    def at_once(self, per_concept: int = 0) -> int:
        """Return ``samples_at_once`` for trajectories that correct one group a step."""
        groups, concepts = self.membership.shape
        return samples_at_once(concepts, max(groups + 1, per_concept))


def samples_at_once(concepts: int, per_concept: int) -> int:
    """Return how many samples to roll out together: enough for fast products, few enough to stay in cache.

    ``per_concept`` is the most values that a sample needs for each concept, such as one for each state.
    """
    return min(max(_BLOCK_VALUES // (concepts * per_concept), _FEWEST_AT_ONCE), _MOST_AT_ONCE)


class RealignmentLoss(nn.Module):
    """Mean weighted cross-entropy over states and concepts. Corrected concepts add 0 but stay in the divisor."""

    def __init__(self, realigner: Realigner, precision: str) -> None:
        super().__init__()
        self.realigner = realigner
        self.precision = precision

    def forward(self, inputs: Tensor, concepts: Tensor, weights: Tensor, *memory: Tensor) -> dict[str, Tensor]:
        with autocast(inputs.device, self.precision):
            logits, _ = self.realigner(inputs, memory)
        return {
            "total": F.binary_cross_entropy_with_logits(logits.float(), concepts[:, None].expand_as(logits), weights)
        }


def realigner_epochs(base: Base) -> Generator[Epoch, None, Realigner | None]:
    """Train the realigner, or take it from the cache, yielding after each epoch."""
    settings = base.model.settings
    context = base.context
    if settings.realigner.kind == "none":
        return None
    if trains_jointly(settings):
        return base.model.realigner  # type: ignore[return-value]
    key = digest(base.key, realigner_values(settings))
    context.reseed("initial realigner")
    realigner = build_realigner(len(base.inputs.concepts), settings).to(context.dist.device)
    if stored := context.reserve(f"realigner-{key}"):
        realigner.load_state_dict(stored.parts["realigner"])
        context.cached.append("realigner")
        yield from replay(stored.notes["history"], settings.realigner.epochs, context)
        return realigner.eval()

    train = Samples.of(base, "train")
    if settings.realigner.fit_on == "folds":
        train.probabilities = _out_of_fold(base)
    start = len(context.history)
    task = realigner_task(key, realigner, train, Samples.of(base, "val"), settings)
    yield from fit(task, context)
    if settings.realigner.blend:
        _choose_blend(realigner, task, context)
    trained = TensorFile({"realigner": realigner.state_dict()}, {"history": context.history[start:]})
    context.keep(f"realigner-{key}", trained)
    drop_checkpoint(key, context)
    return realigner


@torch.no_grad()
def _choose_blend(realigner: Realigner, task: Task, context: Context) -> None:
    """Keep the share of the input that gives the lowest validation loss.

    The network has no path from its input to its output, so it must learn even to leave a concept as it is. One that
    is narrow or briefly trained has not, and loses more by that than it gains from the corrections.
    """
    losses = {}
    for share in _INPUT_SHARES:
        blend(realigner, share)
        context.reseed("blend")  # a random policy makes the same choices for each
        losses[share] = task.validate(task.epochs)["monitor"]
    blend(realigner, min(losses, key=losses.__getitem__))


def realigner_task(key: str, realigner: Realigner, train: Samples, val: Samples, settings: Settings) -> Task:
    """Describe a realigner's training for ``fit``.

    Only a rollout's choices are sequential, and they need no gradients. So a few batches are rolled out together, and
    each batch's states then pass through the network in one call.

    A trajectory's length is bounded, or an epoch would cost the number of groups times that of the network's weights.
    """
    options = settings.realigner
    policy = POLICIES[training_policy(settings)]
    weights = train.model.concept_weights
    device = weights.device
    groups, concepts = train.membership.shape
    steps = min(groups, options.steps or groups)
    at_once = samples_at_once(concepts, steps + 1)
    is_soft = bool(train.model.shape.concepts.soft)
    windowed = realigner.windowed and 0 < options.window <= steps

    def roll(samples: Samples, rows: Tensor, memories: list[Memory] | None = None) -> Trajectory:
        with autocast(device, settings.train.precision):
            return rollout(samples.case(rows), policy, realigner, most_steps=steps, memories=memories)

    def passes_over(rows: Tensor) -> list[tuple[Tensor, Tensor, Tensor, Memory]]:
        """Return the arguments of the loss for each pass over these samples' trajectories."""
        memories: list[Memory] = []
        inputs, _, corrected, _ = roll(train, rows, memories if windowed else None)
        truth = train.truth.take(rows)
        return [
            (states, truth.concepts, (1 - is_corrected).mul_((truth.known * weights)[:, None]), memory)
            for states, is_corrected, memory in _trained_states(realigner, options, inputs, corrected, memories)
        ]

    def validation_loss(rows: Tensor) -> Tensor:
        truth = val.truth.take(rows)
        losses = concept_losses(roll(val, rows).values, truth.concepts, truth.known, weights, is_soft)
        return losses[..., 1].mean(1).sum()

    # A user's code may launch other kernels each time, and the other policies call the model.
    is_known = type(realigner) in REALIGNERS.built_in.values() and policy.definition in (ucp, at_random)
    as_graphs = is_known and device.type == "cuda"
    passes_of = Graphed(passes_over) if as_graphs else passes_over
    loss_of = Graphed(validation_loss) if as_graphs else validation_loss

    def batches(epoch: int) -> Iterator[tuple[Tensor, ...]]:
        order = batch_rows(len(train.features), options.batch_size)
        together = max(at_once // options.batch_size, 1)
        for start in range(0, len(order), together):
            block = order[start : start + together]
            sizes = [len(part) for part in block]
            realigner.eval()
            passes = passes_of(torch.cat(block).to(device, non_blocking=True))
            realigner.train()
            for *by_sample, memory in passes:
                parts = [tensor.split(sizes) for tensor in by_sample]
                parts += [tuple(map(Tensor.contiguous, tensor.split(sizes, dim=1))) for tensor in memory]
                yield from zip(*parts, strict=True)

    def validate(epoch: int) -> Record:
        total = sum(float(loss_of(rows)) for rows in torch.arange(len(val.features), device=device).split(at_once))
        return {"monitor": total / float(val.truth.known.sum())}

    loss = RealignmentLoss(realigner, settings.train.precision)
    optimization = Optimization("adam", options.lr, options.weight_decay, engine="graph" if as_graphs else "torch")
    return Task(
        stage="realigner",
        key=key,
        module=loss,
        batches=batches,
        validate=validate,
        optimization=optimization,
        epochs=options.epochs,
        patience=options.patience,
        decay_patience=max(options.patience // 2, 1),
        to_save_memory=f"Lower realigner.batch_size (now {options.batch_size}) or realigner.width.",
    )


def _trained_states(
    realigner: Realigner, options: RealignerSettings, inputs: Tensor, corrected: Tensor, memories: list[Memory]
) -> list[tuple[Tensor, Tensor, Memory]]:
    """Return, for each pass over some trajectories, the states that get gradients and the memory before them."""
    if memories:
        return [_sample_windows(options.window, inputs, corrected, memories) for _ in range(_WINDOWS)]
    if not realigner.recurrent and 0 < options.states < inputs.shape[1]:
        inputs, corrected = _sample_states(options.states, inputs, corrected)
    return [(inputs, corrected, ())]


def _sample_states(count: int, inputs: Tensor, corrected: Tensor) -> tuple[Tensor, Tensor]:
    """Take evenly spaced states from a random start. Neighbours differ by one group, so this loses little."""
    samples, states, _ = inputs.shape
    offsets = torch.rand(samples, 1, device=inputs.device) + torch.arange(count, device=inputs.device)
    chosen = (offsets * (states / count)).long().clamp_(max=states - 1)
    rows = torch.arange(samples, device=inputs.device)[:, None]
    return inputs[rows, chosen], corrected[rows, chosen]


def _sample_windows(
    length: int, inputs: Tensor, corrected: Tensor, memories: list[Memory]
) -> tuple[Tensor, Tensor, Memory]:
    """Take one of the windows that tile each trajectory, with the memory that the rollout had at its start."""
    samples, states, _ = inputs.shape
    device = inputs.device
    tiles = math.ceil(states / length)
    starts = [tile * (states - length) // (tiles - 1) for tile in range(tiles)]
    tile = torch.randint(tiles, (samples,), device=device)
    chosen = (tile * (states - length) // (tiles - 1))[:, None] + torch.arange(length, device=device)
    rows = torch.arange(samples, device=device)
    blank = tuple(map(torch.zeros_like, memories[0]))
    at_starts = zip(blank, *(memories[start - 1] for start in starts[1:]), strict=True)
    memory = tuple(torch.stack(part)[tile, :, rows].transpose(0, 1) for part in at_starts)
    return inputs[rows[:, None], chosen], corrected[rows[:, None], chosen], memory


def _out_of_fold(base: Base) -> Tensor:
    """Predict each training sample's concepts by a base model that did not train on it."""
    settings = base.model.settings
    train = base.inputs.splits["train"]
    order = np.lexsort((np.random.default_rng(base.context.seed).random(len(train)), train.labels))
    fold_of = np.argsort(order) % settings.realigner.folds
    probabilities = torch.empty(train.concepts.shape, device=base.context.dist.device)
    for fold in np.unique(fold_of):
        context = replace(base.context, history=[], cached=[])
        fold_base = to_end(train_base(settings, base.inputs, context, np.flatnonzero(fold_of != fold)))
        held_out = np.flatnonzero(fold_of == fold)
        probabilities[held_out] = fold_base.probabilities(fold_base.encode(train, held_out))
    return probabilities
