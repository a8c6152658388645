"""Whole response functions, drawn from the posterior given one set of hyperparameters."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import cho_factor, cho_solve, lapack

from recem.analysis.metrics.noise import Observations
from recem.analysis.surrogate.factors import Factor
from recem.analysis.surrogate.kernels import shapes
from recem.analysis.surrogate.posterior import INTERCEPT, MOST_IN_CHAIN, Hyperparameters
from recem.analysis.surrogate.warp import Link

_PRIOR_TERMS = 48
_FEW_DIFFER = 0.2
_ROWS_AT_ONCE = 32


@dataclass(frozen=True)
class Draw:
    """One response function.

    f(x) = link(offset + sum_i curves[i][x_i] + sum_r weights[r] prod_i terms[i][x_i, r])
    """

    offset: float
    curves: list[np.ndarray]
    terms: list[np.ndarray]
    weights: np.ndarray
    link: Link

    def at(self, levels: np.ndarray) -> "Points":
        differs = levels != levels[:1]
        if len(levels) > 1 and differs.mean() < _FEW_DIFFER:
            return self._near_first(levels, differs)
        products = np.tile(self.weights, (len(levels), 1))
        sums = np.full(len(levels), self.offset)
        for curve, term, column in zip(self.curves, self.terms, levels.T, strict=True):
            products *= term.take(column, axis=0)
            sums += curve[column]
        return Points(self, levels, products, sums)

    def _near_first(self, levels: np.ndarray, differs: np.ndarray) -> "Points":
        """Evaluate the first point, and for the others exchange only the terms in which they differ from it."""
        first = self.at(levels[:1])
        products = np.repeat(first.products, len(levels), axis=0)
        sums = np.repeat(first.sums, len(levels))
        for factor in np.flatnonzero(differs.any(0)):
            rows = np.flatnonzero(differs[:, factor])
            old, new = levels[0, factor], levels[rows, factor]
            products[rows] *= self.terms[factor][new] / self.terms[factor][old]
            sums[rows] += self.curves[factor][new] - self.curves[factor][old]
        return Points(self, levels, products, sums)


@dataclass(frozen=True)
class Points:
    draw: Draw
    levels: np.ndarray
    products: np.ndarray
    sums: np.ndarray

    @cached_property
    def warped(self) -> np.ndarray:
        return self.sums + self.products.sum(1)

    @property
    def values(self) -> np.ndarray:
        return self.draw.link.mean(self.warped)

    @property
    def variances(self) -> np.ndarray:
        return self.draw.link.variance(self.warped)

    def along(self, factor: int) -> np.ndarray:
        curve = self.draw.curves[factor]
        term = self.draw.terms[factor]
        column = self.levels[:, factor]
        warped = (self.sums - curve[column])[:, None] + curve + (self.products / term[column]) @ term.T
        return self.draw.link.mean(warped)


class Surrogate:
    def __init__(self, factors: list[Factor], data: Observations, hyper: Hyperparameters) -> None:
        self.data = replace(data, values=hyper.warp(data.values))
        self.link = hyper.warp.link(hyper.noise + hyper.remainder)
        self.hyper = hyper
        self.shapes = [shapes(len(factor.values), factor.ordered) for factor in factors]
        self._added = []
        self._multiplied = []
        for index, ((kernels, _, _), levels) in enumerate(zip(self.shapes, data.levels.T, strict=True)):
            kernel = kernels[hyper.shape[index]]
            self._added.append((hyper.main[index] * kernel).take(levels, axis=1))
            self._multiplied.append((1 - hyper.mixing[index] + hyper.mixing[index] * kernel).take(levels, axis=1))
        self._root = cho_factor(self._covariance(), lower=True, check_finite=False)

    def _covariance(self) -> np.ndarray:
        """Return its lower triangle. A large one is built a few rows at a time, which stay in the processor's cache."""
        count = len(self.data)
        covariance = np.diag(self.hyper.variances(self.data)) + INTERCEPT
        step = _ROWS_AT_ONCE if count > MOST_IN_CHAIN else count
        for start in range(0, count, step):
            stop = start + step
            summed = covariance[start:stop, :stop].copy()
            product = np.full(summed.shape, self.hyper.joint)
            columns = self.data.levels[start:stop].T
            for added, multiplied, levels in zip(self._added, self._multiplied, columns, strict=True):
                summed += added[levels, :stop]
                product *= multiplied[levels, :stop]
            covariance[start:stop, :stop] = summed + product
        return covariance

    def held_out(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the error in predicting each configuration when it is left out, and that error's variance."""
        precision = lapack.dpotri(self._root[0], lower=1)[0].diagonal()
        return cho_solve(self._root, self.data.means) / precision, 1 / precision

    def mean(self) -> Draw:
        """Return the posterior mean of the warped response."""
        dual_weights = cho_solve(self._root, self.data.means, check_finite=False)
        curves = [added @ dual_weights for added in self._added]
        return Draw(
            INTERCEPT * dual_weights.sum(), curves, self._multiplied, self.hyper.joint * dual_weights, self.link
        )

    def draw(self, rng: np.random.Generator) -> Draw:
        """Return a posterior draw: a prior draw, moved to agree with the data (Matheron's rule)."""
        prior = self._prior(rng)
        hyper = self.hyper
        noise = np.sqrt(hyper.variances(self.data)) * rng.standard_normal(len(self.data))
        dual_weights = cho_solve(
            self._root, self.data.means - prior.at(self.data.levels).warped - noise, check_finite=False
        )
        return Draw(
            prior.offset + INTERCEPT * dual_weights.sum(),
            [curve + added @ dual_weights for curve, added in zip(prior.curves, self._added, strict=True)],
            [np.hstack(pair) for pair in zip(prior.terms, self._multiplied, strict=True)],
            np.r_[prior.weights, hyper.joint * dual_weights],
            self.link,
        )

    def _prior(self, rng: np.random.Generator) -> Draw:
        hyper = self.hyper
        curves = []
        terms = []
        for index, (_, roots, _) in enumerate(self.shapes):
            root = roots[hyper.shape[index]]
            mixing = hyper.mixing[index]
            curves.append(np.sqrt(hyper.main[index]) * root @ rng.standard_normal(len(root)))
            terms.append(np.sqrt(1 - mixing) + np.sqrt(mixing) * root @ rng.standard_normal((len(root), _PRIOR_TERMS)))
        weights = np.sqrt(hyper.joint / _PRIOR_TERMS) * rng.standard_normal(_PRIOR_TERMS)
        return Draw(np.sqrt(INTERCEPT) * rng.standard_normal(), curves, terms, weights, self.link)
