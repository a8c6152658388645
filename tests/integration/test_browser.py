"""The page as its reader gets it: `index.html` alone in an empty folder, with no network."""

import base64
import csv
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright
from pypdf import PdfReader

import recem
from recem import Choice, Log, Study

pytestmark = [
    pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium"),
    pytest.mark.xdist_group("browser"),
    pytest.mark.every_figure,
]
MARKUP = "</script><img src=x onerror=alert(1)>"
ODD_NAME = "=β_{$ & <b>жé"
EXTRA = [f"val.recall_{letter}" for letter in "abcdefgh"]
PHONE = {"width": 390, "height": 844}


def train(config, trial):
    if config["lr"] > 0.4:
        raise RuntimeError(MARKUP)
    peak = -2.5 + (config["cell"] == "gru")
    noise = np.random.default_rng(trial.seed).normal(0, 0.001)
    accuracy = 0.9 - 0.02 * (np.log10(config["lr"]) - peak) ** 2 + noise
    for epoch in range(5):
        trial.report(epoch, val_loss=(epoch - 3) ** 2 + 1 - accuracy)
    return {"val.accuracy": accuracy, "test.accuracy": accuracy - 0.01} | dict.fromkeys(EXTRA, 0.5 + noise)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Its results, and its report's folder."""
    space = {
        "lr": Log(1e-4, 1),
        "cell": Choice("mlp", "gru"),
        "layers": Choice(1, 2, 3),
        ODD_NAME: Choice(MARKUP, "@b|c"),
    }
    defaults = {"lr": 0.1, "cell": "mlp", "layers": 2, ODD_NAME: "@b|c"}
    declared = Study(
        "odd", question=MARKUP, train=train, space=space, defaults=defaults, objective="val.accuracy", show=[*EXTRA]
    )
    out = tmp_path_factory.mktemp("study")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TEST_EVERY_FIGURE", "1")
        # The extra metrics only widen a table.
        patch.setattr("recem.function.findings.FunctionFindings.watched_metrics", lambda _: [])
        results = declared.run(out=out, address="none", explore=24, optimize=0, confirm=1, confirm_seeds=3)
    return results, out / "report"


