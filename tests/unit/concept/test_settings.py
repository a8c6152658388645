import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recem import Choice, InputError, Log, Uniform
from recem.concept.data.backbones.loading import load_backbone
from recem.concept.presets import paper_preset
from recem.concept.settings import DEFAULTS, parse
from recem.concept.training.configuration import chosen_values, resolve
from recem.config.space import parse_assignments, parse_range, spell
from recem.search.planning.design import sobol_points

seeded = settings(derandomize=True, deadline=None, database=None)
positive = st.floats(1e-12, 1e12)


@seeded
@given(st.sampled_from([Uniform, Log]), st.sets(positive, min_size=2, max_size=2), st.floats(0, 1))
def test_a_range_reads_back_and_holds_its_values(kind, ends, unit):
    span = kind(*sorted(ends))
    assert parse_range(str(span)) == span
    assert span.low <= span.at(unit) <= span.high


@seeded
@given(st.text("0123456789.,-e:lognaif ", max_size=14))
def test_any_range_is_read_or_refused(text):
    try:
        span = parse_range(text)
    except InputError:
        return
    assert parse_range(str(span)) == span


@seeded
@given(st.sampled_from(sorted(DEFAULTS)), st.one_of(st.text(max_size=8), st.floats().map(str), st.integers().map(str)))
def test_any_value_is_typed_or_refused_by_name(name, text):
    try:
        value = parse(parse_assignments([f"{name}={text}"])).flat()[name]
    except InputError as error:
        assert name in str(error)
    else:
        assert type(value) is type(DEFAULTS[name])
        assert parse(parse_assignments([f"{name}={spell(value)}"])).flat()[name] == value


def test_the_design_is_even_in_each_scale_and_only_grows():
    space = {"a": Log(1e-4, 1.0), "b": Choice("x", "y"), "c": Uniform(1, 4)}
    points = sobol_points(space, 64)
    assert points[:20] == sobol_points(space, 20)
    assert np.histogram(np.log10([point["a"] for point in points]), 4, (-4, 0))[0].tolist() == [16] * 4
    assert np.bincount([point["c"] for point in points]).tolist() == [0, 16, 16, 16, 16]


def test_the_paper_preset_is_valid():
    assert parse(paper_preset("celeba")).train.batch_size == 512
    assert parse(paper_preset("cub")).backbone.finetune


@pytest.mark.parametrize(
    ("dataset", "named", "expected"),
    [
        ("cub", {}, {"model.reconstruction": "mean", "train.lr": 0.01}),
        ("awa2", {"model.kind": "cem"}, {"train.lr": 0.01}),
        ("awa2", {"model.kind": "intcem"}, {"train.lr": 0.0001}),
        ("awa2", {"model.kind": "intcem", "train.lr": 0.3}, {"train.lr": 0.3}),
        ("celeba", {"model.kind": "intcem"}, {"loss.rollout": 5, "train.epochs": 200}),
        ("celeba", {"data.variant": "eight"}, {"train.epochs": 500, "model.imbalance": True}),
    ],
)
def test_the_paper_preset_has_the_authors_settings(dataset, named, expected):
    assert expected.items() <= resolve(chosen_values(dataset, "paper", named)).flat().items()


@pytest.mark.parametrize(("dataset", "deviation"), [("cub", 2), ("celeba", 0.5)])
def test_the_paper_preset_normalises_as_the_authors_do(dataset, deviation):
    found = load_backbone(parse(paper_preset(dataset) | {"backbone.name": "cnn"}).backbone).preprocessing
    assert (found.mean, found.std) == ((0.5,) * 3, (deviation,) * 3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train --set loss.mixupp=1", "Did you mean 'loss.mixup'"),
        ("train --set loss.mixup=-1", "loss.mixup='-1' is not allowed"),
        ("train --set loss.mixup", "KEY=VALUE"),
        ("train --set model.kind=cbm", "Unknown model.kind"),
        ("train --set intervention.policy=learned", "needs model.kind=intcem"),
        ("train --set backbone.name=resnet180", "Unknown backbone"),
        ("train --dataset cub", "needs --data"),
        ("train --preset papers", "Did you mean 'paper'"),
        ("status nowhere", "holds no study"),
        ("predict nowhere x.png", "not an exported model"),
        ("run sensitivty", "Did you mean 'sensitivity'"),
        ("run sensitivity --vary loss.mixup=log:0..1", "must start above 0"),
        ("run sensitivity --vary beta.max=0..2", "beta.max=2.0 is not allowed"),
        ("run sensitivity --vary realigner.kind=mlp,lsmt", "lsmt"),
        ("run sensitivity --vary loss.kl=0..1", "loss.kl cannot be searched"),
        ("run sensitivity --set model.kind=cem --vary loss.mixup=0..1", "every trial ignores it"),
        ("run sensitivity --vary data.seed=1,2", "same samples"),
        ("run sensitivity --objective test.task_accuracy", "made on validation"),
        ("run sensitivity --explore -1", "--explore takes 0 to"),
        ("run sensitivity --explore 200000", "the limit is 200,000"),
        ("run sensitivity --workers-per-trial 2 --set train.engine=torch", "need train.engine"),
        ("run sensitivity --address 127.0.0.1:1 --dry-run", "No Ray cluster answers"),
        ("run sensitivity --address none --workers-per-trial 2 --dry-run", "runs one process"),
        ("run ablation --vary train.lr=0.1..1", "Add --explore N"),
        ("run baselines --set model.kind=cem", "each configuration of baselines sets it"),
    ],
)
def test_a_mistake_exits_with_2_and_names_its_cause(cli, arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code, _, error = cli(*arguments.split())
    assert (code, message in error) == (2, True), error
    assert not list(tmp_path.iterdir())


def test_help_imports_nothing_heavy():
    program = "import sys, recem.cli; print(*{'torch', 'ray', 'pandas', 'numpy', 'pydantic'} & set(sys.modules))"
    assert (
        subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.strip() == ""
    )
