import math

import growth
import pytest
import torch
from helpers import table, train

import recem
from recem.concept.data.concepts import Concepts
from recem.concept.interventions.policies import POLICIES, Case, PolicyState
from recem.concept.interventions.realigners import MlpRealigner, _Dropout, build_realigner, fixed_forward
from recem.concept.interventions.rollout import rollout
from recem.concept.models.base import Batch, Shape
from recem.concept.training.configuration import resolve
from recem.concept.training.network import build_model
from recem.concept.training.realigner_stage import RealignmentLoss, _sample_windows

CONCEPTS = Concepts(["a::1", "a::2", "a::3", "b", "c::1", "c::2"])


def make_case(samples=16, kind="intcem", unlabelled=0.2):
    torch.manual_seed(0)
    model = build_model(Shape(5, CONCEPTS, 4), resolve({"model.kind": kind})).eval().requires_grad_(False)
    encoding, known = model.encode(3 * torch.randn(samples, 5)), (torch.rand(samples, 6) >= unlabelled).float()
    answers = Batch(torch.randint(2, (samples, 6)) * known, known, torch.randint(4, (samples,)))
    return Case(encoding.probabilities, answers, torch.tensor(CONCEPTS.membership("group")), model, lambda: encoding)


def make_realigner(kind, form="original"):
    return build_realigner(6, resolve({"realigner.kind": kind, "realigner.input": form})).eval()


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("kind", [None, "mlp", "lstm", "gru"])
@pytest.mark.parametrize("form", ["original", "previous"])
def test_a_correction_is_never_overwritten_or_asked_twice(policy, kind, form):
    case = make_case()
    _, values, corrected, order = rollout(case, POLICIES[policy], kind and make_realigner(kind, form))
    assert (order.sort().values == torch.arange(3)).all()
    assert (corrected.diff(dim=1) >= 0).all()
    assert torch.equal(corrected[:, -1], case.answers.known)
    assert torch.equal(values * corrected, case.answers.concepts[:, None] * corrected)


@pytest.mark.parametrize("kind", ["mlp", "lstm", "gru"])
@pytest.mark.parametrize("form", ["original", "previous"])
def test_the_realigner_gets_the_input_that_was_asked_for(kind, form):
    case, realigner = make_case(), make_realigner(kind, form)
    inputs, values, corrected, _ = rollout(case, POLICIES["ucp"], realigner)
    source = values[:, 1] if form == "previous" else case.probabilities
    assert torch.equal(inputs[:, 2], torch.where(corrected[:, 2] > 0, case.answers.concepts, source))
    # Training passes all states in one call, which must be what the rollout computed step by step.
    assert torch.allclose(realigner(inputs)[0].sigmoid() * (1 - corrected), values * (1 - corrected), atol=1e-6)


def test_ucp_scores_a_group_by_its_mean_reciprocal():
    case, values = make_case(1, unlabelled=0), torch.tensor([[0.51, 0.0, 1.0, 0.6, 0.75, 0.25]])
    scores = POLICIES["ucp"](PolicyState(case, values, 0 * values, values))
    assert scores[0].tolist() == pytest.approx([(100 + 2 + 2) / 3, 10, 4], rel=1e-4)


def test_random_favours_no_size_of_group():
    first = rollout(make_case(6000, unlabelled=0), POLICIES["random"]).order[:, 0]
    assert (first.bincount() / 6000).tolist() == pytest.approx([1 / 3] * 3, abs=0.025)


def test_a_static_policy_ignores_the_realigner():
    case, realigner = make_case(64), make_realigner("mlp")
    plain = rollout(case, POLICIES["ucp"]).order
    assert torch.equal(rollout(case, POLICIES["ucp"], realigner, updated=False).order, plain)
    assert not torch.equal(rollout(case, POLICIES["ucp"], realigner).order, plain)


@pytest.mark.parametrize("kind", [None, "lstm"])
def test_no_policy_beats_the_oracles_first_correction(kind):
    case, realigner = make_case(64, unlabelled=0), kind and make_realigner(kind)

    def after_one(policy):
        _, values, corrected, _ = rollout(case, POLICIES[policy], realigner)
        return case.predict(values, corrected)[:, 1].log_softmax(-1).gather(1, case.answers.labels[:, None])

    assert all((after_one("oracle") >= after_one(policy) - 1e-6).all() for policy in POLICIES)


def test_expected_change_by_hand():
    case, values = make_case(1, "cbm_fuzzy", 0), torch.full((1, 6), 0.5)
    # Two live classes, whose logits differ by 2 (b - 1/2): the prediction goes from 1/2 to σ(±1).
    case.model.head.weight.zero_()[0, 3] = 2
    case.model.head.bias.copy_(torch.tensor([-1.0, 0, -99, -99]))
    sure = 1 / (1 + math.exp(-1))
    divergence = sure * math.log(2 * sure) + (1 - sure) * math.log(2 * (1 - sure))
    scores = POLICIES["expected_change"](PolicyState(case, values, 0 * values, values))
    assert scores[0].tolist() == pytest.approx([0, divergence, 0], abs=1e-6)


def test_dropout_drops_its_share_and_keeps_the_mean():
    dropped = _Dropout(0.2)(torch.ones(999, 101))
    assert (dropped == 0).float().mean().item() == pytest.approx(0.2, abs=0.01)
    assert dropped.max().item() == 1.25


