import pandas as pd
import pytest
from helpers import feature_table, read_own_table

from recem import InputError
from recem.concept.data.table import loading
from recem.files import tables


@pytest.mark.parametrize("limit", ["MOST_BYTES", "MOST_CELLS"])
def test_a_folder_of_parquet_files_counts_as_a_whole(tmp_path, monkeypatch, limit):
    (tmp_path / "more").mkdir()
    (tmp_path / "_SUCCESS").write_text("no table")
    for name in ("a", "more/b"):
        pd.DataFrame({"x": range(10)}).to_parquet(tmp_path / f"{name}.parquet")
    assert len(tables.read_table(tmp_path, ["x"]).cells) == 20
    monkeypatch.setattr(tables, limit, 10 if limit == "MOST_CELLS" else (tmp_path / "a.parquet").stat().st_size)
    assert len(tables.read_table(tmp_path / "a.parquet", ["x"]).cells) == 10
    with pytest.raises(InputError, match="limit"):
        tables.read_table(tmp_path, ["x"])


@pytest.mark.parametrize("suffix", ["csv", "parquet", "jsonl"])
def test_too_many_rows_are_refused_before_any_is_parsed(monkeypatch, suffix):
    table = feature_table(60).assign(note='two\n"lines"')
    content = table.to_json(orient="records", lines=True) if suffix == "jsonl" else table
    content = "Insects\n" + table.to_csv(index=False) + ",,,\n\n" if suffix == "csv" else content
    monkeypatch.setattr(loading, "MOST_SAMPLES", 60)
    assert read_own_table(content, suffix).classes
    monkeypatch.setattr(loading, "MOST_SAMPLES", 59)
    monkeypatch.setattr(tables, "_assemble", None)
    with pytest.raises(InputError, match="more than the limit of 59 rows"):
        read_own_table(content, suffix)
