"""One call of the user's training function."""

import copy
import math
import random
import time
from bdb import BdbQuit
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from recem.config.metrics import Metric, counted_as, is_on_test, monitored
from recem.errors import describe_error, some
from recem.records import FUNCTION_STAGE, Outcome, Report
from recem.search.protocols import TrialContext
from recem.search.pruning import Ladder
from recem.search.trials import TrialSpec
from recem.training.hardware import limited_threads
from recem.workloads.facts import Provenance, machine_facts
from recem.workloads.function.settings import Setting, taken_columns

_MOST_REPORTS = 1_000_000
_MOST_SAMPLES = 10_000_000


class _Pruned(BaseException):
    """It is no ``Exception``, so that the function's own ``except Exception`` lets it through."""


class _Misuse(TypeError):
    """The function does not keep to the interface."""


class Trial:
    """What a training function is told about its trial, beside its settings. recem makes it.

    Attributes:
        seed: For everything random in training. Python's, NumPy's and torch's global generators start from it.
        device: The ``torch.device`` that the trial has been given.
        final: Whether it is a confirm trial. Only those keep their ``test.*`` metrics.

    Example:
        >>> def train(config, trial):
        ...     model = build(config, seed=trial.seed).to(trial.device)
        ...     for epoch in range(10):
        ...         trial.report(epoch, loss=one_epoch(model))
        ...     return {"val.accuracy": score(model, "val"), "test.accuracy": score(model, "test")}
    """

    def __init__(self, spec: TrialSpec, context: TrialContext, objective: Metric) -> None:
        self.seed: int = spec.seed
        self.device: torch.device = context.dist.device
        self.final: bool = spec.final
        self._spec = spec
        self._context = context
        self._objective = objective
        self._ladder = Ladder(spec.bars if spec.usual_epochs else None)
        self._epochs: dict[int, dict[str, float]] = {}
        self._monitor = 0.0
        self._pruned = False

    def report(self, epoch: int, **values: float) -> None:
        """Record a point of the learning curves. If the trial is pruned, this call does not return.

        Args:
            epoch: Any whole number that counts the steps of training.
            **values: Numbers by name. Pruning goes by the objective if it is among them, and else by a loss.
        """
        if not isinstance(epoch, Integral) or len(self._epochs) >= _MOST_REPORTS:
            raise _Misuse(f"trial.report takes a whole number first, at most {_MOST_REPORTS:,} times; got {epoch!r}.")
        numbers = _numbers(values, "trial.report was given", self.final, taken=("trial_id", "epoch"))
        self._epochs.setdefault(int(epoch), {}).update(numbers)
        self._context.on_report(Report(FUNCTION_STAGE, int(epoch), numbers))
        name, sign = monitored(self._epochs[int(epoch)], self._objective)
        if name not in numbers:
            return
        self._monitor = -sign * numbers[name]
        progress = len(self._epochs) / (self._spec.usual_epochs or 1)
        if math.isfinite(self._monitor) and self._ladder.stops_at(progress, self._monitor):
            self._pruned = True
            raise _Pruned


@dataclass(frozen=True)
class FunctionRunner:
    train: Callable[[dict[str, Any], Trial], Any]
    settings: list[Setting]
    objectives: list[Metric]
    provenance: Provenance

    def run(self, spec: TrialSpec, inputs: None, context: TrialContext) -> Outcome:
        started = time.monotonic()
        trial = Trial(spec, context, self.objectives[0])
        context.on_report(Report(FUNCTION_STAGE))
        try:
            threads = context.dist.threads
            with _seeded(spec.seed, trial.device), limited_threads(threads), threadpool_limits(threads):
                returned = self.train(self._config(spec), trial)
            outcome = Outcome("pruned") if trial._pruned else self._judge(returned, trial)
        except _Pruned:
            outcome = Outcome("pruned")
        except _Misuse as error:
            outcome = Outcome("failed", str(error), misused=True)
        except BdbQuit:  # leaving a debugger is no result of the trial
            raise
        except (Exception, SystemExit) as error:
            outcome = Outcome("failed", describe_error(error))
        _add_epochs(trial._epochs, outcome)
        outcome.rungs = trial._ladder.monitors
        outcome.facts = machine_facts(context.dist, started) | self.provenance.facts()
        outcome.facts["epochs_run"] = len(trial._epochs)
        return outcome

    def _config(self, spec: TrialSpec) -> dict[str, Any]:
        """Lists and dicts are copied, so that what one trial does to them cannot reach the next."""
        config = {setting.name: setting.given(spec.configuration.values[setting.column]) for setting in self.settings}
        return {name: copy.copy(value) if isinstance(value, list | dict) else value for name, value in config.items()}

    def _judge(self, returned: Any, trial: Trial) -> Outcome:
        example = f"{{{self.objectives[0].name!r}: 0.93}}"
        if isinstance(returned, float) and math.isnan(returned):
            return Outcome("diverged", "the function returned NaN")
        if not isinstance(returned, Mapping):
            raise _Misuse(f"The train function must return a dict of metrics, such as {example}; got {returned!r:.80}.")
        outcome = _measured(returned, trial.final, taken_columns(self.settings))
        metrics = outcome.metrics
        for objective in self.objectives:
            if objective.name not in metrics:
                found = some([repr(name) for name in returned]) or "nothing"
                raise _Misuse(f"The train function must return the objective {objective.name!r}; it returned {found}.")
            if math.isnan(counted_as(objective, metrics[objective.name])):
                return Outcome("diverged", f"{objective.name} is not finite")
        if not math.isfinite(trial._monitor):
            return Outcome("diverged", "the last value given to trial.report is not finite")
        return outcome


