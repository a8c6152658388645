"""What takes an optimizer step: plain torch, or DeepSpeed."""

import copy
import gc
import logging
import os
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import torch
from torch import Tensor, distributed, nn

from recem.concept.optimizers import FusedOptimizer, Group
from recem.concept.training.distributed import DistContext
from recem.concept.training.graphs import Graphed
from recem.runtime.devices import join_group

_TESTED_DEEPSPEED = "0.20"


@dataclass(frozen=True)
class Optimization:
    optimizer: str
    lr: float
    weight_decay: float
    momentum: float = 0.0
    clip: float = 0.0
    engine: str = "torch"
    zero: int = 0
    backbone_lr: float = 0.0
    """The learning rate of the module's ``backbone``; 0 is ``lr``. The two decay together."""

    @property
    def is_sharded(self) -> bool:
        """Whether each worker holds only a part of the optimizer's state."""
        return self.engine == "deepspeed" and self.zero > 0

    def groups(self, module: nn.Module) -> list[Group]:
        """Group the trained parameters by the ``factor`` that their rate has on ``lr``."""
        groups: dict[float, list[nn.Parameter]] = {}
        for name, parameter in module.named_parameters():
            if parameter.requires_grad:
                has_own_rate = self.backbone_lr and name.startswith("backbone.")
                factor = self.backbone_lr / self.lr if has_own_rate else 1.0
                groups.setdefault(factor, []).append(parameter)
        return [{"params": group, "factor": factor, "lr": factor * self.lr} for factor, group in groups.items()]


class TorchEngine:
    """Trains a module whose ``forward`` returns named losses, ``total`` among them."""

    def __init__(self, module: nn.Module, options: Optimization, dist: DistContext) -> None:
        self.module = module
        self.options = options
        self.dist = dist
        self.optimizer = self._optimizer(options.groups(module))

    def _optimizer(self, groups: list[Group]) -> Any:
        return FusedOptimizer(self.options.optimizer, groups, self.options.weight_decay, self.options.momentum)

    def step(self, *batch: Any) -> dict[str, Tensor]:
        losses = self.module(*batch)
        losses["total"].backward()
        if self.options.clip:
            nn.utils.clip_grad_norm_(self._stepped_parameters(), self.options.clip)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return losses

    def set_rate(self, lr: float) -> None:
        for group in self.optimizer.param_groups:
            group["lr"] = lr * group["factor"]

    def publish(self) -> None:
        """Bring the module that was handed in up to date."""

    def close(self) -> None:
        pass

    def optimizer_state(self) -> dict[str, Tensor]:
        """Return the optimizer's state as plain tensors. Under ZeRO it is this worker's shard."""
        states = [self.optimizer.state[parameter] for parameter in self._stepped_parameters()]
        return {f"{index}.{key}": tensor.cpu() for index, state in enumerate(states) for key, tensor in state.items()}

    def restore_optimizer(self, stored: dict[str, Tensor]) -> None:
        parameters = self._stepped_parameters()
        for name, tensor in stored.items():
            index, key = name.split(".")
            parameter = parameters[int(index)]
            # Fused optimizers read raw memory, so a state must be laid out as its parameter is.
            restored = torch.empty_like(parameter) if tensor.shape == parameter.shape else tensor.to(parameter.device)
            self.optimizer.state[parameter][key] = restored.copy_(tensor)

    def _stepped_parameters(self) -> list[Tensor]:
        return [parameter for group in self.optimizer.param_groups for parameter in group["params"]]


class GraphEngine(TorchEngine):
    """An engine that replays its step as a CUDA graph. ``Graphed`` says what that asks of the module."""

    def __init__(self, module: nn.Module, options: Optimization, dist: DistContext) -> None:
        super().__init__(module, options, dist)
        self._lr = options.lr
        self._graphed = Graphed(self._detached_step)

    def step(self, *batch: Any) -> dict[str, Tensor]:
        return self._graphed(*batch)

    def set_rate(self, lr: float) -> None:
        super().set_rate(lr)
        if lr != self._lr:  # a graph keeps the rate that it was recorded with
            self._lr = lr
            self._graphed = Graphed(self._detached_step)

    def close(self) -> None:
        del self._graphed

    def _detached_step(self, *batch: Any) -> dict[str, Tensor]:
        return {name: loss.detach() for name, loss in super().step(*batch).items()}


