"""The surrogate's hyperparameters, sampled and not optimised.

The response, once warped, is a Gaussian process with covariance

    sum_i main_i k_i  +  joint * prod_i (1 - mixing_i + mixing_i k_i),

plus seed noise and a remainder that the settings cause but the surrogate cannot follow. Intervals from
one best-fitting set of these numbers cover too little, so they are drawn by Metropolis steps.

Under a sparse prior, each setting is as likely as not to be idle: its ``main`` and ``mixing`` are then exactly 0.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import lapack
from scipy.special import expit

from recem.analysis.metrics.noise import Observations
from recem.analysis.surrogate.factors import Factor
from recem.analysis.surrogate.kernels import shapes
from recem.analysis.surrogate.warp import Warp

INTERCEPT = 1.0
MOST_IN_CHAIN = 192
_LEAST_NOISE = 2e-4
# Normal priors (mean, deviation) on logs or logits, for a response of variance 1. Most settings matter little.
_MAIN = (-5.0, 2.5)
_MIXING = (-2.5, 2.2)
_JOINT = (-0.7, 1.8)
_NOISE = (-2.5, 2.5)
_REMAINDER = (-6.0, 2.0)
# Of each of the warp's bumps: the quantile of the values at which it stands, its width and its height.
_BUMP = ((0.0, 1.0), (-1.5, 1.2), (-1.0, 3.0))
_BUMPS = 3
_NARROWEST = 0.004
_WARP_STEPS = 2


Ends = tuple[float, float]


@dataclass(frozen=True)
class Hyperparameters:
    shape: np.ndarray
    main: np.ndarray
    mixing: np.ndarray
    joint: float
    noise: float
    remainder: float
    warp: Warp

    def variances(self, data: Observations) -> np.ndarray:
        """Return the variance of each configuration's mean around the surrogate."""
        return self.noise / data.counts + self.remainder + _LEAST_NOISE


