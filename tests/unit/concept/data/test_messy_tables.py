"""Tables as their owners have them. With the setting that a message names, each reads as its tidy twin does."""

import re
import shlex

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import ROOT, feature_table, picture
from helpers import read_own_table as load

from recem import InputError
from recem.concept.data.registry import load_dataset
from recem.concept.settings import Data
from recem.files import cells, tables

TIDY = feature_table(60).replace({"colour": {"NA": "blue", "None": "green"}})
TIDY["label"] = np.array(["ant", "bee", "moth"])[TIDY["striped"] + (TIDY["big"] == "yes")]  # no class is rare
EVERY_FIFTH = np.arange(60) % 5 == 0
THIRDS = np.arange(60) % 3
SPLITS = np.array(["train", "val", "test"])[THIRDS]


def marked(column, value):
    return TIDY.assign(**{column: TIDY[column].astype(object).mask(EVERY_FIFTH, value)})


def what_is_said(table, **options):
    try:
        return " ".join(load(table, **options).warnings)
    except InputError as error:
        return f"Refused: {error}"


def test_the_tidy_table_gets_no_warning():
    assert what_is_said(TIDY) == ""


@pytest.mark.parametrize(
    ("messy", "said", "options", "tidy"),
    [
        (
            marked("label", "NA"),
            "'NA' is read as a class.*data.missing=NA",
            {"missing": "NA"},
            TIDY[~EVERY_FIFTH],
        ),
        (
            marked("colour", "n/a"),
            "'n/a' is read as a concept.*data.missing=n/a",
            {"missing": "N/A"},
            marked("colour", ""),
        ),
        (
            marked("label", ""),
            "Refused.*row 2, 7.*data.drop=unlabelled leaves such rows out.$",
            {"drop": "unlabelled"},
            TIDY[~EVERY_FIFTH],
        ),
        (marked("feature_2", ""), "^$", {"drop": "feature_2="}, TIDY[~EVERY_FIFTH]),
        (TIDY.assign(blurred=EVERY_FIFTH), "^$", {"drop": "blurred=true"}, TIDY[~EVERY_FIFTH]),
        (TIDY.assign(striped=TIDY.striped.map({1: "X"})), "'striped'.*data.blank=no", {"blank": "no"}, TIDY),
        (TIDY.assign(striped=TIDY.striped.map({1: 1.0})), "'striped'.*data.blank=no", {"blank": "no"}, TIDY),
        (
            marked("striped", -1.0).assign(spotted=THIRDS - 1, feature_9=-1),
            "Refused.*'striped', 'spotted'.*data.missing=-1",
            {"missing": "-1"},
            marked("striped", "").assign(spotted=np.array(["", "0", "1"])[THIRDS], feature_9=-1),
        ),
        (
            TIDY.assign(veil=np.array(["present", "absent", ""])[THIRDS]),
            "^$",
            {"blank": "no"},
            TIDY.assign(veil=np.array(["present", "absent", "absent"])[THIRDS]),
        ),
        (
            TIDY.assign(label=TIDY.striped.map({1: 1})),
            "Refused.*data.blank=no",
            {"blank": "no"},
            TIDY.assign(label=TIDY.striped),
        ),
        (TIDY.assign(split=THIRDS), "0 is read as train, 1 as val and 2 as test", {}, TIDY.assign(split=SPLITS)),
        (TIDY.assign(split=THIRDS + 1), "Refused.*data.ignore=split", {"ignore": "split"}, TIDY),
        (TIDY.assign(split=SPLITS), "^$", {"ignore": "split"}, TIDY),
        (
            TIDY.assign(split=np.where(EVERY_FIFTH, "train_extra", SPLITS)),
            "'train_extra' becomes the test set.*data.rename=split:train_extra=train",
            {"rename": "split:train_extra=train"},
            TIDY.assign(split=np.where(EVERY_FIFTH, "train", SPLITS)),
        ),
        (
            TIDY.drop(columns="label").join(pd.get_dummies(TIDY.label).replace({True: "x", False: ""})),
            "Refused.*data.label",
            {"label": "moth, ant,bee"},
            TIDY,
        ),
        (
            TIDY,
            "^$",
            {"rename": "label:ant=ant,label:*=flier"},
            TIDY.replace({"label": {"bee": "flier", "moth": "flier"}}),
        ),
        (TIDY, "^$", {"classes": "ant,bee"}, TIDY.query("label != 'moth'")),
    ],
)
def test_a_message_names_the_setting_that_gives_the_tidy_table(messy, said, options, tidy):
    assert re.search(said, what_is_said(messy))
    assert load(messy, **options).fingerprint == load(tidy).fingerprint


