"""One call of the user's training function."""

import json
import math
from bdb import BdbQuit
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any

from recem.config.metrics import Metric, counted_as, monitored
from recem.config.storable import storage_problem
from recem.errors import some
from recem.files.credentials import without_secrets
from recem.function.returns import Misuse, measured, numbers_in
from recem.records import FUNCTION_STAGE, Fault, Outcome, Report
from recem.search.protocols import TrialContext
from recem.search.trials import TrialSpec
from recem.store.scratch import TrialScratch
from recem.workloads.failures import failure

if TYPE_CHECKING:
    import torch

EPOCH_COLUMNS = ("trial_id", "epoch")
_MOST_REPORTS = 1_000_000
_MOST_CHARACTERS = 2000


class Failed(Exception):
    """A failure whose cause a program has told in its last ``lines``."""

    def __init__(self, summary: str, lines: str, fault: Fault | None) -> None:
        super().__init__(summary)
        self.lines = lines
        self.fault = fault


class _Pruned(BaseException):
    """Ends a pruned trial. It is no ``Exception``, so that the function's ``except Exception`` lets it through."""


class Trial:
    """What a training function is told about its trial, beside its settings. recem makes it.

    Attributes:
        id: Its ``trial_id`` in the trials table.
        seed: For everything random in training. Python's, NumPy's and torch's global generators start from it.
        final: Whether it is a confirm trial. Only those keep their ``test.*`` metrics.

    Example:
        >>> def train(config, trial):
        ...     model = build(config, seed=trial.seed).to(trial.device)
        ...     for epoch in range(10):
        ...         trial.report(epoch, loss=one_epoch(model))
        ...     return {"val.accuracy": score(model, "val"), "test.accuracy": score(model, "test")}
    """

    def __init__(self, spec: TrialSpec, context: TrialContext, objective: Metric) -> None:
        self.id: str = str(spec.trial_id)
        self.seed: int = spec.seed
        self.final: bool = spec.final
        self._spec = spec
        self._context = context
        self._objective = objective
        self._last_judged = 0
        self._epochs: dict[int, dict[str, float]] = {}
        self._monitor = 0.0
        self._pruned = False
        self._has_folder = False
        self._earlier = _reports_of_lost_attempts(context.scratch)

    @property
    def device(self) -> "torch.device":
        """The ``torch.device`` that the trial has been given. Reading it imports torch."""
        import torch

        return torch.device(self._context.slot.device)

    @property
    def folder(self) -> Path:
        """A local folder for checkpoints and other files. A retry on the same node finds it as it was left.

        The study keeps the folders of the confirm trials, and removes the others.
        """
        scratch = self._context.scratch
        if not self._has_folder:
            scratch.folder.mkdir(parents=True, exist_ok=True)
            self._has_folder = True
            self._save_reports(self._epochs)
        return scratch.folder

    def report(self, epoch: int, **values: float) -> None:
        """Record a point of the learning curves. If the trial is pruned, this call does not return.

        Args:
            epoch: Any whole number that counts the steps of training. Reports with the same number are one step.
            **values: Numbers by name. Pruning goes by the objective if it is among them, and else by a loss.
        """
        if not isinstance(epoch, Integral) or len(self._epochs) >= _MOST_REPORTS:
            raise Misuse(f"trial.report takes a whole number first, at most {_MOST_REPORTS:,} times; got {epoch!r}.")
        if problem := storage_problem(epoch):
            raise Misuse(f"The epoch given to trial.report: {problem}")
        self._add(int(epoch), numbers_in(values, "trial.report was given", self.final, EPOCH_COLUMNS))

    def _first_step(self, numbers: dict[str, float]) -> int:
        """Return the step of a first report that has no number. It may repeat a step of a lost attempt."""
        return next((step for step, values in self._earlier.items() if values == numbers), len(self._earlier))

    def _add(self, epoch: int, numbers: dict[str, float]) -> None:
        if not self._epochs:  # a training that goes on from a checkpoint has had the steps before it
            self._epochs = {step: values for step, values in self._earlier.items() if step < epoch}
        self._epochs.setdefault(epoch, {}).update(numbers)
        if self._has_folder:
            self._save_reports({epoch: numbers})
        self._context.on_report(Report(FUNCTION_STAGE, epoch, numbers))
        name, sign = monitored(self._epochs[epoch], self._objective)
        if name in numbers:
            self._monitor = -sign * numbers[name]
        self._stop_if_behind(numbers)

    def _save_reports(self, epochs: Mapping[int, dict[str, float]]) -> None:
        with self._context.scratch.reports.open("a", encoding="utf-8") as file:
            file.writelines(f"\n{json.dumps(report)}" for report in epochs.items())

    def _stop_if_behind(self, numbers: dict[str, float]) -> None:
        """Stop by the trial's rule, unless it goes on after a lost attempt, when its steps may be miscounted."""
        rule = self._spec.stop_rule
        if rule is None or self._earlier or not math.isfinite(numbers.get(rule.name, math.nan)):
            return
        _, sign = monitored([rule.name], self._objective)
        last_judged, self._last_judged = self._last_judged, len(self._epochs)
        if rule.stops(last_judged, len(self._epochs), -sign * numbers[rule.name]):
            self._pruned = True
            raise _Pruned


