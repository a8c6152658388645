"""Networks that update the other concepts after a correction (Singhi et al., 2024, section 3.2)."""

from itertools import pairwise

from torch import Tensor, nn

from recem import settings

Memory = tuple[Tensor, ...]
"""A recurrent network's state, each part (layers, B, width); empty at the start."""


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
                (nn.Linear(a, b, bias=False), nn.BatchNorm1d(b), nn.ReLU(inplace=True), nn.Dropout(options.dropout))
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
        hidden, state = self.body(4 * values - 2, memory[0] if len(memory) == 1 else memory or None)
        return self.out(hidden), state if isinstance(state, tuple) else (state,)