@pytest.mark.parametrize(
    ("labels", "said"),
    [
        (np.linspace(1, 9, 60).round(2), "Refused.*60 different numbers.*no regression"),
        (np.random.default_rng(0).integers(20, 80, 60), "Refused.*no regression"),
        (np.arange(60) % 30 + 20, "read as 30 classes.*may be a measurement"),
        (np.arange(60) % 30, "^$"),
        (np.array([0.5, 1.0, 1.5])[THIRDS], "^$"),
        (THIRDS - 1, "-1 is read as a class.*data.missing=-1"),
        (np.array(["ant", "bee", "ant|bee"])[THIRDS], r"Refused.*row 4.*'ant\|bee' looks like several labels"),
        (np.array(["a; b", "b; c", "a; c"])[THIRDS], "Refused.*several labels"),
        (np.array(["['ant']", "['bee', 'moth']", "['ant']"])[THIRDS], "Refused.*several labels"),
        (np.array(["carcinoma, basal", "carcinoma, squamous", "nevus"])[THIRDS], "^$"),
    ],
)
def test_a_label_must_be_one_class(labels, said):
    table = TIDY.assign(label=labels)
    assert re.search(said, what_is_said(table))
    if "Refused" in said:
        assert "data.categorical=label" in what_is_said(table)
        assert len(load(table.assign(split=SPLITS), categorical="label").classes) == len(set(labels))


def test_two_marks_among_the_class_columns_are_refused():
    table = TIDY.drop(columns="label").assign(ant=1, bee=EVERY_FIFTH)
    assert re.search("Refused.*row 2, 7.*several labels", what_is_said(table, label="ant,bee"))


