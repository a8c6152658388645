"""Tables of trials that go wrong as real ones do, drawn from responses whose indices and optimum are known."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import optuna
import pandas as pd
from families import Family
from scipy.special import expit

from recem import Choice, Log

CHANCE = 0.1
NOISE = 0.003
SPANS = {0: Log(1e-5, 0.1), 4: Choice("p", "q", "r")}
INPUTS = 6


def accuracy(u):
    """Of a run that works. The best rate, input 0, lies near the cliff; input 5 is unused."""
    kind = np.array([-0.012, 0, -0.006])[np.minimum(3 * u[4], 2).astype(int)]
    return 0.92 - 0.12 * (u[0] - 0.6) ** 2 - 0.08 * (u[1] - 0.35) ** 2 - 0.03 * u[2] * (1.2 - u[3]) + kind


def past_cliff(u):
    """A high rate, the more so with a high momentum: 18% of the space."""
    return u[0] + 0.2 * u[1] > 0.92


def with_cliff(u):
    return np.where(past_cliff(u), CHANCE, accuracy(u))


def log_loss(u):
    """From 0.01 to about 30."""
    return np.log(0.01) + 90 * (0.92 - accuracy(u))


def noisy(values, rng, deviation=NOISE):
    return values + deviation * rng.standard_normal(len(values))


def diverging(u, rng):
    diverged = rng.random(u.shape[1]) < expit(30 * (u[0] + 0.2 * u[1] - 0.92))
    return np.where(diverged, np.nan, noisy(accuracy(u), rng))


def with_outlier(u, rng):
    values = noisy(accuracy(u), rng)
    values[rng.integers(len(values))] = CHANCE
    return values


@dataclass(frozen=True)
class Trouble:
    response: Callable
    """What the indices should describe."""
    observe: Callable
    """From points of the unit cube and a generator to the table's values."""
    worth: Callable = accuracy
    """What a user gets at a point. Higher is better."""
    metric: str = "accuracy"
    adaptive: bool = False

    @cached_property
    def family(self):
        return Family(self.response, INPUTS, SPANS)

    def table(self, rows, seed):
        rng = np.random.default_rng(seed)
        unit, values = self._searched(rows, rng) if self.adaptive else self._random(rows, rng)
        settings = {name: [span.at(u) for u in unit[i]] for i, (name, span) in enumerate(self.family.space.items())}
        return pd.DataFrame(settings | {self.metric: values})

    def regret(self, recommendation):
        """Without advice, the user is left with the middle of each range."""
        grid = (np.arange(999) + 0.5) / 999
        point = []
        for name, span in self.family.space.items():
            value = recommendation.get(name, span.at(0.5))
            distances = [span.at(u) != value if isinstance(value, str) else abs(span.at(u) - value) for u in grid]
            point.append(grid[np.argmin(distances)])
        best, advised = self.worth(np.array([[0.6, 0.35, 0, 0.5, 0.5, 0.5], point]).T)
        return best - advised

    def _random(self, rows, rng):
        unit = rng.random((INPUTS, rows))
        return unit, self.observe(unit, rng)

    def _searched(self, rows, rng):
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        warnings.simplefilter("ignore")
        sampler = optuna.samplers.TPESampler(seed=int(rng.integers(2**31)))
        study = optuna.create_study(direction="maximize", sampler=sampler)
        points = []

        def objective(trial):
            point = [trial.suggest_float(f"x{i}", 0, 1) for i in range(INPUTS) if i != 4]
            point.insert(4, trial.suggest_categorical("x4", [1 / 6, 3 / 6, 5 / 6]))
            points.append(point)
            return self.observe(np.array(point)[:, None], rng)[0]

        study.optimize(objective, rows)
        return np.array(points).T, np.array([trial.value for trial in study.trials])


TROUBLES = {
    "collapsed": Trouble(with_cliff, lambda u, rng: noisy(with_cliff(u), rng), with_cliff),
    "diverged": Trouble(accuracy, diverging, with_cliff),
    "one_outlier": Trouble(accuracy, with_outlier),
    "uneven_noise": Trouble(accuracy, lambda u, rng: noisy(accuracy(u), rng, NOISE / 3 * 20 ** u[0] ** 2)),
    "decades": Trouble(
        log_loss, lambda u, rng: np.exp(noisy(log_loss(u), rng, 0.25)), lambda u: -np.exp(log_loss(u)), "loss"
    ),
    "tpe": Trouble(accuracy, lambda u, rng: noisy(accuracy(u), rng), adaptive=True),
}
