"""Networks that update the other concepts after a correction (Singhi et al., 2024, section 3.2)."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.fusion import fuse_linear_bn_weights

from recem.concept.registry import Registry
from recem.concept.settings import Settings, check_own_settings
from recem.config.space import Value
from recem.errors import InputError

Memory = tuple[Tensor, ...]
"""A recurrent network's state, each part (layers, B, width); empty at the start."""
ARCHITECTURE = {"realigner.layers", "realigner.width", "realigner.dropout"}


class Realigner(nn.Module):
    """Reads the concepts with the corrections written in, and predicts them all anew.

    A subclass gives ``logits``. One that remembers earlier corrections sets ``recurrent``, and gives ``forward``.

    Args:
        concepts: Their number, K.
        settings: Every setting, as in ``settings.realigner.layers`` or ``settings.custom["heads"]``.

    Example:
        >>> class Linear(Realigner):
        ...     def __init__(self, concepts, settings):
        ...         super().__init__(concepts, settings)
        ...         self.layer = nn.Linear(concepts, concepts)
        ...
        ...     def logits(self, values):
        ...         return self.layer(values)
    """

    recurrent: ClassVar[bool] = False
    """Whether it carries a memory from state to state. It is then trained on whole trajectories."""
    windowed: ClassVar[bool] = False
    """Whether it is trained on ``realigner.window`` states instead. An empty memory must then mean one of zeros."""
    uses: ClassVar[set[str]] = ARCHITECTURE
    """Those of ``realigner.layers``, ``.width`` and ``.dropout`` that it reads. The others cannot be searched."""
    defaults: ClassVar[dict[str, Value]] = {}
    """Its own settings, named ``custom.*``."""
    _input_share: Tensor

    def __init__(self, concepts: int, settings: Settings) -> None:
        super().__init__()
        self.feeds_back = settings.realigner.input == "previous"
        self.register_buffer("_input_share", torch.zeros(()), persistent=settings.realigner.blend)

    def logits(self, values: Tensor) -> Tensor:
        """Turn (N, K) concept values between 0 and 1 into (N, K) logits."""
        raise NotImplementedError(f"{type(self).__name__} must define logits(values)")

    def forward(self, values: Tensor, memory: Memory = ()) -> tuple[Tensor, Memory]:
        """Turn (B, S, K) values, one state after another, into as many logits and the memory after the last."""
        return self.logits(values.flatten(0, 1)).reshape(values.shape), ()


Kind = TypeVar("Kind", bound=type[Realigner])

REALIGNERS: Registry[type[Realigner]] = Registry("realigner.kind", reserved=["none"])


def register_realigner(kind: str) -> Callable[[Kind], Kind]:
    """Make ``realigner.kind=kind`` build the decorated ``Realigner`` subclass.

    Args:
        kind: Its name in settings.

    Example:
        >>> @register_realigner("scale")
        ... class Scale(Realigner):
        ...     def __init__(self, concepts, settings):
        ...         super().__init__(concepts, settings)
        ...         self.gain = nn.Parameter(torch.ones(concepts))
        ...
        ...     def logits(self, values):
        ...         return self.gain * (values - 0.5)
    """
    REALIGNERS.check_name(kind)

    def register(realigner: Kind) -> Kind:
        if not (isinstance(realigner, type) and issubclass(realigner, Realigner)):
            raise InputError(f"The realigner {kind!r} must be a subclass of recem.Realigner.")
        if not set(realigner.uses) <= ARCHITECTURE:
            raise InputError(f"The realigner {kind!r} can list only {', '.join(sorted(ARCHITECTURE))} in uses.")
        check_own_settings(f"The realigner {kind!r}", realigner.defaults)
        REALIGNERS.add(kind, realigner)
        return realigner

    return register


def build_realigner(concepts: int, settings: Settings) -> Realigner:
    return REALIGNERS.require(settings.realigner.kind)(concepts, settings)


