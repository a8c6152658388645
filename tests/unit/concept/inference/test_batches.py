"""``recem predict --out``."""

import json
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from helpers import BRIEF, feature_table, picture

import recem
from recem.files import tables


def insects(rows=200, seed=0):
    table = feature_table(rows, seed).replace({"label": {"ant": "=ant"}})
    table["feature_site"] = np.resize(["leaf", "soil", "bark"], rows)
    return table.assign(feature_1=table.feature_1.mask(table.index % 7 == 0))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    insects().to_csv(folder / "data.csv", index=False)
    values = BRIEF | {"train.epochs": 10, "data.missing": "-1", "realigner.kind": "gru"}
    recem.train(dataset="table", data=folder / "data.csv", set=values, out=folder)
    return folder


@pytest.fixture
def predicted(folder, tmp_path, cli, monkeypatch):
    monkeypatch.setattr(tables, "_MOST_BLOCK_ROWS", 7)

    def run(table, *flags, **options):
        table.to_csv(tmp_path / "new.csv", **{"index": False} | options)
        code, _, error = cli("predict", folder, tmp_path / "new.csv", "--out", tmp_path / "out.csv", *flags)
        return pd.read_csv(tmp_path / "out.csv", dtype={"specimen": str}) if code == 0 else error

    return run


def test_each_row_has_its_id_and_what_the_model_says_of_it(folder, predicted):
    table = insects(30, seed=1).assign(specimen=["=1+1", "a\r@b", *(f"{row:03d}" for row in range(28))])
    found = predicted(table, lineterminator="\r\n")
    assert found["specimen"].tolist() == ["'=1+1", "a\n@b", *table["specimen"][2:]]
    expected = recem.load(folder).predict(table)
    assert found["class"].tolist() == [one.label.replace("=", "'=") for one in expected]
    for prefix, field in (("probability:", "classes"), ("concept:", "concepts")):
        wanted = pd.DataFrame([getattr(one, field) for one in expected]).add_prefix(prefix)
        pd.testing.assert_frame_equal(found.filter(like=prefix), wanted, atol=1e-5)
    table = table.drop(columns="specimen")
    assert predicted(table.set_axis(range(100, 130)), index=True)["index"].tolist() == list(range(100, 130))
    assert predicted(table, "--id", "big")["big"].tolist() == table["big"].tolist()


def test_later_blocks_keep_the_files_decimal_mark(predicted):
    table = insects(30).assign(feature_0=[0.5] * 7 + [1.125] * 23, feature_1=1, feature_2=0, feature_3=0, feature_4=1)
    pd.testing.assert_frame_equal(predicted(table, sep=";", decimal=","), predicted(table))


def test_each_row_is_corrected_by_its_own_cells(folder, predicted):
    table = insects(12, seed=2).assign(
        striped=[1, "", -1, 0] * 3, big=["", "", "yes"] * 4, colour=["NA", "", "", "", "Red", ""] * 2
    )
    found = predicted(table, "--correct-from-table")
    model = recem.load(folder)
    for row, cells in table.iterrows():
        own = {name: cells[name] for name in ("striped", "big", "colour") if cells[name] not in ("", -1)}
        (expected,) = model.predict(table[row : row + 1], own)
        assert found.filter(like="concept:").loc[row].tolist() == pytest.approx([*expected.concepts.values()], abs=1e-5)
        assert found.at[row, "probability:bee"] == pytest.approx(expected.classes["bee"], abs=1e-5)
        assert found["corrected"].fillna("")[row] == "; ".join(expected.corrected)
    assert not predicted(table)["concept:striped"].isin([0, 1]).any()  # only on request
    assert "row 2, column 'colour': 'pink'" in predicted(table.assign(colour="pink"), "--correct-from-table")
    assert "no column of this model's concepts" in predicted(table.filter(like="feature"), "--correct-from-table")