def _reports_of_lost_attempts(scratch: TrialScratch) -> dict[int, dict[str, float]]:
    """Return what earlier attempts at a trial have reported, if they left anything from which it could go on."""
    epochs: dict[int, dict[str, float]] = {}
    if scratch.has_files and scratch.reports.exists():
        for line in scratch.reports.read_text(encoding="utf-8").splitlines():
            with suppress(ValueError):  # an attempt that was killed may leave half a line
                epoch, numbers = json.loads(line)
                epochs.setdefault(epoch, {}).update(numbers)
    return epochs


def outcome_of(
    call: Callable[[], Any], trial: Trial, objectives: list[Metric], taken: Collection[str], secrets: Iterable[str]
) -> Outcome:
    """Call the function, and turn what it returns or raises into an outcome.

    ``taken`` are the names that a metric's column cannot have, and ``secrets`` must stay out of an error's text.
    """
    try:
        returned = call()
        outcome = Outcome("pruned") if trial._pruned else _checked_outcome(returned, trial, objectives, taken)
    except _Pruned:
        outcome = Outcome("pruned")
    except Misuse as error:
        outcome = Outcome("failed", without_secrets(str(error), secrets), misused=True)
    except Failed as error:
        lines = without_secrets(error.lines, secrets)[-_MOST_CHARACTERS:]
        outcome = Outcome("failed", f"{error}:\n{lines}" if lines else str(error), fault=error.fault)
    except BdbQuit:  # leaving a debugger is no result of the trial
        raise
    except (Exception, SystemExit) as error:
        outcome = failure(error, secrets)
    epochs = trial._epochs or trial._earlier
    _add_epochs(epochs, outcome)
    outcome.facts["epochs_run"] = len(epochs)
    return outcome


def _checked_outcome(returned: Any, trial: Trial, objectives: list[Metric], taken: Collection[str]) -> Outcome:
    example = f"{{{objectives[0].name!r}: 0.93}}"
    if isinstance(returned, float) and math.isnan(returned):
        return Outcome("diverged", "the function returned NaN")
    if not isinstance(returned, Mapping):
        raise Misuse(f"The train function must return a dict of metrics, such as {example}; got {returned!r:.80}.")
    outcome = measured(returned, trial.final, taken)
    for objective in objectives:
        if objective.name not in outcome.metrics:
            names = some([repr(name) for name in returned]) or "nothing"
            raise Misuse(f"The train function must return the objective {objective.name!r}; it returned {names}.")
        if math.isnan(counted_as(objective, outcome.metrics[objective.name])):
            return Outcome("diverged", f"{objective.name} is not finite")
    if not math.isfinite(trial._monitor):
        return Outcome("diverged", "the last value given to trial.report is not finite")
    return outcome


def _add_epochs(epochs: dict[int, dict[str, float]], outcome: Outcome) -> None:
    if epochs:
        names = dict.fromkeys(name for values in epochs.values() for name in values)
        columns = {name: [values.get(name) for values in epochs.values()] for name in names}
        outcome.add("epochs", len(epochs), epoch=list(epochs), **columns)
