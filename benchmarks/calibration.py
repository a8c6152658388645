"""How right recem's sensitivity indices are, beside Optuna's importances, on responses with known answers.

python benchmarks/calibration.py [--repeats 20] [--noise-tables 200] [--jobs 2] [--json]
"""

import argparse
import json
import warnings
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import optuna
import pandas as pd
from families import FAMILIES, Family

from recem.analysis.sensitivity import analyse
from recem.search.sampler import distribution

DESIGNS = ((128, 1), (64, 2))
NOISE_SHARES = (0.0, 0.1, 0.2, 0.3)
EVALUATORS = {"fanova": "FanovaImportanceEvaluator", "ped_anova": "PedAnovaImportanceEvaluator"}


def optuna_importances(rows, values, space):
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    warnings.simplefilter("ignore")
    study = optuna.create_study(direction="maximize")
    for row, value in zip(rows.to_dict("records"), values, strict=True):
        params = {name: v for name, v in row.items() if not pd.isna(v)}
        distributions = {name: distribution(space[name]) for name in params}
        study.add_trial(optuna.trial.create_trial(params=params, distributions=distributions, value=value))
    found = {}
    for key, name in EVALUATORS.items():
        evaluator = getattr(optuna.importance, name)(**({"seed": 0} if key == "fanova" else {}))
        scores = optuna.importance.get_param_importances(study, evaluator=evaluator)
        found[key] = [scores.get(setting, 0.0) for setting in space]
    return found


def one_table(task):
    name, (points, seeds), repeat, with_optuna = task
    family = FAMILIES[name]
    rows, values = family.table(points, seeds, NOISE_SHARES[repeat % 4], [repeat, seeds, list(FAMILIES).index(name)])
    found = analyse(rows, values, family.space, margin=1e-9)
    indices = [found.indices[setting] for setting in family.space]
    return pd.DataFrame(
        {
            "family": name,
            "table": f"{name}-{seeds}-{repeat}",
            "ranked": found.verdict == "ranked",
            "truth": family.truth[1],
            "first_truth": family.truth[0],
            "first": [index.first_order for index in indices],
            "recem": [index.total for index in indices],
            "low": [index.total_low for index in indices],
            "high": [index.total_high for index in indices],
            **(optuna_importances(rows, values, family.space) if with_optuna else {}),
        }
    )


def one_noise_table(task):
    repeat, with_optuna = task
    family = Family(lambda u: 0 * u[0], 4 + repeat % 9)
    rows, _ = family.table(*DESIGNS[repeat % 2], 0, [repeat, 99])
    values = np.random.default_rng([repeat, 100]).standard_normal(len(rows))
    found = {"ranked": analyse(rows, values, family.space, margin=1e-9).verdict == "ranked"}
    scores = optuna_importances(rows, values, family.space) if with_optuna else {}
    return found | {f"{key}_top": max(importances) for key, importances in scores.items()}


def scores(rows):
    used, unused = rows[rows["truth"] > 0.02], rows[rows["truth"].abs() < 1e-9]
    methods = [method for method in ("recem", *EVALUATORS) if method in rows]
    # Optuna's scores sum to 1, so they are also held against the truth rescaled to do so.
    rescaled = (rows["truth"] / rows.groupby("table")["truth"].transform("sum"))[used.index]
    return {
        "coverage": used["truth"].between(used["low"], used["high"]).mean(),
        "width": (used["high"] - used["low"]).mean(),
        "ranked": rows.groupby("table")["ranked"].first().mean(),
        "first_order_error": (used["first"] - used["first_truth"]).abs().mean(),
        **{f"{method}_error": (used[method] - used["truth"]).abs().mean() for method in methods},
        **{f"{method}_rescaled_error": (used[method] - rescaled).abs().mean() for method in methods[1:]},
        **{f"{method}_unused": unused[method].mean() for method in methods},
    }


def calibrate(repeats, noise_tables, jobs, with_optuna=True, families=tuple(FAMILIES)):
    tasks = [
        (name, design, repeat, with_optuna) for name in families for design in DESIGNS for repeat in range(repeats)
    ]
    with ProcessPoolExecutor(jobs) as pool:
        rows = pd.concat(pool.map(one_table, tasks), ignore_index=True)
        noise = pd.DataFrame(pool.map(one_noise_table, [(repeat, with_optuna) for repeat in range(noise_tables)]))
    by_family = {name: scores(part) for name, part in rows.groupby("family", sort=False)}
    pure = (
        {"tables": noise_tables, **noise.mean().to_dict(), "ranked": int(noise["ranked"].sum())} if noise_tables else {}
    )
    return by_family | {"pooled": scores(rows)}, pure


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=20)
    parser.add_argument("--noise-tables", type=int, default=200)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--no-optuna", action="store_true")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    families, pure = calibrate(args.repeats, args.noise_tables, args.jobs, not args.no_optuna)
    if args.json:
        print(json.dumps(families | {"pure_noise": pure}))
    else:
        print(pd.DataFrame(families).T.round(3).to_string(), f"\nPure noise: {pure}")
