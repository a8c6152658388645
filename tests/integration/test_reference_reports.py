"""The published studies in `reports/`."""

import json
import re
import shutil

import pandas as pd
import pytest
from helpers import ROOT

REPORTS = ROOT / "reports"


def leaves(value, path=()):
    if not isinstance(value, dict | list):
        return {path: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {place: leaf for key, inner in items for place, leaf in leaves(inner, (*path, key)).items()}


def test_a_published_store_rebuilds_to_the_published_summary(tmp_path, cli):
    study = REPORTS / "sensitivity-wbcatt"
    shutil.copytree(study, tmp_path / "store", ignore=shutil.ignore_patterns("report"))
    code, output, error = cli("report", tmp_path / "store", "--json")
    assert code == 0, error
    published = (study / "report/summary.json").read_text()
    rounded = json.loads(published, parse_float=lambda text: pytest.approx(float(text), rel=1e-6))
    assert leaves(json.loads(output)) == leaves(rounded)


def test_the_reports_are_small_and_hold_nothing_private():
    files = [file for file in REPORTS.rglob("*.*") if file.name != "index.html" and "__pycache__" not in file.parts]
    assert sum(file.stat().st_size for file in files) < 20e6
    assert not [file for file in files if "heatmaps" in str(file.relative_to(REPORTS)) or file.suffix == ".safetensors"]
    for file in files:
        if file.suffix in (".json", ".md", ".csv", ".tex"):
            assert not re.search(r"""(^|[\s"'=,])/\w+/|localhost""", file.read_text()), file
    stores = list(REPORTS.glob("*/trials"))
    assert stores
    assert all(pd.read_parquet(trials)["node"].isna().all() for trials in stores)


@pytest.mark.parametrize("page", sorted(REPORTS.glob("*/report/report.md")), ids=lambda page: page.parts[-3])
def test_a_caption_that_refers_to_its_csv_file_links_to_it(page):
    captions = [line for line in page.read_text().splitlines() if "CSV file has" in line]
    assert [caption for caption in captions if "[CSV](" not in caption] == []
