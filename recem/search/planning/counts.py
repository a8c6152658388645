"""How many trials each phase of a study has."""

import math
import re
from collections.abc import Iterable

from recem.config.options import MOST_TRIALS, check_counts
from recem.config.study import Study
from recem.errors import InputError
from recem.store.manifest import Counts, StudyManifest

_EXPLORE = 48
_OPTIMIZE = 16
_SEARCH_SEEDS = 2
_COMPARISON_SEEDS = 5
_MOST_CONFIRM_SEEDS = 10


def declared_counts(study: Study, tune_each: bool) -> Counts:
    if tune_each:
        seeds = study.seeds or _COMPARISON_SEEDS
        explore = study.explore or 0
        optimize = study.optimize or 0
    else:
        seeds = study.seeds or _SEARCH_SEEDS
        explore = _EXPLORE if study.explore is None else study.explore
        optimize = _OPTIMIZE if study.optimize is None else study.optimize
    confirm_seeds = _confirm_seeds(seeds, tune_each)
    return Counts(explore=explore, optimize=optimize, confirm=study.confirm, seeds=seeds, confirm_seeds=confirm_seeds)


def flagged_counts(study: StudyManifest, flags: dict[str, int]) -> dict[str, int]:
    """The counts that the flags ask for. ``--seeds`` brings its own number of confirmation seeds."""
    if "seeds" in flags:
        return {"confirm_seeds": _confirm_seeds(flags["seeds"], study.tune_each)} | flags
    return dict(flags)


def new_counts(study: StudyManifest, flags: dict[str, int]) -> dict[str, int]:
    """Of a new study. A smaller ``--explore`` asks for a quick look, so optimize shrinks with it."""
    counts = study.counts.model_dump() | flagged_counts(study, flags)
    if "optimize" not in flags and 0 < counts["explore"] < study.counts.explore:
        counts["optimize"] = math.ceil(counts["optimize"] * counts["explore"] / study.counts.explore)
    return counts


def least_counts(study: StudyManifest, trial_ids: Iterable[str]) -> dict[str, int]:
    """The smallest counts that leave none of a stored study's trials outside its plan."""
    if study.rounds:  # a confirmation rests on all of them
        return study.counts.model_dump()
    least = {"explore": 0, "optimize": 0, "confirm": 0, "seeds": 1, "confirm_seeds": 1}
    for trial_id in (*trial_ids, *study.suggested):
        if found := re.match(r"(explore|optimize)-(\d+)(?:.*-s(\d+))?", trial_id):
            least[found[1]] = max(least[found[1]], int(found[2]) + 1)
            least["seeds"] = max(least["seeds"], int(found[3] or 0) + 1)
    return least


def set_counts(study: StudyManifest, counts: dict[str, int]) -> None:
    check_counts(counts)
    study.counts = Counts(**counts | dict.fromkeys(idle_phases(study), 0))
    if (total := sum(study.planned().values())) > MOST_TRIALS:
        raise InputError(f"That is {total:,} trials; the limit is {MOST_TRIALS:,}.")


def idle_phases(study: StudyManifest) -> list[str]:
    if not study.space:
        return ["explore", "optimize"]
    if study.tune_each:  # a comparison gives each configuration the same points, so it has no adaptive phase
        return ["optimize"]
    return []


def _confirm_seeds(seeds: int, tune_each: bool) -> int:
    return seeds if tune_each else min(2 * seeds + 1, _MOST_CONFIRM_SEEDS)
