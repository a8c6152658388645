"""A stored study goes on as it was defined and trained, whatever later releases add or change.

`released/version2.zip` was written by commit 3f0e39c. It has that release's `sensitivity` study without its weights, a
packed copy, `baselines` under the paper preset, and in `extended/` the tables that the same release got by extending
the two.
"""

import json
import shlex
import shutil
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
from helpers import ROOT
from stores import SEARCH, fill, scored, settings_of

import recem
from recem import InputError, Log, Metric
from recem.analysis.advice.commands import further_command
from recem.api.workloads import open_store
from recem.concept.data.published import digits
from recem.concept.data.registry import load_dataset
from recem.concept.presets import paper_preset
from recem.concept.settings import DEFAULTS, Data
from recem.concept.training.configuration import resolve
from recem.concept.workload.inheritance import inherited_defaults, kept_defaults
from recem.config.space import parse_assignments
from recem.user_code.scripts import load_study

LEVEL = scored(lambda settings, split: 0)


@pytest.fixture
def released(tmp_path, monkeypatch):
    shutil.unpack_archive(ROOT / "tests/released/version2.zip", tmp_path)
    monkeypatch.chdir(tmp_path)


def assignments(words):
    return parse_assignments([value for flag, value in pairwise(words) if flag == "--set"])


def extend(name, explore, study=None, outcome=LEVEL, **changes):
    """With the flags that began the study, today's study file, and a formula for training."""
    command = open_store(name).study.command
    request = {"fixed": assignments(command) | changes, "preset": "paper" if "--preset" in command else None}
    return fill(name, outcome, study or load_study(name)[0], counts={"explore": explore}, **request)


def test_a_study_extends_as_its_own_release_extended_it(released, cli):
    name, explore = "sensitivity", 5
    before = open_store(name).study
    code, output, error = cli(*before.command[1:], "--explore", explore, "--address", "none")
    assert code == 0, error
    assert "It keeps the defaults that it began with" in output
    store = open_store(name)
    assert (store.study.space, store.manifest.tables) == (before.space, before.tables)
    assert "It goes on without model.randint" in output

    # Finalists are left out: another processor's rounding could choose another.
    then = pd.read_parquet(f"extended/{name}/trials.parquet").set_index("trial_id").query("label != 'finalist 1'")
    now = store.trials().set_index("trial_id").loc[then.index]
    defined = ["config_id", "seed", "status", *(column for column in then if column in DEFAULTS)]
    pd.testing.assert_frame_equal(now[defined], then[defined], check_dtype=False)

    index = ["trial_id", "stage", "epoch"]
    epochs_then = pd.read_parquet(f"extended/{name}/epochs.parquet").set_index(index)
    epochs_now = store.details("epochs", then.index).set_index(index)
    early = epochs_now.query("epoch == 1 and stage != 'realigner'").index
    for column in ("loss_total", "monitor"):
        assert epochs_now.loc[early, column].tolist() == pytest.approx(epochs_then.loc[early, column].tolist(), 2e-3)


def test_a_study_that_can_no_longer_train_as_it_began_says_so_and_stays_as_it_is(released, cli):
    before = Path("baselines/study.json").read_bytes()
    command = open_store("baselines").study.command[1:]
    code, _, error = cli(*command, "--explore", 2, "--address", "none")
    assert code == 2
    assert "can take no more trials. This study augmented image files" in error
    assert "Choose another --out, or go on with recem 0.1.0" in error
    assert Path("baselines/study.json").read_bytes() == before
    assert "augmented image files" in recem.open_study("baselines")._repr_html_()


def test_an_old_study_keeps_the_old_behaviour_and_says_so(released):
    specs = []
    store = extend("sensitivity", 4, outcome=lambda spec: specs.append(spec) or LEVEL(spec))
    old = {
        "model.adversary_loss": "reversed",
        "train.keep": "after_warmup",
        "realigner.epochs": 7,
        "realigner.steps": 0,
    }
    assert len(specs) == 5
    assert all(old.items() <= spec.configuration.values.items() for spec in specs)
    assert {settings_of(spec).model.randint for spec in specs} == {0.25}
    assert old.items() <= kept_defaults(store.study, load_dataset("digits", None, Data(samples=96)).defaults).items()
    assert len(extend("sensitivity", 5).trials()) == 18  # and again, now that study.json is in today's format


