"""What ``--goal``, ``--budget`` and ``--until-settled`` make of a study's counts, as a run begins."""

import pandas as pd

from recem.config.budget import Budget
from recem.config.options import RunOptions
from recem.errors import InputError, Notify
from recem.search.budget.allocation import cost_of, fitted, least_trials, shape_of
from recem.search.budget.steps import steps_charged
from recem.search.planning.counts import least_counts, set_counts
from recem.store.clock import own_rows, seconds_spent
from recem.store.declaration import Declaration
from recem.store.manifest import Manifest
from recem.store.store import Store

_MOST_GROWTH = 4
"""The factor by which the explore phase may grow, under ``--until-settled`` with no other limit."""


def size_new(manifest: Manifest, options: RunOptions) -> None:
    study = _take_options(manifest, options)
    pinned = _pinned(study, options)
    manifest.record(pinned=pinned)
    if study.budget or study.goal == "tune":
        set_counts(manifest, shape_of(manifest))
    if study.budget and not study.budget.seconds:
        _fit_new(manifest, study.budget)
    elif study.until_settled and not study.budget and "explore" not in pinned:
        _change_counts(manifest, explore=manifest.counts.explore * _MOST_GROWTH)
    if study.until_settled and not (study.searches and manifest.counts.explore):
        raise InputError("--until-settled needs a search with an explore phase.")


def size_resumed(store: Store, manifest: Manifest, options: RunOptions, notify: Notify) -> None:
    """Size the store's ``manifest``, which has the flags' counts. A budget stands until a flag asks for more."""
    stored, before = store.study, store.manifest.counts
    if options.until_settled and store.history.settled:
        _change_counts(manifest, explore=before.explore, optimize=before.optimize)
    pinned = _pinned(stored, options)
    if (stored.budget or stored.goal == "tune") and "confirm_seeds" not in pinned:  # --seeds alone would raise them
        _change_counts(manifest, confirm_seeds=before.confirm_seeds)
    raised = [name for name, count in manifest.counts if count > getattr(before, name)]
    closes_round = store.manifest.open_round is not None and manifest.open_round is None
    adds_trials = bool(raised) or closes_round or len(manifest.study.compare) > len(stored.compare)
    if adds_trials and stored.budget and not options.budget:
        notify(f"This asks for more trials than the budget of {stored.budget} allowed, so that budget is lifted.")
        manifest.study = manifest.study.replace(budget=None)
    if "explore" in raised and not options.until_settled:
        manifest.study = manifest.study.replace(until_settled=False)
        manifest.record(settled=False)
    study = _take_options(manifest, options)
    manifest.record(pinned=list(dict.fromkeys([*store.history.pinned, *pinned])))
    if study.budget and (study.budget != stored.budget or adds_trials or study.goal != stored.goal):
        manifest.record(pinned=pinned)
        _fit_stored(store, manifest, study.budget)
    elif study.goal == "tune" and stored.goal != "tune" and "optimize" not in options.counts:
        _change_counts(manifest, optimize=max(manifest.counts.optimize, shape_of(manifest).optimize))
    elif study.until_settled and not stored.until_settled and not study.budget and "explore" not in options.counts:
        _change_counts(manifest, explore=manifest.counts.explore * _MOST_GROWTH)


def _change_counts(manifest: Manifest, **counts: int) -> None:
    manifest.record_counts(manifest.counts.replace(**counts))


def _pinned(study: Declaration, options: RunOptions) -> list[str]:
    """Return the counts that the flags give. In a comparison, ``--seeds`` are the confirmation's too."""
    implied = ["confirm_seeds"] if study.tune_each and "seeds" in options.counts else []
    return list(dict.fromkeys([*options.counts, *implied]))


def _take_options(manifest: Manifest, options: RunOptions) -> Declaration:
    given = {name: getattr(options, name) for name in ("goal", "budget", "until_settled") if getattr(options, name)}
    manifest.study = study = manifest.study.replace(**given)
    if study.goal == "tune" and not study.searches:
        raise InputError("--goal tune needs settings to search. To tune each of a comparison's, give --explore N.")
    if study.budget and study.budget.steps and not study.steps:
        raise InputError(
            f"--budget {study.budget} needs the length of a full training. Give the study steps=N, where N is how "
            "often a training calls trial.report."
        )
    if study.goal == "tune" and study.until_settled:
        raise InputError("--until-settled is about which settings matter, so it does not go with --goal tune.")
    return study


def _fit_new(manifest: Manifest, budget: Budget) -> None:
    shape, pinned = shape_of(manifest), manifest.history.pinned
    study = manifest.study
    least = least_trials(study, shape, pinned)
    trainings = budget.trainings(study.steps)
    if trainings < least:
        given = "With the counts that you gave, the" if pinned else "The"
        enough = budget.resized(least, study.steps)
        raise InputError(f"--budget {budget} is too small. {given} least that would do is {enough}.")
    set_counts(manifest, fitted(study, shape, pinned, trainings))


def _fit_stored(store: Store, manifest: Manifest, budget: Budget) -> None:
    """Fit a stored study to a budget. Counts only grow, and a search only if a new confirmation fits as well."""
    study, history, before = manifest.study, manifest.history, manifest.counts
    rows = own_rows(store)
    saved = _steps_saved(store, rows, study.steps) if budget.steps else 0
    trials: float = (budget.steps + saved) // study.steps if budget.steps else budget.trials
    if budget.seconds:
        if rows.empty:
            return
        trials = len(rows) + (budget.seconds - seconds_spent(store)) / max(rows["seconds"].mean(), 1e-3)
    floor = least_counts(history, rows["trial_id"])
    has_search = bool(before.explore + before.optimize)
    chosen_from_search = ["confirm", "optimize"] if study.tune_each else ["confirm"]
    spent = int(rows["phase"].isin(chosen_from_search).sum()) * has_search
    kept = {"seeds": before.seeds} if len(rows) else {}
    pinned = {*history.pinned, *kept}
    shape = shape_of(manifest).replace(**kept)
    counts = fitted(study, shape, pinned, trials - spent)
    # Where stored trials already exceed one phase's share, the other phases get what is left.
    for name in ("explore", "optimize"):
        if getattr(counts, name) < floor[name]:
            pinned.add(name)
            shape = shape.replace(**{name: floor[name]})
            counts = fitted(study, shape, pinned, trials - spent)
    grows = all(getattr(counts, name) >= floor[name] for name in ("explore", "optimize"))
    is_new_search = (counts.explore, counts.optimize) != (before.explore, before.optimize)
    if history.rounds and has_search and not (grows and is_new_search and spent + cost_of(study, counts) <= trials):
        counts = before
    elif history.rounds and not has_search:
        counts = counts.replace(confirm_seeds=max(counts.confirm_seeds, before.confirm_seeds))
    set_counts(manifest, counts)
    needed = sum(manifest.planned().values()) - len(history.carried)
    if not budget.seconds and trials < needed:
        enough = Budget(steps=needed * study.steps - saved) if budget.steps else Budget(trials=needed)
        raise InputError(f"--budget {budget} is too small for this study. The least that would do is {enough}.")


def _steps_saved(store: Store, rows: pd.DataFrame, full: int) -> int:
    """Return by how many steps these stored trials fell short of as many full trainings."""
    reports = store.details("epochs", rows["trial_id"])["trial_id"].value_counts()
    trials = zip(rows["trial_id"], rows["status"], rows["epochs_run"].fillna(0), strict=True)
    return sum(
        full - steps_charged(status, int(max(reports.get(trial, 0), run)), full) for trial, status, run in trials
    )
