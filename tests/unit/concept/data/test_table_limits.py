import pandas as pd
import pytest

from recem import InputError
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
