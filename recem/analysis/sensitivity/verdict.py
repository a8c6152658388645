"""Whether the trials can tell which settings matter, and if not, what they would need."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import stats

from recem.analysis.metrics.noise import Observations
from recem.analysis.surrogate.factors import Factor, sample, switch_off
from recem.analysis.surrogate.fit import Fit
from recem.config.space import LARGEST_GRID
from recem.errors import counted

_LEAST_CONFIGURATIONS = 12
# -n log(1 - held-out R²) that pure noise passes in fewer than one of a hundred tables.
_EVIDENCE = 12.0
_HINT = 2.0
"""The least evidence that says anything of how more would grow."""
_ROOM_FOR_LUCK = 2.0
_LEAST_EXPLAINED = 0.25
_MOST_TO_ASK = 512
"""The most configurations that are asked for. Further trials go to their seeds."""
_MOST_TRIALS_TO_ASK = 10_000


@dataclass
class RankingVerdict:
    verdict: Literal["ranked", "no_effect", "inconclusive"]
    reason: str
    needed: int | None = None
    """About how many configurations in all should settle an inconclusive verdict, if a sensible number would."""
    seeds_needed: int | None = None
    """How many seeds each of them needs, where more configurations alone would not do."""


def too_few(factors: list[Factor], data: Observations) -> RankingVerdict | None:
    if is_replicated_grid(factors, data) or len(data) >= least_configurations(len(factors)):
        return None
    tried = "1 configuration is" if len(data) == 1 else f"{len(data)} configurations are"
    reason = f"{tried} too few for {counted(len(factors), 'setting')}"
    if _cells(factors) == _tried(data):
        reason = f"the grid of {len(data)} configurations is complete, but nothing shows the noise between its trials"
    return _inconclusive(reason, factors, data, enough_configurations(len(factors)))


def least_configurations(settings: int) -> int:
    """Return the fewest configurations in which a plain effect can show: 6 for one setting, and 9 for two."""
    return max(min(3 * settings + 3, _LEAST_CONFIGURATIONS), settings + 3)


def enough_configurations(settings: int) -> int:
    return max(32, 2 ** math.ceil(math.log2(4 * max(settings, 1))))


def is_replicated_grid(factors: list[Factor], data: Observations) -> bool:
    """Return whether every cell of a grid was measured, with its noise, so that nothing needs predicting."""
    cells = _cells(factors)
    return data.degrees >= 2 and cells is not None and cells <= _tried(data)


def judge(fit: Fit, bound: float) -> RankingVerdict:
    """Return the verdict on a fit. ``bound`` is an upper bound on the largest effect, in margins."""
    data = fit.data
    count = len(fit.unit)
    differ = _configurations_differ(data)
    r2 = fit.best_r2
    evidence = fit.evidence
    if is_replicated_grid(fit.factors, data):
        detected = differ
        fits = True
    else:
        detected = evidence > _EVIDENCE and (count >= 24 or r2 > 0.7)
        fits = r2 >= _LEAST_EXPLAINED * (0.4 if fit.ceiling is None else fit.ceiling)
    if bound < 1:
        return RankingVerdict("no_effect", "every effect is shown to be smaller than the margin")
    if detected and fits:
        return RankingVerdict("ranked", "the settings predict configurations that were held out")
    reason = "an effect as large as the margin is neither shown nor ruled out"
    if detected or differ:
        reason = "the configurations differ, but the surrogate cannot yet say which settings cause it"
    # Evidence grows with the trials, and a bound shrinks with their root; whichever is reached first.
    to_rank = _EVIDENCE / evidence if evidence > _HINT else math.inf
    to_bound = math.inf if differ else bound**2
    needed = len(data) * max(_ROOM_FOR_LUCK * min(to_rank, to_bound), 2)
    return _inconclusive(reason, fit.factors, data, max(needed, enough_configurations(len(fit.factors))))


def _inconclusive(reason: str, factors: list[Factor], data: Observations, needed: float) -> RankingVerdict:
    """Return a verdict that asks for the trials of ``needed`` configurations, each on as many seeds as so far."""
    cells = _cells(factors)
    most = len(cells) if cells else _MOST_TO_ASK
    if needed <= most:
        return RankingVerdict("inconclusive", reason, min(2 ** math.ceil(math.log2(needed)), most))
    if cells and data.degrees >= 2 and _configurations_differ(data):  # the whole grid then needs no predicting
        return RankingVerdict("inconclusive", reason, most)
    trials = len(data.values) / len(data) * needed
    if trials > _MOST_TRIALS_TO_ASK and (cells is None or math.isinf(trials)):
        return RankingVerdict("inconclusive", reason)
    return RankingVerdict("inconclusive", reason, most, max(math.ceil(trials / most), 2))


def _configurations_differ(data: Observations) -> bool:
    """Return whether replicates show that the configurations differ. They can where no surrogate can say how."""
    if not data.degrees:
        return False
    between = data.counts @ (data.means - data.values.mean()) ** 2 / max(len(data) - 1, 1)
    ratio = between / max(data.within / data.degrees, 1e-300)
    return bool(stats.f.sf(ratio, len(data) - 1, data.degrees) < 0.01)


def _cells(factors: list[Factor]) -> set[tuple[int, ...]] | None:
    """Return every configuration of a space that is a small grid, or None for any other space."""
    if any(factor.continuous for factor in factors):
        return None
    cells = {tuple(cell) for cell in switch_off(factors, sample(factors, 12, np.random.default_rng(0))).tolist()}
    return cells if len(cells) <= LARGEST_GRID else None


def _tried(data: Observations) -> set[tuple[int, ...]]:
    return {tuple(cell) for cell in data.levels.tolist()}