def test_a_change_of_the_users_own_is_still_refused(released):
    study = load_study("sensitivity")[0]
    edited = replace(study, space=study.space | {"loss.mixup": Log(0.01, 2)})
    with pytest.raises(InputError, match=r"the range of loss\.mixup was"):
        extend("sensitivity", 4, edited)
    with pytest.raises(InputError, match=r"adversary_loss was reversed, and is now bounded"):
        extend("sensitivity", 4, **{"model.adversary_loss": "bounded"})
    with pytest.raises(InputError, match=r"reconstruction was sum, and is now mean"):
        extend("baselines", 2, **{"model.reconstruction": "mean"})


@pytest.mark.parametrize("name", ["sensitivity", "packed", "baselines"])
def test_an_old_report_builds_again(released, name, cli):
    before = json.loads(Path(name, "report/summary.json").read_text())
    after = json.loads(cli("report", name, "--json")[1])
    for summary in (before, after):
        del summary["recommendation"]["command"]  # it now spells out the old defaults
    assert all(after[key] == before[key] for key in ("state", "trials", "recommendation", "damaged", "provenance"))
    assert after.get("confirmation", {}).get("scores") == before.get("confirmation", {}).get("scores")


def test_an_old_reports_command_trains_what_was_recommended(released, cli):
    command = json.loads(cli("report", "packed", "--json")[1])["recommendation"]["command"]
    today = resolve(assignments(shlex.split(command)), load_dataset("digits", None, Data(samples=96)).defaults).flat()
    then = open_store("packed").study.values({})
    assert {name for name in then if today[name] != then[name]} == {"metrics.representation"}


def test_an_old_reports_advice_to_search_further_keeps_its_trials(released):
    old = open_store("packed")
    effect = SimpleNamespace(factor=SimpleNamespace(span=old.study.ranges["loss.mixup"]), best=1, edge=True)
    ranked = SimpleNamespace(advised=SimpleNamespace(verdict="ranked"), effects={"loss.mixup": effect})
    findings = SimpleNamespace(study=old.study, objective=Metric("m"), sensitivities={"m": ranked})
    advised = assignments(shlex.split(further_command(findings)))
    request = {"counts": {"explore": 0, "optimize": 0}, "source": "packed"}
    study = load_study("sensitivity")[0]
    kept = fill("wider", LEVEL, study, fixed=advised, **request).history.origin.kept
    assert len(kept) == (old.trials()["phase"] != "confirm").sum() > 0

    origin = fill("plain", LEVEL, study, fixed=assignments(old.study.command), **request).history.origin
    assert not origin.kept
    assert all(f"{name}=" in origin.sentence() for name in ("model.adversary_loss", "train.keep"))


def test_the_migration_knows_every_setting_and_default_that_has_changed(released):
    stored = open_store("sensitivity").study
    then = stored.values({})
    today = inherited_defaults(load_dataset("digits", None, Data(samples=96)).defaults, None).under(stored.fixed)
    assert today.keys() <= then.keys()
    assert {name for name, value in today.items() if then[name] != value} <= set(stored.outdated)


def test_a_study_of_today_outlives_later_defaults_and_presets(tmp_path, monkeypatch):
    def trials_of(out, explore):
        specs = []
        counts = {"explore": explore, "optimize": 0, "confirm": 0}
        fill(out, lambda spec: specs.append(spec) or LEVEL(spec), SEARCH, counts=counts, preset="paper")
        return [(spec.config_id, spec.configuration) for spec in specs]

    whole = trials_of(tmp_path / "whole", 4)
    first = trials_of(tmp_path / "parts", 2)
    preset = paper_preset("digits") | {"train.lr": 0.5, "loss.concept": 9.0}
    monkeypatch.setattr("recem.concept.training.configuration.paper_preset", lambda *_: preset)
    monkeypatch.setitem(digits._DEFAULTS, "train.weight_decay", 0.1)
    monkeypatch.setitem(DEFAULTS, "beta.max", 0.7)
    assert first + trials_of(tmp_path / "parts", 4) == whole
    assert trials_of(tmp_path / "new", 2) != first


def test_a_study_from_a_later_release_is_refused(tmp_path, cli, monkeypatch):
    with monkeypatch.context() as later:
        later.setattr("recem.store.study_file.FORMAT_VERSION", 99)
        fill(tmp_path, LEVEL, most=1)
    code, _, error = cli("status", tmp_path)
    assert (code, "format version 99, which needs a newer recem" in error) == (2, True)
