import csv
import shutil

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

import recem


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_the_page_works_offline_and_names_stay_text(tmp_path):
    names = ["<script>", "=1+1", "$x_{$"]
    rng = np.random.default_rng(0)
    rates = np.repeat(10 ** rng.uniform(-5, -1, 24), 2)
    kinds = np.repeat(["<img src=x onerror=alert(1)>", "@b|c"] * 12, 2)
    table = pd.DataFrame(dict(zip(names, [rates, kinds, [0] * 24 + [1] * 24], strict=True)))
    table["acc"] = 0.9 + 0.01 * np.log10(rates) + rng.normal(0, 0.002, 48)
    recem.analyze(table, "acc", names, log=names[0], out=tmp_path / "report")
    alone = shutil.copy(tmp_path / "report/index.html", tmp_path / "alone.html")
    with sync_playwright() as playwright:
        flags = [
            "--disable-background-networking",
            "--disable-component-update",
            "--host-resolver-rules=MAP * ~NOTFOUND",
        ]
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags).new_page(offline=True)
        events = []
        for kind in ("console", "pageerror", "dialog", "requestfailed"):
            page.on(kind, lambda event: events.append(event))
        page.goto(alone.as_uri())
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 100)") == [True] * 3
        assert page.locator("script").count() == 1
        assert page.locator("#trials th").all_inner_texts() == ["acc", *names]
        for descending in (False, True):
            page.locator("#trials th").nth(1).click()
            column = list(map(float, page.locator("#trials td:nth-child(2)").all_inner_texts()))
            assert column == sorted(column, reverse=descending)
        page.locator("input").fill("onerror")
        assert page.locator("#trials tbody tr:visible").count() == 24
        assert not events
    cells = {cell for file in (tmp_path / "report").rglob("*.csv") for row in csv.reader(file.open()) for cell in row}
    assert {"<script>", "'=1+1", "'@b|c"} <= cells
    assert not [cell for cell in cells if cell.startswith(("=", "@"))]
    assert "<" not in (tmp_path / "report/report.md").read_text()
