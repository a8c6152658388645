"""`recem analyze` on the tables that other tools write."""

import csv
from itertools import product

import numpy as np
import optuna
import pandas as pd
import pytest
from helpers import random_search

import recem
from recem import InputError
from recem.analysis.external.table import read_trials


def objective(trial):
    depth = trial.suggest_int("depth", 1, 3) if trial.suggest_categorical("kind", ["net", "line"]) == "net" else 0
    loss = (np.log10(trial.suggest_float("lr", 1e-5, 1e-1, log=True)) + 3.5) ** 2 + 0.3 * depth
    if trial.number == 5:
        raise optuna.TrialPruned
    return loss


@pytest.mark.parametrize("adaptive", [False, True])
def test_optunas_table(analyze, adaptive):
    study = optuna.create_study(
        sampler=(optuna.samplers.TPESampler if adaptive else optuna.samplers.RandomSampler)(seed=0)
    )
    study.optimize(objective, 80)
    summary = analyze(
        study.trials_dataframe(), "--metric", "value", "--params", "lr,kind,depth", "--log", "lr", "--minimize"
    )
    assert summary["metrics"]["value"]["parameters"]["lr"]["total"] > 0.85
    assert summary["metrics"]["value"]["effects"]["lr"]["best"] == pytest.approx(10**-3.5, rel=0.3)
    assert summary["metrics"]["value"]["rows"] == 79
    assert "failures" not in summary["metrics"]["value"]
    assert any("adaptively" in warning for warning in summary["warnings"]) == adaptive


