"""The one epoch loop: early stopping, rate decay, divergence and checkpoints."""

import math
import time
from collections.abc import Callable, Generator, Iterable
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple, TypeVar

import torch
from torch import nn

from recem.cache.disk import CHECKPOINT, Cache
from recem.concept.training.checkpoints import CheckpointSchedule, TensorFile, Tensors, cached
from recem.concept.training.distributed import DistContext
from recem.concept.training.engines import ENGINES, Optimization, TorchEngine
from recem.records import Report
from recem.runtime.devices import advice_on_memory

Record = dict[str, Any]
T = TypeVar("T")


class Diverged(ArithmeticError):
    """A loss stopped being finite."""


class Epoch(NamedTuple):
    stage: str
    progress: float
    monitor: float
    is_stored: bool = False
    """Whether it was trained earlier, and comes from a checkpoint or the cache."""

    def describe(self) -> str:
        return f"{self.progress:.0%} of the {self.stage} stage's epochs are done; validation loss {self.monitor:.4f}"


@dataclass
class Context:
    """What the stages of one trial share."""

    seed: int
    dist: DistContext
    cache: Cache
    checkpoint_seconds: float
    user_code: str = ""
    """A hash of the user's code, which keys every stage."""
    cached: list[str] = field(default_factory=list)
    """The stages that were taken from the cache."""
    history: list[Record] = field(default_factory=list)
    """A record per epoch of every stage so far."""
    resumed: int = 0
    """Epochs that were taken from a checkpoint."""
    on_report: Callable[[Report], None] = lambda report: None
    on_step: Callable[[], None] = lambda: None
    copy_images: Callable[[str], Iterable[bytes]] = lambda key: ()
    """Gives the chunks of a file in the driver's image cache."""

    def reseed(self, *purpose: object) -> None:
        """Set the random state from the seed and the purpose, so that a checkpoint restores it by its epoch alone."""
        self.dist.seed(self.seed, *purpose)

    def reserve(self, key: str) -> TensorFile | None:
        return cached(self.dist.run_on_rank0(lambda: self.cache.reserve(key)))

    def keep(self, key: str, stage: TensorFile) -> None:
        self.dist.run_on_rank0(lambda: self.cache.put(key, stage.pack()))


@dataclass
class Task:
    """One stage of training, as ``fit`` takes it."""

    stage: str
    key: str
    module: nn.Module
    batches: Callable[[int], Iterable[tuple[Any, ...]]]
    """Gives the arguments of ``module`` for each step of an epoch, which is counted from 0."""
    validate: Callable[[int], Record]
    """Gives ``monitor``, and anything else to record, after an epoch, which is counted from 1."""
    optimization: Optimization
    epochs: int
    patience: int
    decay_patience: int
    to_save_memory: str
    """The advice to give if the GPU runs out of memory."""
    first_kept: int = 1
    """The first epoch that can be kept. Earlier ones are not counted as stale either."""


@dataclass
class _State:
    lr: float
    epoch: int = 0
    best_epoch: int = 0
    best: float | None = None
    records: list[Record] = field(default_factory=list)


def fit(task: Task, context: Context) -> Generator[Epoch, None, None]:
    """Train, yielding after each epoch, and leave the module with the weights of its best one."""
    with advice_on_memory(f"the {task.stage} stage", task.to_save_memory):
        yield from _fit(task, context)


def _fit(task: Task, context: Context) -> Generator[Epoch, None, None]:
    dist = context.dist
    key = CHECKPOINT + task.key
    context.on_report(Report(task.stage))
    stored = _stored_checkpoint(task, key, context)
    state = _State(**stored.notes) if stored else _State(task.optimization.lr)
    best = stored.parts["best"] if stored else {}
    if stored:
        task.module.load_state_dict(stored.parts["weights"])
    engine = ENGINES[task.optimization.engine](task.module, task.optimization, dist)
    try:
        if stored:
            engine.restore_optimizer(stored.parts["optimizer"])
            context.resumed += state.epoch
        for record in state.records:
            context.on_report(_report(record))
        yield from replay(state.records, task.epochs, context)
        schedule = CheckpointSchedule(context.checkpoint_seconds, task.module.state_dict())
        while not _is_finished(task, state):
            record = _epoch(task, state, engine, context)
            if _track_best(task, state, record["monitor"]):
                best = {name: tensor.clone() for name, tensor in task.module.state_dict().items()}
            if dist.run_on_rank0(schedule.is_due):  # the first worker's clock decides for all
                with schedule.writing():
                    context.keep(key, _checkpoint(task, state, engine, best))
            yield Epoch(task.stage, state.epoch / task.epochs, record["monitor"])
    finally:
        engine.close()
    task.module.load_state_dict(best)
    task.module.eval()
    state.records[state.best_epoch - 1]["kept"] = True


