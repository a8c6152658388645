"""How many trials each phase of a study has."""

import math
from collections.abc import Iterable

from recem.config.options import MOST_TRIALS, check_counts
from recem.config.study import StudySpec, compared_ranges
from recem.errors import InputError
from recem.store.declaration import Declaration
from recem.store.history import Counts, History
from recem.store.manifest import Manifest
from recem.store.rows import TrialId

_SEARCH_DEFAULTS = {"explore": 48, "optimize": 16, "seeds": 2}
_COMPARISON_DEFAULTS = {"explore": 0, "optimize": 0, "seeds": 5}
_POINTS_OF_OWN_RANGES = 16
_MOST_CONFIRM_SEEDS = 10


def declared_counts(study: StudySpec, tune_each: bool) -> Counts:
    defaults = _COMPARISON_DEFAULTS if tune_each else _SEARCH_DEFAULTS
    if compared_ranges(study):
        defaults = defaults | {"explore": _POINTS_OF_OWN_RANGES}
    seeds = study.seeds or defaults["seeds"]
    explore = defaults["explore"] if study.explore is None else study.explore
    optimize = defaults["optimize"] if study.optimize is None else study.optimize
    counts = {"explore": explore, "optimize": optimize, "confirm": study.confirm, "seeds": 1}
    return Counts(**counts | _of_seeds(seeds, tune_each))


def flagged_counts(study: Declaration, flags: dict[str, int]) -> dict[str, int]:
    """Return the counts that the flags ask for. ``--seeds`` brings its own number of confirmation seeds."""
    if "seeds" in flags:
        others = {name: count for name, count in flags.items() if name != "seeds"}
        implied = _of_seeds(flags["seeds"], study.tune_each)
        if not study.tune_each:
            implied["confirm_seeds"] = over_all_folds(study, implied["confirm_seeds"])
        return implied | others
    return dict(flags)


def over_all_folds(study: Declaration, seeds: int) -> int:
    """Return at least so many confirmation seeds, such that each validation fold gets equally many.

    A fold gets at least two, which tell the seeds' noise from the differences between the folds.
    """
    folds = study.folds
    return seeds if folds == 1 else folds * max(math.ceil(seeds / folds), 2)


def new_counts(study: Declaration, flags: dict[str, int]) -> Counts:
    """Return a new study's counts. A smaller ``--explore`` asks for a quick look, so optimize shrinks with it."""
    declared = Counts.model_validate(study.in_file)
    counts = declared.replace(**flagged_counts(study, flags))
    if "optimize" not in flags and 0 < counts.explore < declared.explore:
        return counts.replace(optimize=math.ceil(counts.optimize * counts.explore / declared.explore))
    return counts


def least_counts(history: History, trial_ids: Iterable[str]) -> dict[str, int]:
    """Return the smallest counts that leave none of a stored study's trials outside its plan."""
    if history.rounds:  # a confirmation rests on all of them
        return dict(history.counts)
    least = {"explore": 0, "optimize": 0, "confirm": 0, "seeds": 1, "confirm_seeds": 1}
    for trial in map(TrialId, (*trial_ids, *history.suggested)):
        if trial.kind == "explore" or (trial.kind == "optimize" and not trial.is_compared):
            least[trial.kind] = max(least[trial.kind], trial.number + 1)
            least["seeds"] = max(least["seeds"], trial.replicate + 1)
    return least


def set_counts(manifest: Manifest, counts: Counts) -> None:
    check_counts(dict(counts))
    usable = dict(counts) | dict.fromkeys(idle_phases(manifest.study), 0)
    manifest.record_counts(Counts(**usable))
    if (total := sum(manifest.planned().values())) > MOST_TRIALS:
        raise InputError(f"That is {total:,} trials; the limit is {MOST_TRIALS:,}.")


def idle_phases(study: Declaration) -> list[str]:
    if not study.space:
        return ["explore", "optimize"]
    if study.tune_each:  # a comparison gives each configuration as many points, and makes no suggestions
        return ["optimize"]
    return []


def _of_seeds(seeds: int, tune_each: bool) -> dict[str, int]:
    """Return the counts that a number of seeds stands for. A comparison's points have one seed each."""
    if tune_each:
        return {"confirm_seeds": seeds}
    return {"seeds": seeds, "confirm_seeds": min(2 * seeds + 1, _MOST_CONFIRM_SEEDS)}