@pytest.mark.parametrize("options", [{}, {"ignore": "nest_id"}, {"concepts": "striped"}])
def test_an_id_that_repeats_across_splits_is_pointed_out(options):
    table = TIDY.assign(nest_id=np.arange(60) // 4, row_id=np.arange(60), class_id=TIDY.label.factorize()[0])
    said = what_is_said(table, **options)
    assert re.findall(r"'(\w+)' repeats across splits", said) == ["nest_id"]
    assert "data.subject=nest_id" in said
    assert "repeats" not in what_is_said(table, subject="nest_id")


def test_a_setting_that_matches_nothing_is_pointed_out():
    said = what_is_said(TIDY, drop="colour=pink", rename="label:wasp=bee")
    assert "No row has colour=pink" in said
    assert "No cell matches 'label:wasp=bee'" in said


def test_thousands_points_beside_decimal_commas():
    table = TIDY.assign(feature_9=np.array(["850", "1.250", "2.400"])[THIRDS])
    dataset = load(table.to_csv(sep=";", decimal=",", index=False))
    assert set(dataset.splits["train"].inputs[:, -1]) == {850, 1250, 2400}


@pytest.mark.parametrize(("suffix", "lines"), [("json", False), ("json", True), ("jsonl", True)])
def test_json_records_read_as_their_csv_does(suffix, lines):
    table = marked("striped", None)
    assert load(table.to_json(orient="records", lines=lines), suffix).fingerprint == load(table).fingerprint
    assert re.search("Refused.*JSON", what_is_said(table.to_json(), suffix=suffix))


def test_typed_parquet_columns_are_never_text(monkeypatch):
    """As text, 1.125 would be 1125 beside a decimal comma, and the two ids would be one float."""
    ids = pd.array([2**60, 2**60 + 1] * 29 + [None] * 2, "Int64")
    table = TIDY.assign(feature_0=np.float32(1.125), feature_1=THIRDS, score=0.125, grade="0,5", nest=ids)
    turned = []
    text = cells.as_strings
    for module in (cells, tables):
        monkeypatch.setattr(module, "as_strings", lambda column: turned.append(column.type) or text(column))
    dataset = load(table, "parquet", soft="score,grade", categorical="nest")
    train = dataset.splits["train"]
    assert (set(train.inputs[:, 0]), set(train.inputs[:, 1])) == ({1.125}, {0, 1, 2})
    assert pa.float32() not in turned
    assert dataset.concepts.names[-4:] == ["score", "grade", f"nest::{2**60}", f"nest::{2**60 + 1}"]
    assert train.concepts[0, -4:-2].tolist() == [0.125, 0.5]
    said = what_is_said(TIDY.assign(feature_3=TIDY.feature_3.mask(EVERY_FIFTH, np.inf)), suffix="parquet")
    assert re.search("row 1, column 'feature_3': 'inf' is not a finite number", said)


def test_scores_need_their_setting_and_their_range():
    table = TIDY.assign(glossy=np.linspace(0, 1, 60), hairy=np.array(["20%", "", "0.9"])[THIRDS])
    assert re.search("Refused.*'glossy'.*data.soft=glossy", what_is_said(table))
    dataset = load(table, soft="gl*,hairy", concepts="big")
    assert (dataset.concepts.names, dataset.concepts.soft) == (["big", "glossy", "hairy"], ("glossy", "hairy"))
    assert np.unique(dataset.splits["train"].concepts[:, 2]) == pytest.approx([0.2, 0.9, np.nan], nan_ok=True)
    assert re.search("Refused.*row 4.*not a score from 0 to 1", what_is_said(TIDY.assign(g=THIRDS), soft="g"))
    assert "never cross 0.5" in what_is_said(TIDY.assign(g=0.2 + THIRDS / 20), soft="g")


def test_images_in_another_folder_or_only_in_part(tmp_path):
    (tmp_path / "meta").mkdir()
    TIDY.iloc[:, :4].assign(path=[f"{i}.png" for i in range(60)]).to_csv(tmp_path / "meta/t.csv", index=False)
    for i in range(50):
        picture(tmp_path / f"images/{i}.png", i)
    with pytest.raises(InputError, match=rf"looked for in {tmp_path}/meta\. data\.images"):
        load_dataset("table", tmp_path / "meta/t.csv", Data())
    with pytest.raises(InputError, match=r"(?s)^10 of the images.*data\.missing_images=skip"):
        load_dataset("table", tmp_path / "meta/t.csv", Data(images="../images"))
    dataset = load_dataset("table", tmp_path / "meta/t.csv", Data(images="../images", missing_images="skip"))
    assert sum(map(len, dataset.splits.values())) == 50
    assert dataset.notes == ["Kept the 50 of 60 samples whose image is there."]


def derm7pt(rng):
    diagnoses = ["clark nevus", "reed or spitz nevus", "melanoma (in situ)", "melanoma metastasis", "lentigo"]
    table = pd.DataFrame({"case_num": range(1, 61), "diagnosis": np.resize(diagnoses, 60), "seven_point_score": 3})
    for name in ("pigment_network", "streaks", "pigmentation", "regression_structures", "dots_and_globules"):
        table[name] = rng.choice(["absent", "regular", "irregular"], 60)
    for name in ("blue_whitish_veil", "vascular_structures"):
        table[name] = rng.choice(["absent", "present"], 60)
    table = table.assign(
        sex="female", clinic="none.jpg", derm=[f"NEL/Nel{i}.jpg" for i in range(60)], case_id="", notes=""
    )
    expected = {"classes": ["melanoma", "nevus"], "samples": 48, "concepts": 19}
    return "release_v0/meta/meta.csv", table, "release_v0/images/" + table.derm, expected


def chexpert(rng):
    paths = [f"CheXpert-v1.0-small/train/patient{i // 3:05d}/study{i % 3}/view1_frontal.jpg" for i in range(60)]
    table = pd.DataFrame({"Path": paths, "Sex": "Male", "Age": range(20, 80)})
    table = table.assign(**{"Frontal/Lateral": np.where(EVERY_FIFTH, "Lateral", "Frontal"), "AP/PA": "AP"})
    table["No Finding"] = np.where(np.arange(60) % 2, 1.0, np.nan)
    for name in ("Cardiomegaly", "Lung Opacity", "Edema", "Pleural Effusion"):
        table[name] = rng.choice([1.0, 0.0, -1.0, np.nan], 60)
    return "CheXpert-v1.0-small/train.csv", table, table.Path, {"classes": ["0", "1"], "samples": 48, "concepts": 4}


def waterbirds(rng):
    table = pd.DataFrame({"img_id": range(1, 61), "img_filename": [f"001.Albatross/{i}.jpg" for i in range(60)]})
    table = table.assign(y=np.arange(60) % 2, split=THIRDS, place=rng.integers(2, size=60))
    table["place_filename"] = [f"/o/ocean/{i}.jpg" for i in range(60)]
    expected = {"classes": ["landbird", "waterbird"], "samples": 60, "concepts": 1}
    return "waterbirds/metadata.csv", table, "waterbirds/" + table.img_filename, expected


@pytest.mark.parametrize("layout", [derm7pt, chexpert, waterbirds])
def test_the_manuals_command_reads_a_table_laid_out_as_the_real_one(layout, tmp_path, monkeypatch, cli):
    file, table, images, expected = layout(np.random.default_rng(0))
    monkeypatch.chdir(tmp_path)
    for shade, image in enumerate(images):
        picture(tmp_path / image, shade)
    (tmp_path / file).parent.mkdir(exist_ok=True)
    table.to_csv(file, index=False)
    lines = (ROOT / "docs/tables.md").read_text().replace("\\\n", "").splitlines()
    (command,) = [shlex.split(line) for line in lines if line.startswith("recem data") and file in line]
    code, _, error = cli(*command[1:])
    assert code == 0, error
    assert all("is read as train" in warning for warning in error.splitlines()), error

    options = Data(**dict(word.removeprefix("data.").split("=", 1) for word in command if word.startswith("data.")))
    dataset = load_dataset("table", tmp_path / file, options)
    samples = sum(map(len, dataset.splits.values()))
    assert {"classes": dataset.classes, "samples": samples, "concepts": len(dataset.concepts)} == expected
    if layout is chexpert:
        patients = [{image.parts[-3] for image in split.inputs} for split in dataset.splits.values()]
        assert sum(map(len, patients)) == 20
        unsure = (table.query("`Frontal/Lateral` == 'Frontal'").iloc[:, -4:] == -1).sum().sum()
        assert sum(np.isnan(split.concepts).sum() for split in dataset.splits.values()) == unsure
