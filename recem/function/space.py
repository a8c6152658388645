"""A training function's settings: which are searched and which are fixed, once the flags are laid over the study."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

from recem.config.options import RunOptions
from recem.config.space import MOST_SETTINGS, Choice, Point, Range, Uniform, corners
from recem.config.study import StudySpec, compared_values, set_by_all
from recem.errors import InputError, some, unknown
from recem.function.settings import Setting, read_text
from recem.workloads.description import check_assignments, own_ranges


class FunctionSpace:
    """A function's settings under the flags. Its dicts are by the function's own names, and hold its own values."""

    def __init__(self, study: StudySpec, options: RunOptions, tune_each: bool) -> None:
        declared = _declared_values(study)
        self.assigned = {
            name: read_text(name, text, _values_of(declared, name)) for name, text in options.fixed.items()
        }
        self.varied = {name: _read_range(name, span, _values_of(declared, name)) for name, span in options.vary.items()}
        self.searched = {name: span for name, span in study.space.items() if name not in self.assigned} | self.varied
        self.own_ranges = own_ranges(study, options)
        self.compare = compared_values(study)
        self.defaults = {**study.defaults, **study.fixed, **self.assigned}
        if tune_each:  # it has no trial of the defaults, so a setting that each configuration gives needs none
            first = next(iter(self.compare.values()))
            self.defaults = {name: first[name] for name in first if set_by_all(study, name)} | self.defaults
        self._check(declared)
        check_assignments(study, options)

        self.settings: dict[str, Setting] = {}
        for name, default in self.defaults.items():
            compared = [values[name] for values in self.compare.values() if name in values]
            spans = [ranges[name] for ranges in (self.searched, *self.own_ranges.values()) if name in ranges]
            ends = [end for span in spans for end in corners(span)]
            is_overridden = tune_each and set_by_all(study, name) and isinstance(default, Real) and default in compared
            values = [*ends, *compared] if is_overridden else [default, *ends, *compared]
            continuous = [span for span in spans if isinstance(span, Uniform)]
            self.settings[name] = Setting(name, values, next(iter(continuous + spans), None))

    def _check(self, declared: Mapping[str, Any]) -> None:
        if missing := [name for name in declared if name not in self.defaults]:
            raise InputError(f"defaults has no value for {some(missing)}. It is the configuration to beat.")
        if len(self.searched) > MOST_SETTINGS:
            raise InputError(f"A study searches at most {MOST_SETTINGS} settings; this one has {len(self.searched)}.")

    def stored(self, values: Mapping[str, Any]) -> Point:
        """Return the function's values as they are stored, by column."""
        return {self.settings[name].column: self.settings[name].stored(value) for name, value in values.items()}

    def stored_ranges(self, ranges: Mapping[str, Range]) -> dict[str, Range]:
        """Return the function's ranges as they are stored, by column."""
        return {self.settings[name].column: self.settings[name].stored_range(span) for name, span in ranges.items()}


def _declared_values(study: StudySpec) -> dict[str, list[Any]]:
    """Return every value that the study names, by setting."""
    declared: dict[str, list[Any]] = {}
    for values in (study.defaults, study.fixed, *study.compare.values(), study.space):
        for name, value in values.items():
            declared.setdefault(name, []).extend(corners(value) if isinstance(value, Range) else [value])
    return declared


def _values_of(declared: dict[str, list[Any]], name: str) -> list[Any]:
    if name not in declared:
        raise unknown("setting", name, declared)
    return declared[name]


def _read_range(name: str, span: Range, declared: list[Any]) -> Range:
    """Give a range the declared values' types. From the command line, its choices are texts and its ends floats."""
    if isinstance(span, Choice):
        return Choice(*(read_text(name, value, declared) for value in span.values))
    numbers = [value for value in declared if type(value) in (int, float)]
    is_whole = bool(numbers) and all(isinstance(value, int) for value in numbers)
    if is_whole and span.low == int(span.low) and span.high == int(span.high):
        return replace(span, low=int(span.low), high=int(span.high))
    return span
