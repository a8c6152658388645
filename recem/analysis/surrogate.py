"""Whole response functions, drawn from the posterior given one set of hyperparameters."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_factor, cho_solve, lapack

from recem.analysis.factors import Factor
from recem.analysis.kernels import shapes
from recem.analysis.noise import Observations
from recem.analysis.posterior import INTERCEPT, Hyper

_PRIOR_TERMS = 48


@dataclass(frozen=True)
class Draw:
    """f(x) = offset + sum_i curves[i][x_i] + sum_r weights[r] prod_i terms[i][x_i, r]"""

    offset: float
    curves: list[np.ndarray]
    terms: list[np.ndarray]
    weights: np.ndarray

    def at(self, levels: np.ndarray) -> "Points":
        products = np.tile(self.weights, (len(levels), 1))
        sums = np.full(len(levels), self.offset)
        for curve, term, column in zip(self.curves, self.terms, levels.T, strict=True):
            products *= term[column]
            sums += curve[column]
        return Points(self, levels, products, sums)


@dataclass(frozen=True)
class Points:
    draw: Draw
    levels: np.ndarray
    products: np.ndarray
    sums: np.ndarray

    @property
    def values(self) -> np.ndarray:
        return self.sums + self.products.sum(1)

    def along(self, factor: int) -> np.ndarray:
        """(points, L + 1): the response as one factor takes each of its levels and the others stay."""
        curve = self.draw.curves[factor]
        term = self.draw.terms[factor]
        column = self.levels[:, factor]
        return (self.sums - curve[column])[:, None] + curve + (self.products / term[column]) @ term.T


class Surrogate:
    """With ``wariness``, it also expects of every factor a smooth effect of that variance: the noise's.

    The usual prior favours flat curves when the data say little, so noisier data would make more values
    look safe. Under the wary one, noise only ever widens a band.
    """

    def __init__(self, factors: list[Factor], data: Observations, hyper: Hyper, wariness: float = 0.0) -> None:
        self.data = data
        self.hyper = hyper
        self.wariness = wariness
        self.shapes = [shapes(len(factor.values), factor.ordered) for factor in factors]
        self._added = []
        self._multiplied = []
        summed = np.diag(hyper.variances(data)) + INTERCEPT
        product = np.full((len(data),) * 2, hyper.joint)
        for index, ((kernels, _, _), levels) in enumerate(zip(self.shapes, data.levels.T, strict=True)):
            kernel = kernels[hyper.shape[index]]
            self._added.append((hyper.main[index] * kernel + self.wariness * kernels[0])[:, levels])
            self._multiplied.append((1 - hyper.mixing[index] + hyper.mixing[index] * kernel)[:, levels])
            summed += self._added[-1][levels]
            product *= self._multiplied[-1][levels]
        self._root = cho_factor(summed + product, lower=True, check_finite=False)

    def held_out(self) -> tuple[np.ndarray, np.ndarray]:
        """For each configuration, when it is left out: the error of its prediction, and that error's variance."""
        precision = lapack.dpotri(self._root[0], lower=1)[0].diagonal()
        return cho_solve(self._root, self.data.means) / precision, 1 / precision

    def draw(self, rng: np.random.Generator) -> Draw:
        """A prior draw, moved to agree with the data (Matheron's rule)."""
        prior = self._prior(rng)
        hyper = self.hyper
        noise = np.sqrt(hyper.variances(self.data)) * rng.standard_normal(len(self.data))
        pulls = cho_solve(self._root, self.data.means - prior.at(self.data.levels).values - noise, check_finite=False)
        return Draw(
            prior.offset + INTERCEPT * pulls.sum(),
            [curve + added @ pulls for curve, added in zip(prior.curves, self._added, strict=True)],
            [np.hstack(pair) for pair in zip(prior.terms, self._multiplied, strict=True)],
            np.r_[prior.weights, hyper.joint * pulls],
        )

    def _prior(self, rng: np.random.Generator) -> Draw:
        hyper = self.hyper
        curves = []
        terms = []
        for index, (_, roots, _) in enumerate(self.shapes):
            root = roots[hyper.shape[index]]
            mixing = hyper.mixing[index]
            own = root @ rng.standard_normal(len(root))
            plain = roots[0] @ rng.standard_normal(len(root))
            curves.append(np.sqrt(hyper.main[index]) * own + np.sqrt(self.wariness) * plain)
            terms.append(np.sqrt(1 - mixing) + np.sqrt(mixing) * root @ rng.standard_normal((len(root), _PRIOR_TERMS)))
        weights = np.sqrt(hyper.joint / _PRIOR_TERMS) * rng.standard_normal(_PRIOR_TERMS)
        return Draw(np.sqrt(INTERCEPT) * rng.standard_normal(), curves, terms, weights)


def held_out_r2(surrogates: list[tuple[np.ndarray, np.ndarray]], means: np.ndarray) -> float:
    """Leave-one-configuration-out R², from each posterior sample's ``held_out``.

    The samples saw every configuration, so each is weighted by how little it owes to the one left out.
    """
    errors, variances = map(np.array, zip(*surrogates, strict=True))
    surprise = errors**2 / (2 * variances) + np.log(variances) / 2
    weights = np.exp(surprise - surprise.max(0))
    weights = np.minimum(weights, weights.mean(0) * np.sqrt(len(weights)))
    return float(1 - (((weights * errors).sum(0) / weights.sum(0)) ** 2).mean() / means.var())
