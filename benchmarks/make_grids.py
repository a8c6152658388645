"""Trains small models at every point of a grid, which gives real tuning results with exact answers.

python benchmarks/make_grids.py FOLDER

The data sets come with scikit-learn. It takes about ten minutes on one core.
"""

import argparse
import warnings
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import datasets, ensemble, linear_model, metrics, neural_network, svm
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits


@cache
def split(name):
    inputs, targets = getattr(datasets, f"load_{name}")(return_X_y=True)
    train, val, train_targets, val_targets = train_test_split(inputs, targets, test_size=0.55, random_state=0)
    scaler = StandardScaler().fit(train)
    return scaler.transform(train), train_targets, scaler.transform(val), val_targets


def accuracy(model, data):
    train, train_targets, val, val_targets = split(data)
    return model.fit(train, train_targets).score(val, val_targets)


def log_loss(model, data):
    train, train_targets, val, val_targets = split(data)
    return metrics.log_loss(val_targets, model.fit(train, train_targets).predict_proba(val))


def squared_error(model, data):
    train, train_targets, val, val_targets = split(data)
    return metrics.mean_squared_error(val_targets, model.fit(train, train_targets).predict(val))


def sgd_network(seed, lr, momentum, width, decay):
    model = neural_network.MLPClassifier(
        (width,), solver="sgd", learning_rate_init=lr, momentum=momentum, alpha=decay, batch_size=64, max_iter=10
    )
    return accuracy(model.set_params(random_state=seed), "digits")


def adam_network(seed, lr, batch, width, activation, layers):
    model = neural_network.MLPClassifier(
        (width,) * layers, activation, learning_rate_init=lr, batch_size=batch, max_iter=8, random_state=seed
    )
    return log_loss(model, "digits")


def kernel_machine(seed, cost, gamma, kernel, offset):
    return accuracy(svm.SVC(C=cost, gamma=gamma, kernel=kernel, coef0=offset, max_iter=20_000), "digits")


def boosting(seed, lr, trees, depth, subsample, leaf):
    model = ensemble.GradientBoostingRegressor(
        learning_rate=lr, n_estimators=trees, max_depth=depth, subsample=subsample, min_samples_leaf=leaf
    )
    return squared_error(model.set_params(random_state=seed), "diabetes")


def forest(seed, trees, depth, features, leaf):
    model = ensemble.RandomForestClassifier(
        trees, max_depth=depth, max_features=features, min_samples_leaf=leaf, random_state=seed
    )
    return accuracy(model, "digits")


def linear(seed, lr, decay, epochs, loss, schedule):
    model = linear_model.SGDClassifier(
        loss, eta0=lr, alpha=decay, max_iter=epochs, learning_rate=schedule, tol=None, random_state=seed
    )
    return 1 - accuracy(model, "digits")


def decades(low, high, count):
    return [float(f"{value:.3g}") for value in np.geomspace(low, high, count)]


# name: (metric, function, the values of each setting)
GRIDS = {
    "sgd_network": (
        "accuracy",
        sgd_network,
        {
            "lr": decades(1e-3, 3, 9),
            "momentum": [0.0, 0.5, 0.9, 0.98],
            "width": [8, 16, 32, 64],
            "decay": decades(1e-4, 10, 5),
        },
    ),
    "adam_network": (
        "log_loss",
        adam_network,
        {
            "lr": decades(3e-4, 0.3, 7),
            "batch": [32, 64, 128, 256],
            "width": [8, 16, 32, 64],
            "activation": ["relu", "tanh", "logistic"],
            "layers": [1, 2],
        },
    ),
    "kernel_machine": (
        "accuracy",
        kernel_machine,
        {
            "cost": decades(0.01, 1000, 8),
            "gamma": decades(1e-4, 1, 8),
            "kernel": ["rbf", "poly", "sigmoid"],
            "offset": [0.0, 0.3, 1.0],
        },
    ),
    "boosting": (
        "mse",
        boosting,
        {
            "lr": decades(0.01, 1, 6),
            "trees": [10, 25, 60, 150],
            "depth": [1, 2, 4, 8],
            "subsample": [0.3, 0.6, 1.0],
            "leaf": [1, 5, 25],
        },
    ),
    "forest": (
        "accuracy",
        forest,
        {"trees": [1, 2, 4, 8, 16, 32], "depth": [2, 3, 5, 8, 13], "features": [1, 2, 4, 8, 16], "leaf": [1, 3, 9, 27]},
    ),
    "linear": (
        "error",
        linear,
        {
            "lr": decades(1e-4, 10, 8),
            "decay": decades(1e-6, 0.1, 5),
            "epochs": [1, 3, 9],
            "loss": ["hinge", "log_loss", "modified_huber"],
            "schedule": ["constant", "invscaling"],
        },
    ),
}


def train_grid(name):
    """Each point has a seed of its own."""
    metric, function, values = GRIDS[name]
    points = [dict(zip(values, point, strict=True)) for point in product(*values.values())]
    return pd.DataFrame(point | {metric: function(seed, **point)} for seed, point in enumerate(points))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore")  # short and diverging runs are part of the grids
    with threadpool_limits(1):
        for grid in GRIDS:
            train_grid(grid).to_csv(folder / f"{grid}.csv", index=False)
            print(f"Wrote {grid}.csv", flush=True)