class _Dropout(nn.Dropout):
    """Dropout that takes four mask entries from each draw.

    torch draws a CPU mask one number at a time, which is as slow as the layer.
    """

    def forward(self, input: Tensor) -> Tensor:
        if not (self.training and self.p) or input.is_cuda:
            return super().forward(input)
        bits = torch.empty(input.numel() // 4 + 1, dtype=torch.int64).random_(-(2**63), None).view(torch.int16)
        kept = bits[: input.numel()].view(input.shape) >= int(self.p * 2**16) - 2**15
        return input * kept.view(torch.uint8).to(input.dtype).div_(1 - self.p)


class MlpRealigner(Realigner):
    def __init__(self, concepts: int, settings: Settings) -> None:
        super().__init__(concepts, settings)
        options = settings.realigner
        width = _width(concepts, settings)
        layers: list[nn.Module] = []
        for inputs, outputs in pairwise([concepts] + [width] * options.layers):
            layers += [nn.Linear(inputs, outputs, bias=False), nn.BatchNorm1d(outputs)]
            layers += [nn.ReLU(inplace=True), _Dropout(options.dropout)]
        self.body = nn.Sequential(*layers)
        self.out = nn.Linear(width, concepts)
        _initialise(self, self.out)

    def logits(self, values: Tensor) -> Tensor:
        return self.out(self.body(values))


class LstmRealigner(Realigner):
    recurrent = True
    uses: ClassVar[set[str]] = {"realigner.layers", "realigner.width"}
    windowed = True
    cell: ClassVar[type[nn.LSTM | nn.GRU]] = nn.LSTM

    def __init__(self, concepts: int, settings: Settings) -> None:
        super().__init__(concepts, settings)
        width = _width(concepts, settings)
        self.body = self.cell(concepts, width, settings.realigner.layers, batch_first=True)
        self.out = nn.Linear(width, concepts)
        _initialise(self, self.out)

    def forward(self, values: Tensor, memory: Memory = ()) -> tuple[Tensor, Memory]:
        # Centred and widened: recurrent cells have no batch normalisation to do it, and learn slowly without.
        inputs = 4 * values.float() - 2
        initial = memory[0] if len(memory) == 1 else memory  # a GRU takes one tensor, and an LSTM a pair
        # Always in fp32. Under any autocast cuDNN's cells run in fp16, where small gradients round to zero,
        # and torch has bf16 cells for only some CPUs.
        with torch.autocast(values.device.type, enabled=False):
            hidden, state = self.body(inputs, initial if memory else None)
        return self.out(hidden), state if isinstance(state, tuple) else (state,)


class GruRealigner(LstmRealigner):
    cell = nn.GRU


REALIGNERS.built_in = {"mlp": MlpRealigner, "lstm": LstmRealigner, "gru": GruRealigner}


def fixed_forward(realigner: Realigner) -> Callable[[Tensor, Memory], tuple[Tensor, Memory]]:
    """Return a ``forward`` that holds while the weights do not change. The MLP's normalisation is folded into them."""
    if type(realigner) is not MlpRealigner or realigner.training:
        return realigner
    neighbours = pairwise(realigner.body)
    normalised: list[tuple[Any, Any]] = [pair for pair in neighbours if isinstance(pair[1], nn.BatchNorm1d)]
    layers = [
        fuse_linear_bn_weights(
            linear.weight, None, norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
        )
        for linear, norm in normalised
    ]

    def forward(values: Tensor, memory: Memory) -> tuple[Tensor, Memory]:
        hidden = values.flatten(0, 1)
        for weight, bias in layers:
            hidden = F.linear(hidden, weight, bias).relu_()
        return realigner.out(hidden).view(values.shape), ()

    return forward


def blend(realigner: Realigner, input_share: float) -> None:
    """Set the share of its input that a realigner keeps. At 1 it changes nothing."""
    realigner._input_share.fill_(input_share)


def realigned(realigner: Realigner, logits: Tensor, inputs: Tensor, corrected: Tensor) -> Tensor:
    """Return the concept values for a realigner's logits. A corrected concept keeps its input."""
    return torch.lerp(logits.float().sigmoid(), inputs, corrected.maximum(realigner._input_share))


def _width(concepts: int, settings: Settings) -> int:
    return max(2, round(settings.realigner.width * concepts))


def _initialise(network: nn.Module, out: nn.Linear) -> None:
    for module in network.modules():
        if isinstance(module, nn.Linear):
            nn.init.xavier_uniform_(module.weight)
    nn.init.zeros_(out.bias)
