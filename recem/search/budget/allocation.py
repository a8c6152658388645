"""How a goal shares out a study's trials, and how many of them fit into a budget."""

import math
from collections.abc import Collection

from recem.search.planning.counts import over_all_folds
from recem.store.declaration import Declaration
from recem.store.history import Counts
from recem.store.manifest import Manifest

LEAST_CONFIRM_SEEDS = 2
MOST_CONFIRM_SEEDS = 30
_LEAST_SEARCH = 4
_MOST_SEARCH_IN_A_TIME = 4000
"""The most search trials under a time budget. Trials so short that more would fit have long said what they can."""
CONFIRM_SHARE = {"understand": 0.25, "tune": 0.15}
_LEAST_TO_CONFIRM = 3
"""The trials that the confirmation gets whatever its share: one each for the defaults and two finalists."""
_MOST_SHARE_FOR_FOLDS = 0.4
"""With folds, it gets those on every fold, as far as this share of the budget goes."""
_CONFIRM_CUTS = {
    "understand": (("confirm_seeds", 3), ("confirm", 1), ("confirm_seeds", LEAST_CONFIRM_SEEDS)),
    "tune": (("confirm", 2), ("confirm_seeds", 1), ("confirm", 1)),
}
"""Which count of a confirmation is lowered when it does not fit, and how far, in turn.

Tuning keeps two finalists longest. A second finalist can change the choice, while a second seed mostly makes it surer.
"""
_LEAST_TO_REPLICATE = 16
_TUNING_CONFIRM_SEEDS = 3
_LEAST_TO_START_TUNING = 4
_SEARCH_PER_DESIGN_POINT = 8


def shape_of(manifest: Manifest) -> Counts:
    """Return the counts whose proportions a budget keeps: the declared ones as the goal has them, under the flags'."""
    study = manifest.study
    shape = Counts.model_validate(study.in_file)
    if study.goal == "tune" and study.searches:
        search = shape.optimize + shape.explore * shape.seeds
        start = _tuning_start(search)
        confirm_seeds = over_all_folds(study, _TUNING_CONFIRM_SEEDS)
        shape = shape.replace(explore=start, optimize=search - start, seeds=1, confirm_seeds=confirm_seeds)
    if manifest.history.seedless:  # it takes two seeds to get the interval that the samples give
        objective = study.metric(study.objectives[0])
        has_samples = objective.samples or objective.name in manifest.history.samples
        shape = shape.replace(confirm_seeds=2 if has_samples else 1)
    return shape.replace(**{name: getattr(manifest.counts, name) for name in manifest.history.pinned})


def least_trials(study: Declaration, shape: Counts, pinned: Collection[str], confirm_cost: float = 1.0) -> float:
    """Return what the smallest useful study costs, in search trials."""
    return cost_of(study, fitted(study, shape, pinned, 0, confirm_cost), confirm_cost)


def cost_of(study: Declaration, counts: Counts, confirm_cost: float = 1.0) -> float:
    search = counts.explore * counts.seeds * study.arms + counts.optimize + study.reruns(counts.explore)
    return search + confirm_cost * round_size(study, counts) * counts.confirm_seeds


def fitted(
    study: Declaration, shape: Counts, pinned: Collection[str], trials: float, confirm_cost: float = 1.0
) -> Counts:
    """Return the counts that spend so many search trials' worth, or the least that make a study. ``pinned`` ones stay.

    ``confirm_cost`` is that of a confirm trial, in search trials.
    """
    if not study.searches:
        return _fitted_comparison(study, shape, pinned, trials, confirm_cost)
    least = _least_search(shape, pinned)
    share = max(round(CONFIRM_SHARE[study.goal] * trials / confirm_cost, 6), _LEAST_TO_CONFIRM)
    share = max(share, min(_LEAST_TO_CONFIRM * study.folds, _MOST_SHARE_FOR_FOLDS * trials / confirm_cost))
    counts = _fit_confirm(study, shape, pinned, min(share, (trials - least) / confirm_cost))
    search = max(math.floor(trials - confirm_cost * round_size(study, counts) * counts.confirm_seeds), least)
    if study.budget and study.budget.seconds:
        search = min(search, _MOST_SEARCH_IN_A_TIME)
    if "explore" not in pinned and shape.explore:
        counts = _fit_explore(study, counts, pinned, search)
    if "optimize" not in pinned and shape.optimize:
        counts = counts.replace(optimize=max(search - counts.explore * counts.seeds, 0))
    return counts


def _least_search(counts: Counts, pinned: Collection[str]) -> int:
    explore = counts.explore * counts.seeds
    if "explore" not in pinned:
        explore = min(explore, counts.seeds if "seeds" in pinned else 1)
    return max(explore + counts.optimize * ("optimize" in pinned), _LEAST_SEARCH)


def round_size(study: Declaration, counts: Counts) -> int:
    """Return how many configurations a confirmation round has."""
    if not counts.confirm:
        return 0
    return len(study.compare) + (not study.tune_each) + counts.confirm * study.searches


def _fit_confirm(study: Declaration, counts: Counts, pinned: Collection[str], trials: float) -> Counts:
    for name, least in _CONFIRM_CUTS[study.goal]:
        step = study.folds if name == "confirm_seeds" else 1
        for lower in reversed(range(math.ceil(least / step) * step, getattr(counts, name), step)):
            if name not in pinned and round_size(study, counts) * counts.confirm_seeds > trials:
                counts = counts.replace(**{name: lower})
    return counts


def _fit_explore(study: Declaration, counts: Counts, pinned: Collection[str], search: int) -> Counts:
    if "optimize" in pinned or not counts.optimize:
        trials = search - counts.optimize
    elif study.goal == "tune":
        trials = min(_tuning_start(search) * counts.seeds, search)
    else:
        trials = round(search * counts.explore * counts.seeds / (counts.explore * counts.seeds + counts.optimize))
    if "seeds" not in pinned and trials < _LEAST_TO_REPLICATE * counts.seeds:
        counts = counts.replace(seeds=max(trials // _LEAST_TO_REPLICATE, 1))
    return counts.replace(explore=max(trials // counts.seeds, 1))


def _tuning_start(search: int) -> int:
    """Return how many Sobol points come before the first suggestion, which is the defaults."""
    return min(max(_LEAST_TO_START_TUNING, search // _SEARCH_PER_DESIGN_POINT), max(search - 1, 0))


def _fitted_comparison(
    study: Declaration, counts: Counts, pinned: Collection[str], trials: float, confirm_cost: float
) -> Counts:
    counts = counts.replace(optimize=0, explore=counts.explore if study.space else 0)
    folds = study.folds
    least_seeds = max(LEAST_CONFIRM_SEEDS, folds)
    if counts.explore and "explore" not in pinned:
        least = {} if "confirm_seeds" in pinned else {"confirm_seeds": least_seeds}
        explore = math.floor(counts.explore * trials / cost_of(study, counts, confirm_cost))
        counts = counts.replace(explore=max(explore, 1))
        while counts.explore > 1 and cost_of(study, counts.replace(**least), confirm_cost) > trials:
            counts = counts.replace(explore=counts.explore - 1)  # the reruns do not shrink in proportion
    if counts.confirm and "confirm_seeds" not in pinned:
        left = trials - cost_of(study, counts.replace(confirm_seeds=0))
        seeds = left // (confirm_cost * round_size(study, counts))
        counts = counts.replace(confirm_seeds=max(min(int(seeds), MOST_CONFIRM_SEEDS) // folds * folds, least_seeds))
    return counts
