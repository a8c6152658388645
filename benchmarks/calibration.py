"""How right recem's indices, bands and advice are, beside Optuna's importances, on responses with known answers.

python benchmarks/calibration.py [FOLDER ...] [--only PART ...] [--repeats 20] [--draws 12] [--jobs 2] [--json]

A folder holds real tuning results as CSV files, with the metric in the last column; make_grids.py trains some. A file
named *_random_search.csv has the columns lr and accuracy, and no exact answer: it tests the safe range of the rate.
"""

import argparse
import json
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from families import FAMILIES, Family
from grid_calibration import ROWS, analyzed, indices_of, is_flagged, one_grid_table, one_search_table
from grids import Grid
from importances import EVALUATORS, optuna_importances
from troubled import TROUBLES

from recem.analysis.metrics.criterion import Criterion
from recem.analysis.sensitivity.ranking import analyse

DESIGNS = ((128, 1), (64, 2))
NOISE_SHARES = (0.0, 0.1, 0.2, 0.3)
PARTS = ("grids", "searches", "troubles", "families", "noise")
ANY_EFFECT = Criterion(margin=1e-9)
SEARCH_TABLES = 8
FAR_OFF = 0.05
"""A table's intervals have failed if a true index lies so far outside its own."""


def one_table(task):
    name, (points, seeds), repeat, with_optuna = task
    family = FAMILIES[name]
    rows, values = family.table(points, seeds, NOISE_SHARES[repeat % 4], [repeat, seeds, list(FAMILIES).index(name)])
    found = analyse(rows, values, family.space, ANY_EFFECT)
    indices = [found.indices[setting] for setting in family.space]
    return pd.DataFrame(
        {
            "family": name,
            "table": f"{name}-{seeds}-{repeat}",
            "ranked": found.verdict == "ranked",
            "flagged": not found.trusted,
            "truth": family.truth[1],
            "first_truth": family.truth[0],
            "first": [index.first_order for index in indices],
            "recem": [index.total for index in indices],
            "low": [index.total_low for index in indices],
            "high": [index.total_high for index in indices],
            **(optuna_importances(rows, values, family.space) if with_optuna else {}),
        }
    )


def one_troubled_table(task):
    name, rows, draw, with_optuna = task
    trouble = TROUBLES[name]
    space = trouble.family.space
    table = trouble.table(rows, [draw, rows, list(TROUBLES).index(name)])
    results, summary = analyzed(table, trouble.metric, list(space), log="x0")
    return pd.DataFrame(
        {
            "family": name,
            "table": f"{name}-{rows}-{draw}",
            "ranked": summary["verdict"] == "ranked",
            "flagged": is_flagged(results),
            "regret": trouble.regret(results.recommendation),
            "truth": trouble.family.truth[1],
            **indices_of(results, list(space)),
            **(optuna_importances(table[list(space)], table[trouble.metric], space) if with_optuna else {}),
        }
    )


def one_noise_table(task):
    repeat, with_optuna = task
    family = Family(lambda u: 0 * u[0], 4 + repeat % 9)
    rows, _ = family.table(*DESIGNS[repeat % 2], 0, [repeat, 99])
    values = np.random.default_rng([repeat, 100]).standard_normal(len(rows))
    found = {"ranked": analyse(rows, values, family.space, ANY_EFFECT).verdict == "ranked"}
    scores = optuna_importances(rows, values, family.space) if with_optuna else {}
    return found | {f"{key}_top": max(importances) for key, importances in scores.items()}


def scores(rows):
    """A table without a ranking has no intervals, and counts against the coverage."""
    used = rows[rows["truth"] > 0.02]
    unused = rows[rows["truth"].abs() < 1e-9]
    tables = rows.groupby("table").first()
    covered = used["truth"].between(used["low"], used["high"])
    misses = np.maximum(used["low"] - used["truth"], used["truth"] - used["high"])
    is_far_off = misses.groupby(used["table"]).max() > FAR_OFF
    # Optuna's scores sum to 1, so they are held against the truth rescaled to do so.
    rescaled = (rows["truth"] / rows.groupby("table")["truth"].transform("sum"))[used.index]
    found = {
        "coverage": covered.mean(),
        "width": (used["high"] - used["low"]).mean(),
        "recem_error": (used["recem"] - used["truth"]).abs().mean(),
        **{f"{method}_error": (used[method] - rescaled).abs().mean() for method in EVALUATORS if method in rows},
        "ranked": tables["ranked"].mean(),
        "flagged": tables["flagged"].mean(),
        "far_off": is_far_off.mean(),
        "far_off_flagged": tables["flagged"][is_far_off.index[is_far_off]].mean(),
    }
    if len(unused):
        found |= {f"{method}_unused": unused[method].mean() for method in ("recem", *EVALUATORS) if method in rows}
    if "first_truth" in rows:
        found["first_order_error"] = (used["first"] - used["first_truth"]).abs().mean()
    if "regret" in rows:
        found["points_lost"] = 100 * tables["regret"].mean()
    if "in_band" in rows:
        found["bands_cover"] = rows["in_band"].sum() / rows["values"].sum()
        found["unsafe"] = 1 - rows["rightly_safe"].sum() / max(rows["called_safe"].sum(), 1)
        found["safe_found"] = rows["rightly_safe"].sum() / rows["truly_safe"].sum()
    return found


def by_family(tables):
    rows = pd.concat(tables, ignore_index=True)
    return {name: scores(part) for name, part in rows.groupby("family", sort=False)} | {"pooled": scores(rows)}


def by_search(tables):
    groups = pd.DataFrame(tables).groupby("blank")
    found = groups.agg(
        tables=("right", "size"), right=("right", "sum"), lowest=("lowest", "min"), highest=("highest", "max")
    )
    return found.rename(index={False: "collapsed", True: "blank"}).to_dict("index")


def of_noise(tables):
    noise = pd.DataFrame(tables)
    return {"pure_noise": {"tables": len(noise), **noise.mean().to_dict(), "ranked": int(noise["ranked"].sum())}}


def calibrate(args):
    """Each part's name and figures, as it ends."""
    optuna = [not args.no_optuna]
    draws = range(args.draws)
    searches = [path for folder in args.folders for path in sorted(folder.glob("*_random_search.csv"))]
    parts = {
        "grids": (one_grid_table, product(Grid.all_in(args.folders), ROWS, draws, optuna), by_family),
        "searches": (one_search_table, product(searches, range(SEARCH_TABLES), (False, True)), by_search),
        "troubles": (one_troubled_table, product(TROUBLES, ROWS, draws, optuna), by_family),
        "families": (one_table, product(FAMILIES, DESIGNS, range(args.repeats), optuna), by_family),
        "noise": (one_noise_table, product(range(args.noise_tables), optuna), of_noise),
    }
    with ProcessPoolExecutor(args.jobs) as pool:
        for name in args.only:
            one, tasks, pooled = parts[name]
            if tables := list(pool.map(one, tasks)):
                yield name, pooled(tables)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", nargs="*", type=Path)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--repeats", type=int, default=20, help="Of each design, for a smooth family.")
    parser.add_argument("--draws", type=int, default=12, help="Of each size, for a grid or a troubled family.")
    parser.add_argument("--noise-tables", type=int, default=200)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--no-optuna", action="store_true")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    if arguments.json:
        found = dict(calibrate(arguments))
        print(json.dumps(found.pop("families", {}) | found.pop("noise", {}) | found))
    else:
        for part, figures in calibrate(arguments):
            print(f"{part}\n{pd.DataFrame(figures).T.to_string(float_format='{:.3g}'.format)}\n", flush=True)
