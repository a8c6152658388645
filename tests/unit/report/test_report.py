import errno
import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from stores import SEARCH, fill, scored

from recem import Choice, Claim, Study, Uniform
from recem.concept.analysis import health
from recem.files.folder import Folder
from recem.records import Outcome
from recem.report.render import escaping, latex

BY_MIXUP = scored(lambda settings, split: 0.02 * np.log10(settings.loss.mixup))


@pytest.fixture
def report(cli):
    def build(out):
        code, output, error = cli("report", out, "--json")
        assert code == 0, error
        return json.loads(output)

    return build


@pytest.mark.every_figure
def test_a_search_is_ranked_confirmed_and_reproducible(tmp_path, report):
    fill(tmp_path / "a", BY_MIXUP)
    summary = report(tmp_path / "a")
    main = summary["metrics"]["val.intervention_accuracy"]
    assert (main["verdict"], next(iter(main["parameters"]))) == ("ranked", "loss.mixup")
    assert list(summary["metrics"]["val.concept_accuracy"]["parameters"]) == ["loss.mixup"]
    assert summary["recommendation"]["settings"]["loss.mixup"] > 0.7
    page = (tmp_path / "a/report/report.md").read_text()
    # The loss rises by 0.04 over the range where the accuracies do, so only it is at odds with the objective.
    ((other, cost),) = re.findall(r"Those values leave (.+?) up to (\S+)", page)
    assert (other, float(cost)) == ("validation concept loss under corrections", pytest.approx(0.04, abs=0.003))
    shutil.copytree(tmp_path / "a", tmp_path / "b", ignore=shutil.ignore_patterns("report"))
    program = """
import sys
from recem.cli import main
try:
    main()
finally:
    assert not {"torch", "ray"} & {*sys.modules}
"""
    subprocess.run([sys.executable, "-c", program, "report", tmp_path / "b"], check=True)
    for file in (tmp_path / "a/report").rglob("*.*"):
        assert file.read_bytes() == (tmp_path / "b" / file.relative_to(tmp_path / "a")).read_bytes(), file


def test_no_number_of_seeds_decides_a_claim_on_too_few_samples(tmp_path, report):
    def outcome(spec):
        """The two differ on 9 of 40 samples, whatever the seed, and by one sample in all."""
        correct = np.r_[[spec.label == "a"] * 5, [spec.label == "b"] * 4, [True] * 31].astype(float)
        found = Outcome(metrics={"test.task_accuracy": correct.mean(), "val.intervention_accuracy": 0.8})
        found.add("samples", 40, split="test", sample=range(40), task_accuracy=correct)
        return found

    fill(tmp_path, outcome, Study("few", compare={"a": {}, "b": {"beta.max": 0}}, claims=[Claim("", "a", "b")]))
    (claim,) = report(tmp_path)["claims"]
    assert (claim["verdict"], claim["seeds_needed"], claim["sample_too_small"]) == ("undecided", None, True)
    assert "the test sample is too small for any number of seeds" in (tmp_path / "report/report.md").read_text()


def test_settings_that_only_one_model_reads_are_searched_with_it(tmp_path, report):
    vary = {
        "model.kind": Choice("cem", "recem"),
        "model.imbalance": Choice("true", "false"),
        "train.epochs": Uniform(2, 9),
    }
    gain = scored(lambda s, split: (s.model.kind == "recem") * 0.02 * np.log10(s.loss.mixup))
    fill(tmp_path, gain, vary=vary, counts={"explore": 32, "confirm": 0})
    found = report(tmp_path)["metrics"]["val.task_accuracy"]["parameters"]
    # The parent's halves differ by 1, and its child varies by 1/3 in one of them.
    assert [found[name]["first_order"] for name in ("model.kind", "loss.mixup")] == pytest.approx([0.6, 0.2], abs=0.04)


def test_the_defaults_stand_when_only_test_favours_another(tmp_path, report):
    fill(tmp_path, scored(lambda s, split: 0.1 * (split == "test" and s.loss.mixup != 0.1)), counts={"explore": 4})
    summary = report(tmp_path)
    assert summary["recommendation"]["label"] == "defaults"
    assert summary["metrics"]["val.intervention_accuracy"]["verdict"] == "inconclusive"
    assert "parameters" not in summary["metrics"]["val.intervention_accuracy"]
    assert summary["next_command"].endswith(f"--out {tmp_path} --explore 32 --seeds 2")


def test_several_objectives_have_a_pareto_front(tmp_path, report):
    fill(
        tmp_path,
        BY_MIXUP,
        objectives=["val.task_accuracy", "val.intervention_loss"],
        counts={"explore": 6, "optimize": 2},
    )
    assert len(report(tmp_path)["pareto"]) == 8  # one is maximised and its twin minimised, so none is beaten


def test_claims_are_judged_on_paired_seeds(tmp_path, report):
    compare = {"a": {"loss.mixup": 1}, "b": {"loss.mixup": 0.1}, "c": {"loss.mixup": 0.1, "beta.max": 0}}
    claims = [
        Claim("", "a", "b"),
        Claim("", "b", "a"),
        Claim("", "b", "c"),
        Claim("", "b", "a", "test.intervention_loss"),
    ]
    fill(tmp_path, BY_MIXUP, Study("claims", compare=compare, claims=claims))
    assert [claim["verdict"] for claim in report(tmp_path)["claims"]] == [
        "supported",
        "contradicted",
        "undecided",
        "supported",
    ]
    assert "nothing here can refute" in (tmp_path / "report/report.md").read_text()


