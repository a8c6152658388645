"""The defaults and the preset under a study's own choices: today's for a new study, and its own for a stored one."""

from dataclasses import replace
from itertools import pairwise

from recem.concept.models.registry import MODELS
from recem.concept.settings import DEFAULTS, paper_preset_by_model
from recem.concept.training.configuration import chosen_values, model_defaults, typed
from recem.config.space import Point, Values
from recem.config.study import Study
from recem.store.editions import changes_since, old_behaviour
from recem.store.manifest import Inherited, StudyManifest

# The fingerprint stands for the data's settings. A user's own are not ours to keep: a change to them is refused.
_NOT_KEPT = ("data.", "custom.")


def inherited_defaults(suited: Values, stored: StudyManifest | None) -> Inherited:
    """``suited`` are the data set's defaults."""
    today = Inherited(
        defaults=_kept({**DEFAULTS, **suited}),
        by_model={kind: _kept(model_defaults(kind, suited)) for kind in MODELS},
    )
    if stored is None:
        return today
    then = stored.inherited or _reconstructed(stored, today)
    return Inherited(
        defaults=today.defaults | old_behaviour(stored.edition) | then.defaults,
        by_model=today.by_model | then.by_model,
    )


def _kept(values: Values) -> Point:
    return typed({name: value for name, value in values.items() if not name.startswith(_NOT_KEPT)})


def _reconstructed(stored: StudyManifest, today: Inherited) -> Inherited:
    """Format version 1 holds the defaults of one kind of model. No other kind's own have changed since."""
    kind = str(stored.defaults["model.kind"])
    known = _kept({name: value for name, value in stored.defaults.items() if name not in stored.fixed})
    own = today.by_model.get(kind, {})
    return Inherited(
        defaults={name: value for name, value in known.items() if name not in own},
        by_model=today.by_model | {kind: {name: known.get(name, value) for name, value in own.items()}},
    )


def fixed_values(
    dataset: str, preset: str | None, named: Values, stored: StudyManifest | None
) -> tuple[Point, dict[str, Point]]:
    """The settings ``named`` over the preset's, and what the preset gives some kinds of model in their place."""
    fixed = typed(chosen_values(dataset, preset, named, for_model=False))
    if preset is None:
        return fixed, {}
    by_model = paper_preset_by_model(dataset, str(fixed.get("data.variant", "")))
    if stored is not None and preset in _flag_values(stored, "--preset"):
        by_model = stored.fixed_by_model
        named_then = {assignment.partition("=")[0] for assignment in _flag_values(stored, "--set")}
        for name in fixed.keys() - named.keys() - named_then:
            if name in stored.fixed:
                fixed[name] = stored.fixed[name]
            else:
                del fixed[name]
    return fixed, {
        kind: {name: value for name, value in values.items() if name not in named} for kind, values in by_model.items()
    }


def _flag_values(stored: StudyManifest, flag: str) -> list[str]:
    return [value for word, value in pairwise(stored.command) if word == flag]


def as_first_declared(study: Study, stored: StudyManifest | None) -> Study:
    """A shipped study without the settings that it has come to search or fix since the stored one began."""
    if stored is None:
        return study
    changes = changes_since(stored.edition)
    now_searched = {name for change in changes for name in change.newly_searched.get(study.name, ())}
    now_fixed = {name for change in changes for name in change.newly_fixed.get(study.name, ())}
    space = {name: span for name, span in study.space.items() if name in stored.space or name not in now_searched}
    fixed = {name: value for name, value in study.fixed.items() if name not in now_fixed}
    return replace(study, space=space, fixed=fixed)


def kept_defaults(study: StudyManifest, suited: Values) -> Point:
    """The defaults of a stored study that a new one would not have."""
    today = inherited_defaults(suited, None)
    kept: Point = {}
    for point in ({}, *study.compare.values()):
        chosen = study.chosen(point)
        now = today.under(chosen)
        kept |= {name: value for name, value in study.values(point).items() if now.get(name, value) != value}
    return {name: value for name, value in kept.items() if name not in study.space}