def test_rows_far_outside_the_training_data_are_marked(predicted):
    table = insects(60, seed=3)
    table.loc[0, "feature_3"] = 1000
    table.loc[1, "feature_site"] = "water"
    table.loc[2, "feature_0"] = np.nan
    table.loc[3, ["feature_0", "feature_1", "feature_2", "feature_3", "feature_4"]] = 2.9
    found = predicted(table)
    assert found["outside_training"].tolist() == [True] * 4 + [False] * 56
    assert found["outside_in"][:3].tolist() == ["feature_3", "feature_site", "feature_0"]


def test_a_bad_row_leaves_the_earlier_file_and_no_input_is_replaced(folder, predicted, tmp_path, cli):
    table = insects(30)
    before = predicted(table)
    assert "row 31, column 'feature_0'" in predicted(table.assign(feature_0=[*table.feature_0[1:], "high"]))
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "out.csv"), before)
    assert sorted(file.name for file in tmp_path.iterdir()) == ["new.csv", "out.csv"]
    assert "is an input" in cli("predict", folder, tmp_path / "new.csv", "--out", tmp_path / "new.csv")[2]


@pytest.mark.parametrize("suffix", ["csv", "parquet", "jsonl"])
def test_memory_does_not_grow_with_the_rows(folder, tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(tables, "_MOST_BLOCK_ROWS", 512)
    model = recem.load(folder)

    def peak(rows):
        file, table = tmp_path / f"{rows}.{suffix}", insects(rows)
        if suffix == "jsonl":
            table.to_json(file, orient="records", lines=True)
        else:
            getattr(table, f"to_{suffix}")(file, index=False)
        tracemalloc.start()
        try:
            assert model.write_csv(file, tmp_path / "out.csv").rows == rows
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(3100) < 1.2 * peak(1600)


def test_an_embedding_is_read_as_in_training(tmp_path):
    table = feature_table(60)
    table = table.iloc[:, :4].assign(embedding=list(table.iloc[:, 4:].to_numpy(np.float32)))
    table.to_parquet(tmp_path / "t.parquet")
    model = recem.train(dataset="table", data=tmp_path / "t.parquet", set=BRIEF).model
    forms = (tmp_path / "t.parquet", table, np.stack(table.embedding))
    first, *others = ([one.classes for one in model.predict(form)] for form in forms)
    assert others == [first, first]


@pytest.mark.parametrize("finetune", [False, True])
def test_images_are_taken_from_a_folder(tmp_path, cli, finetune):
    names = [f"{row:02d}" for row in range(24)]
    for row, name in enumerate(names):
        picture(tmp_path / f"photos/part{row // 12}/{name}.png", row)
    (tmp_path / "meta").mkdir()
    table = tmp_path / "meta/t.csv"
    pd.DataFrame({"path": names, "label": np.arange(24) // 12, "red": np.arange(24) // 12}).to_csv(table, index=False)
    values = BRIEF | {"data.images": "../photos", "backbone.name": "cnn", "backbone.image_size": 8}
    values |= {"backbone.finetune": finetune, "train.engine": "torch"}
    recem.train(dataset="table", data=table, set=values, out=tmp_path / "model")
    command = ("predict", tmp_path / "model", "--out", tmp_path / "out.csv", "--json")
    assert "--images names another folder" in cli(*command, table)[2]
    assert json.loads(cli(*command, table, "--images", tmp_path / "photos")[1])["rows"] == 24
    by_table = pd.read_csv(tmp_path / "out.csv", dtype=str)
    picture(tmp_path / "photos/part2/green.png", 1000)
    assert json.loads(cli(*command, tmp_path / "photos")[1])["outside_training"] == 1
    by_folder = pd.read_csv(tmp_path / "out.csv")
    assert by_table["path"].tolist() == names
    assert by_folder["probability:0"][:24].tolist() == pytest.approx(by_table["probability:0"].astype(float), abs=1e-5)
