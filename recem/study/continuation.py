"""How many trials a study has, and whether a stored one may be continued."""

import math

from recem.definition import Study
from recem.errors import InputError, some
from recem.store.description import Counts, Description
from recem.store.editions import old_behaviour
from recem.study.request import MOST_TRIALS, check_counts

_FREE_TO_CHANGE = ("data.", "train.checkpoint_seconds")  # the fingerprint stands for the first


def declared_counts(study: Study, tune_each: bool) -> Counts:
    seeds = study.seeds or (5 if tune_each else 2)
    return Counts(
        explore=0 if tune_each else 48 if study.explore is None else study.explore,
        optimize=0 if tune_each else 16 if study.optimize is None else study.optimize,
        confirm=study.confirm,
        seeds=seeds,
        confirm_seeds=_confirm_seeds(seeds, tune_each),
    )


def apply_counts(study: Description, asked: dict[str, int], resumed: bool) -> None:
    """Counts only grow in a stored study, so that nothing in it is orphaned."""
    counts = study.counts.model_dump() | asked
    if "seeds" in asked and "confirm_seeds" not in asked:
        counts["confirm_seeds"] = _confirm_seeds(asked["seeds"], study.tune_each)
    if "optimize" not in asked and not resumed and 0 < counts["explore"] < study.counts.explore:
        counts["optimize"] = math.ceil(counts["optimize"] * counts["explore"] / study.counts.explore)  # a quick look
    if resumed:
        counts = {name: max(count, getattr(study.counts, name)) for name, count in counts.items()}
    check_counts(counts)
    study.counts = Counts(**counts | dict.fromkeys(idle_phases(study), 0))
    if (total := sum(study.planned().values())) > MOST_TRIALS:
        raise InputError(f"That is {total:,} trials; the limit is {MOST_TRIALS:,}.")


def idle_phases(study: Description) -> list[str]:
    """A comparison gives each configuration the same points, so it has no adaptive phase."""
    return ["explore", "optimize"] if not study.space else ["optimize"] if study.tune_each else []


def check_same(stored: Description, asked: Description, location: str) -> None:
    """Refuse to mix trials of two studies in one store."""
    before, now = _identity(stored), _identity(asked)
    newer = asked.defaults.keys() - stored.defaults.keys() - asked.fixed.keys()  # added since, and not asked for
    changes = [
        f"{name} was {before.get(name, 'absent')}, and is now {now.get(name, 'absent')}"
        for name in before | now
        if name not in newer and before.get(name) != now.get(name)
    ]
    if changes:
        raise InputError(f"{location} holds a different study: {some(changes, 6, '; ')}. Choose another --out.")


def _identity(study: Description) -> dict[str, object]:
    # With several kinds of model, each has its own defaults, so setting a value differs from leaving it.
    several = bool(study.compare) or "model.kind" in study.space
    settings = {
        name: f"{value} by default" if several and name not in study.fixed else value
        for name, value in (old_behaviour(study.edition) | study.defaults).items()
        if not name.startswith(_FREE_TO_CHANGE)
    }
    return {
        "the study": study.name,
        "the data's fingerprint": study.data.fingerprint,
        "the objective": study.objectives,
        **{f"the range of {name}": span for name, span in study.ranges.items()},
        **{f"the configuration {label!r}": values for label, values in study.compare.items()},
        **{f"the preset for {kind}": values for kind, values in study.fixed_by_model.items()},
        **settings,
    }


def _confirm_seeds(seeds: int, tune_each: bool) -> int:
    return seeds if tune_each else min(2 * seeds + 1, 10)
