"""RECEM's terms against values worked by hand."""

import math

import pytest
import torch
from helpers import table, train

from recem.concept.data.concepts import Concepts
from recem.concept.models.base import Batch, Encoding, Shape, concept_loss, imbalance_weights
from recem.concept.models.coop import orthogonal_loss
from recem.concept.models.mechanisms import Mechanisms, align, hsic
from recem.concept.settings import Beta, parse
from recem.concept.training.schedules import beta_at

# Two samples, one feature pair, one concept with one entry, two classes. The concept's probabilities are 1/2 and 3/4.
FEATURES = torch.tensor([[1.0, 2.0], [3.0, -1.0]])
ENCODING = Encoding(
    torch.tensor([[0.0], [math.log(3)]]), torch.tensor([[[2.0]], [[4.0]]]), torch.tensor([[[-2.0]], [[0.0]]])
)
HSIC_OF_TWO = (1 - math.exp(-1)) ** 2  # both kernels are [[1, 1/e], [1/e, 1]]


def batch(*concepts):
    truth = torch.tensor(concepts)[:, None]
    return Batch(truth.nan_to_num(), (~truth.isnan()).float(), torch.tensor([0, 1]))


def head(embeddings):
    return torch.cat([embeddings, 0 * embeddings], dim=1)


def softplus(x):
    return math.log(1 + math.exp(x))


def mechanisms(**values):
    """z = h₁, the adversary's logits are (z, 0), and the decoder gives (C̃, z)."""
    settings = parse({name.replace("_", ".", 1): value for name, value in values.items()})
    built = Mechanisms(Shape(2, Concepts(["c"]), 2), 1, settings)
    weights = {"disentangler": [[1.0, 0.0]], "adversary": [[1.0], [0.0]], "decoder": [[1.0, 0.0], [0.0, 1.0]]}
    for name, layer in built.named_children():
        layer.weight.data, layer.bias.data = torch.tensor(weights[name]), torch.zeros_like(layer.bias)
    return built


def test_mixup_moves_active_concepts_towards_their_mean():
    # The mean of 2 and 4 is 3; a quarter of the way there gives 2.25 and 3.75.
    assert align(ENCODING, batch(1.0, 1.0).concepts, 0.25).flatten().tolist() == [2.25, 3.75]
    loss = mechanisms()(FEATURES, ENCODING, batch(1.0, 1.0), 0.25, head)["mixup"]
    assert loss.item() == pytest.approx((softplus(-2.25) + softplus(3.75)) / 2)


def test_mixup_leaves_inactive_concepts_their_predicted_mixture():
    assert align(ENCODING, batch(1.0, 0.0).concepts, 0.9).flatten().tolist() == pytest.approx([2, 3])
    assert align(ENCODING, batch(0.0, 0.0).concepts, 0.9).flatten().tolist() == pytest.approx([0, 3])


@pytest.mark.parametrize("form", ["bounded", "reversed"])
def test_disentanglement_is_cross_entropy_plus_beta_times_hsic(form):
    loss = mechanisms(model_adversary_loss=form)(FEATURES, ENCODING, batch(1.0, 0.0), 0.5, head)["disentangle"]
    assert loss.item() == pytest.approx((softplus(-1) + softplus(3)) / 2 + 0.5 * HSIC_OF_TWO)


@pytest.mark.parametrize(("reduction", "expected"), [("mean", 9 / 4), ("sum", 9 / 2)])
def test_reconstruction_uses_the_true_embeddings(reduction, expected):
    # C̃ = (2, 0) and z = (1, 3), so the errors are |2-1|, |1-2|, |0-3| and |3+1|.
    loss = mechanisms(model_reconstruction=reduction)(FEATURES, ENCODING, batch(1.0, 0.0), 0.5, head)["reconstruct"]
    assert loss.item() == pytest.approx(expected)


def test_hsic_of_three_points():
    # Squared distances 1, 9 and 4, with median 4.
    points, centring = torch.tensor([[0.0], [1.0], [3.0]]), torch.eye(3) - 1 / 3
    kernel = torch.exp(-torch.tensor([[0, 1, 9], [1, 0, 4], [9, 4, 0]]) / 4)
    assert hsic(points, 7 * points).item() == pytest.approx(
        (kernel @ centring @ kernel @ centring).trace().item() / 4, rel=1e-5
    )
    assert hsic(points, torch.ones(3, 2)).item() == pytest.approx(0, abs=1e-6)


