"""`recem analyze` on sweeps as people really have them."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from helpers import random_search

import recem
from recem import InputError, Metric
from recem.analysis.external.table import Flags, read_trials
from recem.analysis.metrics.measures import completed

BOTH = ["lr", "dropout"]


def read(table, metric="acc", params=BOTH, **flags):
    return read_trials(table, [metric], params, ["lr"] if "lr" in params else [], flags=Flags(**flags))


def losses(rows=48):
    table = random_search(rows)
    return table.assign(loss=4 * (1 - table.pop("acc")))


def analysed(table, metric="acc", params=BOTH, **options):
    results = recem.analyze(table, metric, params, log=["lr"] if "lr" in params else [], **options)
    return results, results.summary["metrics"][metric]


def noise(size, deviation=0.002, seed=0):
    return np.random.default_rng(seed).normal(0, deviation, size)


@pytest.mark.parametrize("constant", [0, -1, 0.5])
def test_scores_that_are_all_the_same_are_refused(constant):
    with pytest.raises(InputError, match=r"all 30 scores in 'acc' are the same.*never measured"):
        read(random_search(30).assign(acc=constant))


@pytest.mark.parametrize("side", [1, -1])
@pytest.mark.parametrize("stand_in", [-1, 0, 1e6, 999, -1e9, np.finfo(np.float32).max])
def test_a_stand_in_is_a_failure(stand_in, side):
    table = losses()
    has_failed = table["lr"] > 0.02
    table["loss"] = side * table["loss"].mask(has_failed, stand_in)
    trials = read(table, "loss", minimize=side > 0, maximize=side < 0)
    assert trials.metrics["loss"].isna().tolist() == has_failed.tolist()
    assert any("stand-in" in warning for warning in trials.warnings)


def test_most_runs_may_hold_a_penalty():
    table = losses(70)
    results, found = analysed(table.assign(loss=table["loss"].mask(table["dropout"] > 0.2, 1e6)), "loss")
    assert (found["verdict"], found["margin"] <= 0.026) == ("ranked", True)
    assert found["parameters"]["lr"]["total"] > 0.95
    assert results.recommendation["lr"] == pytest.approx(1e-3, rel=0.3)
    blown_up = table["loss"].mask(table["dropout"] > 0.2, 1e6 * (1 + table["dropout"]))
    assert completed(Metric("loss", log=False), blown_up, "loss").margin <= 0.026


def test_an_error_that_falls_to_zero_is_best_there_and_one_that_jumps_there_is_asked_about():
    table = random_search(48)
    smooth = table.assign(error=(0.88 - table["acc"]).clip(lower=0).round(3))
    assert read(smooth, "error").metrics["error"].min() == 0
    jumping = table.assign(error=(1.2 - table["acc"]).mask(table["lr"] > 0.02, 0))
    with pytest.raises(InputError, match=r"exactly 0 in \d+ rows \(\d+, .*--stand-in 0"):
        read(jumping, "error")
    assert read(jumping, "error", stand_ins=[0]).metrics["error"].min() > 0.29
    assert read(jumping, "error", stand_ins=[]).metrics["error"].min() == 0


@pytest.mark.parametrize(
    "scores", [[0.1] * 5 + [0.8, 0.81, 0.82, 0.83], [1.0, 1.0, 0.8, 0.81, 0.82, 0.83], [-1, 0, 1, 2, 5, 9, 10]]
)
def test_chance_a_perfect_score_and_small_whole_numbers_are_scores(scores):
    table = pd.DataFrame({"x": range(len(scores)), "score": scores})
    assert read(table, "score", ["x"]).counts["failed"] == 0


def test_a_value_that_is_safe_on_average_but_harms_the_best_is_not_advised():
    means = {"adam": (0.899, 0.871, 0.841), "sgd": (0.8, 0.815, 0.83), "rmsprop": (0.8, 0.814, 0.829)}
    rows = [(name, decay, mean) for name in means for decay, mean in zip((0, 0.01, 0.1), means[name], strict=True)] * 4
    table = pd.DataFrame(rows, columns=["optimizer", "decay", "acc"])
    results, found = analysed(table.assign(acc=table["acc"] + noise(36)), params=["optimizer", "decay"])
    assert (results.recommendation, found["effects"]["decay"]["safe_range"]) == ({"optimizer": "adam", "decay": 0}, [0])
    assert results.summary["next_trials"] == [results.recommendation]


def test_the_states_of_ax():
    states = ["EARLY_STOPPED", "RUNNING", "ABANDONED", "CANDIDATE", "STAGED", "FAILED", *["COMPLETED"] * 14]
    counts = read(random_search(20).assign(trial_status=states, random_state=0)).counts
    assert (counts["scored"], counts["unfinished"], counts["failed"]) == (14, 5, 1)


def epochs_log():
    """A rate of 0.01 starts fastest, and 0.001 ends best."""
    rows = []
    for run, (lr, batch, seed) in enumerate(product([1e-4, 1e-3, 1e-2], [16, 32, 64], [0, 1])):
        end, speed = {1e-4: (0.8, 0.2), 1e-3: (0.9, 0.4), 1e-2: (0.86, 2)}[lr]
        rows += [(f"r{run}", lr, batch, seed, epoch, end * (1 - np.exp(-speed * epoch))) for epoch in range(1, 13)]
    table = pd.DataFrame(rows, columns=["run", "lr", "batch", "seed", "epoch", "acc"])
    return table.assign(acc=table["acc"] + noise(len(table)))


def apart(log):
    """Training and validation are logged on separate rows."""
    return pd.concat([log.assign(acc=None, train_loss=0.5), log]).sort_index(kind="stable")


LOGS = {
    "plain": lambda log: log,
    "shuffled": lambda log: log.sample(frac=1, random_state=0),
    "without ids": lambda log: log.drop(columns="run"),
    "without ids or seeds": lambda log: log.drop(columns=["run", "seed"]),
    "with a row id": lambda log: log.assign(id=range(len(log))),
    "with one name": lambda log: log.assign(name="sweep").drop(columns="run"),
    "apart": apart,
    "apart without ids": lambda log: apart(log).drop(columns="run"),
    "settings once": lambda log: log.assign(lr=log["lr"].where(log["epoch"] == 1)),
    "steps": lambda log: log.assign(step=log.pop("epoch") * 1024 // log["batch"]),
}


@pytest.mark.parametrize("form", LOGS)
def test_rows_of_epochs_are_trials_at_their_last(form):
    log = epochs_log()
    trials = read(LOGS[form](log.copy()), params=["lr", "batch"])
    assert [trials.counts[key] for key in ("trials", "failed", "unfinished")] == [18, 0, 0]
    assert sorted(trials.metrics["acc"]) == pytest.approx(sorted(log.query("epoch == 12")["acc"]))


def test_the_answer_says_that_it_read_epochs():
    results, _ = analysed(epochs_log(), params=["lr", "batch"])
    assert results.recommendation["lr"] == 1e-3
    assert "18 trials in 216 rows: 18 with a score. Each is taken at its last epoch." in str(results).splitlines()[1]
    assert len(results.epochs) == 216


def test_replicates_that_converged_at_different_epochs_are_no_epochs():
    table = pd.concat([random_search(16)] * 3, ignore_index=True)
    table["epoch"] = np.random.default_rng(0).integers(20, 80, 48)
    assert read(table.assign(acc=table["acc"] + noise(48))).counts["scored"] == 48


def test_a_parent_run_is_no_trial():
    children = random_search(12).assign(run_id=range(12), **{"tags.mlflow.parentRunId": ["p0", "p1"] * 6})
    parents = pd.DataFrame({"run_id": ["p0", "p1"], "dropout": 0.1, "acc": [None, 0.99]})
    counts = read(pd.concat([parents, children])).counts
    assert (counts["trials"], counts["failed"]) == (12, 0)


def test_settings_that_move_together_get_one_share():
    table = random_search(48).assign(hidden=[128, 256, 512] * 16)
    table = table.assign(heads=table["hidden"] // 32, acc=0.5 + 0.03 * np.log2(table["hidden"]) + noise(48))
    results, found = analysed(table, params=["hidden", "heads", "dropout"])
    assert found["parameters"].keys() == {"hidden", "dropout"} and found["parameters"]["hidden"]["total"] > 0.95
    assert any("hidden and heads move together" in warning for warning in results.summary["warnings"])
    assert (results.recommendation["hidden"], results.recommendation["heads"]) == (512, 16)


@pytest.mark.parametrize(
    ("other", "leaders"),
    [
        (lambda table: table["lr"] / 10, {"other": "lr"}),
        (lambda table: table["model"].str[0], {"other": "model"}),
        (lambda table: np.arange(48) // 4 % 3, {}),
        (lambda table: table["lr"].sample(frac=1, random_state=0).to_numpy(), {}),
    ],
)
def test_which_settings_follow_another(other, leaders):
    table = random_search(48).assign(model=["r18", "r50", "vit_s", "vit_b"] * 12)
    assert read(table.assign(other=other(table)), params=["lr", "model", "other"]).leaders == leaders


def on_data_sets(column):
    table = random_search(60).assign(**{column: ["digits", "fashion", "letters", "textures"] * 15})
    return table.assign(acc=table["acc"] - np.tile([0, 0.03, 0.01, 0.55], 15))


@pytest.mark.parametrize(("column", "params"), [("dataset", ["dataset", *BOTH]), ("config/env_id", BOTH)])
def test_several_data_sets_are_neither_collapses_nor_recommended(column, params):
    results, found = analysed(on_data_sets(column), params=params)
    assert "failures" not in found and results.recommendation.keys() == set(BOTH)
    assert results.recommendation["lr"] == pytest.approx(1e-3, rel=0.3)
    assert any(column in warning for warning in results.summary["warnings"])
    assert results.trials["acc"].min() < 0.35


@pytest.mark.parametrize(("column", "values"), [("augment_data", ["flip", "crop"]), ("multi_task", [True, False])])
def test_a_setting_is_not_taken_for_data_sets_by_its_last_word(column, values):
    assert column in read(random_search(60).assign(**{column: values * 30}), params=[column, *BOTH]).space


def test_a_conditional_setting_does_not_stand_for_its_parent():
    table = random_search(60).assign(optimizer=["adam", "sgd"] * 30)
    table["momentum"] = np.where(table["optimizer"] == "sgd", np.tile([0.5, 0.5, 0.9, 0.9, 0.99, 0.99], 10), np.nan)
    assert {"optimizer", "momentum"} <= read(table, params=["optimizer", "momentum", *BOTH]).space.keys()


def test_losses_on_several_data_sets_are_brought_to_one_scale():
    table = losses(60).assign(task=["a", "b", "c"] * 20)
    levelled = read(table.assign(loss=table["loss"] * np.tile([0.01, 1, 300], 20)), "loss").metrics["loss"]
    assert levelled.to_numpy() == pytest.approx(table["loss"].to_numpy(), rel=0.05)


def test_a_column_of_data_sets_by_another_name_is_pointed_out_and_can_be_named():
    table = on_data_sets("source")
    assert any("--group source" in warning for warning in read(table).warnings)
    assert read(table, group="source").metrics["acc"].min() > 0.75
    assert "dataset" in read(on_data_sets("dataset"), params=["dataset", *BOTH], group="none").space


def test_a_choice_at_which_every_run_ends_at_chance_is_still_a_collapse():
    table = random_search(60).assign(init=["a", "b", "c", "zeros"] * 15)
    table["acc"] = table["acc"].mask(table["init"] == "zeros", 0.1 + noise(60))
    assert len(analysed(table, params=["init", *BOTH])[1]["failures"]["collapsed"]) == 15


def test_a_halving_search_is_compared_at_equal_resources():
    from sklearn.datasets import load_digits
    from sklearn.experimental import enable_halving_search_cv  # noqa: F401
    from sklearn.model_selection import HalvingGridSearchCV
    from sklearn.svm import SVC

    grid = {"C": [10, 30, 100, 300], "gamma": [1e-4, 1e-3, 1e-2, 0.1, 1]}
    search = HalvingGridSearchCV(SVC(), grid, cv=3, min_resources=90, random_state=0).fit(*load_digits(return_X_y=True))
    results = recem.analyze(pd.DataFrame(search.cv_results_))
    assert [results.summary["source"][key] for key in ("scored", "compared_at")] == [20, 90]
    first_round = search.cv_results_["mean_test_score"][:20]
    assert sorted(results.trials["mean_test_score"]) == pytest.approx(sorted(first_round))
    assert results.indices.iloc[0]["setting"] == "gamma"
    assert results.recommendation["gamma"] <= 1e-3


def test_early_scores_are_not_used_where_the_slow_starters_win():
    rows = [(run, 10 ** (-run / 10), 1, 0.5 - run / 100) for run in range(30)]
    rows += [(run, 10 ** (-run / 10), 9, 0.8 + run / 100) for run in range(8)]
    trials = read(pd.DataFrame(rows, columns=["run", "lr", "epoch", "acc"]), params=["lr"])
    assert (trials.rows.compared_at, trials.counts["scored"]) == (None, 8)


@pytest.mark.parametrize(("values", "seeds"), [(10, 2), (8, 1)])
def test_a_short_sweep_with_a_plain_effect_is_ranked_and_one_of_noise_is_not(values, seeds):
    samples = np.repeat(100 * np.arange(1, values + 1), seeds)
    table = pd.DataFrame({"samples": samples, "acc": 0.97 - 2.5 / np.sqrt(samples) + noise(len(samples))})
    results, found = analysed(table, params=["samples"])
    assert (found["verdict"], results.recommendation["samples"] >= 100 * values - 100) == ("ranked", True)
    for seed in range(3):
        assert (
            analysed(table.assign(acc=0.8 + noise(len(samples), 0.05, seed)), params=["samples"])[1]["verdict"]
            != "ranked"
        )


@pytest.mark.parametrize("prefix", ["Param ", "config_"])
def test_more_prefixes_and_constants_beyond_the_limit(prefix):
    table = random_search(24).assign(out_dir=[f"runs/{letter}" for letter in "abcdefghijklmnopqrstuvwx"])
    table = table.join(pd.DataFrame(1, table.index, [f"c{number}" for number in range(62)]))
    assert list(read(table.add_prefix(prefix).rename(columns={f"{prefix}acc": "acc"}), params=[]).space) == BOTH


@pytest.mark.parametrize(
    "form", ["tensor({}, device='cuda:0')", "tensor([{}])", "np.float64({})", "tf.Tensor({}, shape=(), dtype=float32)"]
)
def test_a_number_as_a_library_prints_it(form):
    table = random_search(12)
    assert read(table.assign(acc=table["acc"].map(form.format))).fingerprint == read(table).fingerprint


def test_a_chart_and_a_misnamed_file_are_refused_by_their_causes(tmp_path):
    chart = pd.DataFrame({"Step": [0, 1]} | {f"run-1 - acc{end}": [0.5, 0.6] for end in ("", "__MIN", "__MAX")})
    with pytest.raises(InputError, match=r"W&B chart.*table of runs"):
        read(chart)
    random_search(12).to_csv(tmp_path / "text.xlsx")
    random_search(12).to_excel(tmp_path / "book.xlsx")
    for file, ending in (
        (tmp_path / "text.xlsx", "csv"),
        ((tmp_path / "book.xlsx").rename(tmp_path / "b.csv"), "xlsx"),
    ):
        with pytest.raises(InputError, match=rf"content does not fit its ending.*(?i:rename) it to end in \.{ending}"):
            read(file)


def test_a_score_and_its_negative_give_the_same_answer(tmp_path):
    table = random_search(48)
    loss = 10 ** (0.6 * (np.log10(table["lr"]) + 3) ** 2 + 4 * table["dropout"]) * np.exp(noise(48, 0.05))
    _, plain = analysed(table.assign(value=loss), "value", minimize=True)
    results, negated = analysed(table.assign(value=-loss), "value", maximize=True, out=tmp_path)
    assert plain["scale"] == negated["scale"] == "log"
    assert plain["margin"] == pytest.approx(negated["margin"])
    for name in BOTH:
        assert negated["parameters"][name]["total"] == pytest.approx(plain["parameters"][name]["total"], abs=0.01)
    assert results.effects["mean"].max() < 0


def test_indices_have_no_upper_bound_where_a_run_blew_up():
    table = losses()
    table.loc[table["lr"].idxmax(), "loss"] = 3.7e9
    results, found = analysed(table, "loss")
    assert found["parameters"]["dropout"]["total_high"] == 1
    assert found["working"]["parameters"]["dropout"]["total_high"] < 0.05
    assert "no upper bounds" in str(results)


def test_the_answer_ends_with_what_to_run_next(tmp_path):
    table = random_search(24)
    results, _ = analysed(table, out=tmp_path)
    narrowed = results.summary["narrowed_ranges"]["lr"]
    assert narrowed["log"] and 5e-5 < narrowed["low"] < 5e-4 and 2e-3 < narrowed["high"] < 2e-2
    points = pd.read_csv(tmp_path / "tables/next_trials.csv")
    assert (list(points), len(points.drop_duplicates())) == (BOTH, 5)
    assert points.iloc[0].to_dict() == results.recommendation
    assert points["lr"].between(4e-4, 2.5e-3).all()
    answer = (tmp_path / "report.md").read_text().partition("## What matters")[0]
    assert "A further search can narrow these ranges: lr from" in answer.partition("config = ")[2]


def test_without_an_answer_the_next_trials_go_where_none_has_been():
    table = pd.DataFrame({"x": [0, 0.1, 0.2, 1], "y": [0.1, 0, 0.2, 1], "acc": [0.5, 0.7, 0.6, 0.8]})
    results, found = analysed(table.assign(y=[0.1, 0, 1, 0.2]), params=["x", "y"])
    first = results.summary["next_trials"][0]
    assert (found["verdict"], first["x"] > 0.8, first["y"] > 0.8) == ("inconclusive", True, True)
