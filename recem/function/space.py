"""A training function's settings: which are searched and which are fixed, once the flags are laid over the study."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

from recem.config.conditions import Conditions, checked_conditions, inactive_settings
from recem.config.options import RunOptions
from recem.config.space import MOST_SETTINGS, Choice, Point, Range, Uniform, corners, holds, spell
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
            spans = self._spans_of(name)
            ends = [end for span in spans for end in corners(span)]
            is_overridden = tune_each and set_by_all(study, name) and isinstance(default, Real) and default in compared
            values = [*ends, *compared] if is_overridden else [default, *ends, *compared]
            continuous = [span for span in spans if isinstance(span, Uniform)]
            self.settings[name] = Setting(name, values, next(iter(continuous + spans), None))
        self.when = self._conditions(study, options, declared)
        self._drop_never_active()

    def _check(self, declared: Mapping[str, Any]) -> None:
        if missing := [name for name in declared if name not in self.defaults]:
            raise InputError(f"defaults has no value for {some(missing)}. It is the configuration to beat.")
        if len(self.searched) > MOST_SETTINGS:
            raise InputError(f"A study searches at most {MOST_SETTINGS} settings; this one has {len(self.searched)}.")

    def _conditions(self, study: StudySpec, options: RunOptions, declared: dict[str, list[Any]]) -> Conditions:
        """Return the conditions in stored columns and values. A flag's replaces the study's for the same setting."""
        stored: Conditions = {}
        for name, parents in checked_conditions(checked_conditions(study.when) | options.when).items():
            _values_of(declared, name)
            conditions = stored[self.settings[name].column] = {}
            for parent, given in parents.items():
                wanted = [read_text(parent, value, _values_of(declared, parent)) for value in given]
                self._check_condition(name, parent, wanted, declared[parent])
                setting = self.settings[parent]
                conditions[setting.column] = sorted(set(map(setting.stored, wanted)), key=repr)
        return stored

    def _check_condition(self, name: str, parent: str, wanted: list[Any], declared: list[Any]) -> None:
        """Refuse a value that a searched parent never has. It is most likely misspelt."""
        spans = self._spans_of(parent)
        if any(isinstance(span, Uniform) for span in spans) and self.settings[parent].kind is not int:
            raise InputError(f"{name} cannot depend on {parent}, whose range is continuous. Make that a choice.")
        if not wanted:
            raise InputError(f"The condition of {name} lists no value of {parent}.")
        for value in wanted:
            if spans and value not in declared and not any(holds(span, value) for span in spans):
                raise InputError(f"{name} counts when {parent} is {spell(value)}, which is not among {spans[0]}.")

    def _spans_of(self, name: str) -> list[Range]:
        return [ranges[name] for ranges in (self.searched, *self.own_ranges.values()) if name in ranges]

    def _drop_never_active(self) -> None:
        """Stop searching the settings whose conditions no trial can meet, as after ``--set`` has fixed a parent."""
        possible: dict[str, list[Any]] = {}
        wanted = [value for parents in self.when.values() for values in parents.values() for value in values]
        for name, setting in self.settings.items():
            spans = [setting.stored_range(span) for span in self._spans_of(name)]
            given = [values[name] for values in self.compare.values() if name in values]
            given += [] if name in self.searched else [self.defaults[name]]
            searched = [value for value in wanted if any(holds(span, value) for span in spans)]
            possible[setting.column] = [*map(setting.stored, given), *searched]
        never = inactive_settings(self.when, possible)
        self.never_active = [name for name in self.searched if self.settings[name].column in never]
        for name in self.never_active:
            if name in self.varied or len(self.never_active) == len(self.searched):
                raise InputError(f"{name} is searched, but no trial could meet its condition.")
        self.searched = {name: span for name, span in self.searched.items() if name not in self.never_active}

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
