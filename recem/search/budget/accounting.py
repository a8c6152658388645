"""What ``--goal``, ``--budget`` and ``--until-settled`` make of a study's counts, as a run begins."""

from recem.config.budget import Budget
from recem.config.options import RunOptions
from recem.errors import InputError, Notify
from recem.search.budget.allocation import cost_of, fitted, least_trials, searches, shape_of
from recem.search.planning.counts import least_counts, set_counts
from recem.store.clock import own_rows, seconds_spent
from recem.store.manifest import StudyManifest
from recem.store.store import Store

_MOST_GROWTH = 4
"""Of the explore phase, under ``--until-settled`` with no other limit."""


def size_new(study: StudyManifest, options: RunOptions) -> None:
    _take_options(study, options)
    study.pinned = _pinned(study, options)
    if study.budget or study.goal == "tune":
        set_counts(study, shape_of(study).model_dump())
    if study.budget and study.budget.trials:
        _fit_new(study, study.budget)
    elif study.until_settled and not study.budget and "explore" not in study.pinned:
        study.counts.explore *= _MOST_GROWTH
    if study.until_settled and not (searches(study) and study.counts.explore):
        raise InputError("--until-settled needs a search with an explore phase.")


def size_resumed(store: Store, study: StudyManifest, options: RunOptions, notify: Notify) -> None:
    """``study`` is the store's, with the flags' counts. A budget stands until a flag asks for more than it allowed."""
    stored = store.study
    if options.until_settled and stored.settled:
        study.counts.explore = stored.counts.explore
        study.counts.optimize = stored.counts.optimize
    pinned = _pinned(study, options)
    if (stored.budget or stored.goal == "tune") and "confirm_seeds" not in pinned:  # --seeds alone would raise them
        study.counts.confirm_seeds = stored.counts.confirm_seeds
    raised = [name for name, count in study.counts if count > getattr(stored.counts, name)]
    adds_trials = bool(raised) or (stored.open_round is not None and study.open_round is None)
    if adds_trials and stored.budget and not options.budget:
        notify(f"This asks for more trials than the budget of {stored.budget} allowed, so that budget is lifted.")
        study.budget = None
    if "explore" in raised and not options.until_settled:
        study.until_settled = study.settled = False
    _take_options(study, options)
    study.pinned = list(dict.fromkeys([*study.pinned, *pinned]))
    if study.budget and (study.budget != stored.budget or adds_trials or study.goal != stored.goal):
        study.pinned = pinned
        _fit_stored(store, study, study.budget)
    elif study.goal == "tune" and stored.goal != "tune" and "optimize" not in options.counts:
        study.counts.optimize = max(study.counts.optimize, shape_of(study).optimize)
    elif study.until_settled and not stored.until_settled and not study.budget and "explore" not in options.counts:
        study.counts.explore *= _MOST_GROWTH


def _pinned(study: StudyManifest, options: RunOptions) -> list[str]:
    """In a comparison, ``--seeds`` are the confirmation's too."""
    implied = ["confirm_seeds"] if study.tune_each and "seeds" in options.counts else []
    return list(dict.fromkeys([*options.counts, *implied]))


def _take_options(study: StudyManifest, options: RunOptions) -> None:
    study.goal = options.goal or study.goal
    study.budget = options.budget or study.budget
    study.until_settled |= options.until_settled
    if study.goal == "tune" and not searches(study):
        raise InputError("--goal tune needs settings to search. To tune each of a comparison's, give --explore N.")
    if study.goal == "tune" and study.until_settled:
        raise InputError("--until-settled is about which settings matter, so it does not go with --goal tune.")


def _fit_new(study: StudyManifest, budget: Budget) -> None:
    shape = shape_of(study)
    least = least_trials(study, shape, set(study.pinned))
    if budget.trials < least:
        given = "With the counts that you gave, the" if study.pinned else "The"
        raise InputError(f"--budget {budget} is too small. {given} least that would do is {least:.0f}trials.")
    set_counts(study, fitted(study, shape, set(study.pinned), budget.trials).model_dump())


def _fit_stored(store: Store, study: StudyManifest, budget: Budget) -> None:
    """Counts only grow past what is stored. A search grows only if a new confirmation fits as well."""
    rows = own_rows(store)
    trials = float(budget.trials)
    if budget.seconds:
        if rows.empty:
            return
        trials = len(rows) + (budget.seconds - seconds_spent(store)) / max(rows["seconds"].mean(), 1e-3)
    before = study.counts.model_copy()
    floor = least_counts(study, [*rows["trial_id"]])
    has_search = bool(before.explore + before.optimize)
    spent = int((rows["phase"] == "confirm").sum()) * has_search
    pinned = set(study.pinned) | ({"seeds"} if len(rows) else set())
    shape = shape_of(study).model_copy(update={"seeds": before.seeds} if len(rows) else {})
    counts = fitted(study, shape, pinned, trials - spent)
    # Where stored trials already exceed one phase's share, the other phases get what is left.
    for name in ("explore", "optimize"):
        if getattr(counts, name) < floor[name]:
            pinned.add(name)
            setattr(shape, name, floor[name])
            counts = fitted(study, shape, pinned, trials - spent)
    grows = all(getattr(counts, name) >= floor[name] for name in ("explore", "optimize"))
    is_new_search = (counts.explore, counts.optimize) != (before.explore, before.optimize)
    if study.rounds and has_search and not (grows and is_new_search and spent + cost_of(study, counts) <= trials):
        counts = before
    elif study.rounds and not has_search:
        counts.confirm_seeds = max(counts.confirm_seeds, before.confirm_seeds)
    set_counts(study, counts.model_dump())
    needed = sum(study.planned().values()) - len(study.origin.kept if study.origin else [])
    if 0 < budget.trials < needed:
        raise InputError(f"--budget {budget} is too small for this study. The least that would do is {needed}trials.")
