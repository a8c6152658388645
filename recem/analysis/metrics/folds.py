"""Makes scores from different validation folds comparable, by taking out how easy each fold is."""

import itertools

import numpy as np
import pandas as pd

from recem.config.metrics import Metric

_CONFIGURATION_RATIOS = (0, *4.0 ** np.arange(-1, 6))
_FOLD_RATIOS = 2.0 ** np.arange(-10, 15, 2)
"""The variances of the configurations and of the folds that are tried, as multiples of the noise."""
_FENCE = 1.5


def levelled(values: pd.Series, trials: pd.DataFrame, folds: int, metric: Metric) -> pd.Series:
    """Return the scores as they would be on a fold of average difficulty. ``trials`` has their seeds and config_ids.

    A fraction is shifted, and stays a fraction. A loss, or any other score that is always positive, is scaled.
    """
    known = values[np.isfinite(values)]
    if folds == 1 or len(known) < 2:
        return values
    fold = trials["seed"][known.index].to_numpy(int) % folds
    configuration = pd.factorize(trials["config_id"][known.index])[0]
    if not metric.fraction and (known > 0).all():
        known = known / np.exp(fold_offsets(np.log(known.to_numpy(float)), configuration, fold, folds)[fold])
    else:
        known = known - fold_offsets(known.to_numpy(float), configuration, fold, folds)[fold]
    return (known.clip(0, 1) if metric.fraction else known).reindex(values.index).fillna(values)


def fold_offsets(values: np.ndarray, configuration: np.ndarray, fold: np.ndarray, folds: int) -> np.ndarray:
    """Return what each of the folds adds to a score.

    Configurations and folds are crossed random effects, whose variances are chosen by restricted maximum likelihood.
    So a configuration that ran on two folds measures their difference directly, and differences that the
    configurations alone could explain shrink towards zero.
    """
    low, high = np.quantile(values, [0.25, 0.75])
    values = values.clip(
        low - _FENCE * (high - low), high + _FENCE * (high - low)
    )  # a collapse is not its fold's doing
    if not np.ptp(values):
        return np.zeros(folds)
    columns = np.column_stack([np.ones(len(values)), np.eye(folds)[fold], values - values.mean()])
    runs = np.bincount(configuration)
    sums = pd.DataFrame(columns).groupby(configuration).sum().to_numpy()
    products = columns.T @ columns
    fits = []
    for of_configurations, of_folds in itertools.product(_CONFIGURATION_RATIOS, _FOLD_RATIOS):
        gram = products - (sums.T * of_configurations / (1 + runs * of_configurations)) @ sums
        penalised = gram[:-1, :-1] + np.diag([0, *[1 / of_folds] * folds])
        effects = np.linalg.solve(penalised, gram[:-1, -1])
        deviance = (len(values) - 1) * np.log(gram[-1, -1] - effects @ gram[:-1, -1])
        deviance += (
            np.linalg.slogdet(penalised)[1] + folds * np.log(of_folds) + np.log1p(runs * of_configurations).sum()
        )
        fits.append((round(deviance, 6), effects[1:]))  # rounded, so that ties go to the smallest offsets
    return min(fits, key=lambda fit: fit[0])[1]
