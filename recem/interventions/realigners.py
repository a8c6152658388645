"""Networks that update the other concepts after a correction (Singhi et al., 2024, section 3.2)."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from recem import settings

Memory = tuple[Tensor, ...]
"""A recurrent network's state, each part (layers, B, width); empty at the start."""


class _Dropout(nn.Dropout):
    """torch draws a CPU mask one number at a time, which is as slow as the layer. This takes four from each draw."""

    def forward(self, input: Tensor) -> Tensor:
        if not (self.training and self.p) or input.is_cuda:
            return super().forward(input)
        bits = torch.empty(input.numel() // 4 + 1, dtype=torch.int64).random_(-(2**63), None).view(torch.int16)
        kept = bits[: input.numel()].view(input.shape) >= int(self.p * 2**16) - 2**15
        return input * kept.view(torch.uint8).to(input.dtype).div_(1 - self.p)


class Realigner(nn.Module):
    """From (B, S, K) concept values, one state after another, to as many logits."""

    def __init__(self, concepts: int, options: settings.Realigner) -> None:
        super().__init__()
        self.feeds_back = options.input == "previous"
        self.recurrent = options.kind != "mlp"
        width = max(2, round(options.width * concepts))
        self.body: nn.Module
        if self.recurrent:
            cell = nn.LSTM if options.kind == "lstm" else nn.GRU
            self.body = cell(concepts, width, options.layers, batch_first=True)
        else:
            blocks = [
                (nn.Linear(a, b, bias=False), nn.BatchNorm1d(b), nn.ReLU(inplace=True), _Dropout(options.dropout))
                for a, b in pairwise([concepts] + [width] * options.layers)
            ]
            self.body = nn.Sequential(*[module for block in blocks for module in block])
        self.out = nn.Linear(width, concepts)
        for module in self.modules():
            if isinstance(module, nn.Linear):
                nn.init.xavier_uniform_(module.weight)
        nn.init.zeros_(self.out.bias)

    def forward(self, values: Tensor, memory: Memory = ()) -> tuple[Tensor, Memory]:
        if not self.recurrent:
            return self.out(self.body(values.flatten(0, 1))).view(values.shape), ()
        # Centred and widened: recurrent cells have no batch normalisation to do it, and learn slowly without.
        inputs = 4 * values.float() - 2
        # Always in fp32. Under any autocast cuDNN's cells run in fp16, where small gradients round to zero,
        # and torch has bf16 cells for only some CPUs.
        with torch.autocast(values.device.type, enabled=False):
            hidden, state = self.body(inputs, memory[0] if len(memory) == 1 else memory or None)
        return self.out(hidden), state if isinstance(state, tuple) else (state,)
