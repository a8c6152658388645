"""The posterior over one metric's response, and how well it predicts configurations that it has not seen."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from recem.analysis.metrics.noise import Observations
from recem.analysis.sensitivity.indices import Response
from recem.analysis.surrogate.draws import Draw, Surrogate
from recem.analysis.surrogate.factors import Factor
from recem.analysis.surrogate.posterior import MOST_IN_CHAIN, sample_hypers

MOST_CONFIGURATIONS = 1200
_THINNING = 10
_KEPT = 60
_KEPT_IF_LARGE = 12
_DRAWS_IF_THINNED = 6
_LEAST_EVIDENCE = 4.0


class Fit(ABC):
    """A surrogate fitted to one metric. Its draws are of the metric less ``centre``, in units of ``scale``."""

    errors: np.ndarray
    """The error in predicting each configuration when it is left out."""
    warped_r2 = 0.0
    seed_shares: np.ndarray
    """The share of each draw's residual that replicates show to be seed noise."""

    def __init__(self, factors: list[Factor], data: Observations) -> None:
        self.factors = factors
        self.data = data
        self.centre = float(data.means.mean())
        self.scale = math.sqrt(data.means.var() + data.within / len(data.values)) or math.sqrt(data.shared_noise)
        self.unit = replace(data, values=(data.values - self.centre) / self.scale).subset(MOST_CONFIGURATIONS)

    @abstractmethod
    def draws(self, rng: np.random.Generator, count: int | None = None) -> Iterator[Response]:
        """Yield all draws, or about ``count``. They come one at a time, since a large table's would fill the memory."""

    def kept_draws(self) -> list:
        """Return as many draws as may stay in memory, for asking many questions of the same ones."""
        count = _KEPT_IF_LARGE if len(self.unit) > MOST_IN_CHAIN else _KEPT
        return list(self.draws(np.random.default_rng(0), count))

    @property
    def r2(self) -> float:
        """The leave-one-configuration-out R²."""
        variance = self.unit.means.var()
        return float(1 - np.mean(self.errors**2) / variance) if variance > 0 else 0.0

    @property
    def best_r2(self) -> float:
        """The better R² of the two scales. On the metric's own, a few extreme runs can hide what the warp shows."""
        return max(self.r2, self.warped_r2)

    @property
    def evidence(self) -> float:
        """The evidence that the settings have any effect. It is about twice a log likelihood ratio."""
        return -len(self.unit) * math.log(max(1 - self.best_r2, 1e-12))

    @property
    def predicts(self) -> bool:
        """Whether the fit does better on held-out configurations than chance easily explains."""
        return self.evidence >= _LEAST_EVIDENCE

    @property
    def ceiling(self) -> float | None:
        """The R² that seed noise leaves room for."""
        data = self.data
        if not data.degrees or not data.means.var() > 0:
            return None
        return max(1 - data.within / data.degrees * float(np.mean(1 / data.counts)) / data.means.var(ddof=1), 0)

    @property
    def effective_configurations(self) -> float:
        """How many configurations the variance rests on. It is few if a handful of extreme ones hold most of it."""
        squares = (self.unit.means - self.unit.means.mean()) ** 2
        return float(squares.sum() ** 2 / (squares @ squares)) if squares.any() else float(len(squares))


class SmoothFit(Fit):
    """A warped Gaussian process. A ``brief`` one has a quarter as many draws. A ``sparse`` one may omit factors."""

    def __init__(
        self,
        factors: list[Factor],
        data: Observations,
        rng: np.random.Generator,
        brief: bool = False,
        sparse: bool = False,
    ) -> None:
        super().__init__(factors, data)
        hypers = sample_hypers(factors, self.unit, 1 if brief else 3, 60 if brief else 80, rng, sparse)
        self.inclusion = np.mean([hyper.main > 0 for hyper in hypers], axis=0)
        """Each factor's chance of having any effect. It is 1 unless the fit is sparse."""
        # A large table makes each set of hyperparameters costly, and needs few: it pins the response down.
        is_large = len(self.unit) > MOST_IN_CHAIN
        self.hypers = hypers[::_THINNING] if is_large else hypers
        self._repeats = _DRAWS_IF_THINNED if is_large else 1
        self.errors, self.warped_r2 = self._held_out()
        shares = [hyper.noise / (hyper.noise + hyper.remainder) for hyper in self.hypers]
        self.seed_shares = np.repeat(shares, self._repeats) * bool(self.unit.degrees)

    def draws(self, rng: np.random.Generator, count: int | None = None) -> Iterator[Draw]:
        for hyper in self.hypers[:: max(len(self.hypers) // count, 1) if count else 1]:
            surrogate = Surrogate(self.factors, self.unit, hyper)
            for _ in range(1 if count else self._repeats):
                yield surrogate.draw(rng)

    def _held_out(self) -> tuple[np.ndarray, float]:
        """Return each configuration's error when it is left out, and the R² of that on the warped scale."""
        errors = []
        warped_errors = []
        log_losses = []
        for hyper in self.hypers:
            surrogate = Surrogate(self.factors, self.unit, hyper)
            warped = surrogate.data.means
            error, variance = surrogate.held_out()
            trial_variance = variance + hyper.noise * (1 - 1 / self.unit.counts)
            errors.append(self.unit.means - hyper.warp.moments(warped - error, trial_variance)[0])
            warped_errors.append(error / (warped.std() or 1))
            log_losses.append(error**2 / (2 * variance) + np.log(variance) / 2)
        weights = held_out_weights(np.array(log_losses))
        warped_r2 = 1 - np.mean(np.average(warped_errors, axis=0, weights=weights) ** 2)
        return np.average(errors, axis=0, weights=weights), float(warped_r2) if self.unit.means.var() > 0 else 0.0


def held_out_weights(log_losses: np.ndarray) -> np.ndarray:
    """Return leave-one-out importance weights, from the negative log likelihoods of (draws, configurations).

    Every draw saw every configuration, so each is weighted by how little it owes to the one that is left out.
    """
    weights = np.exp(log_losses - log_losses.max(0))
    return np.minimum(weights, weights.mean(0) * np.sqrt(len(weights)))
