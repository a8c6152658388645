"""The chance that a trial fails, as a function of its settings.

A trial fails by accident, or through one of a few causes. Each cause is a soft half-space in few settings, such as a
high rate with a high momentum. Many short Metropolis chains run side by side, and the chance is their mean.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from recem.analysis.surrogate.factors import Factor, varied

CHAINS = 48
_CAUSES = 3
_TERMS = 3
"""The most features in one cause."""
_ROUNDS = 4
_STEPS = 400
_MOST_ROWS = 600
_STUCK = 10.0
"""How far behind the best a chain's log likelihood must be to show that it has missed a cause."""
_LEAST_GAIN = 3.0
"""The gain in log likelihood over a constant rate from which failure counts as depending on the settings."""
_CHANCE_OF_CAUSE = 0.3
_CHANCE_OF_TERM = 0.25
_ACCIDENTS = (-4.5, 2.0)
"""The mean and deviation of the logit of the rate of accidents."""


class _Causes(NamedTuple):
    """Every chain's causes of failure.

    Each field is (chains, causes, ...). All but the first have standard normal or uniform priors.
    """

    features: np.ndarray
    weights: np.ndarray
    switches: np.ndarray
    """Uniform numbers. A term counts if its switch is below its chance; the first term's is the whole cause's."""
    shape: np.ndarray
    """The threshold, the steepness, and the chance of failing beyond the threshold."""

    @staticmethod
    def from_prior(features: int, causes: int, rng: np.random.Generator) -> "_Causes":
        size = (CHAINS, causes, _TERMS)
        return _Causes(
            rng.integers(features, size=size), rng.standard_normal(size), rng.random(size), rng.standard_normal(size)
        )

    def survival(self, features: np.ndarray, cause: int) -> np.ndarray:
        """Return the (chains, points) chances of escaping one cause, from (features, points)."""
        in_use = self.switches[:, cause] < _CHANCE_OF_TERM
        in_use[:, 0] = True
        weights = self.weights[:, cause] * in_use
        weights /= np.linalg.norm(weights, axis=1, keepdims=True)
        threshold, steepness, ceiling = self.shape[:, cause].T[..., None]
        depth = np.einsum("ct,ctp->cp", weights, features[self.features[:, cause]]) - (0.8 + 0.8 * threshold)
        is_on = self.switches[:, cause, :1] < _CHANCE_OF_CAUSE
        return 1 - is_on * expit(3 + 2 * ceiling) * expit(np.exp(2.3 + 0.9 * steepness) * depth)


