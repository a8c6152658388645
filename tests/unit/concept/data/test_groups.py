"""Rows that belong together stay in one split, and the advice about them works when it is followed."""

import re
import shlex

import numpy as np
import pandas as pd
import pytest
from helpers import feature_table, lesions
from helpers import read_own_table as load
from PIL import Image

from recem import InputError
from recem.concept.data.registry import load_dataset
from recem.concept.data.table.resemblance import likeness, purity
from recem.concept.settings import Data


def trees(count=12, rows=15, noise=0.05, seed=0, width=1):
    """Each tree has one class, and ``width`` features of its own that say nothing of it. One more is pure noise."""
    rng = np.random.default_rng(seed)
    tree = np.arange(count * rows) // rows
    own = rng.normal(size=(count, width))[tree] + rng.normal(0, noise, (len(tree), width))
    table = pd.DataFrame(np.c_[own, rng.normal(size=len(tree))].round(4)).add_prefix("feature_")
    labels = np.array(["ash", "oak"])[tree % 2]
    return table.assign(tree=[f"T{one:02d}" for one in tree], label=labels, lobed=rng.integers(2, size=len(tree)))


def followed(dataset):
    """The settings that the data set's warnings advise."""
    flags = re.findall(r"--set ('[^']*'|[^\s']*[^\s.,'])", " ".join(dataset.warnings))
    return dict(shlex.split(flag)[0].removeprefix("data.").split("=", 1) for flag in flags)


def crossing(dataset, table, column):
    """The number of the column's values that are in several splits."""
    owner = dict(
        zip(table["feature_0"].astype(np.float32) + table["feature_1"].astype(np.float32), table[column], strict=True)
    )
    owners = [{owner[row[0] + row[1]] for row in split.inputs} for split in dataset.splits.values()]
    return sum(map(len, owners)) - len(set.union(*owners))


def test_the_correlations_are_those_of_an_analysis_of_variance():
    groups = np.repeat(np.arange(40), 2)
    labels = np.array([0, 0] * 18 + [1, 1] * 18 + [0, 1] * 4)
    # One-hot mean squares: 36 / 39 between the groups, and 4 / 40 within them.
    assert purity(groups, labels) == pytest.approx((36 / 39 - 0.1) / (36 / 39 + 0.1))
    assert purity(groups, np.arange(80) % 2) == 0
    # Neighbouring means differ by 8, which gives a mean square of 64, against 2 within.
    features = (8 * (groups % 2) + np.resize([-1, 1], 80))[:, None]
    assert likeness(groups, 0 * labels, features) == pytest.approx((62 / 66, 62 / 66))


