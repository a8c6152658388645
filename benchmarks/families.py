"""Response functions with known Sobol indices, and tables of trials drawn from them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import stats
from scipy.stats import qmc

from recem import Choice, Log, Uniform


def ishigami(u):
    x = np.pi * (2 * u - 1)
    return np.sin(x[0]) + 7 * np.sin(x[1]) ** 2 + 0.1 * x[2] ** 4 * np.sin(x[0])


def sobol_g(u):
    a = np.array([0, 1, 4.5, 9, 99, 99, 99, 99])[:, None]
    return ((np.abs(4 * u - 2) + a) / (1 + a)).prod(0)


def friedman(u):
    return 10 * np.sin(np.pi * u[0] * u[1]) + 20 * (u[2] - 0.5) ** 2 + 10 * u[3] + 5 * u[4]


def bowl(u):
    """Inputs 0 and 1 are searched on a log scale, and the optimum of one moves with the other."""
    return 6 * (u[0] - 0.4 - 0.3 * u[1]) ** 2 + 0.6 * u[1] + 0.8 * u[2] + 0.3 * np.sin(3 * u[3])


def switch(u):
    return np.where(u[0] < 0.5, u[1], 1 + 2 * u[2])


def cliff(u):
    """Like a real tuning problem: fine until the rate and the momentum together are too high."""
    kind = np.array([0, 0.25, 0.1])[(3 * u[2]).astype(int)]
    return 1 / (1 + np.exp(14 * (u[0] + 0.4 * u[1] - 1))) * (0.6 + 0.4 * np.sqrt(u[3])) + kind


def products(u):
    x = 2 * u - 1
    return 2 * x[0] * x[1] + x[2] * (1 + x[3]) + 0.5 * x[4]


def decaying(u):
    return (0.75 ** np.arange(12)[:, None] * (u + np.sin(2 * np.pi * u) / 4)).sum(0)


@dataclass(frozen=True)
class Family:
    response: Callable
    inputs: int
    spans: dict = field(default_factory=dict)
    inactive: dict = field(default_factory=dict)
    """For a conditional input: where in the unit cube it has no value."""

    @property
    def space(self):
        return {f"x{i}": self.spans.get(i, Uniform(0.0, 1.0)) for i in range(self.inputs)}

    @cached_property
    def truth(self):
        """First-order and total indices, from 2^16 quasi-random points; the error is under 0.001."""
        found = stats.sobol_indices(func=self.response, n=2**16, dists=[stats.uniform()] * self.inputs, rng=0)
        return found.first_order, found.total_order

    @cached_property
    def variance(self):
        return self.response(qmc.Sobol(self.inputs, rng=0).random_base2(14).T).var()

    def table(self, points, seeds, noise_share, seed):
        """Settings and values. ``noise_share`` is of the values' whole variance."""
        rng = np.random.default_rng(seed)
        unit = np.repeat(qmc.Sobol(self.inputs, rng=rng).random(points), seeds, axis=0).T
        rows = pd.DataFrame({name: [span.at(u) for u in unit[i]] for i, (name, span) in enumerate(self.space.items())})
        for index, where in self.inactive.items():
            rows.loc[where(unit), f"x{index}"] = None
        noise = np.sqrt(self.variance * noise_share / (1 - noise_share)) * rng.standard_normal(len(rows))
        return rows, self.response(unit) + noise


FAMILIES = {
    "ishigami": Family(ishigami, 4),
    "sobol_g": Family(sobol_g, 8),
    "friedman": Family(friedman, 10),
    "log_bowl": Family(bowl, 6, {0: Log(1e-5, 0.1), 1: Log(0.01, 10.0)}),
    "switch": Family(switch, 5, {0: Choice("a", "b")}, {1: lambda u: u[0] >= 0.5, 2: lambda u: u[0] < 0.5}),
    "cliff": Family(cliff, 7, {0: Log(1e-4, 1.0), 2: Choice("p", "q", "r")}),
    "products": Family(products, 6),
    "decaying": Family(decaying, 12),
}
