"""A user's models, realigners, policies and metrics, and the declarations of concept studies."""

from typing import ClassVar

import pandas as pd
import pytest
import torch
from functions import FEW, run_here
from helpers import BRIEF, make_trial, train
from stores import fill, scored, settings_of

import recem
from recem import Choice, InputError, Log, Metric, Study
from recem.concept.interventions.policies import POLICIES
from recem.concept.interventions.realigners import REALIGNERS
from recem.store.store import Store

SMALL = BRIEF | {"data.samples": 96, "model.kind": "cem"}
FLAT = scored(lambda settings, split: 0)


@pytest.fixture
def parts():
    @recem.register_realigner("gain")
    class Gain(recem.Realigner):
        uses: ClassVar = set()
        defaults: ClassVar = {"custom.start": 1.0}

        def __init__(self, concepts, settings):
            super().__init__(concepts, settings)
            self.gain = torch.nn.Parameter(torch.full((concepts,), settings.custom["start"]))

        def logits(self, values):
            return self.gain * (values - 0.5)

    @recem.register_policy("in order", defaults={"custom.backwards": False})
    def in_order(state):
        rank = torch.arange(len(state.membership)).expand(len(state.values), -1)
        return rank if state.settings.custom["backwards"] else -rank

    @recem.register_metric(Metric("first_loss", stage="policy"))
    def first_loss(evaluation):
        return evaluation.plain_concept_loss[:, 1].mean()


def test_own_parts_are_searched_optimized_and_exported(parts, tmp_path, cli):
    space = {
        "realigner.kind": Choice("mlp", "gain"),
        "custom.start": Log(1, 9),
        "custom.backwards": Choice(True, False),
    }
    fixed = SMALL | {"intervention.policy": "in order"}
    study = Study(
        "own",
        space=space,
        fixed=fixed,
        objective="val.first_loss",
        compare={"g": {"realigner.kind": "gain"}},
        explore=4,
    )
    trials = run_here(study, tmp_path, seeds=1, optimize=1, confirm=1, confirm_seeds=1)
    assert set(trials["status"]) == {"complete"}
    is_own = trials["realigner.kind"] == "gain"
    assert (trials["custom.start"].notna() == is_own).all()
    assert (trials["realigner.width"].isna() == is_own).all()
    assert Store.open(tmp_path).study.affects == {"base": [], "policy": ["custom.backwards"], "realigner": list(space)}
    curves = pd.read_parquet(tmp_path / "curves").query("split == 'val' and step == 1 and not realigned")
    assert trials["val.first_loss"].tolist() == pytest.approx(curves.sort_values("trial_id")["loss"].tolist())
    assert trials.query("seed == 0").groupby("custom.backwards")["val.first_loss"].mean().nunique() == 2

    assert recem.open_study(tmp_path).recommendation.keys() >= space.keys()
    assert cli("export", tmp_path, "--to", tmp_path / "model", "--configuration", "g")[0] == 0
    model = recem.load(tmp_path / "model")
    image = torch.zeros(16, 16, 3, dtype=torch.uint8).numpy()
    (found,) = model.predict(image, {model.concepts[0]: 1})
    assert found.ask_next == model.groups[1]
    assert 0.37 < found.concepts[model.concepts[-1]] < 0.63  # a gain near 1 cannot leave that range
    for registry in (POLICIES, REALIGNERS):
        registry.own = {}
        with pytest.raises(InputError, match="--import"):
            recem.load(tmp_path / "model")


def test_a_report_needs_none_of_the_users_declarations(parts, tmp_path, cli):
    def outcome(spec):
        found = FLAT(spec)
        found.metrics["val.first_loss"] = settings_of(spec).train.lr + found.metrics["val.task_accuracy"]
        return found

    fill(tmp_path, outcome, Study("low", compare={"a": {"train.lr": 0.5}, "b": {}}, objective="val.first_loss"))
    for registry in recem.concept.registry._REGISTRIES:
        registry.own = {}
    assert recem.open_study(tmp_path).summary["recommendation"]["label"] == "b"


@pytest.mark.parametrize(
    ("register", "words"),
    [
        (lambda: recem.register_realigner("none"), "taken"),
        (lambda: recem.register_policy("ucp"), "taken"),
        (lambda: recem.register_metric("cas"), "taken"),
        (lambda: recem.register_metric("spread"), "lower or a higher"),
        (lambda: recem.register_metric("val.my_loss"), "no split in front"),
        (lambda: recem.register_realigner("x")(torch.nn.Linear), "subclass of recem.Realigner"),
        (lambda: recem.register_policy(len), "Give the policy a name"),
        (lambda: recem.register_policy("x", defaults={"heat": 1}), "custom.NAME"),
    ],
)
def test_a_wrong_registration_is_refused(register, words):
    with pytest.raises(InputError, match=words):
        register()