@pytest.mark.parametrize("options", [{}, {"concepts": "lobed"}, {"ignore": "tree"}], ids=str)
@pytest.mark.parametrize(
    "table",
    [trees(), trees(40, 6, noise=1, width=8), trees(20, 3).assign(tree=np.arange(60) // 3 + 101)],
    ids=["tight", "loose", "numbered"],
)
def test_groups_are_found_by_their_content(table, options):
    dataset = load(table, **options)
    assert (crossing(dataset, table, "tree"), dataset.concepts.names) == (0, ["lobed"])
    assert sum(len(set(split.subjects)) for split in dataset.splits.values()) == table.tree.nunique()
    assert followed(dataset) == {"subject": "tree"}
    told = load(table, **options | followed(dataset))
    assert (told.warnings, told.fingerprint) == ([], dataset.fingerprint)
    assert load(table.sample(frac=1, random_state=0), **options).fingerprint == dataset.fingerprint


def test_the_search_can_be_stopped():
    dataset = load(trees(), subject="none")
    assert (len(dataset.concepts), dataset.warnings) == (13, [])
    assert crossing(dataset, trees(), "tree") > 0


def test_a_group_with_gaps_or_above_the_named_one_is_kept_together_too():
    table = trees(24, 8).assign(branch=np.arange(192) // 2)
    assert crossing(load(table, subject="branch"), table, "tree") == 0
    table = trees().assign(tree=lambda table: table.tree.mask(table.index % 50 == 0))
    assert followed(load(table)) == {"subject": "tree", "drop": "tree="}
    assert load(table, **followed(load(table))).warnings == []


@pytest.mark.parametrize("seed", range(3))
def test_ordinary_categories_and_measurements_are_no_subjects(seed):
    rng = np.random.default_rng(seed)
    shape = rng.integers(6, size=300)
    size = rng.integers(20, 70, 300)
    table = feature_table(300, seed).assign(county=[f"c{one}" for one in rng.integers(15, size=300)])
    by_shape = table.assign(
        shape=[f"s{one}" for one in shape], label=shape % 2, feature_9=shape + rng.normal(0, 0.05, 300)
    )
    by_size = table.assign(size=size, label=size > 45, feature_9=size + rng.normal(0, 1, 300))
    scores = lesions(400, seed).round(1)
    for dataset in (load(table), load(by_shape), load(by_size, ignore="size"), load(scores, soft="sign*")):
        assert not len(dataset.splits["train"].subjects)
        assert "data.subject" not in " ".join(dataset.warnings)


@pytest.mark.parametrize("name", ["split", "subset"])
def test_a_given_split_that_leaks_gets_advice_that_ends_the_leak(name):
    table = (
        trees(20, 3).rename(columns={"tree": "patient_id"}).assign(**{name: ["train", "val", "test"] * 20}, note="a")
    )
    for options in ({"ignore": "note"}, {"ignore": "note", "subject": "patient_id"}):
        dataset = load(table, **options)
        dataset.warnings = [warning for warning in dataset.warnings if "flatters" in warning]
        assert followed(dataset) == {"subject": "patient_id", "ignore": f"note,{name}"}
        mended = load(table, **followed(dataset))
        assert (crossing(mended, table, "patient_id"), mended.warnings) == (0, [])


def test_no_advice_is_given_that_would_be_refused():
    table = feature_table(60).assign(camera_id=np.arange(60) % 4 // 2 + np.arange(60) % 3 // 2, label=np.arange(60) % 2)
    assert "data.subject" not in " ".join(load(table).warnings)
    with pytest.raises(InputError, match="'age' holds measurements") as refusal:
        load(feature_table(60).assign(age=np.arange(60) % 30 + 20))
    assert "data.soft" not in str(refusal.value)


def test_groups_that_cannot_be_split_are_refused_until_told():
    table = trees(6, 5).assign(patient=lambda table: table.tree, label=lambda table: table.tree).drop(columns="tree")
    with pytest.raises(InputError, match=r"'patient'.*too few.*data\.subject=none"):
        load(table)
    assert len(load(table, subject="none").splits["test"])


def test_a_column_of_splits_is_read_whatever_its_name():
    table = feature_table(60).assign(subset=np.repeat(["Training", "val", "test"], [40, 10, 10]))
    dataset = load(table)
    assert (list(map(len, dataset.splits.values())), len(dataset.concepts)) == ([40, 10, 10], 5)
    for read in (dataset, load(table, concepts="striped,big,colour"), load(table.assign(other=table.subset))):
        assert followed(read) == {"split": "subset"}
    assert load(table.assign(other=table.subset), split="subset").fingerprint == dataset.fingerprint
    assert load(table, ignore="subset").fingerprint == load(feature_table(60)).fingerprint


@pytest.mark.parametrize(
    ("name", "options", "advice"),
    [
        ("plant{}_leaf{}.png", {"subject": "path:plant*"}, {}),
        ("scan-plant_{}-{}.png", {"subject": "path:plant*"}, {}),
        ("plant{}/leaf{}.png", {}, {"subject": "path:plant*"}),
        ("{}x{}.png", {}, {"subject": "pot"}),
    ],
)
def test_images_of_one_plant_stay_together(tmp_path, name, options, advice):
    rng = np.random.default_rng(0)
    plant = np.arange(36) // 3
    pictures = rng.integers(200, size=(12, 8, 8, 3))[plant] + rng.integers(40, size=(36, 8, 8, 3))
    table = pd.DataFrame({"path": list(map(name.format, plant, range(36))), "label": plant % 2, "spot": [0, 1] * 18})
    for path, pixels in zip(table.path, pictures, strict=True):
        (tmp_path / path).parent.mkdir(exist_ok=True)
        Image.fromarray(pixels.astype(np.uint8)).save(tmp_path / path)
    (table.assign(pot=plant) if advice.get("subject") == "pot" else table).to_csv(tmp_path / "t.csv", index=False)
    dataset = load_dataset("table", tmp_path / "t.csv", Data(**options))
    assert followed(dataset) == advice
    assert sum(len(set(split.subjects)) for split in dataset.splits.values()) == 12


def test_a_subject_that_groups_nothing_is_pointed_out():
    assert "data.subject=row groups nothing" in load(feature_table(60).assign(row=range(60)), subject="row").warnings[0]
