"""The defaults and the preset under a study's own choices: today's for a new study, and its own for a stored one."""

from dataclasses import replace
from itertools import pairwise

from recem.concept.declaration import ConceptDeclaration, Inherited
from recem.concept.models.registry import MODELS
from recem.concept.presets import paper_preset_by_model
from recem.concept.settings import DEFAULTS
from recem.concept.training.configuration import chosen_values, model_defaults, typed
from recem.config.space import Point, Values
from recem.config.study import StudySpec

# The fingerprint stands for the data's settings. A user's own are not ours to keep: a change to them is refused.
_NOT_KEPT = ("data.", "custom.")


def inherited_defaults(suited: Values, stored: ConceptDeclaration | None) -> Inherited:
    """Return today's defaults under a stored study's, if there is one. ``suited`` are the data set's defaults."""
    today = Inherited(
        defaults=_kept({**DEFAULTS, **suited}),
        by_model={kind: _kept(model_defaults(kind, suited)) for kind in MODELS},
    )
    if stored is None:
        return today
    original = stored.inherited
    return Inherited(defaults=today.defaults | original.defaults, by_model=today.by_model | original.by_model)


def _kept(values: Values) -> Point:
    return typed({name: value for name, value in values.items() if not name.startswith(_NOT_KEPT)})


def fixed_values(
    dataset: str, preset: str | None, named: Values, stored: ConceptDeclaration | None
) -> tuple[Point, dict[str, Point]]:
    """Return the settings ``named`` over the preset's, and what the preset gives some kinds of model instead."""
    fixed = typed(chosen_values(dataset, preset, named, for_model=False))
    if preset is None:
        return fixed, {}
    by_model = paper_preset_by_model(dataset, str(fixed.get("data.variant", "")))
    if stored is not None and preset in _flag_values(stored, "--preset"):
        by_model = stored.fixed_by_model
        named_originally = {assignment.partition("=")[0] for assignment in _flag_values(stored, "--set")}
        for name in fixed.keys() - named.keys() - named_originally:
            if name in stored.fixed:
                fixed[name] = stored.fixed[name]
            else:
                del fixed[name]
    return fixed, {
        kind: {name: value for name, value in values.items() if name not in named} for kind, values in by_model.items()
    }


def _flag_values(stored: ConceptDeclaration, flag: str) -> list[str]:
    return [value for word, value in pairwise(stored.command) if word == flag]


def as_first_declared(study: StudySpec, stored: ConceptDeclaration | None) -> StudySpec:
    """Return a shipped study without the settings that it has come to search or fix since the stored one began."""
    if stored is None or not stored.keeps_space:
        return study
    space = {name: span for name, span in study.space.items() if name in stored.space | stored.fixed}
    fixed = {name: value for name, value in study.fixed.items() if name in stored.space | stored.fixed}
    return replace(study, space=space, fixed=fixed)


def kept_defaults(study: ConceptDeclaration, suited: Values) -> Point:
    """Return the defaults of a stored study that a new one would not have."""
    today = inherited_defaults(suited, None)
    kept: Point = {}
    for point in ({}, *study.compare.values()):
        chosen = study.chosen(point)
        now = today.under(chosen)
        kept |= {name: value for name, value in study.inherited.under(chosen).items() if now.get(name, value) != value}
    return {name: value for name, value in kept.items() if name not in study.space}
