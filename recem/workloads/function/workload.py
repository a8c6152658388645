"""The workload of a user's ``train(config, trial)`` function."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, get_args

from recem.config.metrics import Metric, Stage, sign
from recem.config.options import RunOptions
from recem.config.settings import Point
from recem.config.space import Choice, Range, corners, to_json
from recem.config.study import Study, is_comparison, names_an_objective
from recem.errors import InputError, Notify, some, unknown
from recem.search.declaration import common_fields, declared_metrics, flags, objective_names
from recem.search.protocols import Machines, Needs
from recem.search.trials import Configuration, TrialSpec
from recem.store.manifest import FunctionFacts, StudyManifest
from recem.store.schemas import FUNCTION_EPOCHS, TRIAL_FACTS, floats
from recem.user_code.fingerprint import UserCode, package_versions
from recem.workloads.facts import Provenance
from recem.workloads.function.settings import RESERVED, Setting, read_text
from recem.workloads.function.trial import FunctionRunner, metric_column

if TYPE_CHECKING:
    from recem.execution.placement import Placement

MOST_SEARCHED = 60
_PACKAGES = ("numpy", "optuna", "pyarrow", "ray")


class FunctionWorkload:
    def __init__(self, study: Study, options: RunOptions, stored: StudyManifest | None, notify: Notify) -> None:
        assert study.train is not None
        _check_usable(study, options)
        self._train = study.train
        declared = _declared_values(study)
        assigned = {name: read_text(name, text, _require(declared, name)) for name, text in options.fixed.items()}
        varied = {name: _read_range(name, span, _require(declared, name)) for name, span in options.vary.items()}
        space = {name: span for name, span in study.space.items() if name not in assigned} | varied
        defaults = {**study.defaults, **study.fixed, **assigned}
        tune_each = stored.tune_each if stored and study.compare else is_comparison(study)
        if tune_each:  # it has no trial of the defaults, so a setting that each configuration gives needs none
            first = next(iter(study.compare.values()))
            given_by_all = [name for name in first if all(name in values for values in study.compare.values())]
            defaults = {name: first[name] for name in given_by_all} | defaults
        _check_settings(study, declared, defaults, space, assigned)

        self._settings = {}
        for name, default in defaults.items():
            compared = [values[name] for values in study.compare.values() if name in values]
            ends = corners(space[name]) if name in space else ()
            self._settings[name] = Setting(name, [default, *ends, *compared], space.get(name))
        objects = {f"the value of {name}": s.objects for name, s in self._settings.items() if s.objects}
        self.code = UserCode({"the train function": study.train} | objects)
        self._packages = sorted({*_PACKAGES, *self.code.libraries()})

        stored_space = {self._settings[name].column: self._settings[name].stored_range(s) for name, s in space.items()}
        objectives = [self._metric_column(name) for name in objective_names(study, options)]
        stored_flags = flags(
            options,
            fixed={name: self._settings[name].stored(value) for name, value in assigned.items()},
            vary={name: self._settings[name].stored_range(span) for name, span in varied.items()},
        )
        fields = common_fields(study, options, tune_each)
        fields["show"] = [self._metric_column(name) for name in study.show]
        fields["claims"] = [claim | {"metric": self._metric_column(claim["metric"])} for claim in fields["claims"]]
        self.asked = StudyManifest(
            **fields,
            workload="function",
            function=FunctionFacts(
                names={setting.column: name for name, setting in self._settings.items()},
                literals={setting.column: setting.literals for setting in self._settings.values() if setting.literals},
            ),
            fixed=self._stored({name: defaults[name] for name in defaults if name not in space}),
            defaults=self._stored(defaults),
            space={column: to_json(span) for column, span in stored_space.items()},
            compare={label: self._stored(values) for label, values in study.compare.items()},
            objectives=objectives,
            metrics=[self._declaration(metric) for metric in declared_metrics(study, options)],
            affects={stage: list(stored_space) for stage in get_args(Stage)},
            columns=TRIAL_FACTS | {s.column: s.column_type for s in self._settings.values()} | floats(*objectives),
            epoch_columns=FUNCTION_EPOCHS,
            command=[*options.command, *stored_flags],
            versions=package_versions(self._packages),
        )
        for name in (*objectives, *(claim["metric"] for claim in self.asked.claims)):
            sign(self.asked.metric(name))  # refuses an unclear direction
        if whole := [name for name, span in stored_space.items() if not isinstance(span, Choice) and span.whole]:
            notify(f"Searched in whole numbers, since the range and the default are integers: {some(whole)}.")

    def _stored(self, values: Mapping[str, Any]) -> Point:
        return {self._settings[name].column: self._settings[name].stored(value) for name, value in values.items()}

    def _metric_column(self, name: str) -> str:
        return metric_column(name, RESERVED | {setting.column for setting in self._settings.values()})

    def _declaration(self, metric: Metric) -> Metric:
        if metric.undefined == "unreached":
            raise InputError(f"{metric.name}: a train function's metric needs a number for undefined, or 'missing'.")
        return replace(metric, name=self._metric_column(metric.name))

    def configure(self, study: StudyManifest, point: Point) -> Configuration:
        values = study.values(point)
        columns = [setting.column for setting in self._settings.values() if setting.fits_column(values[setting.column])]
        return Configuration(values, {column: values[column] for column in columns})

    def as_given(self, point: Point) -> dict[str, Any]:
        return {name: s.given(point[s.column]) for name, s in self._settings.items() if s.column in point}

    def check(self, known: Sequence[Configuration]) -> Needs:
        return Needs(whole_gpu=True)  # its use of memory is unknown

    def settle(self, study: StudyManifest, known: Sequence[Configuration], machines: Machines) -> None:
        """The function chooses its own precision, and loads its own data."""

    def inputs_key(self, spec: TrialSpec) -> str:
        return "none"

    def inputs(self, spec: TrialSpec) -> None:
        return None

    def runner(self, study: StudyManifest) -> FunctionRunner:
        objectives = [study.metric(name) for name in study.objectives]
        provenance = Provenance(study.code_id, self._packages)
        return FunctionRunner(self._train, list(self._settings.values()), objectives, provenance)

    def notes_on_resuming(self, study: StudyManifest) -> list[str]:
        return []

    def estimate(
        self, study: StudyManifest, known: Sequence[Configuration], placement: "Placement", trials: int
    ) -> dict[str, Any]:
        """Timing the function would mean running a whole trial."""
        return {"seconds": None}


def _check_usable(study: Study, options: RunOptions) -> None:
    assert study.train is not None
    unusable = {"--dataset": options.dataset, "--data": options.data, "--preset": options.preset}
    if given := [flag for flag, value in unusable.items() if value is not None]:
        raise InputError(f"{' and '.join(given)} cannot be used with a train function, which loads its own data.")
    if options.workers > 1:
        raise InputError("A train function runs in one process, so leave out --workers-per-trial.")
    if not (options.objectives or names_an_objective(study)):
        raise InputError("A study of a train function needs an objective: the name of a metric that it returns.")
    try:
        inspect.signature(study.train).bind("config", "trial")
    except TypeError as error:
        raise InputError(f"The train function must take (config, trial): {error}.") from None


def _declared_values(study: Study) -> dict[str, list[Any]]:
    """Every value that the study names, by setting."""
    declared: dict[str, list[Any]] = {}
    for values in (study.defaults, study.fixed, *study.compare.values()):
        for name, value in values.items():
            declared.setdefault(name, []).append(value)
    for name, span in study.space.items():
        declared.setdefault(name, []).extend(corners(span))
    return declared


def _require(declared: dict[str, list[Any]], name: str) -> list[Any]:
    if name not in declared:
        raise unknown("setting", name, declared)
    return declared[name]


def _read_range(name: str, span: Range, declared: list[Any]) -> Range:
    """A range from the command line has texts for its choices, and floats for its ends."""
    if isinstance(span, Choice):
        return Choice(*(read_text(name, value, declared) for value in span.values))
    numbers = [value for value in declared if type(value) in (int, float)]
    is_whole = bool(numbers) and all(isinstance(value, int) for value in numbers)
    if is_whole and span.low == int(span.low) and span.high == int(span.high):
        return replace(span, low=int(span.low), high=int(span.high))
    return span


def _check_settings(
    study: Study,
    declared: Mapping[str, Any],
    defaults: Mapping[str, Any],
    space: Mapping[str, Range],
    assigned: Mapping[str, Any],
) -> None:
    if missing := [name for name in declared if name not in defaults]:
        raise InputError(f"defaults has no value for {some(missing)}. It is the configuration to beat, and needs all.")
    if len(space) > MOST_SEARCHED:
        raise InputError(f"A study searches at most {MOST_SEARCHED} settings; this one has {len(space)}.")
    for name in assigned:
        if study.compare and all(name in values for values in study.compare.values()):
            raise InputError(f"--set {name} has no effect: each configuration of {study.name} sets it.")
