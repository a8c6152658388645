import json
import shutil
import socket

import pandas as pd
import pytest
from functions import FEW, function_study, run_here
from helpers import make_trial
from stores import fill

from recem import InputError, Study

PAIR = Study(
    "pair",
    compare={"z": {"model.kind": "cem"}, "a": {}},
    fixed={"metrics.heatmaps": 1},
    show=["test.sample_similarity"],
    seeds=2,
)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    def outcome(spec):
        values = {"model.kind": spec.configuration.values["model.kind"], "metrics.heatmaps": 1}
        return make_trial(values, seed=spec.seed, final=True).run()

    return fill(tmp_path_factory.mktemp("pair"), outcome, PAIR).folder.local


def test_a_packed_copy_has_the_same_report_and_nothing_private(trained, tmp_path, cli):
    whole = json.loads(cli("report", trained, "--json")[1])
    packed = json.loads(cli("pack", trained, "--to", tmp_path, "--json")[1])
    heatmaps = {f"figures/heatmaps{end}" for end in (".csv", ".pdf", ".svg", "_column.pdf", "_column.svg")}
    assert {*whole.pop("files")} - {*packed["files"]} == heatmaps
    for file in packed.pop("files"):
        assert (tmp_path / "report" / file).read_bytes() == (trained / "report" / file).read_bytes(), file
    assert packed == whole
    assert not {"models", "heatmaps"} & {path.name for path in tmp_path.iterdir()}
    assert pd.read_parquet(trained / "trials")["node"].tolist() == [socket.gethostname()] * 4
    assert pd.read_parquet(tmp_path / "trials")["node"].isna().tolist() == [True] * 4
    assert json.loads(cli("status", tmp_path, "--json")[1])["done"] == 4

    assert "packed copy" in cli("export", tmp_path, "--to", tmp_path / "model")[2]
    with pytest.raises(InputError, match="packed copy"):
        fill(tmp_path, None, PAIR)


def test_packing_overwrites_no_study_and_hides_no_damage(trained, tmp_path, cli):
    code, _, error = cli("pack", trained, "--to", trained)
    assert (code, "already holds a study" in error) == (2, True)
    shutil.copytree(trained, tmp_path / "damaged")
    (tmp_path / "damaged/curves/confirm1-000-s0.parquet").write_bytes(b"PAR1")
    code, _, error = cli("pack", tmp_path / "damaged", "--to", tmp_path / "copy")
    assert (code, "curves/confirm1-000-s0.parquet" in error, (tmp_path / "copy").exists()) == (2, True, False)


def test_packing_hides_no_damage_to_the_subjects(tmp_path, cli):
    run_here(function_study(), tmp_path / "study", **FEW)
    (tmp_path / "study/subjects.parquet").write_bytes(b"PAR1")
    code, _, error = cli("pack", tmp_path / "study", "--to", tmp_path / "copy")
    assert (code, "subjects.parquet" in error, (tmp_path / "copy").exists()) == (2, True, False)
