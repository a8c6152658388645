"""Tuning problems whose true response is known, so that any recommendation can be scored."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.optimize import differential_evolution
from scipy.special import expit

from recem import Choice, Uniform
from recem.config.metrics import Metric, lower_is_better


@dataclass
class Problem:
    name: str
    space: dict
    defaults: dict
    truth: Callable
    """From a configuration to its score without noise."""
    best: float
    median: float
    noise: float = 0.0
    minimize: bool = False
    curve: Callable | None = None
    """From a configuration to its score after each step, without noise."""
    steps: int = 1
    """The length of the longest training."""
    usual_steps: int = 1
    """The mean length of a training, which is the unit of a budget."""

    def observe(self, config, seed):
        """Return a trial's score after each step. The last is its result. ``seed`` is a list of numbers."""
        key = [*seed, *str(sorted(config.items())).encode()]
        curve = self.curve(config) if self.curve else np.array([self.truth(config)])
        return (curve + self.noise * np.random.default_rng(key).standard_normal(len(curve))).tolist()

    def regret(self, config):
        """In percent of the way from the best configuration to the median one."""
        return 100 * (self.best - self.truth(config)) / (self.best - self.median)

    def share_of_gain(self, config):
        """Of the most that can be gained over the defaults."""
        start = self.truth(self.defaults)
        return (self.truth(config) - start) / (self.best - start)


def of_grid(grid):
    """Each cell has one score, so there is no noise. The defaults are the middle of each setting."""
    minimize = bool(lower_is_better(Metric(grid.metric)))
    return Problem(
        name=grid.path.stem,
        space={name: Choice(*levels) for name, levels in grid.levels.items()},
        defaults={name: levels[len(levels) // 2] for name, levels in grid.levels.items()},
        truth=lambda config: grid.response[tuple(grid.levels[name].index(config[name]) for name in grid.settings)],
        best=grid.response.min() if minimize else grid.response.max(),
        median=np.median(grid.response),
        minimize=minimize,
    )


def with_curves(problem, steps=20):
    """Every configuration approaches its score at the same pace, and each step has the problem's noise."""
    behind = 0.3 * np.linspace(1, 0, steps) ** 3
    return replace(problem, curve=lambda config: problem.truth(config) - behind, steps=steps, usual_steps=steps)


def bowl(u):
    """The optimum of one input moves with another, and two are unused."""
    return 0.9 - 0.2 * (u[0] - 0.55 - 0.3 * u[1]) ** 2 - 0.06 * (u[1] - 0.25) ** 2 - 0.02 * u[2] + 0.01 * u[3]


def cliff(u):
    """The best rate lies just short of a collapse, and input 4 is a category."""
    works = 0.88 + 0.05 * u[0] - 0.08 * (u[1] - 0.3) ** 2 - 0.02 * u[2] + np.array([0, 0.012, -0.01])[kind(u[4])]
    return 0.1 + (works - 0.1) * expit(-60 * (u[0] + 0.2 * u[1] - 0.92))


def conditional(u):
    """The category, input 4, decides which of inputs 1 to 3 is read."""
    own = [0.01 * u[1], 0.025 - 0.15 * (u[2] - 0.75) ** 2, -0.02 * u[3]]
    return 0.85 - 0.1 * (u[0] - 0.3) ** 2 + np.choose(kind(u[4]), own)


def many(u):
    """Twelve settings of falling importance."""
    optima = np.array([0.8, 0.25, 0.7, 0.2, 0.9, 0.35, 0.6, 0.1, 0.75, 0.4, 0.3, 0.6])
    return 0.9 - (0.08 * 0.65 ** np.arange(12) * (u.T - optima) ** 2).sum(-1)


def kind(u):
    return np.minimum(3 * u, 2).astype(int)


@dataclass(frozen=True)
class Synthetic:
    response: Callable
    inputs: int
    noise: float
    has_category: bool = False

    @cached_property
    def problem(self):
        space = {f"x{i}": Uniform(0.0, 1.0) for i in range(self.inputs)}
        defaults = dict.fromkeys(space, 0.5)
        if self.has_category:
            space["x4"] = Choice("p", "q", "r")
            defaults["x4"] = "p"

        def truth(config):
            values = [config[name] for name in space]
            unit = [("pqr".index(value) + 0.5) / 3 if isinstance(value, str) else value for value in values]
            return float(self.response(np.array(unit)))

        best = -differential_evolution(lambda u: -self.response(u), [(0, 1)] * self.inputs, rng=0, tol=1e-5).fun
        median = np.median(self.response(np.random.default_rng(0).random((self.inputs, 10_000))))
        return Problem(self.response.__name__, space, defaults, truth, best, median, self.noise)


def flat(u):
    return 0.8 + 0 * u[0]


def two_peaks(u):
    return 0.9 - 0.2 * (u[0] - 0.85) ** 2 - 0.15 * (u[1] - 0.15) ** 2


def two_slopes(u):
    """The second matters more where the first is high."""
    return 0.8 + 0.06 * u[0] - 0.05 * u[1] * (0.5 + u[0])


SYNTHETIC = {
    "bowl": Synthetic(bowl, 6, noise=0.004),
    "cliff": Synthetic(cliff, 6, noise=0.004, has_category=True),
    "conditional": Synthetic(conditional, 5, noise=0.004, has_category=True),
    "many": Synthetic(many, 12, noise=0.003),
}
FLAT = Synthetic(flat, 5, noise=0.01)
MOSTLY_IDLE = {"two_peaks": Synthetic(two_peaks, 6, noise=0.01), "two_slopes": Synthetic(two_slopes, 6, noise=0.01)}
IDLE_SETTINGS = ("x2", "x3", "x4", "x5")
"""Those that the mostly idle responses do not read."""
