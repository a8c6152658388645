"""A realigner, a policy and a metric of your own. Run it with `python examples/transformer_realigner.py`."""

from typing import ClassVar

import torch
from torch import nn

import recem


@recem.register_realigner("transformer")
class TransformerRealigner(recem.Realigner):
    """Each concept is a token, and attends to the others."""

    uses: ClassVar = {"realigner.layers"}
    defaults: ClassVar = {"custom.token_size": 8}

    def __init__(self, concepts, settings):
        super().__init__(concepts, settings)
        size = settings.custom["token_size"]
        self.identity = nn.Parameter(torch.randn(concepts, size))
        self.direction = nn.Parameter(torch.randn(concepts, size))
        layer = nn.TransformerEncoderLayer(size, nhead=1, dim_feedforward=2 * size, dropout=0, batch_first=True)
        self.body = nn.TransformerEncoder(layer, settings.realigner.layers, enable_nested_tensor=False)
        self.out = nn.Linear(size, 1)

    def logits(self, values):
        tokens = self.identity + (2 * values.unsqueeze(-1) - 1) * self.direction
        return values.logit(eps=1e-4) + self.out(self.body(tokens)).squeeze(-1)


@recem.register_policy("variance", independent=True)
def variance(state):
    """Ask about the group whose concepts are, in sum, the most in doubt."""
    return (state.values * (1 - state.values) * state.known) @ state.membership.T


@recem.register_metric(recem.Metric("early_accuracy", label="class accuracy after two corrections"))
def early_accuracy(evaluation):
    return evaluation.correct[:, 2].mean()


study = recem.Study(
    "transformer",
    question="Does a transformer make the first corrections count for more than an MLP does?",
    space={
        "realigner.kind": recem.Choice("mlp", "transformer"),
        "realigner.layers": recem.Choice(1, 2),
        "custom.token_size": recem.Choice(8, 16),
        "intervention.policy": recem.Choice("ucp", "variance"),
    },
    fixed={"model.kind": "cem", "metrics.representation": "never"},
    objective="val.early_accuracy",
    explore=16,
    optimize=0,
)

if __name__ == "__main__":
    recem.run(study)
