"""The workers that train one trial together.

Only the backbone's work is divided. Its features are gathered, and every worker runs the small concept
model on the whole batch with the same random numbers. So HSIC, mixup's means and RandInt span the global
batch, and no model needs to know how many workers there are.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from recem.cache.hashing import digest

T = TypeVar("T")


@dataclass(frozen=True)
class DistContext:
    device: torch.device
    threads: int = 1
    rank: int = 0
    size: int = 1

    def run_on_rank0(self, action: Callable[[], T]) -> T:
        """Run ``action`` on the first worker alone, and give every worker its result."""
        if self.size == 1:
            return action()
        box: list[Any] = [action() if self.rank == 0 else None]
        distributed.broadcast_object_list(box)
        return box[0]

    def collect(self, value: T) -> list[T]:
        """Return each worker's value to the first, by rank, and nothing to the others.

        They travel one after another, since NCCL passes each through the receiver's GPU.
        """
        if self.rank > 0:
            distributed.send_object_list([value], 0)
            return []
        return [value, *map(_receive, range(1, self.size))]

    def hand_out(self, value_for: Callable[[int], T]) -> T:
        """Return the first worker's value for this one. Only the first calls ``value_for``, with each rank."""
        if self.rank > 0:
            return _receive(0)
        for rank in range(1, self.size):
            distributed.send_object_list([value_for(rank)], rank)
        return value_for(0)

    @contextmanager
    def own_random_numbers(self, *purpose: object) -> Iterator[None]:
        """Give each worker random numbers of its own inside, and leave the shared state as it was.

        A backbone's dropout and stochastic depth draw for a worker's own samples, of which some workers have more. The
        numbers follow from the latest seed and the purpose.
        """
        with torch.random.fork_rng([self.device] if self.device.type == "cuda" else []):
            self.seed(torch.initial_seed(), self.rank, *purpose)
            yield

    def seed(self, *sources: object) -> None:
        """Seed the host's and the device's random numbers by a hash of the sources."""
        seed = int(digest(*sources)[:15], 16)
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)

    def shard(self, rows: Tensor) -> Tensor:
        """Return this worker's part of some rows."""
        return rows.tensor_split(self.size)[self.rank]

    def gather(self, local: Tensor, positions: Tensor, count: int) -> Tensor:
        """Join each worker's ``local`` rows into (count, F), with gradients to this worker's.

        Every worker then computes the same loss and the engine averages their gradients, so the gradient
        into a worker's rows is scaled by their number.
        """
        if self.size == 1:
            return local
        positions = positions.to(local.device)
        whole = local.new_zeros(count, local.shape[1]).index_copy_(0, positions, local.detach())
        distributed.all_reduce(whole)
        return whole.index_add(0, positions, (local - local.detach()) * self.size)


def _receive(sender: int) -> Any:
    box: list[Any] = [None]
    distributed.recv_object_list(box, sender)
    return box[0]


class _SumOverWorkers(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor) -> Tensor:
        total = values.clone(memory_format=torch.contiguous_format)
        distributed.all_reduce(total)
        return total

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return _SumOverWorkers.forward(ctx, gradient)


class SynchronisedNorm(TorchFunctionMode):
    """A context in which batch normalisation takes its statistics over all workers.

    torch's SyncBatchNorm needs CUDA, and swapping modules would miss timm's fused norm-and-activation layers.
    """

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is F.batch_norm and kwargs["training"]:
            return _shared_norm(*args, **kwargs)
        return func(*args, **(kwargs or {}))


def _shared_norm(
    values: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> Tensor:
    axes = [0, *range(2, values.dim())]
    exact = values.float()
    shape = [1, -1] + [1] * (values.dim() - 2)
    local_count = exact.new_full((1,), exact.numel() // exact.shape[1])
    sums = _SumOverWorkers.apply(torch.cat([exact.sum(axes), local_count]))
    count = sums[-1].detach()
    mean = sums[:-1] / count
    centred = exact - mean.view(shape)
    variance = _SumOverWorkers.apply(centred.square().sum(axes)) / count
    if running_mean is not None and running_var is not None:
        running_mean.lerp_(mean.detach(), momentum)
        running_var.lerp_(variance.detach() * count / (count - 1), momentum)
    scale = (variance + eps).rsqrt() * (1 if weight is None else weight)
    return (centred * scale.view(shape) + (0 if bias is None else bias.view(shape))).to(values.dtype)