class Risk:
    def __init__(self, factors: list[Factor], levels: np.ndarray, failed: np.ndarray, rng: np.random.Generator):
        """Run the chains on the (trials, factors) levels, and whether each trial failed."""
        self._tables = [_feature_table(factor) for factor in factors]
        order = np.lexsort((failed, *levels.T))
        rows = order[rng.permutation(len(order))[:_MOST_ROWS]]
        self._features = self._features_at(levels[rows])
        self._failed = failed[rows]
        self._causes = _Causes.from_prior(len(self._features), _CAUSES, rng)
        self._accidents = np.zeros(CHAINS)
        for number in range(_ROUNDS):
            log_likelihoods = self._run(rng)
            if number < _ROUNDS - 1:
                self._replace_stuck(log_likelihoods, rng)
        rate = self._failed.mean()
        constant = len(rows) * sum(share * math.log(share) for share in (rate, 1 - rate) if share)
        self.depends_on_settings = bool(np.median(log_likelihoods) - constant > _LEAST_GAIN)

    def __call__(self, levels: np.ndarray) -> np.ndarray:
        """Return the chance of failing at each of these (points, factors) levels."""
        return self.by_chain(levels).mean(0)

    def by_chain(self, levels: np.ndarray, chains: list[int] | slice = slice(None)) -> np.ndarray:
        """Return each chain's chances of failing, as (chains, points)."""
        features = self._features_at(levels)
        causes = _Causes(*(array[chains] for array in self._causes))
        survival = math.prod(causes.survival(features, cause) for cause in range(_CAUSES))
        return 1 - _no_accident(self._accidents[chains]) * survival

    def along(self, levels: np.ndarray, factor: int, chain: int) -> np.ndarray:
        """Return one chain's (points, L + 1) chances as one factor takes each of its levels and the others stay."""
        count = self._tables[factor].shape[1]
        return self.by_chain(varied(levels, factor, np.arange(count)), [chain]).reshape(len(levels), count)

    def _features_at(self, levels: np.ndarray) -> np.ndarray:
        return np.vstack([table[:, column] for table, column in zip(self._tables, levels.T, strict=True)])

    def _run(self, rng: np.random.Generator) -> np.ndarray:
        """Advance the chains by one round, and return the log likelihood of each.

        Every proposal keeps the prior as it is, so the likelihood alone accepts it.
        """
        survivals = np.array([self._causes.survival(self._features, cause) for cause in range(_CAUSES)])
        log_likelihoods = self._log_likelihood(survivals.prod(0), self._accidents)
        for step in range(_STEPS):
            cause = step % _CAUSES
            proposal = self._proposal(cause, rng)
            accidents = _nudged(self._accidents, rng.choice([0.0, 0.0, 0.5], CHAINS), rng)
            survival = proposal.survival(self._features, 0)
            of_other_causes = np.delete(survivals, cause, 0).prod(0)
            proposed_log_likelihoods = self._log_likelihood(survival * of_other_causes, accidents)
            accepted = proposed_log_likelihoods - log_likelihoods > -rng.standard_exponential(CHAINS)
            for current, proposed in zip(self._causes, proposal, strict=True):
                current[accepted, cause] = proposed[accepted, 0]
            survivals[cause, accepted] = survival[accepted]
            self._accidents[accepted] = accidents[accepted]
            log_likelihoods[accepted] = proposed_log_likelihoods[accepted]
        return log_likelihoods

    def _proposal(self, cause: int, rng: np.random.Generator) -> _Causes:
        """Propose for each chain one of: a new cause, one new term, or a nudge to the cause as it is."""
        current = _Causes(*(array[:, [cause]] for array in self._causes))
        fresh = _Causes.from_prior(len(self._features), 1, rng)
        kind = rng.random((CHAINS, 1, 1))
        is_new = kind < 0.3
        is_nudge = kind > 0.55
        new_term = is_new | (~is_nudge & (np.arange(_TERMS) == rng.integers(1, _TERMS, (CHAINS, 1, 1))))
        steps = is_nudge * rng.choice([0.0, 0.05, 0.2, 0.6], (2, CHAINS, 1, _TERMS))
        weights = np.where(new_term, fresh.weights, _nudged(current.weights, steps[0], rng))
        return _Causes(
            np.where(new_term, fresh.features, current.features),
            weights,
            np.where(new_term, fresh.switches, current.switches),
            np.where(is_new, fresh.shape, _nudged(current.shape, steps[1], rng)),
        )

    def _log_likelihood(self, survival: np.ndarray, accidents: np.ndarray) -> np.ndarray:
        survival = survival * _no_accident(accidents)
        return np.log(np.where(self._failed, 1 - survival, survival) + 1e-12).sum(1)

    def _replace_stuck(self, log_likelihoods: np.ndarray, rng: np.random.Generator) -> None:
        stuck = log_likelihoods < log_likelihoods.max() - _STUCK
        sources = rng.choice(np.flatnonzero(~stuck), stuck.sum())
        for array in (*self._causes, self._accidents):
            array[stuck] = array[sources]


def _feature_table(factor: Factor) -> np.ndarray:
    """Return (features, L + 1): an ordered factor's position, or whether it has each value. Variances are about 1."""
    count = len(factor.values)
    if factor.ordered or count == 2:
        position = np.arange(count) - (count - 1) / 2
        return np.r_[position / position.std(), 0][None]
    return 2 * np.eye(count, count + 1) - 0.5


def _no_accident(accidents: np.ndarray) -> np.ndarray:
    return 1 - expit(_ACCIDENTS[0] + _ACCIDENTS[1] * accidents)[:, None]


def _nudged(values: np.ndarray, steps: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the values after a step that leaves a standard normal distribution as it is (Crank-Nicolson)."""
    return np.sqrt(1 - steps**2) * values + steps * rng.standard_normal(values.shape)
