"""The workload of a user's ``train(config, trial)`` function."""

import inspect
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, get_args

import pandas as pd

from recem.config.metrics import Metric, Stage, monitored, sign
from recem.config.options import RunOptions
from recem.config.requirements import Requirement
from recem.config.space import Point, Uniform
from recem.config.study import StudySpec, is_comparison, names_an_objective, workload_name
from recem.errors import InputError, some
from recem.function.declaration import FunctionDeclaration
from recem.function.returns import metric_column
from recem.function.runner import TRAIN, FunctionRunner
from recem.function.settings import taken_columns
from recem.function.space import FunctionSpace
from recem.search.protocols import Needs, Request, TrialRunner, Workload
from recem.search.trials import Configuration, Curve
from recem.store.manifest import Manifest
from recem.store.schemas import TRIAL_FACTS, floats
from recem.user_code.bytecode import names_in
from recem.user_code.fingerprint import UserCode, package_versions
from recem.user_code.reads.places import Surroundings, absolute
from recem.workloads.description import common_fields, declared_metrics, flags, objective_names, space_fields
from recem.workloads.facts import Provenance

_PACKAGES = ("numpy", "optuna", "pyarrow", "ray")
_DETAILS = {"epochs": {"epoch": "int64"}, "samples": {"metric": "string", "scores": "doubles"}}


class FunctionWorkload(Workload[FunctionDeclaration]):
    def __init__(self, request: Request) -> None:
        study, options, stored, self._out, notify = request
        _check_options(study, options)
        self._train: Any = study.train
        tune_each = stored.tune_each if stored and study.compare else is_comparison(study)
        space = FunctionSpace(study, options, tune_each)
        self._settings = space.settings
        self._check_train(study, space)
        self.code = self._record_code()
        self._packages = sorted({*_PACKAGES, *self.code.libraries()})
        self.asked = self._describe(study, options, space, tune_each)
        for name in (*self.asked.objectives, *(claim["metric"] for claim in self.asked.claims)):
            sign(self.asked.metric(name))  # refuses an unclear direction
        if whole := [name for name, span in self.asked.ranges.items() if isinstance(span, Uniform) and span.whole]:
            notify(f"Searched in whole numbers, since the range and the default are integers: {some(whole)}.")
        if space.never_active:
            notify(f"Not searched, since no trial could meet the condition: {some(space.never_active)}.")

    def _check_train(self, study: StudySpec, space: FunctionSpace) -> None:
        try:
            inspect.signature(self._train).bind("config", "trial")
        except TypeError as error:
            raise InputError(f"The train function must take (config, trial): {error}.") from None

    def _record_code(self) -> UserCode:
        objects = {f"the value of {name}": setting.objects for name, setting in self._settings.items()}
        return UserCode({TRAIN: self._train} | {label: values for label, values in objects.items() if values})

    def _describe(
        self, study: StudySpec, options: RunOptions, space: FunctionSpace, tune_each: bool
    ) -> FunctionDeclaration:
        settings = space.settings
        own = {label: space.stored_ranges(ranges) for label, ranges in space.own_ranges.items()}
        spaces = space_fields(space.stored_ranges(space.searched), own, study.compare)
        objectives = [self._metric_column(name) for name in objective_names(study, options)]
        setting_columns = {setting.column: setting.column_type for setting in settings.values()}
        assigned = {name: settings[name].stored(value) for name, value in space.assigned.items()}
        varied = {name: settings[name].stored_range(span) for name, span in space.varied.items()}
        fields = common_fields(study, options, tune_each)
        requirements = map(Requirement.parse, fields["require"])
        fields["require"] = [str(replace(rule, metric=self._metric_column(rule.metric))) for rule in requirements]
        fields["show"] = [self._metric_column(name) for name in study.show]
        fields["claims"] = [claim | {"metric": self._metric_column(claim["metric"])} for claim in fields["claims"]]
        return FunctionDeclaration(
            **fields,
            **spaces,
            names={setting.column: name for name, setting in settings.items()},
            literals={setting.column: setting.literals for setting in settings.values() if setting.literals},
            when=space.when,
            fixed=space.stored({name: value for name, value in space.defaults.items() if name not in space.searched}),
            defaults=space.stored(space.defaults),
            compare={label: space.stored(values) for label, values in space.compare.items()},
            steps=study.steps or 0,
            objectives=objectives,
            metrics=[self._declaration(metric) for metric in declared_metrics(study, options)],
            affects={stage: list(spaces["space"]) for stage in get_args(Stage)},
            tables={"trials": TRIAL_FACTS | setting_columns | floats(*objectives)} | _DETAILS,
            command=[*options.command, *flags(options, assigned, varied)],
            versions=package_versions(self._packages),
        )

    def _metric_column(self, name: str) -> str:
        return metric_column(name, taken_columns(self._settings.values()))

    def _declaration(self, metric: Metric) -> Metric:
        if metric.undefined == "unreached":
            raise InputError(f"{metric.name}: a train function's metric needs a number for undefined, or 'missing'.")
        return replace(metric, name=self._metric_column(metric.name))

    def configure(self, study: FunctionDeclaration, point: Point) -> Configuration:
        values = study.values(point)
        inactive = study.inactive(point)
        columns = [setting.column for setting in self._settings.values() if setting.fits_column(values[setting.column])]
        return Configuration(values, {column: values[column] for column in columns if column not in inactive})

    def as_given(self, point: Point) -> dict[str, Any]:
        return {
            name: setting.given(point[setting.column])
            for name, setting in self._settings.items()
            if setting.column in point
        }

    def check(self, known: Sequence[Configuration]) -> Needs:
        asks_for_device = any("device" in names_in(function.__code__) for function in self.code.functions)
        uses_torch = asks_for_device or "torch" in self._packages or "torch" in sys.modules
        return Needs(whole_gpu=True, uses_torch=uses_torch)  # its use of memory is unknown

    def curve(self, study: FunctionDeclaration, active: Mapping[str, Any], epochs: pd.DataFrame) -> Curve | None:
        reported = epochs.drop(columns=["trial_id", "epoch"], errors="ignore").dropna(axis=1, how="all")
        name, direction = monitored(list(reported), study.metric(study.objectives[0]))
        return None if name is None else Curve(name, -direction * reported[name].to_numpy(float))

    def runner(self, manifest: Manifest) -> TrialRunner:
        study = manifest.study
        objectives = [study.metric(name) for name in study.objectives]
        provenance = Provenance(manifest.history.code_id, self._packages)
        return FunctionRunner(self._train, list(self._settings.values()), objectives, provenance, self._surroundings())

    def _surroundings(self) -> Surroundings:
        return Surroundings(
            modules={name: file.label for name, file in self.code.files.items()},
            sources=frozenset(file.path for file in self.code.files.values()),
            out=absolute(self._out) if self._out else None,
            since=self.code.recorded_at,
        )


def _check_options(study: StudySpec, options: RunOptions) -> None:
    train = f"train {workload_name(study)}"
    unusable = {"--dataset": options.dataset, "--data": options.data, "--preset": options.preset}
    if given := [flag for flag, value in unusable.items() if value is not None]:
        raise InputError(f"{' and '.join(given)} cannot be used with a {train}, which loads its own data.")
    if options.workers > 1:
        raise InputError(f"A {train} runs in one process, so leave out --workers-per-trial.")
    if not (options.objectives or names_an_objective(study)):
        raise InputError(f"A study of a {train} needs an objective: the name of a metric that it returns.")