class _Chain:
    """One Markov chain. Its symmetric matrices are held as their lower triangles, packed column by column."""

    sum: np.ndarray
    product: np.ndarray
    root: np.ndarray
    log_likelihood: float

    def __init__(
        self, factors: list[Factor], data: Observations, ends: Ends, rng: np.random.Generator, sparse: bool
    ) -> None:
        self.raw = data
        self.sparse = sparse
        self.ends = ends
        self.sorted = np.sort(data.values)
        self.bumps = np.array([np.linspace(-1, 1, _BUMPS), [-1.0] * _BUMPS, [0.0] * _BUMPS])
        self.warp, self.data, self.log_jacobian = self._warped(self.bumps)
        self.rng = rng
        count = len(factors)
        self.shapes = [shapes(len(factor.values), factor.ordered) for factor in factors]
        self._columns, self._rows = np.triu_indices(len(data))
        self._diagonal = np.flatnonzero(self._columns == self._rows)
        self._grams: dict[tuple[int, int], np.ndarray] = {}
        # From a noisy start the chain takes up the strong effects first, and so avoids poor modes.
        self.shape = np.array([rng.choice(len(weights), p=weights) for _, _, weights in self.shapes])
        self.main = np.full(count, math.log(0.3 / count))
        self.mixing = np.full(count, -1.5)
        self.is_idle = np.zeros(count, bool)
        self.scales = np.array([_JOINT[0], math.log(0.3), _REMAINDER[0]])
        self._rebuild()

    def gram(self, factor: int, shape: int) -> np.ndarray:
        if (factor, shape) not in self._grams:
            levels = self.data.levels[:, factor]
            self._grams[factor, shape] = self.shapes[factor][0][shape][levels[self._rows], levels[self._columns]]
        return self._grams[factor, shape]

    def sweep(self) -> Hyperparameters:
        for factor in range(len(self.shape)):
            if self.is_idle[factor]:
                self._draw_from_prior(factor)
            else:
                self._update_factor(factor)
            if self.sparse:
                self._update_idleness(factor)
        self._rebuild()  # clears the rounding that the divisions left
        for _ in range(_WARP_STEPS):
            self._update_warp()
        priors = (_JOINT, _NOISE, _REMAINDER) if self.data.degrees else (_JOINT, _NOISE)
        for index, prior in 2 * list(enumerate(priors)):
            scales = self.scales.copy()
            scales[index], odds = self._propose(scales[index], prior, 0.4)
            if self._accept(self.sum, self.product, scales, odds):
                self.scales = scales
        return replace(
            self._hyperparameters(self.scales),
            shape=self.shape.copy(),
            main=np.exp(self.main) * ~self.is_idle,
            mixing=expit(self.mixing) * ~self.is_idle,
        )

    def _update_factor(self, factor: int) -> None:
        weights = self.shapes[factor][2]
        state = int(self.shape[factor]), float(self.main[factor]), float(self.mixing[factor])
        added, multiplied = self._terms(factor, *state)
        other_sum = self.sum - added
        other_product = self.product / multiplied
        for move in range(3 if len(weights) > 1 else 2):
            (shape, main, mixing) = state
            odds = 0.0
            if move == 0:
                main, odds = self._propose(main, _MAIN)
            elif move == 1:
                mixing, odds = self._propose(mixing, _MIXING)
            else:  # drawn from its prior; a smoother shape needs more variance for the same curve
                shape = int(np.searchsorted(np.cumsum(weights)[:-1], self.rng.random()))
                main, odds = self._propose(main, _MAIN, 0.3)
            added, multiplied = self._terms(factor, shape, main, mixing)
            added += other_sum
            multiplied *= other_product
            if self._accept(added, multiplied, self.scales, odds):
                state = (shape, main, mixing)
                self.sum = added
                self.product = multiplied
        self.shape[factor], self.main[factor], self.mixing[factor] = state

    def _draw_from_prior(self, factor: int) -> None:
        """Draw an idle factor's parameters, of which the data say nothing."""
        weights = self.shapes[factor][2]
        self.shape[factor] = self.rng.choice(len(weights), p=weights)
        self.main[factor] = self.rng.normal(*_MAIN)
        self.mixing[factor] = self.rng.normal(*_MIXING)

    def _update_idleness(self, factor: int) -> None:
        """Propose to take a factor out of the covariance, or to bring an idle one back."""
        added, multiplied = self._terms(factor, self.shape[factor], self.main[factor], self.mixing[factor])
        if self.is_idle[factor]:
            summed, product = self.sum + added, self.product * multiplied
        else:
            summed, product = self.sum - added, self.product / multiplied
        if self._accept(summed, product, self.scales, 0.0):
            self.is_idle[factor] = not self.is_idle[factor]
            self.sum = summed
            self.product = product

    def _update_warp(self) -> None:
        """Propose a move of each of the warp's parameters. That is cheap, since the covariance stays as it is."""
        for part, bump in np.ndindex(self.bumps.shape):
            bumps = self.bumps.copy()
            bumps[part, bump], odds = self._propose(float(bumps[part, bump]), _BUMP[part], 0.2 * _BUMP[part][1])
            warp, data, log_jacobian = self._warped(bumps)
            log_likelihood = self._log_likelihood(self.root, self.scales, data)
            log_ratio = log_likelihood + log_jacobian - self.log_likelihood - self.log_jacobian + odds
            if log_ratio > -self.rng.standard_exponential():
                self.bumps = bumps
                self.warp, self.data, self.log_jacobian = warp, data, log_jacobian
                self.log_likelihood = log_likelihood

    def _warped(self, bumps: np.ndarray) -> tuple[Warp, Observations, float]:
        """Return the warp, the warped data, and the log of the warp's Jacobian."""
        values = self.raw.values
        quantiles = 0.5 + bumps[0] / 2  # a third of the prior lies beyond the ends, and so at them
        centres = np.interp(quantiles * (len(values) - 1), np.arange(len(values)), self.sorted)
        warp, warped = Warp(centres, _NARROWEST + np.exp(bumps[1]), np.exp(bumps[2]), *self.ends).standardised(values)
        return warp, replace(self.raw, values=warped), float(np.log(warp.slope(values)).sum())

    def _terms(self, factor: int, shape: int, main: float, mixing: float) -> tuple[np.ndarray, np.ndarray]:
        gram = self.gram(factor, shape)
        share = 1 / (1 + math.exp(-mixing))
        multiplied = share * gram
        multiplied += 1 - share
        return math.exp(main) * gram, multiplied

    def _rebuild(self) -> None:
        self.sum = np.full(len(self._rows), INTERCEPT)
        self.product = np.ones(len(self._rows))
        for factor in np.flatnonzero(~self.is_idle).tolist():
            added, multiplied = self._terms(factor, self.shape[factor], self.main[factor], self.mixing[factor])
            self.sum += added
            self.product *= multiplied
        self.log_likelihood = -math.inf
        self._accept(self.sum, self.product, self.scales, 0.0)

    def _propose(self, value: float, prior: tuple[float, float], step: float = 1.0) -> tuple[float, float]:
        """Return a new value, and the log of the prior odds that the move must make up for."""
        mean, deviation = prior
        kind = self.rng.random()
        if kind < 0.25 * step:
            return mean + deviation * self.rng.standard_normal(), 0.0
        moved = value + step * (0.7 if kind < 0.6 else 2.0) * self.rng.standard_normal()
        return moved, ((value - mean) ** 2 - (moved - mean) ** 2) / (2 * deviation**2)

    def _accept(self, summed: np.ndarray, product: np.ndarray, scales: np.ndarray, odds: float) -> bool:
        hyper = self._hyperparameters(scales)
        covariance = hyper.joint * product
        covariance += summed
        covariance[self._diagonal] += hyper.variances(self.data)
        unpacked, _ = lapack.dtpttr(len(self.data), covariance, uplo="L")
        root, failed = lapack.dpotrf(unpacked, lower=1, clean=0, overwrite_a=1)
        log_likelihood = -math.inf if failed else self._log_likelihood(root, scales, self.data)
        if accepted := log_likelihood - self.log_likelihood + odds > -self.rng.standard_exponential():
            self.log_likelihood = log_likelihood
            self.root = root
        return accepted

    def _hyperparameters(self, scales: np.ndarray) -> Hyperparameters:
        joint, noise, remainder = map(math.exp, scales)
        # Without replicates nothing tells the remainder from noise, and `noise` stands for both.
        remainder = remainder if self.data.degrees else 0.0
        return Hyperparameters(self.shape, self.main, self.mixing, joint, noise, remainder, self.warp)

    @staticmethod
    def _log_likelihood(root: np.ndarray, scales: np.ndarray, data: Observations) -> float:
        white, _ = lapack.dtrtrs(root, data.means, lower=1)
        noise = math.exp(scales[1]) + 1e-9
        replicates = data.degrees * math.log(noise) + data.within / noise
        return float(-np.log(root.diagonal()).sum() - (white @ white + replicates) / 2)


def sample_hypers(
    factors: list[Factor], data: Observations, chains: int, sweeps: int, rng: np.random.Generator, sparse: bool = False
) -> list[Hyperparameters]:
    """Run the chains on data scaled to variance 1, and return the later half of each."""
    ends = data.values.min(), data.values.max()
    runs = [_Chain(factors, data.subset(MOST_IN_CHAIN), ends, rng, sparse) for _ in range(chains)]
    samples = [[chain.sweep() for _ in range(sweeps)] for chain in runs]
    return [hyper for of_chain in samples for hyper in of_chain[sweeps // 2 :]]