def test_a_part_that_returns_the_wrong_shape_is_named():
    recem.register_policy("by concept")(lambda state: state.values)
    assert "(samples, groups), here (192, 8)" in make_trial({"intervention.policy": "by concept"}).run().error
    recem.register_metric("my_loss")(lambda evaluation: evaluation.concept_loss)
    assert "'my_loss' must return one number" in make_trial().run().error


def test_a_model_needs_no_embeddings_and_its_losses_are_all_stored(tmp_path):
    @recem.register_model("plain")
    class Plain(recem.ConceptModel):
        defaults: ClassVar = {"custom.hidden": 4}

        def __init__(self, shape, settings):
            super().__init__(shape, settings)
            self.encoder = torch.nn.Linear(shape.features, len(shape.concepts))
            self.head = torch.nn.Linear(len(shape.concepts), shape.classes)

        def encode(self, features):
            return recem.Encoding(self.encoder(features))

        def losses(self, features, batch, progress):
            return super().losses(features, batch, progress) | {"idle": torch.tensor(0.25)}

    values = {"train.lr": 0.005, "realigner.kind": "none"}
    own, built_in = (train(values | {"model.kind": kind}).metrics for kind in ("plain", "cbm_fuzzy"))
    assert own == pytest.approx(built_in, nan_ok=True)
    run_here(Study("one", fixed=SMALL | values, compare={"plain": {"model.kind": "plain"}}, seeds=1), tmp_path)
    epochs = pd.read_parquet(tmp_path / "epochs")
    assert epochs["loss_idle"].tolist() == [0.25, 0.25]
    assert "loss_hidden" not in epochs


def test_defaults_that_never_reach_the_target_do_not_win(tmp_path):
    def outcome(spec):
        found = FLAT(spec)
        found.metrics["val.corrections_needed"] = 3.0 if settings_of(spec).train.lr > 0.01 else float("nan")
        return found

    study = Study("reach", space={"train.lr": Log(0.001, 0.1)}, objective="val.corrections_needed")
    fill(tmp_path, outcome, study, counts=FEW | {"explore": 4, "confirm": 1})
    results = recem.open_study(tmp_path)
    assert results.recommendation["train.lr"] > 0.01
    assert results.summary["confirmation"]["scores"]["defaults"]["val.corrections_needed"] == 9  # digits has 8 groups
    assert "which count as 9" in str(results)
    assert results.trials.query("label == 'defaults'")["val.corrections_needed"].isna().all()


def test_zero_is_searched_only_where_deepspeed_reads_it(tmp_path):
    study = Study("zero", space={"train.zero": Choice(0, 2)})
    with pytest.raises(InputError, match=r"Only DeepSpeed reads train\.zero"):
        fill(tmp_path, FLAT, study)
    assert set(fill(tmp_path, FLAT, study, fixed={"backbone.finetune": True}, counts=FEW).trials()["train.zero"]) == {
        0,
        2,
    }


def test_counts_in_a_comparisons_file_tune_the_models_that_it_holds(tmp_path):
    compare = {"few": {"model.kind": "probcbm", "model.draws": 2}, "many": {"model.kind": "probcbm"}}
    study = Study("pair", compare=compare, space={"loss.kl": Log(1e-6, 1e-3)}, explore=2, seeds=1)
    for _ in range(2):
        trials = fill(tmp_path, FLAT, study).trials()
        assert trials.groupby(["phase", "label"]).size().tolist() == [1, 1, 2, 2, 6, 6]  # confirm, explore, optimize
    with pytest.raises(InputError, match=r"\(model.kind=probcbm\)"):
        fill(tmp_path / "other", FLAT, Study("pair", compare=compare, space={"loss.rollout": Log(0.1, 1)}, explore=2))


def test_a_comparison_is_not_judged_by_the_default_model(tmp_path):
    compare = {"a": {"model.kind": "intcem"}, "b": {"model.kind": "intcem", "model.horizon": 2}}
    study = Study("learned", compare=compare, fixed={"intervention.policy": "learned"}, seeds=1)
    assert fill(tmp_path, FLAT, study).trials()["label"].tolist() == ["a", "b"]