@pytest.fixture(scope="module")
def browser():
    flags = ["--disable-background-networking", "--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a report's page. Any error, dialog or request fails the test."""
    events = []
    contexts = []

    def open_alone(report, **options):
        (tmp_path / "mail").mkdir(exist_ok=True)
        alone = shutil.copy(report / "index.html", tmp_path / "mail/index.html")
        contexts.append(browser.new_context(offline=True, permissions=["clipboard-read", "clipboard-write"], **options))
        page = contexts[-1].new_page()
        page.set_default_timeout(120_000)
        for kind in ("console", "pageerror", "dialog", "requestfailed"):
            page.on(kind, lambda event: events.append(event))
        page.goto(alone.as_uri())
        return page

    yield open_alone
    for context in contexts:
        context.close()
    assert not events


def shown_trials(page):
    return page.locator("#listing-trials tbody th").all_inner_texts()


def test_the_first_screen_has_the_answer_and_its_command_can_be_copied(study, visit):
    results, report = study
    page = visit(report)
    assert f"learning rate to {results.recommendation['lr']}" in page.locator(".verdict").inner_text()
    for part in (".standing", "#table-answer_settings", "#table-answer_scores", ".answer .notice", ".answer pre"):
        box = page.locator(part).first.bounding_box()
        assert box["y"] + box["height"] <= page.viewport_size["height"], part
    page.locator(".answer").get_by_role("button", name="Copy").press("Enter")
    page.get_by_role("button", name="Copied").wait_for()
    assert page.evaluate("navigator.clipboard.readText()") == results.summary["recommendation"]["command"]


def test_every_export_is_in_the_page(study, visit):
    results, report = study
    page = visit(report)
    links = page.locator("a[download]").evaluate_all("links => links.map(link => [link.download, link.href])")
    inlined = {(name, base64.b64decode(href.partition(";base64,")[2])) for name, href in links}
    assert inlined == {((report / file).name, (report / file).read_bytes()) for file in results.summary["files"]}
    for name in ("val_accuracy_effects_column.pdf", "val_accuracy_indices.svg", "scores.tex", "trials.csv"):
        with page.expect_download() as download:
            page.locator(f"a[download='{name}']").click()
        assert (download.value.suggested_filename, download.value.path().read_bytes()) in inlined
    assert all(page.evaluate("[...document.images].map(image => image.naturalWidth > 100)"))


def test_every_link_leads_to_its_place_and_the_contents_stay_in_view(study, visit):
    page = visit(study[1])
    links = page.locator("a:not([download])").evaluate_all("links => links.map(link => link.getAttribute('href'))")
    ids = page.evaluate("[...document.querySelectorAll('[id]')].map(element => element.id)")
    assert len(ids) == len(set(ids))
    assert set(links) <= {f"#{name}" for name in ids}
    assert page.locator("#what-matters li").count() == page.locator("#what-matters li a.see").count() > 0
    page.locator("#what-matters").get_by_label("Effects on validation accuracy").first.click()
    assert 0 <= page.locator("h3", has_text="Effects on validation accuracy").first.bounding_box()["y"] < 100
    assert 0 <= page.locator("nav").bounding_box()["y"] < 50


def test_the_trials_are_filtered_counted_and_sorted(study, visit):
    trials = study[0].trials.set_index("trial_id")
    page = visit(study[1])
    table = page.locator("#listing-trials")
    assert table.locator("tr.best th").all_inner_texts() == [trials["val.accuracy"].idxmax()]
    page.get_by_label("Search the trials").fill("gru 3")
    wanted = trials.query("cell == 'gru' and layers == 3")
    assert sorted(shown_trials(page)) == sorted(wanted.index)
    assert table.get_by_role("status").inner_text() == f"{len(wanted)} of {len(trials)} trials"

    table.get_by_role("button", name="Clear filters").click()
    table.get_by_label("Cell", exact=True).select_option(label="mlp")
    table.get_by_label("Learning rate from").fill("0.001")
    table.get_by_label("Learning rate to").fill("0.05")
    table.get_by_role("button", name="Learning rate").press("Enter")
    wanted = trials.query("cell == 'mlp' and 0.001 <= lr <= 0.05")
    shown = shown_trials(page)
    assert (sorted(shown), trials["lr"][shown].is_monotonic_increasing) == (sorted(wanted.index), True)

    page.locator("nav a", has_text="Methods").click()
    page.wait_for_function("history.state !== null")
    page.goto("about:blank")
    page.go_back()
    assert (shown_trials(page), table.get_by_label("Learning rate to").input_value()) == (shown, "0.05")
    before = table.locator("tbody th").first.bounding_box()["x"]
    assert table.locator(".scroll").evaluate("box => (box.scrollLeft = 500, box.scrollLeft)") == 500
    assert table.locator("tbody th").first.bounding_box()["x"] == before


def test_a_trial_opens_by_keyboard_with_its_curves_and_its_command(study, visit):
    results, report = study
    trial = results.trials.query("phase == 'explore' and status == 'complete'").iloc[3]
    page = visit(report)
    page.get_by_role("button", name=trial["trial_id"]).press("Enter")
    dialog = page.get_by_role("dialog")
    points = [float(text.partition(": ")[2]) for text in dialog.locator("circle title").all_text_contents()]
    assert points == pytest.approx(results.epochs.query("trial_id == @trial.trial_id")["val_loss"].tolist(), rel=1e-3)
    assert "best epoch 3" in dialog.inner_text()
    namespace = {}
    exec(dialog.locator("pre").inner_text(), namespace)
    assert namespace["config"] == {name: trial[name] for name in ("lr", "cell", "layers", ODD_NAME)}
    page.keyboard.press("Escape")
    assert page.evaluate("document.activeElement.textContent") == trial["trial_id"]


def test_a_users_text_stays_text(study, visit):
    results, report = study
    page = visit(report)
    page.get_by_role("button", name=results.trials.query("status == 'failed'")["trial_id"].iloc[0]).click()
    assert MARKUP in page.get_by_role("dialog").locator(".notice").inner_text()
    assert page.locator("header p").inner_text() == MARKUP
    assert page.locator("img[onerror], b").count() == 0
    cells = {cell for file in report.rglob("*.csv") for row in csv.reader(file.open()) for cell in row}
    assert {MARKUP, f"'{ODD_NAME}", "'@b|c"} <= cells
    assert not [cell for cell in cells if cell.startswith(("=", "@"))]
    assert "<" not in re.sub(r"```.*?```", "", (report / "report.md").read_text(), flags=re.DOTALL)


def test_no_column_is_lost_in_print(study, visit, tmp_path):
    page = visit(study[1])
    cells = page.locator(".scroll th, .scroll tbody td").evaluate_all(
        "cells => cells.map(cell => (cell.querySelector('button') ?? cell).textContent)"
    )
    assert page.locator(".table.split").count()
    page.pdf(path=tmp_path / "page.pdf", prefer_css_page_size=True)
    pages = PdfReader(tmp_path / "page.pdf").pages
    assert [round(float(side)) for side in pages[0].mediabox.upper_right] == pytest.approx([595, 842], abs=1)
    printed = "".join("".join(own.extract_text().replace("ﬁ", "fi").replace("ﬀ", "ff").split()) for own in pages)
    assert not [cell for cell in set(cells) if "".join(cell.split()) not in printed]
    # Text that runs over the paper's edge would still be in the file.
    page.set_viewport_size({"width": 688, "height": 1000})
    page.emulate_media(media="print")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert page.evaluate("document.documentElement.scrollWidth") <= 688


def test_the_page_fits_a_phone_and_has_a_dark_mode(study, visit):
    page = visit(study[1], viewport=PHONE, color_scheme="dark")
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    assert page.locator("#table-answer_scores").bounding_box()["width"] < PHONE["width"]
    assert max(page.evaluate("[...document.images].map(image => image.naturalWidth)")) < PHONE["width"]
    paper, ink = page.evaluate("['backgroundColor', 'color'].map(key => getComputedStyle(document.body)[key])")
    assert max(map(int, re.findall(r"\d+", paper))) < 50 < 200 < min(map(int, re.findall(r"\d+", ink)))


def test_ten_thousand_trials_open_in_seconds(visit, tmp_path):
    rng = np.random.default_rng(0)
    depths = rng.integers(0, 6, 10_000)  # six configurations are too few to analyse, which spares the time
    table = pd.DataFrame({"depth": depths, "kind": np.array(list("pqrstu"))[depths]})
    table["acc"] = 0.8 + 0.01 * depths + rng.normal(0, 0.01, 10_000)
    recem.analyze(table, "acc", "depth,kind", out=tmp_path / "report")
    page = visit(tmp_path / "report")
    browser = page.context.new_cdp_session(page)
    browser.send("Performance.enable", {"timeDomain": "threadTicks"})  # processor time, which other tests cannot take
    page.reload()
    status = page.get_by_role("status")
    assert status.inner_text() == "All 10,000 trials; the first 200 are shown"
    metrics = {metric["name"]: metric["value"] for metric in browser.send("Performance.getMetrics")["metrics"]}
    assert 0 < metrics["TaskDuration"] < 10
    page.get_by_label("Accuracy from").fill("0.865")
    assert status.inner_text() == f"{(table['acc'].round(5) >= 0.865).sum()} of 10,000 trials"


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs TeX")
def test_the_latex_tables_and_the_narrow_figures_compile(study, tmp_path):
    report = study[1]
    tables = [rf"\input{{{file}}}" for file in sorted(report.glob("tables/*.tex"))]
    figures = [rf"\includegraphics{{{file}}}" for file in sorted(report.glob("figures/*_column.pdf"))]
    preamble = r"\documentclass{article}\usepackage{booktabs,longtable,graphicx}\begin{document}"
    (tmp_path / "paper.tex").write_text("\n\n".join([preamble, *tables, *figures, r"\end{document}"]))
    command = ["pdflatex", "-no-shell-escape", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout[-2000:]
    assert "onerror=alert(1)" in "".join(own.extract_text() for own in PdfReader(tmp_path / "paper.pdf").pages)