def test_a_comparison_of_frozen_and_fine_tuned_is_not_called_frozen(tmp_path, report):
    compare = {"a": {}, "b": {"backbone.finetune": True}}
    store = fill(tmp_path, BY_MIXUP, Study("mixed", compare=compare, claims=[Claim("", "b", "a")], seeds=1))
    store.manifest.study = store.study.replace(data=store.study.data.replace(backbone={"name": "resnet18"}))
    store.save_study()
    assert report(tmp_path)["claims"][0]["holds_for"] == "digits with a frozen or fine-tuned resnet18"
    assert "features are frozen" not in (tmp_path / "report/report.md").read_text()


@pytest.mark.parametrize(("margin", "below"), [(0.0001, False), (0.01, True)])
def test_an_undecided_claim_is_bounded_or_gets_more_seeds(tmp_path, report, margin, below):
    claims = [Claim("", "b", "a")]
    study = Study("tie", compare={"a": {}, "b": {"model.kind": "cbm_fuzzy"}}, claims=claims, margin=margin)
    fill(tmp_path, scored(lambda settings, split: 0), study)
    (claim,) = report(tmp_path)["claims"]
    assert (claim["verdict"], claim["below_margin"]) == ("undecided", below)
    page = (tmp_path / "report/report.md").read_text()
    assert (f"--confirm-seeds {claim['seeds_needed']}" in page) != below
    assert below or claim["seeds_needed"] > 5
    assert "| Epoch limit (train.epochs) | 8 | 40 |" in page  # a difference that the study never declared


@pytest.mark.parametrize(("early", "ok"), [(0.5, False), (0.599, True), (0.7, True)])
def test_weights_kept_past_their_best_are_flagged(early, ok):
    epochs = pd.DataFrame({"trial_id": "a", "beta": [0.1, 0.2], "monitor": [early, 0.6], "kept": [False, True]})
    assert [check.ok for check in health.of_warm_up(epochs)] == [ok]
    assert not list(health.of_warm_up(epochs.assign(beta=np.nan)))


@pytest.mark.parametrize(("kept", "ok"), [([True, False], False), ([False, True], True)])
def test_weights_kept_within_the_warm_up_are_flagged(kept, ok):
    epochs = pd.DataFrame({"trial_id": "a", "beta": [0.1, 0.2], "kept": kept})
    assert [check.ok for check in health.of_early_keep(epochs, pd.Series({"a": 0.2}))] == [ok]


def test_the_convergence_check_names_the_configurations_behind():
    monitors = {"a": ("joint", [1, 0.5]), "b": ("concepts", [1, 0.999]), "c": ("joint", [1, 0.999])}
    epochs = pd.DataFrame(
        {"trial_id": trial, "stage": stage, "epoch": epoch, "monitor": value, "kept": epoch == 1}
        for trial, (stage, values) in monitors.items()
        for epoch, value in enumerate(values)
    )
    (check,) = health.of_training(epochs, pd.Series({"a": "slow", "b": "quick", "c": "quick"}))
    assert not check.ok
    assert "in 33% of trials, and in most of those of slow." in check.text


@pytest.mark.parametrize(
    ("outcome", "most", "state", "words"),
    [
        (BY_MIXUP, 0, "empty", "no trial has finished"),
        (BY_MIXUP, 5, "unfinished", "5 of 65 trials are done"),
        (BY_MIXUP, 51, "unfinished", "51 of 65 trials are done"),
        (lambda spec: Outcome("failed", "out of <b>memory"), None, "failed", "out of &lt;b&gt;memory"),
    ],
)
def test_a_study_without_findings_says_so(tmp_path, report, outcome, most, state, words):
    fill(tmp_path, outcome, SEARCH, most)
    assert report(tmp_path)["state"] == state
    assert all(words in (tmp_path / "report" / page).read_text() for page in ("index.html", "report.md"))


def test_a_read_only_study_is_reported_to_another_folder(tmp_path, cli, monkeypatch):
    fill(tmp_path / "study", BY_MIXUP, SEARCH, 3)
    write = Folder.write

    def write_elsewhere(folder, file, content):  # permissions would not hold back root
        if folder.local.is_relative_to(tmp_path / "study"):
            raise OSError(errno.EROFS, "Read-only file system", folder.name(file))
        write(folder, file, content)

    monkeypatch.setattr(Folder, "write", write_elsewhere)
    code, _, error = cli("report", tmp_path / "study")
    assert (code, "Name another folder with --to DIR." in error) == (2, True)
    assert cli("report", tmp_path / "study", "--to", tmp_path / "copy")[0] == 0
    assert "3 of 65 trials are done" in (tmp_path / "copy/index.html").read_text()


def test_escaping():
    assert escaping.markdown("a_b | *c* [d](e) _f_\n# g") == r"a_b \| \*c\* \[d\](e) \_f\_ \# g"
    assert r"50\% \textbackslash{}input\{a\_b\}" in latex.escaped(r"50% \input{a_b}")
    assert escaping.csv(pd.DataFrame({"-x": [-1.5], "y": ["-a"]})) == "'-x,y\n-1.5,'-a\n"
    assert escaping.fence("a ``` b") == "````"
