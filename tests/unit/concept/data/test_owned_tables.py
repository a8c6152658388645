"""Tables as they are owned: paths from elsewhere, labels in a second file, gaps, categories and embeddings."""

import numpy as np
import pandas as pd
import pytest
from helpers import feature_table, picture
from helpers import read_own_table as load

from recem import InputError
from recem.concept.data.registry import load_dataset
from recem.concept.settings import Data, parse
from recem.concept.training.inputs import prepare

ROWS = range(16)
LEAVES = pd.DataFrame({"label": ["plain", "spotted"] * 8, "spot": [0, 1] * 8})
CLEAN = feature_table(60)
FEATURES = CLEAN.filter(like="feature_")


@pytest.fixture
def leaves(tmp_path):
    """Saves the pictures under one pattern, and reads a table that names them by another."""

    def read(saved, written, rows=ROWS, **options):
        for row in rows:
            picture(tmp_path / saved.format(row, row % 2), row)
        LEAVES.assign(path=[written.format(row, row % 2) for row in ROWS]).to_csv(tmp_path / "t.csv", index=False)
        return load_dataset("table", tmp_path / "t.csv", Data(**options))

    return read


@pytest.mark.parametrize(
    ("saved", "written"),
    [
        ("photos/leaf{}.png", "leaf{}"),
        ("photos/1.2.{}.PNG", "1.2.{}"),
        ("photos/Leaf{}.png", "leaf{}.PNG"),
        ("photos/part{1}/deep/leaf{0}.png", "leaf{}.png"),
        ("photos/IMD{0}/IMD{0}_image/IMD{0}.png", "IMD{}"),
        ("photos/leaf{}.png", "/mnt/lab/photos/leaf{}.png"),
        ("photos/leaf{}.png", "D:\\leaves\\photos\\leaf{}.png"),
        ("photos/part{1}/leaf{0}.png", "/mnt/lab/all/leaf{}.png"),
        ("photos/small/train/p{}/s1/view.png", "/mnt/big/train/p{}/s1/view.png"),
    ],
)
def test_images_are_found(leaves, saved, written):
    assert leaves(saved, written, images="photos").fingerprint == leaves("tidy/{}.png", "tidy/{}.png").fingerprint


def test_a_name_that_fits_two_files_is_refused(leaves, tmp_path):
    picture(tmp_path / "photos/other/leaf3.jpg", 0)
    with pytest.raises(InputError, match=r"row 5.*'leaf3' fits 2 files.*other/leaf3\.jpg"):
        leaves("photos/all/leaf{}.png", "leaf{}", images="photos")


@pytest.mark.parametrize(
    ("saved", "written", "stranger"),
    [
        ("photos/p{}/view.png", "/mnt/p{}/view.png", "photos/p99/view.png"),
        ("photos/cats/{}.png", "/mnt/cats/{}.png", "photos/dogs/15.png"),
        ("photos/{}.png", "{}.png", "photos/masks/15.png"),
    ],
)
def test_no_other_image_stands_in_for_a_missing_one(leaves, tmp_path, saved, written, stranger):
    for name in (stranger, stranger.replace("15", "14")):
        picture(tmp_path / name, 99)
    with pytest.raises(InputError, match=r"(?s)^1 of the images.*row 17"):
        leaves(saved, written, ROWS[:-1], images="photos")


@pytest.fixture
def two_tables(tmp_path):
    def read(first, second, **options):
        first.to_csv(tmp_path / "t.csv", index=False)
        second.sample(frac=1, random_state=0).to_csv(tmp_path / "labels.csv", index=False, sep=";", decimal=",")
        return load_dataset("table", tmp_path / "t.csv", Data(labels="labels.csv", **options))

    return read