def trials(rows=48):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"lr": np.repeat(10 ** rng.uniform(-5, -1, rows // 2), 2), "kind": ["a", "a", "b", "b"] * (rows // 4)}
    )
    return table.assign(acc=0.9 + 0.01 * np.log10(table["lr"]) + rng.normal(0, 0.002, rows))


def test_ray_tunes_and_wandbs_tables_give_the_same_answer(analyze):
    flags = ["--metric", "acc", "--params", "lr,kind", "--log", "lr"]
    tune = analyze(trials().rename(columns={"lr": "config/lr", "kind": "config/kind"}), *flags)
    exported = pd.concat([trials().assign(State="finished"), trials(4).assign(State="crashed", acc=0.1)])[::-1]
    exported = exported.assign(Runtime=3, _runtime=2.5)
    assert analyze(exported, *flags, quoting=csv.QUOTE_ALL, index=False)["metrics"]["acc"]["parameters"] == {
        name: pytest.approx(index) for name, index in tune["metrics"]["acc"]["parameters"].items()
    }
    assert tune["metrics"]["acc"]["configurations"] == 24
    assert 0 < tune["metrics"]["acc"]["noise_share"] < 0.1


def test_an_empty_cell_that_nothing_explains_is_a_choice_of_its_own(analyze):
    table = trials().assign(depth=[None, None, 3, 3, 5, 5] * 8)
    summary = analyze(
        table.assign(acc=table["acc"] + 0.1 * table["depth"].isna()),
        "--metric",
        "acc",
        "--params",
        "lr,depth",
        "--log",
        "lr",
    )
    assert summary["metrics"]["acc"]["effects"]["depth"]["safe_range"] == ["(empty)"]


@pytest.mark.parametrize("blank", [None, "-", "N/A"])
def test_a_row_without_settings_or_scores_is_no_trial(blank):
    """Such as a run that crashed before it logged anything, or a line of dashes."""
    table = trials().assign(run=range(48))
    stray = pd.DataFrame([{"lr": blank, "kind": blank, "acc": blank, "run": 48}])
    clean = read_trials(table, ["acc"], ["lr", "kind"], ["lr"])
    read = read_trials(pd.concat([table.astype(object), stray]), ["acc"], ["lr", "kind"], ["lr"])
    assert (read.fingerprint, read.space) == (clean.fingerprint, clean.space)
    assert read.warnings == ["Left out, since they hold neither a setting nor a score: 1 row (49)."]


def test_a_failure_with_empty_settings_counts_where_empty_is_a_choice():
    table = pd.DataFrame(product([None, "batch"], [None, "linear"]), columns=["norm", "warmup"])
    table = table.assign(run=range(4), acc=[None, 0.7, 0.8, 0.9])
    assert read_trials(table, ["acc"], ["norm", "warmup"], []).metrics["acc"].isna().sum() == 1


def test_a_forgotten_log_scale_is_taken_unless_the_search_was_adaptive():
    forgotten = read_trials(trials(), ["acc"], ["lr", "kind"], [])
    assert "--log" in forgotten.warnings[0]
    assert forgotten.space == read_trials(trials(), ["acc"], ["lr", "kind"], ["lr"]).space
    crowded = read_trials(trials().assign(x=np.linspace(-1, 1, 24).repeat(2) ** 9), ["acc"], ["lr", "x"], [])
    assert ("add --log" in crowded.warnings[0], type(crowded.space["lr"])) == (True, recem.Uniform)


@pytest.mark.parametrize(
    ("metric", "words"), [("accuracy", "Unknown column 'accuracy'"), ("kind", "column 'kind': 'a' is not")]
)
def test_a_bad_metric_column_is_named(analyze, metric, words):
    code, error = analyze(trials(), "--metric", metric, "--params", "lr")
    assert (code, words in error) == (2, True)


def read(table, metric="acc", params=(), **options):
    return read_trials(table, [metric], list(params), [], **options)


def scheduled(column):
    """Two rows in three are stopped after the first of 16 epochs, 20 points below where they would end."""
    table = random_search(72)
    is_stopped = np.arange(72) % 3 > 0
    return table.assign(acc=table["acc"] - 0.2 * is_stopped, **{column: np.where(is_stopped, 1, 16)})


def test_rows_that_a_scheduler_stopped_are_left_out_and_counted():
    table = scheduled("training_iteration").assign(done=True).rename(columns={"lr": "config/lr"})
    summary = recem.analyze(table, "acc", "lr,dropout", log="lr").summary
    assert summary["metrics"]["acc"]["rows"] == 24
    assert summary["metrics"]["acc"]["effects"]["lr"]["size"] == pytest.approx(0.08, abs=0.02)
    assert any("48 of 72 rows" in text and "not missing at random" in text for text in summary["warnings"])


@pytest.mark.parametrize("column", ["epoch", "Epoch", "_step", "n_resources", "trainer/global_step"])
def test_other_tools_columns_of_progress(column):
    assert read(scheduled(column), params=["lr"]).unfinished.sum() == 48
    assert not read(scheduled(column), params=["lr"], keep_stopped=True).unfinished.any()


@pytest.mark.parametrize("state", ["PRUNED", "TrialState.RUNNING", "killed"])
def test_a_state_marks_a_row_as_unfinished(state):
    table = random_search(20).assign(State=[state] * 5 + ["finished"] * 15)
    assert read(table, params=["lr"]).unfinished.sum() == 5


def test_searched_epochs_and_stops_on_convergence_are_no_sign_of_a_scheduler():
    searched = random_search(30).assign(epochs=[5, 10, 20] * 10, epoch=[5, 10, 20] * 10)
    assert not read(searched, params=["lr", "epochs"]).unfinished.any()
    assert not read(random_search(30).assign(epoch=range(20, 50)), params=["lr"]).unfinished.any()


@pytest.mark.parametrize("column", ["params_model", "model"])
def test_a_setting_that_was_left_out_is_not_called_seed_noise(analyze, tmp_path, column):
    rows = product([0.001, 0.01, 0.1], [1, 2], ["small", "large"])
    table = pd.DataFrame(rows, columns=["params_lr", "params_depth", column])
    table["acc"] = 0.7 + 0.2 * (table[column] == "large") + 0.01 * table["params_depth"] + table["params_lr"] / 10
    summary = analyze(table, "--metric", "acc", "--params", "lr,depth", index=False)
    assert any(column in text and "varies between rows" in text for text in summary["warnings"])
    page = (tmp_path / "report/report.md").read_text()
    assert "The seed alone" not in page
    assert "More seeds" not in page


def test_the_searched_rate_is_read_and_not_the_logged_one():
    table = random_search(32)
    table = table.assign(**{"config/lr": table["lr"], "lr": table["lr"] / 100})
    results = recem.analyze(table, "acc", "lr,dropout", log="lr")
    assert results.recommendation["lr"] == pytest.approx(1e-3, rel=0.4)
    assert any("'config/lr', which was searched" in text for text in results.summary["warnings"])


@pytest.mark.parametrize("params", [[], ["*"], ["lr", "dropout"], ["l*", "drop*"]])
@pytest.mark.parametrize("spell", [str, lambda point: str(point).replace("'", '"')])
def test_a_column_of_dicts_is_expanded(params, spell):
    table = random_search(20)
    packed = pd.DataFrame({"params": map(spell, table[["lr", "dropout"]].to_dict("records")), "acc": table["acc"]})
    found = read(packed, params=params).settings
    assert list(found) == ["lr", "dropout"]
    assert found.to_numpy() == pytest.approx(table[["lr", "dropout"]].to_numpy())


def test_a_dict_is_never_evaluated(tmp_path):
    cells = [f"{{'lr': {lr}, 'x': open({str(tmp_path / 'made')!r}, 'w')}}" for lr in (1, 2, 3)]
    assert list(read(pd.DataFrame({"params": cells, "acc": [0.1, 0.2, 0.3]})).space) == ["lr"]
    assert not (tmp_path / "made").exists()


def test_without_params_or_prefixes_the_columns_are_listed():
    with pytest.raises(InputError, match=r"Name them with --params, from: lr.*dropout"):
        read(random_search(20))


@pytest.mark.parametrize("names", [["acc"], ["acc", "seconds"]])
def test_optunas_named_values_are_found_by_their_short_names(names):
    study = optuna.create_study(directions=["maximize"] * len(names))
    with pytest.warns(optuna.exceptions.ExperimentalWarning):
        study.set_metric_names(names)
    study.optimize(lambda trial: [trial.suggest_float("x", 0, 1), 5.0][: len(names)], 5)
    found = read(study.trials_dataframe())
    assert found.metrics["acc"].tolist() == pytest.approx(found.settings["x"].tolist())


def test_a_whole_grid_is_ranked_by_its_folds(analyze):
    table = pd.DataFrame(product([2, 4, 8], [10, 30, 90]), columns=["param_depth", "param_trees"])
    folds = 0.7 + 0.05 * np.log2(table[["param_depth"]].to_numpy()) + np.random.default_rng(0).normal(0, 0.002, (9, 3))
    table[[f"split{fold}_test_score" for fold in range(3)]] = folds
    summary = analyze(table.assign(mean_test_score=folds.mean(1).round(4)), "--metric", "mean_test_score")
    found = summary["metrics"]["mean_test_score"]
    assert (found["verdict"], found["rows"], next(iter(found["parameters"]))) == ("ranked", 27, "depth")


def test_a_whole_grid_of_noise_needs_more_seeds_and_not_more_configurations():
    table = pd.DataFrame(product("abcde", "xyz", "pq"), columns=["loss_kind", "layer", "head"])
    results = recem.analyze(table.assign(acc=np.random.default_rng(0).normal(0.78, 0.01, 30)), "acc", list(table))
    found = results.summary["metrics"]["acc"]
    assert (found["verdict"], found["configurations_needed"]) == ("inconclusive", 30)
    assert found["seeds_needed"] >= 2
    assert "More seeds should settle it" in str(results)


@pytest.mark.parametrize(
    ("text", "widths"),
    [
        ("width;acc\n850;0,71\n1.250;0,82\n990;0,9\n", [850, 1250, 990]),
        ("width;acc\n1.250.000;0,71\n2.500;0,82\n", [1_250_000, 2500]),
        ("width,acc\n850,0.71\n1.250,0.82\n", [850, 1.25]),
    ],
)
def test_thousands_points(tmp_path, text, widths):
    (tmp_path / "trials.csv").write_text(text)
    assert read(tmp_path / "trials.csv", params=["width"]).settings["width"].tolist() == widths


@pytest.mark.parametrize("separator", [",", "\t", "|"])
def test_a_list_of_sizes_is_a_category(tmp_path, separator):
    table = pd.DataFrame({"hidden": ["64,32", "128,256", "64"], "acc": [0.71, 0.82, 0.9]})
    table.to_csv(tmp_path / "trials.csv", sep=separator, index=False)
    assert read(tmp_path / "trials.csv", params=["hidden"]).settings["hidden"].tolist() == list(table["hidden"])


@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_decimal_commas_throughout_are_numbers(tmp_path, separator):
    table = pd.DataFrame({"width": [64.32, 1.5, 2.0], "acc": [0.71, 0.82, 0.9]})
    table.to_csv(tmp_path / "trials.csv", sep=separator, decimal=",", index=False)
    assert read(tmp_path / "trials.csv", params=["width"]).settings["width"].tolist() == list(table["width"])


@pytest.mark.parametrize(
    ("text", "cell"),
    [
        ("width;dropout;acc\n850;0.1;0,71\n1.250;0.2;0,82\n", "1.250"),
        ("width;acc\n850;71\n1.250;82\n", "1.250"),
        ("width;acc\n850;0.71\n64,32;0.82\n", "64,32"),
        ('width,acc\n850,0.71\n"64,128",0.82\n', "64,128"),
        ('width,acc\n850,0.71\n"128,256,512",0.82\n', "128,256,512"),
    ],
)
def test_a_cell_that_can_be_read_in_two_ways_is_refused_by_name(tmp_path, text, cell):
    (tmp_path / "trials.csv").write_text(text)
    with pytest.raises(InputError, match=f"row 3, column 'width': '{cell}'"):
        read(tmp_path / "trials.csv", params=["width"])


def with_widths(odd_cells):
    widths = ["16", "32", "64"] * 16
    widths[4 : 4 + 3 * len(odd_cells) : 3] = odd_cells
    return trials().assign(width=widths)


@pytest.mark.parametrize("cell", ["３２", "３2", "32\u200b", "\u202a32\u202c", "32\u2009"])
def test_a_number_that_only_looks_unusual_is_that_number(analyze, cell):
    flags = ["--metric", "acc", "--params", "lr,width", "--log", "lr"]
    assert analyze(with_widths([cell]), *flags)["metrics"] == analyze(with_widths([]), *flags)["metrics"]


@pytest.mark.parametrize("cells", [["32?"], ["#REF!"], ["3Z"], ["32 px", "~32"]])
def test_a_stray_cell_among_a_grids_numbers_is_refused(cells):
    with pytest.raises(InputError, match=r"column 'width': .* is not a number, unlike the other values"):
        recem.analyze(with_widths(cells), metric="acc", params="lr,width")


def test_a_word_that_recurs_among_a_grids_numbers_is_a_choice(analyze):
    table = with_widths(["auto"] * 8)
    table = table.assign(acc=table["acc"] + 0.1 * (table["width"] == "auto"))
    summary = analyze(table, "--metric", "acc", "--params", "lr,width", "--log", "lr")
    assert summary["metrics"]["acc"]["effects"]["width"]["safe_range"] == ["auto"]
