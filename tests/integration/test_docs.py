"""The manual's commands, run as a reader would."""

import contextlib
import json
import os
import re
import runpy
import socket
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, TINY, wait_for

import recem


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def shell(script, folder, **environment):
    done = subprocess.run(
        ["bash", "-ec", script], cwd=folder, env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.ray
def test_a_table_goes_through_study_report_export_and_correction(tmp_path):
    folder = tmp_path / "my insects"
    folder.mkdir()
    for name, code in zip(("make_insects.py", "my_study.py"), blocks("own-data.md", "python"), strict=True):
        (folder / name).write_text(code)
    output = shell("\n".join(blocks("own-data.md", "sh")), folder)
    assert all(
        words in output for words in ("Ray dashboard: http://127.0.0.1:", "insects (finished)", "realigned from")
    )
    assert (folder / "runs/insects/report/index.html").exists()
    scores = json.loads((folder / "model/model.json").read_text())["scores"]
    trials = pd.read_parquet(folder / "runs/insects/trials").set_index("trial_id")
    assert scores["trial"]["test.task_accuracy"] == trials.at[scores["trial_id"], "test.task_accuracy"] > 0.6


@pytest.mark.ray
def test_a_job_is_submitted_to_the_local_cluster(tmp_path):
    with_own_ray = {"RAY_TMPDIR": str(Path.home() / "r")}
    Path(with_own_ray["RAY_TMPDIR"]).mkdir()
    with socket.socket() as dashboard_port:
        with contextlib.suppress(OSError):  # a Ray beside this test may hold it already
            dashboard_port.bind(("127.0.0.1", 8265))
            dashboard_port.listen()
        started = shell(f"python {ROOT}/cluster/local.py start --nodes 1", tmp_path, **with_own_ray)
    try:
        flags = f"--explore 1 --seeds 1 --optimize 0 --confirm 0 --out '{tmp_path}/a run' {' '.join(TINY)}"
        shell(f"{ROOT}/cluster/submit.sh {started.split()[-1]} sensitivity {flags}", tmp_path, **with_own_ray)
        wait_for((tmp_path / "a run/report/summary.json").exists)
    finally:
        shell(f"python {ROOT}/cluster/local.py stop", tmp_path, **with_own_ray)
    assert pd.read_parquet(tmp_path / "a run/trials")["status"].tolist() == ["complete"]


def test_the_example_model_and_data_set_train(tmp_path):
    (tmp_path / "own.py").write_text(*blocks("extending.md", "python"))
    concepts = np.eye(2)[np.arange(40) % 2]
    arrays = {"x": concepts, "c": concepts, "y": np.arange(40) % 2}
    np.savez(tmp_path / "birds.npz", **{f"{s}_{k}": v for s in ("train", "val", "test") for k, v in arrays.items()})
    flags = "--dataset arrays --data birds.npz --set model.kind=sparse_cem --set custom.sparsity=1 --json"
    assert json.loads(shell(f"recem train --import own.py {flags}", tmp_path))["test.task_accuracy"] == 1


def test_the_settings_page_is_current():
    assert runpy.run_path(str(ROOT / "docs/make_settings.py"))["render"]() == (ROOT / "docs/settings.md").read_text()


def test_the_reference_is_current_and_has_every_public_name():
    page = (ROOT / "docs/reference.md").read_text()
    assert runpy.run_path(str(ROOT / "docs/make_reference.py"))["render"]() == page
    assert sorted(re.findall(r"^### `(\w+)`", page, re.MULTILINE)) == sorted(recem.__all__)


def test_every_link_leads_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("reports/**/*.md")]:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), (page, target)


def test_every_link_to_a_section_of_the_manual_finds_its_heading():
    for page in [ROOT / "README.md", ROOT / "reports/README.md", *ROOT.glob("docs/*.md")]:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#([^)]+)\)", page.read_text()):
            headings = re.findall(r"^#+ (.+)", (page.parent / (target or page.name)).read_text(), re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
            assert anchor in anchors, (page, target, anchor)


def test_the_wheel_holds_the_studies_and_templates(tmp_path):
    shell(f"python -m build --wheel --no-isolation --outdir . {ROOT}", tmp_path)
    names = set(zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist())
    assert {
        "recem/_studies/sensitivity.py",
        "recem/_studies/published/baselines.csv",
        "recem/report/render/templates/index.html",
        "recem/py.typed",
    } <= names


def test_the_first_function_study_in_the_manual_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(blocks("python.md", "python")[0])
    assert runpy.run_path("mine.py")["results"].recommendation["lr"] > 0.05


def test_the_study_in_the_readme_finds_the_optimum(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(*blocks("../README.md", "python"))
    assert 0.005 < runpy.run_path("mine.py")["results"].recommendation["lr"] < 0.02