class DeepSpeedEngine(TorchEngine):
    """An engine that trains a copy, because ZeRO takes over a module's parameters. The original stays plain."""

    def __init__(self, module: nn.Module, options: Optimization, dist: DistContext) -> None:
        deepspeed = _import_deepspeed(dist)
        self.original = module
        # ZeRO flattens parameters, and would mix up gradients that are laid out channels last.
        trained = copy.deepcopy(module).train().to(memory_format=torch.contiguous_format)
        super().__init__(trained, options, dist)
        config = {
            "train_micro_batch_size_per_gpu": 1,  # only used for its throughput log
            "gradient_clipping": options.clip,  # its default of 1 would confound a study of loss weights
            "zero_optimization": {"stage": options.zero, "reduce_bucket_size": 2**24, "allgather_bucket_size": 2**24},
            "zero_allow_untested_optimizer": True,
            "steps_per_print": 2**62,
            "timers": {"throughput": {"enabled": False}},  # it would wait for the device twice in each step
        }
        self.engine = deepspeed.initialize(model=trained, optimizer=self.optimizer, config=config)[0]
        if not options.zero and (backbone := getattr(trained, "backbone", None)):
            backbone.to(memory_format=torch.channels_last)  # only now, since its first broadcast cannot take that
        self._gathered = deepspeed.zero.GatheredParameters

    def _optimizer(self, groups: list[Group]) -> Any:
        # DeepSpeed takes only torch's classes.
        options = self.options
        if options.optimizer == "sgd":
            return torch.optim.SGD(groups, options.lr, options.momentum, weight_decay=options.weight_decay, fused=True)
        kind = torch.optim.AdamW if options.optimizer == "adamw" else torch.optim.Adam
        return kind(groups, options.lr, weight_decay=options.weight_decay, fused=True)

    def step(self, *batch: Any) -> dict[str, Tensor]:
        losses = self.engine(*batch)
        self.engine.backward(losses["total"])
        self.engine.step()
        return losses

    def publish(self) -> None:
        with self._gathered(list(self.module.parameters())):
            self.original.load_state_dict(self.module.state_dict())

    def close(self) -> None:
        self.engine.destroy()
        os.environ.pop("LOCAL_RANK", None)  # or a Hugging Face Trainer that runs here later would wait for other ranks
        # The engine and its copy refer to each other, and the next stage or trial needs their memory.
        del self.engine, self.optimizer, self.module
        gc.collect()

    def _stepped_parameters(self) -> list[Tensor]:
        if self.options.zero < 3:
            return super()._stepped_parameters()
        # ZeRO 3 takes its parameters out of the optimizer, and has no public way to list them.
        if (parameters := getattr(self.engine.optimizer, "fp32_partitioned_groups_flat", None)) is None:
            raise RuntimeError(
                f"recem cannot checkpoint train.zero=3 with DeepSpeed {version('deepspeed')}. "
                f"It is tested with DeepSpeed {_TESTED_DEEPSPEED}: install that, or set train.zero=2."
            )
        return parameters


def _import_deepspeed(dist: DistContext) -> Any:
    os.environ["DS_ACCELERATOR"] = dist.device.type
    os.environ["LOCAL_RANK"] = str(dist.device.index or 0)  # DeepSpeed takes it for the GPU's index
    if not distributed.is_initialized():
        join_group(distributed.HashStore(), str(dist.device))
    disabled = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        import deepspeed
    finally:
        logging.disable(disabled)
    logging.getLogger("DeepSpeed").setLevel(logging.ERROR)
    # This operation would compile for over a minute, and DeepSpeed has no public switch for it.
    getattr(deepspeed.ops, "__compatible_ops__", {})["deepspeed_shm_comm"] = False
    # It would clone our process group, with a timeout of its own, and keep the clone after ours has ended.
    deepspeed.utils.groups._WORLD_GROUP = distributed.group.WORLD
    return deepspeed


ENGINES = {"torch": TorchEngine, "graph": GraphEngine, "deepspeed": DeepSpeedEngine}
