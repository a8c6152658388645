"""The page as its reader gets it: `index.html` alone in an empty folder, with no network."""

import base64
import csv
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT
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
def birds(tmp_path_factory):
    """The folder of a published study's report, which has every section."""
    out = tmp_path_factory.mktemp("birds")
    command = [sys.executable, "-m", "recem", "report", ROOT / "reports/sensitivity-cub", "--to", out]
    subprocess.run(command, check=True, env=os.environ | {"TEST_EVERY_FIGURE": "1"})
    return out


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
    page.get_by_label("Unfold all").check()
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
    heading = "Effects on validation accuracy, among the runs that work"
    page.locator("#what-matters").get_by_label(heading).first.click()
    assert 0 <= page.locator("h3", has_text=heading).bounding_box()["y"] < 100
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
    page.get_by_label("Unfold all").check()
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
    page.get_by_label("Accuracy (%) from").fill("86.5")
    assert status.inner_text() == f"{(table['acc'].round(5) >= 0.865).sum()} of 10,000 trials"


def test_a_full_report_prints_on_about_ten_pages_and_a_link_unfolds_its_target(birds, visit, tmp_path):
    page = visit(birds)
    page.pdf(path=tmp_path / "page.pdf", prefer_css_page_size=True)
    assert 8 <= len(PdfReader(tmp_path / "page.pdf").pages) <= 12
    assert not page.locator("#listing-concepts").is_visible()
    page.locator("nav a", has_text="Concepts").click()
    assert page.locator("#listing-concepts").is_visible()


def test_a_label_is_sought_as_a_whole(birds, visit):
    page = visit(birds)
    page.get_by_label("Search the trials").fill("Finalist 1")
    assert sorted(shown_trials(page)) == [f"confirm1-001-s{seed}" for seed in range(5)]


def test_a_range_filter_is_in_its_columns_units_and_shows_all_that_is_typed(birds, visit):
    page = visit(birds)
    field = page.get_by_label("Validation accuracy under corrections (%) from")
    field.fill("93.400")
    scores = pd.read_csv(birds / "tables/trials.csv")["val.intervention_accuracy"]
    assert len(shown_trials(page)) == (scores >= 0.934).sum() > 0
    assert field.evaluate("field => field.scrollWidth <= field.clientWidth")


def test_the_concepts_and_the_classes_can_be_read_on_a_phone(birds, visit):
    page = visit(birds, viewport=PHONE)
    page.get_by_label("Unfold all").check()
    for name in ("concepts", "classes"):
        boxes = [cell.bounding_box() for cell in page.locator(f"#listing-{name} tbody tr").first.locator("> *").all()]
        assert boxes[0]["width"] < 0.4 * PHONE["width"]
        assert boxes[2]["x"] + boxes[2]["width"] <= PHONE["width"]


def test_back_closes_a_trial_and_closing_it_leaves_no_step_behind(study, visit):
    page = visit(study[1])
    trial = page.locator("#listing-trials tbody button").first
    trial.click()
    page.evaluate("history.back()")
    page.get_by_role("dialog").wait_for(state="detached")
    trial.click()
    page.get_by_role("button", name="Close").click()
    page.wait_for_function("!history.state?.trial")
    page.go_back()
    assert page.url == "about:blank"


def test_the_glossary_has_every_term_that_the_page_explains(birds, visit):
    page = visit(birds)
    page.locator("nav a", has_text="Glossary").click()
    terms = page.locator("#glossary dt").all_inner_texts()
    assert terms == sorted(set(page.locator(".terms dt").all_text_contents()), key=lambda term: term[:-1].lower())
    assert "Total index:" in terms


def test_each_trial_says_how_it_ended(visit, tmp_path):
    def train(config, trial):
        for epoch in range(10):
            trial.report(epoch, val_loss=1 + 5 / (1 + epoch) * (config["x"] < 0.25))
        if config["x"] > 0.875:
            return {"val.accuracy": float("nan")}
        return {"val.accuracy": 0.1 if config["x"] > 0.75 else 0.9 + 0.01 * config["x"]}

    study = Study("ends", train=train, space={"x": recem.Uniform(0, 1)}, defaults={"x": 0.5}, objective="val.accuracy")
    trials = study.run(out=tmp_path / "study", address="none", explore=32, seeds=1, optimize=0, confirm=0).trials
    page = visit(tmp_path / "study/report")
    ranges = {
        "still improving": (0, 0.25),
        "converged": (0.25, 0.75),
        "collapsed": (0.75, 0.875),
        "diverged": (0.875, 1),
    }
    for outcome, (low, high) in ranges.items():
        page.get_by_label("Outcome", exact=True).select_option(label=outcome)
        assert set(shown_trials(page)) == set(trials["trial_id"][trials["x"].between(low, high)]), outcome


def test_a_finding_links_to_the_table_that_has_its_number(visit, tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"lr": 10 ** rng.uniform(-5, -1, 120), "decay": rng.random(120), "idle": rng.random(120)})
    table["acc"] = np.where(table["lr"] > 0.02, 0.1, 0.85 + 0.04 * table["decay"]) + rng.normal(0, 0.002, 120)
    recem.analyze(table, "acc", "lr,decay,idle", log="lr", out=tmp_path / "report")
    page = visit(tmp_path / "report")
    finding = page.locator("#what-matters li", has_text=re.compile("runs that work.*[Dd]ecay")).first
    share = re.search(r"(\d+)% (\[.*?\])", finding.inner_text())
    heading = page.locator(finding.locator("a.see").get_attribute("href"))
    linked = heading.locator("xpath=following::table[1]")
    assert f"{share[1]} {share[2]}" in linked.locator("tr", has_text="Decay").inner_text()


def test_a_one_column_figure_fits_a_column_and_keeps_its_panels(birds):
    for file in birds.glob("figures/*_column.pdf"):
        across, down = (float(side) / 72 for side in PdfReader(file).pages[0].mediabox.upper_right)
        assert (across, down <= 8.5) == (pytest.approx(3.3, abs=0.1), True), file.name
        forms = (file.with_suffix(".svg"), file.with_name(file.name.replace("_column.pdf", ".svg")))
        assert len({form.read_text().count('id="axes_') for form in forms}) == 1, file.name


def test_the_methods_paragraph_needs_no_editing(birds, visit):
    paragraph = visit(birds).locator("#methods .copyable").first.inner_text()
    assert "We studied RECEM on CUB" in paragraph
    assert "changed share corrected in training from 0.25 to 0.45" in paragraph
    assert not re.search(r"\b(val|test|model|loss)\.[a-z]|--[a-z]|`", paragraph)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs TeX")
def test_the_latex_tables_and_the_narrow_figures_compile_and_fit_a4(study, birds, tmp_path):
    reports = (study[1], birds)
    tables = [rf"\input{{{file}}}" for report in reports for file in sorted(report.glob("tables/*.tex"))]
    figures = [rf"\includegraphics{{{file}}}" for report in reports for file in report.glob("figures/*_column.pdf")]
    preamble = r"\documentclass[a4paper]{article}\usepackage{booktabs,longtable,graphicx}\begin{document}"
    (tmp_path / "paper.tex").write_text("\n\n".join([preamble, *tables, *figures, r"\end{document}"]))
    command = ["pdflatex", "-no-shell-escape", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout[-2000:]
    assert not re.findall(r"Overfull \\hbox.*", done.stdout)
    printed = "".join(own.extract_text() for own in PdfReader(tmp_path / "paper.pdf").pages)
    assert "onerror=alert(1)" in printed
