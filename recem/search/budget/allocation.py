"""How a goal shares out a study's trials, and how many of them fit into a budget."""

import math

from recem.store.manifest import Counts, StudyManifest

LEAST_CONFIRM_SEEDS = 2
MOST_CONFIRM_SEEDS = 30
_LEAST_SEARCH = 4
_MOST_SEARCH_IN_A_TIME = 4000
"""Trials so short that more would fit have long since said what they can."""
_CONFIRM_SHARE = 0.25
_LEAST_TO_REPLICATE = 16
_TUNING_CONFIRM_SEEDS = 3
_LEAST_TO_START_TUNING = 10
_MOST_SHARE_TO_START_TUNING = 0.3


def searches(study: StudyManifest) -> bool:
    """Whether it has finalists to find. Otherwise its trials are shared equally among named configurations."""
    return bool(study.space) and not study.tune_each


def shape_of(study: StudyManifest) -> Counts:
    """The counts whose proportions a budget keeps: the declared ones as the goal has them, under the flags'."""
    assert study.declared is not None
    shape = study.declared.counts.model_copy()
    if study.goal == "tune" and searches(study):
        shape.optimize += shape.explore * shape.seeds
        shape.explore = _tuning_start(study, shape.optimize)
        shape.optimize -= shape.explore
        shape.seeds = 1
        shape.confirm_seeds = _TUNING_CONFIRM_SEEDS
    return shape.model_copy(update={name: getattr(study.counts, name) for name in study.pinned})


def least_trials(study: StudyManifest, shape: Counts, pinned: set[str], confirm_cost: float = 1.0) -> float:
    """What the smallest useful study costs, in search trials."""
    return cost_of(study, fitted(study, shape, pinned, 0, confirm_cost), confirm_cost)


def cost_of(study: StudyManifest, counts: Counts, confirm_cost: float = 1.0) -> float:
    arms = len(study.compare) if study.tune_each else 1
    search = counts.explore * counts.seeds * arms + counts.optimize
    return search + confirm_cost * _confirmed(study, counts) * counts.confirm_seeds


def fitted(study: StudyManifest, shape: Counts, pinned: set[str], trials: float, confirm_cost: float = 1.0) -> Counts:
    """The counts that spend so many search trials' worth, or the least that make a study. ``pinned`` ones stay.

    ``confirm_cost`` is that of a confirm trial, in search trials.
    """
    counts = shape.model_copy()
    if not searches(study):
        return _fitted_comparison(study, counts, pinned, trials, confirm_cost)
    least = _least_search(counts, pinned)
    _fit_confirm(study, counts, pinned, min(_CONFIRM_SHARE * trials, trials - least) / confirm_cost)
    search = max(math.floor(trials - confirm_cost * _confirmed(study, counts) * counts.confirm_seeds), least)
    if study.budget and study.budget.seconds:
        search = min(search, _MOST_SEARCH_IN_A_TIME)
    if "explore" not in pinned and shape.explore:
        _fit_explore(study, counts, pinned, search)
    if "optimize" not in pinned and shape.optimize:
        counts.optimize = max(search - counts.explore * counts.seeds, 0)
    return counts


def _least_search(counts: Counts, pinned: set[str]) -> int:
    explore = counts.explore * counts.seeds
    if "explore" not in pinned:
        explore = min(explore, counts.seeds if "seeds" in pinned else 1)
    return max(explore + counts.optimize * ("optimize" in pinned), _LEAST_SEARCH)


def _confirmed(study: StudyManifest, counts: Counts) -> int:
    """How many configurations a round has."""
    if not counts.confirm:
        return 0
    return len(study.compare) + (not study.tune_each) + counts.confirm * searches(study)


def _fit_confirm(study: StudyManifest, counts: Counts, pinned: set[str], trials: float) -> None:
    """Seeds go first, down to three; then finalists; then the third seed."""

    def lower(name: str, least: int) -> None:
        while name not in pinned and getattr(counts, name) > least:
            if _confirmed(study, counts) * counts.confirm_seeds <= trials:
                return
            setattr(counts, name, getattr(counts, name) - 1)

    lower("confirm_seeds", LEAST_CONFIRM_SEEDS + 1)
    lower("confirm", 1)
    lower("confirm_seeds", LEAST_CONFIRM_SEEDS)


def _fit_explore(study: StudyManifest, counts: Counts, pinned: set[str], search: int) -> None:
    if "optimize" in pinned or not counts.optimize:
        trials = search - counts.optimize
    elif study.goal == "tune":
        trials = min(_tuning_start(study, search) * counts.seeds, search)
    else:
        trials = round(search * counts.explore * counts.seeds / (counts.explore * counts.seeds + counts.optimize))
    if "seeds" not in pinned and trials < _LEAST_TO_REPLICATE * counts.seeds:
        counts.seeds = max(trials // _LEAST_TO_REPLICATE, 1)
    counts.explore = max(trials // counts.seeds, 1)


def _tuning_start(study: StudyManifest, search: int) -> int:
    """How many Sobol points come before the first suggestion."""
    wanted = max(_LEAST_TO_START_TUNING, 2 * len(study.space), search // 6)
    return min(wanted, max(round(_MOST_SHARE_TO_START_TUNING * search), _LEAST_TO_START_TUNING), search)


def _fitted_comparison(
    study: StudyManifest, counts: Counts, pinned: set[str], trials: float, confirm_cost: float
) -> Counts:
    counts.optimize = 0
    counts.explore *= bool(study.space)
    if counts.explore and "explore" not in pinned:
        counts.explore = max(math.floor(counts.explore * trials / cost_of(study, counts, confirm_cost)), 1)
    if counts.confirm and "confirm_seeds" not in pinned:
        counts.confirm_seeds = 0
        seeds = (trials - cost_of(study, counts)) // (confirm_cost * _confirmed(study, counts))
        counts.confirm_seeds = min(max(int(seeds), LEAST_CONFIRM_SEEDS), MOST_CONFIRM_SEEDS)
    return counts
