"""Which settings a study of concept models searches, and which of a model's stages each can affect."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

from recem.concept.data.dataset import Dataset
from recem.concept.declaration import ConceptDeclaration, Inherited
from recem.concept.settings import Settings
from recem.concept.training.configuration import (
    active,
    base_values,
    check_combination,
    engine_name,
    policy_values,
    resolve,
    typed,
)
from recem.config.options import RunOptions
from recem.config.space import Choice, Point, Range, Value, corners, with_corners
from recem.config.study import StudySpec
from recem.errors import InputError, Notify, some
from recem.search.planning.design import sobol_points

_UNSEARCHABLE = {
    "data.": "every trial must see the same samples",
    "metrics.": "it changes how results are measured, not the model",
    "train.precision": "it is fixed once per study",
    "train.checkpoint_seconds": "it cannot change a result",
}
_PROBED_POINTS = 64


@dataclass(frozen=True)
class Basis:
    """What a study's searched and compared settings are laid over."""

    inherited: Inherited
    fixed: Point
    fixed_by_model: dict[str, Point] = field(default_factory=dict)

    def settings(self, point: Point) -> Settings:
        by_model = self.fixed_by_model.get(self.inherited.kind(self.fixed | point), {})
        return resolve(self.inherited.under(self.fixed | by_model | point))

    def probes(self, space: dict[str, Range], arms: list[Point]) -> Iterator[Settings]:
        """Yield settings from all over the space, under each arm."""
        for point in sobol_points(space, _PROBED_POINTS if space else 1):
            for arm in arms:
                yield self.settings(point | arm)


@dataclass(frozen=True)
class SpaceCheck:
    study: StudySpec
    options: RunOptions
    basis: Basis
    dataset: Dataset
    stored: ConceptDeclaration | None

    def searched(self, arms: list[Point], notify: Notify) -> dict[str, Range]:
        """Return the declared and the varied ranges, less those that a flag has made idle."""
        declared = {name: span for name, span in self.study.space.items() if name not in self.options.fixed}
        space = _typed_space(declared | self.options.vary)
        trials = list(self.basis.probes(space, arms))
        for settings in trials:
            check_combination(settings)
        used = self.read_by(trials) - {name for name in space if all(name in arm for arm in arms)}
        if not self.dataset.splits["train"].has_images:
            used = {name for name in used if not name.startswith("backbone.")}
        if idle := [name for name in space if name not in used]:
            self._refuse_unless_flagged(idle, arms, trials)
            notify(f"Not searched, because these settings ignore them: {some(idle, 12)}.")
        return {name: span for name, span in space.items() if name in used}

    def own(self, ranges: Mapping[str, Range], shared: dict[str, Range], arm: Point) -> dict[str, Range]:
        """Return the ranges that one compared configuration has of its own. It must read them all."""
        space = _typed_space(ranges)
        trials = list(self.basis.probes(shared | space, [arm]))
        for settings in trials:
            check_combination(settings)
        if idle := sorted(space.keys() - self.read_by(trials)):
            kind = trials[0].model.kind
            raise InputError(f"{some(idle)} cannot be searched for model.kind={kind}: every trial ignores it.")
        return space

    def read_by(self, trials: list[Settings]) -> set[str]:
        names = {name for settings in trials for name in active(settings)}
        on_deepspeed = any(engine_name(settings, self.options.workers) == "deepspeed" for settings in trials)
        was_searched = self.stored is not None and "train.zero" in self.stored.space
        return names if on_deepspeed or was_searched else names - {"train.zero"}

    def _refuse_unless_flagged(self, idle: list[str], arms: list[Point], trials: list[Settings]) -> None:
        """Refuse a study that itself asks to search an idle setting. A flag may switch off part of its space."""
        unflagged = Basis(self.basis.inherited, typed(self.study.fixed))
        meant = self.read_by(list(unflagged.probes(_typed_space(self.study.space), arms)))
        refused = [name for name in idle if name in self.options.vary or name not in meant]
        if not refused:
            return
        kinds = ", ".join(dict.fromkeys(settings.model.kind for settings in trials))
        text = f"{some(refused)} cannot be searched: with these settings (model.kind={kinds}) every trial ignores it."
        if "train.zero" in refused:
            text += " Only DeepSpeed reads train.zero: fine-tune, or set train.engine=deepspeed."
        raise InputError(text)


def affects(space: Collection[str], trials: list[Settings]) -> dict[str, list[str]]:
    """Return, for each stage of a metric, the searched settings that can bear on it."""
    base = {name for settings in trials for name in base_values(settings)}
    policy = base | {name for settings in trials for name in policy_values(settings)}
    return {
        "base": [name for name in space if name in base],
        "policy": [name for name in space if name in policy],
        "realigner": list(space),
    }


def _typed_space(space: Mapping[str, Range]) -> dict[str, Range]:
    return {name: _typed_range(name, span) for name, span in space.items()}


def _typed_range(name: str, span: Range) -> Range:
    values: list[Value] = [typed({name: value})[name] for value in corners(span)]
    for prefix, reason in _UNSEARCHABLE.items():
        if name.startswith(prefix):
            raise InputError(f"{name} cannot be searched: {reason}.")
    if not isinstance(span, Choice) and isinstance(values[0], str | bool):
        raise InputError(f"{name} is not a number, so give its values as A,B,C.")
    return with_corners(span, values)
