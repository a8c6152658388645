"""A user's own table, however it was saved."""

import json

import numpy as np
import pytest
from helpers import feature_table
from helpers import read_own_table as load
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from recem import InputError
from recem.files.tables import read_table

CLEAN = feature_table(60)
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=60)


FINGERPRINT = load(CLEAN).fingerprint


def test_what_the_columns_mean():
    dataset = load(CLEAN.assign(**{"wing::left": [True, False] * 30, "wing::right": [-1, 1, None] * 20}))
    assert dataset.concepts.names == [
        "striped",
        "big",
        "colour::NA",
        "colour::None",
        "colour::red",
        "wing::left",
        "wing::right",
    ]
    assert (dataset.concepts.groups, dataset.classes) == (["striped", "big", "colour", "wing"], ["ant", "bee", "moth"])
    values = np.vstack([split.concepts for split in dataset.splits.values()])
    assert np.nansum(values, axis=0)[[0, 1, 6]].tolist() == [CLEAN.striped.sum(), (CLEAN.big == "yes").sum(), 20]
    assert np.isnan(values).sum(axis=0).tolist() == [0] * 6 + [20]


@seeded
@given(
    separator=st.sampled_from(",;\t"),
    newline=st.sampled_from(["\n", "\r\n"]),
    spelling=st.sampled_from([str, str.upper, str.title, " {} ".format, lambda name: name.replace("_", " ")]),
    truth=st.sampled_from([(0, 1), (-1, 1), ("No", "Yes"), ("FALSE", "TRUE"), (0.0, 1.0), ("0e+00", "1E+00")]),
    title=st.sampled_from(["", "Insects, 2024", "Insects;;;;;;;;", "label"]),
    mark=st.sampled_from(["", "\ufeff"]),
    gaps=st.lists(st.integers(0, 60), max_size=3),
    order=st.permutations(range(60)),
    comma=st.booleans(),
    index=st.booleans(),
)
def test_the_way_it_was_saved_changes_nothing(
    separator, newline, spelling, truth, title, mark, gaps, order, comma, index
):
    table = CLEAN.assign(striped=CLEAN.striped.map(dict(enumerate(truth)))).iloc[list(order)].rename(columns=spelling)
    lines = table.to_csv(sep=separator, decimal="," if comma else ".", index=index).splitlines()
    for gap in gaps:
        lines.insert(gap, separator * (gap % 9))
    assert load(mark + newline.join([title] * bool(title) + lines)).fingerprint == FINGERPRINT


@seeded
@given(st.text(st.sampled_from(list('label,;\t"\n 01feature_.e-%\0é')), max_size=80))
def test_any_text_is_read_or_refused(text):
    with pytest.raises(InputError):
        load(f"label,c,feature_0\n{text}"[len(text) % 3 * 9 :], val_share=0.01)


@pytest.mark.parametrize("suffix", ["xlsx", "parquet"])
def test_other_formats_read_the_same(suffix):
    assert load(CLEAN, suffix).fingerprint == FINGERPRINT


def test_spellings_of_one_value_are_merged_and_slips_pointed_out():
    dataset = load(CLEAN.assign(label=["Caf\u00e9", "Cafe\u0301", "CAFÉ", "moth."] + ["Caf\u00e9", "moth"] * 28))
    assert dataset.classes == ["Caf\u00e9", "moth", "moth."]
    assert "may be slips: 'moth.'" in " ".join(dataset.warnings)


def test_other_content_has_another_fingerprint():
    assert load(CLEAN.assign(striped=[1 - CLEAN.striped[0], *CLEAN.striped[1:]])).fingerprint != FINGERPRINT


@pytest.mark.parametrize(
    ("separator", "cells", "numbers"),
    [
        (";", ["1,5", "2,250"], [1.5, 2.25]),
        (",", ['"1,234.5"', "7"], [1234.5, 7]),
        (";", ["1.234,5", "−7"], [1234.5, -7]),
        (",", ["85%", "1e-3"], [0.85, 0.001]),
    ],
)
def test_numbers(tmp_path, separator, cells, numbers):
    (tmp_path / "t.csv").write_text("".join(f"{cell}{separator}a\n" for cell in ["x", *cells]))
    assert read_table(tmp_path / "t.csv", ["x"]).numbers("x").tolist() == numbers


def test_a_column_with_both_decimal_marks_leaves_its_thousands_in_doubt(tmp_path):
    (tmp_path / "t.csv").write_text("x;y\n0,5;a\n0.25;a\n1.234;a")
    with pytest.raises(InputError, match=r"row 4, column 'x': '1\.234' may hold a decimal or a thousands mark"):
        read_table(tmp_path / "t.csv", ["x"]).numbers("x")


