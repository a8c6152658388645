"""Learning curves for Ray's metrics, and for the user's Tune logger callbacks."""

import math
import tempfile
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ray.tune.experiment import Trial
from ray.tune.logger import LoggerCallback
from ray.util.metrics import Gauge

from recem.errors import InputError
from recem.execution.monitoring.curves import CurveListener
from recem.records import Outcome, Progress, Report
from recem.search.protocols import Workload
from recem.search.trials import TrialSpec
from recem.store.redaction import Redaction
from recem.store.store import Store


def check_callbacks(callbacks: Sequence[Any]) -> None:
    for callback in callbacks:
        if not isinstance(callback, LoggerCallback):
            raise InputError(
                f"callbacks takes instances of ray.tune.logger.LoggerCallback, such as WandbLoggerCallback(...); "
                f"got {callback!r:.80}."
            )


class RayMetrics(CurveListener):
    def __init__(self, study: str) -> None:
        def gauge(name: str, description: str, *tags: str) -> Gauge:
            return Gauge(f"recem_{name}", description, ("study", *tags)).set_default_tags({"study": study})

        self._trials = gauge("trials", "Finished trials", "status")
        self._best = gauge("best_score", "Best validation objective")
        self._epoch = gauge("trial_epoch", "A trial's latest epoch", "trial", "stage")
        self._value = gauge("trial_value", "A value of a trial's latest epoch", "trial", "stage", "name")

    def progress(self, summary: Progress) -> None:
        for status, count in summary["statuses"].items():
            self._trials.set(count, {"status": status})
        if summary["best"] and math.isfinite(summary["best"]["value"]):
            self._best.set(summary["best"]["value"])

    def report(self, spec: TrialSpec, reports: list[Report]) -> None:
        latest = reports[-1]
        tags = {"trial": spec.trial_id, "stage": latest.stage}
        self._epoch.set(latest.epoch, tags)
        for name, value in latest.values.items():
            if math.isfinite(value):
                self._value.set(value, tags | {"name": name})


class _LoggedTrial(Trial):
    """A trial as a logger expects it, with its own name and settings. Tune's own are attempts, and have neither."""

    def __init__(self, spec: TrialSpec, settings: dict[str, Any], study: str, folder: Path) -> None:
        self._study = study
        self._folder = folder / spec.trial_id
        self.logged: set[tuple[Any, ...]] = set()  # so that a later attempt repeats none of its points
        super().__init__(
            "recem",
            config=settings | {"trial": {"phase": spec.phase, "seed": spec.seed, "config_id": spec.config_id}},
            evaluated_params=settings,
            trial_id=f"{spec.trial_id}-{uuid.uuid4().hex[:8]}",  # W&B needs one that no other study has
            trial_name_creator=lambda trial: spec.trial_id,
            stub=True,
        )

    @property
    def experiment_dir_name(self) -> str:
        return self._study

    @property
    def local_path(self) -> str:
        return str(self._folder)

    path = local_path

    def init_local_path(self) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)


class TuneLogger(CurveListener):
    """Tells one callback of each trial once, however many attempts it takes: its epochs, and then its metrics."""

    def __init__(self, callback: LoggerCallback, store: Store, workload: Workload) -> None:
        self._callback = callback
        self._study = store.study.name
        self._workload = workload
        self._redaction = Redaction(store.study)
        self._scratch = tempfile.TemporaryDirectory(prefix="recem-")
        self._folder = (store.folder.local or Path(self._scratch.name)) / "callbacks"
        self._trials: dict[str, _LoggedTrial] = {}
        self._is_set_up = False

    def start(self, spec: TrialSpec) -> None:
        if not self._is_set_up:
            self._is_set_up = True
            self._callback.setup()
        if spec.trial_id not in self._trials:
            settings = self._workload.as_given(self._redaction.of(spec.configuration.active))
            trial = _LoggedTrial(spec, settings, self._study, self._folder)
            trial.init_local_path()
            trial.set_status(Trial.RUNNING)
            self._trials[spec.trial_id] = trial
            self._callback.on_trial_start(iteration=0, trials=[trial], trial=trial)

    def report(self, spec: TrialSpec, reports: list[Report]) -> None:
        trial = self._trials[spec.trial_id]
        for report in reports:
            point = (report.stage, report.epoch, *report.values)
            if point not in trial.logged:
                self._log(trial, point, report.named_values | {"epoch": report.epoch, "done": False})

    def end(self, spec: TrialSpec, outcome: Outcome) -> None:
        self.start(spec)
        self._log(self._trials[spec.trial_id], ("end",), outcome.metrics | {"done": True})
        trial = self._trials.pop(spec.trial_id)
        has_failed = outcome.status in ("failed", "diverged")
        trial.set_status(Trial.ERROR if has_failed else Trial.TERMINATED)
        on_end = self._callback.on_trial_error if has_failed else self._callback.on_trial_complete
        on_end(iteration=0, trials=[trial], trial=trial)

    def close(self) -> None:
        while self._trials:  # the study was stopped
            _, trial = self._trials.popitem()
            self._callback.on_trial_error(iteration=0, trials=[trial], trial=trial)
        if self._is_set_up:
            self._callback.on_experiment_end(trials=[])
        self._scratch.cleanup()

    def _log(self, trial: _LoggedTrial, point: tuple[Any, ...], values: dict[str, Any]) -> None:
        trial.logged.add(point)
        step = len(trial.logged)
        result = values | {"training_iteration": step, "trial_id": trial.trial_id, "config": trial.config}
        self._callback.on_trial_result(iteration=step, trials=[trial], trial=trial, result=result)
        trial.update_last_result(result)