def metric_column(name: str, taken: Collection[str]) -> str:
    return f"metric.{name}" if name in taken else name


def _measured(returned: Mapping[Any, Any], final: bool, taken: Collection[str]) -> Outcome:
    """A metric that comes as one score per sample is their mean. A confirm trial keeps the scores too."""
    by_sample = {name: scores for name, value in returned.items() if (scores := _scores(name, value)) is not None}
    means = {name: scores.mean() for name, scores in by_sample.items()}
    outcome = Outcome(metrics=_numbers({**returned, **means}, "The train function returned", final, taken))
    for name, scores in by_sample.items():
        if (column := metric_column(name, taken)) in outcome.metrics:
            outcome.samples[column] = len(scores)
            if final:
                outcome.add("samples", 1, metric=column, scores=[scores])
    return outcome


def _scores(name: str, value: Any) -> np.ndarray | None:
    """(N,), or None if the value is no sequence of several."""
    if isinstance(value, torch.Tensor):
        value = value.detach().cpu().double().numpy()
    if not isinstance(value, list | tuple) and math.prod(getattr(value, "shape", ())) == 1:
        return None
    try:
        scores = np.asarray(value)
    except (ValueError, RuntimeError, TypeError):  # lists of unequal lengths, or of tensors on a GPU
        scores = np.array([])
    is_one_row = 0 < scores.size == max(scores.shape)
    if not is_one_row or scores.dtype.kind not in "biuf" or scores.size > _MOST_SAMPLES:
        raise _Misuse(
            f"The train function returned {value!r:.80} for {name!r}. A metric is one number, or a flat list or array "
            f"of one for each of up to {_MOST_SAMPLES:,} samples."
        )
    return scores.astype(float).ravel()


def _numbers(values: Mapping[Any, Any], source: str, final: bool, taken: Collection[str]) -> dict[str, float]:
    """By column. Outside confirm, nothing about the test data is kept."""
    numbers = {}
    for name, value in values.items():
        if not isinstance(name, str) or not name.strip():
            raise _Misuse(f"{source} a metric named {name!r}. A metric's name is text.")
        if final or not is_on_test(name):
            numbers[metric_column(name, taken)] = _number(value, f"{source} {value!r:.80} for {name!r}")
    return numbers


def _number(value: Any, what: str) -> float:
    """NaN for what is undefined or infinite."""
    if isinstance(value, torch.Tensor | np.ndarray) and math.prod(value.shape) == 1:
        value = value.item()
    if value is None:
        return math.nan
    if not isinstance(value, int | float | np.integer | np.floating | np.bool_):
        raise _Misuse(f"{what}. A metric is one number.")
    return float(value) if math.isfinite(value) else math.nan


def _add_epochs(epochs: dict[int, dict[str, float]], outcome: Outcome) -> None:
    if epochs:
        names = dict.fromkeys(name for values in epochs.values() for name in values)
        columns = {name: [values.get(name) for values in epochs.values()] for name in names}
        outcome.add("epochs", len(epochs), epoch=list(epochs), **columns)


@contextmanager
def _seeded(seed: int, device: torch.device) -> Iterator[None]:
    """A trial then draws the same numbers whichever trials its process has run before."""
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else [], device_type="cuda"):
        random.seed(seed)
        np.random.seed(seed)
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            torch.cuda.manual_seed(seed)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)