@pytest.mark.parametrize("cell", ["64,32", "1.234,5"])
def test_a_comma_is_no_decimal_mark_where_commas_separate(tmp_path, cell):
    (tmp_path / "t.csv").write_text(f'x,y\n"{cell}",a')
    with pytest.raises(InputError, match=f"row 2, column 'x': '{cell}' is not a number. A decimal comma needs"):
        read_table(tmp_path / "t.csv", ["x"]).numbers("x")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.rename(columns={"label": "lable"}), "Did you mean 'lable'"),
        (CLEAN.assign(label=["", *CLEAN.label[1:]]), "empty in row 2"),
        (CLEAN.assign(big=[*CLEAN.big[:-1], "yse"]), "row 61, column 'big': 'yse'"),
        (CLEAN.assign(big=[-1, 0, 1] * 20), "no or unknown"),
        (CLEAN.assign(age=np.linspace(1, 2, 60)), "'age' holds measurements"),
        (CLEAN.assign(feature_0=["high", *CLEAN.feature_0[1:]]), "row 2, column 'feature_0'"),
        (CLEAN.assign(feature_0=["1,234"] * 60), "decimal or a thousands"),
        (CLEAN.assign(Big=1), "two columns named"),
        (CLEAN.assign(label="ant"), "1 classes"),
        (CLEAN.to_csv(index=False).encode("utf-16"), "not UTF-8"),
        (CLEAN.to_csv(index=False) + "ant,1,no,red,1,2,3,4,5,6", "row 62: 10 cells"),
        (CLEAN.to_csv(index=False) + "Total,,,,1,2,3,4,5", "row 62: 'Total' looks like a summary"),
        ("", "is empty"),
    ],
)
def test_what_is_unclear_is_refused_by_name(content, message):
    with pytest.raises(InputError, match=message):
        load(content)


def test_a_made_split_is_stratified_and_seeded():
    table = feature_table(400)
    dataset = load(table)
    for name, share in (("val", 0.15), ("test", 0.2)):
        assert np.bincount(dataset.splits[name].labels) == pytest.approx(
            share * table.label.value_counts().sort_index().to_numpy(), abs=1.5
        )
    assert load(table, seed=1).fingerprint != dataset.fingerprint


def test_a_subjects_rows_stay_together():
    table = feature_table(200).assign(patient=np.arange(200) // 5, feature_9=np.arange(200) // 5)
    patients = [set(split.inputs[:, -1]) for split in load(table, subject="patient").splits.values()]
    assert sum(map(len, patients)) == 40
    assert min(map(len, patients)) >= 5


def test_split_names():
    dataset = load(CLEAN.assign(split=["Train", "train", "dev", "Validation", "test", "Hospital B"] * 10))
    assert {name: len(split) for name, split in dataset.splits.items()} == {
        "train": 20,
        "val": 20,
        "test": 10,
        "test_hospital_b": 10,
    }


def test_columns_can_be_named_and_concepts_given_by_class(tmp_path):
    (tmp_path / "classes.csv").write_text("species;stings\nMoth;no\nbee;yes\nant;yes\nwasp;yes\n")
    table = CLEAN.rename(columns={"label": "species", "feature_0": "x0", "feature_1": "x1"})
    dataset = load(table, label="species", features="x*", concepts="big", class_concepts=str(tmp_path / "classes.csv"))
    train = dataset.splits["train"]
    assert (dataset.concepts.names, dataset.features) == (["big", "stings"], ["x0", "x1"])
    assert train.concepts[:, 1].tolist() == (train.labels != 2).tolist()


@pytest.fixture
def image_table(tmp_path):
    (tmp_path / "img").mkdir()
    for i in range(60):
        Image.new("RGB", (8, 8), (i % 59, 0, 0)).save(tmp_path / f"img/{i}.png")
    return CLEAN.iloc[:, :4].assign(path=[f"img\\{i}.png" for i in range(60)])


def test_data_warns_of_what_would_mislead(tmp_path, image_table, cli):
    table = image_table.assign(legs=1, specimen=[f"s{i}" for i in range(60)], split=["train", "val", "test"] * 20)
    table.loc[1, "label"] = "wasp"
    table.to_csv(tmp_path / "t.csv", index=False)
    code, output, _ = cli("data", "--dataset", "table", "--data", tmp_path / "t.csv", "--json")
    warnings = " ".join(json.loads(output)["warnings"])
    assert code == 0
    assert all(part in warnings for part in ("legs", "'specimen' looks like an id", "wasp", "Identical images"))


def test_missing_and_broken_images_are_listed_together(tmp_path, image_table, cli):
    image_table.to_csv(tmp_path / "t.csv", index=False)
    (tmp_path / "img/3.png").unlink()
    (tmp_path / "img/9.png").write_bytes((tmp_path / "img/9.png").read_bytes()[:45])
    code, _, error = cli("train", "--dataset", "table", "--data", tmp_path / "t.csv")
    assert code == 2
    assert "row 5 (img\\3.png): missing" in error
    assert "row 11 (img\\9.png): broken" in error