def replay(records: list[Record], epochs: int, context: Context) -> Generator[Epoch, None, None]:
    """Go through a stage's stored epochs, so that a trial is pruned where it would have been without them."""
    for record in records:
        context.history.append(record)
        yield Epoch(record["stage"], record["epoch"] / epochs, record["monitor"], is_stored=True)


def to_end(epochs: Generator[Epoch, None, T]) -> T:
    """Run training that nobody may prune, and return its result."""
    try:
        while True:
            next(epochs)
    except StopIteration as end:
        return end.value


def drop_checkpoint(key: str, context: Context) -> None:
    context.dist.run_on_rank0(lambda: context.cache.delete(CHECKPOINT + key))


def _is_finished(task: Task, state: _State) -> bool:
    is_stale = state.best is not None and state.epoch - state.best_epoch >= task.patience
    return is_stale or state.epoch >= task.epochs


def _epoch(task: Task, state: _State, engine: TorchEngine, context: Context) -> Record:
    started = time.monotonic()
    context.reseed(task.stage, state.epoch)
    engine.set_rate(state.lr)
    task.module.train()
    steps = []
    for batch in task.batches(state.epoch):
        losses = engine.step(*batch)
        steps.append(torch.stack([loss.detach().float() for loss in losses.values()]))  # no wait for the device
        context.on_step()
    means = dict(zip(losses, torch.stack(steps).mean(0).tolist(), strict=True))
    state.epoch += 1
    engine.publish()
    task.module.eval()
    with torch.no_grad():
        record = {"stage": task.stage, "epoch": state.epoch, "lr": state.lr, "kept": False}
        record |= {f"loss_{name}": value for name, value in means.items()} | task.validate(state.epoch)
    record["seconds"] = time.monotonic() - started
    state.records.append(record)
    context.history.append(record)
    context.on_report(_report(record))
    if not math.isfinite(means["total"] + record["monitor"]):
        raise Diverged(f"the loss is not finite in epoch {state.epoch} of the {task.stage} stage")
    return record


def _report(record: Record) -> Report:
    main_losses = {"loss": record["loss_total"], "val_loss": record["monitor"]}
    reported = ("stage", "epoch", "kept", "loss_total", "monitor")
    others = {name: float(value) for name, value in record.items() if name not in reported}
    return Report(record["stage"], record["epoch"], main_losses | others)


def _track_best(task: Task, state: _State, monitor: float) -> bool:
    """Return whether this epoch is the best so far, and note it in the state. After a plateau, lower the rate."""
    if state.epoch < task.first_kept:
        return False
    if state.best is None or monitor < state.best:
        state.best = monitor
        state.best_epoch = state.epoch
        return True
    if (state.epoch - state.best_epoch) % task.decay_patience == 0:
        state.lr *= 0.1
    return False


def _checkpoint(task: Task, state: _State, engine: TorchEngine, best: Tensors) -> TensorFile:
    """Return the checkpoint. Only the first worker's has the optimizer's state: under ZeRO, every shard."""
    if task.optimization.is_sharded:
        shards = engine.dist.collect(engine.optimizer_state())
    else:
        shards = [engine.optimizer_state()] if engine.dist.rank == 0 else []
    by_rank = {f"optimizer{rank}": shard for rank, shard in enumerate(shards)}
    return TensorFile({"weights": task.module.state_dict(), "best": best, **by_rank}, asdict(state))


def _stored_checkpoint(task: Task, key: str, context: Context) -> TensorFile | None:
    """Return the stage's checkpoint, if it has one, with only this worker's part of the optimizer's state."""
    whole = cached(context.cache.get(key)) if context.dist.rank == 0 else None

    def part_for(rank: int) -> TensorFile | None:
        if whole is None:
            return None
        shard = whole.parts.get(f"optimizer{rank if task.optimization.is_sharded else 0}", {})
        parts = {"weights": whole.parts["weights"], "best": whole.parts.get("best", {}), "optimizer": shard}
        return TensorFile(parts, whole.notes)

    return context.dist.hand_out(part_for)


def batch_rows(count: int, most: int) -> tuple[torch.Tensor, ...]:
    """Shuffle the rows into batches of nearly equal size, so that none is too small for batch statistics."""
    return torch.randperm(count).tensor_split(math.ceil(count / most))