def test_labels_come_from_a_second_table(two_tables):
    names = pd.Series([f"im{row}" for row in range(60)])
    first, second = CLEAN.drop(columns="label").assign(name=names), CLEAN[["label"]].assign(Name=names)
    with pytest.raises(InputError, match=r"data\.labels=FILE"):
        load(first)
    more = pd.concat([second, second.head(2), pd.DataFrame({"label": ["wasp"], "Name": ["other"]})])
    assert two_tables(first, more).fingerprint == load(CLEAN).fingerprint
    renamed = second.rename(columns={"Name": "hash"})
    assert (
        two_tables(first.assign(name=names + ".jpg"), renamed, join="name=hash").fingerprint == load(CLEAN).fingerprint
    )
    moved = two_tables(first.drop(columns="feature_4"), second.assign(feature_4=CLEAN.feature_4))
    assert moved.fingerprint == load(CLEAN).fingerprint
    assert two_tables(first, second[5:], drop="unlabelled").fingerprint == load(CLEAN[5:]).fingerprint
    for message, wrong in {
        r"row 2, 3.* is not in labels\.csv.*data\.drop=unlabelled": second[2:],
        r"share no column.*data\.join": renamed,
        "'im0' is in several rows that differ": pd.concat([second, second.head(1).assign(label="wasp")]),
        r"column 'big'.* in labels\.csv": second.assign(big="no"),
    }.items():
        with pytest.raises(InputError, match=message):
            two_tables(first, wrong)


def test_imputing_and_encoding_are_fitted_on_training_alone():
    table = pd.DataFrame(
        {
            "split": ["train"] * 4 + ["val", "test"],
            "label": [0, 1, 0, 1, 0, 1],
            "lobed": [0, 1, 0, 1, 0, 1],
            "feature_age": [10, "?", 20, 60, "", 1000],
            "feature_size": [1, 2, 3, 6, 5, "NA"],
            "feature_site": ["arm", "Arm", "leg", "", "leg", "face"],
        }
    )
    inputs = prepare(load(table), parse({}))
    encoding = inputs.description["encoding"]
    assert (encoding["means"][::2], encoding["categories"]) == ([30, 3], {"feature_site": ["", "Arm", "leg"]})
    found = [
        inputs.splits[name].inputs[0] * inputs.scaling["spread"] + inputs.scaling["mean"] for name in ("val", "test")
    ]
    # Age, size, whether the age is missing, and the three sites.
    assert np.array(found) == pytest.approx(np.array([[30, 5, 1, 0, 0, 1], [1000, 3, 0, 0, 0, 0]]), abs=1e-3)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1", "2", "3a"] * 20, "row 4.*'3a' is not a number.*data.categorical"),
        ([f"{row % 20} mg" for row in range(60)], "20 different values that are no numbers"),
    ],
)
def test_numbers_with_text_are_categories_only_when_declared(cells, message):
    with pytest.raises(InputError, match=message):
        load(CLEAN.assign(feature_9=cells))
    assert load(CLEAN.assign(feature_9=cells), categorical="feature_9").categories == {"feature_9": sorted(set(cells))}


def test_rows_of_a_few_categories_are_no_copies():
    table = CLEAN.iloc[:, :4].assign(feature_site=["arm", "leg"] * 30)
    dataset = load(table)
    assert list(map(len, dataset.splits.values())) == pytest.approx([39, 9, 12], abs=1)
    assert "Identical" not in " ".join(dataset.warnings)
    assert load(table[::-1]).fingerprint == dataset.fingerprint


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_a_column_of_lists_is_an_embedding(suffix):
    lists = FEATURES.to_numpy().tolist()
    table = CLEAN.iloc[:, :4].assign(embedding=lists)
    dataset = load(table, suffix)
    assert (dataset.fingerprint, dataset.features[-1]) == (load(CLEAN).fingerprint, "embedding[4]")
    without_first = load(CLEAN.iloc[:, :4].join(FEATURES[1:]))
    assert load(table.assign(embedding=[None, *lists[1:]]), suffix).fingerprint == without_first.fingerprint
    with pytest.raises(InputError, match="column 'embedding': the list has 2 numbers, and each must have 5"):
        load(table.assign(embedding=[*lists[:-1], [1.0, 2.0]]), suffix)