def test_hsic_has_the_gradient_of_its_plain_formula():
    first, second = torch.randn(2, 6, 3, generator=torch.Generator().manual_seed(0))
    first.requires_grad_()

    def kernel(rows):
        squares = (rows[:, None] - rows).square().sum(-1)
        return torch.exp(-squares / torch.pdist(rows).square().median().detach()) @ (torch.eye(6) - 1 / 6)

    plain = (kernel(first) @ kernel(second)).trace() / 25
    assert torch.allclose(*(torch.autograd.grad(loss, first)[0] for loss in (hsic(first, second), plain)), atol=1e-6)


@pytest.mark.parametrize("factor", [1.0, 0.3])
def test_the_adversary_descends_and_the_encoder_ascends(factor):
    built = mechanisms(model_reversal=factor, model_adversary_loss="reversed")
    built(FEATURES, ENCODING, batch(1.0, 0.0), 0.0, head)["disentangle"].backward()
    slopes = torch.tensor([-1 / (1 + math.e), 1 / (1 + math.exp(-3))]) / 2  # of the loss, by each sample's z
    assert built.adversary.weight.grad[0, 0].item() == pytest.approx(slopes @ FEATURES[:, 0])
    assert torch.allclose(built.disentangler.weight.grad[0], -factor * slopes @ FEATURES)


@pytest.mark.parametrize("factor", [1.0, 0.3])
def test_the_bounded_encoder_seeks_a_uniform_guess(factor):
    built = mechanisms(model_reversal=factor, model_adversary_loss="bounded")
    built(FEATURES, ENCODING, batch(1.0, 0.0), 0.0, head)["disentangle"].backward()
    first_class = torch.tensor([1 / (1 + math.exp(-1)), 1 / (1 + math.exp(-3))])  # the guesses from z = 1 and 3
    towards_labels = (first_class - torch.tensor([1, 0])) / 2
    towards_uniform = (first_class - 0.5) / 2
    assert built.adversary.weight.grad[0, 0].item() == pytest.approx(towards_labels @ FEATURES[:, 0])
    assert torch.allclose(built.disentangler.weight.grad[0], factor * towards_uniform @ FEATURES)


def test_a_shared_adversary_is_the_label_predictor():
    built = mechanisms(model_adversary="shared")
    loss = built(FEATURES, ENCODING, batch(1.0, 0.0), 0.0, lambda z: 2 * head(z))["disentangle"]
    assert not hasattr(built, "adversary")
    assert loss.item() == pytest.approx((softplus(-2) + softplus(6)) / 2)


def test_concept_loss_weights_and_leaves_out_the_unlabelled():
    assert concept_loss(ENCODING.logits, batch(1.0, 0.0), 3.0).item() == pytest.approx(3 * math.log(2 * 4) / 2)
    assert concept_loss(ENCODING.logits, batch(math.nan, 0.0)).item() == pytest.approx(math.log(4))
    truth = torch.tensor([[1.0, 0, 1], [0, 0, 1], [0, 0, 1], [0, 0, 1]])
    assert imbalance_weights(Batch(truth, torch.ones(4, 3), torch.zeros(4))).tolist() == [3, 1, 1]


def test_orthogonal_loss():
    # Within the class the cosine is 0; between classes it is 1 and 0.
    features = torch.tensor([[1.0, 0], [0, 2], [3, 0]])
    assert orthogonal_loss(features, torch.tensor([0, 0, 1])).item() == pytest.approx(1.25, abs=1e-5)


@pytest.mark.parametrize(("schedule", "quarter"), [("linear", 0.25), ("cosine", 0.146447), ("sigmoid", 0.070104)])
def test_beta_rises_from_zero_to_its_end_value(schedule, quarter):
    values = [beta_at(Beta(max=0.5, schedule=schedule, warmup=0.4), at) for at in (0, 0.1, 0.2, 0.4, 1)]
    assert values == pytest.approx([0, quarter / 2, 0.25, 0.5, 0.5], abs=1e-6)
    assert beta_at(Beta(schedule="constant"), 0) == 0.2


def test_the_total_is_equation_18():
    epoch = table(
        train({"loss.concept": 2, "loss.mixup": 0.3, "loss.disentangle": 0.4, "loss.reconstruct": 0.7}), "epochs"
    ).iloc[0]
    terms = epoch.loss_task + 2 * epoch.loss_concept + 0.3 * epoch.loss_mixup
    assert epoch.loss_total == pytest.approx(terms + 0.4 * epoch.loss_disentangle + 0.7 * epoch.loss_reconstruct)


def test_recem_without_its_losses_trains_as_cem():
    recem = train({"loss.mixup": 0, "loss.disentangle": 0, "loss.reconstruct": 0})
    cem = train({"model.kind": "cem"})
    assert table(recem, "epochs").drop(columns="seconds").equals(table(cem, "epochs").drop(columns="seconds"))
    assert recem.metrics == pytest.approx(cem.metrics, abs=0, nan_ok=True)
