"""torch's fused SGD, Adam and AdamW, by their functional forms.

Its optimizer classes load the compiler when they are first made, which takes a fifth of a worker's start.
"""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.sgd import sgd

Group = dict[str, Any]
"""A group of ``params``, with their ``lr``."""


class FusedOptimizer:
    """An optimizer that steps as torch's do with their other defaults, and keeps its state under the same names."""

    def __init__(self, kind: str, groups: list[Group], weight_decay: float, momentum: float) -> None:
        self.param_groups = groups
        self.state: dict[Tensor, dict[str, Tensor]] = defaultdict(dict)
        self._kind = kind
        self._momentum = momentum
        self._shared: dict[str, Any] = {"weight_decay": weight_decay, "fused": True, "maximize": False}

    @torch.no_grad()
    def step(self) -> None:
        for group in self.param_groups:
            if trained := [parameter for parameter in group["params"] if parameter.grad is not None]:
                update = self._sgd if self._kind == "sgd" else self._adam
                update(trained, [parameter.grad for parameter in trained], group["lr"])

    def zero_grad(self) -> None:
        for group in self.param_groups:
            for parameter in group["params"]:
                parameter.grad = None

    def _sgd(self, parameters: list[Tensor], gradients: list[Tensor], lr: float) -> None:
        buffers = self._state_tensors("momentum_buffer", parameters) if self._momentum else []
        options = {"lr": lr, "momentum": self._momentum, "dampening": 0, "nesterov": False}
        sgd(parameters, gradients, buffers, **options, **self._shared)  # type: ignore[arg-type]

    def _adam(self, parameters: list[Tensor], gradients: list[Tensor], lr: float) -> None:
        moments = [self._state_tensors(name, parameters) for name in ("exp_avg", "exp_avg_sq")]
        options: dict[str, Any] = {"lr": lr, "beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "amsgrad": False}
        options["decoupled_weight_decay"] = self._kind == "adamw"
        steps = self._state_tensors("step", parameters)
        adam(parameters, gradients, moments[0], moments[1], [], steps, **options, **self._shared)

    def _state_tensors(self, name: str, parameters: list[Tensor]) -> list[Tensor]:
        """Return each parameter's state of this name, which begins at zero."""
        for parameter in parameters:
            if name not in self.state[parameter]:
                self.state[parameter][name] = parameter.new_zeros(()) if name == "step" else torch.zeros_like(parameter)
        return [self.state[parameter][name] for parameter in parameters]
