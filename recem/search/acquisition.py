"""Optuna's Gaussian-process sampler, with the defaults as a prior and without needless repeats."""

from typing import Any

import numpy as np
import optuna
from optuna.trial import FrozenTrial

_PRIOR_WIDTH = 0.25
"""The deviation of the prior around each default, as a share of the setting's range."""
_OTHER_CATEGORY = 0.5
"""How far any other category is from the default one, as a share of a range."""
_COST_OF_A_REPEAT = 1e6
_ANYWHERE = 256
_NEARBY = 128
_STEP_SIZES = (0.2, 0.2, 0.1, 0.05)
_SHARE_MOVED = 0.3


class PriorGuidedSampler(optuna.samplers.GPSampler):
    """Weights the expected improvement by a prior that fades as trials come in (πBO; Hvarfner et al., 2022).

    After n trials, a point x scores ``log EI(x) + log prior(x) / n``. The prior is normal around ``defaults``, in the
    settings ``with_default``. A point among those ``tried`` is suggested only if no other is found.

    While other trials are running, Optuna's own search comes first, without the prior. Small steps from one best point
    would give all the workers much the same trial.
    """

    def __init__(
        self, seed: int, defaults: FrozenTrial, with_default: set[str], tried: list[FrozenTrial], is_alone: bool
    ) -> None:
        super().__init__(seed=seed, n_startup_trials=0)
        self._draws = np.random.RandomState(seed)
        self._defaults = defaults
        self._has_default = np.array([name in with_default for name in sorted(defaults.params)])  # in Optuna's order
        self._tried = tried
        self._is_alone = is_alone

    def _optimize_acqf(self, acqf: Any, best_params: np.ndarray | None) -> np.ndarray:
        """Return the best of many points, drawn in ever smaller steps. Points are in Optuna's unit coordinates."""
        space = acqf.search_space
        defaults = space.get_normalized_params([self._defaults])
        tried = {_key(point) for point in space.get_normalized_params(self._tried)}
        if not self._is_alone and _key(point := super()._optimize_acqf(acqf, best_params)) not in tried:
            return point

        def best_of(points: np.ndarray) -> np.ndarray:
            distances = np.where(space.is_categorical, _OTHER_CATEGORY * (points != defaults), points - defaults)
            log_prior = -((distances[:, self._has_default] / _PRIOR_WIDTH) ** 2).sum(1) / 2
            is_repeat = np.array([_key(point) in tried for point in points])
            scores = acqf.eval_acqf_no_grad(points) + log_prior / len(self._tried)
            return points[np.argmax(scores.clip(min=-_COST_OF_A_REPEAT / 2) - _COST_OF_A_REPEAT * is_repeat)]

        candidates = space.sample_normalized_params(_ANYWHERE, self._draws)
        best = defaults[0] if best_params is None else best_params[0]
        for size in _STEP_SIZES:
            best = best_of(np.vstack([candidates, self._near(best, size, space)]))
            candidates = best[None]
        return best

    def _near(self, centre: np.ndarray, size: float, space: Any) -> np.ndarray:
        """Return (points, settings) that differ from the centre in a few settings, by steps of about that size."""
        shape = (_NEARBY, len(centre))
        steps = self._draws.standard_normal(shape)
        moved = (centre + size * steps).clip(0, 1)
        for index, levels in zip(space.discrete_indices, space.get_choices_of_discrete_params(), strict=True):
            if space.is_categorical[index]:
                moved[:, index] = self._draws.choice(levels, _NEARBY)
            else:  # a step must be able to reach the next level
                wanted = centre[index] + max(size, 0.7 / len(levels)) * steps[:, index]
                moved[:, index] = levels[np.searchsorted((levels[1:] + levels[:-1]) / 2, wanted)]
        is_moved = self._draws.random(shape) < max(_SHARE_MOVED, 1.5 / len(centre))
        return np.where(is_moved, moved, centre)


def _key(point: np.ndarray) -> bytes:
    return point.round(9).tobytes()