def test_correcting_by_concept_takes_a_step_for_each():
    assert table(train({"intervention.unit": "concept"}), "curves")["step"].max() == 32


def test_the_random_order_is_the_same_with_and_without_a_realigner():
    plain, realigned = (train({"intervention.policy": "random", "realigner.kind": k}) for k in ("none", "gru"))
    assert plain.metrics["val.intervention_loss"] == realigned.metrics["val.plain_intervention_loss"]


def test_an_expert_who_errs_harms_the_curve_but_not_the_model():
    sure, erring = (train({"intervention.error": error, "train.epochs": 4}).metrics for error in (0, 0.5))
    assert erring["val.intervention_accuracy"] < sure["val.intervention_accuracy"]
    assert erring["val.corrected_accuracy"] == sure["val.corrected_accuracy"]


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("kind", [None, "mlp", "lstm"])
def test_fewer_steps_than_groups_still_correct_every_group_once(policy, kind):
    case = make_case()
    _, values, corrected, order = rollout(case, POLICIES[policy], kind and make_realigner(kind), most_steps=2)
    assert (order.sort().values == torch.arange(3)).all()
    assert torch.equal(corrected[:, 1], case.membership[order[:, 0]] * case.answers.known)
    assert torch.equal(corrected[:, 2], case.answers.known)
    assert torch.equal(values * corrected, case.answers.concepts[:, None] * corrected)


def test_a_step_of_several_corrections_takes_the_least_certain():
    case = make_case(1, unlabelled=0)
    case.membership = torch.eye(6)
    case.probabilities = torch.tensor([[0.9, 0.45, 0.0, 0.7, 0.51, 0.2]])
    _, _, corrected, order = rollout(case, POLICIES["ucp"], most_steps=4)
    assert order.tolist() == [[4, 1, 3, 5, 0, 2]]
    assert corrected[0].sum(1).tolist() == [0, 1, 3, 4, 6]


@pytest.mark.parametrize(("concepts", "most", "states"), [(28, 32, 29), (33, 32, 33), (200, 32, 33), (40, 0, 41)])
def test_the_realigners_passes_in_an_epoch_stop_growing_with_the_groups(concepts, most, states):
    passed = []

    @recem.register_realigner("counting")
    class Counting(MlpRealigner):
        def logits(self, values):
            passed.append(len(values))
            return super().logits(values)

    dataset = growth.made_up(concepts, concepts, classes=5, train=40, val=10)
    growth.trained(dataset, growth.BRIEF | {"realigner.kind": "counting", "realigner.steps": most})
    choosing_the_blend = 5 * 10 * states
    assert sum(passed) == (40 + 10) * states + 40 * 6 + choosing_the_blend


@pytest.mark.parametrize("kind", ["mlp", "gru"])
def test_a_realigner_that_trained_on_several_corrections_a_step_helps_with_single_ones(kind):
    dataset = growth.made_up(70, 70, classes=20, train=512, val=128)
    values = {"realigner.kind": kind, "realigner.layers": 1, "realigner.epochs": 6, "realigner.batch_size": 32}
    outcome = train(values | {"model.kind": "cbm_fuzzy", "train.epochs": 20}, dataset)
    assert table(outcome, "curves")["step"].max() == 70
    assert outcome.metrics["val.intervention_loss"] < 0.5 * outcome.metrics["val.plain_intervention_loss"]


@pytest.mark.parametrize("kind", ["lstm", "gru"])
@pytest.mark.parametrize(("length", "starts"), [(1, {0, 1, 2, 3}), (2, {0, 2}), (3, {0, 1})])
def test_a_window_goes_on_from_the_memory_of_its_trajectory(kind, length, starts):
    case, realigner, memories = make_case(64, unlabelled=0), make_realigner(kind), []
    inputs, _, corrected, _ = rollout(case, POLICIES["ucp"], realigner, memories=memories)
    given, done, memory = _sample_windows(length, inputs, corrected, memories)
    first = (done[:, 0] @ case.membership.T).count_nonzero(1)
    assert set(first.tolist()) == starts
    whole = realigner(inputs)[0][torch.arange(64)[:, None], first[:, None] + torch.arange(length)]
    torch.testing.assert_close(realigner(given, tuple(part.contiguous() for part in memory))[0], whole)


@pytest.mark.parametrize(("window", "shapes"), [(3, [(40, 3)] * 3), (0, [(40, 29)]), (29, [(40, 29)])])
def test_a_recurrent_realigner_trains_on_three_windows_of_each_trajectory(window, shapes, monkeypatch):
    trained = []
    forward = RealignmentLoss.forward
    monkeypatch.setattr(
        RealignmentLoss, "forward", lambda *given: trained.append(given[1].shape[:2]) or forward(*given)
    )
    values = {"realigner.kind": "gru", "realigner.window": window, "realigner.batch_size": 64}
    growth.trained(growth.made_up(28, 28, classes=5, train=40, val=10), growth.BRIEF | values)
    assert trained == shapes


def test_the_mlp_with_its_normalisation_folded_in_gives_the_same_logits():
    realigner = build_realigner(6, resolve({}))
    for _ in range(3):
        realigner(torch.rand(20, 2, 6))  # moves its statistics
    for parameter in realigner.parameters():
        torch.nn.init.normal_(parameter)
    values = torch.rand(5, 2, 6)
    torch.testing.assert_close(
        fixed_forward(realigner.eval())(values, ())[0], realigner(values)[0], atol=1e-4, rtol=1e-5
    )
