"""Optuna's importances for a table of trials, to stand beside recem's indices."""

import warnings

import optuna
import pandas as pd

from recem.search.sampler import distribution

EVALUATORS = {"fanova": "FanovaImportanceEvaluator", "ped_anova": "PedAnovaImportanceEvaluator"}


def optuna_importances(rows, values, space):
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    warnings.simplefilter("ignore")
    study = optuna.create_study(direction="maximize")
    for row, value in zip(rows.to_dict("records"), values, strict=True):
        params = {name: v for name, v in row.items() if not pd.isna(v)}
        distributions = {name: distribution(space[name]) for name in params}
        if not pd.isna(value):
            study.add_trial(optuna.trial.create_trial(params=params, distributions=distributions, value=value))
    found = {}
    for key, name in EVALUATORS.items():
        evaluator = getattr(optuna.importance, name)(**({"seed": 0} if key == "fanova" else {}))
        scores = optuna.importance.get_param_importances(study, evaluator=evaluator)
        found[key] = [scores.get(setting, 0.0) for setting in space]
    return found
